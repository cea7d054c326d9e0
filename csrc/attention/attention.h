/* Fused attention. ops/view.h says what it trusts. */
#pragma once

#include "../ops/view.h"

typedef struct {
    bool causal;
    bool mask_is_bool; /* its elements are then bytes, and its type is ignored */
    int64_t window;    /* 0 for none */
    double scale;
    double softcap; /* 0 for none */
} tk_private_attention_options;

/* The last three axes are heads, positions and features; a missing one has size 1. Those before
 * them broadcast to out's. `mask` is NULL, or broadcasts to (..., heads, queries, keys). */
TK_API tk_status tk_private_attention(tk_context *ctx, const tk_view *q, const tk_view *k,
                                      const tk_view *v, const tk_view *mask,
                                      const tk_private_attention_options *options,
                                      const tk_view *out);
