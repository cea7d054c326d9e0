/* The N-d walker behind every pointwise, row and layout operation. It reduces broadcast operands
 * to as few axes as it can, picks two of them, and cuts those into tiles. */
#pragma once

#include "operation.h"

enum { TKI_MAX_OPERANDS = 4 };

typedef struct {
    int64_t size, step; /* a tile covers `step` of the `size` */
    int64_t strides[TKI_MAX_OPERANDS];
} tki_axis;

typedef struct {
    int num_operands, rank;
    int row_axis; /* axis 0 gives the columns */
    bool crosses; /* an input runs along the rows, and the output along the columns */
    bool sparse;  /* neighbouring tiles share their cache lines */
    int64_t elements, num_tiles; /* the second is set by tki_walk_cut */
    tki_matrix first_tile[TKI_MAX_OPERANDS];
    tki_axis axes[TK_MAX_RANK + 2]; /* innermost first */
} tki_walk;

typedef struct {
    int64_t rows, columns;
    int64_t number, first_column; /* tiles are numbered along the columns first */
    tki_matrix operands[TKI_MAX_OPERANDS];
} tki_tile;

typedef void tki_tile_task(void *job, const tki_tile *tile, tki_arena scratch);

/* views[0] is the output, and gives the shape. With `keep_last_axis`, that axis is the columns. */
void tki_walk_plan(tki_walk *walk, int num_operands, const tk_view *const *views,
                   bool keep_last_axis);

static inline int64_t tki_walk_rows(const tki_walk *walk) {
    return walk->axes[walk->row_axis].size;
}
static inline int64_t tki_walk_columns(const tki_walk *walk) { return walk->axes[0].size; }

/* Sets the largest tile, by its sides or by its area. The walk has elements. */
void tki_walk_cut(tki_walk *walk, int64_t rows, int64_t columns);
void tki_walk_cut_area(tki_walk *walk, int64_t elements);

void tki_walk_run(tki_team *team, tki_workers workers, const tki_walk *walk, tki_tile_task *task,
                  void *job);

/* Places `first` up to `end` of the last axis. */
static inline void tki_slice_columns(tk_view *slice, const tk_view *view, int64_t first,
                                     int64_t end) {
    slice->data = view->data + first * view->strides[view->rank - 1];
    slice->type = view->type;
    slice->rank = view->rank;
    for (int axis = 0; axis < view->rank; axis++)
        slice->shape[axis] = view->shape[axis], slice->strides[axis] = view->strides[axis];
    slice->shape[view->rank - 1] = end - first;
}
