/* q8_0: a float16 scale, then 32 signed bytes. A unit holds them unsigned. */
#pragma once

#include "fit.h"

static inline words q8_0_codes(columns at, IGNORED int64_t group, int step) {
    return load_word(at, step);
}

static inline vec q8_0_scale(columns at, IGNORED int64_t group) {
    return vec_load_as(TK_F16, half_after(at, 8));
}

#define q8_0_DECODER                                                                               \
    ((decoder){SIZES_OF(q8_0), 32, 8, 128, q8_0_codes, q8_0_scale, .words_at = 2,                  \
               .rearrange = q8_0_rearrange})

static inline void q8_0_rearrange(columns at, IGNORED bool into_unit) {
    for (int word = 0; word < 8; word++) store_word(at, word, load_word(at, word) ^ each_byte(128));
}

static inline void q8_0_quantize(const real *x, columns at) {
    static const code_set codes = {-128, 127};
    small_block block;
    fit_small_block(x, &codes, 1, &block);
    for (int step = 0; step < 8; step++) store_word(at, step, block.steps[step]);
    vec_store_as(TK_F16, half_after(at, 8), block.grid.scale);
}
