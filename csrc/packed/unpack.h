/* An unpack_b for the layouts that give their columns back a vector at a time. */
#pragma once

#include "prepacked.h"

/* `depth` rows from `top` on, of the whole vector of columns that starts at `left`. */
typedef void tki_widener(const tk_prepacked *b, int64_t top, int64_t left, int64_t depth,
                         tki_rows out);

static inline void tki_unpack_by_vectors(const tk_prepacked *b, tki_region r, tki_matrix to,
                                         tki_widener *widen) {
    const tki_kernels *kernels = b->isa->f32;
    for (int64_t column = 0, count; column < r.columns; column += count) {
        const int64_t lane = (r.left + column) & (kernels->lanes - 1),
                      left = r.left + column - lane;
        count = tki_min(kernels->lanes - lane, r.columns - column);
        if (count == kernels->lanes && tki_is_ready(kernels, to)) {
            widen(b, r.top, left, r.depth, tki_rows_of(kernels, tki_at(to, 0, column)));
            continue;
        }
        float relay[TKI_SPAN * TKI_MAX_PANEL_COLUMNS / TKI_PANEL_VECTORS];
        for (int64_t row = 0; row < r.depth; row += TKI_SPAN) {
            const int64_t rows = tki_min(TKI_SPAN, r.depth - row);
            widen(b, r.top + row, left, rows, (tki_rows){relay, kernels->lanes});
            tki_move_matrix(kernels, rows, count, tki_dense(relay + lane, TK_F32, kernels->lanes),
                            tki_at(to, row, column));
        }
    }
}
