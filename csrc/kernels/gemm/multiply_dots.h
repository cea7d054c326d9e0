/* Dot products, for results too narrow to fill a vector. */
#pragma once

#include "../kernel.h"

/* As many sums as the register tile has. */
enum { DOT_ROWS = 4, DOT_COLUMNS = TILE_ROWS * TILE_VECTORS >= 20 ? 5 : 2 };

typedef vec dot_sums[DOT_ROWS][DOT_COLUMNS];

INLINE void dot_step(int rows, int columns, int64_t at, int64_t count, tki_rows a, tki_rows b,
                     dot_sums sums) {
    vec left[DOT_ROWS];
    UNROLL for (int i = 0; i < rows; i++) left[i] = vec_load_some(row_of(a, i) + at, count);
    UNROLL for (int j = 0; j < columns; j++) {
        const vec right = vec_load_some(row_of(b, j) + at, count);
        UNROLL for (int i = 0; i < rows; i++) sums[i][j] =
            vec_accumulate(sums[i][j], left[i], right);
    }
}

INLINE void dot_tile(int rows, int columns, int64_t depth, tki_rows a, tki_rows b, tki_rows out) {
    dot_sums sums;
    UNROLL for (int i = 0; i < rows; i++) UNROLL for (int j = 0; j < columns; j++) sums[i][j] =
        ZERO;
    int64_t at = 0;
    NO_UNROLL for (; at + LANES <= depth; at += LANES)
        dot_step(rows, columns, at, LANES, a, b, sums);
    if (at < depth) dot_step(rows, columns, at, (depth - at) & (LANES - 1), a, b, sums);
    UNROLL for (int i = 0; i < rows; i++) {
        UNROLL for (int j = 0; j < columns; j++) row_of(out, i)[j] = vec_sum(sums[i][j]);
    }
}

INLINE void dot_strip(int rows, int64_t columns, int64_t depth, tki_rows a, tki_rows b,
                      tki_rows out) {
    for (int64_t left = columns, count; left > 0; left -= count) {
        count = left > DOT_COLUMNS && left < 2 * DOT_COLUMNS ? (left + 1) / 2
                                                             : tki_min(left, DOT_COLUMNS);
        UNROLL for (int width = 1; width <= DOT_COLUMNS; width++) {
            if (count == width) dot_tile(rows, width, depth, a, b, out);
        }
        b.data = (real *)b.data + (left > count ? count * b.stride : 0);
        out.data = (real *)out.data + count;
    }
}

static inline void multiply_dots(int64_t rows, int64_t columns, int64_t depth, tki_rows a,
                                 tki_rows b, tki_rows sums) {
    for (int64_t top = 0, count; top < rows; top += count) {
        const tki_rows left = {row_of(a, top), a.stride}, out = {row_of(sums, top), sums.stride};
        count = rows - top >= DOT_ROWS ? DOT_ROWS : rows - top >= 2 ? 2 : 1;
        if (count == DOT_ROWS) dot_strip(DOT_ROWS, columns, depth, left, b, out);
        if (count == 2) dot_strip(2, columns, depth, left, b, out);
        if (count == 1) dot_strip(1, columns, depth, left, b, out);
    }
}

/* With nothing beside it, one vector of chains would leave the FMA units waiting. */
static inline void multiply_lone_dot(int64_t depth, const void *left, const void *right,
                                     void *sum) {
    const real *x = left, *y = right;
    vec sums[CHAINS] = {ZERO, ZERO, ZERO, ZERO};
    int64_t at = 0;
    for (; at + CHAINS * LANES <= depth; at += CHAINS * LANES) {
        UNROLL for (int i = 0; i < CHAINS; i++) {
            sums[i] = vec_fma(vec_load(x + at + i * LANES), vec_load(y + at + i * LANES), sums[i]);
        }
    }
    for (; at < depth; at += LANES)
        sums[0] =
            vec_fma(vec_load_some(x + at, depth - at), vec_load_some(y + at, depth - at), sums[0]);
    *(real *)sum = vec_sum((sums[0] + sums[1]) + (sums[2] + sums[3]));
}
