/* A target's row kernels. */
#pragma once

#include "gradients.h"
#include "norms.h"
#include "rotary.h"
#include "selection.h"
#include "softmax.h"

const tki_row_kernels TARGET_NAME(rows) = {
    .softmax = {{summarize_softmax, softmax}, {summarize_softmax_across, softmax_across}},
    .layer_norm = {{summarize_layer_norm, layer_norm},
                   {summarize_layer_norm_across, layer_norm_across}},
    .rms_norm = {{summarize_rms_norm, rms_norm}, {summarize_rms_norm_across, rms_norm_across}},
    .softmax_backward = softmax_backward,
    .layer_norm_backward = layer_norm_backward,
    .rms_norm_backward = rms_norm_backward,
    .cross_entropy = cross_entropy,
    .rotate = rotate,
    .offer = offer,
    .best_indices = best_indices,
    .best_across = best_across,
};
