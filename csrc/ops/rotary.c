/* Rotary position embedding: a pointwise operation whose elements are pairs. */
#include "walk.h"

enum { TILE_PAIRS = 2048 };
enum { OUT, X, COS, SIN, OPERANDS };
enum { BUFFER_TILES = 4 }; /* two of x, which the result replaces, then cos and sin */

typedef struct {
    const tki_kernels *kernels;
    bool interleaved;
    int64_t pairs, column_strides[OPERANDS];
} rotary_job;

/* The first or second members of a tile's pairs, or both if they are interleaved. */
static tki_matrix members(const rotary_job *job, const tki_tile *tile, int operand, int side) {
    tki_matrix m = tile->operands[operand];
    m.column_stride = job->column_strides[operand];
    return tki_at(m, 0, job->interleaved ? tile->first_column : side * job->pairs);
}

static void rotate_tile(void *argument, const tki_tile *tile, tki_arena scratch) {
    const rotary_job *job = argument;
    const tki_kernels *kernels = job->kernels;
    const int sides = job->interleaved ? 1 : 2;
    const int64_t rows = tile->rows, width = job->interleaved ? 2 * tile->columns : tile->columns;
    char *buffers[BUFFER_TILES];
    for (int i = 0; i < BUFFER_TILES; i++)
        buffers[i] = tki_take(&scratch, TILE_PAIRS, kernels->size);

    tki_rotation rotation = {rows, tile->columns, job->interleaved};
    rotation.cos = tki_stage(kernels, rows, tile->columns, tile->operands[COS], buffers[COS]);
    rotation.sin = tki_stage(kernels, rows, tile->columns, tile->operands[SIN], buffers[SIN]);
    for (int side = 0; side < sides; side++) {
        const tki_matrix staged = tki_dense(buffers[side], kernels->type, width);
        const tki_matrix x = members(job, tile, X, side), out = members(job, tile, OUT, side);
        if (!tki_is_ready(kernels, x)) tki_move_matrix(kernels, rows, width, x, staged);
        rotation.x[side] = tki_rows_of(kernels, tki_is_ready(kernels, x) ? x : staged);
        rotation.out[side] = tki_rows_of(kernels, tki_is_ready(kernels, out) ? out : staged);
    }
    kernels->rows->rotate(&rotation);
    for (int side = 0; side < sides && rotation.out[side].data == buffers[side]; side++)
        tki_move_matrix(kernels, rows, width, tki_dense(buffers[side], kernels->type, width),
                        members(job, tile, OUT, side));
}

static void copy_the_rest(tki_team *team, const tk_view *x, const tk_view *out, int64_t first) {
    if (first == tki_size_from_end(x, 0) || x->data == out->data) return;
    tk_view from, to;
    tki_slice_columns(&from, x, first, tki_size_from_end(x, 0));
    tki_slice_columns(&to, out, first, tki_size_from_end(x, 0));
    tki_convert(team, &from, &to);
}

static tk_status rotate_pairs(tki_team *team, rotary_job *job, const tk_view *const *views) {
    tki_walk walk;
    tki_walk_plan(&walk, OPERANDS, views, true);
    bool stages = false;
    for (int i = 0; i < OPERANDS; i++) {
        tki_matrix m = walk.first_tile[i];
        if (i == OUT || i == X) m.column_stride = job->column_strides[i];
        stages |= !tki_is_ready(job->kernels, m);
    }
    tki_walk_cut_area(&walk, TILE_PAIRS);
    const int threads =
        tki_threads_for(team, (double)walk.elements * job->kernels->size * TKI_TIME.rotary_byte);
    const int64_t bytes = stages ? BUFFER_TILES * TILE_PAIRS * job->kernels->size : 0;
    tki_workers workers;
    if (!tki_acquire_workers(&workers, threads, bytes)) return TK_ERR_MEMORY;
    tki_walk_run(team, workers, &walk, rotate_tile, job);
    tki_release_workers(workers);
    return TK_OK;
}

tk_status tk_private_rotary(tk_context *ctx, const tk_view *x, const tk_view *cos,
                            const tk_view *sin, bool interleaved, const tk_view *out) {
    TKI_TEAM(team, ctx);
    if (tki_is_empty(out)) return TK_OK;
    rotary_job job = {tki_kernels_for(tki_is_f64(x) || tki_is_f64(out)),
                      interleaved,
                      tki_size_from_end(cos, 0),
                      {[OUT] = tki_stride_from_end(out, 0), [X] = tki_stride_from_end(x, 0)}};
    if (job.pairs > 0) {
        tk_view out_pairs, x_pairs;
        tki_slice_columns(&out_pairs, out, 0, job.pairs);
        tki_slice_columns(&x_pairs, x, 0, job.pairs);
        tk_status status =
            rotate_pairs(team, &job, (const tk_view *[]){&out_pairs, &x_pairs, cos, sin});
        if (status != TK_OK) return status;
    }
    copy_the_rest(team, x, out, 2 * job.pairs);
    return TK_OK;
}
