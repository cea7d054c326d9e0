/* The matrix products. ops/view.h says what they trust. */
#pragma once

#include "../ops/view.h"

/* A prepacked matrix or its transpose, from one of that operand's columns on. */
typedef struct {
    const tk_prepacked *matrix;
    bool is_transposed;
    int64_t first_column; /* a multiple of 192, which is whole panels and spans everywhere */
} tki_packed_operand;

/* All have rank 2 or more, and batch axes that broadcast to out's. One of b and packed_b is NULL.
 * bias is NULL, or has n values on its last axis. `compute` is for a b that is not prepacked. */
TK_API tk_status tk_private_gemm(tk_context *ctx, const tk_view *a, const tk_view *b,
                                 const tki_packed_operand *packed_b, const tk_view *bias,
                                 tk_activation activation, double alpha, double beta,
                                 tk_compute compute, const tk_view *out);

/* The rows of a, and `experts`, broadcast to the rows of out. bias is NULL, or a matrix with a row
 * for each expert or one for all. */
typedef struct {
    const tk_view *a;
    tki_packed_operand b;
    const tk_view *experts;
    tk_index_type index_type;
    const tk_view *bias;
    tk_activation activation;
    double alpha, beta;
    const tk_view *out;
} tk_private_expert_product;

/* An id outside the stack is TK_ERR_BOUNDS. */
TK_API tk_status tk_private_gemm_experts(tk_context *ctx, const tk_private_expert_product *call);

/* The name of the method that this product would take, and whether threads would share out its
 * slabs of k. For tests. */
TK_API const char *tk_private_gemm_method(tk_context *ctx, const tk_view *a, const tk_view *b,
                                          const tki_packed_operand *packed_b, tk_compute compute,
                                          const tk_view *out, bool *cuts_depth);
