/* Searches for the grid with the least squared error on one group of values. */
#pragma once

#include "exact.h"

typedef struct {
    grid grid;
    vec error;
} fit;

INLINE fit no_fit(void) { return (fit){{ZERO, ZERO}, vec_splat(REAL_INFINITY)}; }

/* Keeps the better grid in each lane, and returns the lanes in which that is the candidate. */
INLINE vec_mask keep_lesser(grid candidate, vec error, fit *best) {
    const vec_mask better = error < best->error;
    best->error = vec_select(better, error, best->error);
    take_where(better, candidate, &best->grid);
    return better;
}

INLINE vec_mask keep_better(sample s, grid candidate, fit *best) {
    return keep_lesser(candidate, squared_error(s, &candidate), best);
}

/* Takes the codes that `start` gives, and offers `best` the grid that fits those by least squares.
 * If there is a `direction`, the scale and the min must both have its sign. */
NOINLINE void refit(sample s, const grid *start, const vec *direction, fit *best) {
    const vec inverse = inverse_or_zero(start->scale);
    /* Sums of levels q and of misses r. Those of the values themselves would cancel. */
    vec q = ZERO, qq = ZERO, r = ZERO, qr = ZERO, rr = ZERO, level;
    for (int row = 0; row < s.count; row++) {
        const vec miss = miss_of(s, start, inverse, row, &level);
        q += level, qq += level * level, r += miss, qr += level * miss, rr += miss * miss;
    }
    const real n = (real)s.count;
    const vec min = start->min, qr_from_zero = qr - min * q;
    const vec stretch = qr_from_zero * inverse_or_zero(qq);
    fit found = {{start->scale + stretch, ZERO},
                 rr + min * (n * min - 2 * r) - stretch * qr_from_zero};
    if (s.codes->has_min) {
        const vec slope = (n * qr - q * r) * inverse_or_zero(n * qq - q * q);
        const vec shift = (r - slope * q) / n;
        const grid moved = {start->scale + slope, min - shift};
        const vec_mask is_allowed =
            direction ? (moved.scale * *direction >= 0) & (moved.min * *direction >= 0) : ALL_LANES;
        take_where(is_allowed, moved, &found.grid);
        found.error = vec_select(is_allowed, rr - slope * qr - shift * r, found.error);
    }
    keep_lesser(found.grid, found.error, best);
}

/* The grid whose ends are the ends of the values, as far as a `direction` allows. */
INLINE grid spanning_grid(const code_set *codes, const value_range *range, const vec *direction) {
    if (!codes->has_min) return (grid){range->extreme / codes->low, ZERO};
    vec first = range->least, last = range->most;
    if (direction) {
        const vec_mask descends = *direction < 0;
        first = vec_select(descends, range->most, first);
        first = vec_select(first * *direction > 0, ZERO, first);
        last = vec_select(descends, range->least, last);
    }
    return (grid){(last - first) / codes->high, 0 - first};
}

/* Starts with the farthest value at the last level, and up to `tries` places to either side. */
NOINLINE void fit_grid(sample s, const value_range *range, int tries, const vec *direction,
                       fit *best) {
    const code_set *codes = s.codes;
    const grid spanning = spanning_grid(codes, range, direction);
    const real end = codes->has_min ? codes->high : codes->low;
    *best = no_fit();
    for (int i = -tries; i <= tries; i++) {
        /* Levels are uneven, so either of their ends may serve better. */
        for (int side = 0; side <= codes->has_levels; side++) {
            const real place =
                (side ? codes->high : end) + (real)i * (codes->has_levels ? 7 : 1 / 3.0f);
            refit(s, &(grid){spanning.scale * (end / place), spanning.min}, direction, best);
        }
    }
    const grid again = best->grid;
    refit(s, &again, direction, best);
}

/* A block of one group, whose scale and min are float16s. */
typedef struct {
    grid grid;
    words steps[TKI_SPAN / 4];
} small_block;

NOINLINE void fit_small_block(const real *x, const code_set *codes, int tries, small_block *block) {
    const sample s = {x, TKI_SPAN, codes};
    value_range range;
    fit ideal, best = no_fit();
    find_range(s, &range);
    fit_grid(s, &range, tries, NULL, &ideal);
    const grid spanning = spanning_grid(codes, &range, NULL);
    keep_better(s, (grid){nearest_half(ideal.grid.scale), nearest_half(ideal.grid.min)}, &best);
    keep_better(s, (grid){reaching_half(spanning.scale), nearest_half(spanning.min)}, &best);
    if (codes->has_min || codes->has_levels) keep_better(s, (grid){ZERO, ZERO}, &best);
    for (int side = 0; side <= codes->has_min; side++) {
        grid exact;
        const vec_mask found = find_exact_grid(s, &range, side ? -1 : 1, &exact);
        take_where(found & (best.error > 0), exact, &best.grid);
    }
    block->grid = best.grid;
    encode(s, &best.grid, block->steps);
}

/* Four words in q4_0's order, from the low nibbles of eight steps. */
INLINE void store_nibbles(columns at, int first_word, const words *steps) {
    NO_UNROLL for (int word = 0; word < 4; word++) store_word(
        at, first_word + word, nibbles(steps[word], 0) | nibbles(steps[word + 4], 0) << 4);
}
