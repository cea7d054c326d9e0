/* The public functions of stacks of matrices, and those that read a prepacked matrix back. */
#include "../gemm/gemm.h"
#include "../packed/prepacked.h"
#include "call.h"

tk_status tk_gemm_experts(tk_context *ctx, int64_t m, int64_t chosen, double alpha, const void *a,
                          tk_dtype type_a, int64_t lda, const tk_prepacked *b, tk_trans trans_b,
                          const void *experts, tk_index_type type_index, double beta, void *c,
                          tk_dtype type_c, int64_t ldc, const void *bias, int64_t stride_bias,
                          tk_activation activation) {
    tki_call call;
    tki_begin(&call);
    tki_require_size(&call, m);
    tki_require_size(&call, chosen);
    tki_require_enum(&call, trans_b, TK_TRANS, TK_ERR_ARGUMENT);
    if (!tki_require_pointer(&call, b) ||
        !tki_require(&call, b->is_stack, TK_ERR_ARGUMENT, "b is not a stack"))
        return call.status;
    const int64_t k = trans_b ? b->n : b->k, n = trans_b ? b->k : b->n;
    const int64_t rows = tki_count(&call, "c", 2, (int64_t[]){m, chosen});
    tk_view *left = tki_matrix_argument(&call, "a", TKI_READ, a, type_a, m, k, lda);
    tk_view *out = tki_matrix_argument(&call, "c", TKI_WRITE, c, type_c, rows, n, ldc);
    const tk_view *ids =
        tki_index_argument(&call, "experts", TKI_READ, experts, type_index, m, chosen);
    const tk_view *offsets =
        !bias ? NULL
              : tki_matrix_argument(&call, "bias", TKI_READ, bias, type_c,
                                    stride_bias ? b->count : 1, n, stride_bias ? stride_bias : n);
    tki_require_activation(&call, activation);
    tki_require_narrow(&call, b->compute, "a", type_a);
    tki_require_narrow(&call, b->compute, "c", type_c);
    if (!tki_accepts(&call)) return call.status;
    tki_split_first_axis(left, m, 1);
    tki_split_first_axis(out, m, chosen);
    const tk_private_expert_product product = {left,       {b, trans_b}, ids,  type_index, offsets,
                                               activation, alpha,        beta, out};
    const tk_status status = tk_private_gemm_experts(ctx, &product);
    tki_require(&call, status != TK_ERR_BOUNDS, status,
                "experts holds an id outside [0, %" PRId64 ")", b->count);
    return tki_finish(&call, status);
}

tk_status tk_prepacked_take(tk_context *ctx, const tk_prepacked *b, int64_t count,
                            const void *columns, tk_index_type type_index, void *y, tk_dtype type_y,
                            int64_t stride_y) {
    tki_call call;
    tki_begin(&call);
    tki_require_size(&call, count);
    if (!tki_require_one_matrix(&call, b)) return call.status;
    tki_index_argument(&call, "columns", TKI_READ, columns, type_index, 1, count);
    const tk_view *out =
        tki_matrix_argument(&call, "y", TKI_WRITE, y, type_y, count, b->k, stride_y);
    if (!tki_accepts(&call)) return call.status;
    const tk_status status = tk_private_take(ctx, b, columns, type_index, out);
    tki_require(&call, status != TK_ERR_BOUNDS, status,
                "columns holds an index outside [0, %" PRId64 ")", b->n);
    return tki_finish(&call, status);
}

tk_status tk_prepacked_to_blocks(tk_context *ctx, const tk_prepacked *b, void *blocks,
                                 int64_t stride_blocks) {
    tki_call call;
    tki_begin(&call);
    if (!tki_require_pointer(&call, b) ||
        !tki_require(&call, b->format, TK_ERR_ARGUMENT, "b holds floats, not blocks"))
        return call.status;
    const int64_t row_bytes = tki_count(
        &call, "blocks", 2,
        (int64_t[]){tki_ceil_div(b->k, tk_block_weights(b->format)), tk_block_bytes(b->format)});
    const int64_t rows = tki_count(&call, "blocks", 2, (int64_t[]){b->count, b->n});
    tk_view *out =
        tki_byte_rows_argument(&call, "blocks", TKI_WRITE, blocks, rows, row_bytes, stride_blocks);
    if (!tki_accepts(&call)) return call.status;
    tki_split_first_axis(out, b->count, b->n);
    tk_private_unprepack_blocks(ctx, b, out);
    return TK_OK;
}
