/* Which keys a tile's rows see, by the causal rule, the window and the mask. */
#pragma once

#include "rows.h"

static inline int64_t tki_segment_start(int64_t key) { return key & -(int64_t)TKI_KEY_SEGMENT; }

typedef struct {
    tki_range keys; /* no row sees a key outside these */
    tki_group_rows mask;
    bool shares_mask; /* every row has the same one */
} tki_visible;

tki_visible tki_visible_to(const tki_tile_rows *rows);

/* What a segment points to. The mask has room for the tile's rows of TKI_KEY_SEGMENT. */
typedef struct {
    char *mask;
    int32_t first[TKI_TILE_QUERIES], end[TKI_TILE_QUERIES];
} tki_segment_buffers;

/* Sets the count, the mask and the bounds of the segment that starts at `key`. Returns false if
 * the mask hides all of it. It then has one key. */
bool tki_hide_keys(const tki_tile_rows *rows, const tki_visible *visible, int64_t key,
                   tki_segment_buffers *buffers, tki_key_segment *segment);

/* A bit for each row that sees one of `keys`, which has a bit for each key of the segment. */
uint64_t tki_rows_that_see(const tki_tile_rows *rows, const tki_key_segment *segment,
                           uint64_t keys);
