/* Fused attention. ops/view.h says what it trusts. */
#pragma once

#include "../ops/view.h"

typedef struct {
    bool causal;
    bool in_bfloat16;  /* if the CPU gains by it */
    bool mask_is_bool; /* its elements are then bytes, and its type is ignored */
    int64_t window;    /* 0 for none */
    double scale;
    double softcap; /* 0 for none */
} tk_private_attention_options;

/* The last three axes are heads, positions and features; a missing one has size 1. Those before
 * them broadcast to the result's. `mask` is NULL, or broadcasts to (..., heads, queries, keys).
 * `sinks` is NULL, or has a value for each head on its last axis. */
typedef struct {
    const tk_view *q, *k, *v, *mask, *sinks;
    tk_private_attention_options options;
} tk_private_attention_inputs;

TK_API tk_status tk_private_attention(tk_context *ctx, const tk_private_attention_inputs *inputs,
                                      const tk_view *out);

/* The gradients have all of dy's batch axes. */
TK_API tk_status tk_private_attention_backward(tk_context *ctx,
                                               const tk_private_attention_inputs *inputs,
                                               const tk_view *dy, const tk_view *dq,
                                               const tk_view *dk, const tk_view *dv);
