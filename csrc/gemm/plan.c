/* Plans a matrix product: how each operand is read, and how the work is cut into tasks. */
#include <math.h>

#include "plan.h"

enum {
    /* A strip of a, this deep, stays in L1 beside the stream of b. */
    MAX_BLOCK_DEPTH = 384,
    MAX_BLOCK_DEPTH_F64 = 256,
    STREAMED_DEPTH = 2048,
    STREAMED_COLUMNS = 2048,
    /* A block of b stays in L2 while the strips pass over it. With few strips, the next block is
     * prefetched beside it. */
    BLOCK_BYTES = 256 << 10,
    SHORT_BLOCK_BYTES = 96 << 10,
    FEW_ROWS = 256,
    /* A b that spans no more than this is in cache after one strip, whatever its stride. */
    IN_PLACE_BYTES = 32 << 10,
    /* These bound the staged parts of a and c. */
    MAX_PIECE_ROWS = 2048,
    MAX_PIECE_COLUMNS = 8192,
    MAX_STAGED_ROWS = 512,
    MAX_STAGED_COLUMNS = 512,
    /* More tasks balance better, but each reads its part of b again. */
    MAX_TASKS_PER_THREAD = 32,
    TASK_NANOSECONDS = 15000,
};

/* Equal blocks, so that k = 385 does not end in a block of 1. */
int64_t tki_block_depth(int64_t k, tk_dtype type) {
    const int64_t most = type == TK_F64 ? MAX_BLOCK_DEPTH_F64 : MAX_BLOCK_DEPTH;
    if (k <= most) return tki_max(k, 1);
    return tki_round_up(tki_ceil_div(k, tki_ceil_div(k, most)), TKI_SPAN);
}

/* A batch axis along which b stays the same, and a and c carry on evenly, is just more rows.
 * Whether m ends up as 1 depends on shapes alone, so strides cannot change the order of sums. */
static void gather_batch(tki_gemm *g, const tk_view *a, const tk_view *b, const tk_view *out) {
    bool shares_b = true;
    g->batch_rank = 0;
    g->items = 1;
    for (int back = 2; back < out->rank; back++) shares_b &= !b || tki_size_from_end(b, back) == 1;
    for (int back = 2; back < out->rank; back++) {
        tki_batch_axis axis = {tki_size_from_end(out, back), tki_stride_from_end(a, back),
                               b ? tki_stride_from_end(b, back) : 0,
                               tki_stride_from_end(out, back)};
        if (axis.size == 1) continue;
        if (shares_b && g->m == 1) g->a.row_stride = axis.a_stride, g->c.row_stride = axis.c_stride;
        if (shares_b && axis.a_stride == g->m * g->a.row_stride &&
            axis.c_stride == g->m * g->c.row_stride) {
            g->m *= axis.size;
        } else {
            g->batch[g->batch_rank++] = axis;
            g->items *= axis.size;
        }
    }
}

/* Turns matrix times column into row times matrix. The one bias value then serves every column. */
static void transpose_problem(tki_gemm *g) {
    tki_matrix a = g->a;
    g->a = tki_transposed(g->b);
    g->b = tki_transposed(a);
    g->c = tki_transposed(g->c);
    g->bias.column_stride = 0;
    g->swaps_operands = true;
    g->n = g->m;
    g->m = 1;
    for (int i = 0; i < g->batch_rank; i++) {
        int64_t stride = g->batch[i].a_stride;
        g->batch[i].a_stride = g->batch[i].b_stride;
        g->batch[i].b_stride = stride;
    }
}

static tki_b_access choose_b_access(const tki_gemm *g) {
    const tki_kernels *kernels = g->kernels;
    if (g->prepacked) {
        if (g->prepacked->format) return TKI_B_WIDENED;
        /* Converting in registers is repeated for each strip, so it suits only one. */
        bool in_registers = kernels->type == TK_F32 && g->m <= kernels->gemm->tile_rows;
        return g->prepacked->type == kernels->type || in_registers ? TKI_B_PREPACKED
                                                                   : TKI_B_WIDENED;
    }
    if (g->m == 1 && g->k > 0) return TKI_B_STREAMED;
    bool small = tki_min(g->k, MAX_BLOCK_DEPTH) * tki_abs(g->b.row_stride) <= IN_PLACE_BYTES;
    bool padded = g->n == tki_padded(kernels, g->n);
    return small && padded && tki_is_ready(kernels, g->b) ? TKI_B_IN_PLACE : TKI_B_COPIED;
}

static void choose_access(tki_gemm *g) {
    const tki_kernels *kernels = g->kernels;
    g->b_access = choose_b_access(g);
    g->row_unit = kernels->gemm->tile_rows;
    g->column_unit =
        tki_max(g->prepacked ? g->prepacked->panel_columns : 0, kernels->gemm->tile_columns);
    g->stages_c = !tki_is_ready(kernels, g->c);
    g->stages_a = !tki_is_ready(kernels, g->a);
    if (g->b_access == TKI_B_STREAMED) {
        g->block_depth = tki_min(g->k, STREAMED_DEPTH);
        g->block_columns = STREAMED_COLUMNS;
        return;
    }
    /* The kernel takes any strides in a, but each step then touches a new cache line. That beats
     * a copy if a is small, or is read once or twice and its lines do not collide in the cache. */
    bool small = g->k * tki_abs(g->a.column_stride) <= IN_PLACE_BYTES / 2;
    bool seldom_read = g->n <= 2 * kernels->gemm->tile_columns &&
                       g->a.row_stride == kernels->size && g->a.column_stride % 1024 != 0;
    if (g->a.type == kernels->type && (small || seldom_read)) g->stages_a = false;
    g->block_depth =
        g->prepacked ? g->prepacked->block_depth : tki_block_depth(g->k, kernels->type);
    int64_t bytes = g->prepacked && g->m <= FEW_ROWS ? SHORT_BLOCK_BYTES : BLOCK_BYTES;
    int64_t step = g->m <= 2 ? tki_max(g->column_unit, 8 * kernels->lanes) : g->column_unit;
    /* The cap keeps a finished strip of c in L1 for its activation. */
    int64_t columns = tki_min(bytes / (g->block_depth * kernels->size), 1024);
    g->block_columns = tki_max(columns / step, 1) * step;
}

/* Arithmetic, then the first reading of a and b, then the work on each element of c. */
static double nanoseconds_of(const tki_gemm *g) {
    double m = (double)g->m, n = (double)g->n, k = (double)g->k, size = g->kernels->size;
    double padded_n = (double)tki_padded(g->kernels, g->n);
    double per_output = tki_pointwise_nanoseconds_per_byte(g->kernels, g->activation);
    return (double)g->items * (tki_product_nanoseconds(g->kernels, m * padded_n * k) +
                               (m + n) * k * size * 0.02 + m * n * size * per_output + 50);
}

static int64_t longest_part(int64_t size, int64_t unit, int64_t parts) {
    return parts == 1 ? size : tki_ceil_div(tki_ceil_div(size, unit), parts) * unit;
}

/* The time that the busiest thread needs, in multiply-adds for each step of k. Each piece reads its
 * b once, and its a once for each block of columns. Threads never run quite alike, so the last one
 * also finishes part of a piece late. */
static double cost_of_cut(const tki_gemm *g, int64_t row_parts, int64_t column_parts) {
    const int64_t pieces = g->items * row_parts * column_parts;
    const int64_t widest = longest_part(g->n, g->column_unit, column_parts);
    const double rows = (double)longest_part(g->m, g->row_unit, row_parts),
                 columns = (double)widest;
    const double b_cost = g->b_access == TKI_B_PREPACKED || g->b_access == TKI_B_IN_PLACE ? 4 : 14;
    const double a_cost =
        (g->stages_a ? 14 : 0) + 3 * (double)tki_ceil_div(widest, g->block_columns);
    const double largest = rows * (columns + a_cost) + b_cost * columns;
    const double fill =
        (double)g->m / (rows * (double)row_parts) * (double)g->n / (columns * (double)column_parts);
    const double rounds = (double)tki_ceil_div(pieces, g->threads);
    return largest * (1 + (rounds - 1) * fill + 0.4);
}

/* Tries cuts into about `pieces`, from the present one up, and keeps the cheapest. */
static void try_cuts(tki_gemm *g, int64_t least_rows, int64_t least_columns, int64_t pieces,
                     double *best) {
    const int64_t most_rows = tki_min(tki_ceil_div(g->m, g->row_unit), least_rows + pieces);
    const int64_t most_columns = tki_ceil_div(g->n, g->column_unit);
    for (int64_t rows = least_rows;; rows = tki_min(rows + 1 + rows / 8, most_rows)) {
        int64_t columns = tki_clamp(tki_ceil_div(pieces, rows), least_columns, most_columns);
        double cost = cost_of_cut(g, rows, columns);
        if (cost < *best) *best = cost, g->row_parts = rows, g->column_parts = columns;
        if (rows == most_rows) return;
    }
}

static void cut_into_tasks(tki_gemm *g, double nanoseconds) {
    const bool streams = g->b_access == TKI_B_STREAMED;
    const int64_t rows = g->stages_a || g->stages_c ? MAX_STAGED_ROWS : MAX_PIECE_ROWS;
    const int64_t columns = streams       ? STREAMED_COLUMNS
                            : g->stages_c ? MAX_STAGED_COLUMNS
                                          : MAX_PIECE_COLUMNS;
    const int64_t least_rows = g->row_parts = g->m <= rows ? 1 : tki_ceil_div(g->m, rows);
    const int64_t least_columns = g->column_parts =
        g->n <= columns ? 1 : tki_ceil_div(g->n, columns);
    g->num_tasks = 1;
    if (g->threads == 1) return;

    /* A streamed b that is contiguous along its rows is read fastest in the widest pieces. */
    const int most_turns = streams && tki_has_contiguous_rows(g->b) ? 1 : MAX_TASKS_PER_THREAD;
    double best = INFINITY;
    for (int turns = 1; turns <= most_turns; turns *= 2) {
        if (turns > 1 && nanoseconds < (double)turns * g->threads * TASK_NANOSECONDS) break;
        try_cuts(g, least_rows, least_columns, tki_ceil_div(turns * g->threads, g->items), &best);
    }
    g->num_tasks =
        tki_min(g->items * g->row_parts * g->column_parts, MAX_TASKS_PER_THREAD * g->threads);
}

/* Equal blocks, so that a is not read again for a last sliver of b. */
static void even_out_blocks(tki_gemm *g) {
    const int64_t columns = longest_part(g->n, g->column_unit, g->column_parts);
    if (columns <= g->block_columns || g->m <= 2) return;
    g->block_columns =
        longest_part(columns, g->column_unit, tki_ceil_div(columns, g->block_columns));
}

static void lay_out_scratch(tki_gemm *g) {
    const int64_t size = g->kernels->size, depth = g->block_depth;
    const int64_t rows = longest_part(g->m, g->row_unit, g->row_parts);
    const int64_t columns = longest_part(g->n, g->column_unit, g->column_parts);
    const bool streams = g->b_access == TKI_B_STREAMED;
    int64_t b_elements = 0;
    if (streams) /* the chains, or staged columns */
        b_elements = g->kernels->lanes * tki_max(tki_padded(g->kernels, columns), depth);
    if (g->b_access == TKI_B_COPIED || g->b_access == TKI_B_WIDENED)
        b_elements = depth * tki_min(g->block_columns, columns + g->column_unit);
    int64_t *total = &g->worker_bytes;
    *total = 0;
    g->a_at = tki_reserve(total, g->stages_a ? rows * (depth + 32) : 0, size);
    g->b_at = tki_reserve(total, b_elements, size);
    g->c_at = tki_reserve(total, g->stages_c ? rows * columns : 0, size);
    g->bias_at = tki_reserve(total, g->has_bias ? columns : 0, size);
    g->sums_at = tki_reserve(total, streams ? tki_padded(g->kernels, columns) : 0, size);
    g->scratch_bytes = g->threads * g->worker_bytes;
}

void tki_gemm_plan(tki_gemm *g, tki_team *team, bool f64, const tk_view *a, const tk_view *b,
                   const tk_prepacked *packed_b, const tk_view *bias, tk_activation activation,
                   double alpha, double beta, const tk_view *out) {
    const tki_isa *isa = packed_b ? packed_b->isa : tki_current_isa();
    f64 |= tki_is_f64(a) || tki_is_f64(out) || (packed_b ? packed_b->type : b->type) == TK_F64;
    g->kernels = f64 ? isa->f64 : isa->f32;
    g->m = tki_size_from_end(out, 1);
    g->n = tki_size_from_end(out, 0);
    g->k = alpha == 0 ? 0 : tki_size_from_end(a, 0);
    g->a = tki_matrix_of(a);
    g->b = b ? tki_matrix_of(b) : (tki_matrix){0};
    g->c = tki_matrix_of(out);
    g->bias = bias ? tki_matrix_of(bias) : (tki_matrix){0};
    g->prepacked = g->k ? packed_b : NULL;
    g->alpha = g->k ? alpha : 0;
    g->beta = beta;
    g->activation = activation;
    g->has_bias = bias != NULL;
    g->swaps_operands = false;
    g->num_tasks = g->scratch_bytes = 0;
    if (tki_is_empty(out)) return;

    gather_batch(g, a, b, out);
    if (b && g->n == 1 && g->m > 1) transpose_problem(g);
    if (g->prepacked && packed_b->format && packed_b->compute == TK_COMPUTE_INT8) {
        g->b_access = TKI_B_INTEGER;
        g->num_tasks = 1;
        tki_plan_integer(g, team);
        return;
    }
    choose_access(g);
    double nanoseconds = nanoseconds_of(g);
    g->threads = tki_threads_for(team, nanoseconds);
    cut_into_tasks(g, nanoseconds);
    even_out_blocks(g);
    g->threads = (int)tki_min(g->threads, g->num_tasks);
    lay_out_scratch(g);
}
