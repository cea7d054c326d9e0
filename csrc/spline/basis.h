/* The spline basis of a run of edges, for the operations that need it on the way. */
#pragma once

#include "../ops/operation.h"
#include "spline.h"

/* One worker's buffers, each with a row for a dimension or a column, of 64 edges or more. */
typedef struct {
    char pseudo[TKI_MAX_SPLINE_DIMS * 64 * 8], grad_pseudo[TKI_MAX_SPLINE_DIMS * 64 * 8];
    char basis[TKI_BASIS_COLUMNS * 64 * 8];
    int32_t weight_index[TKI_BASIS_COLUMNS * 64];
} tki_basis_work;

tki_spline tki_spline_of(const tk_spline_arguments *arguments);

bool tki_pseudo_is_valid(tki_team *team, const tki_spline *spline, const tk_view *pseudo);

/* The matrices have a row for each edge. */
void tki_basis_rows(const tki_kernels *kernels, const tki_spline *spline, int64_t edges,
                    tki_matrix pseudo, tki_matrix basis, tki_matrix weight_index,
                    tk_index_type index_type, tki_basis_work *work);
void tki_basis_backward_rows(const tki_kernels *kernels, const tki_spline *spline, int64_t edges,
                             tki_matrix pseudo, tki_matrix grad_basis, tki_matrix grad_pseudo,
                             tki_basis_work *work);
