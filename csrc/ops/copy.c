/* Transposing, broadcasting and converting: all are one copy between two views of a shape. */
#include "walk.h"

enum { MIN_TILE_BYTES = 16 << 10, MAX_TILE_BYTES = 256 << 10, TILES_PER_THREAD = 8 };

/* A run this short is moved as one element, which frees an axis for the tile. */
enum { SHORT_RUN_BYTES = 2048 };

typedef struct {
    const tki_kernels *kernels;
    int64_t element_size; /* 0 to convert between the operands' types */
} copy_job;

static void copy_tile(void *argument, const tki_tile *tile, tki_arena scratch) {
    const copy_job *job = argument;
    const tki_matrix *to = &tile->operands[0], *from = &tile->operands[1];
    (void)scratch;
    if (job->element_size)
        job->kernels->copy(tile->rows, tile->columns, job->element_size, from, to);
    else
        tki_move_matrix(job->kernels, tile->rows, tile->columns, *from, *to);
}

static void run(tki_team *team, copy_job *job, tki_walk *walk, int64_t size) {
    if (walk->elements == 0) return;
    double nanoseconds = (double)walk->elements * (double)size *
                         (walk->crosses ? TKI_TIME.transposed_byte : TKI_TIME.copied_byte);
    int threads = tki_threads_for(team, nanoseconds);
    int64_t share = threads == 1 ? walk->elements : walk->elements / threads / TILES_PER_THREAD;
    tki_walk_cut_area(walk,
                      tki_clamp(share, tki_max(MIN_TILE_BYTES / size, 128), MAX_TILE_BYTES / size));
    tki_walk_run(team, tki_without_scratch(threads), walk, copy_tile, job);
}

/* Operand `operand` of the walk, without its innermost axis. */
static void outer_view(tk_view *view, const tki_walk *walk, int operand) {
    view->data = walk->first_tile[operand].data;
    view->type = TK_F32;
    view->rank = walk->rank - 1;
    for (int axis = 0; axis < view->rank; axis++) {
        view->shape[axis] = walk->axes[view->rank - axis].size;
        view->strides[axis] = walk->axes[view->rank - axis].strides[operand];
    }
}

static void copy(tki_team *team, int64_t element_size, const tk_view *x, const tk_view *out) {
    if (element_size == 0) return;
    const int64_t rows = tki_size_from_end(out, 1), columns = tki_size_from_end(out, 0);
    if (out->rank <= 2 && (double)rows * (double)columns * (double)element_size <= MIN_TILE_BYTES) {
        const tki_matrix from = {x->data, x->type, tki_stride_from_end(x, 1),
                                 tki_stride_from_end(x, 0)};
        const tki_matrix to = {out->data, out->type, tki_stride_from_end(out, 1),
                               tki_stride_from_end(out, 0)};
        if (!tki_is_empty(out))
            tki_kernels_for(false)->copy(rows, columns, element_size, &from, &to);
        return;
    }
    tki_walk walk;
    tki_walk_plan(&walk, 2, (const tk_view *[]){out, x}, false);
    const tki_axis *inner = &walk.axes[0];
    if (walk.rank > 2 && inner->strides[0] == element_size && inner->strides[1] == element_size &&
        inner->size * element_size <= SHORT_RUN_BYTES) {
        tk_view to, from;
        outer_view(&to, &walk, 0);
        outer_view(&from, &walk, 1);
        element_size *= inner->size;
        tki_walk_plan(&walk, 2, (const tk_view *[]){&to, &from}, false);
    }
    run(team, &(copy_job){tki_kernels_for(false), element_size}, &walk, element_size);
}

void tki_convert(tki_team *team, const tk_view *x, const tk_view *out) {
    if (x->type == out->type) {
        copy(team, tki_type_size(x->type), x, out);
        return;
    }
    copy_job job = {tki_kernels_for(tki_is_f64(x) || tki_is_f64(out)), 0};
    tki_walk walk;
    tki_walk_plan(&walk, 2, (const tk_view *[]){out, x}, false);
    run(team, &job, &walk, job.kernels->size);
}

void tk_private_copy(tk_context *ctx, int64_t element_size, const tk_view *x, const tk_view *out) {
    TKI_TEAM(team, ctx);
    copy(team, element_size, x, out);
}

void tk_private_convert(tk_context *ctx, const tk_view *x, const tk_view *out) {
    TKI_TEAM(team, ctx);
    tki_convert(team, x, out);
}
