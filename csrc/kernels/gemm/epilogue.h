/* The step from sums to results. Tiles fuse its first half, and `finish` is all of it. */
#pragma once

#include "../kernel.h"
#include "../pointwise/contract.h"
#include "contract.h"

extern const tki_pointwise_kernels TARGET_NAME(pointwise);

INLINE void activate_in_place(int64_t rows, int64_t columns, tki_rows c, tk_activation activation) {
    if (activation.kind == TK_IDENTITY) return;
    tki_pointwise operands = {rows, columns, c, c, .first_scale = 1};
    TARGET_NAME(pointwise).activate(&operands, activation, TKI_VALUE);
}

static inline void finish(int64_t rows, int64_t columns, tki_rows sums, tki_rows c,
                          const tki_epilogue *e) {
    const vec alpha = vec_splat((real)e->alpha), beta = vec_splat((real)e->beta);
    const real *bias = e->bias;
    const bool adds = e->beta != 0;
    if (!bias && c.stride == columns && (!sums.data || sums.stride == columns))
        columns *= rows, rows = 1;
    for (int64_t row = 0; row < rows; row++) {
        real *out = row_of(c, row);
        for (int64_t at = 0; at < columns; at += LANES) {
            const int64_t count = columns - at;
            vec sum = sums.data ? vec_load_some(row_of(sums, row) + at, count) : ZERO;
            vec rest = bias ? vec_load_some(bias + at, count) : ZERO;
            if (adds) rest = vec_fma(beta, vec_load_some(out + at, count), rest);
            vec_store_some(out + at, vec_fma(alpha, sum, rest), count);
        }
    }
    activate_in_place(rows, columns, c, e->activation);
}
