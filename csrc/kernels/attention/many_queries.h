/* Attention for many queries. Lanes are queries throughout, so keys and values are broadcast from
 * where they lie and softmax needs no sum across lanes. The rows go in strips as wide as the
 * register tile, and each buffer holds the transposes of its strips, one after another. */
#pragma once

#include "hiding.h"
#include "../../simd/transpose.h"

enum { STRIP_QUERIES = TILE_VECTORS * LANES, TALLEST_TILE = 8, STEPS_PER_LINE = 2 };

/* Where the column of `row` starts, in a buffer whose rows have `length` elements. */
INLINE real *column_in_strips(void *buffer, int64_t length, int row) {
    const int in_strip = row % STRIP_QUERIES;
    return (real *)buffer + (row - in_strip) * whole_vectors(length) + in_strip;
}

/* Lanes past the last row repeat it. */
static void take_many_queries(const tki_query_tile *tile, char *const *rows) {
    const int64_t depth = tile->depth;
    const real scale = (real)tile->scale;
    for (int row = 0; row < tile->rows; row += LANES) {
        real *to = column_in_strips(tile->queries, depth, row);
        for (int64_t at = 0; at < depth; at += LANES) {
            vec x[LANES];
            UNROLL for (int i = 0; i < LANES; i++) {
                const real *query = (const real *)rows[tki_min(row + i, tile->rows - 1)];
                x[i] = vec_load_some(query + at, depth - at) * scale;
            }
            transpose_vectors(x);
            UNROLL for (int i = 0; i < LANES; i++) vec_store(to + (at + i) * STRIP_QUERIES, x[i]);
        }
    }
}

/* out[i] = the sum over steps j of a[i, j] * b[j], where b[j] and out[i] are rows of a strip. */
typedef struct {
    const char *a;
    int64_t a_row, a_step; /* in bytes */
    int64_t height, steps;
    const real *b;
    real *out;
    const merge_factors *factors; /* NULL, or how to merge the sums into `out` */
    /* A segment of rows to prefetch meanwhile, and the length of each. */
    tki_matrix upcoming;
    int64_t upcoming_bytes;
} strip_product;

typedef struct {
    uintptr_t at;
    int64_t stride;
} line_walk;

INLINE void multiply_query_step(uintptr_t *a, int64_t a_step, const int64_t *offsets, const real *b,
                                int height, int vectors, vec sums[TALLEST_TILE][TILE_VECTORS]) {
    vec lanes[TILE_VECTORS];
    UNROLL for (int v = 0; v < vectors; v++) lanes[v] = vec_load(b + v * LANES);
    UNROLL for (int i = 0; i < height; i++) {
        const vec factor = vec_splat(*(const real *)(*a + offsets[i]));
        UNROLL for (int v = 0; v < vectors; v++) {
            sums[i][v] = vec_accumulate(sums[i][v], factor, lanes[v]);
        }
    }
    *a += a_step;
    __asm__("" : "+r"(*a));
}

INLINE void multiply_query_tile(const strip_product *restrict p, line_walk ahead, int64_t top,
                                int height, int vectors) {
    vec sums[TALLEST_TILE][TILE_VECTORS];
    int64_t offsets[TALLEST_TILE];
    UNROLL for (int i = 0; i < height; i++) {
        offsets[i] = i * p->a_row;
        if (i > 0) __asm__("" : "+r"(offsets[i])); /* or it is derived anew in each step */
        UNROLL for (int v = 0; v < vectors; v++) sums[i][v] = ZERO;
    }
    uintptr_t a = (uintptr_t)(p->a + top * p->a_row);
    const int64_t a_step = p->a_step;
    const real *b = p->b;
    for (int64_t round = p->steps / STEPS_PER_LINE; round > 0; round--, ahead.at += ahead.stride) {
        prefetch_far((const void *)ahead.at, 0);
        UNROLL for (int step = 0; step < STEPS_PER_LINE; step++, b += STRIP_QUERIES) {
            multiply_query_step(&a, a_step, offsets, b, height, vectors, sums);
        }
    }
    NO_UNROLL for (int steps = p->steps % STEPS_PER_LINE; steps > 0; steps--, b += STRIP_QUERIES)
        multiply_query_step(&a, a_step, offsets, b, height, vectors, sums);
    real *out = p->out + top * STRIP_QUERIES;
    const merge_factors *factors = p->factors;
    UNROLL for (int v = 0; v < vectors; v++) {
        real *column = out + v * LANES;
        if (factors) {
            const merge_factors both = factors[v];
            UNROLL for (int i = 0; i < height; i++) {
                sums[i][v] = merged(vec_load(column + i * STRIP_QUERIES), sums[i][v], both);
            }
        }
        UNROLL for (int i = 0; i < height; i++) vec_store(column + i * STRIP_QUERIES, sums[i][v]);
    }
}

INLINE void multiply_query_vectors(const strip_product *restrict p, int vectors) {
    const int tall = vectors * TALLEST_TILE <= TILE_ROWS * TILE_VECTORS ? TALLEST_TILE : TILE_ROWS;
    int64_t row = 0, column = 0;
    for (int64_t top = 0; top < p->height;) {
        /* Every few steps prefetch one line, down the rows: a burst of them would stall. */
        const int64_t stride = column < p->upcoming_bytes ? p->upcoming.row_stride : 0;
        const line_walk ahead = {(uintptr_t)p->upcoming.data + (stride ? row * stride + column : 0),
                                 stride};
        row += p->steps / STEPS_PER_LINE;
        if (row >= TKI_KEY_SEGMENT) row = 0, column += TKI_CACHE_LINE;
        const int64_t left = p->height - top;
        /* Eight rows are better as two fours than as six and two ones. */
        if (left >= tall && (left != 8 || tall == 8))
            multiply_query_tile(p, ahead, top, tall, vectors), top += tall;
        else if (left >= 4)
            multiply_query_tile(p, ahead, top, 4, vectors), top += 4;
        else
            multiply_query_tile(p, ahead, top, 1, vectors), top += 1;
    }
}

NOINLINE void multiply_query_strip(const strip_product *restrict p, int vectors) {
    if (TILE_VECTORS >= 4 && vectors == 4)
        multiply_query_vectors(p, 4);
    else if (TILE_VECTORS >= 3 && vectors == 3)
        multiply_query_vectors(p, 3);
    else if (vectors == 2)
        multiply_query_vectors(p, 2);
    else
        multiply_query_vectors(p, 1);
}

/* Turns the scores of a vector of rows into weights. */
NOINLINE void weigh_query_vector(const tki_query_tile *tile, const tki_key_segment *segment,
                                 int row, key_range keys, real *scores, vec *top, vec *total) {
    if (tile->softcap != 0)
        cap_scores(scores + keys.first * STRIP_QUERIES, keys.end - keys.first, STRIP_QUERIES,
                   tile->softcap);
    *top = hide_scores(tile, segment, row, keys, scores, STRIP_QUERIES);

    vec parts[LANES];
    const vec shift = shift_for(*top);
    UNROLL for (int i = 0; i < LANES; i++) parts[i] = ZERO;
    for (int key = keys.first; key < keys.end; key += LANES) {
        UNROLL for (int i = 0; i < LANES; i++) {
            real *at = scores + (key + i) * STRIP_QUERIES;
            const vec weight =
                weight_of(vec_load(at) - shift, LEAST_NORMAL_POWER, TKI_WEIGHT_BOOST);
            vec_store(at, weight);
            parts[i] += weight;
        }
    }
    UNROLL for (int round = 1; round <= __builtin_ctz(LANES); round++) {
        UNROLL for (int i = 0; i < LANES / 2; i++) {
            if (i < LANES >> round) parts[i] += parts[i + (LANES >> round)];
        }
    }
    *total = parts[0];
}

INLINE void attend_strip(const tki_query_tile *tile, const tki_key_segment *segment,
                         const tki_attended *state, bool is_first, int row) {
    const int rows = (int)tki_min(tile->rows - row, STRIP_QUERIES);
    const int vectors = (rows + LANES - 1) / LANES;
    key_range keys = {0, segment->count};
    if (segment->first)
        keys = (key_range){segment->first[row] & -LANES, segment->end[row + rows - 1]};
    if (keys.end <= keys.first) {
        if (!is_first) return;
        keys = (key_range){0, 1};
    }
    real *scores = tile->work;
    const int count = keys.end - keys.first;
    multiply_query_strip(
        &(strip_product){tki_at(segment->k, keys.first, 0).data, segment->k.row_stride,
                         sizeof(real), count, tile->depth,
                         column_in_strips(tile->queries, tile->depth, row),
                         scores + keys.first * STRIP_QUERIES, NULL, segment->next_v,
                         row ? 0 : tile->width * tki_type_size(segment->next_v.type)},
        vectors);
    merge_factors factors[TILE_VECTORS];
    for (int v = 0; v < vectors; v++) {
        const int at = row + v * LANES;
        vec top, total;
        weigh_query_vector(tile, segment, at, keys, scores + v * LANES, &top, &total);
        if (is_first) {
            vec_store((real *)state->top + at, top);
            vec_store((real *)state->total + at, total);
        } else {
            factors[v] = merge_totals(state, at, top, total);
        }
    }
    multiply_query_strip(
        &(strip_product){
            tki_at(segment->v, keys.first, 0).data, sizeof(real), segment->v.row_stride,
            tile->width, count, scores + keys.first * STRIP_QUERIES,
            column_in_strips(state->sums, tile->width, row), is_first ? NULL : factors,
            segment->next_k, row ? 0 : tile->depth * tki_type_size(segment->next_k.type)},
        vectors);
}

static void attend_many(const tki_query_tile *tile, const tki_key_segment *segment,
                        const tki_attended *state, bool is_first) {
    for (int row = 0; row < tile->rows; row += STRIP_QUERIES)
        attend_strip(tile, segment, state, is_first, row);
}

static void merge_many(const tki_query_tile *tile, const tki_attended *state,
                       const tki_attended *next) {
    for (int row = 0; row < tile->rows; row += LANES) {
        const merge_factors factors = merge_totals(state, row, vec_load((real *)next->top + row),
                                                   vec_load((real *)next->total + row));
        real *sums = column_in_strips(state->sums, tile->width, row);
        const real *more = column_in_strips(next->sums, tile->width, row);
        for (int64_t at = 0; at < tile->width * STRIP_QUERIES; at += STRIP_QUERIES)
            vec_store(sums + at, merged(vec_load(sums + at), vec_load(more + at), factors));
    }
}

static uint64_t finish_many(const tki_query_tile *tile, const tki_attended *state,
                            char *const *rows) {
    const int64_t width = tile->width;
    uint64_t not_finite = 0;
    for (int row = 0; row < tile->rows; row += LANES) {
        const int count = (int)tki_min(tile->rows - row, LANES);
        const vec total = vec_load((const real *)state->total + row);
        const real *sums = column_in_strips(state->sums, width, row);
        vec check = ZERO;
        for (int64_t at = 0; at < width; at += LANES) {
            vec x[LANES];
            UNROLL for (int i = 0; i < LANES; i++) {
                const int64_t column = tki_min(at + i, width - 1);
                x[i] = weighted_mean(vec_load(sums + column * STRIP_QUERIES), total);
                check += finiteness(x[i]);
            }
            transpose_vectors(x);
            UNROLL for (int i = 0; i < LANES; i++) {
                if (i < count) vec_store_some((real *)rows[row + i] + at, x[i], width - at);
            }
        }
        if (vec_sum(check) == 0) continue;
        for (int i = 0; i < count; i++) not_finite |= (uint64_t)(check[i] != 0) << (row + i);
    }
    return not_finite;
}
