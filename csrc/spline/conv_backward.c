/* The gradients of spline convolution. Every part is planned, and all scratch is got, before any
 * of them runs. */
#include "edge_grads.h"

enum { WEIGHT_TASKS = 128 };

/* The gradient of the weights of a sum or mean. A task takes a range of the weights, in one chunk
 * of the source blocks: grad[w] += transpose(x[owners]) @ (their terms of grad_out, summed). */
typedef struct {
    const tki_graph_side *side;
    tki_matrix x, grad_out;
    const char *target_scales;
    tki_weight_sums sums;
    int threads;
    int64_t ranges, tile_rows, workers_at, worker_bytes;
    char *workers;
} weight_pass;

static void take_tiles(tki_arena *arena, const weight_pass *pass, tki_rows *x, tki_rows *grad) {
    *x = tki_take_rows(arena, pass->sums.kernels, pass->tile_rows, pass->sums.depth);
    *grad = tki_take_rows(arena, pass->sums.kernels, pass->tile_rows, pass->sums.columns);
}

static void sum_weights(void *job, int64_t task, int worker) {
    const weight_pass *pass = job;
    const tki_weight_sums *sums = &pass->sums;
    const tki_graph_side *side = pass->side;
    const int64_t chunk = task / pass->ranges, range = task % pass->ranges;
    const int64_t first = tki_part_start(sums->count, pass->ranges, range);
    const int64_t end = tki_part_start(sums->count, pass->ranges, range + 1);
    int64_t block = tki_part_start(side->blocks, sums->chunks, chunk);
    const int64_t end_list =
        side->list_starts[tki_part_start(side->blocks, sums->chunks, chunk + 1)];
    tki_rows x_tile, grad_tile;
    take_tiles(&(tki_arena){pass->workers + worker * pass->worker_bytes}, pass, &x_tile,
               &grad_tile);
    tki_weight_sums_clear(sums, chunk, first, end);
    for (int64_t list = side->list_starts[block]; list < end_list; list++) {
        while (list >= side->list_starts[block + 1]) block++;
        tki_matrix x = tki_at(pass->x, block * side->block_nodes, 0);
        for (tki_slice slice = {&side->lists[list], pass->tile_rows}; tki_next_slice(&slice);) {
            if (slice.weight < first || slice.weight >= end) {
                tki_skip_group(&slice);
                continue;
            }
            tki_row_sums grads = tki_slice_sums(&slice, pass->grad_out, sums->columns, grad_tile);
            grads.source_scales = pass->target_scales;
            sums->kernels->spline->sum_rows(&grads);
            tki_gather_owners(sums->kernels, &slice, x, sums->depth, x_tile);
            tki_weight_sums_add(sums, chunk, slice.weight, slice.rows, x_tile, grad_tile);
        }
    }
}

static void plan_weights(weight_pass *pass, tki_team *team, const tki_kernels *kernels,
                         const tk_spline_graph *graph, const tk_view *x, const tk_view *grad_out,
                         const tk_view *grad_weight, int64_t *total) {
    const tki_graph_side *side = &graph->by_source;
    *pass = (weight_pass){side, tki_matrix_of(x), tki_matrix_of(grad_out)};
    if (graph->aggregation == TK_AGGR_MEAN)
        pass->target_scales = tki_inverse_degrees(graph, kernels);
    tki_weight_sums *sums = &pass->sums;
    tki_weight_sums_plan(sums, kernels, grad_weight, side->num_rows, side->blocks, total);
    pass->ranges = tki_clamp(WEIGHT_TASKS / sums->chunks, 1, sums->count);
    pass->tile_rows = tki_rows_to_gather(kernels, tki_max(sums->depth, sums->columns));
    double per_row =
        10 + tki_product_nanoseconds(kernels, (double)sums->depth * (double)sums->width);
    pass->threads = tki_threads_for(team, (double)side->num_rows * per_row);
    tki_arena sizing = {0};
    take_tiles(&sizing, pass, &(tki_rows){0}, &(tki_rows){0});
    pass->worker_bytes = sizing.used;
    pass->workers_at = tki_reserve(total, pass->threads, pass->worker_bytes);
}

static void run_weights(weight_pass *pass, tki_team *team, char *scratch) {
    pass->workers = scratch + pass->workers_at;
    tki_weight_sums_place(&pass->sums, scratch);
    tki_parallel_for(team, pass->threads, pass->sums.chunks * pass->ranges, sum_weights, pass);
    tki_weight_sums_finish(&pass->sums, team);
}

/* The gradients that are plain matrix products. They run in turn, and so share their scratch. */
typedef struct {
    int count;
    tki_gemm gemms[3];
    tki_gemm_data data[3];
    int64_t scratch_bytes;
} dense_parts;

static void plan_dense(dense_parts *dense, tki_team *team, const tki_kernels *kernels, int64_t rows,
                       int64_t depth, tki_matrix a, tki_matrix b, const tk_view *out) {
    tk_view views[3];
    tki_view_of(&views[0], a, rows, depth);
    tki_view_of(&views[1], b, depth, tki_size_from_end(out, 0));
    tki_view_of(&views[2], tki_matrix_of(out), rows, tki_size_from_end(out, 0));
    dense->data[dense->count] = (tki_gemm_data){a.data, b.data, out->data};
    tki_gemm *gemm = &dense->gemms[dense->count++];
    tki_gemm_plan(gemm, team, kernels->type == TK_F64, &views[0], &views[1], NULL, NULL,
                  tk_activation_default(TK_IDENTITY), 1, 0, &views[2]);
    dense->scratch_bytes = tki_max(dense->scratch_bytes, gemm->scratch_bytes);
}

static void plan_dense_parts(dense_parts *dense, tki_team *team, const tki_kernels *kernels,
                             const tk_conv_views *inputs, const tk_view *grad_out,
                             const tk_conv_views *grads) {
    static const float one = 1;
    const tki_matrix grad = tki_matrix_of(grad_out), ones = {(char *)&one, TK_F32};
    const int64_t targets = grad_out->shape[0];
    dense->count = 0;
    dense->scratch_bytes = 0;
    if (grads->bias) plan_dense(dense, team, kernels, 1, targets, ones, grad, grads->bias);
    if (grads->root_weight)
        plan_dense(dense, team, kernels, grads->root_weight->shape[0], targets,
                   tki_transposed(tki_matrix_of(inputs->x_target)), grad, grads->root_weight);
    if (grads->x_target && grads->x_target != grads->x_source)
        plan_dense(dense, team, kernels, targets, grad_out->shape[1], grad,
                   tki_transposed(tki_matrix_of(inputs->root_weight)), grads->x_target);
}

tk_status tk_private_spline_conv_backward(tk_context *ctx, const tk_spline_graph *graph,
                                          const tk_conv_views *inputs, const tk_view *grad_out,
                                          const tk_conv_views *grads) {
    TKI_TEAM(team, ctx);
    const tk_view *all[] = {grad_out,        inputs->x_source,    inputs->x_target,
                            inputs->weight,  inputs->root_weight, grads->x_source,
                            grads->x_target, grads->weight,       grads->root_weight,
                            grads->bias};
    const tki_kernels *kernels = tki_kernels_for_views(all, sizeof all / sizeof *all);
    const bool linear = graph->aggregation != TK_AGGR_MAX;
    const bool by_pass = linear && !tki_is_empty(grads->x_source);
    const bool by_weight = linear && !tki_is_empty(grads->weight);
    const bool by_edge =
        !tki_is_empty(grads->pseudo) ||
        (!linear && !(tki_is_empty(grads->x_source) && tki_is_empty(grads->weight)));
    const tk_view *root = grads->x_target == grads->x_source ? inputs->root_weight : NULL;

    dense_parts dense;
    tki_conv_pass pass;
    weight_pass weights;
    tki_edge_grads edges;
    int64_t total = 0;
    plan_dense_parts(&dense, team, kernels, inputs, grad_out, grads);
    tki_reserve(&total, 1, dense.scratch_bytes);
    if (by_pass)
        tki_conv_plan(&pass, team, kernels, graph, true,
                      &(tk_conv_views){grad_out, grad_out, inputs->weight, root}, grads->x_source,
                      &total);
    if (by_weight)
        plan_weights(&weights, team, kernels, graph, inputs->x_source, grad_out, grads->weight,
                     &total);
    if (by_edge)
        tki_edge_grads_plan(&edges, team, kernels, graph, inputs, root, grad_out, grads, &total);

    char *scratch = tki_scratch_acquire(total);
    if (!scratch) return TK_ERR_MEMORY;
    for (int i = 0; i < dense.count; i++)
        tki_gemm_run(&dense.gemms[i], team, dense.data[i], scratch);
    if (by_pass) tki_conv_run(&pass, team, scratch);
    if (by_weight) run_weights(&weights, team, scratch);
    if (by_edge) tki_edge_grads_run(&edges, team, scratch);
    tki_scratch_release(scratch);
    return TK_OK;
}
