/* One tile of queries, taken through its keys. */
#pragma once

#include "visible.h"

typedef struct {
    const tki_attention_form *form;
    tki_tile_rows rows;
    tki_visible visible;
    tki_group_rows q, out;
    tki_matrix k, v;
    tki_matrix next_q; /* the first head's rows in the tile after this one, to prefetch */

    /* 0 times NaN is NaN, so a hidden value that is not finite spoils every row. With this set,
     * such values count as 0, and the rows that do see one are noted. The others keep their bits.
     */
    bool clears_values;
    uint64_t spoiled_rows;

    tki_query_tile queries;
    tki_attended state;
    char *staged_rows, *staged_k, *staged_v, *staged_mask;
} tki_attention_tile;

/* The kernels for tiles of this call's size. */
const tki_attention_form *tki_form_for(const tki_attention *call);

/* Takes the buffers of one state, or all those of a tile. */
tki_attended tki_take_attended(const tki_attention *call, tki_arena *arena);
void tki_take_tile_buffers(tki_attention_tile *tile, const tki_attention *call, tki_arena *arena);

/* Points the tile at its operands. */
void tki_place_tile(tki_attention_tile *tile, int64_t number);

/* Narrows a tile of the form for few rows to one of them. It keeps the bits that it would have had.
 */
void tki_keep_one_row(tki_attention_tile *tile, int64_t row);

/* A state, for reading, from one of its rows on. Only the form for few rows has any but the first.
 */
tki_attended tki_state_from_row(const tki_attention_tile *tile, tki_attended state, int64_t row);

/* Makes the tile's own state a copy of this one. */
void tki_copy_state(const tki_attention_tile *tile, const tki_attended *state);

void tki_load_queries(const tki_attention_tile *tile);

/* Adds the segment that starts at `key` to `state`. Returns false, and does nothing, if the mask
 * hides all of it and `may_skip`. */
bool tki_attend_segment(tki_attention_tile *tile, int64_t key, const tki_attended *state,
                        bool is_first, bool may_skip);

/* Leaves every segment in the tile's own state. */
void tki_attend_all(tki_attention_tile *tile);

/* Writes the result from the tile's own state. It may set `clears_values`. */
void tki_finish_tile(tki_attention_tile *tile);
