/* Fits a block of 256 weights. Each group's scale is a small integer, its "factor", times a float16
 * that the block has once. So is its min, with another float16. */
#pragma once

#include "fit.h"

enum { LARGE_BLOCK = 256, MOST_GROUPS = 16 };

typedef struct {
    code_set codes;
    int group, tries;
    real lowest_factor, highest_factor;
} large_format;

typedef struct {
    grid unit, factors[MOST_GROUPS];
    vec error;
} block_scales;

typedef struct {
    block_scales scales;
    words steps[LARGE_BLOCK / 4];
} large_block;

INLINE int groups_of(const large_format *f) { return LARGE_BLOCK / f->group; }

INLINE grid grid_of(grid unit, grid factors) {
    return (grid){unit.scale * factors.scale, unit.min * factors.min};
}

/* Rounds each group's ideal grid to factors of `unit`, and keeps the result where it is better. */
NOINLINE void try_unit(const large_format *f, sample first, const grid *ideal, const grid *unit,
                       block_scales *best) {
    const grid inverse = {inverse_or_zero(unit->scale), inverse_or_zero(unit->min)};
    block_scales found = {*unit};
    for (int group = 0; group < groups_of(f); group++) {
        const sample s = group_at(first, group);
        const grid wanted = grid_of(inverse, ideal[group]);
        fit rounded = no_fit();
        /* Zeros come first. Then each of two factors goes down and up, or a lone one by up to 1. */
        for (int i = 0; i < (f->codes.has_min ? 5 : 4); i++) {
            static const real SCALE_SHIFTS[][5] = {{0, 0, -1, 1}, {0, -.49f, .51f, -.49f, .51f}};
            const vec scale = wanted.scale + SCALE_SHIFTS[f->codes.has_min][i];
            const vec min = wanted.min + (i < 3 ? -.49f : .51f);
            grid factors = {nearest_integer(scale, f->lowest_factor, f->highest_factor),
                            nearest_integer(min, 0, f->highest_factor)};
            if (i == 0) factors = (grid){ZERO, ZERO};
            take_where(keep_better(s, grid_of(*unit, factors), &rounded), factors,
                       &found.factors[group]);
        }
        found.error += rounded.error;
    }
    const vec_mask better = found.error < best->error;
    best->error = vec_select(better, found.error, best->error);
    take_where(better, *unit, &best->unit);
    for (int group = 0; group < groups_of(f); group++)
        take_where(better, found.factors[group], &best->factors[group]);
}

/* All mins have one sign, so each grid starts on the same side of zero. This picks the side from
 * which grids waste less on the way to their values: 1 for below, and -1 for above. */
NOINLINE vec direction_of(const large_format *f, const value_range *ranges) {
    vec waste_from_below = ZERO, waste_from_above = ZERO, most = ZERO;
    for (int group = 0; group < groups_of(f); group++) {
        waste_from_below += vec_at_least(ranges[group].least, ZERO);
        waste_from_above -= vec_at_most(ranges[group].most, ZERO);
        most = vec_at_least(most, ranges[group].most);
    }
    const vec_mask is_in_reach = most <= f->highest_factor * TKI_LARGEST_HALF;
    return vec_select((waste_from_above < waste_from_below) & is_in_reach, vec_splat(-1),
                      vec_splat(1));
}

NOINLINE void try_best_grids(const large_format *f, sample first, const value_range *ranges,
                             block_scales *best) {
    const vec direction = direction_of(f, ranges);
    grid ideal[MOST_GROUPS], largest = {ZERO, ZERO};
    for (int group = 0; group < groups_of(f); group++) {
        fit found;
        fit_grid(group_at(first, group), &ranges[group], f->tries, &direction, &found);
        ideal[group] = found.grid;
        largest = (grid){larger_in_size(largest.scale, found.grid.scale),
                         larger_in_size(largest.min, found.grid.min)};
    }
    const real end = f->codes.has_min ? f->highest_factor : f->lowest_factor;
    const grid unit = {reaching_half(largest.scale / end), reaching_half(largest.min / end)};
    try_unit(f, first, ideal, &unit, best);
}

/* Sets a float16 of which each group's exact scale is a multiple, with the sign of `direction`. */
NOINLINE vec_mask find_exact_unit(const large_format *f, const grid *exact, real direction,
                                  vec *unit, vec_mask among) {
    real sizes[MOST_GROUPS * PANEL_COLUMNS];
    for (int group = 0; group < groups_of(f); group++)
        vec_store(sizes + group * PANEL_COLUMNS, vec_abs(exact[group].scale));
    /* A group that leaves codes out has a scale that is several times its true one. */
    const code_set multiples = {0, reach_of(&f->codes) * (f->highest_factor + 1)};
    grid found = {ZERO, ZERO};
    among = find_exact_scale((sample){sizes, groups_of(f), &multiples}, true, &found, among);
    *unit = found.scale * direction;
    return among;
}

/* Makes an exact grid's scale a factor that the format can store, times the unit's. So it does with
 * the min, if `with_min`. */
NOINLINE vec_mask find_exact_factors(const large_format *f, sample s, const grid *unit,
                                     bool with_min, grid *exact, vec_mask among) {
    vec_mask found = {0};
    for (real factor = f->lowest_factor; factor <= f->highest_factor && lane_bits(among);
         factor++) {
        grid candidate = {unit->scale * factor, exact->min};
        vec_mask fits = lies_on(s, &candidate, among);
        if (with_min) fits = find_exact_min(s, &unit->min, f->highest_factor, &candidate, fits);
        take_where(fits, candidate, exact);
        found |= fits, among &= ~fits;
    }
    return found;
}

/* Sets a float16 of which every group's min can be a multiple. The largest min is one of those,
 * once its grid has moved down by as many codes as its group leaves unused. */
NOINLINE vec_mask find_exact_min_unit(const large_format *f, sample first, real direction,
                                      const grid *exact, grid *unit, vec_mask among) {
    grid largest = exact[0];
    for (int group = 1; group < groups_of(f); group++)
        take_where(exact[group].min * direction > largest.min * direction, exact[group], &largest);
    vec_mask found = {0};
    for (int unused = 0; unused <= f->codes.high; unused++, largest.min += largest.scale)
        for (real factor = f->highest_factor; factor > 0 && lane_bits(among); factor--) {
            const grid candidate = {unit->scale, nearest_half(largest.min / factor)};
            vec_mask fits = among & (candidate.min * factor == largest.min);
            for (int group = 0; group < groups_of(f) && lane_bits(fits); group++) {
                grid moved = exact[group];
                fits =
                    find_exact_factors(f, group_at(first, group), &candidate, true, &moved, fits);
            }
            take_where(fits, candidate, unit);
            found |= fits, among &= ~fits;
        }
    return found;
}

NOINLINE void try_exact_grids(const large_format *f, sample first, const value_range *ranges,
                              real direction, block_scales *best) {
    grid exact[MOST_GROUPS] = {0}, unit = {ZERO, ZERO};
    vec_mask among = best->error > 0;
    for (int group = 0; group < groups_of(f); group++) {
        const vec start = direction > 0 ? ranges[group].least : ranges[group].most;
        exact[group] = (grid){ZERO, f->codes.has_min ? 0 - start : ZERO};
        among = find_exact_scale(group_at(first, group), false, &exact[group], among);
        if (!lane_bits(among)) return;
    }
    among = find_exact_unit(f, exact, direction, &unit.scale, among);
    for (int group = 0; group < groups_of(f); group++)
        among = find_exact_factors(f, group_at(first, group), &unit, false, &exact[group], among);
    if (f->codes.has_min) {
        among = find_exact_min_unit(f, first, direction, exact, &unit, among);
        for (int group = 0; group < groups_of(f); group++)
            find_exact_factors(f, group_at(first, group), &unit, true, &exact[group], among);
    }
    /* What other lanes hold depends on their neighbours, and a column's bytes must not. */
    take_where(~among, (grid){ZERO, ZERO}, &unit);
    if (lane_bits(among)) try_unit(f, first, exact, &unit, best);
}

NOINLINE void fit_large_block(const real *x, const large_format *f, large_block *block) {
    const sample first = {x, f->group, &f->codes};
    value_range ranges[MOST_GROUPS] = {0};
    for (int group = 0; group < groups_of(f); group++)
        find_range(group_at(first, group), &ranges[group]);
    block_scales *best = &block->scales;
    *best = (block_scales){.error = vec_splat(REAL_INFINITY)};
    try_best_grids(f, first, ranges, best);
    try_exact_grids(f, first, ranges, 1, best);
    try_exact_grids(f, first, ranges, -1, best);
    for (int group = 0; group < groups_of(f); group++) {
        const grid chosen = grid_of(best->unit, best->factors[group]);
        encode(group_at(first, group), &chosen, block->steps + group * f->group / 4);
    }
}

INLINE words scale_factor(const large_block *block, int group) {
    return to_ints(block->scales.factors[group].scale);
}

INLINE words min_factor(const large_block *block, int group) {
    return to_ints(block->scales.factors[group].min);
}

/* The two float16s of a block that has mins. */
INLINE words units_word(const large_block *block) {
    return as_half(block->scales.unit.scale, 0) | as_half(block->scales.unit.min, 1);
}
