/* q4_0: a float16 scale, then 16 bytes. Byte j holds codes j and j + 16. */
#pragma once

#include "fit.h"

static inline words q4_0_codes(columns at, IGNORED int64_t group, int step) {
    return nibbles(load_word(at, step % 4), step / 4);
}

static inline vec q4_0_scale(columns at, IGNORED int64_t group) {
    return vec_load_as(TK_F16, half_after(at, 4));
}

#define q4_0_DECODER ((decoder){SIZES_OF(q4_0), 32, 4, 8, q4_0_codes, q4_0_scale, .words_at = 2})

static inline void q4_0_quantize(const real *x, columns at) {
    static const code_set codes = {-8, 7};
    small_block block;
    fit_small_block(x, &codes, 3, &block);
    store_nibbles(at, 0, block.steps);
    vec_store_as(TK_F16, half_after(at, 4), block.grid.scale);
}
