/* The public matrix products. */
#include "../gemm/plan.h"
#include "call.h"

/* op(x), which is rows x columns. */
static const tk_view *operand(tki_call *call, tk_trans trans, int64_t rows, int64_t columns,
                              const void *data, tk_dtype type, int64_t stride) {
    tki_require(call, (unsigned)trans <= TK_TRANS, TK_ERR_ARGUMENT);
    if (trans == TK_NO_TRANS)
        return tki_matrix_argument(call, TKI_READ, data, type, rows, columns, stride);
    tk_view *view = tki_matrix_argument(call, TKI_READ, data, type, columns, rows, stride);
    tki_view_of(view, (tki_matrix){view->data, type, view->strides[1], view->strides[0]}, rows,
                columns);
    return view;
}

static tk_status multiply(tk_context *ctx, tki_call *call, int64_t m, int64_t n, double alpha,
                          const tk_view *a, const tk_view *b, const tk_prepacked *packed_b,
                          double beta, void *c, tk_dtype type_c, int64_t ldc, const void *bias,
                          tk_activation activation) {
    const tk_view *out = tki_matrix_argument(call, TKI_WRITE, c, type_c, m, n, ldc);
    const tk_view *offsets = tki_optional_argument(call, TKI_READ, bias, type_c, 1, n);
    tki_require_activation(call, activation);
    if (!tki_accepts(call)) return call->status;
    return tk_private_gemm(ctx, a, b, packed_b, offsets, activation, alpha, beta, out);
}

tk_status tk_gemm(tk_context *ctx, tk_trans trans_a, tk_trans trans_b, int64_t m, int64_t n,
                  int64_t k, double alpha, const void *a, tk_dtype type_a, int64_t lda,
                  const void *b, tk_dtype type_b, int64_t ldb, double beta, void *c,
                  tk_dtype type_c, int64_t ldc, const void *bias, tk_activation activation) {
    tki_call call;
    tki_begin(&call);
    const tk_view *left = operand(&call, trans_a, m, k, a, type_a, lda);
    const tk_view *right = operand(&call, trans_b, k, n, b, type_b, ldb);
    return multiply(ctx, &call, m, n, alpha, left, right, NULL, beta, c, type_c, ldc, bias,
                    activation);
}

tk_status tk_prepack(tk_context *ctx, tk_trans trans_b, int64_t k, int64_t n, const void *b,
                     tk_dtype type_b, int64_t ldb, tk_dtype type_packed, tk_prepacked **packed) {
    tki_call call;
    tki_begin(&call);
    const tk_view *plain = operand(&call, trans_b, k, n, b, type_b, ldb);
    tki_require(&call, (unsigned)type_packed <= TK_BF16, TK_ERR_DTYPE);
    tki_require(&call, packed, TK_ERR_ARGUMENT);
    return tki_accepts(&call) ? tk_private_prepack(ctx, plain, type_packed, packed) : call.status;
}

tk_status tk_gemm_prepacked(tk_context *ctx, tk_trans trans_a, int64_t m, double alpha,
                            const void *a, tk_dtype type_a, int64_t lda, const tk_prepacked *b,
                            double beta, void *c, tk_dtype type_c, int64_t ldc, const void *bias,
                            tk_activation activation) {
    if (!b) return TK_ERR_ARGUMENT;
    tki_call call;
    tki_begin(&call);
    const tk_view *left = operand(&call, trans_a, m, b->k, a, type_a, lda);
    return multiply(ctx, &call, m, b->n, alpha, left, NULL, b, beta, c, type_c, ldc, bias,
                    activation);
}
