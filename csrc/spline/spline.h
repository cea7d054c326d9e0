/* The spline operations. ops/view.h says what they trust. */
#pragma once

#include "../ops/view.h"

typedef struct {
    int dims, degree;
    const int64_t *kernel_size;
    const uint8_t *is_open;
} tk_spline_arguments;

/* Bad pseudo-coordinates are TK_ERR_ARGUMENT, and bad indices TK_ERR_BOUNDS. Views are matrices
 * but for weights (rank 3) and bias (rank 1). A NULL view is left out. Index arrays are packed,
 * but for the one that spline_basis writes, and so is the gradient of a weight. The rows of x and
 * of grad_out are contiguous. */
TK_API tk_status tk_private_spline_basis(tk_context *ctx, const tk_spline_arguments *spline,
                                         const tk_view *pseudo, const tk_view *basis,
                                         const tk_view *weight_index, tk_index_type index_type);
TK_API tk_status tk_private_spline_basis_backward(tk_context *ctx,
                                                  const tk_spline_arguments *spline,
                                                  const tk_view *grad_basis, const tk_view *pseudo,
                                                  bool forward_was_f64, const tk_view *grad_pseudo);

typedef struct {
    const tk_view *x, *weight, *basis;
    const void *weight_index;
    tk_index_type index_type;
} tk_weighting_inputs;

TK_API tk_status tk_private_spline_weighting(tk_context *ctx, const tk_weighting_inputs *inputs,
                                             const tk_view *out);
TK_API tk_status tk_private_spline_weighting_backward(
    tk_context *ctx, const tk_weighting_inputs *inputs, const tk_view *grad_out,
    const tk_view *grad_x, const tk_view *grad_weight, const tk_view *grad_basis);

TK_API tk_status tk_private_spline_graph(tk_context *ctx, int64_t num_sources, int64_t num_targets,
                                         const void *sources, const void *targets,
                                         tk_index_type index_type, const tk_view *pseudo,
                                         const tk_spline_arguments *spline,
                                         tk_aggregation aggregation, tk_spline_graph **graph);

/* Copies out the edges and pseudo-coordinates that the graph was made from, all packed. */
TK_API void tk_private_spline_graph_edges(const tk_spline_graph *graph, int32_t *sources,
                                          int32_t *targets, void *pseudo);

/* Whether the graph was made from just these. There are as many as it has, and pseudo is packed and
 * of its type. */
TK_API bool tk_private_spline_graph_has_edges(tk_context *ctx, const tk_spline_graph *graph,
                                              const void *sources, const void *targets,
                                              tk_index_type index_type, const void *pseudo);

/* The memory that the graph has filled so far. */
TK_API int64_t tk_private_spline_graph_bytes(const tk_spline_graph *graph);

/* The convolution's operands, or their gradients. If the gradients x_source and x_target are the
 * same view, it gets the sum. */
typedef struct {
    const tk_view *x_source, *x_target, *weight, *root_weight, *bias, *pseudo;
} tk_conv_views;

TK_API tk_status tk_private_spline_conv(tk_context *ctx, const tk_spline_graph *graph,
                                        const tk_conv_views *inputs, tk_activation activation,
                                        const tk_view *out);
TK_API tk_status tk_private_spline_conv_backward(tk_context *ctx, const tk_spline_graph *graph,
                                                 const tk_conv_views *inputs,
                                                 const tk_view *grad_out,
                                                 const tk_conv_views *grads);
