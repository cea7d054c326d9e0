/* Spline convolution with no sort, for few weights or few channels.
 *
 * Each owner has a slot for every weight, and each term adds its scaled row of x straight into one.
 * A tile of owners x (weights * channels) then takes a single product with all the weights. */
#pragma once

#include "edge_reader.h"

/* A side's terms in the order of its edges. */
typedef struct {
    tki_slot_terms terms;
    int64_t starts[]; /* for each owner, and one more */
} tki_flat_terms;

typedef struct {
    const tki_kernels *kernels;
    const tk_spline_graph *graph;
    const tki_graph_side *side;
    const tki_edge_order *order;
    const tki_flat_terms *kept; /* NULL if the terms are listed as they are needed */
    tk_view given, x;           /* the second is `real` */
    const void *source_scales;
    int64_t tile_rows, batch_edges, x_at;
} tki_slots;

/* One worker's buffers. */
typedef struct {
    tki_rows tile;
    tki_edge_reader reader;
    tki_batch batch;
    tki_slot_terms terms;
} tki_slot_work;

/* Whether slots are the faster way to take rows of `channels` to rows of `columns`. An empty slot
 * still multiplies `factor`, so they are no way at all if that holds an infinity or a NaN. */
bool tki_suits_slots(tki_team *team, const tki_kernels *kernels, const tk_spline_graph *graph,
                     const tki_graph_side *side, int64_t channels, int64_t columns,
                     const tk_view *factor);

/* With no x, the plan is for tki_sum_from_slots. False if there is no memory. */
bool tki_slots_plan(tki_slots *slots, tki_team *team, const tki_kernels *kernels,
                    const tk_spline_graph *graph, const tki_graph_side *side, const tk_view *x,
                    const void *source_scales, int64_t *total);
void tki_slots_place(tki_slots *slots, tki_team *team, char *scratch);
tki_slot_work tki_take_slot_work(tki_arena *arena, const tki_slots *slots);

/* About how long one thread takes to fill every tile, and to multiply it into `columns`. */
double tki_slot_nanoseconds(const tki_slots *slots, int64_t columns);

/* Fills work->tile for `rows` owners from `first` on. */
void tki_fill_slots(const tki_slots *slots, int64_t first, int64_t rows, tki_slot_work *work);

/* The other way round: each row of x has a slot of `channels` for every weight, and each term adds
 * one to its owner's row of `out`. */
void tki_sum_from_slots(const tki_slots *slots, int64_t first, int64_t rows, tki_rows x,
                        int64_t channels, tki_slot_work *work, tki_rows out);
