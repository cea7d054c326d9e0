/* Messages from large products, for wide layers.
 *
 * A batch is many edges in the order of their sources. Each distinct pair of a source and a weight
 * in it is multiplied once, and an edge's message is then a sum of its pairs' rows. All threads
 * share a batch, and split each step so that no sum's order depends on them. */
#pragma once

#include "edge_reader.h"

/* Some pairs with one weight. */
typedef struct {
    int32_t weight, rows, first_row, first_term;
} tki_pair_slice;

typedef struct {
    const tki_kernels *kernels;
    const tk_spline_graph *graph;
    const tki_edge_order *order;
    const tk_view *weight;
    tki_matrix x;
    int64_t in_channels, out_channels, batch_edges, batches;
    bool backward;
    tki_workers workers;
    int64_t buffers_at;

    /* The batch. A term's owner is its edge's source, and its source is its edge. */
    tki_edge_reader reader;
    tki_batch batch;
    tki_terms terms;
    int64_t num_slices;
    tki_pair_slice *slices;
    int32_t *targets;      /* for each edge */
    int32_t *pair_sources; /* for each pair */
    int32_t *pair_of;      /* for each spline of each edge */
    uint16_t *edge_lengths;
    tki_rows products; /* a row a pair: x @ weight, or its gradient */
    tki_rows messages; /* a row an edge: the message, or its gradient */
    tki_rows pulled;   /* a row a pair: the gradient of its x. It overwrites the messages. */
    char *grad_basis;
} tki_pairs;

/* Whether this is the faster way for such a layer. */
bool tki_suits_pairs(tki_team *team, const tk_spline_graph *graph, const tk_view *weight);

/* False if there is no memory. */
bool tki_pairs_plan(tki_pairs *pairs, tki_team *team, const tki_kernels *kernels,
                    const tk_spline_graph *graph, const tk_conv_views *inputs, bool backward,
                    int64_t *total);
void tki_pairs_place(tki_pairs *pairs, char *scratch);

void tki_list_pairs(tki_pairs *pairs, int64_t batch, bool skips_zeros);

/* Each step fills what it is named for, from the step before. */
void tki_multiply_pairs(tki_pairs *pairs, tki_team *team);
void tki_sum_messages(tki_pairs *pairs, tki_team *team);

/* These go back from the gradient in `messages`. The first needs the forward products. */
void tki_pairs_grad_pseudo(tki_pairs *pairs, tki_team *team, const tk_view *grad_pseudo);
void tki_sum_product_grads(tki_pairs *pairs, tki_team *team);
void tki_pairs_grad_weight(tki_pairs *pairs, tki_team *team, const tki_weight_sums *sums,
                           bool is_first_batch);
void tki_pull_pairs(tki_pairs *pairs, tki_team *team);
