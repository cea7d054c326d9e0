/* A strip of 16 rows by a decoded panel, on AMX. Tiles make each span's integer sums, and vectors
 * scale them in the order of tile.h, so the bits are the same. */
#pragma once

#include "../../simd/matrix_units.h"
#include "decoded.h"
#include "tile.h"

/* The VNNI kernel takes a last strip that is no taller than its own. */
INLINE int64_t rows_for_units(int64_t rows) {
    return rows % TILE_SIDE <= 6 ? rows - rows % TILE_SIDE : rows;
}

INLINE void begin_units(void) { tiles_begin(TKI_SPAN); }
INLINE void end_units(void) { tiles_end(); }

/* Tiles read the codes as they lie. */
INLINE void arrange_codes(IGNORED words *first, IGNORED words *second) {}

INLINE void scale_span(int mins, columns at, const tki_span *a, const ints sums[TILE_SIDE],
                       vec totals[TILE_SIDE]) {
    const vec scale = decoded_scale(at, 0);
    vec lowered[2];
    UNROLL for (int part = 0; part < mins; part++) lowered[part] = -decoded_min(at, part);
    UNROLL for (int r = 0; r < TILE_SIDE; r++) {
        if (mins == 2) {
            totals[r] = vec_accumulate(totals[r], lowered[0], vec_splat(a[r].sums[0]));
            totals[r] = vec_accumulate(totals[r], lowered[1], vec_splat(a[r].sums[1]));
        }
        totals[r] = vec_fma(from_ints((words)sums[r]) * scale, vec_splat(a[r].scale), totals[r]);
        if (mins == 1) totals[r] = vec_accumulate(totals[r], lowered[0], vec_splat(a[r].sums[0]));
    }
}

/* Four spans are in flight: while vectors scale one, tiles store the second after it, and multiply
 * the fourth. */
#define ADVANCE(span, tile, stored_tile, a_tile, b_tile)                                           \
    if ((span) + 4 < spans) {                                                                      \
        tile_zero(tile);                                                                           \
        tile_load(a_tile, a + ((span) + 4) * rows, sizeof *a);                                     \
        tile_load(b_tile, decoded + ((span) + 4) * unit_bytes + v * VECTOR_BYTES, WORD_ROW);       \
        tile_int8(tile, a_tile, b_tile);                                                           \
    }                                                                                              \
    if ((span) + 2 >= 0 && (span) + 2 < spans)                                                     \
        tile_store(stored_tile, sums[stored_tile], VECTOR_BYTES);                                  \
    if ((span) >= 0 && (span) < spans)                                                             \
    scale_span(mins, (columns){decoded + (span) * unit_bytes, v}, a + (span) * rows, sums[tile],   \
               totals)

/* A short strip is worked as a whole one. What follows it in memory gives sums that nobody reads.
 */
INLINE void multiply_strip(int mins, int64_t rows, int spans, const tki_span *a, char *decoded,
                           tki_rows out, bool resumes) {
    const int64_t unit_bytes = decoded_words(TKI_SPAN, mins) * WORD_ROW;
    NO_UNROLL for (int v = 0; v < TKI_PANEL_VECTORS; v++) {
        _Alignas(VECTOR_BYTES) ints sums[4][TILE_SIDE];
        vec totals[TILE_SIDE];
        UNROLL for (int r = 0; r < TILE_SIDE; r++) {
            totals[r] = resumes ? vec_load(row_of(out, r) + v * LANES) : ZERO;
        }
        NO_UNROLL for (int64_t first = -4; first < spans; first += 4) {
            ADVANCE(first, 0, 2, 4, 6);
            ADVANCE(first + 1, 1, 3, 5, 7);
            ADVANCE(first + 2, 2, 0, 4, 6);
            ADVANCE(first + 3, 3, 1, 5, 7);
        }
        UNROLL for (int r = 0; r < TILE_SIDE; r++) vec_store(row_of(out, r) + v * LANES, totals[r]);
    }
}
