/* A graph, prepared for convolution.
 *
 * It is made with its edges ordered by target. What else a pass needs is built when first asked
 * for, and kept. So inference never pays for the backward pass. */
#pragma once

#include <stdatomic.h>

#include "basis.h"
#include "terms.h"

/* The parts of a side. Each is one allocation, which never changes once it is there. */
typedef enum { TKI_EDGE_ORDER, TKI_SORTED_TERMS, TKI_FLAT_TERMS, TKI_NUM_PARTS } tki_side_part;

/* The graph as seen from the node at one end of each edge, its "owner". A task takes a band of
 * owners, and so is the only writer of their rows. */
typedef struct {
    int64_t nodes, band_nodes, bands;
    const int32_t *owners, *others; /* each edge's two ends */
    _Atomic(void *) parts[TKI_NUM_PARTS];
    _Atomic int64_t part_bytes;
    atomic_uint slot_passes;
} tki_graph_side;

/* The edges by owner. Those of one owner keep their order. */
typedef struct {
    int64_t *edges;     /* NULL if they came in this order */
    int64_t most_edges; /* of any owner */
    int64_t starts[];   /* for each owner, and one more */
} tki_edge_order;

struct tk_spline_graph {
    tki_spline spline;
    tk_aggregation aggregation;
    int64_t num_edges;
    double num_terms; /* whose basis is not 0, judged from a sample */
    int32_t *sources, *targets;
    tki_matrix pseudo; /* packed, in the type that it came in */
    tk_dtype basis_type;
    /* For each target, 1 over its incoming edges, or 0 if it has none. */
    float *inverse_degrees_f32;
    double *inverse_degrees_f64;
    tki_graph_side by_target, by_source;
};

/* A part, or NULL if it is not there yet. */
static inline const void *tki_part_of(const tki_graph_side *side, tki_side_part part) {
    return atomic_load(&((tki_graph_side *)side)->parts[part]);
}

/* Gives the side a part from tki_allocate, and returns the one that stays: threads that share a
 * graph may each build it, and the first wins. Nothing waits, so a fork finds nothing held. */
static inline const void *tki_keep_part(const tki_graph_side *side, tki_side_part part, void *built,
                                        int64_t used_bytes) {
    tki_graph_side *shared = (tki_graph_side *)side;
    void *first = NULL;
    if (atomic_compare_exchange_strong(&shared->parts[part], &first, built)) {
        atomic_fetch_add(&shared->part_bytes, used_bytes);
        return built;
    }
    tki_free(built);
    return first;
}

/* NULL if there is no memory for it. */
const tki_edge_order *tki_edge_order_of(tki_team *team, const tk_spline_graph *graph,
                                        const tki_graph_side *side);

/* Whether some owner has too many edges for one float32 sum of them to stay accurate, or there is
 * no memory to tell. Sorted terms cut such sums into parts. */
static inline bool tki_has_hubs(tki_team *team, const tk_spline_graph *graph,
                                const tki_graph_side *side) {
    const tki_edge_order *order = tki_edge_order_of(team, graph, side);
    return !order || order->most_edges > TKI_MAX_ROW_TERMS;
}

static inline int64_t tki_band_rows(const tki_graph_side *side, int64_t band) {
    return tki_min(side->band_nodes, side->nodes - band * side->band_nodes);
}

/* Where a band's edges start in the order. `band` may be one past the last. */
static inline int64_t tki_band_start(const tki_graph_side *side, const tki_edge_order *order,
                                     int64_t band) {
    return order->starts[tki_min(band * side->band_nodes, side->nodes)];
}

/* What scales each target's sum, or NULL for 1. */
static inline const char *tki_target_scales(const tk_spline_graph *graph,
                                            const tki_kernels *kernels) {
    if (graph->aggregation != TK_AGGR_MEAN) return NULL;
    return kernels->type == TK_F32 ? (const char *)graph->inverse_degrees_f32
                                   : (const char *)graph->inverse_degrees_f64;
}
