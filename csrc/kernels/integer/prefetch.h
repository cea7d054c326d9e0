/* Fetches a panel's bytes from memory while a tile works on earlier ones. */
#pragma once

#include "../formats/unit.h"
#include "contract.h"

/* One strip streams its panel this far ahead of the end of a unit. Several share out the fetching
 * of the next panel. */
enum { STREAM_AHEAD = 7168 };

/* Memory serves two streams faster than one. So a long stream stays a whole window ahead, and
 * fetches the two halves of each window side by side. */
enum { WINDOW_BYTES = 32768, LONG_STREAM_BYTES = 8 * WINDOW_BYTES };

typedef struct {
    uintptr_t at;
    int64_t step; /* for each span */
    bool is_long_stream;
} prefetcher;

INLINE int span_bytes(decoder f) { return f.bytes * PANEL_COLUMNS * TKI_SPAN / f.weights; }

INLINE void fetch_ahead(decoder f, prefetcher *ahead) {
    if (ahead->is_long_stream) {
        const void *first_half = (const void *)(ahead->at - ahead->at % WINDOW_BYTES / 2);
        UNROLL for (int at = 0; 2 * at < span_bytes(f); at += TKI_CACHE_LINE) {
            prefetch_far(first_half, at);
            prefetch_far(first_half, at + WINDOW_BYTES / 2);
        }
    } else {
        int64_t at = 0;
        NO_UNROLL do prefetch_far((const void *)ahead->at, at);
        while ((at += TKI_CACHE_LINE) < ahead->step);
    }
    ahead->at += ahead->step;
}

INLINE prefetcher prefetcher_for(decoder f, const tki_integer_product *restrict p, int64_t panel) {
    const int64_t strips = tki_ceil_div(p->rows, INTEGER_TILE_ROWS);
    const bool is_long_stream = strips == 1 && p->panels * p->panel_bytes >= LONG_STREAM_BYTES;
    const int64_t lead = is_long_stream ? WINDOW_BYTES
                         : strips == 1  ? STREAM_AHEAD + f.bytes * PANEL_COLUMNS
                                        : p->panel_bytes;
    return (prefetcher){(uintptr_t)p->b + panel * p->panel_bytes + lead,
                        tki_ceil_div(span_bytes(f), strips), is_long_stream};
}
