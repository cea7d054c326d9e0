/* A target's spline kernels. */
#pragma once

#include "basis.h"
#include "gather.h"

const tki_spline_kernels TARGET_NAME(spline) = {
    .all_within = all_within,
    .spline_basis = spline_basis,
    .spline_basis_backward = spline_basis_backward,
    .sum_rows = sum_rows,
    .dot_rows = dot_rows,
    .raise_maxima = raise_maxima,
    .route_shares = route_shares,
};
