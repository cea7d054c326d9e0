/* The public gradients of the row functions, and of the gate. */
#include "call.h"

/* The three matrices that each of these has. */
typedef struct {
    const tk_view *dy, *x, *dx;
} matrices;

static matrices matrix_arguments(tki_call *call, int64_t m, int64_t n, const char *x_name,
                                 tk_input_heads dy, tk_input_heads x, tk_output_heads dx) {
    tki_require_size(call, m);
    tki_require_size(call, n);
    matrices views = {tki_matrix_argument(call, "dy", TKI_READ, dy.data, dy.type, m, n, dy.stride)};
    views.x = tki_matrix_argument(call, x_name, TKI_READ, x.data, x.type, m, n, x.stride);
    views.dx =
        tki_matrix_argument(call, "dx", TKI_WRITE_IN_PLACE, dx.data, dx.type, m, n, dx.stride);
    return views;
}

#define MATRIX_ARGUMENTS(call, x)                                                                  \
    matrix_arguments(call, m, n, #x, (tk_input_heads){dy, type_dy, stride_dy},                     \
                     (tk_input_heads){x, type_##x, stride_##x},                                    \
                     (tk_output_heads){dx, type_dx, stride_dx})

tk_status tk_gated_activation_backward(tk_context *ctx, tk_activation activation, int64_t m,
                                       int64_t n, double alpha, const void *dy, tk_dtype type_dy,
                                       int64_t stride_dy, const void *x, tk_dtype type_x,
                                       int64_t stride_x, const void *gate, tk_dtype type_gate,
                                       int64_t stride_gate, double beta, void *dx, tk_dtype type_dx,
                                       int64_t stride_dx) {
    tki_call call;
    tki_begin(&call);
    tki_require_activation(&call, activation);
    const matrices views = MATRIX_ARGUMENTS(&call, x);
    const tk_view *factor =
        tki_matrix_argument(&call, "gate", TKI_READ, gate, type_gate, m, n, stride_gate);
    if (!tki_accepts(&call)) return call.status;
    return tki_finish(&call, tk_private_activation_backward(ctx, activation, alpha, views.x, false,
                                                            views.dy, factor, beta, views.dx));
}

tk_status tk_softmax_backward(tk_context *ctx, int64_t m, int64_t n, const void *dy,
                              tk_dtype type_dy, int64_t stride_dy, const void *y, tk_dtype type_y,
                              int64_t stride_y, void *dx, tk_dtype type_dx, int64_t stride_dx) {
    tki_call call;
    tki_begin(&call);
    const matrices views = MATRIX_ARGUMENTS(&call, y);
    if (!tki_accepts(&call)) return call.status;
    return tki_finish(&call, tk_private_softmax_backward(ctx, views.dy, views.x, views.dx));
}

static tk_status norm_backward(tk_context *ctx, tki_call *call, bool centers, matrices views,
                               int64_t n, tk_input weight, double eps, void *dweight, void *dbias) {
    const tk_dtype type = views.dx->type;
    const tk_view *scales =
        tki_optional_argument(call, "weight", TKI_READ, weight.data, weight.type, 1, n);
    const tk_view *of_weight =
        tki_optional_argument(call, "dweight", TKI_WRITE, dweight, type, 1, n);
    const tk_view *of_bias = tki_optional_argument(call, "dbias", TKI_WRITE, dbias, type, 1, n);
    tki_require_eps(call, eps);
    if (!tki_accepts(call)) return call->status;
    return tki_finish(call, tk_private_norm_backward(ctx, centers, views.dy, views.x, scales, eps,
                                                     views.dx, of_weight, of_bias));
}

tk_status tk_layer_norm_backward(tk_context *ctx, int64_t m, int64_t n, const void *dy,
                                 tk_dtype type_dy, int64_t stride_dy, const void *x,
                                 tk_dtype type_x, int64_t stride_x, const void *weight,
                                 tk_dtype type_weight, double eps, void *dx, tk_dtype type_dx,
                                 int64_t stride_dx, void *dweight, void *dbias) {
    tki_call call;
    tki_begin(&call);
    return norm_backward(ctx, &call, true, MATRIX_ARGUMENTS(&call, x), n,
                         (tk_input){weight, type_weight}, eps, dweight, dbias);
}

tk_status tk_rms_norm_backward(tk_context *ctx, int64_t m, int64_t n, const void *dy,
                               tk_dtype type_dy, int64_t stride_dy, const void *x, tk_dtype type_x,
                               int64_t stride_x, const void *weight, tk_dtype type_weight,
                               double eps, void *dx, tk_dtype type_dx, int64_t stride_dx,
                               void *dweight) {
    tki_call call;
    tki_begin(&call);
    return norm_backward(ctx, &call, false, MATRIX_ARGUMENTS(&call, x), n,
                         (tk_input){weight, type_weight}, eps, dweight, NULL);
}

tk_status tk_cross_entropy(tk_context *ctx, int64_t m, int64_t n, const void *logits,
                           tk_dtype type_logits, int64_t stride_logits, const void *labels,
                           tk_index_type type_index, void *losses, tk_dtype type_losses,
                           double alpha, void *grad, tk_dtype type_grad, int64_t stride_grad) {
    tki_call call;
    tki_begin(&call);
    tki_require_size(&call, m);
    tki_require_size(&call, n);
    const tk_view *in =
        tki_matrix_argument(&call, "logits", TKI_READ, logits, type_logits, m, n, stride_logits);
    tki_index_argument(&call, "labels", TKI_READ, labels, type_index, 1, m);
    const tk_view *out = tki_packed_argument(&call, "losses", TKI_WRITE, losses, type_losses, 1, m);
    const tk_view *gradient = grad ? tki_matrix_argument(&call, "grad", TKI_WRITE_IN_PLACE, grad,
                                                         type_grad, m, n, stride_grad)
                                   : NULL;
    if (!tki_accepts(&call)) return call.status;
    const tk_status status =
        tk_private_cross_entropy(ctx, in, labels, type_index, out, alpha, gradient);
    tki_require(&call, status != TK_ERR_BOUNDS, status,
                "labels holds one that is neither -100 nor in [0, %" PRId64 ")", n);
    return tki_finish(&call, status);
}
