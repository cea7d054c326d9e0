/* A target's pointwise kernels. */
#pragma once

#include "activations.h"
#include "elementwise.h"

const tki_pointwise_kernels TARGET_NAME(pointwise) = {
    .activate = activate,
    .activations = ACTIVATIONS,
    .num_activations = sizeof ACTIVATIONS / sizeof *ACTIVATIONS,
    .combine = combine,
};
