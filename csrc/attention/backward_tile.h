/* The gradients that one tile of queries and one segment of keys give each other.
 *
 * A first sweep over a tile's segments finds each row's softmax, and its sum of weights times their
 * gradients. A second turns each segment's weights into gradients. What it needs of the first is
 * kept for some segments, and found again, with the same bits, for the rest. */
#pragma once

#include "visible.h"

typedef struct {
    tki_attention call; /* whose `out` is dy */
    const tk_view *dq, *dk, *dv;
    int64_t kept_segments;
} tki_attention_backward;

typedef struct {
    const tki_attention_backward *backward;
    tki_tile_rows rows;
    tki_visible visible;
    tki_matrix k, v;
    tki_query_tile queries;

    /* The scaled queries and dy: a padded row for each, and transposed, with a lane for each. */
    tki_rows q_rows, dy_rows, q_lanes, dy_lanes, dq_lanes;
    char *segments, *staged_k, *staged_v, *staged_mask;
} tki_backward_tile;

/* The softmax of a tile's rows. Its `sums` are those of weights times their gradients. */
tki_attended tki_take_row_totals(const tki_kernels *kernels, tki_arena *arena);
void tki_take_backward_buffers(tki_backward_tile *tile, const tki_attention_backward *backward,
                               tki_arena *arena);

/* Points the tile at its operands, which is quick; then stages its rows. */
void tki_place_backward_tile(tki_backward_tile *tile, int64_t number);
void tki_load_backward_rows(const tki_backward_tile *tile);

void tki_find_row_totals(const tki_backward_tile *tile, const tki_attended *totals);

/* Padded sums for the gradients of some keys, from `first` on. */
typedef struct {
    tki_range keys;
    tki_rows dk, dv;
} tki_key_sums;

/* Follows tki_find_row_totals. Writes dq, and adds to `sums`, which is NULL or has every key. */
void tki_differentiate_tile(const tki_backward_tile *tile, const tki_attended *totals,
                            const tki_key_sums *sums);

/* Adds the same to the sums of some whole segments, for a tile whose totals were found earlier. */
void tki_add_to_key_sums(const tki_backward_tile *tile, const tki_attended *totals,
                         const tki_key_sums *sums);
