/* The terms of each band of a graph, sorted by weight. terms.h says what they are for. */
#pragma once

#include "edge_reader.h"

/* A band has one list, or more if it has very many edges. */
typedef struct {
    tki_terms *lists;
    int64_t *list_starts; /* for each band, and one more */
    int64_t num_terms, num_rows;
} tki_sorted_terms;

/* NULL if there is no memory for them. */
const tki_sorted_terms *tki_sorted_terms_of(tki_team *team, const tk_spline_graph *graph,
                                            const tki_graph_side *side);
