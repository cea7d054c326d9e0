/* The gradients of a convolution that must be taken edge by edge: that of the pseudo-coordinates,
 * and under `max` those of x and the weights too. */
#pragma once

#include "edge_messages.h"
#include "finish.h"

typedef struct {
    const tk_spline_graph *graph;
    const tki_edge_order *by_source;
    tki_messenger messenger;
    tki_matrix x, grad_out;
    const tk_view *grad_pseudo;

    /* For `max`. A target's share is its gradient over the number of messages that tie. */
    bool wants_x, wants_weight;
    tki_conv_finish finish;
    tki_weight_sums sums;
    tki_rows maxima, shares;

    tki_workers workers;
    int64_t num_tasks, maxima_at, shares_at;
} tki_edge_grads;

/* `root` is NULL, or the root weight whose part belongs in the gradient of x_source. False if
 * there is no memory. */
bool tki_edge_grads_plan(tki_edge_grads *pass, tki_team *team, const tki_kernels *kernels,
                         const tk_spline_graph *graph, const tk_conv_views *inputs,
                         const tk_view *root, const tk_view *grad_out, const tk_conv_views *grads,
                         int64_t *total);
void tki_edge_grads_run(tki_edge_grads *pass, tki_team *team, char *scratch);
