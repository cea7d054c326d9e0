/* Small products, read where they lie. A tile is one vector wide, which leaves nothing to set up or
 * to copy, and its sums are the chains that the register tile would make. */
#pragma once

#include "../kernel.h"
#include "contract.h"

typedef struct {
    const real *a, *b;
    real *c;
} small_operands;

INLINE void small_tile(const tki_product *restrict p, small_operands at, int rows, int64_t count,
                       vec bias) {
    const int64_t a_stride = p->a_row_stride, c_stride = p->c.stride;
    vec sums[BUSY_SUMS];
    UNROLL for (int i = 0; i < rows; i++) sums[i] = ZERO;
    NO_UNROLL for (int64_t step = 0; step < p->depth; step++) {
        const vec b = vec_load_some(at.b + step * p->b_depth_stride, count);
        const real *a = at.a + step * p->a_depth_stride;
        UNROLL for (int i = 0; i < rows; i++) sums[i] =
            vec_fma(vec_splat(a[i * a_stride]), b, sums[i]);
    }
    const vec alpha = vec_splat((real)p->epilogue.alpha), beta = vec_splat((real)p->epilogue.beta);
    if (p->epilogue.beta != 0) {
        UNROLL for (int i = 0; i < rows; i++) {
            sums[i] = vec_fma(alpha, sums[i],
                              vec_fma(beta, vec_load_some(at.c + i * c_stride, count), bias));
        }
    } else {
        UNROLL for (int i = 0; i < rows; i++) sums[i] = vec_fma(alpha, sums[i], bias);
    }
    UNROLL for (int i = 0; i < rows; i++) vec_store_some(at.c + i * c_stride, sums[i], count);
}

INLINE void small_strip(const tki_product *restrict p, small_operands item, int64_t top, int rows) {
    const real *bias = p->epilogue.bias, *a = item.a + top * p->a_row_stride;
    real *c = item.c + top * p->c.stride;
    int64_t left = 0;
    for (; left + LANES <= p->columns; left += LANES)
        small_tile(p, (small_operands){a, item.b + left, c + left}, rows, LANES,
                   bias ? vec_load(bias + left) : ZERO);
    const int64_t count = p->columns & (LANES - 1);
    if (count)
        small_tile(p, (small_operands){a, item.b + left, c + left}, rows, count,
                   bias ? vec_load_some(bias + left, count) : ZERO);
}

static inline void multiply_small(const tki_product *restrict p, const tki_batch_axis *batch) {
    for (int64_t index = 0; index < batch->size; index++) {
        const small_operands item = {(const real *)((const char *)p->a + index * batch->a_stride),
                                     (const real *)((const char *)p->b + index * batch->b_stride),
                                     (real *)((char *)p->c.data + index * batch->c_stride)};
        int64_t top = 0;
        for (; top + BUSY_SUMS <= p->rows; top += BUSY_SUMS) small_strip(p, item, top, BUSY_SUMS);
        if (p->rows & 4) small_strip(p, item, top, 4), top += 4;
        if ((p->rows & 3) == 3) small_strip(p, item, top, 3);
        if ((p->rows & 3) == 2) small_strip(p, item, top, 2);
        if ((p->rows & 3) == 1) small_strip(p, item, top, 1);
    }
}
