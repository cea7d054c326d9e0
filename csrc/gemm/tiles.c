/* A slab of a product on the register tile: brings a and b into the forms that it reads. */
#include "methods.h"

/* Prepacked panels as `real`. For float64 arithmetic, each also splits into narrower ones. */
static void widen_slab(const tki_gemm *g, int64_t top, int64_t depth, int64_t first,
                       int64_t columns, char *to) {
    const tki_kernels *kernels = g->kernels;
    const tk_prepacked *b = g->prepacked;
    const tki_product_kernel *kernel = &b->kernel;
    const int64_t width =
        kernel->plain_panels ? kernel->panel_columns : kernels->gemm->tile_columns;
    const int64_t padded_n = b->num_panels * kernel->panel_columns;
    for (int64_t column = first; column < first + columns;
         column += width, to += width * depth * kernels->size) {
        if (kernel->plain_panels) {
            const tki_matrix panel =
                tki_dense(kernel->plain_panels(b, top, column), b->type, width);
            kernels->gemm->fill_panels(depth, width, &panel, to);
            continue;
        }
        if (padded_n - column < width) memset(to, 0, width * depth * kernels->size);
        kernel->unpack_b(b, (tki_region){top, column, depth, tki_min(width, padded_n - column)},
                         tki_dense(to, kernels->type, width), (tki_arena){0});
    }
}

/* A few of the matrix's rows at a time are unpacked, and are then the columns of some panels. */
static void transpose_slab(const tki_gemm *g, const tki_piece *p, int64_t top, int64_t depth,
                           int64_t first, int64_t columns) {
    const tki_kernels *kernels = g->kernels;
    const tk_prepacked *b = g->prepacked;
    const tki_matrix rows = tki_dense(p->buffers.sums, kernels->type, tki_spread(depth));
    for (int64_t done = 0; done < columns; done += g->column_unit) {
        const int64_t count = tki_min(g->column_unit, columns - done);
        b->kernel.unpack_b(b, (tki_region){first + done, top, count, depth}, rows, (tki_arena){0});
        tki_fill_panels(kernels, depth, count, tki_transposed(rows), kernels->gemm->tile_columns,
                        kernels->type, p->buffers.b + done * depth * kernels->size);
    }
}

/* Points the product at the panels of a slab of prepacked b, and at the slab after it. */
static void find_prepacked(const tki_gemm *g, const tki_piece *p, int64_t top, int64_t left,
                           tki_product *product) {
    const tk_prepacked *b = g->prepacked;
    product->b = b->kernel.plain_panels(b, top, g->packed_column + p->first_column + left);
    product->b_type = b->type;
    left += product->columns;
    if (left == p->columns) left = 0, top += product->depth;
    int64_t column = p->first_column + left, columns = tki_min(g->slab_columns, p->columns - left);
    /* A thread's next piece is most likely the one to the right. */
    if (top == g->k) top = 0, column += p->columns;
    if (column >= g->n) return;
    int64_t depth = tki_min(g->slab_depth, g->k - top);
    product->upcoming = b->kernel.plain_panels(b, top, g->packed_column + column);
    product->upcoming_bytes = depth * tki_min(columns, g->n - column) * tki_type_size(b->type);
}

static void provide_panels(const tki_gemm *g, const tki_piece *p, int64_t top, int64_t left,
                           tki_product *product) {
    const tki_kernels *kernels = g->kernels;
    const int64_t width = kernels->gemm->tile_columns;
    char *buffer = p->buffers.b;
    product->b_panel_stride = product->depth * width;
    product->b_depth_stride = width;
    const int64_t first = g->packed_column + p->first_column + left;
    if (tki_reads_paired_panels(g)) {
        product->b = g->prepacked->kernel.paired_panels(g->prepacked, top, first);
        product->b_type = TKI_BF16_PAIRS;
        product->b_panel_stride = g->prepacked->kernel.panel_bytes / tki_type_size(TK_BF16);
        return;
    }
    if (tki_reads_plain_panels(g)) find_prepacked(g, p, top, left, product);
    if (g->method == TKI_B_PREPACKED) return;
    if (g->method == TKI_B_WIDENED)
        widen_slab(g, top, product->depth, first, product->columns, buffer);
    else if (g->method == TKI_B_TRANSPOSED)
        transpose_slab(g, p, top, product->depth, first, product->columns);
    else
        tki_fill_panels(kernels, product->depth, product->columns, tki_at(p->b, top, left), width,
                        kernels->type, buffer);
    product->b = buffer;
    product->b_type = kernels->type;
}

static void provide_a(const tki_gemm *g, const tki_piece *p, int64_t top, tki_product *product) {
    const tki_kernels *kernels = g->kernels;
    tki_matrix a = tki_at(p->a, 0, top);
    if (g->stages_a) {
        tki_matrix staged = tki_dense(p->buffers.a, kernels->type, tki_spread(product->depth));
        tki_move_matrix(kernels, p->rows, product->depth, a, staged);
        a = staged;
    }
    product->a = a.data;
    product->a_row_stride = tki_rows_of(kernels, a).stride;
    product->a_depth_stride = tki_rows_of(kernels, tki_transposed(a)).stride;
}

/* Each tile fetches one row of the next strip of a, and a narrow product has too few tiles for
 * that. Where a lies in one run, it is fetched as a whole instead. */
static void fetch_a_ahead(const tki_kernels *kernels, tki_product *product) {
    const int64_t ahead = 2 * kernels->gemm->tile_rows;
    const int64_t row_bytes = product->depth * kernels->size;
    if (product->a_depth_stride != 1 || product->a_row_stride != product->depth ||
        product->rows <= ahead)
        return;
    product->upcoming = (const char *)product->a + ahead * row_bytes;
    product->upcoming_bytes = (product->rows - ahead) * row_bytes;
}

/* Each slice carries on the chains of the one before, which wait in `sums`. */
static void multiply_in_slices(const tki_gemm *g, tki_product product, char *sums) {
    const tki_product whole = product;
    const int64_t size = g->kernels->size;
    product.c = (tki_rows){sums, product.columns};
    product.epilogue = (tki_epilogue){.alpha = 1};
    for (int64_t top = 0; top < whole.depth; top += TKI_SLICE_DEPTH) {
        product.depth = tki_min(TKI_SLICE_DEPTH, whole.depth - top);
        product.a = (const char *)whole.a + top * whole.a_depth_stride * size;
        product.b = (const char *)whole.b + top * whole.b_depth_stride * size;
        product.resumes = top > 0;
        g->kernels->gemm->multiply(&product);
    }
    g->kernels->gemm->finish(whole.rows, whole.columns, product.c, whole.c, &whole.epilogue);
}

void tki_multiply_tiles(const tki_gemm *g, const tki_piece *p, int64_t top, int64_t depth,
                        const tki_epilogue *epilogue) {
    const tki_kernels *kernels = g->kernels;
    const bool in_place = g->method == TKI_B_IN_PLACE || g->method == TKI_B_IN_SLICES;
    /* The kernel reads whole vectors, so the last few columns are copied even then. */
    const int64_t direct = in_place ? p->columns & -(int64_t)kernels->lanes : 0;
    tki_product product = {p->rows, .depth = depth, .b_type = kernels->type, .epilogue = *epilogue};
    provide_a(g, p, top, &product);
    for (int64_t left = 0; left < p->columns; left += product.columns) {
        product.columns = tki_min(g->slab_columns, (left < direct ? direct : p->columns) - left);
        product.c = tki_rows_of(kernels, tki_at(p->c, 0, left));
        if (epilogue->bias)
            product.epilogue.bias = (const char *)epilogue->bias + left * kernels->size;
        if (left < direct) {
            product.b = tki_at(p->b, top, left).data;
            product.b_panel_stride = kernels->gemm->tile_columns;
            product.b_depth_stride = tki_rows_of(kernels, p->b).stride;
        } else {
            provide_panels(g, p, top, left, &product);
        }
        if (g->n <= 2 * kernels->gemm->tile_columns && !product.upcoming)
            fetch_a_ahead(kernels, &product);
        if (left < direct && g->method == TKI_B_IN_SLICES)
            multiply_in_slices(g, product, p->buffers.sums);
        else
            kernels->gemm->multiply(&product);
    }
}
