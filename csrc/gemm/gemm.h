/* The matrix products. ops/view.h says what they trust. */
#pragma once

#include "../ops/view.h"

/* All have rank 2 or more, and batch axes that broadcast to out's. One of b and packed_b is NULL.
 * bias is NULL, or has n values on its last axis. */
TK_API tk_status tk_private_gemm(tk_context *ctx, const tk_view *a, const tk_view *b,
                                 const tk_prepacked *packed_b, const tk_view *bias,
                                 tk_activation activation, double alpha, double beta,
                                 const tk_view *out);
TK_API tk_status tk_private_prepack(tk_context *ctx, const tk_view *b, tk_dtype type,
                                    tk_prepacked **packed);
TK_API void tk_private_unprepack(tk_context *ctx, const tk_prepacked *packed, const tk_view *out);

/* Blocks are as in quantize.h: n rows, each of the fewest blocks that hold k weights. */
TK_API tk_status tk_private_prepack_blocks(tk_context *ctx, tk_format format, tk_compute compute,
                                           int64_t k, const tk_view *blocks, tk_prepacked **packed);
TK_API void tk_private_unprepack_blocks(tk_context *ctx, const tk_prepacked *packed,
                                        const tk_view *blocks);
/* A value out of the format's range is TK_ERR_ARGUMENT. */
TK_API tk_status tk_private_prepack_quantized(tk_context *ctx, tk_format format, tk_compute compute,
                                              const tk_view *b, tk_prepacked **packed);
