/* q3_k: eight words of third bits, in the order of q5_k's fifths; q2_k's 16 words of low bits;
 * three words of scales, at 6 bits each and counted from -32; and a float16 that scales those.
 *
 * The scale of group g is in byte g % 4 of two words. Its low bits are a nibble of the first or the
 * second, and its top bits a pair of the third. */
#pragma once

#include "large_block.h"
#include "dense.h"

enum { Q3_K_PAIRS = 8, Q3_K_SCALES = 24, Q3_K_WORDS = 27 };

static inline words q3_k_codes(columns at, int64_t group, int step) {
    const int64_t first = 3 * (group >> 1);
    return group & 1 ? dense_codes(at, first, 3, 4 + step) : dense_codes(at, first, 3, step);
}

INLINE int q3_k_nibble_at(int64_t group) { return (int)(8 * (group & 3) + 4 * (group >> 3)); }
INLINE int q3_k_pair_at(int64_t group) { return (int)(8 * (group & 3) + 2 * (group >> 2)); }

static inline vec q3_k_scale(columns at, int64_t group) {
    const words low = load_word(at, Q3_K_SCALES + (group >> 2 & 1)) >> q3_k_nibble_at(group);
    const words high = load_word(at, Q3_K_SCALES + 2) >> q3_k_pair_at(group);
    return vec_load_as(TK_F16, half_after(at, Q3_K_WORDS)) *
           from_ints(((low & 15) | (high << 4 & 48)) - 32);
}

#define q3_k_DECODER                                                                               \
    ((decoder){SIZES_OF(q3_k), 16, 3, 4, q3_k_codes, q3_k_scale, .rearrange = q3_k_rearrange})

static inline code_place q3_k_place(int run, int step) {
    return (code_place){
        {{Q3_K_PAIRS + 8 * (run >> 2) + step, 2 * (run & 3), 2}, {step, run, 1, .to = 2}}};
}

static inline void q3_k_rearrange(columns at, bool into_unit) {
    rearrange_codes(at, 0, 3, 8, q3_k_place, into_unit);
}

static inline void q3_k_quantize(const real *x, columns at) {
    static const large_format format = {{-4, 3}, 16, 4, -32, 31};
    large_block block;
    fit_large_block(x, &format, &block);
    store_dense(at, 0, 3, 8, block.steps);
    words scales[3] = {{0}};
    NO_UNROLL for (int group = 0; group < 16; group++) {
        const words factor = scale_factor(&block, group) + 32;
        scales[group >> 2 & 1] |= (factor & 15) << q3_k_nibble_at(group);
        scales[2] |= factor >> 4 << q3_k_pair_at(group);
    }
    for (int word = 0; word < 3; word++) store_word(at, Q3_K_SCALES + word, scales[word]);
    vec_store_as(TK_F16, half_after(at, Q3_K_WORDS), block.scales.unit.scale);
}
