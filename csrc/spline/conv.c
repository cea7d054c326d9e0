/* Spline convolution. */
#include "pass.h"
#include "wide_conv.h"

tk_status tk_private_spline_conv(tk_context *ctx, const tk_spline_graph *graph,
                                 const tk_conv_views *inputs, tk_activation activation,
                                 const tk_view *out) {
    TKI_TEAM(team, ctx);
    const tk_view *all[] = {inputs->x_source, inputs->x_target, inputs->weight, inputs->root_weight,
                            out};
    const tki_kernels *kernels = tki_kernels_for_views(all, sizeof all / sizeof *all);
    const int64_t columns = out->shape[1], width = tki_padded(kernels, columns);
    if (tki_is_empty(out)) return TK_OK;
    const bool is_wide = tki_suits_pairs(team, graph, inputs->weight);
    union {
        tki_conv_pass pass;
        tki_wide_conv wide;
    } plan;
    int64_t total = 0;
    tki_reserve(&total, width, kernels->size); /* the bias, padded */
    const bool planned =
        is_wide ? tki_wide_conv_plan(&plan.wide, team, kernels, graph, inputs, out, &total)
                : tki_conv_plan(&plan.pass, team, kernels, graph, false, inputs, out, &total);
    char *scratch = planned ? tki_scratch_acquire(total) : NULL;
    if (!scratch) return TK_ERR_MEMORY;
    tki_conv_finish *finish = is_wide ? &plan.wide.finish : &plan.pass.finish;
    if (inputs->bias) {
        finish->bias = memset(scratch, 0, width * kernels->size);
        tki_move_matrix(kernels, 1, columns, tki_matrix_of(inputs->bias),
                        tki_dense(scratch, kernels->type, width));
    }
    finish->activation = activation;
    if (is_wide)
        tki_wide_conv_run(&plan.wide, team, scratch);
    else
        tki_conv_run(&plan.pass, team, scratch);
    tki_scratch_release(scratch);
    return TK_OK;
}
