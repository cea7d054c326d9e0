/* Into a prepacked matrix, and out of it. ops/view.h says what these trust. */
#pragma once

#include "../ops/view.h"

/* A view with three axes is a stack. With a format, `type` is TK_F32, and a value out of its range
 * is TK_ERR_ARGUMENT. */
TK_API tk_status tk_private_prepack(tk_context *ctx, const tk_view *b, tk_dtype type,
                                    tk_format format, tk_compute compute, tk_prepacked **packed);
TK_API void tk_private_unprepack(tk_context *ctx, const tk_prepacked *packed, const tk_view *out);

/* Blocks are as in quantize.h: n rows, each of the fewest blocks that hold k weights. */
TK_API tk_status tk_private_prepack_blocks(tk_context *ctx, tk_format format, tk_compute compute,
                                           int64_t k, const tk_view *blocks, tk_prepacked **packed);
TK_API void tk_private_unprepack_blocks(tk_context *ctx, const tk_prepacked *packed,
                                        const tk_view *blocks);

/* Each row of the matrix `out` gets the column that its index names, or else TK_ERR_BOUNDS. */
TK_API tk_status tk_private_take(tk_context *ctx, const tk_prepacked *packed, const void *columns,
                                 tk_index_type index_type, const tk_view *out);
