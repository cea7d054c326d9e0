/* The matrix products. ops/view.h says what they trust. */
#pragma once

#include "../ops/view.h"

/* All have rank 2 or more, and batch axes that broadcast to out's. One of b and packed_b is NULL.
 * bias is NULL, or has n values on its last axis. */
TK_API tk_status tk_private_gemm(tk_context *ctx, const tk_view *a, const tk_view *b,
                                 const tk_prepacked *packed_b, const tk_view *bias,
                                 tk_activation activation, double alpha, double beta,
                                 const tk_view *out);

/* The name of the method that this product would take, and whether threads would share out its
 * slabs of k. For tests. */
TK_API const char *tk_private_gemm_method(tk_context *ctx, const tk_view *a, const tk_view *b,
                                          const tk_prepacked *packed_b, const tk_view *out,
                                          bool *cuts_depth);
