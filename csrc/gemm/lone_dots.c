/* A batch of products that are each one dot product. Their sums are finished together, as a row. */
#include "methods.h"

enum { LEAST_ITEMS = 8, CHUNK = 256 };

bool tki_suits_lone_dots(const tki_gemm *g) {
    if (g->m > 1 || g->n > 1 || g->k > TKI_STREAMED_DEPTH || !tki_is_ready(g->kernels, g->a) ||
        !tki_is_ready(g->kernels, tki_transposed(g->b)))
        return false;
    return g->batch_rank && g->batch[tki_longest_axis(g)].size >= LEAST_ITEMS;
}

void tki_plan_lone_dots(tki_gemm *g, tki_team *team) {
    tki_make_innermost(g, tki_longest_axis(g));
    const double bytes = (double)(2 * g->k * g->kernels->size);
    g->workers.threads = tki_threads_for(
        team, (double)g->items * (TKI_TIME.small_item + bytes * TKI_TIME.operand_byte));
}

typedef struct {
    const tki_gemm *g;
    int64_t num_tasks;
} dots_job;

static void multiply_items(void *argument, int64_t task, tki_arena scratch) {
    const dots_job *job = argument;
    const tki_gemm *g = job->g;
    const tki_kernels *kernels = g->kernels;
    const tki_batch_axis axis = g->batch[0];
    const tki_range items = tki_part(g->items, job->num_tasks, task);
    double sums[CHUNK], results[CHUNK], bias[CHUNK];
    const tki_matrix staged = tki_dense(results, kernels->type, CHUNK);
    tki_epilogue epilogue = {g->alpha, g->beta, NULL, g->activation};
    (void)scratch;
    if (g->has_bias) {
        const tki_matrix repeated = {g->bias.data, g->bias.type};
        epilogue.bias = tki_stage(kernels, 1, CHUNK, repeated, (char *)bias).data;
    }
    for (int64_t first = items.first, count; first < items.end; first += count) {
        count = tki_min(tki_min(CHUNK, items.end - first), axis.size - first % axis.size);
        tki_item item = tki_item_at(g, first);
        for (int64_t i = 0; i < count; i++)
            kernels->gemm->multiply_lone_dot(g->k, item.a.data + i * axis.a_stride,
                                             item.b.data + i * axis.b_stride,
                                             (char *)sums + i * kernels->size);
        item.c.column_stride = axis.c_stride;
        if (g->beta != 0) tki_move_matrix(kernels, 1, count, item.c, staged);
        kernels->gemm->finish(1, count, (tki_rows){sums}, (tki_rows){results}, &epilogue);
        tki_move_matrix(kernels, 1, count, staged, item.c);
    }
}

void tki_run_lone_dots(const tki_gemm *g, tki_team *team) {
    dots_job job = {g, tki_tasks_for(g->workers.threads, tki_ceil_div(g->items, 4 * LEAST_ITEMS))};
    tki_run_pass(team, g->workers, job.num_tasks, multiply_items, &job);
}
