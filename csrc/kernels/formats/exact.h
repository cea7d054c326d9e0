/* Finds a grid that values already lie on, as small integers and dequantised weights do. Other
 * values fail within a few steps. Each function looks only in the lanes `among`, and returns those
 * in which it succeeded. */
#pragma once

#include "grid.h"

#define ALL_LANES (ZERO == ZERO)

NOINLINE vec_mask lies_on(sample s, const grid *g, vec_mask among) {
    const vec inverse = inverse_or_zero(g->scale);
    vec level;
    for (int row = 0; row < s.count && lane_bits(among); row++)
        among &= miss_of(s, g, inverse, row, &level) == 0;
    return among;
}

/* Sets the largest scale that goes with g->min. The value nearest to level 0 is on some level, so
 * this tries each for it, until the farthest value is out of reach. */
NOINLINE vec_mask find_exact_scale(sample s, bool is_half, grid *g, vec_mask among) {
    const code_set *codes = s.codes;
    vec nearest = ZERO, farthest = ZERO;
    for (int row = 0; row < s.count; row++) {
        const vec x = value_at(s, row) + g->min;
        const vec_mask is_nearer = (x != 0) & (vec_abs(x) < vec_abs(nearest));
        nearest = vec_select(is_nearer | (nearest == 0), x, nearest);
        farthest = vec_at_least(farthest, vec_abs(x));
    }
    const real reach = reach_of(codes);
    vec_mask found = {0};
    for (int i = 0; i < (codes->has_levels ? 16 : 2 * reach) && lane_bits(among);
         i += codes->low ? 1 : 2) {
        const real size = (real)(i / 2 + 1);
        const real level = codes->has_levels ? codes->levels[i] : i % 2 ? -size : size;
        if (!codes->has_levels) among &= farthest * size <= vec_abs(nearest) * (reach + 0.5f);
        const grid candidate = {is_half ? nearest_half(nearest / level) : nearest / level, g->min};
        const vec_mask fits = lies_on(s, &candidate, among & (candidate.scale * level == nearest));
        take_where(fits, candidate, g);
        found |= fits, among &= ~fits;
    }
    return found;
}

/* The lowest value need not have the lowest code. So this moves an exact grid down by whole codes,
 * until its min is a float16 or, if there is a `unit`, up to `most_units` of that. */
NOINLINE vec_mask find_exact_min(sample s, const vec *unit, real most_units, grid *g,
                                 vec_mask among) {
    vec_mask found = {0};
    for (grid moved = *g; lane_bits(among); moved.min += moved.scale) {
        const vec stored =
            unit ? *unit * nearest_integer(moved.min * inverse_or_zero(*unit), 0, most_units)
                 : nearest_half(moved.min);
        const vec_mask fits = among & (stored == moved.min);
        take_where(fits, moved, g);
        found |= fits;
        const grid next = {moved.scale, moved.min + moved.scale};
        among = lies_on(s, &next, among & ~fits & (next.min != moved.min));
    }
    return found;
}

/* With a float16 scale and min. A negative `direction` counts codes down from the highest value. */
NOINLINE vec_mask find_exact_grid(sample s, const value_range *range, real direction, grid *g) {
    *g = (grid){ZERO, !s.codes->has_min ? ZERO : 0 - (direction > 0 ? range->least : range->most)};
    const vec_mask found = find_exact_scale(s, true, g, ALL_LANES);
    return s.codes->has_min ? find_exact_min(s, NULL, 0, g, found) : found;
}
