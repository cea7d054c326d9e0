/* Reading and writing a unit, and what each format says of itself.
 *
 * A "group" is a run of weights with one scale, and a "step" is four of its codes, which fill a
 * lane. Codes are unsigned: a weight is scale * (code - offset) - min. */
#pragma once

#include "../../simd/simd.h"
#include "contract.h"

enum { PANEL_COLUMNS = TKI_PANEL_VECTORS * LANES, WORD_ROW = PANEL_COLUMNS * 4 };

/* One vector's columns of a unit. */
typedef struct {
    char *unit;
    int vector;
} columns;

typedef struct {
    int weights, bytes, group, bits, offset;
    words (*codes)(columns at, int group, int step);
    vec (*scale)(columns at, int group);
    vec (*min)(columns at, int group); /* or NULL */
} decoder;

INLINE words load_word(columns at, int word) {
    words x;
    memcpy(&x, at.unit + word * WORD_ROW + at.vector * VECTOR_BYTES, sizeof x);
    return x;
}

INLINE void store_word(columns at, int word, words x) {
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
