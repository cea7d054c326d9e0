/* The two forms in which a kernel is given an operand. */
#pragma once

#include "../common.h"

/* A matrix with any signed strides, in bytes. */
typedef struct {
    char *data;
    tk_dtype type;
    int64_t row_stride, column_stride;
} tki_matrix;

static inline tki_matrix tki_transposed(tki_matrix m) {
    return (tki_matrix){m.data, m.type, m.column_stride, m.row_stride};
}

/* A matrix of `real` whose rows are contiguous. */
typedef struct {
    void *data;
    int64_t stride;
} tki_rows;

/* Contiguous rows, `stride` elements apart. */
static inline tki_matrix tki_dense(const void *data, tk_dtype type, int64_t stride) {
    return (tki_matrix){(char *)data, type, stride * tki_type_size(type), tki_type_size(type)};
}

/* An empty matrix may have no data, and C forbids arithmetic on NULL. */
static inline tki_matrix tki_at(tki_matrix m, int64_t row, int64_t column) {
    if (m.data) m.data += row * m.row_stride + column * m.column_stride;
    return m;
}

static inline bool tki_has_contiguous_rows(tki_matrix m) {
    return m.column_stride == tki_type_size(m.type);
}
