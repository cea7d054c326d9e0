/* q6_k: 32 words of low nibbles, 16 of high bit pairs, 16 signed bytes of scales, and a float16
 * that scales those. Each half of a block has 64 bytes of nibbles, low ones first, and 32 of pairs.
 */
#pragma once

#include "large_block.h"
#include "rearrange.h"

enum { Q6_K_PAIRS = 32, Q6_K_SCALES = 48, Q6_K_WORDS = 52 };

/* In a unit, each run of two groups has four words of nibbles from here on. */
INLINE int64_t q6_k_nibbles_word(int64_t run) {
    return 4 * ((run & 4) + (run & 1) * 2 + (run >> 1 & 1));
}

static inline words q6_k_codes(columns at, int64_t group, int step) {
    const int64_t run = group >> 1, part = group & 1;
    const words low = load_word(at, q6_k_nibbles_word(run) + step);
    const words high = shifted(load_word(at, Q6_K_PAIRS + pairs_word(run, part)), 2 * step, 4);
    return nibbles(low, (int)part) | (high & each_byte(0x30));
}

static inline void q6_k_rearrange(columns at, IGNORED bool into_unit) {
    separate_nibbles(at, 0);
    separate_pairs(at, Q6_K_PAIRS);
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
    words scales[4] = {{0}};
    NO_UNROLL for (int group = 0; group < 16; group++) {
        const words *steps = block.steps + 4 * group;
        if (group % 2 == 0) store_nibbles(at, (int)q6_k_nibbles_word(group / 2), steps);
        store_word(at, Q6_K_PAIRS + pairs_word(group / 2, group % 2), gathered_bits(steps, 4, 4));
        scales[group / 4] |= (scale_factor(&block, group) & 255) << (8 * (group % 4));
    }
    for (int word = 0; word < 4; word++) store_word(at, Q6_K_SCALES + word, scales[word]);
    vec_store_as(TK_F16, half_after(at, Q6_K_WORDS), block.scales.unit.scale);
}
