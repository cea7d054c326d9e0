/* One tile of queries, taken through its keys.
 *
 * The heads that share a key head form a group, whose rows are numbered by query and then by head.
 * A tile is a run of those rows, so it reads each key once for all its heads. */
#pragma once

#include "../ops/operation.h"
#include "attention.h"

typedef struct {
    const tki_kernels *kernels;
    const tki_attention_form *form;
    const tk_view *q, *k, *v, *mask, *out;
    tk_private_attention_options options;
    int64_t key_heads, group_heads, queries, keys, depth, width;
    int64_t groups, tile_rows, tiles_in_group;
} tki_attention;

/* A group's part of q, the mask or out. */
typedef struct {
    tki_matrix first_head;
    int64_t head_stride;
} tki_group_rows;

typedef struct {
    const tki_attention *call;
    const tki_attention_form *form;
    tki_group_rows q, mask, out;
    tki_matrix k, v;
    tki_matrix next_q; /* the first head's rows in the tile after this one, to prefetch */
    int64_t first_query, first_head; /* of row 0 */
    int64_t first_key, end_key;      /* no row sees a key outside these */
    bool shares_mask;                /* every row has the same one */

    tki_query_tile rows;
    tki_attended state;
    char *staged_rows, *staged_k, *staged_v, *staged_mask;
} tki_attention_tile;

/* Takes the buffers of one state, or all those of a tile. */
tki_attended tki_take_attended(const tki_attention *call, tki_arena *arena);
void tki_take_tile_buffers(tki_attention_tile *tile, const tki_attention *call, tki_arena *arena);

/* Points the tile at its operands. Tiles are numbered group by group, the last rows first, since
 * under a causal mask those take longest. */
void tki_place_tile(tki_attention_tile *tile, int64_t number);

void tki_load_queries(const tki_attention_tile *tile);

/* Adds the segment that starts at `key` to `state`. Returns false, and does nothing, if the mask
 * hides all of it and `may_skip`. */
bool tki_attend_segment(const tki_attention_tile *tile, int64_t key, const tki_attended *state,
                      bool is_first, bool may_skip);

/* Leaves every segment in the tile's own state. */
void tki_attend_all(const tki_attention_tile *tile);

/* Writes the result from the tile's own state. */
void tki_finish_tile(const tki_attention_tile *tile);

static inline int64_t tki_segment_start(int64_t key) { return key & -(int64_t)TKI_KEY_SEGMENT; }
