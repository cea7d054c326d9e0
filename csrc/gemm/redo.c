/* Makes again, on the FMA tile, the sums that a prepared product was in doubt of. Each depends on
 * its own row and column alone, like the sums that it stands between. */
#include <math.h>

#include "methods.h"

enum { COLUMNS = 32, DEPTH = 256, RUN_ROWS = 24 };

tki_redo_buffers tki_take_redo_buffers(tki_arena *arena, int64_t rows) {
    tki_redo_buffers taken = {tki_take(arena, RUN_ROWS * DEPTH, sizeof(float))};
    taken.b = tki_take(arena, DEPTH * COLUMNS, sizeof(float));
    taken.sums = tki_take(arena, rows * COLUMNS, sizeof(float));
    taken.is_in_doubt = tki_take(arena, rows, sizeof(bool));
    return taken;
}

static bool find_rows(int64_t rows, int64_t columns, tki_rows sums, bool *is_in_doubt) {
    bool any = false;
    for (int64_t i = 0; i < rows; i++) {
        const float *row = (const float *)sums.data + i * sums.stride;
        int count = 0;
        for (int64_t j = 0; j < columns; j++) count += row[j] != row[j];
        any |= is_in_doubt[i] = count > 0;
    }
    return any;
}

/* Adds one slab to the rows that are in doubt, a run of neighbours at a time. */
static void add_slab(const tki_gemm *g, tki_range rows, int64_t top, int64_t depth,
                     const tki_redo_buffers *b) {
    const tki_kernels *kernels = g->prepacked->isa->f32;
    for (int64_t i = 0; i < tki_length(rows); i++) {
        const int64_t first = i;
        for (; i < tki_length(rows) && i - first < RUN_ROWS && b->is_in_doubt[i]; i++) {
            const int64_t number = rows.first + i;
            tki_move_matrix(kernels, 1, depth,
                            tki_at(tki_item_at(g, number / g->m).a, number % g->m, top),
                            tki_dense(b->a + (i - first) * DEPTH, TK_F32, DEPTH));
        }
        if (i == first) continue;
        kernels->gemm->multiply(&(tki_product){i - first,
                                               COLUMNS,
                                               depth,
                                               b->a,
                                               DEPTH,
                                               1,
                                               b->b,
                                               TK_F32,
                                               kernels->gemm->tile_columns,
                                               COLUMNS,
                                               {b->sums + first * COLUMNS, COLUMNS},
                                               .epilogue = {.alpha = 1, .beta = top > 0}});
        i--;
    }
}

void tki_redo_doubts(const tki_gemm *g, tki_range rows, tki_range columns, tki_rows sums,
                     const tki_redo_buffers *buffers) {
    const tk_prepacked *b = g->prepacked;
    for (int64_t left = columns.first; left < columns.end; left += COLUMNS) {
        const int64_t count = tki_min(COLUMNS, columns.end - left);
        float *corner = (float *)sums.data + (left - columns.first);
        if (!find_rows(tki_length(rows), count, (tki_rows){corner, sums.stride},
                       buffers->is_in_doubt))
            continue;
        for (int64_t top = 0; top < g->k; top += DEPTH) {
            const tki_region slab = {top, g->packed_column + left, tki_min(DEPTH, g->k - top),
                                     COLUMNS};
            b->kernel.unpack_b(b, slab, tki_dense(buffers->b, TK_F32, COLUMNS), (tki_arena){0});
            add_slab(g, rows, top, slab.depth, buffers);
        }
        for (int64_t i = 0; i < tki_length(rows); i++)
            for (int64_t j = 0; buffers->is_in_doubt[i] && j < count; j++)
                if (isnan(corner[i * sums.stride + j]))
                    corner[i * sums.stride + j] = buffers->sums[i * COLUMNS + j];
    }
}
