/* One pass of a convolution over the bands of a graph. With its operands transposed, the same pass
 * gives the gradient of x. */
#pragma once

#include "../gemm/plan.h"
#include "messages.h"
#include "slots.h"
#include "sorted_terms.h"

/* What follows the aggregation: out = activation(sum + x @ root + bias). */
typedef struct {
    const tki_kernels *kernels;
    bool has_root;
    tki_matrix x, out;
    tki_weights root;
    int64_t columns;
    const void *bias;
    tk_activation activation;
} tki_conv_finish;

/* x and root are both NULL, or neither is. */
void tki_finish_plan(tki_conv_finish *finish, const tki_kernels *kernels, const tk_view *x,
                     const tk_view *root, bool transposed, const tk_view *out, int64_t *total);
char *tki_take_finish_buffer(tki_arena *arena, const tki_conv_finish *finish);
void tki_finish_band(const tki_conv_finish *finish, int64_t first, int64_t rows, tki_rows sums,
                      char *buffer);

/* One worker's buffers for the messages of a graph's edges. */
typedef struct {
    tki_edge_reader reader;
    tki_message_work work;
} tki_edge_work;

tki_edge_work tki_take_edge_work(tki_arena *arena, const tk_spline_graph *graph,
                                 const tki_messenger *messenger);

/* Reads and sorts one batch of the edges from `first` to `end`, in `order` if there is one. */
void tki_load_edges(const tk_spline_graph *graph, const tki_messenger *messenger,
                    const int64_t *order, int64_t first, int64_t end, tki_edge_work *edges);

/* Readies the maxima of `rows` targets from `top` on: -inf, or 0 for one with no edges. */
void tki_start_maxima(const tki_kernels *kernels, const tk_spline_graph *graph, int64_t top,
                      int64_t rows, tki_rows maxima);

/* The largest message that each target of a band gets, or 0, and how many attain it if there are
 * counts. */
void tki_band_maxima(const tk_spline_graph *graph, const tki_messenger *messenger, tki_matrix x,
                      int64_t band, tki_edge_work *edges, tki_rows maxima, tki_rows counts);

typedef enum {
    TKI_GATHER_FIRST,    /* the terms, as terms.h describes */
    TKI_TRANSFORM_FIRST, /* x times every weight, where that is narrower than x; then sums */
    TKI_SLOTS,           /* as slots.h describes */
    TKI_MAXIMUM,
} tki_conv_method;

typedef struct {
    const tk_spline_graph *graph;
    const tki_graph_side *side;
    tki_conv_method method;
    tki_matrix x;
    const char *source_scales, *owner_scales; /* NULL for 1 */
    const tki_sorted_terms *sorted;           /* NULL if the terms are those of the slots */
    tki_slots slots;
    tki_weights weights;
    tki_gemm transform;
    const char *untransformed;
    tki_messenger messenger;
    tki_conv_finish finish;
    int threads;
    int64_t tile_rows, transformed_at, transform_at, workers_at, worker_bytes;
    char *workers;
} tki_conv_pass;

/* Forward into the targets; or `backward` into the sources, for a linear aggregation. False if
 * there is no memory. */
bool tki_conv_plan(tki_conv_pass *pass, tki_team *team, const tki_kernels *kernels,
                   const tk_spline_graph *graph, bool backward, const tk_conv_views *operands,
                   const tk_view *out, int64_t *total);
void tki_conv_run(tki_conv_pass *pass, tki_team *team, char *scratch);
