/* The public attention. */
#include <float.h>
#include <math.h>

#include "../attention/attention.h"
#include "call.h"

/* Each shape is batch, heads, rows, columns. */
static const tk_view *heads_argument(tki_call *call, const char *name, tki_access access,
                                     tk_input_heads array, const int64_t shape[4]) {
    const bool has_matrices = shape[0] != 0 && shape[1] != 0;
    tk_view *view = tki_matrix_argument(call, name, access, array.data, array.type,
                                        has_matrices ? shape[2] : 0, shape[3], array.stride);
    tki_add_batch_axis(call, view, shape[1], array.head_stride);
    tki_add_batch_axis(call, view, shape[0], array.batch_stride);
    return view;
}

/* Any stride may be 0, so the mask is declared as all that lies from its start to its end. */
static const tk_view *mask_argument(tki_call *call, bool is_bool, tk_input_heads mask,
                                    const int64_t shape[4]) {
    const int64_t strides[] = {mask.batch_stride, mask.head_stride, mask.stride, 1};
    tki_require_size(call, mask.head_stride);
    tki_require_size(call, mask.batch_stride);
    tki_require(call, mask.stride == 0 || mask.stride >= shape[3], TK_ERR_SHAPE,
                "mask has a stride of %" PRId64 ", which is neither 0 nor at least its %" PRId64
                " keys",
                mask.stride, shape[3]);
    int64_t span = tki_is_good(call) && shape[0] && shape[1] && shape[2] && shape[3];
    for (int axis = 0; span && axis < 4; axis++)
        span = tki_multiply_add(shape[axis] - 1, strides[axis], span);
    if (!tki_require(call, span >= 0, TK_ERR_ARGUMENT, "mask is larger than the address space"))
        return NULL;
    tk_view *view =
        is_bool ? tki_bytes_argument(call, "mask", TKI_READ, mask.data, 1, 1, &span)
                : tki_packed_argument(call, "mask", TKI_READ, mask.data, mask.type, 1, span);
    if (!tki_is_good(call) || span == 0) return NULL;
    const int size = is_bool ? 1 : tki_type_size(mask.type);
    view->rank = 4;
    for (int axis = 0; axis < 4; axis++) {
        view->shape[axis] = shape[axis];
        view->strides[axis] = shape[axis] > 1 ? strides[axis] * size : 0;
    }
    return view;
}

static void require_options(tki_call *call, double scale, const tk_attention_options *options) {
    tki_require(call, fabs(scale) <= FLT_MAX, TK_ERR_ARGUMENT, "scale is not finite in float32: %g",
                scale);
    tki_require(call, options->softcap >= 0 && isfinite(options->softcap), TK_ERR_ARGUMENT,
                "softcap is negative or not finite: %g", options->softcap);
    tki_require(call, options->window >= 0, TK_ERR_ARGUMENT, "window is negative: %" PRId64,
                options->window);
    tki_require(call, options->causal || !options->window, TK_ERR_ARGUMENT, "window needs causal");
    tki_require_enum(call, options->mask_kind, TK_MASK_ADD, TK_ERR_ARGUMENT);
}

typedef struct {
    int64_t batch, heads, kv_heads, queries, keys, d, dv;
} sizes;

/* The shapes of q, k, v and the result. */
#define OF_Q(n) ((int64_t[]){(n).batch, (n).heads, (n).queries, (n).d})
#define OF_K(n) ((int64_t[]){(n).batch, (n).kv_heads, (n).keys, (n).d})
#define OF_V(n) ((int64_t[]){(n).batch, (n).kv_heads, (n).keys, (n).dv})
#define OF_RESULT(n) ((int64_t[]){(n).batch, (n).heads, (n).queries, (n).dv})

static const tk_view *output_argument(tki_call *call, const char *name, tk_output_heads out,
                                      const int64_t shape[4]) {
    const tk_input_heads target = {out.data, out.type, out.stride, out.head_stride,
                                   out.batch_stride};
    return heads_argument(call, name, TKI_WRITE, target, shape);
}

static sizes checked_sizes(tki_call *call, int64_t batch, int64_t heads, int64_t kv_heads,
                           int64_t queries, int64_t keys, int64_t d, int64_t dv) {
    tki_require_size(call, batch);
    tki_require_size(call, heads);
    tki_require_size(call, kv_heads);
    tki_require_size(call, queries);
    tki_require_size(call, keys);
    tki_require_size(call, d);
    tki_require_size(call, dv);
    tki_require(call, (kv_heads ? heads % kv_heads : heads) == 0, TK_ERR_SHAPE,
                "heads, %" PRId64 ", is no multiple of kv_heads, %" PRId64, heads, kv_heads);
    return (sizes){batch, heads, kv_heads, queries, keys, d, dv};
}

static tk_private_attention_inputs input_arguments(tki_call *call, sizes n, double scale,
                                                   tk_input_heads q, tk_input_heads k,
                                                   tk_input_heads v,
                                                   const tk_attention_options *options,
                                                   const tk_attention_extras *extras) {
    static const tk_attention_options none;
    if (!options) options = &none;
    require_options(call, scale, options);
    tk_private_attention_inputs in = {heads_argument(call, "q", TKI_READ, q, OF_Q(n))};
    in.k = heads_argument(call, "k", TKI_READ, k, OF_K(n));
    in.v = heads_argument(call, "v", TKI_READ, v, OF_V(n));
    in.options = (tk_private_attention_options){.causal = options->causal != 0,
                                                .mask_is_bool = options->mask_kind == TK_MASK_BOOL,
                                                .window = options->window,
                                                .scale = scale,
                                                .softcap = options->softcap};
    if (options->mask_kind != TK_MASK_NONE)
        in.mask = mask_argument(call, in.options.mask_is_bool, options->mask,
                                (int64_t[]){n.batch, n.heads, n.queries, n.keys});
    if (!extras) return in;
    in.options.in_bfloat16 = extras->compute == TK_COMPUTE_BFLOAT16;
    tki_require(call,
                in.options.in_bfloat16 || extras->compute == TK_COMPUTE_FLOAT32 ||
                    extras->compute == TK_COMPUTE_DEFAULT,
                TK_ERR_ARGUMENT, "compute is not one that attention takes: %d",
                (int)extras->compute);
    tki_require_narrow(call, extras->compute, "q", q.type);
    tki_require_narrow(call, extras->compute, "k", k.type);
    tki_require_narrow(call, extras->compute, "v", v.type);
    in.sinks = tki_optional_argument(call, "sinks", TKI_READ, extras->sinks, extras->type_sinks, 1,
                                     n.heads);
    return in;
}

static tk_status attend(tk_context *ctx, tki_call *call, sizes n, double scale, tk_input_heads q,
                        tk_input_heads k, tk_input_heads v, const tk_attention_options *options,
                        const tk_attention_extras *extras, tk_output_heads out) {
    const tk_private_attention_inputs in =
        input_arguments(call, n, scale, q, k, v, options, extras);
    if (extras) tki_require_narrow(call, extras->compute, "out", out.type);
    const tk_view *result = output_argument(call, "out", out, OF_RESULT(n));
    if (!tki_accepts(call)) return call->status;
    return tki_finish(call, tk_private_attention(ctx, &in, result));
}

tk_status tk_attention(tk_context *ctx, int64_t batch, int64_t heads, int64_t kv_heads,
                       int64_t queries, int64_t keys, int64_t d, int64_t dv, double scale,
                       tk_input_heads q, tk_input_heads k, tk_input_heads v,
                       const tk_attention_options *options, tk_output_heads out) {
    tki_call call;
    tki_begin(&call);
    const sizes n = checked_sizes(&call, batch, heads, kv_heads, queries, keys, d, dv);
    return attend(ctx, &call, n, scale, q, k, v, options, NULL, out);
}

tk_status tk_attention_with(tk_context *ctx, int64_t batch, int64_t heads, int64_t kv_heads,
                            int64_t queries, int64_t keys, int64_t d, int64_t dv, double scale,
                            tk_input_heads q, tk_input_heads k, tk_input_heads v,
                            const tk_attention_options *options, const tk_attention_extras *extras,
                            tk_output_heads out) {
    tki_call call;
    tki_begin(&call);
    const sizes n = checked_sizes(&call, batch, heads, kv_heads, queries, keys, d, dv);
    return attend(ctx, &call, n, scale, q, k, v, options, extras, out);
}

tk_status tk_attention_backward(tk_context *ctx, int64_t batch, int64_t heads, int64_t kv_heads,
                                int64_t queries, int64_t keys, int64_t d, int64_t dv, double scale,
                                tk_input_heads grad_out, tk_input_heads q, tk_input_heads k,
                                tk_input_heads v, const tk_attention_options *options,
                                const tk_attention_extras *extras, tk_output_heads grad_q,
                                tk_output_heads grad_k, tk_output_heads grad_v) {
    tki_call call;
    tki_begin(&call);
    const sizes n = checked_sizes(&call, batch, heads, kv_heads, queries, keys, d, dv);
    const tk_private_attention_inputs in =
        input_arguments(&call, n, scale, q, k, v, options, extras);
    if (extras) {
        tki_require_narrow(&call, extras->compute, "grad_out", grad_out.type);
        tki_require_narrow(&call, extras->compute, "grad_q", grad_q.type);
        tki_require_narrow(&call, extras->compute, "grad_k", grad_k.type);
        tki_require_narrow(&call, extras->compute, "grad_v", grad_v.type);
    }
    const tk_view *of_result = heads_argument(&call, "grad_out", TKI_READ, grad_out, OF_RESULT(n));
    const tk_view *of_q = output_argument(&call, "grad_q", grad_q, OF_Q(n));
    const tk_view *of_k = output_argument(&call, "grad_k", grad_k, OF_K(n));
    const tk_view *of_v = output_argument(&call, "grad_v", grad_v, OF_V(n));
    if (!tki_accepts(&call)) return call.status;
    return tki_finish(&call, tk_private_attention_backward(ctx, &in, of_result, of_q, of_k, of_v));
}
