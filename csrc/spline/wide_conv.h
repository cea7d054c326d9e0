/* A convolution and its gradients by the method of pairs.h. */
#pragma once

#include "../gemm/plan.h"
#include "edge_messages.h"
#include "finish.h"
#include "pairs.h"

/* Messages are collected in tables with a row for each node. */
typedef struct {
    tki_pairs pairs;
    tki_rows totals, shares; /* for each target: the sum or maximum, and the number that tie */
    tki_rows grad_x;         /* for each source */
    int64_t tables_at;
    const tk_view *grad_out, *grad_pseudo;
    tki_weight_sums sums;
    bool wants_x, wants_weight;

    /* The result, or the gradient of x: root's product is added to the table, which is stored. */
    bool has_root;
    tki_gemm root;
    tki_gemm_data root_data;
    int64_t root_at;
    tki_conv_finish finish;
} tki_wide_conv;

/* Each is false if there is no memory. */
bool tki_wide_conv_plan(tki_wide_conv *conv, tki_team *team, const tki_kernels *kernels,
                        const tk_spline_graph *graph, const tk_conv_views *inputs,
                        const tk_view *out, int64_t *total);
void tki_wide_conv_run(tki_wide_conv *conv, tki_team *team, char *scratch);

/* `root` is NULL, or the root weight whose part belongs in the gradient of x_source. */
bool tki_wide_grads_plan(tki_wide_conv *conv, tki_team *team, const tki_kernels *kernels,
                         const tk_spline_graph *graph, const tk_conv_views *inputs,
                         const tk_view *root, const tk_view *grad_out, const tk_conv_views *grads,
                         int64_t *total);
void tki_wide_grads_run(tki_wide_conv *conv, tki_team *team, char *scratch);
