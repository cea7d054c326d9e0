/* A graph, prepared for convolution. */
#pragma once

#include "basis.h"
#include "terms.h"

/* The edges, grouped by the node at one end, their "owner", and cut into blocks of owners. A task
 * takes a block, and so is the only writer of its owners' rows. */
typedef struct {
    int64_t nodes, block_nodes, blocks;
    const int32_t *owners, *others; /* each edge's two ends */
    int64_t *block_starts;          /* in `edges`; one more than there are blocks */
    int64_t *edges;                 /* kept only for TK_AGGR_MAX */
    /* For the other aggregations. A block has one list, or more if it has very many edges. */
    tki_terms *lists;
    int64_t *list_starts;
    int64_t num_terms, num_rows;
} tki_graph_side;

struct tk_spline_graph {
    tki_spline spline;
    tk_aggregation aggregation;
    int64_t num_edges;
    int32_t *sources, *targets;
    tki_matrix pseudo; /* packed, in the type that it came in */
    tk_dtype basis_type;
    /* For each target, 1 over its incoming edges, or 0 if it has none. */
    float *inverse_degrees_f32;
    double *inverse_degrees_f64;
    tki_graph_side by_target, by_source;
    char *term_memory;
};

static inline int64_t tki_block_rows(const tki_graph_side *side, int64_t block) {
    return tki_min(side->block_nodes, side->nodes - block * side->block_nodes);
}

static inline const char *tki_inverse_degrees(const tk_spline_graph *graph,
                                              const tki_kernels *kernels) {
    return kernels->type == TK_F32 ? (const char *)graph->inverse_degrees_f32
                                   : (const char *)graph->inverse_degrees_f64;
}

/* One worker's buffers for reading a batch of edges out of the graph. */
typedef struct {
    tki_basis_work *basis_work;
    tki_matrix pseudo; /* of the batch's edges */
    int64_t *edges;
    int32_t *targets;
} tki_edge_reader;

tki_edge_reader tki_take_edge_reader(tki_arena *arena, const tk_spline_graph *graph, int64_t edges);

/* Fills the reader, and the batch but for its owners, with `count` edges from `first` on: in the
 * given order, or their own if that is NULL. The batch's sources come from `ends`. */
void tki_read_edges(const tk_spline_graph *graph, const int64_t *order, int64_t first,
                    int64_t count, const int32_t *ends, const tki_edge_reader *reader,
                    tki_batch *batch);
