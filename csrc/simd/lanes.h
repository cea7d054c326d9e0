/* Work across the lanes of a vector: moving them, and turning comparisons into bits. */
#pragma once

#include "simd.h"

INLINE vec_mask lane_numbers(void) {
    vec_mask numbers = {0};
    UNROLL for (int lane = 0; lane < LANES; lane++) numbers[lane] = lane;
    return numbers;
}

/* Lane i of the result is lane from[i] of x. `from` is a constant. */
INLINE vec vec_permute(vec x, vec_mask from) {
#ifdef __clang__
    vec y = x;
    UNROLL for (int lane = 0; lane < LANES; lane++) y[lane] = x[from[lane]];
    return y;
#else
    return __builtin_shuffle(x, from);
#endif
}

#ifndef SIMD_HAS_LANE_BITS
/* Bit i is set if lane i is true. */
INLINE unsigned lane_bits(vec_mask where) {
    const vec_mask weighted = where & (((vec_mask){0} + 1) << lane_numbers());
    unsigned bits = 0;
    UNROLL for (int lane = 0; lane < LANES; lane++) bits |= (unsigned)weighted[lane];
    return bits;
}
#endif

/* Lanes past `count` hold `filler`. */
INLINE vec load_filled(const real *p, int64_t count, vec filler) {
    if (count >= LANES) return vec_load(p);
    return vec_select(first_lanes((int)count), vec_load_first(p, (int)count), filler);
}
