/* One pass of a convolution over the bands of a graph. With its operands transposed, the same pass
 * gives the gradient of x. */
#pragma once

#include "../gemm/plan.h"
#include "edge_messages.h"
#include "finish.h"
#include "slots.h"
#include "sorted_terms.h"

typedef enum {
    TKI_GATHER_FIRST,    /* the terms, as terms.h describes */
    TKI_TRANSFORM_FIRST, /* x times every weight, where that is narrower than x; then sums */
    TKI_SLOTS,           /* as slots.h describes */
    TKI_MAXIMUM,
} tki_conv_method;

typedef struct {
    const tk_spline_graph *graph;
    const tki_graph_side *side;
    tki_conv_method method;
    tki_matrix x;
    const char *source_scales, *owner_scales; /* NULL for 1 */
    const tki_sorted_terms *sorted;           /* NULL if the terms are those of the slots */
    tki_slots slots;
    tki_weights weights;
    tki_gemm transform;
    const char *untransformed;
    tki_messenger messenger;
    tki_conv_finish finish;
    tki_workers workers;
    int64_t tile_rows, transformed_at, transform_at;
} tki_conv_pass;

/* Forward into the targets; or `backward` into the sources, for a linear aggregation. False if
 * there is no memory. */
bool tki_conv_plan(tki_conv_pass *pass, tki_team *team, const tki_kernels *kernels,
                   const tk_spline_graph *graph, bool backward, const tk_conv_views *operands,
                   const tk_view *out, int64_t *total);
int64_t tki_conv_worker_bytes(const tki_conv_pass *pass);
void tki_conv_run(tki_conv_pass *pass, tki_team *team, char *scratch);
