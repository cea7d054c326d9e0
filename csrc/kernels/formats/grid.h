/* Rounds values to the weights that a scale and a min allow, for a column in each lane. Nothing in
 * the quantisers is fused, so every instruction set makes the same choices. */
#pragma once

#include "../../simd/lanes.h"
#include "unit.h"

/* What codes stand for: the integers from `low` to `high`, or 16 ascending `levels`. */
typedef struct {
    real low, high;
    bool has_min, has_levels;
    real levels[16], borders[16]; /* a border is halfway from the level before */
} code_set;

/* The weights scale * level - min. */
typedef struct {
    vec scale, min;
} grid;

/* Values that share a grid. `x` is a column's first, in a matrix of PANEL_COLUMNS. */
typedef struct {
    const real *x;
    int count;
    const code_set *codes;
} sample;

NOINLINE code_set code_set_of(const int8_t levels[16]) {
    code_set codes = {levels[0], levels[15], .has_levels = true};
    NO_UNROLL for (int i = 0; i < 16; i++) {
        codes.levels[i] = levels[i];
        if (i) codes.borders[i] = (codes.levels[i - 1] + codes.levels[i]) / 2;
    }
    return codes;
}

INLINE real reach_of(const code_set *codes) { return codes->low ? -codes->low : codes->high; }

INLINE vec value_at(sample s, int row) { return vec_load(s.x + row * PANEL_COLUMNS); }

/* Group number `group`, if `first` is number 0. */
INLINE sample group_at(sample first, int group) {
    return (sample){first.x + group * first.count * PANEL_COLUMNS, first.count, first.codes};
}

INLINE vec clamped(vec x, real low, real high) {
    return vec_at_most(vec_at_least(x, vec_splat(low)), vec_splat(high));
}

INLINE vec nearest_integer(vec x, real low, real high) {
    const real rounder = 0x1.8p23f;
    return (clamped(x, low, high) + rounder) - rounder;
}

/* 0 for a divisor that no float16 scale could stand for, whose inverse might overflow. */
INLINE vec inverse_or_zero(vec x) {
    const vec_mask tiny = vec_abs(x) < 0x1p-40f;
    return vec_select(tiny, ZERO, 1 / vec_select(tiny, vec_splat(1), x));
}

NOINLINE vec nearest_half(vec x) {
    return vec_from_f16(vec_to_f16(clamped(x, -TKI_LARGEST_HALF, TKI_LARGEST_HALF)));
}

/* Subnormal float16s are far apart, and a scale that is rounded down among them cuts off the
 * largest values, or all. So this rounds those away from zero. */
NOINLINE vec reaching_half(vec x) {
    const vec nearest = nearest_half(x);
    const vec_mask is_short = (vec_abs(nearest) < vec_abs(x)) & (vec_abs(x) < 0x1p-14f);
    return vec_select(is_short, nearest + (vec)((vec_bits)vec_splat(0x1p-24f) | vec_sign(x)),
                      nearest);
}

INLINE vec larger_in_size(vec a, vec b) { return vec_select(vec_abs(b) > vec_abs(a), b, a); }

INLINE void take_where(vec_mask where, grid from, grid *to) {
    *to = (grid){vec_select(where, from.scale, to->scale), vec_select(where, from.min, to->min)};
}

INLINE vec nearest_level(const code_set *codes, vec x) {
    if (!codes->has_levels) return nearest_integer(x, codes->low, codes->high);
    vec level = vec_splat(codes->low);
    UNROLL for (int i = 1; i < 16; i++) {
        level = vec_select(x >= codes->borders[i], vec_splat(codes->levels[i]), level);
    }
    return level;
}

INLINE vec miss_of(sample s, const grid *g, vec inverse, int row, vec *level) {
    *level = nearest_level(s.codes, (value_at(s, row) + g->min) * inverse);
    return value_at(s, row) - (*level * g->scale - g->min);
}

NOINLINE vec squared_error(sample s, const grid *g) {
    const vec inverse = inverse_or_zero(g->scale);
    vec sum = ZERO, level;
    for (int row = 0; row < s.count; row++) {
        const vec miss = miss_of(s, g, inverse, row, &level);
        sum += miss * miss;
    }
    return sum;
}

/* Four codes to a word, each counted from the lowest. */
NOINLINE void encode(sample s, const grid *g, words *steps) {
    const vec inverse = inverse_or_zero(g->scale);
    for (int row = 0; row < s.count; row++) {
        const vec x = (value_at(s, row) + g->min) * inverse;
        words code = {0};
        if (s.codes->has_levels) {
            UNROLL for (int i = 1; i < 16; i++) code -= (words)(x >= s.codes->borders[i]);
        } else {
            code = to_ints(nearest_integer(x, s.codes->low, s.codes->high) - s.codes->low);
        }
        steps[row / 4] = row % 4 ? steps[row / 4] | code << (8 * (row % 4)) : code;
    }
}

typedef struct {
    vec least, most, extreme; /* the last is whichever has the larger size */
} value_range;

NOINLINE void find_range(sample s, value_range *range) {
    vec least = value_at(s, 0), most = least;
    for (int row = 1; row < s.count; row++)
        least = vec_at_most(least, value_at(s, row)), most = vec_at_least(most, value_at(s, row));
    /* CPUs differ on which zero is the lesser. Adding 0 leaves only one. */
    least += 0, most += 0;
    *range = (value_range){least, most, larger_in_size(least, most)};
}
