/* Attention for a few queries, as in decoding. Lanes are keys while scoring, for which the keys are
 * transposed in registers, and columns of the values while weighting. Buffers are row-major. */
#pragma once

#include "row_major.h"
#include "../../simd/transpose.h"

enum { FEW_QUERIES = LANES / 2, FEW_AT_ONCE = FEW_QUERIES < 4 ? FEW_QUERIES : 4 };

static void take_few_queries(const tki_query_tile *tile, char *const *rows) {
    const int64_t depth = tile->depth;
    const real scale = (real)tile->scale;
    real *to = tile->queries;
    for (int row = 0; row < tile->rows; row++)
        for (int64_t at = 0; at < depth; at += LANES, to += LANES)
            vec_store(to, vec_load_some((const real *)rows[row] + at, depth - at) * scale);
}

INLINE int64_t bytes_between(tki_matrix from, tki_matrix to) {
    return (int64_t)((uintptr_t)to.data - (uintptr_t)from.data);
}

/* Where the vector for the columns from `at` on starts. The last overlaps the one before it. */
INLINE int64_t vector_start(int64_t at, int64_t columns) {
    return tki_max(tki_min(at, columns - LANES), 0);
}

/* Carries the chains of a vector of keys on, through the columns from `skipped` on of one vector.
 */
INLINE void extend_scores(int rows, const vec columns[LANES], int skipped, const real *q,
                          int64_t stride, vec sums[FEW_AT_ONCE]) {
    __asm__("" : "+r"(q)); /* or every broadcast is hoisted, and spilled */
    UNROLL for (int i = 0; i < LANES; i++) {
        UNROLL for (int row = 0; row < rows; row++) {
            if (i >= skipped)
                sums[row] = vec_fma(vec_splat(q[row * stride + i]), columns[i], sums[row]);
        }
    }
}

/* Groups of keys take turns, since one group's chains are too few to fill the units. */
INLINE void score_few(const tki_key_segment *segment, tk_dtype type, int rows, const real *queries,
                      int64_t depth, real *scores) {
    const int count = segment->count, padded = (int)whole_vectors(count);
    /* The next keys are fetched in the order of memory, if no gaps part them. */
    const int64_t size = tki_type_size(type);
    const bool is_dense = segment->next_k.row_stride == depth * size;
    const int64_t step = is_dense ? LANES * size : segment->next_k.row_stride;
    const char *keys[TKI_KEY_SEGMENT];
    for (int key = 0; key < padded; key++)
        keys[key] = segment->k.data + (key < count ? key : count - 1) * segment->k.row_stride;
    for (int64_t at = 0; at < depth; at += LANES) {
        const int64_t start = vector_start(at, depth);
        int64_t ahead = start * size * (is_dense ? padded : 1);
        for (int key = 0; key < padded; key += LANES) {
            vec columns[LANES], sums[FEW_AT_ONCE];
            UNROLL for (int i = 0; i < LANES; i++) {
                columns[i] = vec_load_as(type, keys[key + i] + start * size);
                prefetch_far(segment->next_k.data, ahead), ahead += step;
            }
            transpose_vectors(columns);
            UNROLL for (int row = 0; row < rows; row++) {
                sums[row] = at ? vec_load(scores + row * TKI_KEY_SEGMENT + key) : ZERO;
            }
            if (start == at)
                extend_scores(rows, columns, 0, queries + at, whole_vectors(depth), sums);
            else
                extend_scores(rows, columns, (int)(at - start), queries + start,
                              whole_vectors(depth), sums);
            UNROLL for (int row = 0; row < rows; row++) {
                vec_store(scores + row * TKI_KEY_SEGMENT + key, sums[row]);
            }
        }
    }
}

INLINE void weigh_few_columns(const tki_key_segment *segment, tk_dtype type, int rows, int vectors,
                              const real *weights, int64_t column, int64_t stride, real *out) {
    const int size = tki_type_size(type);
    const int64_t ahead = bytes_between(segment->v, segment->next_v);
    vec sums[FEW_AT_ONCE][TILE_VECTORS];
    UNROLL for (int row = 0; row < rows; row++) {
        UNROLL for (int v = 0; v < vectors; v++) sums[row][v] = ZERO;
    }
    for (int key = 0; key < segment->count; key++) {
        const char *from = segment->v.data + key * segment->v.row_stride + column * size;
        vec values[TILE_VECTORS];
        UNROLL for (int v = 0; v < vectors; v++) {
            values[v] = vec_load_as(type, from + v * LANES * size);
            if (v * LANES * size % TKI_CACHE_LINE == 0)
                prefetch_far(from, ahead + v * LANES * size);
        }
        UNROLL for (int row = 0; row < rows; row++) {
            const vec weight = vec_splat(weights[row * TKI_KEY_SEGMENT + key]);
            UNROLL for (int v = 0; v < vectors; v++) {
                sums[row][v] = vec_accumulate(sums[row][v], weight, values[v]);
            }
        }
    }
    UNROLL for (int row = 0; row < rows; row++) {
        UNROLL for (int v = 0; v < vectors; v++) {
            vec_store(out + row * stride + column + v * LANES, sums[row][v]);
        }
    }
}

INLINE void weigh_few(const tki_key_segment *segment, tk_dtype type, int rows, const real *weights,
                      int64_t width, real *out) {
    const int64_t stride = whole_vectors(width);
    int64_t column = 0;
    for (; width - column >= TILE_VECTORS * LANES; column += TILE_VECTORS * LANES)
        weigh_few_columns(segment, type, rows, TILE_VECTORS, weights, column, stride, out);
    for (; column < width; column += LANES) {
        for (int row = 0; row < rows; row++) vec_store(out + row * stride + column, ZERO);
        weigh_few_columns(segment, type, rows, 1, weights, vector_start(column, width), stride,
                          out);
    }
}

/* One of the two products: `in` by the keys, or by the values. `length` is a row of those.
 */
typedef struct {
    const tki_key_segment *segment;
    bool weighs;
    const real *in;
    int64_t length;
    real *out;
} few_product;

INLINE void multiply_few_rows(few_product p, tk_dtype type, int rows) {
    if (p.weighs)
        weigh_few(p.segment, type, rows, p.in, p.length, p.out);
    else
        score_few(p.segment, type, rows, p.in, p.length, p.out);
}

INLINE void multiply_few_type(few_product p, tk_dtype type, int rows) {
    if (FEW_AT_ONCE >= 4 && rows >= 4)
        multiply_few_rows(p, type, 4);
    else if (FEW_AT_ONCE >= 3 && rows == 3)
        multiply_few_rows(p, type, 3);
    else if (FEW_AT_ONCE >= 2 && rows == 2)
        multiply_few_rows(p, type, 2);
    else
        multiply_few_rows(p, type, 1);
}

NOINLINE void multiply_few(few_product p, int rows) {
    const tk_dtype type = p.weighs ? p.segment->v.type : p.segment->k.type;
    for (;; rows -= FEW_AT_ONCE) {
        if (REAL_BITS == 32 && type == TK_F16)
            multiply_few_type(p, TK_F16, rows);
        else if (REAL_BITS == 32 && type == TK_BF16)
            multiply_few_type(p, TK_BF16, rows);
        else
            multiply_few_type(p, REAL_TYPE, rows);
        if (rows <= FEW_AT_ONCE) return;
        p.in += FEW_AT_ONCE * (p.weighs ? TKI_KEY_SEGMENT : whole_vectors(p.length));
        p.out += FEW_AT_ONCE * (p.weighs ? whole_vectors(p.length) : TKI_KEY_SEGMENT);
    }
}

NOINLINE void weigh_carefully(const tki_query_tile *tile, const tki_key_segment *segment,
                              const real *scores, const real *weights, real *out) {
    for (int64_t column = 0; column < tile->width; column += LANES) {
        const int64_t start = vector_start(column, tile->width);
        vec sum = ZERO;
        for (int key = 0; key < segment->count; key++) {
            if (scores[key] == -REAL_INFINITY) continue;
            const vec value = vec_load_as(segment->v.type, tki_at(segment->v, key, start).data);
            sum = vec_fma(vec_splat(weights[key]), value * (real)tile->careful_scale, sum);
        }
        vec_store(out + column, ZERO);
        vec_store(out + start, sum);
    }
}

/* Applies all that hides or moves a row's scores. Returns the largest. */
INLINE real adjust_row(const tki_query_tile *tile, const tki_key_segment *segment, int row,
                       real *scores) {
    const int first = segment->first ? segment->first[row] : 0;
    const int end = segment->first ? segment->end[row] : segment->count;
    if (tile->softcap != 0)
        cap_scores(scores, (int)whole_vectors(segment->count) / LANES, LANES, tile->softcap);
    vec top = HIDDEN;
    for (int key = 0; key < segment->count; key += LANES) {
        vec score = vec_load(scores + key);
        if (segment->mask.data)
            score = masked_score(score, vec_load(row_of(segment->mask, row) + key));
        score = vec_select(first_lanes(end - key) & ~first_lanes(first - key), score, HIDDEN);
        vec_store(scores + key, score);
        top = vec_at_least(score, top);
    }
    return vec_largest(top);
}

static void attend_few(const tki_query_tile *tile, const tki_key_segment *segment,
                       const tki_attended *state, bool is_first) {
    _Alignas(vec) real scores[FEW_QUERIES * TKI_KEY_SEGMENT], tops[LANES], totals[LANES];
    real *weights = tile->work;
    const tki_attended next = {tops, totals, weights + tile->rows * TKI_KEY_SEGMENT};
    const tki_attended *into = is_first ? state : &next;
    if (tile->depth == 0) memset(scores, 0, sizeof scores);
    multiply_few((few_product){segment, false, tile->queries, tile->depth, scores}, tile->rows);
    const int boost = tile->careful_scale != 0 ? 0 : TKI_WEIGHT_BOOST;
    vec all_tops = ZERO, all_totals = ZERO;
    for (int row = 0; row < tile->rows; row++) {
        const int at = row * TKI_KEY_SEGMENT;
        const vec top = vec_splat(adjust_row(tile, segment, row, scores + at));
        vec total = ZERO;
        for (int key = 0; key < segment->count; key += LANES) {
            const vec weight =
                weight_of(vec_load(scores + at + key) - shift_for(top), LEAST_NORMAL_POWER, boost);
            vec_store(weights + at + key, weight);
            total += weight;
        }
        all_tops = vec_select(first_lanes(row), all_tops, top);
        all_totals = vec_select(first_lanes(row), all_totals, vec_splat(vec_sum(total)));
    }
    vec_store(into->top, all_tops);
    vec_store(into->total, all_totals);
    if (tile->careful_scale != 0)
        weigh_carefully(tile, segment, scores, weights, into->sums);
    else
        multiply_few((few_product){segment, true, weights, tile->width, into->sums}, tile->rows);
    if (!is_first) merge_rows(tile, state, &next);
}
