/* iq4_nl: q4_0's bytes, whose nibbles pick from levels that are closer together near zero. */
#pragma once

#include "../../simd/look_up.h"
#include "q4_0.h"

static const int8_t IQ4_LEVELS[16] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                      1,    13,   25,  38,  53,  69,  89,  113};

static inline words iq4_nl_codes(columns at, int64_t group, int step) {
    return look_up(IQ4_LEVELS, 128, q4_0_codes(at, group, step));
}

#define iq4_nl_DECODER                                                                             \
    ((decoder){SIZES_OF(iq4_nl), 32, 8, 128, iq4_nl_codes, q4_0_scale, .words_at = 2})

static inline void iq4_nl_quantize(const real *x, columns at) {
    const code_set codes = code_set_of(IQ4_LEVELS);
    small_block block;
    fit_small_block(x, &codes, 2, &block);
    store_nibbles(at, 0, block.steps);
    vec_store_as(TK_F16, half_after(at, 4), block.grid.scale);
}
