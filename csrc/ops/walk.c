/* The N-d walker. */
#include "walk.h"

/* Below this area a tile costs more to set up than to do. */
enum { TINY_TILE = 32 };

/* Few enough elements that their cache lines are still in L1 for the next tile. */
enum { SPARSE_TILE = 768 };

/* Inserts an axis at or after `first`, in the order of the output's strides. */
static void insert_axis(tki_walk *walk, int first, tki_axis axis) {
    int at = walk->rank++;
    for (; at > first && tki_abs(walk->axes[at - 1].strides[0]) > tki_abs(axis.strides[0]); at--)
        walk->axes[at] = walk->axes[at - 1];
    walk->axes[at] = axis;
}

static bool continues(const tki_walk *walk, const tki_axis *inner, const tki_axis *outer) {
    for (int i = 0; i < walk->num_operands; i++)
        if (outer->strides[i] != inner->strides[i] * inner->size) return false;
    return true;
}

static void merge_axes(tki_walk *walk, int first) {
    int kept = first;
    for (int i = first + 1; i < walk->rank; i++) {
        if (continues(walk, &walk->axes[kept], &walk->axes[i]))
            walk->axes[kept].size *= walk->axes[i].size;
        else
            walk->axes[++kept] = walk->axes[i];
    }
    walk->rank = (int)tki_min(walk->rank, kept + 1);
}

/* The axis along which an operand is densest, if that is not the columns: a tile must span both to
 * use whole cache lines. Otherwise the next axis out. Either way, a longer one if the tile is tiny.
 */
static void choose_row_axis(tki_walk *walk) {
    const tki_axis *axes = walk->axes;
    walk->row_axis = 1;
    walk->crosses = walk->sparse = false;
    for (int i = 0; i < walk->num_operands && !walk->crosses; i++) {
        int64_t densest = tki_abs(axes[0].strides[i]);
        for (int axis = 1; axis < walk->rank; axis++) {
            int64_t stride = tki_abs(axes[axis].strides[i]);
            if (stride == 0 || stride >= densest) continue;
            densest = stride;
            walk->row_axis = axis;
            walk->crosses = true;
        }
    }
    for (int axis = 1; axis < walk->rank; axis++)
        if (tki_walk_rows(walk) * axes[0].size < TINY_TILE &&
            axes[axis].size > tki_walk_rows(walk)) {
            walk->row_axis = axis;
            walk->sparse = true;
        }
}

void tki_walk_plan(tki_walk *walk, int num_operands, const tk_view *const *views,
                   bool keep_last_axis) {
    walk->num_operands = num_operands;
    walk->rank = 0;
    walk->elements = 0;
    if (tki_is_empty(views[0])) return;
    walk->elements = 1;
    for (int back = 0; back < views[0]->rank; back++) {
        tki_axis axis = {.size = tki_size_from_end(views[0], back), .step = 1};
        for (int i = 0; i < num_operands; i++)
            axis.strides[i] = tki_stride_from_end(views[i], back);
        if (axis.size > 1 || (keep_last_axis && back == 0)) insert_axis(walk, keep_last_axis, axis);
        walk->elements *= axis.size;
    }
    merge_axes(walk, keep_last_axis);
    while (walk->rank < 2) walk->axes[walk->rank++] = (tki_axis){.size = 1, .step = 1};
    choose_row_axis(walk);
    for (int i = 0; i < num_operands; i++) {
        bool single = walk->axes[0].size == 1;
        walk->first_tile[i] =
            (tki_matrix){views[i]->data, views[i]->type, walk->axes[walk->row_axis].strides[i],
                         single ? tki_type_size(views[i]->type) : walk->axes[0].strides[i]};
    }
}

static int64_t tiles_along(const tki_axis *axis) {
    return axis->step >= axis->size ? 1 : tki_ceil_div(axis->size, axis->step);
}

void tki_walk_cut(tki_walk *walk, int64_t rows, int64_t columns) {
    walk->axes[0].step = tki_min(columns, tki_walk_columns(walk));
    walk->axes[walk->row_axis].step = tki_clamp(rows, 1, tki_walk_rows(walk));
    walk->num_tiles = 1;
    for (int axis = 0; axis < walk->rank; axis++) walk->num_tiles *= tiles_along(&walk->axes[axis]);
}

/* An equal share of `size` for each tile, in whole cache lines of any type, so that none is left
 * with a sliver. */
static int64_t even_step(int64_t size, int64_t most) {
    if (size <= most || most < 64) return tki_min(size, most);
    return tki_round_up(tki_ceil_div(size, tki_ceil_div(size, most & -64)), 64);
}

void tki_walk_cut_area(tki_walk *walk, int64_t elements) {
    if (walk->sparse) elements = tki_min(elements, SPARSE_TILE);
    if (walk->elements <= elements) {
        tki_walk_cut(walk, tki_walk_rows(walk), tki_walk_columns(walk));
        return;
    }
    int64_t side = 64;
    while (walk->crosses && 4 * side * side <= elements) side *= 2;
    int64_t least_rows = walk->crosses ? tki_min(tki_walk_rows(walk), side) : 1;
    int64_t columns = even_step(tki_walk_columns(walk), elements / least_rows);
    tki_walk_cut(walk, even_step(tki_walk_rows(walk), elements / columns), columns);
}

typedef struct {
    const tki_walk *walk;
    int64_t num_tasks;
    tki_tile_task *task;
    void *job;
} walk_job;

static void run_tiles(void *argument, int64_t task, tki_arena scratch) {
    const walk_job *job = argument;
    const tki_walk *walk = job->walk;
    const tki_axis *axes = walk->axes, *rows = &axes[walk->row_axis];
    int64_t position[TK_MAX_RANK + 2];
    const tki_range tiles = tki_part(walk->num_tiles, job->num_tasks, task);
    tki_tile tile = {.number = tiles.first};
    int64_t rest = tile.number;
    for (int axis = 0; axis < walk->rank; axis++) {
        position[axis] = rest ? rest % tiles_along(&axes[axis]) * axes[axis].step : 0;
        if (rest) rest /= tiles_along(&axes[axis]);
    }
    for (; tile.number < tiles.end; tile.number++) {
        for (int i = 0; i < walk->num_operands; i++) {
            tile.operands[i] = walk->first_tile[i];
            for (int axis = 0; axis < walk->rank; axis++)
                tile.operands[i].data += position[axis] * axes[axis].strides[i];
        }
        tile.first_column = position[0];
        tile.columns = tki_min(axes[0].step, axes[0].size - position[0]);
        tile.rows = tki_min(rows->step, rows->size - position[walk->row_axis]);
        job->task(job->job, &tile, scratch);
        for (int axis = 0; axis < walk->rank; axis++) {
            position[axis] += axes[axis].step;
            if (position[axis] < axes[axis].size) break;
            position[axis] = 0;
        }
    }
}

void tki_walk_run(tki_team *team, tki_workers workers, const tki_walk *walk, tki_tile_task *task,
                  void *job) {
    if (walk->num_tiles == 1) {
        tki_tile tile = {tki_walk_rows(walk), tki_walk_columns(walk)};
        for (int i = 0; i < walk->num_operands; i++) tile.operands[i] = walk->first_tile[i];
        task(job, &tile, tki_callers_scratch(workers));
        return;
    }
    int64_t num_tasks = tki_tasks_for(workers.threads, walk->num_tiles);
    walk_job tiles = {walk, num_tasks, task, job};
    tki_run_pass(team, workers, num_tasks, run_tiles, &tiles);
}
