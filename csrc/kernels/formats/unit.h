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
    /* A span has this many mins, each for an equal part of it. With any, it is one group. */
    int mins;
    vec (*min)(columns at, int64_t part);
    /* A block's words start here. Its lone scale is before them or, if this is 0, after. */
    int words_at;
    /* NULL, or turns a block's words into those that `codes` reads, and back. */
    void (*rearrange)(columns at, bool into_unit);
    bool has_wide_scales; /* beyond float16's range */
    /* NULL, or what `codes` is the product of. Each half of a span has a factor, and that stands in
     * both halves of a lane. */
    words (*bare_codes)(columns at, int64_t group, int step);
    words (*factor)(columns at, int64_t group, int half);
} decoder;

/* Each format defines name_DECODER, which starts with these. */
#define SIZES_OF(name) name##_WEIGHTS, name##_BYTES

#define NAME_SIZES(name, number, weights, bytes, ...)                                              \
    enum { name##_WEIGHTS = weights, name##_BYTES = bytes };                                       \
    _Static_assert(weights % TKI_SPAN == 0, "a block is whole spans");                             \
    _Static_assert(bytes % 4 != 3,                                                                 \
                   "a unit has rows for words and for one lone scale, and no other");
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

/* The low float16 of a word if `which` is 0, else the high one. */
INLINE vec half_in(words x, int which) {
    return vec_from_f16(__builtin_convertvector(x >> (16 * which), halves));
}

INLINE words as_half(vec x, int which) {
    return __builtin_convertvector(vec_to_f16(x), words) << (16 * which);
}

INLINE words to_ints(vec x) { return (words) __builtin_convertvector(x, ints); }
INLINE vec from_ints(words x) { return __builtin_convertvector((ints)x, vec); }

INLINE uint32_t each_byte(uint32_t value) { return value * 0x01010101u; }

/* The low half of each byte if `which` is 0, else the high half. */
INLINE words nibbles(words x, int which) { return x >> (4 * which) & each_byte(15); }

/* Shifts bit number `from` to `to`. */
INLINE words shifted(words x, int from, int to) {
    return from < to ? x << (to - from) : x >> (from - to);
}
