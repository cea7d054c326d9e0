/* Tiny products, one in each lane. Each sum is the chain that a tile would make. */
#pragma once

#include "../kernel.h"

INLINE void sum_across(int64_t depth, int vectors, const real *a, int64_t a_stride, const real *b,
                       int64_t b_stride, real *out) {
    vec sums[CHAINS];
    UNROLL for (int v = 0; v < vectors; v++) sums[v] = ZERO;
    for (int64_t step = 0; step < depth; step++, a += a_stride, b += b_stride) {
        UNROLL for (int v = 0; v < vectors; v++) {
            sums[v] = vec_fma(vec_load(a + v * LANES), vec_load(b + v * LANES), sums[v]);
        }
    }
    UNROLL for (int v = 0; v < vectors; v++) vec_store(out + v * LANES, sums[v]);
}

static inline void multiply_across(int64_t rows, int64_t columns, int64_t depth, int64_t count,
                                   const void *a, const void *b, void *sums) {
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < columns; j++) {
            const real *left = (const real *)a + i * depth * count,
                       *right = (const real *)b + j * count;
            real *out = (real *)sums + (i * columns + j) * count;
            int64_t at = 0;
            for (; at + CHAINS * LANES <= count; at += CHAINS * LANES)
                sum_across(depth, CHAINS, left + at, count, right + at, columns * count, out + at);
            for (; at < count; at += LANES)
                sum_across(depth, 1, left + at, count, right + at, columns * count, out + at);
        }
}
