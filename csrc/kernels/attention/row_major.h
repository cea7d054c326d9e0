/* The last steps of the forms whose sums lie row by row. */
#pragma once

#include "steps.h"

INLINE void merge_rows_from(const tki_query_tile *tile, const tki_attended *state,
                            const tki_attended *next, int64_t next_stride) {
    const int64_t width = whole_vectors(tile->width);
    for (int first = 0; first < tile->rows; first += LANES) {
        const merge_factors all = merge_totals(state, first, vec_load((real *)next->top + first),
                                               vec_load((real *)next->total + first));
        for (int row = first; row < tki_min(first + LANES, tile->rows); row++) {
            const merge_factors factors = {vec_splat(all.old[row - first]),
                                           vec_splat(all.next[row - first])};
            real *sums = (real *)state->sums + row * width;
            const real *more = (const real *)next->sums + row * next_stride;
            for (int64_t at = 0; at < width; at += LANES)
                vec_store(sums + at, merged(vec_load(sums + at), vec_load(more + at), factors));
        }
    }
}

static void merge_rows(const tki_query_tile *tile, const tki_attended *state,
                       const tki_attended *next) {
    merge_rows_from(tile, state, next, whole_vectors(tile->width));
}

static uint64_t finish_rows(const tki_query_tile *tile, const tki_attended *state,
                            char *const *rows) {
    const int64_t width = tile->width;
    const real restore = tile->careful_scale != 0 ? (real)(1 / tile->careful_scale) : 1;
    const real *sums = state->sums;
    uint64_t not_finite = 0;
    for (int row = 0; row < tile->rows; row++) {
        const vec total = vec_splat(((const real *)state->total)[row]);
        vec check = ZERO;
        for (int64_t at = 0; at < width; at += LANES, sums += LANES) {
            const vec mean = weighted_mean(vec_load(sums), total) * restore;
            vec_store_some((real *)rows[row] + at, mean, width - at);
            check += finiteness(mean);
        }
        not_finite |= (uint64_t)(vec_sum(check) != 0) << row;
    }
    return not_finite;
}
