/* The public functions of quantised weights. */
#include "../packed/prepack.h"
#include "../packed/quantize.h"
#include "call.h"

int tk_block_weights(tk_format format) {
    return tk_private_format(format) ? tk_private_format(format)->weights : 0;
}

int tk_block_bytes(tk_format format) {
    return tk_private_format(format) ? tk_private_format(format)->bytes : 0;
}

static bool require_format(tki_call *call, tk_format format) {
    return tki_require(call, tk_private_format(format), TK_ERR_ARGUMENT, "format is unknown: %d",
                       (int)format);
}

/* `rows` rows of k weights each. */
static tk_view *blocks_argument(tki_call *call, tki_access access, tk_format format, int64_t rows,
                                int64_t k, const void *blocks, int64_t stride) {
    int64_t row_bytes = 0;
    tki_require_size(call, k);
    if (require_format(call, format) &&
        tki_require(call, k % tk_block_weights(format) == 0, TK_ERR_SHAPE,
                    "k must be a multiple of the block's %d weights, but is %" PRId64,
                    tk_block_weights(format), k))
        row_bytes = tki_count(call, "blocks", 2,
                              (int64_t[]){k / tk_block_weights(format), tk_block_bytes(format)});
    return tki_byte_rows_argument(call, "blocks", access, blocks, rows, row_bytes, stride);
}

static tk_status finish_quantizing(tki_call *call, const char *name, tk_format format,
                                   tk_status status) {
    const tki_format *known = tk_private_format(format);
    tki_require(call, status != TK_ERR_ARGUMENT, status,
                "%s holds NaN or a value outside [%g, %g], the range of %s", name, known->lowest,
                known->highest, known->name);
    return tki_finish(call, status);
}

tk_status tk_quantize(tk_context *ctx, tk_format format, int64_t m, int64_t k, const void *x,
                      tk_dtype type_x, int64_t stride_x, void *blocks, int64_t stride_blocks) {
    tki_call call;
    tki_begin(&call);
    tki_require_size(&call, m);
    const tk_view *out = blocks_argument(&call, TKI_WRITE, format, m, k, blocks, stride_blocks);
    const tk_view *in = tki_matrix_argument(&call, "x", TKI_READ, x, type_x, m, k, stride_x);
    if (!tki_accepts(&call)) return call.status;
    return finish_quantizing(&call, "x", format, tk_private_quantize(ctx, format, in, out));
}

tk_status tk_dequantize(tk_context *ctx, tk_format format, int64_t m, int64_t k, const void *blocks,
                        int64_t stride_blocks, void *y, tk_dtype type_y, int64_t stride_y) {
    tki_call call;
    tki_begin(&call);
    tki_require_size(&call, m);
    const tk_view *in = blocks_argument(&call, TKI_READ, format, m, k, blocks, stride_blocks);
    const tk_view *out = tki_matrix_argument(&call, "y", TKI_WRITE, y, type_y, m, k, stride_y);
    if (!tki_accepts(&call)) return call.status;
    return tki_finish(&call, tk_private_dequantize(ctx, format, in, out));
}

tk_status tk_prepack_blocks(tk_context *ctx, tk_format format, tk_compute compute, int64_t k,
                            int64_t n, const void *blocks, int64_t stride_blocks,
                            tk_prepacked **packed) {
    tki_call call;
    tki_begin(&call);
    tki_require_size(&call, n);
    const tk_view *in = blocks_argument(&call, TKI_READ, format, n, k, blocks, stride_blocks);
    tki_require_compute(&call, compute, format);
    tki_require_pointer(&call, packed);
    if (!tki_accepts(&call)) return call.status;
    return tki_finish(&call, tk_private_prepack_blocks(ctx, format, compute, k, in, packed));
}

tk_status tk_prepack_quantized(tk_context *ctx, tk_format format, tk_compute compute,
                               tk_trans trans_b, int64_t k, int64_t n, const void *b,
                               tk_dtype type_b, int64_t ldb, tk_prepacked **packed) {
    tki_call call;
    tki_begin(&call);
    tki_require_size(&call, k);
    tki_require_size(&call, n);
    require_format(&call, format);
    tki_require_compute(&call, compute, format);
    const tk_view *in = tki_operand_argument(&call, "b", trans_b, k, n, b, type_b, ldb);
    tki_require_pointer(&call, packed);
    if (!tki_accepts(&call)) return call.status;
    return finish_quantizing(&call, "b", format,
                             tk_private_prepack(ctx, in, TK_F32, format, compute, packed));
}

tk_status tk_prepack_stack(tk_context *ctx, tk_format format, tk_compute compute, tk_trans trans_b,
                           int64_t experts, int64_t k, int64_t n, const void *b, tk_dtype type_b,
                           int64_t ldb, int64_t batch_stride_b, tk_dtype type_packed,
                           tk_prepacked **packed) {
    tki_call call;
    tki_begin(&call);
    tki_require_size(&call, experts);
    tki_require_size(&call, k);
    tki_require_size(&call, n);
    if (format != TK_UNQUANTIZED) require_format(&call, format), type_packed = TK_F32;
    tki_require_compute(&call, compute, format);
    if (!format) tki_require_narrow(&call, compute, "b", type_b);
    tki_require_narrow(&call, compute, "type_packed", type_packed);
    tki_require_enum(&call, type_packed, TK_BF16, TK_ERR_DTYPE);
    tk_view *in = tki_operand_argument(&call, "b", trans_b, experts || trans_b ? k : 0,
                                       experts || !trans_b ? n : 0, b, type_b, ldb);
    tki_add_batch_axis(&call, in, experts, batch_stride_b);
    tki_require_pointer(&call, packed);
    if (!tki_accepts(&call)) return call.status;
    in->shape[1] = k, in->shape[2] = n;
    return finish_quantizing(&call, "b", format,
                             tk_private_prepack(ctx, in, type_packed, format, compute, packed));
}

tk_status tk_prepack_stack_blocks(tk_context *ctx, tk_format format, tk_compute compute,
                                  int64_t experts, int64_t k, int64_t n, const void *blocks,
                                  int64_t stride_blocks, tk_prepacked **packed) {
    tki_call call;
    tki_begin(&call);
    tki_require_size(&call, experts);
    tki_require_size(&call, n);
    const int64_t rows = tki_count(&call, "blocks", 2, (int64_t[]){experts, n});
    tk_view *in = blocks_argument(&call, TKI_READ, format, rows, k, blocks, stride_blocks);
    tki_require_compute(&call, compute, format);
    tki_require_pointer(&call, packed);
    if (!tki_accepts(&call)) return call.status;
    tki_split_first_axis(in, experts, n);
    return tki_finish(&call, tk_private_prepack_blocks(ctx, format, compute, k, in, packed));
}
