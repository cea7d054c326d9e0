/* The arithmetic that both forms of attention share, so that they round alike. */
#pragma once

#include "../../simd/lanes.h"
#include "../math/vector_math.h"
#include "../pointwise/activations.h"
#include "contract.h"

#define HIDDEN vec_splat(-REAL_INFINITY)

INLINE int64_t whole_vectors(int64_t count) { return (count + LANES - 1) & -(int64_t)LANES; }

NOINLINE void cap_scores(real *scores, int vectors, int stride, double softcap) {
    const real cap = (real)softcap, inverse = (real)(1 / softcap);
    for (; vectors > 0; vectors--, scores += stride)
        vec_store(scores, cap * hyperbolic_tangent(vec_load(scores) * inverse, ZERO));
}

/* A mask of -infinity hides even a score that is NaN or infinite. */
INLINE vec masked_score(vec score, vec mask) {
    return vec_select(mask == HIDDEN, HIDDEN, score + mask);
}

/* What is taken from each score. Where all are hidden, their weights are then 0 and not NaN. */
INLINE vec shift_for(vec top) { return vec_select(top == HIDDEN, ZERO, top); }

/* The least x whose exponential is normal. */
static const real LEAST_NORMAL_POWER = BY_PRECISION(-87.3f, -708.3);

/* exp(x) * 2^boost for x <= 0, or 0 where x is below `least`. */
INLINE vec weight_of(vec x, real least, int boost) {
    const exp_parts e = split_scaled_exp(at_least(x, least), at_least(x, least), NULL, boost);
    return vec_select(x < least, ZERO, vec_fma(e.scale, e.fraction, e.scale));
}

/* By what the sums so far and those of the next segment are multiplied. */
typedef struct {
    vec old, next;
} merge_factors;

INLINE vec merged(vec old, vec next, merge_factors factors) {
    return vec_fma(next, factors.next, old * factors.old);
}

/* Updates the top and the total of a vector of rows. */
INLINE merge_factors merge_totals(const tki_attended *state, int row, vec top, vec total) {
    real *tops = (real *)state->top + row, *totals = (real *)state->total + row;
    const vec old_top = vec_load(tops), new_top = vec_at_least(top, old_top);
    const vec shift = shift_for(new_top);
    const merge_factors factors = {weight_of(old_top - shift, LEAST_NORMAL_POWER, 0),
                                   weight_of(top - shift, LEAST_NORMAL_POWER, 0)};
    vec_store(tops, new_top);
    vec_store(totals, merged(vec_load(totals), total, factors));
    return factors;
}

/* Adding 0 clears the sign of a zero, which is all that a hidden key can change. */
INLINE vec weighted_mean(vec sum, vec total) {
    return (sum + 0) / vec_select(total == 0, vec_splat(1), total);
}

/* 0 for a finite x, and else NaN. */
INLINE vec finiteness(vec x) { return x * 0; }

IGNORED static uint64_t clear_not_finite(int rows, int64_t columns, tki_rows values) {
    vec all = ZERO;
    for (int row = 0; row < rows; row++) {
        vec check = ZERO;
        for (int64_t at = 0; at < columns; at += LANES)
            check += finiteness(vec_load_some(row_of(values, row) + at, columns - at));
        all += check;
    }
    uint64_t cleared = 0;
    for (int row = 0; vec_sum(all) != 0 && row < rows; row++)
        for (int64_t at = 0; at < columns; at += LANES) {
            const vec x = vec_load_some(row_of(values, row) + at, columns - at);
            if (!lane_bits(finiteness(x) != 0)) continue;
            vec_store_some(row_of(values, row) + at, vec_select(finiteness(x) == 0, x, ZERO),
                           columns - at);
            cleared |= (uint64_t)1 << row;
        }
    return cleared;
}

/* A sink far above the top makes the total infinite, and so the result 0. */
IGNORED static void add_sinks(int rows, const void *sinks, int boost, const tki_attended *state) {
    const real unit = (real)((uint64_t)1 << boost);
    for (int row = 0; row < rows; row += LANES) {
        real *total = (real *)state->total + row;
        const vec gap =
            vec_load((const real *)sinks + row) - shift_for(vec_load((real *)state->top + row));
        const vec weight = weight_of(-vec_abs(gap), LEAST_NORMAL_POWER, 0);
        vec_store(total, vec_load(total) + vec_select(gap > 0, unit / weight, unit * weight));
    }
}

IGNORED static void mask_from_flags(const uint8_t *restrict flags, void *restrict mask) {
    for (int key = 0; key < TKI_KEY_SEGMENT; key++)
        ((real *)mask)[key] = flags[key] ? 0 : -REAL_INFINITY;
}

IGNORED static int count_unmasked(tki_rows mask, int rows, int count) {
    for (int key = (count - 1) & -LANES; key >= 0; key -= LANES) {
        vec_mask seen = {0};
        for (int row = 0; row < rows; row++) seen |= vec_load(row_of(mask, row) + key) != HIDDEN;
        for (int lane = (int)tki_min(count - key, LANES); lane > 0; lane--)
            if (seen[lane - 1]) return key + lane;
    }
    return 0;
}
