/* Weight matrices for the multiply kernel, and their gradient. */
#include "weights.h"

/* These bound the chunks of a gradient, and so decide bits. */
enum { TERMS_PER_SUM = 256, FREE_PADDING_BYTES = 1 << 20 };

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
    tki_partial_sums_plan(
        &s->parts, kernels, tki_dense(out->data, out->type, s->columns), s->count * s->depth,
        s->columns, row_width(kernels, s->count, s->depth, s->columns),
        tki_min(most_chunks, terms / TERMS_PER_SUM / tki_max(s->count, 1)), total);
}

void tki_weight_sums_clear(const tki_weight_sums *s, int64_t chunk, int64_t first, int64_t end) {
    memset(tki_weight_sum_at(s, chunk, first).data, 0,
           (end - first) * s->depth * s->parts.width * s->kernels->size);
}

void tki_weight_sums_add(const tki_weight_sums *s, int64_t chunk, int64_t index, int64_t count,
                         int64_t rows, tki_rows x, tki_rows grad) {
    s->kernels->gemm->multiply(&(tki_product){
        .rows = count * s->depth,
        .columns = s->parts.width,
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
