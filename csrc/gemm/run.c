/* Runs a planned matrix product. A task owns some pieces of the output, and does all of their k. */
#include "plan.h"

/* A block of one item's output, with its rows of a and its columns of b. */
typedef struct {
    int64_t rows, columns, first_column;
    tki_matrix a, b, c;
    const char *bias;
    char *scratch;
} piece;

void tki_fill_panels(const tki_kernels *kernels, int64_t depth, int64_t columns, tki_matrix b,
                     int64_t width, tk_dtype type, char *panels) {
    if (type == kernels->type && width == kernels->gemm->tile_columns &&
        tki_has_contiguous_rows(b)) {
        kernels->gemm->fill_panels(depth, columns, &b, panels);
        return;
    }
    const int64_t panel_bytes = depth * width * tki_type_size(type);
    for (int64_t column = 0; column < columns; column += width, panels += panel_bytes) {
        if (columns - column < width) memset(panels, 0, panel_bytes);
        tki_move_block(kernels, depth, tki_min(width, columns - column), tki_at(b, 0, column),
                       tki_dense(panels, type, width));
    }
}

/* Prepacked panels as `real`. For float64 arithmetic, each also splits into narrower ones. */
static void widen_block(const tki_gemm *g, const char *from, int64_t depth, int64_t columns,
                        char *to) {
    const tki_kernels *kernels = g->kernels;
    const tk_prepacked *b = g->prepacked;
    const int64_t width = b->panel_columns, size = tki_type_size(b->type);
    for (int64_t column = 0; column < columns; column += width) {
        tki_matrix panel = tki_dense(from + column * depth * size, b->type, width);
        kernels->gemm->fill_panels(depth, width, &panel, to + column * depth * kernels->size);
    }
}

/* Points the product at the panels of a block of prepacked b, and at the block after it. */
static void find_prepacked(const tki_gemm *g, const piece *p, int64_t top, int64_t left,
                           tki_product *product) {
    const tk_prepacked *b = g->prepacked;
    product->b = tki_prepacked_block(b, top, product->depth, p->first_column + left);
    product->b_type = b->type;
    left += product->columns;
    if (left == p->columns) left = 0, top += product->depth;
    int64_t column = p->first_column + left, columns = tki_min(g->block_columns, p->columns - left);
    /* A thread's next piece is most likely the one to the right. */
    if (top == g->k) top = 0, column += p->columns;
    if (column >= g->n) return;
    int64_t depth = tki_min(g->block_depth, g->k - top);
    product->upcoming = tki_prepacked_block(b, top, depth, column);
    product->upcoming_bytes = depth * tki_min(columns, g->n - column) * tki_type_size(b->type);
}

static void provide_b(const tki_gemm *g, const piece *p, int64_t top, int64_t left,
                      tki_product *product) {
    const tki_kernels *kernels = g->kernels;
    char *buffer = p->scratch + g->b_at;
    product->b_panel_stride = product->depth * kernels->gemm->tile_columns;
    product->b_depth_stride = kernels->gemm->tile_columns;
    if (g->prepacked && g->prepacked->format) {
        const int64_t width = kernels->gemm->tile_columns;
        for (int64_t column = 0; column < product->columns; column += width) {
            const int64_t first = p->first_column + left + column;
            tki_widen_quantized(
                g->prepacked, top, first, product->depth,
                tki_min(width, g->prepacked->padded_n - first),
                tki_dense(buffer + column * product->depth * kernels->size, kernels->type, width));
        }
        product->b = buffer;
        return;
    }
    if (g->prepacked) find_prepacked(g, p, top, left, product);
    if (g->b_access == TKI_B_PREPACKED) return;

    if (g->b_access == TKI_B_IN_PLACE) {
        product->b = tki_at(p->b, top, left).data;
        product->b_panel_stride = kernels->gemm->tile_columns;
        product->b_depth_stride = tki_rows_of(kernels, p->b).stride;
    } else {
        if (g->b_access == TKI_B_WIDENED)
            widen_block(g, product->b, product->depth, product->columns, buffer);
        else
            tki_fill_panels(kernels, product->depth, product->columns, tki_at(p->b, top, left),
                            kernels->gemm->tile_columns, kernels->type, buffer);
        product->b = buffer;
    }
    product->b_type = kernels->type;
}

static void provide_a(const tki_gemm *g, const piece *p, int64_t top, tki_product *product) {
    const tki_kernels *kernels = g->kernels;
    tki_matrix a = tki_at(p->a, 0, top);
    if (g->stages_a) {
        /* An odd number of cache lines a row spreads the rows over the cache's sets. */
        tki_matrix staged =
            tki_dense(p->scratch + g->a_at, kernels->type, tki_round_up(product->depth, 16) | 16);
        tki_move_block(kernels, p->rows, product->depth, a, staged);
        a = staged;
    }
    product->a = a.data;
    product->a_row_stride = tki_rows_of(kernels, a).stride;
    product->a_depth_stride = tki_rows_of(kernels, tki_transposed(a)).stride;
}

/* The first block of depth brings in beta and the bias, and the last applies the activation. */
static void multiply_blocks(const tki_gemm *g, const piece *p) {
    const tki_kernels *kernels = g->kernels;
    for (int64_t top = 0; top == 0 || top < g->k; top += g->block_depth) {
        tki_product product = {
            .rows = p->rows,
            .depth = tki_min(g->block_depth, g->k - top),
            .b_type = kernels->type,
            .epilogue = {g->alpha, top == 0 ? g->beta : 1},
        };
        if (top + product.depth == g->k) product.epilogue.activation = g->activation;
        if (g->k)
            provide_a(g, p, top, &product);
        else
            product.a = product.b = p->c.data; /* never read, but C forbids offsets from NULL */
        for (int64_t left = 0; left < p->columns; left += g->block_columns) {
            product.columns = tki_min(g->block_columns, p->columns - left);
            product.c = tki_rows_of(kernels, tki_at(p->c, 0, left));
            product.epilogue.bias = top == 0 && p->bias ? p->bias + left * kernels->size : NULL;
            if (g->k) provide_b(g, p, top, left, &product);
            kernels->gemm->multiply(&product);
        }
    }
}

/* sums += x @ b, for one block of depth. A b with no unit stride is staged a few columns at a
 * time, each as a row. */
static void stream_block(const tki_gemm *g, const piece *p, tki_vector_product product) {
    const tki_kernels *kernels = g->kernels;
    const tki_matrix b = product.matrix;
    if (tki_has_contiguous_rows(tki_transposed(b)) ||
        (p->columns > 1 && tki_has_contiguous_rows(b))) {
        kernels->gemm->multiply_vector(&product);
        return;
    }
    char *sums = product.sums;
    product.matrix = tki_transposed(tki_dense(p->scratch + g->b_at, kernels->type, product.depth));
    for (int64_t left = 0; left < p->columns; left += kernels->lanes) {
        product.columns = tki_min(kernels->lanes, p->columns - left);
        product.sums = sums + left * kernels->size;
        tki_move_block(kernels, product.depth, product.columns, tki_at(b, 0, left), product.matrix);
        kernels->gemm->multiply_vector(&product);
    }
}

static void multiply_row(const tki_gemm *g, const piece *p) {
    const tki_kernels *kernels = g->kernels;
    char *sums = p->scratch + g->sums_at;
    memset(sums, 0, tki_padded(kernels, p->columns) * kernels->size);
    for (int64_t top = 0; top < g->k; top += g->block_depth) {
        int64_t depth = tki_min(g->block_depth, g->k - top);
        const void *x =
            tki_stage(kernels, 1, depth, tki_at(p->a, 0, top), p->scratch + g->a_at).data;
        stream_block(g, p,
                     (tki_vector_product){p->columns, depth, x, tki_at(p->b, top, 0), sums,
                                          p->scratch + g->b_at});
    }
    kernels->gemm->finish(1, p->columns, (tki_rows){sums}, tki_rows_of(kernels, p->c),
                          &(tki_epilogue){g->alpha, g->beta, p->bias, g->activation});
}

static void run_piece(const tki_gemm *g, piece p) {
    const tki_kernels *kernels = g->kernels;
    const tki_matrix out = p.c;
    if (g->stages_c) {
        p.c = tki_dense(p.scratch + g->c_at, kernels->type, p.columns);
        if (g->beta != 0) tki_move_block(kernels, p.rows, p.columns, out, p.c);
    }
    if (g->bias.data)
        p.bias = tki_stage(kernels, 1, p.columns, tki_at(g->bias, 0, p.first_column),
                           p.scratch + g->bias_at)
                     .data;
    (g->b_access == TKI_B_STREAMED ? multiply_row : multiply_blocks)(g, &p);
    if (g->stages_c) tki_move_block(kernels, p.rows, p.columns, p.c, out);
}

static piece piece_at(const tki_gemm *g, int64_t number) {
    int64_t column_part = number % g->column_parts,
            row_part = number / g->column_parts % g->row_parts;
    int64_t top = tki_unit_start(g->m, g->row_unit, g->row_parts, row_part);
    int64_t left = tki_unit_start(g->n, g->column_unit, g->column_parts, column_part);
    const tki_item item = tki_item_at(g, number / (g->column_parts * g->row_parts));
    piece p = {
        .rows = tki_unit_start(g->m, g->row_unit, g->row_parts, row_part + 1) - top,
        .columns = tki_unit_start(g->n, g->column_unit, g->column_parts, column_part + 1) - left,
        .first_column = left,
        .a = tki_at(item.a, top, 0),
        .b = tki_at(item.b, 0, left),
        .c = tki_at(item.c, top, left),
    };
    return p;
}

static void run_task(void *job, int64_t task, int worker) {
    const tki_gemm *g = job;
    int64_t pieces = g->items * g->row_parts * g->column_parts;
    int64_t end = tki_part_start(pieces, g->num_tasks, task + 1);
    for (int64_t number = tki_part_start(pieces, g->num_tasks, task); number < end; number++) {
        piece p = piece_at(g, number);
        p.scratch = g->scratch + worker * g->worker_bytes;
        run_piece(g, p);
    }
}

void tki_gemm_run(const tki_gemm *plan, tki_team *team, tki_gemm_data data, char *scratch) {
    if (!plan->num_tasks) return;
    tki_gemm g = *plan;
    g.a.data = (char *)(g.swaps_operands ? data.b : data.a);
    g.b.data = (char *)(g.swaps_operands ? data.a : data.b);
    g.c.data = data.c;
    g.bias.data = (char *)data.bias;
    g.scratch = scratch;
    if (g.b_access == TKI_B_INTEGER)
        tki_run_integer(&g, team);
    else
        tki_parallel_for(team, g.threads, g.num_tasks, run_task, &g);
}

tk_status tk_private_gemm(tk_context *ctx, const tk_view *a, const tk_view *b,
                          const tk_prepacked *packed_b, const tk_view *bias,
                          tk_activation activation, double alpha, double beta, const tk_view *out) {
    TKI_TEAM(team, ctx);
    tki_gemm gemm;
    tki_gemm_plan(&gemm, team, false, a, b, packed_b, bias, activation, alpha, beta, out);
    char *scratch = tki_scratch_acquire(gemm.scratch_bytes);
    if (!scratch) return TK_ERR_MEMORY;
    tki_gemm_run(&gemm, team,
                 (tki_gemm_data){a->data, b ? b->data : NULL, out->data, bias ? bias->data : NULL},
                 scratch);
    tki_scratch_release(scratch);
    return TK_OK;
}
