/* Prepacked matrices: into gemm's panels, and back out of them. */
#include "plan.h"

enum { TASK_COLUMNS = 128 }; /* a whole number of panels on every instruction set */

typedef struct {
    const tki_kernels *kernels;
    const tk_prepacked *packed;
    tki_matrix plain;
    bool packs;
} prepack_job;

static void move_block(void *argument, int64_t task, int worker) {
    const prepack_job *job = argument;
    const tk_prepacked *b = job->packed;
    const int64_t across = tki_ceil_div(b->n, TASK_COLUMNS), width = b->panel_columns;
    const int64_t top = task / across * b->block_depth, left = task % across * TASK_COLUMNS;
    const int64_t depth = tki_min(b->block_depth, b->k - top);
    const int64_t right = tki_min(left + TASK_COLUMNS, b->n);
    (void)worker;
    if (job->packs) {
        tki_fill_panels(job->kernels, depth, right - left, tki_at(job->plain, top, left), width,
                        b->type, tki_prepacked_block(b, top, depth, left));
        return;
    }
    for (int64_t column = left; column < right; column += width)
        tki_move_block(job->kernels, depth, tki_min(width, right - column),
                       tki_dense(tki_prepacked_block(b, top, depth, column), b->type, width),
                       tki_at(job->plain, top, column));
}

static void move_blocks(tki_team *team, const tk_prepacked *b, const tk_view *plain, bool packs) {
    bool f64 = b->type == TK_F64 || tki_is_f64(plain);
    prepack_job job = {f64 ? b->isa->f64 : b->isa->f32, b, tki_matrix_of(plain), packs};
    int64_t tasks = tki_ceil_div(b->k, b->block_depth) * tki_ceil_div(b->n, TASK_COLUMNS);
    int threads = tki_threads_for(team, 0.1 * (double)tk_private_prepacked_bytes(b));
    tki_parallel_for(team, threads, tasks, move_block, &job);
}

tk_status tk_private_prepack(tk_context *ctx, const tk_view *b, tk_dtype type,
                             tk_prepacked **packed) {
    TKI_TEAM(team, ctx);
    tk_prepacked made = {tki_current_isa(), type, b->shape[0], b->shape[1]};
    made.block_depth = tki_block_depth(made.k, type);
    made.panel_columns = (type == TK_F64 ? made.isa->f64 : made.isa->f32)->gemm->tile_columns;
    made.padded_n = made.k ? tki_round_up(made.n, made.panel_columns) : 0;
    int64_t total = 0;
    tki_reserve(&total, 1, sizeof made);
    int64_t panels_at = tki_reserve(&total, made.padded_n, made.k * tki_type_size(type));
    char *memory = tki_allocate(total);
    if (!memory) return TK_ERR_MEMORY;
    made.panels = memory + panels_at;
    move_blocks(team, &made, b, true);
    *packed = memcpy(memory, &made, sizeof made);
    return TK_OK;
}

void tk_private_unprepack(tk_context *ctx, const tk_prepacked *packed, const tk_view *out) {
    TKI_TEAM(team, ctx);
    move_blocks(team, packed, out, false);
}

int64_t tk_private_prepacked_bytes(const tk_prepacked *packed) {
    return packed->k * packed->padded_n * tki_type_size(packed->type);
}

void tk_prepacked_destroy(tk_prepacked *packed) { tki_free(packed); }
