/* Copies b into panels. */
#pragma once

#include "../../simd/simd.h"
#include "contract.h"

enum { TILE_COLUMNS = TILE_VECTORS * LANES };

/* A few rows at a time, so that both the reads and the writes run along cache lines. */
enum { FILLED_ROWS_AT_ONCE = 8 };

INLINE void fill_from(int64_t depth, int64_t columns, tki_matrix b, tk_dtype type, real *panels) {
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

static void fill_panels(int64_t depth, int64_t columns, const tki_matrix *b, void *panels) {
    switch (b->type) {
    case TK_F32: fill_from(depth, columns, *b, TK_F32, panels); break;
    case TK_F64: fill_from(depth, columns, *b, TK_F64, panels); break;
    case TK_F16: fill_from(depth, columns, *b, TK_F16, panels); break;
    case TK_BF16: fill_from(depth, columns, *b, TK_BF16, panels); break;
    }
}
