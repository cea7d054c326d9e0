/* The terms of each block of a graph, sorted by weight. terms.h says what they are for. */
#pragma once

#include "edge_reader.h"

/* A block has one list, or more if it has very many edges. */
typedef struct {
    tki_terms *lists;
    int64_t *list_starts; /* for each block, and one more */
    int64_t num_terms, num_rows;
} tki_sorted_terms;

/* NULL if there is no memory for them. */
const tki_sorted_terms *tki_sorted_terms_of(tki_team *team, const tk_spline_graph *graph,
                                            const tki_graph_side *side);
