/* Reading and writing a unit, and what each format says of itself.
 *
 * A "group" is a run of weights with one scale, and a "step" is four of its codes, which fill a
 * lane. Codes are unsigned: a weight is scale * (code - offset) - min. */
#pragma once

#include "../kernel.h"
#include "contract.h"

enum { PANEL_COLUMNS = TKI_PANEL_VECTORS * LANES, WORD_ROW = PANEL_COLUMNS * 4 };

/* One vector's columns of a unit. */
typedef struct {
    char *unit;
    int vector;
} columns;

typedef struct {
    int weights, bytes, group, bits, offset;
    words (*codes)(columns at, int64_t group, int step);
    vec (*scale)(columns at, int64_t group);
    vec (*min)(columns at, int64_t group); /* or NULL */
    /* A block's words start here. Its lone float16 is before them or, if this is 0, after. */
    int words_at;
    /* NULL, or turns a block's words into those that `codes` reads, and back. */
    void (*rearrange)(columns at, bool into_unit);
} decoder;

/* Each format defines name_DECODER, which starts with these. */
#define SIZES_OF(name) name##_WEIGHTS, name##_BYTES

#define NAME_SIZES(name, number, weights, bytes, ...)                                              \
    enum { name##_WEIGHTS = weights, name##_BYTES = bytes };                                       \
    _Static_assert(weights % TKI_SPAN == 0, "a block is whole spans");                             \
    _Static_assert(bytes % 2 == 0, "a unit has rows for words and for one float16, and no other");
TKI_EACH_FORMAT(NAME_SIZES)

INLINE words load_word(columns at, int64_t word) {
    words x;
    memcpy(&x, at.unit + word * WORD_ROW + at.vector * VECTOR_BYTES, sizeof x);
    return x;
}

INLINE void store_word(columns at, int64_t word, words x) {
    memcpy(at.unit + word * WORD_ROW + at.vector * VECTOR_BYTES, &x, sizeof x);
}

/* The lone float16, which follows `count` words. */
INLINE char *half_after(columns at, int count) {
    return at.unit + count * WORD_ROW + at.vector * VECTOR_BYTES / 2;
}

INLINE vec from_ints(words x) { return __builtin_convertvector((ints)x, vec); }

INLINE uint32_t each_byte(uint32_t value) { return value * 0x01010101u; }

/* The low half of each byte if `which` is 0, else the high half. */
INLINE words nibbles(words x, int which) { return x >> (4 * which) & each_byte(15); }

/* Swaps the bits `mask` of one word with those `distance` higher in another. */
INLINE void swap_between(columns at, int high_word, int low_word, uint32_t mask, int distance) {
    const words high = load_word(at, high_word), low = load_word(at, low_word);
    const words differ = (high >> distance ^ low) & mask;
    store_word(at, high_word, high ^ differ << distance);
    store_word(at, low_word, low ^ differ);
}

/* In a block of 256, eight words hold one run of 32 codes in their low nibbles, and another in
 * their high ones. This gives each run four words in q4_0's order, or undoes that, so that decoding
 * needs no variable shift. */
INLINE void separate_runs(columns at, int first_word) {
    for (int word = first_word; word < first_word + 32; word += 8)
        for (int i = 0; i < 4; i++) swap_between(at, word + i, word + i + 4, each_byte(15), 4);
}
