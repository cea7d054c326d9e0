/* Quantising and dequantising. The kernels work on units, so blocks take the place of a panel's
 * columns, as many at a time, in the order in which they lie. */
#include "quantize.h"

#include <stdatomic.h>

#include "../ops/walk.h"

#define DESCRIBE(name, number, weights, bytes, scale, lowest, highest)                             \
    [number] = {#name, weights, bytes, scale * (lowest), scale * (highest)},
static const tki_format FORMATS[TKI_NUM_FORMATS] = {TKI_EACH_FORMAT(DESCRIBE)};

const tki_format *tk_private_format(tk_format format) {
    return format != TK_UNQUANTIZED && (unsigned)format < TKI_NUM_FORMATS ? &FORMATS[format] : NULL;
}

enum { CHECKED_TILE = 1024 };

typedef struct {
    float lowest, highest;
    atomic_bool failed;
} range_job;

static void check_tile(void *argument, const tki_tile *tile, tki_arena scratch) {
    range_job *job = argument;
    const float lowest = job->lowest, highest = job->highest;
    float buffer[CHECKED_TILE];
    const tki_rows x = tki_stage(tki_kernels_for(false), tile->rows, tile->columns,
                                 tile->operands[0], (char *)buffer);
    int outside = 0;
    (void)scratch;
    for (int64_t row = 0; row < tile->rows; row++) {
        const float *values = (const float *)x.data + row * x.stride;
        for (int64_t i = 0; i < tile->columns; i++)
            outside |= !(values[i] >= lowest) | !(values[i] <= highest);
    }
    if (outside) atomic_store(&job->failed, true);
}

bool tki_format_holds(tki_team *team, tk_format format, const tk_view *x) {
    range_job job = {tk_private_format(format)->lowest, tk_private_format(format)->highest};
    tki_walk walk;
    tki_walk_plan(&walk, 1, &x, false);
    if (walk.elements == 0) return true;
    const int64_t columns = tki_min(tki_walk_columns(&walk), CHECKED_TILE);
    tki_walk_cut(&walk, CHECKED_TILE / columns, columns);
    const int threads = tki_threads_for(team, TKI_TIME.checked_value * (double)walk.elements);
    tki_walk_run(team, tki_without_scratch(threads), &walk, check_tile, &job);
    return !atomic_load(&job.failed);
}

typedef struct {
    const tki_kernels *kernels;
    const tki_format *format;
    const tki_format_loops *loops;
    bool quantizes;
    tki_matrix floats, blocks;
    int64_t blocks_in_row, num_blocks, width, num_units, num_tasks;
} convert_job;

/* A unit's blocks, and their values with a row for each block and with a column for each. */
typedef struct {
    char *blocks, *unit;
    tki_matrix by_row, by_column;
} buffers;

static buffers take_buffers(tki_arena *arena, const convert_job *job) {
    const int64_t width = job->width, weights = job->format->weights;
    buffers taken = {tki_take(arena, width, job->format->bytes)};
    taken.unit = tki_take(arena, width, job->format->bytes);
    taken.by_row = tki_dense(tki_take(arena, width * weights, sizeof(float)), TK_F32, weights);
    taken.by_column = tki_dense(tki_take(arena, width * weights, sizeof(float)), TK_F32, width);
    return taken;
}

/* Moves the values or the bytes of `count` blocks, a row's worth at a time. */
static void exchange(const convert_job *job, const buffers *b, int64_t first, int64_t count,
                     bool floats, bool loads) {
    const int64_t weights = job->format->weights, bytes = job->format->bytes;
    for (int64_t done = 0, run; done < count; done += run) {
        const int64_t row = (first + done) / job->blocks_in_row,
                      block = (first + done) % job->blocks_in_row;
        run = tki_min(count - done, job->blocks_in_row - block);
        if (floats) {
            const tki_matrix outer = tki_at(job->floats, row, block * weights),
                             inner = tki_at(b->by_row, done, 0);
            tki_move_matrix(job->kernels, 1, run * weights, loads ? outer : inner,
                            loads ? inner : outer);
        } else {
            char *outer = job->blocks.data + row * job->blocks.row_stride + block * bytes;
            char *inner = b->blocks + done * bytes;
            memcpy(loads ? inner : outer, loads ? outer : inner, run * bytes);
        }
    }
}

static void convert_units(void *argument, int64_t task, tki_arena scratch) {
    const convert_job *job = argument;
    const tki_format *format = job->format;
    const int64_t weights = format->weights, lanes = job->kernels->lanes;
    const buffers b = take_buffers(&scratch, job);
    TKI_FOR (unit, tki_part(job->num_units, job->num_tasks, task)) {
        const int64_t first = unit * job->width,
                      count = tki_min(job->width, job->num_blocks - first);
        exchange(job, &b, first, count, job->quantizes, true);
        if (job->quantizes) {
            if (count < job->width) memset(b.by_column.data, 0, weights * b.by_column.row_stride);
            tki_move_matrix(job->kernels, weights, count, tki_transposed(b.by_row), b.by_column);
            job->loops->quantize((const float *)b.by_column.data, b.unit);
            job->loops->deinterleave(count, b.unit, b.blocks, format->bytes);
        } else {
            job->loops->interleave(count, b.blocks, format->bytes, b.unit);
            for (int v = 0; v * lanes < count; v++)
                job->loops->widen(b.unit, v, 0, weights,
                                  tki_rows_of(job->kernels, tki_at(b.by_column, 0, v * lanes)));
            tki_move_matrix(job->kernels, count, weights, tki_transposed(b.by_column), b.by_row);
        }
        exchange(job, &b, first, count, !job->quantizes, false);
    }
}

static tk_status convert(tki_team *team, tk_format format, bool quantizes, const tk_view *floats,
                         const tk_view *blocks) {
    if (tki_is_empty(floats)) return TK_OK;
    const tki_kernels *kernels = tki_kernels_for(false);
    convert_job job = {kernels,   tk_private_format(format), &kernels->formats->formats[format],
                       quantizes, tki_matrix_of(floats),     tki_matrix_of(blocks)};
    job.blocks_in_row = floats->shape[1] / job.format->weights;
    job.num_blocks = floats->shape[0] * job.blocks_in_row;
    job.width = TKI_PANEL_VECTORS * job.kernels->lanes;
    job.num_units = tki_ceil_div(job.num_blocks, job.width);
    const double per_weight = quantizes ? TKI_TIME.quantized_weight : TKI_TIME.dequantized_weight;
    const int threads =
        tki_threads_for(team, (double)job.num_blocks * job.format->weights * per_weight);
    job.num_tasks = tki_tasks_for(threads, job.num_units);
    tki_arena sizing = {0};
    take_buffers(&sizing, &job);
    tki_workers workers;
    if (!tki_acquire_workers(&workers, threads, sizing.used)) return TK_ERR_MEMORY;
    tki_run_pass(team, workers, job.num_tasks, convert_units, &job);
    tki_release_workers(workers);
    return TK_OK;
}

tk_status tk_private_quantize(tk_context *ctx, tk_format format, const tk_view *x,
                              const tk_view *blocks) {
    TKI_TEAM(team, ctx);
    return tki_format_holds(team, format, x) ? convert(team, format, true, x, blocks)
                                             : TK_ERR_ARGUMENT;
}

tk_status tk_private_dequantize(tk_context *ctx, tk_format format, const tk_view *blocks,
                                const tk_view *out) {
    TKI_TEAM(team, ctx);
    return convert(team, format, false, out, blocks);
}
