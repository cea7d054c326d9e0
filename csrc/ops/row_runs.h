/* The rows of some views of one shape, numbered in the order of that shape and not of memory, as a
 * sum over them needs. A run is as many of them as are evenly spaced in every view. */
#pragma once

#include "view.h"

static inline int64_t tki_count_rows(const tk_view *view) {
    int64_t rows = 1;
    for (int back = 1; back < view->rank; back++) rows *= tki_size_from_end(view, back);
    return rows;
}

/* The offset of one of the rows of `whole`, in a view whose rows broadcast to those. The view has
 * `axes_after` of its own after them. */
static inline int64_t tki_offset_of_row(const tk_view *view, int axes_after, const tk_view *whole,
                                        int64_t row) {
    int64_t offset = 0;
    for (int back = 1; row > 0; row /= tki_size_from_end(whole, back++))
        offset +=
            row % tki_size_from_end(whole, back) * tki_stride_from_end(view, back - 1 + axes_after);
    return offset;
}

/* The innermost axis of rows that has more than one. */
static inline int tki_row_axis(const tk_view *view) {
    int back = 1;
    while (back < view->rank && tki_size_from_end(view, back) == 1) back++;
    return back;
}

/* Runs start at the multiples of this. The shortest of several views' serves them all. */
static inline int64_t tki_run_length(const tk_view *view) {
    const int64_t stride = tki_stride_from_end(view, tki_row_axis(view));
    int64_t rows = 1;
    for (int back = 1; back < view->rank; rows *= tki_size_from_end(view, back++))
        if (tki_size_from_end(view, back) > 1 && tki_stride_from_end(view, back) != rows * stride)
            break;
    return rows;
}

/* The rest of a run, from `row` on. */
static inline tki_matrix tki_run_at(const tk_view *view, int64_t row) {
    tki_matrix run = tki_matrix_of(view);
    run.data += tki_offset_of_row(view, 1, view, row);
    run.row_stride = tki_stride_from_end(view, tki_row_axis(view));
    return run;
}
