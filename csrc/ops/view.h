/* N-d views, which are the operands of every operation.
 *
 * The operations, named tk_private_*, are called by the Python extension and by the public C API.
 * Their headers are not shipped, and carry no promise.
 *
 * Each of those two callers checks the arguments in its own terms, so here they are trusted: shapes
 * agree, float arrays are aligned, enum values are known, and an output overlaps nothing (or, for
 * pointwise and row operations, is exactly an input). What only the data can tell is checked here,
 * once for both: pseudo-coordinates and indices. Nothing is written unless the result is TK_OK. */
#pragma once

#include "../targets/dispatch.h"

typedef struct {
    char *data;
    tk_dtype type;
    int rank;
    int64_t shape[TK_MAX_RANK];
    int64_t strides[TK_MAX_RANK]; /* in bytes, of any sign */
} tk_view;

static inline bool tki_is_f64(const tk_view *view) { return view && view->type == TK_F64; }

static inline const tki_kernels *tki_kernels_for(bool f64) {
    return f64 ? tki_current_isa()->f64 : tki_current_isa()->f32;
}

/* Some of the views may be NULL. */
static inline const tki_kernels *tki_kernels_for_views(const tk_view *const *views, size_t count) {
    bool f64 = false;
    for (size_t i = 0; i < count; i++) f64 |= tki_is_f64(views[i]);
    return tki_kernels_for(f64);
}

/* Whether there is nothing to write. The other sizes may be huge, and must not be looped over. */
static inline bool tki_is_empty(const tk_view *view) {
    for (int axis = 0; view && axis < view->rank; axis++)
        if (view->shape[axis] == 0) return true;
    return !view;
}

/* The size and stride of the axis `back` places from the end, by the rules of broadcasting. */
static inline int64_t tki_size_from_end(const tk_view *view, int back) {
    return back < view->rank ? view->shape[view->rank - 1 - back] : 1;
}

static inline int64_t tki_stride_from_end(const tk_view *view, int back) {
    return tki_size_from_end(view, back) == 1 ? 0 : view->strides[view->rank - 1 - back];
}

/* The last two axes. A single column counts as contiguous, whatever its stride says. */
static inline tki_matrix tki_matrix_of(const tk_view *view) {
    bool single = tki_size_from_end(view, 0) == 1;
    return (tki_matrix){view->data, view->type, tki_stride_from_end(view, 1),
                        single ? tki_type_size(view->type) : tki_stride_from_end(view, 0)};
}

static inline void tki_view_of(tk_view *view, tki_matrix m, int64_t rows, int64_t columns) {
    view->data = m.data;
    view->type = m.type;
    view->rank = 2;
    view->shape[0] = rows, view->strides[0] = m.row_stride;
    view->shape[1] = columns, view->strides[1] = m.column_stride;
}
