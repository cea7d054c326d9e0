/* Each edge's own message, and its gradients, for a bounded batch of edges at a time. This serves
 * spline_weighting, `max` aggregation and the gradient of the pseudo-coordinates.
 *
 * A message's bits depend on that edge alone, so a backward pass can recompute and compare them. */
#pragma once

#include "terms.h"

typedef struct {
    const tki_kernels *kernels;
    int64_t splines, num_weights, in_channels, out_channels, batch_edges, tile_rows;
    tk_dtype basis_type;
    /* Each is used only if planned: the first for messages, the second for grad_x and grad_basis.
     */
    bool has_weights, has_transposed;
    tki_weights weights, transposed;
} tki_messenger;

/* One worker's buffers. The caller fills the batch, but for its owners. */
typedef struct {
    tki_batch batch;
    tki_terms terms;
    tki_rows messages; /* a row an edge: the messages, or their gradient */
    tki_rows x_tile, grad_tile, back_tile;
    char *grad_basis; /* in the shape of the batch's basis */
} tki_message_work;

void tki_messenger_plan(tki_messenger *messenger, const tki_kernels *kernels, const tk_view *weight,
                        int64_t splines, tk_dtype basis_type, bool forward, bool backward,
                        int64_t *total);
void tki_messenger_fill(tki_messenger *messenger, tki_team *team, char *scratch);
tki_message_work tki_take_message_work(tki_arena *arena, const tki_messenger *messenger);

/* About how long one thread takes for one pass over this many edges. */
double tki_message_nanoseconds(const tki_messenger *messenger, int64_t edges);

/* Sorts the batch, which the next two need. */
void tki_sort_messages(tki_message_work *work);
void tki_compute_messages(const tki_messenger *messenger, tki_message_work *work, tki_matrix x);

/* What to do with the gradient in work->messages. */
typedef struct {
    tki_rows grad_x;                    /* padded, and added to; NULL data to leave it out */
    int64_t first_source;               /* the row of x that grad_x starts at */
    const tki_weight_sums *grad_weight; /* or NULL */
    int64_t chunk;
    bool grad_basis;
} tki_message_grads;

void tki_messages_backward(const tki_messenger *messenger, tki_message_work *work, tki_matrix x,
                           const tki_message_grads *grads);
