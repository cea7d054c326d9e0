/* Hides scores that lie in a row for each key, with a lane for each query. */
#pragma once

#include "steps.h"
#include "../../simd/transpose.h"

/* The keys of a segment that some of a strip's rows see. `first` is a multiple of LANES. */
typedef struct {
    int first, end;
} key_range;

INLINE void mask_query_vector(const tki_query_tile *tile, tki_rows mask, int row, key_range keys,
                              real *scores, int stride) {
    for (int key = keys.first; key < keys.end; key += LANES) {
        vec x[LANES];
        if (mask.stride == 0) {
            UNROLL for (int i = 0; i < LANES; i++) x[i] = vec_splat(row_of(mask, 0)[key + i]);
        } else {
            UNROLL for (int i = 0; i < LANES; i++) {
                x[i] = vec_load(row_of(mask, tki_min(row + i, tile->rows - 1)) + key);
            }
            transpose_vectors(x);
        }
        UNROLL for (int i = 0; i < LANES; i++) {
            real *at = scores + (key + i) * stride;
            vec_store(at, masked_score(vec_load(at), x[i]));
        }
    }
}

INLINE vec_mask load_key_numbers(const int32_t *numbers) {
    ints narrow;
    memcpy(&narrow, numbers, sizeof narrow);
    return __builtin_convertvector(narrow, vec_mask);
}

/* For one vector of rows, and up to a whole vector of keys. Returns the largest scores. */
INLINE vec hide_scores(const tki_query_tile *tile, const tki_key_segment *segment, int row,
                       key_range keys, real *scores, int stride) {
    const int padded_end = (int)whole_vectors(keys.end);
    for (int key = keys.end; key < padded_end; key++) vec_store(scores + key * stride, HIDDEN);
    if (segment->mask.data) mask_query_vector(tile, segment->mask, row, keys, scores, stride);
    if (segment->first) {
        const vec_mask first = load_key_numbers(segment->first + row);
        const vec_mask end = load_key_numbers(segment->end + row);
        for (real_int key = keys.first; key < keys.end; key++) {
            real *at = scores + key * stride;
            vec_store(at, vec_select((first <= key) & (end > key), vec_load(at), HIDDEN));
        }
    }
    vec parts[LANES];
    UNROLL for (int i = 0; i < LANES; i++) parts[i] = HIDDEN;
    for (int key = keys.first; key < keys.end; key += LANES) {
        UNROLL for (int i = 0; i < LANES; i++) {
            parts[i] = vec_at_least(vec_load(scores + (key + i) * stride), parts[i]);
        }
    }
    UNROLL for (int i = LANES - 1; i > 0; i--) parts[i / 2] = vec_at_least(parts[i], parts[i / 2]);
    return parts[0];
}
