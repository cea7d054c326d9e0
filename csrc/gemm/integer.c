/* The product with quantised weights in 8-bit integers.
 *
 * Rows of a, counted through the whole batch, are taken a round at a time. A round's rows are
 * rounded once, for all threads. Each task then multiplies a part of them, which stays in L2, by
 * some panels. */
#include "methods.h"

enum {
    STAGED_VALUES = 2048, /* of a row of a */
    MAX_PART_ROWS = 384,
    SUMS = 16384, /* that wait for the epilogue */
    TASK_NANOSECONDS = 2000,
};

typedef struct {
    const tki_gemm *g;
    const tki_integer_format *kernel;
    int64_t tile_rows, spans, first_row, rows;
    int64_t row_parts, column_parts, num_tasks;
    tki_span *rounded;
} round_job;

static const tki_integer_kernels *kernels_of(const tki_gemm *g) {
    return g->prepacked->isa->integer;
}

static int64_t columns_at_once(const tki_gemm *g) {
    const int64_t width = g->prepacked->panel_columns;
    return tki_clamp(SUMS / g->integer.part_rows / width * width, 4 * width, 2048);
}

typedef struct {
    char *values, *sums, *wide_sums, *c, *bias;
} buffers;

static buffers take_buffers(tki_arena *arena, const tki_gemm *g) {
    const int64_t columns = columns_at_once(g), area = g->integer.part_rows * columns;
    buffers taken = {tki_take(arena, STAGED_VALUES, sizeof(float))};
    taken.sums = tki_take(arena, area, sizeof(float));
    taken.wide_sums = tki_take(arena, g->kernels->type == TK_F64 ? area : 0, sizeof(double));
    taken.c = tki_take(arena, g->stages_c ? area : 0, g->kernels->size);
    taken.bias = tki_take(arena, g->has_bias ? columns : 0, g->kernels->size);
    return taken;
}

static buffers buffers_of(const tki_gemm *g, int worker) {
    return take_buffers(&(tki_arena){g->scratch + worker * g->worker_bytes}, g);
}

static void round_rows(void *argument, int64_t task, int worker) {
    const round_job *job = argument;
    const tki_gemm *g = job->g;
    const int64_t strips = tki_ceil_div(job->rows, job->tile_rows);
    const int64_t first = tki_part_start(strips, job->num_tasks, task) * job->tile_rows;
    const int64_t end =
        tki_min(tki_part_start(strips, job->num_tasks, task + 1) * job->tile_rows, job->rows);
    const int slots = job->kernel->slots;
    char *buffer = buffers_of(g, worker).values;
    for (int64_t row = first; row < end; row++) {
        const int64_t top = row - row % job->tile_rows,
                      stride = tki_min(job->tile_rows, job->rows - top) * slots;
        const int64_t number = job->first_row + row;
        const tki_matrix a = tki_at(tki_item_at(g, number / g->m).a, number % g->m, 0);
        tki_span *spans = job->rounded + (top * job->spans + (row - top)) * slots;
        for (int64_t at = 0; at < g->k; at += STAGED_VALUES) {
            const int64_t count = tki_min(STAGED_VALUES, g->k - at);
            const float *x =
                tki_stage(g->prepacked->isa->f32, 1, count, tki_at(a, 0, at), buffer).data;
            job->kernel->round_row(count, x, spans + at / TKI_SPAN * stride, stride);
        }
    }
}

/* The epilogue, for rows that may belong to several items. */
static void finish_rows(const tki_gemm *g, const buffers *b, int64_t first, int64_t rows,
                        int64_t left, int64_t columns, tki_matrix sums) {
    const tki_kernels *kernels = g->kernels;
    tki_epilogue epilogue = {g->alpha, g->beta, NULL, g->activation};
    if (g->has_bias)
        epilogue.bias = tki_stage(kernels, 1, columns, tki_at(g->bias, 0, left), b->bias).data;
    for (int64_t done = 0, run; done < rows; done += run) {
        const int64_t top = (first + done) % g->m;
        run = tki_min(rows - done, g->m - top);
        const tki_matrix out = tki_at(tki_item_at(g, (first + done) / g->m).c, top, left);
        const tki_matrix c = g->stages_c ? tki_dense(b->c, kernels->type, columns) : out;
        if (g->stages_c && g->beta != 0) tki_move_matrix(kernels, run, columns, out, c);
        kernels->gemm->finish(run, columns,
                              tki_stage(kernels, run, columns, tki_at(sums, done, 0), b->wide_sums),
                              tki_rows_of(kernels, c), &epilogue);
        if (g->stages_c) tki_move_matrix(kernels, run, columns, c, out);
    }
}

static void multiply_part(void *argument, int64_t task, int worker) {
    const round_job *job = argument;
    const tki_gemm *g = job->g;
    const tk_prepacked *packed = g->prepacked;
    const int64_t width = packed->panel_columns, row_part = task / job->column_parts,
                  column_part = task % job->column_parts;
    const int64_t top = tki_unit_start(job->rows, job->tile_rows, job->row_parts, row_part);
    const int64_t rows =
        tki_unit_start(job->rows, job->tile_rows, job->row_parts, row_part + 1) - top;
    const int64_t right = tki_unit_start(g->n, width, job->column_parts, column_part + 1);
    const int64_t step = columns_at_once(g);
    const buffers b = buffers_of(g, worker);
    for (int64_t left = tki_unit_start(g->n, width, job->column_parts, column_part); left < right;
         left += step) {
        const int64_t columns = tki_min(step, right - left), panels = tki_ceil_div(columns, width);
        job->kernel->multiply(
            &(tki_integer_product){rows,
                                   panels,
                                   job->spans,
                                   job->rounded + top * job->spans * job->kernel->slots,
                                   tki_quantized_panel(packed, left),
                                   width * packed->column_bytes,
                                   {b.sums, panels * width}});
        finish_rows(g, &b, job->first_row + top, rows, left, columns,
                    tki_dense(b.sums, TK_F32, panels * width));
    }
}

static double nanoseconds_of(const tki_gemm *g, int64_t rows) {
    const double outputs = (double)rows * (double)g->n;
    return tki_integer_nanoseconds(g->prepacked->isa, outputs * (double)g->k) +
           tki_stream_nanoseconds((double)g->n * (double)g->prepacked->column_bytes) +
           outputs * 4 * tki_pointwise_nanoseconds_per_byte(g->kernels, g->activation);
}

void tki_plan_integer(tki_gemm *g, tki_team *team) {
    const int64_t rows = g->items * g->m, tile_rows = kernels_of(g)->tile_rows;
    int64_t row_bytes = 0;
    tki_reserve(&row_bytes, tki_ceil_div(g->k, TKI_SPAN),
                kernels_of(g)->formats[g->prepacked->format].slots * sizeof(tki_span));
    const int64_t fitting = tki_min(tki_tuning_table().l2_bytes / 2 / row_bytes, MAX_PART_ROWS);
    g->integer.part_rows = tki_min(tki_max(fitting / tile_rows, 1) * tile_rows, rows);
    g->threads = tki_threads_for(team, nanoseconds_of(g, rows));
    g->integer.round_rows = tki_min(g->integer.part_rows * g->threads, rows);
    g->stages_c = !tki_is_ready(g->kernels, g->c);
    tki_arena sizing = {0};
    take_buffers(&sizing, g);
    g->worker_bytes = sizing.used;
    g->scratch_bytes = g->threads * g->worker_bytes;
    tki_reserve(&g->scratch_bytes, g->integer.round_rows, row_bytes);
}

void tki_run_integer(const tki_gemm *g, tki_team *team) {
    const tk_prepacked *b = g->prepacked;
    const int64_t rows = g->items * g->m, rounds = tki_ceil_div(rows, g->integer.round_rows);
    round_job job = {g, &kernels_of(g)->formats[b->format], kernels_of(g)->tile_rows,
                     tki_ceil_div(g->k, TKI_SPAN)};
    job.rounded = (tki_span *)(g->scratch + g->threads * g->worker_bytes);
    for (int64_t round = 0; round < rounds; round++) {
        job.first_row = tki_unit_start(rows, job.tile_rows, rounds, round);
        job.rows = tki_unit_start(rows, job.tile_rows, rounds, round + 1) - job.first_row;
        const int64_t strips = tki_ceil_div(job.rows, job.tile_rows);
        const int rounders =
            (int)tki_min(g->threads, tki_threads_for(team, 0.3 * (double)job.rows * (double)g->k));
        job.num_tasks = tki_tasks_for(rounders, strips);
        tki_parallel_for(team, rounders, job.num_tasks, round_rows, &job);

        const int64_t panels = b->padded_n / b->panel_columns;
        const double worthwhile = nanoseconds_of(g, job.rows) / TASK_NANOSECONDS / g->threads;
        const int64_t tasks = tki_tasks_for(
            g->threads, g->threads * (worthwhile < 16 ? 1 + (int64_t)worthwhile : 16));
        job.row_parts =
            tki_max(tki_ceil_div(job.rows, g->integer.part_rows), tki_min(tasks / panels, strips));
        job.column_parts = tki_min(tki_ceil_div(tasks, job.row_parts), panels);
        tki_parallel_for(team, g->threads, job.row_parts * job.column_parts, multiply_part, &job);
    }
}
