/* Gradients taken edge by edge. */
#include "edge_grads.h"

typedef struct {
    tki_edge_work edges;
    char *finish;
    tki_rows grad_x;
} buffers;

static bool is_max(const tki_edge_grads *pass) { return pass->graph->aggregation == TK_AGGR_MAX; }

static buffers take_buffers(tki_arena *arena, const tki_edge_grads *pass) {
    const tki_messenger *m = &pass->messenger;
    const tk_spline_graph *graph = pass->graph;
    buffers taken = {tki_take_edge_work(arena, graph, m)};
    if (pass->wants_x) {
        taken.grad_x =
            tki_take_rows(arena, m->kernels, graph->by_source.band_nodes, m->in_channels);
        taken.finish = tki_take_finish_buffer(arena, &pass->finish);
    }
    return taken;
}

static void store_grad_pseudo(const tki_edge_grads *pass, const buffers *b) {
    const tki_message_work *work = &b->edges.work;
    tki_store_grad_pseudo(
        pass->graph, &b->edges.reader, work->batch.edges,
        tki_dense(work->grad_basis, pass->messenger.kernels->type, work->batch.splines),
        pass->grad_pseudo);
}

/* For a sum or a mean, a message's gradient is its target's. */
static void run_linear_batch(void *job, int64_t batch, tki_arena scratch) {
    const tki_edge_grads *pass = job;
    const tk_spline_graph *graph = pass->graph;
    const tki_messenger *m = &pass->messenger;
    buffers b = take_buffers(&scratch, pass);
    tki_load_edges(graph, m, NULL, batch * m->batch_edges, graph->num_edges, &b.edges);
    m->kernels->spline->sum_rows(&(tki_row_sums){
        b.edges.work.batch.edges,
        m->out_channels,
        .sources = b.edges.reader.owners,
        .source_scales = tki_target_scales(graph, m->kernels),
        .x = pass->grad_out,
        .out = b.edges.work.messages,
    });
    tki_messages_backward(m, &b.edges.work, pass->x, &(tki_message_grads){.grad_basis = true});
    store_grad_pseudo(pass, &b);
}

static void find_shares(void *job, int64_t band, tki_arena scratch) {
    const tki_edge_grads *pass = job;
    const tki_messenger *m = &pass->messenger;
    const tki_graph_side *side = &pass->graph->by_target;
    const int64_t top = band * side->band_nodes, rows = tki_band_rows(side, band);
    const tki_rows shares = tki_rows_from(m->kernels, pass->shares, top, 0);
    buffers b = take_buffers(&scratch, pass);
    tki_band_maxima(pass->graph, m, pass->x, band, &b.edges,
                    tki_rows_from(m->kernels, pass->maxima, top, 0), shares);
    m->kernels->spline->divide_shares(rows, m->out_channels, tki_at(pass->grad_out, top, 0),
                                      shares);
}

/* Recomputes the messages of a band of sources, and sends each share back along the winners. */
static void run_max_band(const tki_edge_grads *pass, buffers *b, int64_t chunk, int64_t band) {
    const tki_messenger *m = &pass->messenger;
    const tki_graph_side *side = &pass->graph->by_source;
    const int64_t top = band * side->band_nodes, rows = tki_band_rows(side, band);
    const int64_t end = pass->by_source->starts[top + rows];
    const tki_message_grads grads = {b->grad_x, top, pass->wants_weight ? &pass->sums : NULL, chunk,
                                     pass->grad_pseudo != NULL};
    tki_message_work *work = &b->edges.work;
    if (pass->wants_x) tki_clear_rows(m->kernels, rows, b->grad_x);
    for (int64_t first = pass->by_source->starts[top]; first < end; first += m->batch_edges) {
        tki_load_edges(pass->graph, m, pass->by_source->edges, first, end, &b->edges);
        tki_compute_messages(m, work, pass->x);
        m->kernels->spline->route_shares(&(tki_messages){work->batch.edges, m->out_channels,
                                                         b->edges.reader.owners, work->messages,
                                                         pass->maxima, pass->shares});
        tki_messages_backward(m, work, pass->x, &grads);
        if (pass->grad_pseudo) store_grad_pseudo(pass, b);
    }
    if (pass->wants_x) tki_finish_band(&pass->finish, top, rows, b->grad_x, b->finish);
}

static void run_max_chunk(void *job, int64_t chunk, tki_arena scratch) {
    const tki_edge_grads *pass = job;
    const int64_t bands = pass->graph->by_source.bands;
    buffers b = take_buffers(&scratch, pass);
    if (pass->wants_weight) tki_weight_sums_clear(&pass->sums, chunk, 0, pass->sums.count);
    TKI_FOR (band, tki_part(bands, pass->num_tasks, chunk)) run_max_band(pass, &b, chunk, band);
}

bool tki_edge_grads_plan(tki_edge_grads *pass, tki_team *team, const tki_kernels *kernels,
                         const tk_spline_graph *graph, const tk_conv_views *inputs,
                         const tk_view *root, const tk_view *grad_out, const tk_conv_views *grads,
                         int64_t *total) {
    tki_messenger *m = &pass->messenger;
    pass->graph = graph;
    if (is_max(pass) && !(pass->by_source = tki_edge_order_of(team, graph, &graph->by_source)))
        return false;
    pass->x = tki_matrix_of(inputs->x_source);
    pass->grad_out = tki_matrix_of(grad_out);
    pass->grad_pseudo = grads->pseudo;
    pass->wants_x = is_max(pass) && grads->x_source;
    pass->wants_weight = is_max(pass) && grads->weight;
    tki_messenger_plan(m, kernels, inputs->weight, graph->spline.num_splines, graph->basis_type,
                       is_max(pass), pass->wants_x || grads->pseudo, total);
    pass->num_tasks =
        is_max(pass) ? graph->by_source.bands : tki_ceil_div(graph->num_edges, m->batch_edges);
    if (pass->wants_x)
        tki_finish_plan(&pass->finish, kernels, grad_out, root, true, grads->x_source, total);
    if (pass->wants_weight) {
        /* Each term is also multiplied for its message and for x, so fewer repay a chunk. */
        tki_weight_sums_plan(&pass->sums, kernels, grads->weight, 4 * graph->num_edges * m->splines,
                             pass->num_tasks, total);
        pass->num_tasks = pass->sums.parts.chunks;
    }
    const int64_t targets = is_max(pass) ? graph->by_target.nodes : 0;
    pass->maxima.stride = pass->shares.stride = tki_padded(kernels, m->out_channels);
    pass->maxima_at = tki_reserve(total, pass->maxima.stride, targets * kernels->size);
    pass->shares_at = tki_reserve(total, pass->shares.stride, targets * kernels->size);

    const int threads = tki_threads_for(team, tki_message_nanoseconds(m, graph->num_edges));
    tki_arena sizing = {0};
    take_buffers(&sizing, pass);
    pass->workers = tki_reserve_workers(total, threads, sizing.used);
    return true;
}

void tki_edge_grads_run(tki_edge_grads *pass, tki_team *team, char *scratch) {
    tki_place_workers(&pass->workers, scratch);
    tki_messenger_fill(&pass->messenger, team, scratch);
    if (!is_max(pass)) {
        tki_run_pass(team, pass->workers, pass->num_tasks, run_linear_batch, pass);
        return;
    }
    pass->maxima.data = scratch + pass->maxima_at;
    pass->shares.data = scratch + pass->shares_at;
    if (pass->wants_x && pass->finish.has_root) tki_weights_fill(&pass->finish.root, team, scratch);
    if (pass->wants_weight) tki_partial_sums_place(&pass->sums.parts, scratch);
    tki_run_pass(team, pass->workers, pass->graph->by_target.bands, find_shares, pass);
    tki_run_pass(team, pass->workers, pass->num_tasks, run_max_chunk, pass);
    if (pass->wants_weight) tki_partial_sums_finish(&pass->sums.parts, team);
}
