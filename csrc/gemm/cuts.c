/* Plans a product that runs in pieces: its slabs, how it is cut into tasks, and its scratch. */
#include <math.h>

#include "methods.h"

enum {

    STREAMED_COLUMNS = 2048,
    /* With no more than this many rows, the next slab of b is prefetched beside the present one.
     */
    FEW_ROWS = 256,
    /* These bound the staged parts of a and c. */
    MAX_PIECE_ROWS = 2048,
    MAX_PIECE_COLUMNS = 8192,
    MAX_STAGED_ROWS = 512,
    MAX_STAGED_COLUMNS = 512,
    /* More tasks balance better, but each reads its part of b again. */
    MAX_TASKS_PER_THREAD = 32,

    /* A result this small is cut along k, and this many of its slabs' sums wait to be added. */
    SMALL_RESULT = 4096,
    WAITING_SUMS = 1 << 17,
};

static void choose_tile_slabs(tki_gemm *g) {
    const tki_kernels *kernels = g->kernels;
    const tki_tuning tuning = tki_tuning_table();
    /* The kernel takes any strides in a, but each step then touches a new cache line. That beats
     * a copy if a is small, or is read once or twice and its lines do not collide in the cache. */
    bool small = g->k * tki_abs(g->a.column_stride) <= tuning.l1_bytes / 2;
    bool seldom_read = g->n <= 2 * kernels->gemm->tile_columns &&
                       g->a.row_stride == kernels->size && g->a.column_stride % 1024 != 0;
    if (g->a.type == kernels->type && (small || seldom_read)) g->stages_a = false;
    g->slab_depth = g->prepacked && g->method != TKI_B_TRANSPOSED
                        ? g->prepacked->kernel.slab_depth
                        : tki_slab_depth(kernels, g->k, false);
    const int64_t step =
        g->column_unit * (g->m <= 2 ? tki_ceil_div(8 * kernels->lanes, g->column_unit) : 1);
    if (g->n <= step || tki_reads_paired_panels(g)) {
        g->slab_columns = step;
        return;
    }
    int64_t bytes =
        g->prepacked && g->m <= FEW_ROWS ? tuning.prefetched_slab_bytes : tuning.slab_bytes;
    /* The cap keeps a finished strip of c in L1 for its activation. */
    int64_t columns = tki_min(bytes / (g->slab_depth * kernels->size), 1024);
    if (g->method == TKI_B_IN_SLICES)
        columns = tki_clamp(tuning.l1_bytes / 2 / (g->m * kernels->size), 256, STREAMED_COLUMNS);
    g->slab_columns = tki_max(columns / step, 1) * step;
}

static void choose_slabs(tki_gemm *g) {
    const tki_kernels *kernels = g->kernels;
    g->row_unit = kernels->gemm->tile_rows;
    g->column_unit = kernels->gemm->tile_columns;
    if (tki_reads_plain_panels(g))
        g->column_unit = tki_max(g->prepacked->kernel.panel_columns, g->column_unit);
    /* A prepacked matrix unpacks whole spans of its rows. */
    while (g->method == TKI_B_TRANSPOSED && g->column_unit % TKI_SPAN)
        g->column_unit += kernels->gemm->tile_columns;
    g->stages_c = !tki_is_ready(kernels, g->c);
    g->stages_a = g->k && !tki_is_ready(kernels, g->a);
    if (g->method == TKI_STREAMED || g->method == TKI_NO_SUMS) {
        g->slab_depth = tki_clamp(g->k, 1, TKI_STREAMED_DEPTH);
        g->slab_columns = STREAMED_COLUMNS;
    } else if (g->method == TKI_DOTS) {
        g->slab_depth =
            g->prepacked ? g->prepacked->kernel.slab_depth : tki_slab_depth(kernels, g->k, true);
        g->slab_columns = g->column_unit = g->n;
        g->row_unit = 4;
    } else {
        choose_tile_slabs(g);
    }
}

/* Arithmetic, then the first reading of a and b, then the work on each element of c. */
static double nanoseconds_of(const tki_gemm *g) {
    double m = (double)g->m, n = (double)g->n, k = (double)g->k, size = g->kernels->size;
    double padded_n = g->method == TKI_DOTS ? n : (double)tki_padded(g->kernels, g->n);
    double per_output = tki_pointwise_nanoseconds_per_byte(g->kernels, g->activation);
    return (double)g->items * (tki_product_nanoseconds(g->kernels, m * padded_n * k) +
                               (m + n) * k * size * TKI_TIME.operand_byte +
                               m * n * size * per_output + TKI_TIME.batch_item);
}

static int64_t longest_part(int64_t size, int64_t unit, int64_t parts) {
    return parts == 1 ? size : tki_ceil_div(tki_ceil_div(size, unit), parts) * unit;
}

/* The time that the busiest thread needs, in multiply-adds for each step of k. Each piece reads its
 * b once, and its a once for each slab of columns. */
static double cost_of_cut(const tki_gemm *g, int64_t row_parts, int64_t column_parts) {
    const int64_t pieces = g->items * row_parts * column_parts;
    const int64_t widest = longest_part(g->n, g->column_unit, column_parts);
    const double rows = (double)longest_part(g->m, g->row_unit, row_parts),
                 columns = (double)widest;
    const double b_cost =
        g->method == TKI_B_COPIED || g->method == TKI_B_WIDENED || g->method == TKI_B_TRANSPOSED
            ? TKI_PIECE_COST.copied
            : TKI_PIECE_COST.read_b;
    const double a_cost = (g->stages_a ? TKI_PIECE_COST.copied : 0) +
                          TKI_PIECE_COST.reread_a * (double)tki_ceil_div(widest, g->slab_columns);
    const double c_cost =
        column_parts > 1 ? TKI_PIECE_COST.shared_row_end / (double)tki_max(g->k, 1) : 0;
    const double largest = rows * (columns + a_cost + c_cost) + b_cost * columns;
    const double fill =
        (double)g->m / (rows * (double)row_parts) * (double)g->n / (columns * (double)column_parts);
    const double rounds = (double)tki_ceil_div(pieces, g->workers.threads);
    return largest * (1 + (rounds - 1) * fill + TKI_PIECE_COST.lateness);
}

/* Tries cuts into about `pieces`, from the least one up, and keeps the cheapest. */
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
    const bool streams = g->method == TKI_STREAMED;
    const int64_t rows =
        g->stages_a || g->stages_c || g->method == TKI_DOTS ? MAX_STAGED_ROWS : MAX_PIECE_ROWS;
    /* A paired panel has all of k, so a narrow piece reads it from end to end. */
    const bool is_one_slab = streams || g->method == TKI_B_IN_SLICES || tki_reads_paired_panels(g);
    const int64_t columns = is_one_slab   ? g->slab_columns
                            : g->stages_c ? MAX_STAGED_COLUMNS
                                          : MAX_PIECE_COLUMNS;
    const int64_t least_rows = g->row_parts = g->m <= rows ? 1 : tki_ceil_div(g->m, rows);
    const int64_t least_columns = g->column_parts =
        g->n <= columns ? 1 : tki_ceil_div(g->n, columns);
    g->num_tasks = 1;
    if (g->workers.threads == 1) return;

    /* A b that is read along its rows, where it lies, is read fastest in the widest pieces. */
    const int most_turns =
        (streams && tki_has_contiguous_rows(g->b)) || g->method == TKI_B_IN_SLICES
            ? 1
            : MAX_TASKS_PER_THREAD;
    double best = INFINITY;
    for (int turns = 1; turns <= most_turns; turns *= 2) {
        if (turns > 1 && nanoseconds < (double)turns * g->workers.threads * TKI_TIME.piece_task)
            break;
        try_cuts(g, least_rows, least_columns, tki_ceil_div(turns * g->workers.threads, g->items),
                 &best);
    }
    g->num_tasks = tki_min(g->items * g->row_parts * g->column_parts,
                           MAX_TASKS_PER_THREAD * g->workers.threads);
}

/* Equal slabs, so that a is not read again for a last sliver of b. */
static void even_out_slabs(tki_gemm *g) {
    const int64_t columns = longest_part(g->n, g->column_unit, g->column_parts);
    if (columns <= g->slab_columns || g->m <= 2) return;
    g->slab_columns = longest_part(columns, g->column_unit, tki_ceil_div(columns, g->slab_columns));
}

/* Each thread then reads its own part of both operands, where other cuts would share one. */
static bool cut_along_depth(tki_gemm *g) {
    if (g->workers.threads == 1 || g->items >= g->workers.threads || g->m > MAX_STAGED_ROWS ||
        g->n > MAX_STAGED_COLUMNS || g->m * g->n > SMALL_RESULT)
        return false;
    const int64_t slabs = tki_ceil_div(g->k, g->slab_depth);
    const int64_t tiles = tki_ceil_div(g->m, g->row_unit) * tki_ceil_div(g->n, g->column_unit);
    if (slabs < 2 * g->workers.threads && slabs <= g->items * tiles) return false;
    g->workers.threads = (int)tki_min(g->workers.threads, slabs);
    g->slabs_at_once =
        tki_min(tki_max(WAITING_SUMS / (g->m * g->n), 2 * g->workers.threads), slabs);
    g->row_parts = g->column_parts = 1;
    return true;
}

static void lay_out_scratch(tki_gemm *g) {
    const int64_t size = g->kernels->size, depth = g->slab_depth;
    int64_t rows = longest_part(g->m, g->row_unit, g->row_parts);
    const int64_t columns = longest_part(g->n, g->column_unit, g->column_parts);
    const int64_t padded = tki_padded(g->kernels, columns), area = rows * columns;
    int64_t b_elements = 0, sums = 0;
    switch (g->method) {
    case TKI_STREAMED: /* b's room is for the chains, or for staged columns */
        b_elements = g->kernels->lanes * tki_max(padded, depth), sums = padded;
        break;
    case TKI_DOTS:
        b_elements = depth * columns, sums = area, rows = tki_min(rows, TKI_DOT_ROWS);
        break;
    case TKI_B_IN_SLICES: sums = rows * padded; /* fall through */
    case TKI_B_IN_PLACE: b_elements = g->n % g->kernels->lanes ? depth * g->column_unit : 0; break;
    case TKI_B_TRANSPOSED: sums = g->column_unit * tki_spread(depth); /* fall through */
    case TKI_B_COPIED:
    case TKI_B_WIDENED:
        b_elements = depth * tki_min(g->slab_columns, columns + g->column_unit);
        break;
    default: break;
    }
    g->sizes = (tki_piece_sizes){g->stages_a ? rows * tki_spread(depth) : 0, b_elements,
                                 g->stages_c ? area : 0, g->has_bias ? columns : 0, sums};
    tki_arena sizing = {0};
    tki_take_piece_buffers(&sizing, g);
    g->workers = tki_reserve_workers(&g->scratch_bytes, g->workers.threads, sizing.used);
    g->slab_sums_at = tki_reserve(&g->scratch_bytes, g->slabs_at_once, area * size);
}

void tki_plan_pieces(tki_gemm *g, tki_team *team) {
    choose_slabs(g);
    const double nanoseconds = nanoseconds_of(g);
    g->workers.threads = tki_threads_for(team, nanoseconds);
    if (!cut_along_depth(g)) {
        cut_into_tasks(g, nanoseconds);
        g->workers.threads = (int)tki_min(g->workers.threads, g->num_tasks);
    }
    even_out_slabs(g);
    lay_out_scratch(g);
}
