/* Picks the method of a pass, and lays out its scratch. The method decides bits. */
#include "pass.h"

/* A node's products with all the weights may always be this wide. */
enum { FEW_COLUMNS = 128 };

/* So many for each node of a band can be numbered in 32 bits. */
enum { MAX_SLOTS = 1 << 20 };

/* With fewer for each node, the branch that ends a node's sum costs more than its terms. Sorted
 * terms have no such branch. */
enum { FEW_TERMS = 6 };

static void plan_transform(tki_conv_pass *pass, tki_team *team, const tk_view *x, int64_t *total) {
    const tki_weights *w = &pass->weights;
    const int64_t nodes = x->shape[0], columns = w->count * w->width;
    tk_view b, out;
    pass->x = tki_dense(NULL, w->kernels->type, columns);
    tki_view_of(&b, pass->x, w->depth, columns);
    tki_view_of(&out, pass->x, nodes, columns);
    tki_gemm_plan(&pass->transform, team, false, x, &b, NULL, NULL,
                  tk_activation_default(TK_IDENTITY), 1, 0, &out);
    pass->untransformed = x->data;
    pass->transformed_at = tki_reserve(total, nodes, pass->x.row_stride);
    pass->transform_at = tki_reserve(total, 1, pass->transform.scratch_bytes);
}

static tki_conv_method choose_method(const tki_conv_pass *pass, tki_team *team,
                                     const tk_conv_views *operands) {
    const tk_spline_graph *graph = pass->graph;
    const int64_t sources = operands->x_source->shape[0], depth = operands->x_source->shape[1];
    const int64_t count = graph->spline.num_weights, columns = pass->finish.columns;
    if (graph->aggregation == TK_AGGR_MAX) return TKI_MAXIMUM;
    /* Transforming first must also not multiply many more rows than the terms would. */
    const bool is_narrower =
        count * columns <= depth || (4 * columns <= depth && count * columns <= FEW_COLUMNS);
    if (is_narrower && sources <= 4 * pass->side->nodes &&
        (double)(count * sources) <= 4 * graph->num_terms)
        return TKI_TRANSFORM_FIRST;
    return tki_suits_slots(team, pass->finish.kernels, graph, pass->side, depth, columns,
                           operands->weight)
               ? TKI_SLOTS
               : TKI_GATHER_FIRST;
}

/* Adds about how long one thread takes over the sums. False if there is no memory. */
static bool plan_sums(tki_conv_pass *pass, tki_team *team, const tk_conv_views *operands,
                      bool backward, int64_t *total, double *nanoseconds) {
    const tki_kernels *kernels = pass->finish.kernels;
    const int64_t depth = operands->x_source->shape[1];
    const int64_t width = tki_padded(kernels, pass->finish.columns);
    const bool transforms = pass->method == TKI_TRANSFORM_FIRST;
    const tki_weight_layout layout = transforms                  ? TKI_SIDE_BY_SIDE
                                     : pass->method == TKI_SLOTS ? TKI_END_TO_END
                                                                 : TKI_STACKED;
    tki_weights_plan(&pass->weights, kernels, operands->weight, backward, layout, total);
    if (transforms) plan_transform(pass, team, operands->x_source, total);
    const bool is_dense = pass->graph->num_terms >= FEW_TERMS * (double)pass->side->nodes;
    if (pass->method == TKI_SLOTS || (transforms && is_dense && pass->weights.count <= MAX_SLOTS &&
                                      !tki_has_hubs(team, pass->graph, pass->side))) {
        pass->sorted = NULL;
        if (!tki_slots_plan(&pass->slots, team, kernels, pass->graph, pass->side,
                            transforms ? NULL : operands->x_source, pass->source_scales, total))
            return false;
        *nanoseconds += tki_slot_nanoseconds(&pass->slots, width);
        return true;
    }
    if (!(pass->sorted = tki_sorted_terms_of(team, pass->graph, pass->side))) return false;
    pass->tile_rows = tki_rows_to_gather(kernels, depth);
    double products = transforms ? 0 : (double)pass->sorted->num_rows * (double)(depth * width);
    *nanoseconds += (double)pass->sorted->num_terms *
                        (TKI_TIME.gathered_term +
                         TKI_TIME.gathered_channel * (double)(transforms ? width : depth)) +
                    tki_product_nanoseconds(kernels, products);
    return true;
}

bool tki_conv_plan(tki_conv_pass *pass, tki_team *team, const tki_kernels *kernels,
                   const tk_spline_graph *graph, bool backward, const tk_conv_views *operands,
                   const tk_view *out, int64_t *total) {
    const char *means = tki_target_scales(graph, kernels);
    pass->graph = graph;
    pass->side = backward ? &graph->by_source : &graph->by_target;
    pass->x = tki_matrix_of(operands->x_source);
    pass->source_scales = backward ? means : NULL;
    pass->owner_scales = backward ? NULL : means;
    tki_finish_plan(&pass->finish, kernels, operands->x_target, operands->root_weight, backward,
                    out, total);

    double root_depth = pass->finish.has_root ? (double)pass->finish.root.depth : 0;
    double nanoseconds = (double)out->shape[0] * (double)out->shape[1] *
                         (TKI_TIME.conv_output + tki_product_nanoseconds(kernels, root_depth));
    pass->method = choose_method(pass, team, operands);
    if (pass->method == TKI_MAXIMUM) {
        tki_messenger_plan(&pass->messenger, kernels, operands->weight, graph->spline.num_splines,
                           graph->basis_type, true, false, total);
        nanoseconds += tki_message_nanoseconds(&pass->messenger, graph->num_edges);
    } else if (!plan_sums(pass, team, operands, backward, total, &nanoseconds)) {
        return false;
    }
    const int threads = (int)tki_min(tki_threads_for(team, nanoseconds), pass->side->bands);
    pass->workers = tki_reserve_workers(total, threads, tki_conv_worker_bytes(pass));
    return true;
}
