/* q4_k: a word of two float16s, which scale the groups' scales and mins; three words of those, at 6
 * bits each; and 32 words of nibbles, of which two groups share each eight.
 *
 * Groups 0 to 3 have their scale in the low 6 bits of a byte of word 1, and their min in word 2.
 * The top 2 bits there are the top bits for groups 4 to 7, whose low bits are nibbles of word 3. */
#pragma once

#include "fit.h"

static inline words q4_k_codes(columns at, int64_t group, int step) {
    return nibbles(load_word(at, 4 + 4 * group + step % 4), step / 4);
}

/* `which` is 0 for the scale, and 1 for the min. */
INLINE vec q4_k_factor(columns at, int64_t group, int which) {
    words bytes = load_word(at, 1 + which);
    if (group >= 4) bytes = nibbles(load_word(at, 3), which) | (bytes >> 2 & each_byte(0x30));
    const halves d = __builtin_convertvector(load_word(at, 0) >> (16 * which), halves);
    return vec_from_f16(d) * from_ints(bytes >> (int)(8 * (group & 3)) & 63);
}

static inline vec q4_k_scale(columns at, int64_t group) { return q4_k_factor(at, group, 0); }
static inline vec q4_k_min(columns at, int64_t group) { return q4_k_factor(at, group, 1); }

#define q4_k_DECODER                                                                               \
    ((decoder){SIZES_OF(q4_k), 32, 4, 0, q4_k_codes, q4_k_scale, q4_k_min, 0, q4_k_rearrange})

static inline void q4_k_rearrange(columns at, IGNORED bool into_unit) { separate_runs(at, 4); }

static inline void q4_k_store_factor(words *packed, int64_t group, int which, vec d, vec times) {
    const words bits = (words) __builtin_convertvector(times, ints) << (int)(8 * (group % 4));
    packed[0] |= __builtin_convertvector(vec_to_f16(d), words) << (16 * which);
    packed[1 + which] |= group < 4 ? bits : (bits & each_byte(0x30)) << 2;
    if (group >= 4) packed[3] |= nibbles(bits, 0) << (4 * which);
}

static inline void q4_k_quantize(const real *x, columns at) {
    grid fits[8];
    vec d = ZERO, d_min = ZERO;
    for (int group = 0; group < 8; group++) {
        fits[group] = fit_with_min(x + group * 32 * PANEL_COLUMNS, 32, 15);
        d = vec_at_least(d, fits[group].scale), d_min = vec_at_least(d_min, fits[group].min);
    }
    d = nearest_half(vec_abs(d) / 63), d_min = nearest_half(vec_abs(d_min) / 63);
    words packed[36] = {{0}};
    for (int group = 0; group < 8; group++, x += 32 * PANEL_COLUMNS) {
        grid best = fits[group];
        vec error = vec_splat(REAL_INFINITY), scale = ZERO, min = ZERO;
        /* Each of the two is rounded both down and up. */
        for (int corner = 0; corner < 4; corner++) {
            const vec s = nearest_integer(
                fits[group].scale * inverse_or_zero(d) + (corner & 1 ? .5f : -.5f), 0, 63);
            const vec m = nearest_integer(
                fits[group].min * inverse_or_zero(d_min) + (corner & 2 ? .5f : -.5f), 0, 63);
            const vec_mask better =
                keep_better(x, 32, (grid){d * s, d_min * m, 0, 15}, &best, &error);
            scale = vec_select(better, s, scale), min = vec_select(better, m, min);
        }
        words steps[8];
        encode(x, 32, &best, steps);
        for (int step = 0; step < 8; step++)
            packed[4 + group / 2 * 8 + step] |= steps[step] << (4 * (group % 2));
        q4_k_store_factor(packed, group, 0, d, scale);
        q4_k_store_factor(packed, group, 1, d_min, min);
    }
    for (int word = 0; word < 36; word++) store_word(at, word, packed[word]);
    q4_k_rearrange(at, true);
}
