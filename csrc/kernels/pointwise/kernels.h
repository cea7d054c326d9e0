/* A target's pointwise kernels. */
#pragma once

#include "activations.h"
#include "elementwise.h"
#if SIMD_CONVERTS_HALVES
#include "halves.h"
#endif

const tki_pointwise_kernels TARGET_NAME(pointwise) = {
    .activate = activate,
    .activations = ACTIVATIONS,
    .num_activations = sizeof ACTIVATIONS / sizeof *ACTIVATIONS,
    .combine = combine,
#if SIMD_CONVERTS_HALVES
    .rectify_halves = rectify_halves,
    .combine_halves = combine_halves,
#endif
};
