/* The gradients of softmax and the norms, and the cross entropy. A task takes whole rows. */
#include "partial_sums.h"
#include "row_runs.h"

enum { STAGED_ELEMENTS = 4096, CROSSING_ROWS = 16, IGNORED_LABEL = -100 };

/* A chunk of a norm's rows has at least this many, and this many elements. Its sums go in groups,
 * which bounds their error. All three decide bits. */
enum { CHUNK_ROWS = 16, CHUNK_ELEMENTS = 16384, GROUP_ROWS = 256 };

enum { DX, DY, X, OPERANDS };
enum { WEIGHT, BIAS, PARAMETERS };

typedef struct {
    const tki_kernels *kernels;
    const tk_view *views[OPERANDS]; /* some may be NULL */
    int64_t rows, columns, run_rows, staged_rows, num_tasks;

    tki_row_gradient_kernel *kernel;
    tki_row_gradient operands;
    bool is_norm, has_sums[PARAMETERS];
    tki_partial_sums sums[PARAMETERS];

    const void *labels;
    tk_index_type index_type;
    tki_matrix losses;
    double alpha;
} rows_job;

typedef struct {
    char *staged[OPERANDS], *group_sums[PARAMETERS];
} buffers;

static bool is_staged(const rows_job *job, int operand) {
    return job->views[operand] && !tki_is_ready(job->kernels, tki_matrix_of(job->views[operand]));
}

static buffers take_buffers(tki_arena *arena, const rows_job *job) {
    const int size = job->kernels->size;
    buffers taken;
    for (int i = 0; i < OPERANDS; i++)
        taken.staged[i] =
            tki_take(arena, is_staged(job, i) ? job->columns : 0, job->staged_rows * size);
    for (int i = 0; i < PARAMETERS; i++)
        taken.group_sums[i] =
            tki_take(arena, job->is_norm ? tki_padded(job->kernels, job->columns) : 0, size);
    return taken;
}

/* How many rows from `row` on can go to a kernel together. */
static int64_t rows_at_once(const rows_job *job, int64_t row, int64_t end) {
    return tki_min(tki_min(job->run_rows - row % job->run_rows, job->staged_rows), end - row);
}

static tki_rows input_rows(const rows_job *job, const buffers *b, int operand, int64_t row,
                           int64_t rows) {
    return tki_stage(job->kernels, rows, job->columns, tki_run_at(job->views[operand], row),
                     b->staged[operand]);
}

static tki_rows output_rows(const rows_job *job, const buffers *b, int64_t row) {
    return is_staged(job, DX) ? (tki_rows){b->staged[DX], job->columns}
                              : tki_rows_of(job->kernels, tki_run_at(job->views[DX], row));
}

static void store_rows(const rows_job *job, const buffers *b, int64_t row, int64_t rows) {
    if (is_staged(job, DX))
        tki_move_matrix(job->kernels, rows, job->columns,
                        tki_dense(b->staged[DX], job->kernels->type, job->columns),
                        tki_run_at(job->views[DX], row));
}

static void differentiate(const rows_job *job, const buffers *b, tki_range rows) {
    tki_row_gradient o = job->operands;
    o.columns = job->columns;
    o.weight_sums = b->group_sums[WEIGHT], o.bias_sums = b->group_sums[BIAS];
    for (int64_t row = rows.first; row < rows.end; row += o.rows) {
        o.rows = rows_at_once(job, row, rows.end);
        o.dy = input_rows(job, b, DY, row, o.rows);
        o.x = input_rows(job, b, X, row, o.rows);
        o.dx = output_rows(job, b, row);
        job->kernel(&o);
        store_rows(job, b, row, o.rows);
    }
}

static void run_softmax(void *argument, int64_t task, tki_arena scratch) {
    const rows_job *job = argument;
    const buffers b = take_buffers(&scratch, job);
    differentiate(job, &b, tki_part(job->rows, job->num_tasks, task));
}

static void run_norm_chunk(void *argument, int64_t chunk, tki_arena scratch) {
    const rows_job *job = argument;
    const tki_kernels *kernels = job->kernels;
    const tki_range rows = tki_part(job->rows, job->num_tasks, chunk);
    const buffers b = take_buffers(&scratch, job);
    for (int64_t top = rows.first; top == rows.first || top < rows.end; top += GROUP_ROWS) {
        for (int i = 0; i < PARAMETERS; i++)
            memset(b.group_sums[i], 0, tki_padded(kernels, job->columns) * kernels->size);
        differentiate(job, &b, (tki_range){top, tki_min(top + GROUP_ROWS, rows.end)});
        for (int i = 0; i < PARAMETERS; i++)
            if (job->has_sums[i])
                kernels->gemm->finish(1, job->columns, (tki_rows){b.group_sums[i]},
                                      tki_partial_sums_at(&job->sums[i], chunk, 0),
                                      &(tki_epilogue){.alpha = 1, .beta = top > rows.first});
    }
}

static void run_cross_entropy(void *argument, int64_t task, tki_arena scratch) {
    const rows_job *job = argument;
    const int64_t size = job->kernels->size;
    const tki_range all = tki_part(job->rows, job->num_tasks, task);
    const buffers b = take_buffers(&scratch, job);
    for (int64_t top = all.first, rows; top < all.end; top += rows) {
        double losses[GROUP_ROWS];
        rows = tki_min(rows_at_once(job, top, all.end), GROUP_ROWS);
        const tki_rows x = input_rows(job, &b, X, top, rows);
        const tki_rows grads = job->views[DX] ? output_rows(job, &b, top) : (tki_rows){0};
        for (int64_t i = 0; i < rows; i++) {
            char *grad = grads.data ? (char *)grads.data + i * grads.stride * size : NULL;
            /* A checked label that another thread of the caller's has changed is ignored too. */
            const int64_t label = tki_index_at(job->labels, job->index_type, top + i);
            const bool counts = label >= 0 && label < job->columns;
            losses[i] = !counts ? 0
                                : job->kernels->rows->cross_entropy(
                                      job->columns, (char *)x.data + i * x.stride * size, label,
                                      job->alpha, grad);
            if (grad && !counts) memset(grad, 0, job->columns * size);
        }
        store_rows(job, &b, top, rows);
        tki_move_matrix(tki_kernels_for(true), 1, rows, tki_dense(losses, TK_F64, 0),
                        tki_at(job->losses, 0, top));
    }
}

/* Sets the sizes, and returns the threads. */
static int plan_rows(tki_team *team, rows_job *job) {
    job->rows = job->run_rows = job->staged_rows = tki_count_rows(job->views[X]);
    job->columns = tki_size_from_end(job->views[X], 0);
    for (int i = 0; i < OPERANDS; i++) {
        if (!job->views[i] || job->rows == 0) continue;
        job->run_rows = tki_min(job->run_rows, tki_run_length(job->views[i]));
        const int64_t least = tki_lies_across(tki_run_at(job->views[i], 0)) ? CROSSING_ROWS : 1;
        if (is_staged(job, i))
            job->staged_rows =
                tki_min(job->rows, tki_max(STAGED_ELEMENTS / tki_max(job->columns, 1), least));
    }
    const double bytes = (double)job->rows * (double)job->columns * job->kernels->size;
    const int threads = tki_threads_for(team, bytes * TKI_TIME.row_gradient_byte);
    job->num_tasks = tki_tasks_for(threads, job->rows);
    return threads;
}

static int64_t worker_bytes(const rows_job *job) {
    tki_arena sizing = {0};
    take_buffers(&sizing, job);
    return sizing.used;
}

static tk_status run_without_sums(tki_team *team, rows_job *job, tki_task *task) {
    const int threads = plan_rows(team, job);
    tki_workers workers;
    if (!tki_acquire_workers(&workers, (int)tki_min(threads, job->num_tasks), worker_bytes(job)))
        return TK_ERR_MEMORY;
    tki_run_pass(team, workers, job->num_tasks, task, job);
    tki_release_workers(workers);
    return TK_OK;
}

tk_status tk_private_softmax_backward(tk_context *ctx, const tk_view *dy, const tk_view *y,
                                      const tk_view *dx) {
    TKI_TEAM(team, ctx);
    if (tki_is_empty(dx)) return TK_OK;
    rows_job job = {.views = {dx, dy, y}};
    job.kernels = tki_kernels_for_views(job.views, OPERANDS);
    job.kernel = job.kernels->rows->softmax_backward;
    return run_without_sums(team, &job, run_softmax);
}

tk_status tk_private_cross_entropy(tk_context *ctx, const tk_view *logits, const void *labels,
                                   tk_index_type index_type, const tk_view *losses, double alpha,
                                   const tk_view *grad) {
    TKI_TEAM(team, ctx);
    if (tki_is_empty(losses)) return TK_OK;
    for (int64_t row = 0, rows = tki_count_rows(logits); row < rows; row++) {
        const int64_t label = tki_index_at(labels, index_type, row);
        if (label != IGNORED_LABEL && (label < 0 || label >= tki_size_from_end(logits, 0)))
            return TK_ERR_BOUNDS;
    }
    const bool f64 = tki_is_f64(logits) || tki_is_f64(losses) || tki_is_f64(grad) ||
                     (grad && !tki_fits_float32(alpha));
    rows_job job = {tki_kernels_for(f64),
                    {[DX] = grad, [X] = logits},
                    .labels = labels,
                    .index_type = index_type,
                    .losses = tki_dense(losses->data, losses->type, 0),
                    .alpha = alpha};
    return run_without_sums(team, &job, run_cross_entropy);
}

/* Both parameters' sums have the same size, and so the same chunks. */
static void plan_sums(rows_job *job, const tk_view *const outputs[PARAMETERS], int64_t *total) {
    const int64_t chunks = job->rows / tki_max(CHUNK_ROWS, CHUNK_ELEMENTS / job->columns);
    for (int i = 0; i < PARAMETERS; i++) {
        if (!(job->has_sums[i] = outputs[i] != NULL)) continue;
        tki_partial_sums_plan(&job->sums[i], job->kernels, tki_matrix_of(outputs[i]), 1,
                              job->columns, job->columns, chunks, total);
        job->num_tasks = job->sums[i].chunks;
    }
}

tk_status tk_private_norm_backward(tk_context *ctx, bool centers, const tk_view *dy,
                                   const tk_view *x, const tk_view *weight, double eps,
                                   const tk_view *dx, const tk_view *dweight,
                                   const tk_view *dbias) {
    TKI_TEAM(team, ctx);
    if (tki_size_from_end(x, 0) == 0 || (tki_is_empty(x) && !dweight && !dbias)) return TK_OK;
    const tki_kernels *kernels = tki_kernels_for_views((const tk_view *[]){dy, x, weight, dx}, 4);
    rows_job job = {kernels,
                    {dx, dy, x},
                    .is_norm = true,
                    .operands.eps = eps,
                    .kernel = centers ? kernels->rows->layer_norm_backward
                                      : kernels->rows->rms_norm_backward};
    const int threads = plan_rows(team, &job);
    int64_t total = 0;
    tki_reserve(&total, job.columns, kernels->size); /* the weight, staged */
    plan_sums(&job, (const tk_view *[]){dweight, dbias}, &total);
    tki_workers workers =
        tki_reserve_workers(&total, (int)tki_min(threads, job.num_tasks), worker_bytes(&job));
    char *scratch = tki_scratch_acquire(total);
    if (!scratch) return TK_ERR_MEMORY;
    tki_place_workers(&workers, scratch);
    if (weight)
        job.operands.weight =
            tki_stage(kernels, 1, job.columns, tki_matrix_of(weight), scratch).data;
    for (int i = 0; i < PARAMETERS; i++)
        if (job.has_sums[i]) tki_partial_sums_place(&job.sums[i], scratch);
    tki_run_pass(team, workers, job.num_tasks, run_norm_chunk, &job);
    for (int i = 0; i < PARAMETERS; i++)
        if (job.has_sums[i]) tki_partial_sums_finish(&job.sums[i], team);
    tki_scratch_release(scratch);
    return TK_OK;
}
