/* A target's spline kernels. */
#pragma once

#include "basis.h"
#include "gather.h"
#include "slots.h"

const tki_spline_kernels TARGET_NAME(spline) = {
    .all_within = all_within,
    .spline_basis = spline_basis,
    .spline_basis_backward = spline_basis_backward,
    .sum_rows = sum_rows,
    .dot_rows = dot_rows,
    .add_to_slots = add_to_slots,
    .add_from_slots = add_from_slots,
    .add_messages = add_messages,
    .divide_shares = divide_shares,
    .raise_maxima = raise_maxima,
    .route_shares = route_shares,
};
