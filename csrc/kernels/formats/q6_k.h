/* q6_k: 32 words of low nibbles, 16 of high bit pairs, 16 signed bytes of scales, and a float16
 * that scales those. Each half of a block has 64 bytes of nibbles, low ones first, and 32 of pairs.
 */
#pragma once

#include "fit.h"

enum { Q6_K_PAIRS = 32, Q6_K_SCALES = 48, Q6_K_WORDS = 52 };

INLINE int q6_k_nibble_word(int group, int step) {
    return (group & 8) * 2 + (group & 3) * 4 + step;
}
INLINE int q6_k_pair_word(int group, int step) {
    return Q6_K_PAIRS + (group & 8) + (group & 1) * 4 + step;
}

static inline words q6_k_codes(columns at, int group, int step) {
    const words pairs = load_word(at, q6_k_pair_word(group, step)) >> (group & 6) << 4;
    return nibbles(load_word(at, q6_k_nibble_word(group, step)), group >> 2 & 1) |
           (pairs & each_byte(0x30));
}

static inline vec q6_k_scale(columns at, int group) {
    const ints byte =
        (ints)(load_word(at, Q6_K_SCALES + (group >> 2)) << (24 - 8 * (group & 3))) >> 24;
    return vec_load_as(TK_F16, half_after(at, Q6_K_WORDS)) * from_ints((words)byte);
}

#define Q6_K ((decoder){256, 210, 16, 6, 32, q6_k_codes, q6_k_scale})

static inline void q6_k_quantize(const real *x, columns at) {
    vec scales[16], extreme = ZERO;
    for (int group = 0; group < 16; group++) {
        scales[group] = fit_around_zero(x + group * 16 * PANEL_COLUMNS, 16, 32, 4, false).scale;
        extreme = larger_in_size(extreme, scales[group]);
    }
    const vec d = nearest_half(extreme / -128);
    words packed[Q6_K_WORDS] = {{0}};
    for (int group = 0; group < 16; group++, x += 16 * PANEL_COLUMNS) {
        grid best = {ZERO, ZERO, -32, 31};
        vec error = vec_splat(REAL_INFINITY), chosen = ZERO;
        for (int nudge = 0; nudge < 3; nudge++) {
            const real shift = nudge == 2 ? -1 : (real)nudge;
            const vec times =
                nearest_integer(scales[group] * inverse_or_zero(d) + shift, -128, 127);
            const grid g = {d * times, ZERO, best.low, best.high};
            chosen = vec_select(keep_better(x, 16, g, &best, &error), times, chosen);
        }
        words steps[4];
        encode(x, 16, &best, steps);
        for (int step = 0; step < 4; step++) {
            packed[q6_k_nibble_word(group, step)] |= nibbles(steps[step], 0) << (group & 4);
            packed[q6_k_pair_word(group, step)] |= nibbles(steps[step], 1) << (group & 6);
        }
        const words byte = (words) __builtin_convertvector(chosen, ints) & 255;
        packed[Q6_K_SCALES + group / 4] |= byte << (8 * (group % 4));
    }
    for (int word = 0; word < Q6_K_WORDS; word++) store_word(at, word, packed[word]);
    vec_store_as(TK_F16, half_after(at, Q6_K_WORDS), d);
}
