/* q6_k: 32 words of low nibbles, 16 of high bit pairs, 16 signed bytes of scales, and a float16
 * that scales those. Each half of a block has 64 bytes of nibbles, low ones first, and 32 of pairs.
 */
#pragma once

#include "large_block.h"
#include "dense.h"

enum { Q6_K_PAIRS = 32, Q6_K_SCALES = 48, Q6_K_WORDS = 52 };

static inline words q6_k_codes(columns at, int64_t group, int step) {
    return dense_codes(at, 3 * group, 6, step);
}

static inline code_place q6_k_place(int run, int step) {
    return (code_place){{{16 * (run >> 2) + 8 * (run & 1) + step, 2 * (run & 2), 4},
                         {Q6_K_PAIRS + 8 * (run >> 2) + step, 2 * (run & 3), 2, .to = 4}}};
}

static inline void q6_k_rearrange(columns at, bool into_unit) {
    rearrange_codes(at, 0, 6, 8, q6_k_place, into_unit);
}

static inline vec q6_k_scale(columns at, int64_t group) {
    const ints byte =
        (ints)(load_word(at, Q6_K_SCALES + (group >> 2)) << (int)(24 - 8 * (group & 3))) >> 24;
    return vec_load_as(TK_F16, half_after(at, Q6_K_WORDS)) * from_ints((words)byte);
}

#define q6_k_DECODER                                                                               \
    ((decoder){SIZES_OF(q6_k), 16, 6, 32, q6_k_codes, q6_k_scale, .rearrange = q6_k_rearrange})

static inline void q6_k_quantize(const real *x, columns at) {
    static const large_format format = {{-32, 31}, 16, 6, -128, 127};
    large_block block;
    fit_large_block(x, &format, &block);
    store_dense(at, 0, 6, 8, block.steps);
    words scales[4] = {{0}};
    NO_UNROLL for (int group = 0; group < 16; group++) {
        scales[group / 4] |= (scale_factor(&block, group) & 255) << (8 * (group % 4));
    }
    for (int word = 0; word < 4; word++) store_word(at, Q6_K_SCALES + word, scales[word]);
    vec_store_as(TK_F16, half_after(at, Q6_K_WORDS), block.scales.unit.scale);
}
