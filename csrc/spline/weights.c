/* Weight matrices for the multiply kernel, and their gradient. */
#include "weights.h"

enum { MAX_CHUNKS = 64, SUMS_BYTES = 8 << 20, TERMS_PER_SUM = 256, FINISH_BYTES = 16 << 10 };

enum { FREE_PADDING_BYTES = 1 << 20 };

static int64_t row_width(const tki_kernels *kernels, int64_t count, int64_t depth,
                         int64_t columns) {
    const int64_t width = tki_padded(kernels, columns);
    const double padding = (double)count * (double)depth * (double)(width - columns);
    return padding * kernels->size <= FREE_PADDING_BYTES ? width : columns;
}

void tki_weights_plan(tki_weights *w, const tki_kernels *kernels, const tk_view *view,
                      bool transposed, tki_weight_layout layout, int64_t *total) {
    const int backs[] = {2, transposed ? 0 : 1, transposed ? 1 : 0};
    w->kernels = kernels;
    w->source.data = w->data = view->data;
    w->source.type = view->type;
    w->source.rank = 3;
    for (int axis = 0; axis < 3; axis++) {
        w->source.shape[axis] = tki_size_from_end(view, backs[axis]);
        w->source.strides[axis] = tki_stride_from_end(view, backs[axis]);
    }
    w->count = w->source.shape[0];
    w->depth = w->source.shape[1];
    w->columns = w->source.shape[2];
    /* Side by side, padding would widen a product with every node. */
    const bool stacks = layout != TKI_SIDE_BY_SIDE;
    w->width = stacks ? row_width(kernels, w->count, w->depth, w->columns) : w->columns;
    /* Slots read the weights again for every few nodes, so those are worth an aligned copy. */
    if (layout == TKI_STACKED && tki_padded(kernels, w->columns) == w->columns &&
        tki_is_ready(kernels, tki_matrix_of(&w->source))) {
        w->offset = -1;
        w->matrix_stride = w->source.strides[0] / kernels->size;
        w->row_stride = w->source.strides[1] / kernels->size;
        return;
    }
    w->offset = tki_reserve(total, w->count * w->depth, w->width * kernels->size);
    tki_reserve(total, kernels->lanes, kernels->size);
    w->matrix_stride = stacks ? w->depth * w->width : w->width;
    w->row_stride = stacks ? w->width : w->count * w->width;
}

void tki_weights_fill(tki_weights *w, tki_team *team, char *scratch) {
    if (w->offset < 0) return;
    const int64_t size = w->kernels->size;
    w->data = scratch + w->offset;
    const int64_t bytes = w->count * w->depth * w->width * size;
    if (w->width > w->columns) memset(w->data, 0, bytes);
    memset(w->data + bytes, 0, w->kernels->lanes * size);
    tk_view copy = {w->data,
                    w->kernels->type,
                    3,
                    {w->count, w->depth, w->columns},
                    {w->matrix_stride * size, w->row_stride * size, size}};
    tki_convert(team, &w->source, &copy);
}

tki_product tki_weights_product(const tki_weights *w, int64_t index, int64_t rows, tki_rows a,
                                tki_rows c) {
    return (tki_product){
        .rows = rows,
        .columns = w->width,
        .depth = w->depth,
        .a = a.data,
        .a_row_stride = a.stride,
        .a_depth_stride = 1,
        .b = w->data + index * w->matrix_stride * w->kernels->size,
        .b_type = w->kernels->type,
        .b_panel_stride = w->kernels->gemm->tile_columns,
        .b_depth_stride = w->row_stride,
        .c = c,
        .epilogue = {.alpha = 1, .beta = 1},
    };
}

void tki_weight_sums_plan(tki_weight_sums *s, const tki_kernels *kernels, const tk_view *out,
                          int64_t terms, int64_t most_chunks, int64_t *total) {
    *s = (tki_weight_sums){kernels, out->shape[0], out->shape[1], out->shape[2]};
    s->width = row_width(kernels, s->count, s->depth, s->columns);
    s->out = tki_dense(out->data, out->type, s->columns);
    int64_t bytes = 0;
    tki_reserve(&bytes, s->count * s->depth, s->width * kernels->size);
    s->chunks = tki_min(tki_max(SUMS_BYTES / tki_max(bytes, 1), 2),
                        terms / TERMS_PER_SUM / tki_max(s->count, 1));
    s->chunks = tki_clamp(s->chunks, 1, tki_min(most_chunks, MAX_CHUNKS));
    const bool in_place = s->chunks == 1 && s->width == s->columns && out->type == kernels->type;
    s->offset = in_place && bytes > 0 ? -1 : tki_reserve(total, s->chunks, bytes);
}

static tki_rows sum_at(const tki_weight_sums *s, int64_t chunk, int64_t row) {
    row += chunk * s->count * s->depth;
    return (tki_rows){s->data + row * s->width * s->kernels->size, s->width};
}

void tki_weight_sums_clear(const tki_weight_sums *s, int64_t chunk, int64_t first, int64_t end) {
    memset(tki_weight_sum_at(s, chunk, first).data, 0,
           (end - first) * s->depth * s->width * s->kernels->size);
}

void tki_weight_sums_add(const tki_weight_sums *s, int64_t chunk, int64_t index, int64_t count,
                         int64_t rows, tki_rows x, tki_rows grad) {
    s->kernels->gemm->multiply(&(tki_product){
        .rows = count * s->depth,
        .columns = s->width,
        .depth = rows,
        .a = x.data,
        .a_row_stride = 1,
        .a_depth_stride = x.stride,
        .b = grad.data,
        .b_type = s->kernels->type,
        .b_panel_stride = s->kernels->gemm->tile_columns,
        .b_depth_stride = grad.stride,
        .c = tki_weight_sum_at(s, chunk, index),
        .epilogue = {.alpha = 1, .beta = 1},
    });
}

static int64_t rows_per_task(const tki_weight_sums *s) {
    return tki_max(FINISH_BYTES / (s->width * s->kernels->size), 1);
}

static void finish_rows(void *job, int64_t task, int worker) {
    const tki_weight_sums *s = job;
    const int64_t top = task * rows_per_task(s);
    const int64_t rows = tki_min(rows_per_task(s), s->count * s->depth - top);
    const tki_rows first = sum_at(s, 0, top);
    (void)worker;
    for (int64_t chunk = 1; chunk < s->chunks; chunk++)
        s->kernels->pointwise->combine(
            &(tki_pointwise){1, rows * s->width, first, first, sum_at(s, chunk, top), 1, 1},
            TK_ADD);
    tki_move_matrix(s->kernels, rows, s->columns, tki_dense(first.data, s->kernels->type, s->width),
                   tki_at(s->out, top, 0));
}

void tki_weight_sums_finish(tki_weight_sums *s, tki_team *team) {
    if (s->columns == 0 || s->offset < 0) return;
    const int64_t rows = s->count * s->depth;
    int threads = tki_threads_for(team, 0.2 * (double)(rows * s->width * s->chunks));
    tki_parallel_for(team, threads, tki_ceil_div(rows, rows_per_task(s)), finish_rows, s);
}
