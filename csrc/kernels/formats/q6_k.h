/* q6_k: 32 words of low nibbles, 16 of high bit pairs, 16 signed bytes of scales, and a float16
 * that scales those. Each half of a block has 64 bytes of nibbles, low ones first, and 32 of pairs.
 */
#pragma once

#include "fit.h"

enum { Q6_K_PAIRS = 32, Q6_K_SCALES = 48, Q6_K_WORDS = 52 };

/* In a unit, each two groups have four words of nibbles, and each group a word of pairs. */
static inline words q6_k_codes(columns at, int64_t group, int step) {
    const int64_t run = group >> 1, part = group & 1;
    const words low = load_word(at, 4 * ((run & 4) + (run & 1) * 2 + (run >> 1 & 1)) + step);
    const words pairs = load_word(at, Q6_K_PAIRS + (run & 4) * 2 + 4 * part + (run & 3));
    const words high = step < 2 ? pairs << (4 - 2 * step) : pairs >> (2 * step - 4);
    return nibbles(low, (int)part) | (high & each_byte(0x30));
}

static inline void q6_k_rearrange(columns at, IGNORED bool into_unit) {
    separate_runs(at, 0);
    /* Each four words transpose their pairs. */
    for (int word = Q6_K_PAIRS; word < Q6_K_SCALES; word += 4) {
        for (int i = 0; i < 2; i++) swap_between(at, word + i, word + i + 2, each_byte(15), 4);
        for (int i = 0; i < 4; i += 2) swap_between(at, word + i, word + i + 1, each_byte(0x33), 2);
    }
}

static inline vec q6_k_scale(columns at, int64_t group) {
    const ints byte =
        (ints)(load_word(at, Q6_K_SCALES + (group >> 2)) << (int)(24 - 8 * (group & 3))) >> 24;
    return vec_load_as(TK_F16, half_after(at, Q6_K_WORDS)) * from_ints((words)byte);
}

#define q6_k_DECODER                                                                               \
    ((decoder){SIZES_OF(q6_k), 16, 6, 32, q6_k_codes, q6_k_scale, .rearrange = q6_k_rearrange})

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
            packed[(group & 8) * 2 + (group & 3) * 4 + step] |= nibbles(steps[step], 0)
                                                                << (group & 4);
            packed[Q6_K_PAIRS + (group & 8) + (group & 1) * 4 + step] |= nibbles(steps[step], 1)
                                                                         << (group & 6);
        }
        const words byte = (words) __builtin_convertvector(chosen, ints) & 255;
        packed[Q6_K_SCALES + group / 4] |= byte << (8 * (group % 4));
    }
    for (int word = 0; word < Q6_K_WORDS; word++) store_word(at, word, packed[word]);
    q6_k_rearrange(at, true);
    vec_store_as(TK_F16, half_after(at, Q6_K_WORDS), d);
}
