/* The public matrix products. */
#include "../gemm/plan.h"
#include "call.h"

static void require_sizes(tki_call *call, int64_t m, int64_t n, int64_t k) {
    tki_require_size(call, m);
    tki_require_size(call, n);
    tki_require_size(call, k);
}

static tk_status multiply(tk_context *ctx, tki_call *call, tk_compute compute, int64_t n,
                          double alpha, const tk_view *a, const tk_view *b,
                          const tki_packed_operand *packed_b, double beta, const tk_view *c,
                          const void *bias, tk_dtype type_bias, tk_activation activation) {
    const tk_view *offsets = tki_optional_argument(call, "bias", TKI_READ, bias, type_bias, 1, n);
    tki_require_activation(call, activation);
    if (!tki_is_good(call)) return call->status;
    tki_require_narrow(call, compute, "a", a->type);
    if (b) tki_require_narrow(call, compute, "b", b->type);
    tki_require_narrow(call, compute, "c", c->type);
    if (!tki_accepts(call)) return call->status;
    return tki_finish(
        call, tk_private_gemm(ctx, a, b, packed_b, offsets, activation, alpha, beta, compute, c));
}

tk_status tk_gemm(tk_context *ctx, tk_trans trans_a, tk_trans trans_b, int64_t m, int64_t n,
                  int64_t k, double alpha, const void *a, tk_dtype type_a, int64_t lda,
                  const void *b, tk_dtype type_b, int64_t ldb, double beta, void *c,
                  tk_dtype type_c, int64_t ldc, const void *bias, tk_activation activation) {
    tki_call call;
    tki_begin(&call);
    require_sizes(&call, m, n, k);
    const tk_view *left = tki_operand_argument(&call, "a", trans_a, m, k, a, type_a, lda);
    const tk_view *right = tki_operand_argument(&call, "b", trans_b, k, n, b, type_b, ldb);
    const tk_view *out = tki_matrix_argument(&call, "c", TKI_WRITE, c, type_c, m, n, ldc);
    return multiply(ctx, &call, TK_COMPUTE_DEFAULT, n, alpha, left, right, NULL, beta, out, bias,
                    type_c, activation);
}

static tk_status multiply_batch(const char *function, tk_context *ctx, tk_compute compute,
                                tk_trans trans_a, tk_trans trans_b, int64_t batch, int64_t m,
                                int64_t n, int64_t k, double alpha, const void *a, tk_dtype type_a,
                                int64_t lda, int64_t batch_stride_a, const void *b, tk_dtype type_b,
                                int64_t ldb, int64_t batch_stride_b, double beta, void *c,
                                tk_dtype type_c, int64_t ldc, int64_t batch_stride_c,
                                const void *bias, tk_dtype type_bias, tk_activation activation) {
    tki_call call;
    tki_begin_as(&call, function);
    tki_require_compute(&call, compute, TK_UNQUANTIZED);
    tki_require_size(&call, batch);
    require_sizes(&call, m, n, k);
    if (batch == 0) m = k = 0; /* no matrix has elements, so each may be NULL */
    tk_view *left = tki_operand_argument(&call, "a", trans_a, m, k, a, type_a, lda);
    tki_add_batch_axis(&call, left, batch, batch_stride_a);
    tk_view *right = tki_operand_argument(&call, "b", trans_b, k, n, b, type_b, ldb);
    /* Seen as one matrix, a shared b is packed once for the whole batch. */
    if (batch_stride_b != 0) tki_add_batch_axis(&call, right, batch, batch_stride_b);
    tk_view *out = tki_matrix_argument(&call, "c", TKI_WRITE, c, type_c, m, n, ldc);
    tki_add_batch_axis(&call, out, batch, batch_stride_c);
    return multiply(ctx, &call, compute, n, alpha, left, right, NULL, beta, out, bias, type_bias,
                    activation);
}

tk_status tk_gemm_batched(tk_context *ctx, tk_trans trans_a, tk_trans trans_b, int64_t batch,
                          int64_t m, int64_t n, int64_t k, double alpha, const void *a,
                          tk_dtype type_a, int64_t lda, int64_t batch_stride_a, const void *b,
                          tk_dtype type_b, int64_t ldb, int64_t batch_stride_b, double beta,
                          void *c, tk_dtype type_c, int64_t ldc, int64_t batch_stride_c,
                          const void *bias, tk_dtype type_bias, tk_activation activation) {
    return multiply_batch(__func__, ctx, TK_COMPUTE_DEFAULT, trans_a, trans_b, batch, m, n, k,
                          alpha, a, type_a, lda, batch_stride_a, b, type_b, ldb, batch_stride_b,
                          beta, c, type_c, ldc, batch_stride_c, bias, type_bias, activation);
}

tk_status tk_gemm_with(tk_context *ctx, tk_compute compute, tk_trans trans_a, tk_trans trans_b,
                       int64_t batch, int64_t m, int64_t n, int64_t k, double alpha, const void *a,
                       tk_dtype type_a, int64_t lda, int64_t batch_stride_a, const void *b,
                       tk_dtype type_b, int64_t ldb, int64_t batch_stride_b, double beta, void *c,
                       tk_dtype type_c, int64_t ldc, int64_t batch_stride_c, const void *bias,
                       tk_dtype type_bias, tk_activation activation) {
    return multiply_batch(__func__, ctx, compute, trans_a, trans_b, batch, m, n, k, alpha, a,
                          type_a, lda, batch_stride_a, b, type_b, ldb, batch_stride_b, beta, c,
                          type_c, ldc, batch_stride_c, bias, type_bias, activation);
}

static tk_status prepack(const char *function, tk_context *ctx, tk_compute compute,
                         tk_trans trans_b, int64_t k, int64_t n, const void *b, tk_dtype type_b,
                         int64_t ldb, tk_dtype type_packed, tk_prepacked **packed) {
    tki_call call;
    tki_begin_as(&call, function);
    tki_require_compute(&call, compute, TK_UNQUANTIZED);
    require_sizes(&call, 0, n, k);
    const tk_view *plain = tki_operand_argument(&call, "b", trans_b, k, n, b, type_b, ldb);
    tki_require_enum(&call, type_packed, TK_BF16, TK_ERR_DTYPE);
    tki_require_narrow(&call, compute, "b", type_b);
    tki_require_narrow(&call, compute, "type_packed", type_packed);
    tki_require_pointer(&call, packed);
    if (!tki_accepts(&call)) return call.status;
    return tki_finish(&call,
                      tk_private_prepack(ctx, plain, type_packed, TK_UNQUANTIZED, compute, packed));
}

tk_status tk_prepack(tk_context *ctx, tk_trans trans_b, int64_t k, int64_t n, const void *b,
                     tk_dtype type_b, int64_t ldb, tk_dtype type_packed, tk_prepacked **packed) {
    return prepack(__func__, ctx, TK_COMPUTE_DEFAULT, trans_b, k, n, b, type_b, ldb, type_packed,
                   packed);
}

tk_status tk_prepack_with(tk_context *ctx, tk_compute compute, tk_trans trans_b, int64_t k,
                          int64_t n, const void *b, tk_dtype type_b, int64_t ldb,
                          tk_dtype type_packed, tk_prepacked **packed) {
    return prepack(__func__, ctx, compute, trans_b, k, n, b, type_b, ldb, type_packed, packed);
}

static tk_status multiply_packed(tk_context *ctx, tki_call *call, tk_trans trans_a, int64_t m,
                                 double alpha, const void *a, tk_dtype type_a, int64_t lda,
                                 tki_packed_operand b, double beta, void *c, tk_dtype type_c,
                                 int64_t ldc, const void *bias, tk_activation activation) {
    if (!tki_require_one_matrix(call, b.matrix)) return call->status;
    tki_require_size(call, m);
    const int64_t k = b.is_transposed ? b.matrix->n : b.matrix->k;
    const int64_t n = b.is_transposed ? b.matrix->k : b.matrix->n;
    const tk_view *left = tki_operand_argument(call, "a", trans_a, m, k, a, type_a, lda);
    const tk_view *out = tki_matrix_argument(call, "c", TKI_WRITE, c, type_c, m, n, ldc);
    return multiply(ctx, call, b.matrix->compute, n, alpha, left, NULL, &b, beta, out, bias, type_c,
                    activation);
}

tk_status tk_gemm_prepacked(tk_context *ctx, tk_trans trans_a, int64_t m, double alpha,
                            const void *a, tk_dtype type_a, int64_t lda, const tk_prepacked *b,
                            double beta, void *c, tk_dtype type_c, int64_t ldc, const void *bias,
                            tk_activation activation) {
    tki_call call;
    tki_begin(&call);
    return multiply_packed(ctx, &call, trans_a, m, alpha, a, type_a, lda,
                           (tki_packed_operand){b, false}, beta, c, type_c, ldc, bias, activation);
}

tk_status tk_gemm_prepacked_transposed(tk_context *ctx, tk_trans trans_a, int64_t m, double alpha,
                                       const void *a, tk_dtype type_a, int64_t lda,
                                       const tk_prepacked *b, double beta, void *c, tk_dtype type_c,
                                       int64_t ldc, const void *bias, tk_activation activation) {
    tki_call call;
    tki_begin(&call);
    return multiply_packed(ctx, &call, trans_a, m, alpha, a, type_a, lda,
                           (tki_packed_operand){b, true}, beta, c, type_c, ldc, bias, activation);
}
