/* The steps of attention's gradients that lie between its products. */
#pragma once

#include "hiding.h"

/* A weight this far below its top counts as 0, so that no product of two of them is subnormal. */
static const real LEAST_POWER = BY_PRECISION(-40.0f, -300.0);
static const real LEAST_WEIGHT = BY_PRECISION(0x1p-60f, 0x1p-440);

INLINE real *lanes_of_key(void *buffer, int key, int row) {
    return (real *)buffer + key * TKI_TILE_QUERIES + row;
}

/* A slope is 0 where the score is NaN, which the weight tells of unless it is hidden. */
NOINLINE void cap_with_slopes(const tki_query_tile *tile, int count, const tki_segment_weights *w,
                              int row) {
    cap_scores(lanes_of_key(w->weights, 0, row), count, TKI_TILE_QUERIES, tile->softcap);
    for (int key = 0; key < count; key++) {
        const vec t = vec_load(lanes_of_key(w->weights, key, row)) / (real)tile->softcap;
        vec_store(lanes_of_key(w->slopes, key, row), vec_select(t == t, (1 - t) * (1 + t), ZERO));
    }
}

static void weigh_backward(const tki_query_tile *tile, const tki_key_segment *segment,
                           const tki_segment_weights *w, const tki_attended *totals,
                           bool is_first) {
    const int count = segment->count;
    for (int row = 0; row < tile->rows; row += LANES) {
        real *weights = lanes_of_key(w->weights, 0, row), *grads = lanes_of_key(w->grads, 0, row);
        if (tile->softcap != 0) cap_with_slopes(tile, count, w, row);
        const vec top =
            hide_scores(tile, segment, row, (key_range){0, count}, weights, TKI_TILE_QUERIES);
        const vec shift = shift_for(top);
        vec total = ZERO, dot = ZERO;
        for (int at = 0; at < count * TKI_TILE_QUERIES; at += TKI_TILE_QUERIES) {
            const vec score = vec_load(weights + at),
                      weight = weight_of(score - shift, LEAST_POWER, 0);
            const vec grad = vec_select(score == HIDDEN, ZERO, vec_load(grads + at));
            vec_store(weights + at, weight), vec_store(grads + at, grad);
            total += weight, dot = vec_fma(weight, grad, dot);
        }
        vec_store((real *)w->top + row, top);
        if (!totals) continue;
        real *sums = (real *)totals->sums + row;
        if (is_first) {
            vec_store((real *)totals->top + row, top),
                vec_store((real *)totals->total + row, total);
            vec_store(sums, dot);
        } else {
            vec_store(sums, merged(vec_load(sums), dot, merge_totals(totals, row, top, total)));
        }
    }
}

static void differentiate_scores(const tki_query_tile *tile, int count,
                                 const tki_segment_weights *w, const tki_attended *totals) {
    const bool is_capped = tile->softcap != 0;
    for (int row = 0; row < tile->rows; row += LANES) {
        real *weights = lanes_of_key(w->weights, 0, row), *grads = lanes_of_key(w->grads, 0, row);
        const real *slopes = is_capped ? lanes_of_key(w->slopes, 0, row) : NULL;
        const vec total = vec_load((real *)totals->total + row);
        const vec gap =
            vec_load((real *)w->top + row) - shift_for(vec_load((real *)totals->top + row));
        const vec factor = weighted_mean(weight_of(gap, LEAST_POWER, 0), total);
        const vec mean = weighted_mean(vec_load((real *)totals->sums + row), total);
        for (int at = 0; at < count * TKI_TILE_QUERIES; at += TKI_TILE_QUERIES) {
            vec weight = vec_load(weights + at) * factor;
            weight = vec_select(weight < LEAST_WEIGHT, ZERO, weight);
            const vec grad = weight * (vec_load(grads + at) - mean);
            vec_store(weights + at, weight);
            vec_store(grads + at, is_capped ? grad * vec_load(slopes + at) : grad);
        }
    }
}
