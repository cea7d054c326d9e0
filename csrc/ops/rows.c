/* Softmax and layer norm.
 *
 * A row that fits in cache is done in one go. A longer one is cut into pieces of a fixed length,
 * which are summarised, merged in order, and then finished: so it too is threaded, needs little
 * memory, and gives the same bits in any layout. */
#include <math.h>

#include "walk.h"

enum { PIECE = 65536, TILE = 8192, CROSSING_ROWS = 16, MAX_TILE = 2 * PIECE };

typedef struct {
    const tki_kernels *kernels;
    bool is_softmax, is_rms;
    tki_matrix weight, bias;
    double eps;

    int64_t length, pieces, tile_rows;
    tki_row_summary *summaries; /* by tile row, then piece, then row in the tile */
    char *workers;
    int64_t worker_bytes, weight_at, bias_at;
} rows_job;

static tki_row_summary *summaries_of(const rows_job *job, int64_t tile_number) {
    return job->summaries + tile_number * job->tile_rows;
}

static void summarize_tile(void *argument, const tki_tile *tile, int worker) {
    const rows_job *job = argument;
    const tki_kernels *kernels = job->kernels;
    tki_rows x = tki_stage(kernels, tile->rows, tile->columns, tile->operands[1],
                           job->workers + worker * job->worker_bytes);
    for (int64_t row = 0; row < tile->rows; row++) {
        const char *piece = (char *)x.data + row * x.stride * kernels->size;
        summaries_of(job, tile->number)[row] =
            job->is_softmax ? kernels->rows->summarize_softmax(tile->columns, piece)
            : job->is_rms   ? kernels->rows->summarize_rms_norm(tile->columns, piece)
                            : kernels->rows->summarize_layer_norm(tile->columns, piece);
    }
}

static tki_row_summary merge_softmax(tki_row_summary a, tki_row_summary b) {
    double top = a.center > b.center ? a.center : b.center, shift = top == -INFINITY ? 0 : top;
    return (tki_row_summary){top,
                             a.spread * exp(a.center - shift) + b.spread * exp(b.center - shift)};
}

/* `share` is b's part of the elements. hypot adds squares without overflowing. */
static tki_row_summary merge_moments(tki_row_summary a, tki_row_summary b, double share) {
    double gap = b.center - a.center;
    double within = hypot(a.spread * sqrt(1 - share), b.spread * sqrt(share));
    return (tki_row_summary){a.center + gap * share,
                             hypot(within, gap * sqrt(share * (1 - share)))};
}

/* Leaves each row's summary in that of its first piece. */
static void merge_tile(void *argument, const tki_tile *tile, int worker) {
    const rows_job *job = argument;
    (void)worker;
    if (tile->first_column > 0) return;
    tki_row_summary *whole = summaries_of(job, tile->number);
    for (int64_t piece = 1; piece < job->pieces; piece++) {
        const tki_row_summary *next = summaries_of(job, tile->number + piece);
        int64_t end = tki_min((piece + 1) * PIECE, job->length);
        double share = (double)(end - piece * PIECE) / (double)end;
        for (int64_t row = 0; row < tile->rows; row++)
            whole[row] = job->is_softmax ? merge_softmax(whole[row], next[row])
                                         : merge_moments(whole[row], next[row], share);
    }
}

static const void *stage_parameter(const rows_job *job, tki_matrix values, const tki_tile *tile,
                                   char *buffer) {
    if (!values.data) return NULL;
    values = tki_at(values, 0, tile->first_column);
    return tki_stage(job->kernels, 1, tile->columns, values, buffer).data;
}

static void finish_tile(void *argument, const tki_tile *tile, int worker) {
    const rows_job *job = argument;
    const tki_kernels *kernels = job->kernels;
    char *buffer = job->workers + worker * job->worker_bytes;
    tki_matrix x = tile->operands[1], out = tile->operands[0];
    tki_matrix staged = tki_dense(buffer, kernels->type, tile->columns);
    if (!tki_is_ready(kernels, x)) {
        tki_move_block(kernels, tile->rows, tile->columns, x, staged);
        x = staged;
    }
    tki_matrix result = tki_is_ready(kernels, out) ? out : staged;
    tki_row_operands operands = {
        .rows = job->summaries ? 1 : tile->rows,
        .columns = tile->columns,
        .weight = stage_parameter(job, job->weight, tile, buffer + job->weight_at),
        .bias = stage_parameter(job, job->bias, tile, buffer + job->bias_at),
        .eps = job->eps,
    };
    for (int64_t row = 0; row < tile->rows; row += operands.rows) {
        operands.x = tki_rows_of(kernels, tki_at(x, row, 0));
        operands.out = tki_rows_of(kernels, tki_at(result, row, 0));
        if (job->summaries)
            operands.summary = summaries_of(job, tile->number - tile->first_column / PIECE) + row;
        (job->is_softmax ? kernels->rows->softmax
         : job->is_rms   ? kernels->rows->rms_norm
                         : kernels->rows->layer_norm)(&operands);
    }
    if (result.data != out.data) tki_move_block(kernels, tile->rows, tile->columns, result, out);
}

static tk_status run(tki_team *team, rows_job *job, const tk_view *x, const tk_view *out) {
    const tk_view *views[] = {out, x};
    tki_walk walk;
    tki_walk_plan(&walk, 2, views, true);
    if (walk.elements == 0) return TK_OK;
    const int64_t size = job->kernels->size;
    int threads =
        tki_threads_for(team, (double)walk.elements * size * (job->is_softmax ? .15 : .08));

    job->length = tki_walk_columns(&walk);
    job->pieces = tki_ceil_div(job->length, PIECE);
    int64_t columns = tki_min(job->length, PIECE);
    int64_t rows = tki_min(TILE / columns, tki_ceil_div(tki_walk_rows(&walk), threads));
    if (walk.crosses) rows = tki_max(rows, tki_min(CROSSING_ROWS, MAX_TILE / columns));
    tki_walk_cut(&walk, rows, columns);
    job->tile_rows = walk.axes[walk.row_axis].step;

    tki_reserve(&job->worker_bytes, job->tile_rows * columns, size);
    job->weight_at = tki_reserve(&job->worker_bytes, columns, size);
    job->bias_at = tki_reserve(&job->worker_bytes, columns, size);
    int64_t total = 0, num_summaries = job->pieces > 1 ? walk.num_tiles * job->tile_rows : 0;
    tki_reserve(&total, threads, job->worker_bytes);
    int64_t summaries_at = tki_reserve(&total, num_summaries, sizeof(tki_row_summary));
    job->workers = tki_scratch_acquire(total);
    if (!job->workers) return TK_ERR_MEMORY;

    if (num_summaries) {
        job->summaries = (tki_row_summary *)(job->workers + summaries_at);
        tki_walk_run(team, threads, &walk, summarize_tile, job);
        tki_walk_run(team, 1, &walk, merge_tile, job);
    }
    tki_walk_run(team, threads, &walk, finish_tile, job);
    tki_scratch_release(job->workers);
    return TK_OK;
}

tk_status tk_private_softmax(tk_context *ctx, const tk_view *x, const tk_view *out) {
    TKI_TEAM(team, ctx);
    rows_job job = {tki_kernels_for(tki_is_f64(x) || tki_is_f64(out)), .is_softmax = true};
    return run(team, &job, x, out);
}

tk_status tk_private_layer_norm(tk_context *ctx, const tk_view *x, const tk_view *weight,
                                const tk_view *bias, double eps, const tk_view *out) {
    TKI_TEAM(team, ctx);
    rows_job job = {tki_kernels_for(tki_is_f64(x) || tki_is_f64(weight) || tki_is_f64(out)),
                    .eps = eps};
    if (weight) job.weight = tki_matrix_of(weight);
    if (bias) job.bias = tki_matrix_of(bias);
    return run(team, &job, x, out);
}

tk_status tk_private_rms_norm(tk_context *ctx, const tk_view *x, const tk_view *weight, double eps,
                              const tk_view *out) {
    TKI_TEAM(team, ctx);
    rows_job job = {tki_kernels_for(tki_is_f64(x) || tki_is_f64(weight) || tki_is_f64(out)),
                    .is_rms = true, .eps = eps};
    if (weight) job.weight = tki_matrix_of(weight);
    return run(team, &job, x, out);
}
