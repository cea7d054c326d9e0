/* Rotation of pairs. Both orders of the pairs do the same arithmetic. */
#pragma once

#include "../../simd/lanes.h"
#include "../kernel.h"
#include "contract.h"

INLINE void turn_halves(const real *const x[2], const real *cos, const real *sin,
                        real *const out[2], int64_t at, int64_t count) {
    const vec a = vec_load_some(x[0] + at, count), b = vec_load_some(x[1] + at, count);
    const vec c = vec_load_some(cos + at, count), s = vec_load_some(sin + at, count);
    UNROLL for (int side = 0; side < 2; side++) {
        prefetch_stream(x[side] + at, 0), prefetch_stream(out[side] + at, 0);
    }
    vec_store_some(out[0] + at, vec_fma(a, c, b * -s), count);
    vec_store_some(out[1] + at, vec_fma(b, c, a * s), count);
}

/* One vector of angles serves two of neighbours. */
INLINE void turn_neighbours(const real *x, const real *cos, const real *sin, real *out, int64_t at,
                            int64_t count) {
    const vec c = vec_load_some(cos + at, count), s = vec_load_some(sin + at, count);
    const vec_bits even_signs = (vec_bits)(lane_numbers() + 1) << (REAL_BITS - 1);
    UNROLL for (int half = 0; half < 2; half++) {
        const int64_t start = 2 * at + half * LANES, left = 2 * count - half * LANES;
        if (left <= 0) continue;
        prefetch_stream(x + 2 * at, half), prefetch_stream(out + 2 * at, half);
        const vec_mask angle = (lane_numbers() + half * LANES) >> 1;
        const vec own = vec_load_some(x + start, left),
                  other = vec_permute(own, lane_numbers() ^ 1);
        const vec signed_sin = (vec)((vec_bits)vec_permute(s, angle) ^ even_signs);
        vec_store_some(out + start, vec_fma(own, vec_permute(c, angle), other * signed_sin), left);
    }
}

static void rotate(const tki_rotation *operands) {
    const tki_rotation o = *operands;
    for (int64_t row = 0; row < o.rows; row++) {
        const real *cos = row_of(o.cos, row), *sin = row_of(o.sin, row);
        int64_t at = 0;
        if (o.interleaved) {
            const real *x = row_of(o.x[0], row);
            real *out = row_of(o.out[0], row);
            for (; at + LANES <= o.pairs; at += LANES) turn_neighbours(x, cos, sin, out, at, LANES);
            if (at < o.pairs) turn_neighbours(x, cos, sin, out, at, o.pairs - at);
        } else {
            const real *const x[2] = {row_of(o.x[0], row), row_of(o.x[1], row)};
            real *const out[2] = {row_of(o.out[0], row), row_of(o.out[1], row)};
            for (; at + LANES <= o.pairs; at += LANES) turn_halves(x, cos, sin, out, at, LANES);
            if (at < o.pairs) turn_halves(x, cos, sin, out, at, o.pairs - at);
        }
    }
}
