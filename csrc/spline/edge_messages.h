/* The messages of a graph's edges, and their maxima. */
#pragma once

#include "edge_reader.h"
#include "messages.h"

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
