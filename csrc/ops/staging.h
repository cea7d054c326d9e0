/* Kernels want rows of `real`. An operand in any other form is "staged": converted, a cache-sized
 * part at a time, through scratch memory. */
#pragma once

#include "../kernels/table.h"

/* Whether the kernels can use a matrix where it lies. */
static inline bool tki_is_ready(const tki_kernels *kernels, tki_matrix m) {
    return m.type == kernels->type && m.column_stride == kernels->size;
}

static inline tki_rows tki_rows_of(const tki_kernels *kernels, tki_matrix m) {
    return (tki_rows){m.data, kernels->type == TK_F32 ? m.row_stride / 4 : m.row_stride / 8};
}

/* Whether neighbouring rows are closer in memory than neighbouring columns. */
static inline bool tki_lies_across(tki_matrix m) {
    return m.row_stride != 0 && tki_abs(m.row_stride) < tki_abs(m.column_stride);
}

/* A row length that is padded, in the kernels' sense. */
static inline int64_t tki_padded(const tki_kernels *kernels, int64_t columns) {
    return (columns + kernels->lanes - 1) & -(int64_t)kernels->lanes;
}

/* Copies a matrix between any two layouts and float types. */
void tki_move_matrix(const tki_kernels *kernels, int64_t rows, int64_t columns, tki_matrix from,
                     tki_matrix to);

/* The matrix itself if it is ready, else its copy in `buffer`, which holds rows x columns. */
tki_rows tki_stage(const tki_kernels *kernels, int64_t rows, int64_t columns, tki_matrix matrix,
                   char *buffer);
