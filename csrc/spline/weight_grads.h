/* The gradient of the weights of a sum or a mean. */
#pragma once

#include "slots.h"
#include "sorted_terms.h"

/* The terms of one side sum the rows of the operand at their other ends, the narrower of x and
 * grad_out. Those sums are multiplied by their owners' rows of the other. */
typedef struct {
    const tki_graph_side *side;
    const tki_sorted_terms *sorted; /* NULL for slots */
    tki_slots slots;
    bool by_target;
    tki_matrix x, grad_out;
    const char *target_scales;
    tki_weight_sums sums;
    tki_workers workers;
    int64_t ranges, tile_rows;
} tki_weight_grads;

/* False if there is no memory. */
bool tki_weight_grads_plan(tki_weight_grads *pass, tki_team *team, const tki_kernels *kernels,
                           const tk_spline_graph *graph, const tk_view *x, const tk_view *grad_out,
                           const tk_view *grad_weight, int64_t *total);
void tki_weight_grads_run(tki_weight_grads *pass, tki_team *team, char *scratch);
