/* The gradients of spline convolution. Every part is planned, and all scratch is got, before any
 * of them runs. */
#include "edge_grads.h"
#include "pass.h"
#include "weight_grads.h"
#include "wide_conv.h"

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

/* Together they would take a third of the smallest stack that a caller may have. */
typedef struct {
    dense_parts dense;
    tki_wide_conv wide;
    tki_conv_pass pass;
    tki_weight_grads weights;
    tki_edge_grads edges;
} plans;

static tk_status plan_and_run(plans *p, tk_context *ctx, const tk_spline_graph *graph,
                              const tk_conv_views *inputs, const tk_view *grad_out,
                              const tk_conv_views *grads) {
    TKI_TEAM(team, ctx);
    const tk_view *all[] = {grad_out,        inputs->x_source,    inputs->x_target,
                            inputs->weight,  inputs->root_weight, grads->x_source,
                            grads->x_target, grads->weight,       grads->root_weight,
                            grads->bias};
    const tki_kernels *kernels = tki_kernels_for_views(all, sizeof all / sizeof *all);
    const tk_view *root = grads->x_target == grads->x_source ? inputs->root_weight : NULL;
    const bool of_x = !tki_is_empty(grads->x_source), of_weight = !tki_is_empty(grads->weight);
    const bool of_pseudo = !tki_is_empty(grads->pseudo), linear = graph->aggregation != TK_AGGR_MAX;
    const bool by_pairs =
        (of_x || of_weight || of_pseudo) && tki_suits_pairs(team, graph, inputs->weight);
    const bool by_pass = !by_pairs && linear && of_x, by_weight = !by_pairs && linear && of_weight;
    const bool by_edge = !by_pairs && (of_pseudo || (!linear && (of_x || of_weight)));

    /* The parts run in turn, and so share their scratch. */
    int64_t bytes[4] = {0};
    plan_dense_parts(&p->dense, team, kernels, inputs, grad_out, grads);
    const tk_conv_views transposed = {grad_out, grad_out, inputs->weight, root};
    if ((by_pairs && !tki_wide_grads_plan(&p->wide, team, kernels, graph, inputs, root, grad_out,
                                          grads, &bytes[0])) ||
        (by_pass && !tki_conv_plan(&p->pass, team, kernels, graph, true, &transposed,
                                   grads->x_source, &bytes[1])) ||
        (by_weight && !tki_weight_grads_plan(&p->weights, team, kernels, graph, inputs->x_source,
                                             grad_out, grads->weight, &bytes[2])) ||
        (by_edge && !tki_edge_grads_plan(&p->edges, team, kernels, graph, inputs, root, grad_out,
                                         grads, &bytes[3])))
        return TK_ERR_MEMORY;
    int64_t total = p->dense.scratch_bytes;
    for (int i = 0; i < 4; i++) total = tki_max(total, bytes[i]);

    char *scratch = tki_scratch_acquire(total);
    if (!scratch) return TK_ERR_MEMORY;
    for (int i = 0; i < p->dense.count; i++)
        tki_gemm_run(&p->dense.gemms[i], team, p->dense.data[i], scratch);
    if (by_pairs) tki_wide_grads_run(&p->wide, team, scratch);
    if (by_pass) tki_conv_run(&p->pass, team, scratch);
    if (by_weight) tki_weight_grads_run(&p->weights, team, scratch);
    if (by_edge) tki_edge_grads_run(&p->edges, team, scratch);
    tki_scratch_release(scratch);
    return TK_OK;
}

tk_status tk_private_spline_conv_backward(tk_context *ctx, const tk_spline_graph *graph,
                                          const tk_conv_views *inputs, const tk_view *grad_out,
                                          const tk_conv_views *grads) {
    plans *p = (plans *)tki_allocate(sizeof *p);
    const tk_status status =
        p ? plan_and_run(p, ctx, graph, inputs, grad_out, grads) : TK_ERR_MEMORY;
    tki_free(p);
    return status;
}
