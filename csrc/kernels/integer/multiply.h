/* The integer product. A few strips run on their format's own tiles. Many share the decoding of
 * each panel, and run on a tile that serves several formats, which keeps the library small. */
#pragma once

#include "overflow.h"

/* From this many strips on, decoding a panel once pays for storing it. That is never for q8_0,
 * which has nothing to decode, and sooner for the formats that have most. */
INLINE bool shares_decoding(decoder f, int64_t rows) {
    const int strips = span_kind_of(f).is_halved ? 2 : 4;
    return f.bytes < f.weights && rows >= strips * INTEGER_TILE_ROWS;
}

/* All strips from row `top` on. */
INLINE void multiply_in_place(decoder f, const tki_integer_product *restrict p, int64_t top,
                              int64_t panel, prefetcher ahead) {
    for (; top < p->rows; top += INTEGER_TILE_ROWS) {
        const tki_span *a = p->a + top * p->spans * slots_of(f);
        const int64_t left = tki_min(p->rows - top, INTEGER_TILE_ROWS);
        UNROLL for (int rows = 1; rows <= INTEGER_TILE_ROWS; rows++) {
            if (left == rows)
                multiply_tile(f, rows, p->spans, a, p->b + panel * p->panel_bytes, &ahead,
                              sums_at(p, top, panel), false);
        }
    }
}

/* The first `rows`, which are whole strips. Returns how far it has fetched. */
INLINE uintptr_t multiply_decoded(decoder form, const panel_decoder *f,
                                  const tki_integer_product *restrict p, int64_t rows,
                                  int64_t panel, prefetcher ahead) {
    decoded_spans decoded;
    ahead.is_long_stream = false;
    int64_t first = 0;
    do {
        const int spans = decode_from(f, p, panel, first, &decoded);
        for (int64_t top = 0; top < rows; top += INTEGER_TILE_ROWS) {
            const tki_span *a =
                p->a + (top * p->spans + first * INTEGER_TILE_ROWS) * slots_of(form);
            multiply_tile(form, INTEGER_TILE_ROWS, spans, a, decoded.bytes, &ahead,
                          sums_at(p, top, panel), first > 0);
        }
    } while ((first += DECODED_SPANS) < p->spans);
    return ahead.at;
}

typedef uintptr_t shared_product(const panel_decoder *f, const tki_integer_product *restrict p,
                                 int64_t rows, int64_t panel, prefetcher ahead);

/* Clang learns a decoder's functions only after its inlining, so it needs a second level to inline
 * them in. */
#define DEFINE_SHARED_PRODUCT(name, group, bits, mins)                                             \
    INLINE uintptr_t name##_inline(const panel_decoder *f, const tki_integer_product *restrict p,  \
                                   int64_t rows, int64_t panel, prefetcher ahead) {                \
        return multiply_decoded(decoded_form(group, bits, mins), f, p, rows, panel, ahead);        \
    }                                                                                              \
    __attribute__((flatten)) NOINLINE uintptr_t name(                                              \
        const panel_decoder *f, const tki_integer_product *restrict p, int64_t rows,               \
        int64_t panel, prefetcher ahead) {                                                         \
        return name##_inline(f, p, rows, panel, ahead);                                            \
    }
DEFINE_SHARED_PRODUCT(multiply_4_bits, 32, 4, 0)
DEFINE_SHARED_PRODUCT(multiply_5_bits, 32, 5, 0)
DEFINE_SHARED_PRODUCT(multiply_8_bits, 32, 8, 0)
DEFINE_SHARED_PRODUCT(multiply_4_bits_and_min, 32, 4, 1)
DEFINE_SHARED_PRODUCT(multiply_5_bits_and_min, 32, 5, 1)
DEFINE_SHARED_PRODUCT(multiply_6_bits_and_two_mins, 32, 6, 2)
DEFINE_SHARED_PRODUCT(multiply_6_bits_in_halves, 16, 6, 0)

/* A format's codes must have no more bits than the product that it gets here. With the CPU's own
 * dot product, fewer bits save nothing. */
INLINE shared_product *shared_product_for(decoder f) {
    const bool is_narrow = f.bits <= 4 && !HAS_DOT4;
    if (f.group < TKI_SPAN) return multiply_6_bits_in_halves;
    if (f.mins == 2) return multiply_6_bits_and_two_mins;
    if (f.mins == 1) return is_narrow ? multiply_4_bits_and_min : multiply_5_bits_and_min;
    if (f.bits > 5 && !DOT4_IS_UNSIGNED) return multiply_8_bits;
    return is_narrow ? multiply_4_bits : multiply_5_bits;
}

INLINE void multiply_panel(decoder f, const panel_decoder *panels,
                           const tki_integer_product *restrict p, int64_t panel) {
    prefetcher ahead = prefetcher_for(f, p, panel);
    const int64_t shared = shares_decoding(f, p->rows) ? p->rows - p->rows % INTEGER_TILE_ROWS : 0;
    if (shared) ahead.at = shared_product_for(f)(panels, p, shared, panel, ahead);
    multiply_in_place(f, p, shared, panel, ahead);
}
