/* A slab of a product whose sums have a chain for each lane. */
#include "methods.h"

/* sums += x @ b, for one slab of depth. A b with no unit stride is staged a few columns at a
 * time, each as a row. */
static void stream_slab(const tki_gemm *g, const tki_piece *p, tki_vector_product product) {
    const tki_kernels *kernels = g->kernels;
    const tki_matrix b = product.matrix;
    if (tki_has_contiguous_rows(tki_transposed(b)) ||
        (p->columns > 1 && tki_has_contiguous_rows(b))) {
        kernels->gemm->multiply_vector(&product);
        return;
    }
    char *sums = product.sums;
    product.matrix = tki_transposed(tki_dense(p->buffers.b, kernels->type, product.depth));
    for (int64_t left = 0; left < p->columns; left += kernels->lanes) {
        product.columns = tki_min(kernels->lanes, p->columns - left);
        product.sums = sums + left * kernels->size;
        tki_move_matrix(kernels, product.depth, product.columns, tki_at(b, 0, left),
                        product.matrix);
        kernels->gemm->multiply_vector(&product);
    }
}

void tki_multiply_streamed(const tki_gemm *g, const tki_piece *p, int64_t top, int64_t depth,
                           const tki_epilogue *epilogue) {
    const tki_kernels *kernels = g->kernels;
    const tki_matrix b = tki_at(p->b, top, 0);
    char *sums = p->buffers.sums, *buffer = p->buffers.b;
    const void *x = tki_stage(kernels, 1, depth, tki_at(p->a, 0, top), p->buffers.a).data;
    if (g->n == 1) {
        const void *y = tki_stage(kernels, 1, depth, tki_transposed(b), buffer).data;
        kernels->gemm->multiply_lone_dot(depth, x, y, sums);
    } else {
        memset(sums, 0, tki_padded(kernels, p->columns) * kernels->size);
        stream_slab(g, p, (tki_vector_product){p->columns, depth, x, b, sums, buffer});
    }
    kernels->gemm->finish(1, p->columns, (tki_rows){sums}, tki_rows_of(kernels, p->c), epilogue);
}

void tki_multiply_dots(const tki_gemm *g, const tki_piece *p, int64_t top, int64_t depth,
                       const tki_epilogue *epilogue) {
    const tki_kernels *kernels = g->kernels;
    const tk_prepacked *packed = g->prepacked;
    const tki_matrix columns =
        packed ? tki_dense(packed->kernel.plain_panels(packed, top, 0), packed->type, depth)
               : tki_transposed(tki_at(p->b, top, 0));
    const tki_rows b = tki_stage(kernels, g->n, depth, columns, p->buffers.b);
    const tki_matrix sums = tki_dense(p->buffers.sums, kernels->type, g->n);
    for (int64_t row = 0; row < p->rows; row += TKI_DOT_ROWS) {
        const int64_t rows = tki_min(TKI_DOT_ROWS, p->rows - row);
        const tki_rows a = tki_stage(kernels, rows, depth, tki_at(p->a, row, top), p->buffers.a);
        kernels->gemm->multiply_dots(rows, g->n, depth, a, b,
                                     tki_rows_of(kernels, tki_at(sums, row, 0)));
    }
    kernels->gemm->finish(p->rows, g->n, tki_rows_of(kernels, sums), tki_rows_of(kernels, p->c),
                          epilogue);
}
