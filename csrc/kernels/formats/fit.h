/* Chooses scales and codes, for a column in each lane. `x` is a column's first value in a matrix of
 * PANEL_COLUMNS. Nothing here is fused, so every instruction set makes the same choices. */
#pragma once

#include "unit.h"

static const real LARGEST_HALF = 65504;

INLINE vec value_at(const real *x, int row) { return vec_load(x + row * PANEL_COLUMNS); }

INLINE vec nearest_integer(vec x, real low, real high) {
    const real rounder = 0x1.8p23f;
    return (vec_at_most(vec_at_least(x, vec_splat(low)), vec_splat(high)) + rounder) - rounder;
}

/* 0 for a divisor that no float16 scale could stand for, whose inverse might overflow. */
INLINE vec inverse_or_zero(vec x) {
    const vec_mask tiny = vec_abs(x) < 0x1p-40f;
    return vec_select(tiny, ZERO, 1 / vec_select(tiny, vec_splat(1), x));
}

INLINE vec nearest_half(vec x) {
    x = vec_at_most(vec_at_least(x, vec_splat(-LARGEST_HALF)), vec_splat(LARGEST_HALF));
    return vec_from_f16(vec_to_f16(x));
}

INLINE vec larger_in_size(vec a, vec b) { return vec_select(vec_abs(b) > vec_abs(a), b, a); }

/* The weights scale * code - min, for codes from `low` to `high`. */
typedef struct {
    vec scale, min;
    real low, high;
} grid;

INLINE vec code_of(grid g, vec inverse, vec x) {
    return nearest_integer((x + g.min) * inverse, g.low, g.high);
}

NOINLINE vec squared_error(const real *x, int count, const grid *g) {
    const vec inverse = inverse_or_zero(g->scale);
    vec sum = ZERO;
    for (int i = 0; i < count; i++) {
        vec miss = code_of(*g, inverse, value_at(x, i)) * g->scale - g->min - value_at(x, i);
        sum += miss * miss;
    }
    return sum;
}

/* Four codes to a word, each counted from the lowest. */
NOINLINE void encode(const real *x, int count, const grid *g, words *steps) {
    const vec inverse = inverse_or_zero(g->scale);
    for (int step = 0; step < count / 4; step++) {
        steps[step] = (words){0};
        for (int i = 0; i < 4; i++) {
            vec code = code_of(*g, inverse, value_at(x, 4 * step + i)) - g->low;
            steps[step] |= (words) __builtin_convertvector(code, ints) << (8 * i);
        }
    }
}

/* The grid that fits best, by least squares, the codes that `g` gives. Its min is 0 unless
 * `has_min`, and never negative. */
NOINLINE grid refitted(const real *x, int count, const grid *g, bool has_min) {
    const vec inverse = inverse_or_zero(g->scale);
    vec q = ZERO, qq = ZERO, y = ZERO, qy = ZERO;
    for (int i = 0; i < count; i++) {
        const vec value = value_at(x, i), code = code_of(*g, inverse, value);
        q += code, qq += code * code, y += value, qy += code * value;
    }
    const real n = (real)count;
    const vec slope = (n * qy - q * y) * inverse_or_zero(n * qq - q * q), min = (slope * q - y) / n;
    const vec_mask shifted = has_min ? (min > 0) & (slope >= 0) : ZERO != ZERO;
    return (grid){vec_select(shifted, slope, qy * inverse_or_zero(qq)),
                  vec_select(shifted, min, ZERO), g->low, g->high};
}

/* Keeps the better grid in each lane, and returns the lanes in which that is the candidate. */
INLINE vec_mask keep_better(const real *x, int count, grid candidate, grid *best, vec *error) {
    const vec found = squared_error(x, count, &candidate);
    const vec_mask better = found < *error;
    *error = vec_select(better, found, *error);
    best->scale = vec_select(better, candidate.scale, best->scale);
    best->min = vec_select(better, candidate.min, best->min);
    return better;
}

/* For codes from -reach to reach - 1. The value of largest size takes the end with the extra code,
 * or a place up to `tries` thirds of a code to either side. */
NOINLINE grid fit_around_zero(const real *x, int count, real reach, int tries, bool is_half) {
    vec extreme = ZERO, error = vec_splat(REAL_INFINITY);
    for (int i = 0; i < count; i++) extreme = larger_in_size(extreme, value_at(x, i));
    grid best = {ZERO, ZERO, -reach, reach - 1};
    for (int i = -tries; i <= tries; i++) {
        grid g = {extreme / ((real)i / 3 - reach), ZERO, best.low, best.high};
        g = refitted(x, count, &g, false);
        if (is_half) g.scale = nearest_half(g.scale);
        keep_better(x, count, g, &best, &error);
    }
    return best;
}

/* For codes from 0 to `high`, with a min that is not negative. */
static inline grid fit_with_min(const real *x, int count, real high) {
    vec least = ZERO, most = value_at(x, 0), error = vec_splat(REAL_INFINITY);
    for (int i = 0; i < count; i++)
        least = vec_at_most(least, value_at(x, i)), most = vec_at_least(most, value_at(x, i));
    grid best = {ZERO, ZERO, 0, high};
    for (int i = -3; i <= 3; i++) {
        const grid g = {(most - least) / (high + (real)i / 3), 0 - least, 0, high};
        keep_better(x, count, refitted(x, count, &g, true), &best, &error);
    }
    keep_better(x, count, refitted(x, count, &best, true), &best, &error);
    return best;
}
