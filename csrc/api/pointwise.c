/* The public pointwise and row functions. */
#include "call.h"

tk_status tk_activation_2d(tk_context *ctx, tk_activation activation, int64_t m, int64_t n,
                           double alpha, const void *x, tk_dtype type_x, int64_t stride_x,
                           double beta, void *y, tk_dtype type_y, int64_t stride_y) {
    tki_call call;
    tki_begin(&call);
    tki_require_size(&call, m);
    tki_require_size(&call, n);
    tki_require_activation(&call, activation);
    const tk_view *in = tki_matrix_argument(&call, "x", TKI_READ, x, type_x, m, n, stride_x);
    const tk_view *out =
        tki_matrix_argument(&call, "y", TKI_WRITE_IN_PLACE, y, type_y, m, n, stride_y);
    if (!tki_accepts(&call)) return call.status;
    return tki_finish(&call, tk_private_activation(ctx, activation, alpha, in, NULL, beta, out));
}

tk_status tk_deactivation_2d(tk_context *ctx, tk_activation activation, int64_t m, int64_t n,
                             double alpha, const void *y, tk_dtype type_y, int64_t stride_y,
                             const void *dy, tk_dtype type_dy, int64_t stride_dy, const void *x,
                             tk_dtype type_x, int64_t stride_x, double beta, void *dx,
                             tk_dtype type_dx, int64_t stride_dx) {
    tki_call call;
    tki_begin(&call);
    tki_require_size(&call, m);
    tki_require_size(&call, n);
    tki_require_activation(&call, activation);
    const tk_view *grad = tki_matrix_argument(&call, "dy", TKI_READ, dy, type_dy, m, n, stride_dy);
    const tk_view *out =
        tki_matrix_argument(&call, "dx", TKI_WRITE_IN_PLACE, dx, type_dx, m, n, stride_dx);
    /* With no elements, NULL may be either of them. */
    if (!x && !y) {
        tki_require(&call, m == 0 || n == 0, TK_ERR_ARGUMENT, "x and y are both NULL");
        return call.status;
    }
    const tk_view *at = x ? tki_matrix_argument(&call, "x", TKI_READ, x, type_x, m, n, stride_x)
                          : tki_matrix_argument(&call, "y", TKI_READ, y, type_y, m, n, stride_y);
    tki_require(&call, x || tk_private_activation_has_slope_from_y(activation), TK_ERR_ARGUMENT,
                "x is NULL, and y does not determine the slope of this %s",
                tk_private_activation_name(activation.kind));
    if (!tki_accepts(&call)) return call.status;
    return tki_finish(&call, tk_private_activation_backward(ctx, activation, alpha, at, !x, grad,
                                                            NULL, beta, out));
}

tk_status tk_elementwise_2d(tk_context *ctx, tk_op op, int64_t m, int64_t n, double alpha0,
                            const void *x0, tk_dtype type_x0, int64_t stride_x0, double alpha1,
                            const void *x1, tk_dtype type_x1, int64_t stride_x1, double beta,
                            void *y, tk_dtype type_y, int64_t stride_y) {
    tki_call call;
    tki_begin(&call);
    tki_require_size(&call, m);
    tki_require_size(&call, n);
    tki_require_enum(&call, op, TK_MAX, TK_ERR_ARGUMENT);
    const tk_view *first = tki_matrix_argument(&call, "x0", TKI_READ, x0, type_x0, m, n, stride_x0);
    const tk_view *second =
        tki_matrix_argument(&call, "x1", TKI_READ, x1, type_x1, m, n, stride_x1);
    const tk_view *out =
        tki_matrix_argument(&call, "y", TKI_WRITE_IN_PLACE, y, type_y, m, n, stride_y);
    if (!tki_accepts(&call)) return call.status;
    return tki_finish(&call,
                      tk_private_elementwise(ctx, op, alpha0, first, alpha1, second, beta, out));
}

tk_status tk_softmax(tk_context *ctx, int64_t m, int64_t n, const void *x, tk_dtype type_x,
                     int64_t stride_x, void *y, tk_dtype type_y, int64_t stride_y) {
    tki_call call;
    tki_begin(&call);
    tki_require_size(&call, m);
    tki_require_size(&call, n);
    const tk_view *in = tki_matrix_argument(&call, "x", TKI_READ, x, type_x, m, n, stride_x);
    const tk_view *out =
        tki_matrix_argument(&call, "y", TKI_WRITE_IN_PLACE, y, type_y, m, n, stride_y);
    if (!tki_accepts(&call)) return call.status;
    return tki_finish(&call, tk_private_softmax(ctx, in, out));
}

tk_status tk_layer_norm(tk_context *ctx, int64_t m, int64_t n, const void *x, tk_dtype type_x,
                        int64_t stride_x, const void *weight, tk_dtype type_weight,
                        const void *bias, tk_dtype type_bias, double eps, void *y, tk_dtype type_y,
                        int64_t stride_y) {
    tki_call call;
    tki_begin(&call);
    tki_require_size(&call, m);
    tki_require_size(&call, n);
    const tk_view *in = tki_matrix_argument(&call, "x", TKI_READ, x, type_x, m, n, stride_x);
    const tk_view *scales =
        tki_optional_argument(&call, "weight", TKI_READ, weight, type_weight, 1, n);
    const tk_view *offsets = tki_optional_argument(&call, "bias", TKI_READ, bias, type_bias, 1, n);
    const tk_view *out =
        tki_matrix_argument(&call, "y", TKI_WRITE_IN_PLACE, y, type_y, m, n, stride_y);
    tki_require_eps(&call, eps);
    if (!tki_accepts(&call)) return call.status;
    return tki_finish(&call, tk_private_layer_norm(ctx, in, scales, offsets, eps, out));
}
