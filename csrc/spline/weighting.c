/* spline_weighting and its gradients: messages, with the basis given rather than computed. */
#include "messages.h"

typedef struct {
    const tk_weighting_inputs *inputs;
    const tk_view *out, *grad_out, *grad_x, *grad_weight, *grad_basis;
    tki_messenger messenger;
    tki_weight_sums sums;
    int64_t edges, batches, num_tasks;

} weighting_job;

typedef struct {
    tki_message_work work;
    tki_rows grad_x;
} buffers;

static buffers take_buffers(tki_arena *arena, const weighting_job *job) {
    const tki_messenger *m = &job->messenger;
    buffers taken = {tki_take_message_work(arena, m)};
    if (job->grad_x)
        taken.grad_x = tki_take_rows(arena, m->kernels, m->batch_edges, m->in_channels);
    return taken;
}

static void load_batch(const weighting_job *job, int64_t first, tki_message_work *work) {
    const tki_messenger *m = &job->messenger;
    const tk_weighting_inputs *inputs = job->inputs;
    tki_batch *batch = &work->batch;
    batch->edges = tki_min(m->batch_edges, job->edges - first);
    for (int64_t edge = 0; edge < batch->edges; edge++) batch->sources[edge] = (int32_t)edge;
    /* Clamped although checked, in case another thread of the caller's is writing the array. */
    for (int64_t at = 0; at < batch->edges * m->splines; at++)
        batch->weight_index[at] = (int32_t)tki_clamp(
            tki_index_at(inputs->weight_index, inputs->index_type, first * m->splines + at), 0,
            m->num_weights - 1);
    tki_move_matrix(m->kernels, batch->edges, m->splines,
                    tki_at(tki_matrix_of(inputs->basis), first, 0),
                    tki_dense(batch->basis, m->basis_type, m->splines));
    tki_sort_messages(work);
}

static void store_rows(const weighting_job *job, const tki_batch *batch, int64_t first,
                       tki_rows rows, const tk_view *out) {
    const tki_kernels *kernels = job->messenger.kernels;
    tki_move_matrix(kernels, batch->edges, out->shape[1], tki_tile_matrix(kernels, rows),
                    tki_at(tki_matrix_of(out), first, 0));
}

static void backward_batch(const weighting_job *job, buffers *b, int64_t chunk, int64_t first,
                           tki_matrix x) {
    const tki_messenger *m = &job->messenger;
    const tki_batch *batch = &b->work.batch;
    tki_move_matrix(m->kernels, batch->edges, m->out_channels,
                    tki_at(tki_matrix_of(job->grad_out), first, 0),
                    tki_tile_matrix(m->kernels, b->work.messages));
    if (job->grad_x) tki_clear_rows(m->kernels, batch->edges, b->grad_x);
    tki_message_grads grads = {b->grad_x, 0, job->grad_weight ? &job->sums : NULL, chunk,
                               job->grad_basis != NULL};
    tki_messages_backward(m, &b->work, x, &grads);
    if (job->grad_x) store_rows(job, batch, first, b->grad_x, job->grad_x);
    if (job->grad_basis)
        store_rows(job, batch, first, (tki_rows){b->work.grad_basis, m->splines}, job->grad_basis);
}

static void run_chunk(void *argument, int64_t chunk, tki_arena scratch) {
    const weighting_job *job = argument;
    const tki_messenger *m = &job->messenger;
    buffers b = take_buffers(&scratch, job);
    if (job->grad_weight) tki_weight_sums_clear(&job->sums, chunk, 0, m->num_weights);
    TKI_FOR (batch, tki_part(job->batches, job->num_tasks, chunk)) {
        int64_t first = batch * m->batch_edges;
        tki_matrix x = tki_at(tki_matrix_of(job->inputs->x), first, 0);
        load_batch(job, first, &b.work);
        if (job->out) {
            tki_compute_messages(m, &b.work, x);
            store_rows(job, &b.work.batch, first, b.work.messages, job->out);
        } else {
            backward_batch(job, &b, chunk, first, x);
        }
    }
}

static tk_status run(tki_team *team, weighting_job *job) {
    const tk_weighting_inputs *inputs = job->inputs;
    const int64_t splines = inputs->basis->shape[1];
    job->edges = inputs->x->shape[0];
    for (int64_t at = 0; at < job->edges * splines; at++) {
        int64_t index = tki_index_at(inputs->weight_index, inputs->index_type, at);
        if (index < 0 || index >= inputs->weight->shape[0]) return TK_ERR_BOUNDS;
    }

    if (tki_is_empty(job->out) && tki_is_empty(job->grad_x) && tki_is_empty(job->grad_weight) &&
        tki_is_empty(job->grad_basis))
        return TK_OK;

    const tk_view *all[] = {inputs->x,     inputs->weight, inputs->basis,    job->out,
                            job->grad_out, job->grad_x,    job->grad_weight, job->grad_basis};
    const tki_kernels *kernels = tki_kernels_for_views(all, sizeof all / sizeof *all);
    int64_t total = 0;
    tki_messenger_plan(&job->messenger, kernels, inputs->weight, splines, kernels->type,
                       job->out != NULL, job->grad_x || job->grad_basis, &total);
    job->num_tasks = job->batches = tki_ceil_div(job->edges, job->messenger.batch_edges);
    if (job->grad_weight) {
        tki_weight_sums_plan(&job->sums, kernels, job->grad_weight, job->edges * splines,
                             job->batches, &total);
        job->num_tasks = job->sums.parts.chunks;
    }
    int threads = tki_threads_for(team, tki_message_nanoseconds(&job->messenger, job->edges));
    threads = (int)tki_min(threads, job->num_tasks);
    tki_arena sizing = {0};
    take_buffers(&sizing, job);
    tki_workers workers = tki_reserve_workers(&total, threads, sizing.used);

    char *scratch = tki_scratch_acquire(total);
    if (!scratch) return TK_ERR_MEMORY;
    tki_place_workers(&workers, scratch);
    tki_messenger_fill(&job->messenger, team, scratch);
    tki_partial_sums_place(&job->sums.parts, scratch);
    tki_run_pass(team, workers, job->num_tasks, run_chunk, job);
    if (job->grad_weight) tki_partial_sums_finish(&job->sums.parts, team);
    tki_scratch_release(scratch);
    return TK_OK;
}

tk_status tk_private_spline_weighting(tk_context *ctx, const tk_weighting_inputs *inputs,
                                      const tk_view *out) {
    TKI_TEAM(team, ctx);
    return run(team, &(weighting_job){inputs, out});
}

tk_status tk_private_spline_weighting_backward(tk_context *ctx, const tk_weighting_inputs *inputs,
                                               const tk_view *grad_out, const tk_view *grad_x,
                                               const tk_view *grad_weight,
                                               const tk_view *grad_basis) {
    TKI_TEAM(team, ctx);
    return run(team, &(weighting_job){inputs, NULL, grad_out, grad_x, grad_weight, grad_basis});
}
