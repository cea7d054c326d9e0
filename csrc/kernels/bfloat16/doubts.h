/* Finds the sums that float32 arithmetic must make again. */
#pragma once

#include "split.h"

/* The bits of 2^-48. Whatever is lost of a product of two such values is below its last bit. */
enum { LEAST_HARMLESS = (127 - 48) << 23 };

INLINE float as_float(uint32_t bits) { return ((vec)((words){0} + bits))[0]; }

/* A term loses at most 2^-107 of the other factor where a value is tiny, and 2^-123 where its
 * products are. Beside a sum of this size, all that together is less than one rounding. */
INLINE float least_trusted_sum(tki_magnitudes a, tki_magnitudes b, int64_t spans) {
    if (tki_min(a.least, b.least) >= LEAST_HARMLESS || !a.largest || !b.largest) return 0;
    return (float)(spans * TKI_SPAN) * 0x1p-82f * (1 + as_float(a.largest) + as_float(b.largest));
}

static bool mark_doubts(const tki_split_rows *a, tki_magnitudes b, tki_rows sums) {
    bool any = false;
    for (int64_t top = 0; top < a->rows; top += a->tile_rows)
        for (int64_t i = 0, rows = tki_rows_in_strip(a, top); i < rows; i++) {
            const float least = least_trusted_sum(*magnitudes_of_row(a, top, i), b, a->spans);
            UNROLL for (int v = 0; v < RIBBON_VECTORS; v++) {
                float *at = row_of(sums, top + i) + v * LANES;
                const vec sum = vec_load(at);
                const vec_mask is_trusted =
                    (vec_abs(sum) >= least) & (vec_abs(sum) < REAL_INFINITY);
                if (!lane_bits(~is_trusted)) continue;
                vec_store(at, vec_select(is_trusted, sum, vec_splat(__builtin_nanf(""))));
                any = true;
            }
        }
    return any;
}
