/* Quantised matrices: into panels from blocks or from floats, and back out of them. */
#include "prepacked.h"
#include "quantize.h"

void tki_widen_quantized(const tk_prepacked *b, int64_t top, int64_t left, int64_t depth,
                         int64_t columns, tki_matrix to) {
    const tki_kernels *kernels = b->isa->f32;
    const tki_format *format = tki_format_of(b->isa, b->format);
    for (int64_t column = 0, count; column < columns; column += count) {
        const int64_t within = (left + column) % b->panel_columns;
        const char *panel = tki_quantized_panel(b, left + column - within);
        const int vector = (int)within / kernels->lanes, lane = (int)within % kernels->lanes;
        count = tki_min(kernels->lanes - lane, columns - column);
        if (count == kernels->lanes && tki_is_ready(kernels, to)) {
            format->widen(panel, vector, top, depth, tki_rows_of(kernels, tki_at(to, 0, column)));
            continue;
        }
        float relay[TKI_SPAN * TKI_MAX_PANEL_COLUMNS / TKI_PANEL_VECTORS];
        for (int64_t row = 0; row < depth; row += TKI_SPAN) {
            const int64_t rows = tki_min(TKI_SPAN, depth - row);
            format->widen(panel, vector, top + row, rows, (tki_rows){relay, kernels->lanes});
            tki_move_matrix(kernels, rows, count, tki_dense(relay + lane, TK_F32, kernels->lanes),
                           tki_at(to, row, column));
        }
    }
}

typedef enum { FROM_BLOCKS, TO_BLOCKS, FROM_FLOATS } direction;

typedef struct {
    const tk_prepacked *b;
    direction direction;
    tki_matrix plain; /* n rows of blocks, or k x n floats */
    int64_t units_in_panel, num_units, num_tasks;
    char *scratch;
} panel_job;

static void move_units(void *argument, int64_t task, int worker) {
    const panel_job *job = argument;
    const tk_prepacked *b = job->b;
    const tki_format *format = tki_format_of(b->isa, b->format);
    const int64_t width = b->panel_columns, stride = job->plain.row_stride;
    const int64_t end = tki_part_start(job->num_units, job->num_tasks, task + 1);
    for (int64_t index = tki_part_start(job->num_units, job->num_tasks, task); index < end;
         index++) {
        const int64_t left = index / job->units_in_panel * width,
                      block = index % job->units_in_panel;
        const int64_t count = tki_min(width, b->n - left), top = block * format->weights;
        char *unit = b->panels + index * format->bytes * width;
        if (job->direction == FROM_FLOATS) {
            const int64_t depth = tki_min(format->weights, b->k - top);
            float *x = (float *)job->scratch + worker * format->weights * width;
            if (count < width || depth < format->weights)
                memset(x, 0, format->weights * width * sizeof *x);
            tki_move_matrix(b->isa->f32, depth, count, tki_at(job->plain, top, left),
                           tki_dense(x, TK_F32, width));
            format->quantize(x, unit);
            continue;
        }
        char *blocks = job->plain.data + left * stride + block * format->bytes;
        if (job->direction == FROM_BLOCKS)
            format->interleave(count, blocks, stride, unit);
        else
            format->deinterleave(count, unit, blocks, stride);
    }
}

static tk_status move_panels(tki_team *team, const tk_prepacked *b, direction way,
                             const tk_view *plain) {
    const tki_format *format = tki_format_of(b->isa, b->format);
    panel_job job = {b, way, tki_matrix_of(plain), b->column_bytes / format->bytes};
    job.num_units = job.units_in_panel * (b->padded_n / b->panel_columns);
    const int threads =
        tki_threads_for(team, (double)b->k * (double)b->n * (way == FROM_FLOATS ? 1 : 0.2));
    job.num_tasks = tki_tasks_for(threads, job.num_units);
    if (way == FROM_FLOATS) {
        job.scratch =
            tki_scratch_acquire(threads * format->weights * b->panel_columns * sizeof(float));
        if (!job.scratch) return TK_ERR_MEMORY;
    }
    tki_parallel_for(team, threads, job.num_tasks, move_units, &job);
    tki_scratch_release(job.scratch);
    return TK_OK;
}

static tk_status prepack(tki_team *team, tk_format format, tk_compute compute, int64_t k, int64_t n,
                         direction way, const tk_view *plain, tk_prepacked **packed) {
    tk_prepacked *made =
        tki_new_prepacked((tk_prepacked){tki_current_isa(), TK_F32, format, compute, k, n});
    if (!made) return TK_ERR_MEMORY;
    /* After the allocation, which refuses a matrix that is too large without reading it. */
    tk_status status = way == FROM_FLOATS && !tki_format_holds(team, format, plain)
                           ? TK_ERR_ARGUMENT
                           : move_panels(team, made, way, plain);
    if (status == TK_OK)
        *packed = made;
    else
        tk_prepacked_destroy(made);
    return status;
}

tk_status tk_private_prepack_blocks(tk_context *ctx, tk_format format, tk_compute compute,
                                    int64_t k, const tk_view *blocks, tk_prepacked **packed) {
    TKI_TEAM(team, ctx);
    return prepack(team, format, compute, k, blocks->shape[0], FROM_BLOCKS, blocks, packed);
}

tk_status tk_private_prepack_quantized(tk_context *ctx, tk_format format, tk_compute compute,
                                       const tk_view *b, tk_prepacked **packed) {
    TKI_TEAM(team, ctx);
    return prepack(team, format, compute, b->shape[0], b->shape[1], FROM_FLOATS, b, packed);
}

void tk_private_unprepack_blocks(tk_context *ctx, const tk_prepacked *packed,
                                 const tk_view *blocks) {
    TKI_TEAM(team, ctx);
    move_panels(team, packed, TO_BLOCKS, blocks);
}
