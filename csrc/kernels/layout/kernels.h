/* Conversion between float types. */
#pragma once

#include "../kernel.h"
#include "contract.h"

INLINE void convert_types(int64_t rows, int64_t columns, tki_matrix from, tk_dtype from_type,
                          tki_matrix to, tk_dtype to_type) {
    const int from_size = tki_type_size(from_type), to_size = tki_type_size(to_type);
    for (int64_t row = 0; row < rows; row++) {
        const char *source = from.data + row * from.row_stride;
        char *target = to.data + row * to.row_stride;
        int64_t at = 0;
        for (; at + CHAINS * LANES <= columns; at += CHAINS * LANES) {
            vec x[CHAINS];
            UNROLL for (int i = 0; i < CHAINS; i++) x[i] =
                vec_load_as(from_type, source + (at + i * LANES) * from_size);
            UNROLL for (int i = 0; i < CHAINS; i++)
                vec_store_as(to_type, target + (at + i * LANES) * to_size, x[i]);
        }
        for (; at + LANES <= columns; at += LANES)
            vec_store_as(to_type, target + at * to_size,
                         vec_load_as(from_type, source + at * from_size));
        if (at == columns) continue;
        vec tail = vec_load_some_as(from_type, source + at * from_size, columns - at);
        vec_store_some_as(to_type, target + at * to_size, tail, columns - at);
    }
}

INLINE void convert_from(int64_t rows, int64_t columns, const tki_matrix *from, tk_dtype from_type,
                         const tki_matrix *to) {
    switch (to->type) {
    case TK_F32: convert_types(rows, columns, *from, from_type, *to, TK_F32); break;
    case TK_F64: convert_types(rows, columns, *from, from_type, *to, TK_F64); break;
    case TK_F16: convert_types(rows, columns, *from, from_type, *to, TK_F16); break;
    case TK_BF16: convert_types(rows, columns, *from, from_type, *to, TK_BF16); break;
    }
}

void TARGET_NAME(convert)(int64_t rows, int64_t columns, const tki_matrix *from,
                          const tki_matrix *to) {
    switch (from->type) {
    case TK_F32: convert_from(rows, columns, from, TK_F32, to); break;
    case TK_F64: convert_from(rows, columns, from, TK_F64, to); break;
    case TK_F16: convert_from(rows, columns, from, TK_F16, to); break;
    case TK_BF16: convert_from(rows, columns, from, TK_BF16, to); break;
    }
}
