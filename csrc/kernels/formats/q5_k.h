/* q5_k: q4_k with eight more words before its nibbles. Bit g of their byte j is the fifth bit of
 * code j in group g. In a unit, each group has its codes as q5_0 does. */
#pragma once

#include "q4_k.h"
#include "q5_0.h"

enum { Q5_K_FIFTHS = 4, Q5_K_NIBBLES = 12 };

static inline words q5_k_codes(columns at, int64_t group, int step) {
    return five_bit_codes(at, Q5_K_FIFTHS + group, Q5_K_NIBBLES + 4 * group, step);
}

#define q5_k_DECODER                                                                               \
    ((decoder){SIZES_OF(q5_k), 32, 5, 0, q5_k_codes, q4_k_scale, 1, q4_k_min,                      \
               .rearrange = q5_k_rearrange})

static inline void q5_k_rearrange(columns at, IGNORED bool into_unit) {
    separate_bits(at, Q5_K_FIFTHS);
    separate_nibbles(at, Q5_K_NIBBLES);
}

static inline void q5_k_quantize(const real *x, columns at) {
    static const large_format format = {{0, 31, .has_min = true}, 32, 4, 0, 63};
    large_block block;
    fit_large_block(x, &format, &block);
    q4_k_store_scales(at, &block);
    NO_UNROLL for (int group = 0; group < 8; group++) store_five_bit_codes(
        at, Q5_K_FIFTHS + group, Q5_K_NIBBLES + 4 * group, block.steps + 8 * group);
}
