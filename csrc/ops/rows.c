/* Softmax and the norms.
 *
 * Vectors run along the rows, or across them where they are short or strided. A row that fits in
 * cache is done in one go. A longer one is cut into pieces of a fixed length, which are summarised,
 * merged in order, and then finished: so it too is threaded, needs little memory, and gives the
 * same bits in any layout. */
#include <math.h>

#include "walk.h"

enum { PIECE = 65536, TILE = 8192 };

/* Once a row is summarised, it is finished in chunks that stay in L1 or L2 while staged. */
enum { CHUNK = 2048 };

/* Across: contiguous rows up to this long are worth transposing; and the elements of a tile. */
enum { SHORT_ROW = 24, ACROSS_TILE = 2048, STAGED_ACROSS_TILE = 128 << 10 };

/* The bytes of a line that make memory stream well, when the lines are far apart. */
enum { LONG_LINE_BYTES = 1024 };

typedef tki_row_summary merger(tki_row_summary a, tki_row_summary b, double share_of_b);

typedef struct {
    const tki_kernels *kernels;
    const tki_row_function *functions; /* by direction */
    merger *merge;
    double nanoseconds_per_byte;
    tki_matrix weight, bias;
    double eps;

    tki_direction direction;
    int64_t length, pieces, tile_rows;
    tki_row_summary *summaries; /* by tile row, then piece, then row in the tile */
    int64_t staged_size, weight_size, bias_size, lines_size; /* of each thread's buffers */
} rows_job;

static tki_row_summary *summaries_of(const rows_job *job, int64_t tile_number) {
    return job->summaries + tile_number * job->tile_rows;
}

typedef struct {
    char *staged, *weight, *bias, *lines;
} buffers;

static inline buffers take_buffers(tki_arena *arena, const rows_job *job) {
    buffers taken = {tki_take(arena, job->staged_size, job->kernels->size)};
    taken.weight = tki_take(arena, job->weight_size, job->kernels->size);
    taken.bias = tki_take(arena, job->bias_size, job->kernels->size);
    taken.lines = tki_take(arena, job->lines_size, job->kernels->size);
    return taken;
}

/* The matrix as the kernel sees it, with the vectors along its rows. */
static tki_matrix as_lines(const rows_job *job, tki_matrix matrix) {
    return job->direction == TKI_ACROSS ? tki_transposed(matrix) : matrix;
}

/* Runs a kernel on a matrix, staging whichever side needs it. `out` may have no data. */
static void run_staged(const rows_job *job, void (*kernel)(const tki_row_operands *),
                       tki_row_operands *o, tki_matrix x, tki_matrix out, const buffers *b) {
    const tki_kernels *kernels = job->kernels;
    const bool across = job->direction == TKI_ACROSS;
    const int64_t lines = across ? o->columns : o->rows, width = across ? o->rows : o->columns;
    const tki_matrix staged =
        tki_dense(b->staged, kernels->type, across ? tki_padded(kernels, width) : width);
    x = as_lines(job, x), out = as_lines(job, out);
    const bool stages_x = !tki_is_ready(kernels, x), stages_out = !tki_is_ready(kernels, out);
    if (stages_x) tki_move_matrix(kernels, lines, width, x, staged);
    o->x = tki_rows_of(kernels, stages_x ? staged : x);
    o->out = tki_rows_of(kernels, stages_out ? staged : out);
    o->eps = job->eps;
    o->scratch = b->lines;
    kernel(o);
    if (stages_out && out.data) tki_move_matrix(kernels, lines, width, staged, out);
}

static void summarize_tile(void *argument, const tki_tile *tile, tki_arena scratch) {
    const rows_job *job = argument;
    const buffers b = take_buffers(&scratch, job);
    tki_row_operands operands = {tile->rows, tile->columns,
                                 .summaries = summaries_of(job, tile->number)};
    run_staged(job, job->functions[job->direction].summarize, &operands, tile->operands[1],
               (tki_matrix){NULL}, &b);
}

static tki_row_summary merge_softmax(tki_row_summary a, tki_row_summary b, double share) {
    double top = a.center > b.center ? a.center : b.center, shift = top == -INFINITY ? 0 : top;
    (void)share;
    return (tki_row_summary){
        top, a.spread * exp(a.center - shift) + b.spread * exp(b.center - shift), 1};
}

static tki_row_summary rescaled(tki_row_summary s, double scale) {
    const double ratio = scale / s.scale;
    return (tki_row_summary){s.center * ratio, s.spread * ratio * ratio, scale};
}

static tki_row_summary merge_moments(tki_row_summary a, tki_row_summary b, double share) {
    const double scale = a.scale < b.scale ? a.scale : b.scale;
    a = rescaled(a, scale), b = rescaled(b, scale);
    const double gap = b.center - a.center;
    return (tki_row_summary){a.center + gap * share,
                             (a.spread + gap * gap * share) * (1 - share) + b.spread * share,
                             scale};
}

/* Leaves each row's summary in that of its first piece. */
static void merge_tile(void *argument, const tki_tile *tile, tki_arena scratch) {
    const rows_job *job = argument;
    (void)scratch;
    if (tile->first_column > 0) return;
    tki_row_summary *whole = summaries_of(job, tile->number);
    for (int64_t piece = 1; piece < job->pieces; piece++) {
        const tki_row_summary *next = summaries_of(job, tile->number + piece);
        int64_t end = tki_min((piece + 1) * PIECE, job->length);
        double share = (double)(end - piece * PIECE) / (double)end;
        for (int64_t row = 0; row < tile->rows; row++)
            whole[row] = job->merge(whole[row], next[row], share);
    }
}

static const void *stage_parameter(const rows_job *job, tki_matrix values, int64_t first,
                                   int64_t count, char *buffer) {
    if (!values.data) return NULL;
    return tki_stage(job->kernels, 1, count, tki_at(values, 0, first), buffer).data;
}

static void finish_tile(void *argument, const tki_tile *tile, tki_arena scratch) {
    const rows_job *job = argument;
    const int64_t chunk = !job->summaries                ? tile->columns
                          : job->direction == TKI_ACROSS ? CHUNK / 16
                                                         : CHUNK;
    const buffers b = take_buffers(&scratch, job);
    tki_row_operands o = {.rows = tile->rows};
    if (job->summaries) o.summaries = summaries_of(job, tile->number - tile->first_column / PIECE);
    for (int64_t at = 0; at < tile->columns; at += chunk) {
        const int64_t first = tile->first_column + at;
        o.columns = tki_min(chunk, tile->columns - at);
        o.weight = stage_parameter(job, job->weight, first, o.columns, b.weight);
        o.bias = stage_parameter(job, job->bias, first, o.columns, b.bias);
        run_staged(job, job->functions[job->direction].finish, &o, tki_at(tile->operands[1], 0, at),
                   tki_at(tile->operands[0], 0, at), &b);
    }
}

static tki_direction direction_for(const rows_job *job, const tki_walk *walk) {
    const int64_t rows = tki_walk_rows(walk), lanes = job->kernels->lanes;
    const bool both_lie_across =
        tki_lies_across(walk->first_tile[0]) && tki_lies_across(walk->first_tile[1]);
    if (job->length <= SHORT_ROW && rows >= tki_min(job->length + 2, 16)) return TKI_ACROSS;
    return both_lie_across && 2 * rows >= tki_max(lanes, 8) ? TKI_ACROSS : TKI_ALONG;
}

static int64_t tile_rows_for(const rows_job *job, const tki_walk *walk, int64_t columns,
                             bool stages, int threads) {
    const int64_t size = job->kernels->size, per_line = TKI_CACHE_LINE / size;
    const int64_t share = tki_ceil_div(walk->elements / job->length * job->pieces, threads);
    if (job->direction == TKI_ALONG)
        return tki_max(tki_min(TILE / columns, share), walk->crosses ? per_line : 1);
    int64_t rows = tki_min(ACROSS_TILE / columns, ACROSS_TILE / 4);
    if (walk->crosses) rows = tki_max(rows, LONG_LINE_BYTES / size);
    if (stages) rows = tki_min(rows, STAGED_ACROSS_TILE / columns);
    return tki_round_up(tki_clamp(rows, 1, share), per_line);
}

static bool needs_staging(const rows_job *job, tki_matrix values) {
    return values.data && !tki_is_ready(job->kernels, values);
}

/* Converts a weight or a bias once, for all the tiles. */
static void share_parameter(const rows_job *job, tki_matrix *values, char *buffer) {
    if (!needs_staging(job, *values)) return;
    *values =
        tki_dense(stage_parameter(job, *values, 0, job->length, buffer), job->kernels->type, 0);
}

static tk_status run(tki_team *team, rows_job *job, const tk_view *x, const tk_view *out) {
    const tki_kernels *kernels = job->kernels;
    tki_walk walk;
    tki_walk_plan(&walk, 2, (const tk_view *[]){out, x}, true);
    if (walk.elements == 0) return TK_OK;
    const int64_t size = kernels->size;
    int threads = tki_threads_for(team, (double)walk.elements * size * job->nanoseconds_per_byte);

    job->length = tki_walk_columns(&walk);
    job->pieces = tki_ceil_div(job->length, PIECE);
    job->direction = direction_for(job, &walk);
    const bool across = job->direction == TKI_ACROSS;
    const bool stages = needs_staging(job, as_lines(job, walk.first_tile[0])) ||
                        needs_staging(job, as_lines(job, walk.first_tile[1]));
    const int64_t columns = tki_min(job->length, PIECE);
    tki_walk_cut(&walk, tile_rows_for(job, &walk, columns, stages, threads), columns);
    job->tile_rows = walk.axes[walk.row_axis].step;
    threads = (int)tki_min(threads, walk.num_tiles);

    const int64_t rows = across ? tki_padded(kernels, job->tile_rows) : job->tile_rows;
    job->staged_size = stages ? rows * columns : 0;
    job->weight_size = needs_staging(job, job->weight) ? columns : 0;
    job->bias_size = needs_staging(job, job->bias) ? columns : 0;
    job->lines_size = across ? rows * tki_across_lines(columns, kernels->lanes) : 0;
    tki_arena sizing = {0};
    take_buffers(&sizing, job);
    int64_t total = 0, num_summaries = job->pieces > 1 ? walk.num_tiles * job->tile_rows : 0;
    tki_workers workers = tki_reserve_workers(&total, threads, sizing.used);
    const int64_t summaries_at = tki_reserve(&total, num_summaries, sizeof(tki_row_summary));
    if (total && !(workers.scratch = tki_scratch_acquire(total))) return TK_ERR_MEMORY;

    if (num_summaries) {
        job->summaries = (tki_row_summary *)(workers.scratch + summaries_at);
        tki_walk_run(team, workers, &walk, summarize_tile, job);
        tki_walk_run(team, tki_at_most(workers, 1), &walk, merge_tile, job);
    } else if (total) {
        tki_arena own = tki_callers_scratch(workers);
        const buffers b = take_buffers(&own, job);
        share_parameter(job, &job->weight, b.weight);
        share_parameter(job, &job->bias, b.bias);
    }
    tki_walk_run(team, workers, &walk, finish_tile, job);
    tki_release_workers(workers);
    return TK_OK;
}

tk_status tk_private_softmax(tk_context *ctx, const tk_view *x, const tk_view *out) {
    TKI_TEAM(team, ctx);
    const tki_kernels *kernels = tki_kernels_for(tki_is_f64(x) || tki_is_f64(out));
    rows_job job = {kernels, kernels->rows->softmax, merge_softmax,
                    .nanoseconds_per_byte = TKI_TIME.softmax_byte};
    return run(team, &job, x, out);
}

static tk_status normalize(tk_context *ctx, bool centers, const tk_view *x, const tk_view *weight,
                           const tk_view *bias, double eps, const tk_view *out) {
    TKI_TEAM(team, ctx);
    const tki_kernels *kernels =
        tki_kernels_for(tki_is_f64(x) || tki_is_f64(weight) || tki_is_f64(out));
    rows_job job = {
        kernels, centers ? kernels->rows->layer_norm : kernels->rows->rms_norm, merge_moments,
        .nanoseconds_per_byte = centers ? TKI_TIME.layer_norm_byte : TKI_TIME.rms_norm_byte,
        .eps = eps};
    if (weight) job.weight = tki_matrix_of(weight);
    if (bias) job.bias = tki_matrix_of(bias);
    return run(team, &job, x, out);
}

tk_status tk_private_layer_norm(tk_context *ctx, const tk_view *x, const tk_view *weight,
                                const tk_view *bias, double eps, const tk_view *out) {
    return normalize(ctx, true, x, weight, bias, eps, out);
}

tk_status tk_private_rms_norm(tk_context *ctx, const tk_view *x, const tk_view *weight, double eps,
                              const tk_view *out) {
    return normalize(ctx, false, x, weight, NULL, eps, out);
}
