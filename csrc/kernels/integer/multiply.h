/* The integer product. A few rows run on their format's own tiles. More share the decoding of each
 * panel, and run on tiles that serve several formats, which keeps the library small. */
#pragma once

#include "overflow.h"

/* q8_0 has nothing to decode, so its own tiles take any number of rows. */
INLINE bool is_plain(decoder f) { return f.bytes > f.weights; }
INLINE int own_tile_rows(decoder f) { return is_plain(f) ? INTEGER_TILE_ROWS : 2; }

INLINE void multiply_in_place(decoder f, const tki_integer_product *restrict p, int64_t panel) {
    prefetcher ahead = prefetcher_for(p, panel, span_bytes(f), f.bytes * PANEL_COLUMNS);
    for (int64_t top = 0; top < p->rows; top += INTEGER_TILE_ROWS)
        multiply_strip(f, own_tile_rows(f), tki_min(p->rows - top, INTEGER_TILE_ROWS), p->spans,
                       p->a + top * p->spans * slots_of(f), p->b + panel * p->panel_bytes, &ahead,
                       sums_at(p, top, panel), false);
}

INLINE void multiply_decoded(decoder form, const panel_decoder *f,
                             const tki_integer_product *restrict p, int64_t panel) {
    prefetcher ahead = prefetcher_for(p, panel, f->span_bytes, DECODED_SPANS * f->span_bytes);
    decoded_spans decoded;
    int64_t first = 0;
    do {
        const int spans = decode_from(f, p, panel, first, &decoded);
        for (int64_t top = 0; top < p->rows; top += INTEGER_TILE_ROWS) {
            const int64_t rows = tki_min(p->rows - top, INTEGER_TILE_ROWS);
            multiply_strip(form, INTEGER_TILE_ROWS, rows, spans,
                           p->a + (top * p->spans + first * rows) * slots_of(form), decoded.bytes,
                           &ahead, sums_at(p, top, panel), first > 0);
        }
    } while ((first += DECODED_SPANS) < p->spans);
}

/* Clang learns a decoder's functions only after its inlining, so it needs a second level to inline
 * them in. */
#define DEFINE_SHARED_PRODUCT(name, group, bits, mins)                                             \
    INLINE void name##_panel(const panel_decoder *f, const tki_integer_product *restrict p,        \
                             int64_t panel) {                                                      \
        multiply_decoded(decoded_form(group, bits, mins), f, p, panel);                            \
    }                                                                                              \
    __attribute__((flatten)) NOINLINE void name(const panel_decoder *f,                            \
                                                const tki_integer_product *restrict p) {           \
        for (int64_t panel = 0; panel < p->panels; panel++) name##_panel(f, p, panel);             \
    }
DEFINE_SHARED_PRODUCT(multiply_small_codes, 32, 5, 0)
DEFINE_SHARED_PRODUCT(multiply_whole_bytes, 32, 8, 0)
DEFINE_SHARED_PRODUCT(multiply_half_spans, 16, 6, 0)
DEFINE_SHARED_PRODUCT(multiply_with_one_min, 32, 5, 1)
DEFINE_SHARED_PRODUCT(multiply_with_two_mins, 32, 6, 2)

/* A format's codes must have no more bits than the product that it gets here. */
INLINE void multiply_shared(decoder f, const panel_decoder *panels, const tki_integer_product *p) {
    if (f.mins == 2)
        multiply_with_two_mins(panels, p);
    else if (f.mins == 1)
        multiply_with_one_min(panels, p);
    else if (f.group < TKI_SPAN)
        multiply_half_spans(panels, p);
    else if (f.bits > 5 && !DOT4_IS_UNSIGNED)
        multiply_whole_bytes(panels, p);
    else
        multiply_small_codes(panels, p);
}
