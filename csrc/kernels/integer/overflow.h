/* A tile's floats can overflow on the way to a result that fits: the sum of a span's values, the
 * scale's part before the min's is taken off, or a wide scale before a's small one is applied. Such
 * results are added up again here, in float64. */
#pragma once

#include "decoded.h"
#include "tile.h"

INLINE bool can_overflow_early(decoder f) { return f.mins || f.has_wide_scales; }

/* The formats that come here have one group in a span, and one slot. */
NOINLINE void add_span_in_float64(const panel_decoder *f, columns at, const tki_span *span,
                                  double *totals) {
    NO_UNROLL for (int i = 0; i < TKI_SPAN; i++) {
        const words code = decoded_codes(at, 0, i / 4) >> (8 * (i % 4)) & 255;
        const vec min = f->mins ? decoded_min(at, i * f->mins / TKI_SPAN) : ZERO;
        const vec weights = decoded_scale(at, 0) * from_ints(code - f->offset) - min;
        const double value = (double)span->scale * span->codes[i];
        for (int lane = 0; lane < LANES; lane++) totals[lane] += value * weights[lane];
    }
}

NOINLINE void redo_row(const panel_decoder *f, const tki_integer_product *p, int64_t row,
                       int64_t panel) {
    const int64_t top = row - row % INTEGER_TILE_ROWS;
    const int64_t stride = tki_min(p->rows - top, INTEGER_TILE_ROWS);
    const tki_span *a = p->a + top * p->spans + (row - top);
    for (int64_t span = 0; span < p->spans; span++)
        if (a[span * stride].scale != a[span * stride].scale) return; /* NaN is right */
    decoded_spans decoded;
    double totals[PANEL_COLUMNS] = {0};
    for (int64_t span = 0; span < p->spans; span++) {
        if (span % DECODED_SPANS == 0) decode_from(f, p, panel, span, &decoded);
        char *unit =
            decoded.bytes + span % DECODED_SPANS * decoded_words(TKI_SPAN, f->mins) * WORD_ROW;
        for (int v = 0; v < TKI_PANEL_VECTORS; v++)
            add_span_in_float64(f, (columns){unit, v}, a + span * stride, totals + v * LANES);
    }
    real *sums = row_of(sums_at(p, row, panel), 0);
    NO_UNROLL for (int column = 0; column < PANEL_COLUMNS;
                   column++) if (sums[column] - sums[column] != 0) sums[column] =
        (real)totals[column];
}

INLINE bool are_finite(const real *sums, int64_t count) {
    vec_mask is_not = {0};
    for (int64_t at = 0; at < count; at += LANES)
        is_not |= ~(vec_abs(vec_load(sums + at)) < REAL_INFINITY);
    return !lane_bits(is_not);
}

NOINLINE void redo_overflows(const panel_decoder *f, const tki_integer_product *p) {
    for (int64_t row = 0; row < p->rows; row++) {
        if (are_finite(row_of(p->sums, row), p->panels * PANEL_COLUMNS)) continue;
        for (int64_t panel = 0; panel < p->panels; panel++)
            if (!are_finite(row_of(sums_at(p, row, panel), 0), PANEL_COLUMNS))
                redo_row(f, p, row, panel);
    }
}
