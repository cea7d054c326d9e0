/* q5_1: q4_1's two float16s, then q5_0's codes. */
#pragma once

#include "q4_1.h"
#include "q5_0.h"

static inline words q5_1_codes(columns at, IGNORED int64_t group, int step) {
    return dense_codes(at, 1, 5, step);
}

#define q5_1_DECODER                                                                               \
    ((decoder){SIZES_OF(q5_1), 32, 5, 0, q5_1_codes, q4_1_scale, 1, q4_1_min,                      \
               .rearrange = q5_1_rearrange})

static inline void q5_1_rearrange(columns at, bool into_unit) {
    q5_0_rearrange((columns){at.unit + WORD_ROW, at.vector}, into_unit);
}

static inline void q5_1_quantize(const real *x, columns at) {
    static const code_set codes = {0, 31, .has_min = true};
    small_block block;
    fit_small_block(x, &codes, 3, &block);
    q4_1_store_grid(at, block.grid);
    store_dense(at, 1, 5, 1, block.steps);
}
