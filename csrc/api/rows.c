/* The public functions that a language model uses around its products. */
#include "call.h"

tk_status tk_gated_activation(tk_context *ctx, tk_activation activation, int64_t m, int64_t n,
                              double alpha, const void *x, tk_dtype type_x, int64_t stride_x,
                              const void *gate, tk_dtype type_gate, int64_t stride_gate,
                              double beta, void *y, tk_dtype type_y, int64_t stride_y) {
    tki_call call;
    tki_begin(&call);
    tki_require_activation(&call, activation);
    tki_require_size(&call, m);
    tki_require_size(&call, n);
    const tk_view *in = tki_matrix_argument(&call, "x", TKI_READ, x, type_x, m, n, stride_x);
    const tk_view *factor =
        tki_matrix_argument(&call, "gate", TKI_READ, gate, type_gate, m, n, stride_gate);
    const tk_view *out =
        tki_matrix_argument(&call, "y", TKI_WRITE_IN_PLACE, y, type_y, m, n, stride_y);
    if (!tki_accepts(&call)) return call.status;
    return tki_finish(&call, tk_private_activation(ctx, activation, alpha, in, factor, beta, out));
}

tk_status tk_rms_norm(tk_context *ctx, int64_t m, int64_t n, const void *x, tk_dtype type_x,
                      int64_t stride_x, const void *weight, tk_dtype type_weight, double eps,
                      void *y, tk_dtype type_y, int64_t stride_y) {
    tki_call call;
    tki_begin(&call);
    tki_require_size(&call, m);
    tki_require_size(&call, n);
    const tk_view *in = tki_matrix_argument(&call, "x", TKI_READ, x, type_x, m, n, stride_x);
    const tk_view *scales =
        tki_optional_argument(&call, "weight", TKI_READ, weight, type_weight, 1, n);
    const tk_view *out =
        tki_matrix_argument(&call, "y", TKI_WRITE_IN_PLACE, y, type_y, m, n, stride_y);
    tki_require_eps(&call, eps);
    if (!tki_accepts(&call)) return call.status;
    return tki_finish(&call, tk_private_rms_norm(ctx, in, scales, eps, out));
}

/* Makes each row of a matrix into `heads` rows of `size`, along a new middle axis. */
static const tk_view *split_rows(tk_view *view, int64_t heads, int64_t size) {
    view->rank = 3;
    view->shape[2] = size, view->strides[2] = view->strides[1];
    view->shape[1] = heads, view->strides[1] *= size;
    return view;
}

tk_status tk_rotary(tk_context *ctx, int64_t m, int64_t heads, int64_t d, int64_t r,
                    int interleaved, const void *x, tk_dtype type_x, int64_t stride_x,
                    const void *cosines, tk_dtype type_cosines, const void *sines,
                    tk_dtype type_sines, void *y, tk_dtype type_y, int64_t stride_y) {
    tki_call call;
    tki_begin(&call);
    tki_require_size(&call, m);
    tki_require_size(&call, heads);
    tki_require_size(&call, d);
    tki_require_size(&call, r);
    tki_require(&call, r <= d / 2, TK_ERR_SHAPE, "r is %" PRId64 ", more than half of d, %" PRId64,
                r, d);
    tki_require_enum(&call, interleaved, 1, TK_ERR_ARGUMENT);
    const int64_t n = tki_count(&call, "x", 2, (const int64_t[]){heads, d});
    tk_view *in = tki_matrix_argument(&call, "x", TKI_READ, x, type_x, m, n, stride_x);
    tk_view *c = tki_packed_argument(&call, "cosines", TKI_READ, cosines, type_cosines, m, r);
    tk_view *s = tki_packed_argument(&call, "sines", TKI_READ, sines, type_sines, m, r);
    tk_view *out = tki_matrix_argument(&call, "y", TKI_WRITE_IN_PLACE, y, type_y, m, n, stride_y);
    if (!tki_accepts(&call)) return call.status;
    return tki_finish(&call, tk_private_rotary(ctx, split_rows(in, heads, d), split_rows(c, 1, r),
                                               split_rows(s, 1, r), interleaved,
                                               split_rows(out, heads, d)));
}

tk_status tk_top_k(tk_context *ctx, int64_t m, int64_t n, int64_t k, int largest, const void *x,
                   tk_dtype type_x, int64_t stride_x, void *values, int64_t *indices) {
    tki_call call;
    tki_begin(&call);
    tki_require_size(&call, m);
    tki_require_size(&call, n);
    tki_require(&call, k >= 0 && k <= n, TK_ERR_ARGUMENT, "k is %" PRId64 ", not 0 to n, %" PRId64,
                k, n);
    tki_require_enum(&call, largest, 1, TK_ERR_ARGUMENT);
    const tk_view *in = tki_matrix_argument(&call, "x", TKI_READ, x, type_x, m, n, stride_x);
    const tk_view *best = tki_packed_argument(&call, "values", TKI_WRITE, values, type_x, m, k);
    const tk_view *places = tki_index_argument(&call, "indices", TKI_WRITE, indices, TK_I64, m, k);
    if (!tki_accepts(&call)) return call.status;
    return tki_finish(&call, tk_private_top_k(ctx, in, largest, best, places));
}
