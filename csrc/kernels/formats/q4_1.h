/* q4_1: a word of two float16s, the scale and the weight of code 0, then q4_0's 16 bytes. */
#pragma once

#include "fit.h"

static inline words q4_1_codes(columns at, IGNORED int64_t group, int step) {
    return nibbles(load_word(at, 1 + step % 4), step / 4);
}

static inline vec q4_1_scale(columns at, IGNORED int64_t group) {
    return half_in(load_word(at, 0), 0);
}
static inline vec q4_1_min(columns at, IGNORED int64_t part) {
    return -half_in(load_word(at, 0), 1);
}

#define q4_1_DECODER ((decoder){SIZES_OF(q4_1), 32, 4, 0, q4_1_codes, q4_1_scale, 1, q4_1_min})

INLINE void q4_1_store_grid(columns at, grid g) {
    store_word(at, 0, as_half(g.scale, 0) | as_half(0 - g.min, 1));
}

static inline void q4_1_quantize(const real *x, columns at) {
    static const code_set codes = {0, 15, .has_min = true};
    small_block block;
    fit_small_block(x, &codes, 3, &block);
    q4_1_store_grid(at, block.grid);
    store_nibbles(at, 1, block.steps);
}
