/* Copies b into panels. */
#pragma once

#include "../kernel.h"
#include "../../simd/transpose.h"
#include "contract.h"

enum { TILE_COLUMNS = TILE_VECTORS * LANES };

/* A few rows at a time, so that both the reads and the writes run along cache lines. */
enum { FILLED_ROWS_AT_ONCE = 8 };

INLINE void fill_from_rows(int64_t depth, int64_t columns, tki_matrix b, tk_dtype type,
                           real *panels) {
    const int size = tki_type_size(type);
    const int64_t ahead = FILLED_ROWS_AT_ONCE * b.row_stride;
    for (int64_t top = 0; top < depth; top += FILLED_ROWS_AT_ONCE) {
        int64_t bottom = tki_min(top + FILLED_ROWS_AT_ONCE, depth);
        for (int64_t column = 0; column < columns; column += TILE_COLUMNS) {
            int64_t left = columns - column;
            for (int64_t row = top; row < bottom; row++) {
                const char *from = b.data + row * b.row_stride + column * size;
                real *to = panels + column * depth + row * TILE_COLUMNS;
                /* Short runs, far apart, are over before the CPU's own prefetcher starts. */
                for (int at = 0; at < TILE_COLUMNS * size; at += 64) prefetch(from, ahead + at);
                UNROLL for (int at = 0; at < TILE_COLUMNS; at += LANES) {
                    vec x = {0};
                    if (left >= TILE_COLUMNS)
                        x = vec_load_as(type, from + at * size);
                    else if (at < left)
                        x = vec_load_some_as(type, from + at * size, left - at);
                    vec_store(to + at, x);
                }
            }
        }
    }
}

/* b has contiguous columns, as a dense layer's weights do. A vector's worth of them is read from
 * end to end, and transposed a square at a time. */
INLINE void fill_from_columns(int64_t depth, int64_t columns, tki_matrix b, tk_dtype type,
                              real *panels) {
    const int size = tki_type_size(type);
    for (int64_t column = 0; column < tki_round_up(columns, TILE_COLUMNS); column += LANES) {
        real *to = panels + column / TILE_COLUMNS * TILE_COLUMNS * depth + column % TILE_COLUMNS;
        const int64_t count = tki_min(columns - column, LANES);
        for (int64_t row = 0; count <= 0 && row < depth; row++)
            vec_store(to + row * TILE_COLUMNS, ZERO);
        for (int64_t start = 0; count > 0 && start < depth; start += LANES) {
            /* The last square overlaps the one before. */
            const int64_t top = tki_min(start, depth - LANES);
            const char *from = b.data + column * b.column_stride + top * size;
            vec square[LANES];
            UNROLL for (int i = 0; i < LANES; i++) {
                square[i] = i < count ? vec_load_as(type, from + i * b.column_stride) : ZERO;
                prefetch(from, (i + LANES) * b.column_stride);
            }
            transpose_vectors(square);
            UNROLL for (int i = 0; i < LANES; i++)
                vec_store(to + (top + i) * TILE_COLUMNS, square[i]);
        }
    }
}

INLINE void fill_type(int64_t depth, int64_t columns, tki_matrix b, tk_dtype type, real *panels) {
    if (b.column_stride == tki_type_size(type))
        fill_from_rows(depth, columns, b, type, panels);
    else
        fill_from_columns(depth, columns, b, type, panels);
}

static void fill_panels(int64_t depth, int64_t columns, const tki_matrix *b, void *panels) {
    switch (b->type) {
    case TK_F32: fill_type(depth, columns, *b, TK_F32, panels); break;
    case TK_F64: fill_type(depth, columns, *b, TK_F64, panels); break;
    case TK_F16: fill_type(depth, columns, *b, TK_F16, panels); break;
    case TK_BF16: fill_type(depth, columns, *b, TK_BF16, panels); break;
    }
}
