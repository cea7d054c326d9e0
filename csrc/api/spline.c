/* The public spline functions. */
#include "../spline/graph.h"
#include "call.h"

/* Checks a spline kernel, and returns the number of splines that an edge has. */
static int64_t require_spline(tki_call *call, const tk_spline_arguments *spline) {
    int64_t splines = 1, weights = 1;
    const int num_dims = spline->dims, degree = spline->degree;
    tki_require_size(call, num_dims);
    tki_require(call, degree >= 1 && degree <= 3, TK_ERR_ARGUMENT, "degree is %d, not 1, 2 or 3",
                degree);
    tki_require(call, num_dims <= TKI_MAX_SPLINE_DIMS, TK_ERR_ARGUMENT,
                "num_dims is %d, more than %d", num_dims, TKI_MAX_SPLINE_DIMS);
    tki_index_argument(call, "kernel_size", TKI_READ, spline->kernel_size, TK_I64, 1, num_dims);
    tki_bytes_argument(call, "is_open_spline", TKI_READ, spline->is_open, 1, 1,
                       &(int64_t){num_dims});
    for (int dim = 0; tki_is_good(call) && dim < num_dims; dim++) {
        const int64_t size = spline->kernel_size[dim];
        const int least = spline->is_open[dim] ? degree : 1;
        tki_require(call, size >= least, TK_ERR_ARGUMENT,
                    "kernel_size[%d] is %" PRId64 ", less than %d", dim, size, least);
        if (!tki_require(call, size <= INT32_MAX / weights, TK_ERR_ARGUMENT,
                         "kernel_size gives more than 2^31 - 1 weights"))
            break;
        weights *= size;
        splines *= degree + 1;
    }
    tki_require(call, splines <= TKI_MAX_SPLINES, TK_ERR_ARGUMENT,
                "num_dims and degree give an edge more than 2^20 splines");
    return splines;
}

/* For operations whose only TK_ERR_ARGUMENT is of `pseudo`, and only TK_ERR_BOUNDS of `indices`. */
static tk_status finish_reading(tki_call *call, const char *indices, tk_status status) {
    tki_require(call, status != TK_ERR_ARGUMENT, status,
                "pseudo has a value that is not finite, or is outside [0, 1] in an open dimension");
    tki_require(call, status != TK_ERR_BOUNDS, status, "%s has an index outside its range",
                indices);
    return tki_finish(call, status);
}

tk_status tk_spline_basis(tk_context *ctx, int64_t num_edges, int num_dims, const void *pseudo,
                          tk_dtype type_pseudo, const int64_t *kernel_size,
                          const uint8_t *is_open_spline, int degree, void *basis,
                          tk_dtype type_basis, void *weight_index, tk_index_type type_index) {
    const tk_spline_arguments spline = {num_dims, degree, kernel_size, is_open_spline};
    tki_call call;
    tki_begin(&call);
    const int64_t splines = require_spline(&call, &spline);
    tki_require_size(&call, num_edges);
    const tk_view *in =
        tki_packed_argument(&call, "pseudo", TKI_READ, pseudo, type_pseudo, num_edges, num_dims);
    const tk_view *out =
        tki_packed_argument(&call, "basis", TKI_WRITE, basis, type_basis, num_edges, splines);
    const tk_view *indices = tki_index_argument(&call, "weight_index", TKI_WRITE, weight_index,
                                                type_index, num_edges, splines);
    if (!tki_accepts(&call)) return call.status;
    return finish_reading(&call, "weight_index",
                          tk_private_spline_basis(ctx, &spline, in, out, indices, type_index));
}

tk_status tk_spline_basis_backward(tk_context *ctx, int64_t num_edges, int num_dims,
                                   const void *grad_basis, tk_dtype type_grad_basis,
                                   const void *pseudo, tk_dtype type_pseudo,
                                   const int64_t *kernel_size, const uint8_t *is_open_spline,
                                   int degree, void *grad_pseudo, tk_dtype type_grad_pseudo) {
    const tk_spline_arguments spline = {num_dims, degree, kernel_size, is_open_spline};
    tki_call call;
    tki_begin(&call);
    const int64_t splines = require_spline(&call, &spline);
    tki_require_size(&call, num_edges);
    const tk_view *grad = tki_packed_argument(&call, "grad_basis", TKI_READ, grad_basis,
                                              type_grad_basis, num_edges, splines);
    const tk_view *in =
        tki_packed_argument(&call, "pseudo", TKI_READ, pseudo, type_pseudo, num_edges, num_dims);
    const tk_view *out = tki_packed_argument(&call, "grad_pseudo", TKI_WRITE, grad_pseudo,
                                             type_grad_pseudo, num_edges, num_dims);
    if (!tki_accepts(&call)) return call.status;
    const bool forward_was_f64 = tki_is_f64(in) || tki_is_f64(grad);
    return finish_reading(
        &call, "weight_index",
        tk_private_spline_basis_backward(ctx, &spline, grad, in, forward_was_f64, out));
}

static const tk_view *input(tki_call *call, const char *name, tk_input array, int64_t rows,
                            int64_t columns) {
    return tki_packed_argument(call, name, TKI_READ, array.data, array.type, rows, columns);
}

static const tk_view *gradient(tki_call *call, const char *name, tk_output array, int64_t rows,
                               int64_t columns) {
    return tki_optional_argument(call, name, TKI_WRITE, array.data, array.type, rows, columns);
}

/* `shape` is weights x in x out. */
static const tk_view *weights(tki_call *call, const char *name, tki_access access, const void *data,
                              tk_dtype type, const int64_t shape[3]) {
    tki_count(call, name, 3, shape);
    tk_view *view = tki_packed_argument(call, name, access, data, type,
                                        tki_count(call, name, 2, shape), shape[2]);
    if (!tki_is_good(call)) return view;
    view->rank = 3;
    memcpy(view->shape, shape, 3 * sizeof *shape);
    view->strides[2] = view->strides[1];
    view->strides[1] = view->strides[0];
    view->strides[0] *= shape[1];
    return view;
}

static const tk_view *weight_gradient(tki_call *call, const char *name, tk_output array,
                                      const int64_t shape[3]) {
    return array.data ? weights(call, name, TKI_WRITE, array.data, array.type, shape) : NULL;
}

static tk_weighting_inputs weighting_inputs(tki_call *call, int64_t edges, int64_t splines,
                                            const int64_t shape[3], tk_input x, tk_input weight,
                                            tk_input basis, const void *weight_index,
                                            tk_index_type type_index) {
    tk_weighting_inputs inputs = {.weight_index = weight_index, .index_type = type_index};
    tki_require(call, shape[0] <= INT32_MAX, TK_ERR_ARGUMENT, "num_weights is more than 2^31 - 1");
    tki_require(call, splines <= TKI_MAX_SPLINES, TK_ERR_ARGUMENT, "num_splines is more than 2^20");
    inputs.x = input(call, "x", x, edges, shape[1]);
    inputs.weight = weights(call, "weight", TKI_READ, weight.data, weight.type, shape);
    inputs.basis = input(call, "basis", basis, edges, splines);
    tki_index_argument(call, "weight_index", TKI_READ, weight_index, type_index, edges, splines);
    return inputs;
}

tk_status tk_spline_weighting(tk_context *ctx, int64_t num_edges, int64_t num_splines,
                              int64_t num_weights, int64_t in_channels, int64_t out_channels,
                              tk_input x, tk_input weight, tk_input basis, const void *weight_index,
                              tk_index_type type_index, tk_output out) {
    const int64_t shape[] = {num_weights, in_channels, out_channels};
    tki_call call;
    tki_begin(&call);
    tk_weighting_inputs inputs = weighting_inputs(&call, num_edges, num_splines, shape, x, weight,
                                                  basis, weight_index, type_index);
    const tk_view *result =
        tki_packed_argument(&call, "out", TKI_WRITE, out.data, out.type, num_edges, out_channels);
    if (!tki_accepts(&call)) return call.status;
    return finish_reading(&call, "weight_index", tk_private_spline_weighting(ctx, &inputs, result));
}

tk_status tk_spline_weighting_backward(tk_context *ctx, int64_t num_edges, int64_t num_splines,
                                       int64_t num_weights, int64_t in_channels,
                                       int64_t out_channels, tk_input grad_out, tk_input x,
                                       tk_input weight, tk_input basis, const void *weight_index,
                                       tk_index_type type_index, tk_output grad_x,
                                       tk_output grad_weight, tk_output grad_basis) {
    const int64_t shape[] = {num_weights, in_channels, out_channels};
    tki_call call;
    tki_begin(&call);
    tk_weighting_inputs inputs = weighting_inputs(&call, num_edges, num_splines, shape, x, weight,
                                                  basis, weight_index, type_index);
    const tk_view *grad = input(&call, "grad_out", grad_out, num_edges, out_channels);
    const tk_view *of_x = gradient(&call, "grad_x", grad_x, num_edges, in_channels);
    const tk_view *of_weight = weight_gradient(&call, "grad_weight", grad_weight, shape);
    const tk_view *of_basis = gradient(&call, "grad_basis", grad_basis, num_edges, num_splines);
    if (!tki_accepts(&call)) return call.status;
    return finish_reading(
        &call, "weight_index",
        tk_private_spline_weighting_backward(ctx, &inputs, grad, of_x, of_weight, of_basis));
}

tk_status tk_spline_graph_create(tk_context *ctx, int64_t num_sources, int64_t num_targets,
                                 int64_t num_edges, const void *sources, const void *targets,
                                 tk_index_type type_index, int num_dims, const void *pseudo,
                                 tk_dtype type_pseudo, const int64_t *kernel_size,
                                 const uint8_t *is_open_spline, int degree,
                                 tk_aggregation aggregation, tk_spline_graph **graph) {
    const tk_spline_arguments spline = {num_dims, degree, kernel_size, is_open_spline};
    tki_call call;
    tki_begin(&call);
    require_spline(&call, &spline);
    tki_require_size(&call, num_edges);
    tki_require_size(&call, num_sources);
    tki_require_size(&call, num_targets);
    tki_require(&call, num_sources <= INT32_MAX, TK_ERR_ARGUMENT,
                "num_sources is more than 2^31 - 1");
    tki_require(&call, num_targets <= INT32_MAX, TK_ERR_ARGUMENT,
                "num_targets is more than 2^31 - 1");
    tki_require_enum(&call, aggregation, TK_AGGR_MAX, TK_ERR_ARGUMENT);
    tki_require_pointer(&call, graph);
    tki_index_argument(&call, "sources", TKI_READ, sources, type_index, 1, num_edges);
    tki_index_argument(&call, "targets", TKI_READ, targets, type_index, 1, num_edges);
    const tk_view *in =
        tki_packed_argument(&call, "pseudo", TKI_READ, pseudo, type_pseudo, num_edges, num_dims);
    if (!tki_accepts(&call)) return call.status;
    return finish_reading(&call, "sources or targets",
                          tk_private_spline_graph(ctx, num_sources, num_targets, sources, targets,
                                                  type_index, in, &spline, aggregation, graph));
}

static tk_conv_views conv_inputs(tki_call *call, const tk_spline_graph *graph,
                                 const int64_t shape[3], int64_t root_channels, tk_input x_source,
                                 tk_input x_target, tk_input weight, tk_input root_weight) {
    tk_conv_views inputs = {input(call, "x_source", x_source, graph->by_source.nodes, shape[1])};
    inputs.weight = weights(call, "weight", TKI_READ, weight.data, weight.type, shape);
    tki_require_size(call, root_channels);
    if (root_weight.data) {
        inputs.x_target = input(call, "x_target", x_target, graph->by_target.nodes, root_channels);
        inputs.root_weight = input(call, "root_weight", root_weight, root_channels, shape[2]);
    }
    return inputs;
}

tk_status tk_spline_conv(tk_context *ctx, const tk_spline_graph *graph, int64_t in_channels,
                         int64_t root_channels, int64_t out_channels, tk_input x_source,
                         tk_input x_target, tk_input weight, tk_input root_weight, tk_input bias,
                         tk_activation activation, tk_output out) {
    tki_call call;
    tki_begin(&call);
    if (!tki_require_pointer(&call, graph)) return call.status;
    const int64_t shape[] = {graph->spline.num_weights, in_channels, out_channels};
    tk_conv_views inputs =
        conv_inputs(&call, graph, shape, root_channels, x_source, x_target, weight, root_weight);
    inputs.bias =
        tki_optional_argument(&call, "bias", TKI_READ, bias.data, bias.type, 1, out_channels);
    tki_require_activation(&call, activation);
    const tk_view *result = tki_packed_argument(&call, "out", TKI_WRITE, out.data, out.type,
                                                graph->by_target.nodes, out_channels);
    if (!tki_accepts(&call)) return call.status;
    return tki_finish(&call, tk_private_spline_conv(ctx, graph, &inputs, activation, result));
}

tk_status tk_spline_conv_backward(tk_context *ctx, const tk_spline_graph *graph,
                                  int64_t in_channels, int64_t root_channels, int64_t out_channels,
                                  tk_input grad_preactivation, tk_input x_source, tk_input x_target,
                                  tk_input weight, tk_input root_weight,
                                  const tk_spline_conv_grads *grads) {
    tki_call call;
    tki_begin(&call);
    if (!tki_require_pointer(&call, graph) || !tki_require_pointer(&call, grads))
        return call.status;
    const int64_t shape[] = {graph->spline.num_weights, in_channels, out_channels};
    const int64_t sources = graph->by_source.nodes, targets = graph->by_target.nodes;
    tk_conv_views inputs =
        conv_inputs(&call, graph, shape, root_channels, x_source, x_target, weight, root_weight);
    const tk_view *grad =
        input(&call, "grad_preactivation", grad_preactivation, targets, out_channels);
    tki_require(&call, root_weight.data || (!grads->x_target.data && !grads->root_weight.data),
                TK_ERR_ARGUMENT, "grads asks for x_target or root_weight, but root_weight is NULL");
    const bool one_x = grads->x_target.data == grads->x_source.data &&
                       grads->x_target.type == grads->x_source.type && sources == targets &&
                       root_channels == in_channels;
    tk_conv_views outputs = {
        gradient(&call, "grads->x_source", grads->x_source, sources, in_channels)};
    outputs.x_target =
        one_x ? outputs.x_source
              : gradient(&call, "grads->x_target", grads->x_target, targets, root_channels);
    outputs.weight = weight_gradient(&call, "grads->weight", grads->weight, shape);
    outputs.root_weight =
        gradient(&call, "grads->root_weight", grads->root_weight, root_channels, out_channels);
    outputs.bias = gradient(&call, "grads->bias", grads->bias, 1, out_channels);
    outputs.pseudo =
        gradient(&call, "grads->pseudo", grads->pseudo, graph->num_edges, graph->spline.dims);
    if (!tki_accepts(&call)) return call.status;
    return tki_finish(&call, tk_private_spline_conv_backward(ctx, graph, &inputs, grad, &outputs));
}
