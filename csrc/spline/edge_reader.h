/* Reads a batch of edges out of a graph, with their basis. */
#pragma once

#include "graph.h"

/* One worker's buffers. */
typedef struct {
    tki_basis_work *basis_work;
    tki_matrix pseudo; /* of the batch's edges */
    char *gathered_pseudo, *grad_pseudo;
    int64_t *edges;
    int32_t *owners;
} tki_edge_reader;

tki_edge_reader tki_take_edge_reader(tki_arena *arena, const tk_spline_graph *graph, int64_t edges);

/* Fills the reader, and the batch but for its owners, with `count` edges from `first` on: in the
 * given order, or their own if that is NULL. The batch's sources are the side's other ends. */
void tki_read_edges(const tk_spline_graph *graph, const tki_graph_side *side, const int64_t *order,
                    int64_t first, int64_t count, tki_edge_reader *reader, tki_batch *batch);

/* Writes the rows of the gradient of pseudo that belong to the `count` edges last read. */
void tki_store_grad_pseudo(const tk_spline_graph *graph, const tki_edge_reader *reader,
                           int64_t count, tki_matrix grad_basis, const tk_view *grad_pseudo);
