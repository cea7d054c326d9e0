/* A batch of few rows that share one b, but do not lie evenly, such as the last tokens of each
 * sequence. Item by item, b would be read again and again. So the rows of a round of items are
 * copied together, and multiplied as one matrix. That has the same bits. */
#include "methods.h"

enum { FEW_ROWS = 48, ROUND_ROWS = 384, LEAST_SIDE = 32 };

bool tki_gains_by_gathering(const tki_gemm *g) {
    if (g->method < TKI_B_IN_PLACE || g->method > TKI_B_TRANSPOSED || g->swaps_operands ||
        g->items == 1 || g->m == 1 || g->m > FEW_ROWS)
        return false;
    for (int axis = 0; axis < g->batch_rank; axis++)
        if (g->batch[axis].b_stride) return false;
    /* The copies must be small beside b. */
    return tki_min(g->k, g->n) >= tki_max(LEAST_SIDE, 8 * g->m);
}

typedef struct {
    const tki_gemm *batch;
    tki_matrix a, c;
    int64_t first_item;
} round_job;

static void gather_item(void *argument, int64_t index, tki_arena scratch) {
    const round_job *job = argument;
    const tki_gemm *g = job->batch;
    const tki_item item = tki_item_at(g, job->first_item + index);
    (void)scratch;
    tki_move_matrix(g->kernels, g->m, g->k, item.a, tki_at(job->a, index * g->m, 0));
    if (g->beta != 0)
        tki_move_matrix(g->kernels, g->m, g->n, item.c, tki_at(job->c, index * g->m, 0));
}

static void scatter_item(void *argument, int64_t index, tki_arena scratch) {
    const round_job *job = argument;
    const tki_gemm *g = job->batch;
    (void)scratch;
    tki_move_matrix(g->kernels, g->m, g->n, tki_at(job->c, index * g->m, 0),
                    tki_item_at(g, job->first_item + index).c);
}

static void plan_round(tki_gemm *round, tki_team *team, const round_job *job, int64_t items,
                       const tki_packed_operand *packed_b, const tk_view *bias) {
    const tki_gemm *g = job->batch;
    tk_view a, b, c;
    tki_view_of(&a, job->a, items * g->m, g->k);
    tki_view_of(&b, g->b, g->k, g->n);
    tki_view_of(&c, job->c, items * g->m, g->n);
    tki_gemm_plan(round, team, false, &a, packed_b ? NULL : &b, packed_b, bias, g->activation,
                  g->alpha, g->beta, &c);
}

tk_status tki_run_gathered(const tki_gemm *g, tki_team *team, const tki_packed_operand *packed_b,
                           const tk_view *bias) {
    const tk_dtype type = g->kernels->type;
    const int64_t most = tki_ceil_div(g->items, tki_ceil_div(g->items, ROUND_ROWS / g->m));
    round_job job = {g, tki_dense(NULL, type, g->k), tki_dense(NULL, type, g->n)};
    tki_gemm whole, last;
    plan_round(&whole, team, &job, most, packed_b, bias);
    plan_round(&last, team, &job, (g->items - 1) % most + 1, packed_b, bias);
    int64_t total = 0;
    tki_reserve(&total, 1, tki_max(whole.scratch_bytes, last.scratch_bytes));
    const int64_t a_at = tki_reserve(&total, most * g->m, job.a.row_stride);
    const int64_t c_at = tki_reserve(&total, most * g->m, job.c.row_stride);
    char *scratch = tki_scratch_acquire(total);
    if (!scratch) return TK_ERR_MEMORY;
    job.a.data = scratch + a_at, job.c.data = scratch + c_at;
    const tki_workers copiers =
        tki_without_scratch(tki_threads_for(team, TKI_TIME.copied_byte * (double)(total - a_at)));
    for (; job.first_item < g->items; job.first_item += most) {
        const int64_t items = tki_min(most, g->items - job.first_item);
        tki_run_pass(team, copiers, items, gather_item, &job);
        tki_gemm_run(items == most ? &whole : &last, team,
                     (tki_gemm_data){job.a.data, g->b.data, job.c.data, g->bias.data}, scratch);
        tki_run_pass(team, copiers, items, scatter_item, &job);
    }
    tki_scratch_release(scratch);
    return TK_OK;
}
