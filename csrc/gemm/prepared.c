/* The product by a prepacked matrix's own kernel, such as the integer ones.
 *
 * Rows of a, counted through the whole batch, are taken a round at a time. A round's rows are
 * prepared once, for all threads. Each task then multiplies a part of them, which stays in L2, by
 * some panels. */
#include "methods.h"

enum {
    STAGED_VALUES = 2048, /* of a row of a */
    MAX_PART_ROWS = 384,
    SUMS = 16384,          /* that wait for the epilogue */
    STAGED_RESULTS = 4096, /* on their way from the epilogue to c */
    MOST_COLUMNS = 2048,
};

typedef struct {
    const tki_gemm *g;
    const tki_product_kernel *kernel;
    int64_t first_row, rows;
    int64_t row_parts, column_parts, num_tasks;
    char *prepared;
} round_job;

/* Whether a part's rows stay in L2 whole. If not, the kernel goes through k a stretch at a time,
 * and each stretch should meet many columns. */
static bool keeps_whole_rows(const tki_gemm *g) {
    const tki_product_kernel *kernel = &g->prepacked->kernel;
    return kernel->busy_row_bytes == kernel->row_bytes ||
           kernel->row_bytes <= tki_tuning_table().slab_bytes / g->prepared.part_rows;
}

static int64_t columns_at_once(const tki_gemm *g) {
    const int64_t width = g->prepacked->kernel.panel_columns;
    const int64_t wanted = keeps_whole_rows(g) ? SUMS / g->prepared.part_rows : MOST_COLUMNS;
    const int64_t least = width * tki_clamp(128 / width, 1, 4);
    return tki_min(tki_clamp(wanted / width * width, least, MOST_COLUMNS),
                   tki_round_up(g->n, width));
}

typedef struct {
    char *values, *sums, *wide_sums, *c, *bias;
    tki_redo_buffers redo;
    tki_arena kernel;
} buffers;

static buffers take_buffers(tki_arena *arena, const tki_gemm *g) {
    const tki_product_kernel *kernel = &g->prepacked->kernel;
    const int64_t columns = columns_at_once(g);
    const int64_t rows = tki_round_up(g->prepared.part_rows, kernel->tile_rows);
    buffers taken = {tki_take(arena, STAGED_VALUES, sizeof(float))};
    taken.sums = tki_take(arena, rows * tki_spread(columns), sizeof(float));
    taken.wide_sums =
        tki_take(arena, g->kernels->type == TK_F64 ? STAGED_RESULTS : 0, sizeof(double));
    taken.c = tki_take(arena, g->stages_c ? STAGED_RESULTS : 0, g->kernels->size);
    taken.bias = tki_take(arena, g->has_bias ? columns : 0, g->kernels->size);
    if (kernel->has_doubts) taken.redo = tki_take_redo_buffers(arena, rows);
    taken.kernel = (tki_arena){tki_take(arena, kernel->multiply_scratch_bytes, 1)};
    return taken;
}

static void prepare_rows(void *argument, int64_t task, tki_arena scratch) {
    const round_job *job = argument;
    const tki_gemm *g = job->g;
    const int64_t tile_rows = job->kernel->tile_rows;
    char *buffer = take_buffers(&scratch, g).values;
    TKI_FOR (row, tki_part_in_units(job->rows, tile_rows, job->num_tasks, task)) {
        const int64_t top = row - row % tile_rows, number = job->first_row + row;
        const tki_matrix a = tki_at(tki_item_at(g, number / g->m).a, number % g->m, 0);
        tki_row_part part = {.row = row - top,
                             .strip_rows = tki_min(tile_rows, job->rows - top),
                             .strip = job->prepared + top * job->kernel->row_bytes};
        part.type = job->kernel->reads_bfloat16 && a.type == TK_BF16 ? TK_BF16 : TK_F32;
        const bool is_ready = a.type == part.type && tki_has_contiguous_rows(a);
        for (; part.first < g->k; part.first += STAGED_VALUES) {
            const tki_matrix values = tki_at(a, 0, part.first);
            part.count = tki_min(STAGED_VALUES, g->k - part.first);
            part.values = is_ready ? values.data : buffer;
            if (!is_ready)
                tki_move_matrix(g->prepacked->isa->f32, 1, part.count, values,
                                tki_dense(buffer, part.type, part.count));
            job->kernel->prepare_a(g->prepacked, &part);
        }
    }
}

/* The epilogue, for rows that may belong to several items. */
static void finish_rows(const tki_gemm *g, const buffers *b, int64_t first, int64_t rows,
                        int64_t left, int64_t columns, tki_matrix sums) {
    const tki_kernels *kernels = g->kernels;
    tki_epilogue epilogue = {g->alpha, g->beta, NULL, g->activation};
    const int64_t most_rows =
        g->stages_c || kernels->type == TK_F64 ? STAGED_RESULTS / columns : rows;
    if (g->has_bias)
        epilogue.bias = tki_stage(kernels, 1, columns, tki_at(g->bias, 0, left), b->bias).data;
    for (int64_t done = 0, run; done < rows; done += run) {
        const int64_t top = (first + done) % g->m;
        run = tki_min(tki_min(rows - done, g->m - top), most_rows);
        const tki_matrix out = tki_at(tki_item_at(g, (first + done) / g->m).c, top, left);
        const tki_matrix c = g->stages_c ? tki_dense(b->c, kernels->type, columns) : out;
        if (g->stages_c && g->beta != 0) tki_move_matrix(kernels, run, columns, out, c);
        kernels->gemm->finish(run, columns,
                              tki_stage(kernels, run, columns, tki_at(sums, done, 0), b->wide_sums),
                              tki_rows_of(kernels, c), &epilogue);
        if (g->stages_c) tki_move_matrix(kernels, run, columns, c, out);
    }
}

static void multiply_part(void *argument, int64_t task, tki_arena scratch) {
    const round_job *job = argument;
    const tki_gemm *g = job->g;
    const tki_product_kernel *kernel = job->kernel;
    tki_prefetch_job(g);
    const int64_t width = kernel->panel_columns, step = columns_at_once(g);
    const tki_range rows =
        tki_part_in_units(job->rows, kernel->tile_rows, job->row_parts, task / job->column_parts);
    const tki_range part =
        tki_part_in_units(g->n, width, job->column_parts, task % job->column_parts);
    const buffers b = take_buffers(&scratch, g);
    for (int64_t left = part.first; left < part.end; left += step) {
        const int64_t columns = tki_min(step, part.end - left),
                      panels = tki_ceil_div(columns, width);
        const tki_prepared_product product = {tki_length(rows),
                                              g->packed_column + left,
                                              panels,
                                              job->prepared + rows.first * kernel->row_bytes,
                                              {b.sums, tki_spread(panels * width)},
                                              b.kernel};
        const tki_range numbers = {job->first_row + rows.first, job->first_row + rows.end};
        if (kernel->multiply(g->prepacked, &product))
            tki_redo_doubts(g, numbers, (tki_range){left, left + columns}, product.sums, &b.redo);
        finish_rows(g, &b, numbers.first, product.rows, left, columns,
                    tki_dense(b.sums, TK_F32, product.sums.stride));
    }
}

static double nanoseconds_of(const tki_gemm *g, int64_t rows) {
    const tk_prepacked *b = g->prepacked;
    const double outputs = (double)rows * (double)g->n;
    return tki_product_nanoseconds(b->isa->f32, outputs * (double)g->k) *
               TKI_SHARE_OF_FMA_TIME[b->kernel.units] +
           TKI_TIME.streamed_byte * (double)tki_ceil_div(g->n, b->kernel.panel_columns) *
               (double)b->kernel.panel_bytes +
           outputs * 4 * tki_pointwise_nanoseconds_per_byte(g->kernels, g->activation);
}

void tki_plan_prepared(tki_gemm *g, tki_team *team) {
    const tki_product_kernel *kernel = &g->prepacked->kernel;
    const int64_t rows = g->items * g->m, tile_rows = kernel->tile_rows;
    const int64_t fitting =
        tki_min(tki_tuning_table().slab_bytes / kernel->busy_row_bytes, MAX_PART_ROWS);
    const int threads = tki_threads_for(team, nanoseconds_of(g, rows));
    g->prepared.part_rows = tki_min(tki_max(fitting / tile_rows, 1) * tile_rows, rows);
    g->prepared.round_rows = tki_min(g->prepared.part_rows * threads, rows);
    g->stages_c = !tki_is_ready(g->kernels, g->c);
    tki_arena sizing = {0};
    take_buffers(&sizing, g);
    g->workers = tki_reserve_workers(&g->scratch_bytes, threads, sizing.used);
    g->prepared.rows_at = tki_reserve(
        &g->scratch_bytes, tki_round_up(g->prepared.round_rows, tile_rows), kernel->row_bytes);
}

static void run_round(round_job *job, tki_team *team) {
    const tki_gemm *g = job->g;
    const int threads = g->workers.threads;
    const int64_t strips = tki_ceil_div(job->rows, job->kernel->tile_rows);
    const double preparing = TKI_TIME.prepared_value * (double)job->rows * (double)g->k;
    const tki_workers preparers = tki_at_most(g->workers, tki_threads_for(team, preparing));
    job->num_tasks = tki_tasks_for(preparers.threads, strips);
    tki_run_pass(team, preparers, job->num_tasks, prepare_rows, job);

    const int64_t panels = tki_ceil_div(g->n, job->kernel->panel_columns);
    const double worthwhile = nanoseconds_of(g, job->rows) / TKI_TIME.prepared_task / threads;
    const int64_t least_row_parts = tki_ceil_div(job->rows, g->prepared.part_rows);
    const int64_t most_turns =
        keeps_whole_rows(g)
            ? 16
            : tki_clamp(least_row_parts * g->n / (MOST_COLUMNS / 2) / threads, 1, 16);
    const int64_t turns = worthwhile < (double)most_turns ? 1 + (int64_t)worthwhile : most_turns;
    const int64_t tasks = tki_tasks_for(threads, threads * turns);
    job->row_parts = tki_max(least_row_parts, tki_min(tasks / panels, strips));
    job->column_parts = tki_min(tki_ceil_div(tasks, job->row_parts), panels);
    tki_run_pass(team, g->workers, job->row_parts * job->column_parts, multiply_part, job);
}

void tki_run_prepared(const tki_gemm *g, tki_team *team) {
    const int64_t rows = g->items * g->m, rounds = tki_ceil_div(rows, g->prepared.round_rows);
    round_job job = {g, &g->prepacked->kernel, .prepared = g->scratch + g->prepared.rows_at};
    for (int64_t round = 0; round < rounds; round++) {
        const tki_range part = tki_part_in_units(rows, job.kernel->tile_rows, rounds, round);
        job.first_row = part.first, job.rows = tki_length(part);
        run_round(&job, team);
    }
}
