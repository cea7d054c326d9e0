/* q5_k: q4_k with eight more words before its nibbles. Bit g of their byte j is the fifth bit of
 * code j in group g. */
#pragma once

#include "q4_k.h"

enum { Q5_K_FIFTHS = 4, Q5_K_NIBBLES = 12 };

static inline words q5_k_codes(columns at, int64_t group, int step) {
    return dense_codes(at, Q5_K_FIFTHS + 5 * group, 5, step);
}

#define q5_k_DECODER                                                                               \
    ((decoder){SIZES_OF(q5_k), 32, 5, 0, q5_k_codes, q4_k_scale, 1, q4_k_min,                      \
               .rearrange = q5_k_rearrange})

static inline code_place q5_k_place(int run, int step) {
    return (code_place){{{Q5_K_NIBBLES + 8 * (run >> 1) + step, 4 * (run & 1), 4},
                         {Q5_K_FIFTHS + step, run, 1, .to = 4}}};
}

static inline void q5_k_rearrange(columns at, bool into_unit) {
    rearrange_codes(at, Q5_K_FIFTHS, 5, 8, q5_k_place, into_unit);
}

static inline void q5_k_quantize(const real *x, columns at) {
    static const large_format format = {{0, 31, .has_min = true}, 32, 4, 0, 63};
    large_block block;
    fit_large_block(x, &format, &block);
    q4_k_store_scales(at, &block);
    store_dense(at, Q5_K_FIFTHS, 5, 8, block.steps);
}
