/* The pointwise, row and layout operations. view.h says what they trust. */
#pragma once

#include "../runtime/team.h"
#include "view.h"

/* NULL for an unknown kind. */
TK_API const char *tk_private_activation_name(tk_activation_kind kind);
TK_API bool tk_private_activation_has_parameter(tk_activation_kind kind);
TK_API bool tk_private_activation_has_slope_from_y(tk_activation activation);

/* Inputs broadcast to out's shape. gate may be NULL. */
TK_API tk_status tk_private_activation(tk_context *ctx, tk_activation activation, double alpha,
                                       const tk_view *x, const tk_view *gate, double beta,
                                       const tk_view *out);
TK_API tk_status tk_private_activation_backward(tk_context *ctx, tk_activation activation,
                                                double alpha, const tk_view *x_or_y, bool is_y,
                                                const tk_view *dy, const tk_view *gate, double beta,
                                                const tk_view *out);
TK_API tk_status tk_private_elementwise(tk_context *ctx, tk_op op, double alpha0, const tk_view *x0,
                                        double alpha1, const tk_view *x1, double beta,
                                        const tk_view *out);

/* Over the last axis. weight and bias are NULL, or have rank 1. */
TK_API tk_status tk_private_softmax(tk_context *ctx, const tk_view *x, const tk_view *out);
TK_API tk_status tk_private_layer_norm(tk_context *ctx, const tk_view *x, const tk_view *weight,
                                       const tk_view *bias, double eps, const tk_view *out);
TK_API tk_status tk_private_rms_norm(tk_context *ctx, const tk_view *x, const tk_view *weight,
                                     double eps, const tk_view *out);
/* dy, x and dx have one shape. dweight and dbias are NULL, or packed rows of dx's type. */
TK_API tk_status tk_private_softmax_backward(tk_context *ctx, const tk_view *dy, const tk_view *y,
                                             const tk_view *dx);
TK_API tk_status tk_private_norm_backward(tk_context *ctx, bool centers, const tk_view *dy,
                                          const tk_view *x, const tk_view *weight, double eps,
                                          const tk_view *dx, const tk_view *dweight,
                                          const tk_view *dbias);
/* labels and losses are packed, with an element for each row. grad may be NULL. A bad label is
 * TK_ERR_BOUNDS. */
TK_API tk_status tk_private_cross_entropy(tk_context *ctx, const tk_view *logits,
                                          const void *labels, tk_index_type index_type,
                                          const tk_view *losses, double alpha, const tk_view *grad);

/* cos and sin have one length of last axis, at most half of x's. Their other axes broadcast. */
TK_API tk_status tk_private_rotary(tk_context *ctx, const tk_view *x, const tk_view *cos,
                                   const tk_view *sin, bool interleaved, const tk_view *out);
/* k is the length of the outputs' last axis. values has x's type, and indices holds int64. */
TK_API tk_status tk_private_top_k(tk_context *ctx, const tk_view *x, bool largest,
                                  const tk_view *values, const tk_view *indices);

/* x broadcasts to out's shape. The first moves bytes; the second converts between float types. */
TK_API void tk_private_copy(tk_context *ctx, int64_t element_size, const tk_view *x,
                            const tk_view *out);
TK_API void tk_private_convert(tk_context *ctx, const tk_view *x, const tk_view *out);
/* The second, as a step of another operation. */
void tki_convert(tki_team *team, const tk_view *x, const tk_view *out);

/* Between `count` packed parts of runs x run_bytes, and one packed whole of runs x count x
 * run_bytes. */
TK_API tk_status tk_private_pack(tk_context *ctx, int64_t count, char *const *parts, int64_t runs,
                                 int64_t run_bytes, char *whole, bool unpack);
