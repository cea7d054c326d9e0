/* Attention on bfloat16 instructions. Rows are queries in both products, so one form serves a
 * prompt and a lone query alike. Each segment's keys and values become ribbons first. */
#pragma once

#include "../../simd/transpose.h"
#include "../attention/row_major.h"

#if HAS_TILES
#include "on_tiles.h"
#else
#include "on_vectors.h"
#endif

enum { SEGMENT_SPANS = TKI_KEY_SEGMENT / TKI_SPAN, SEGMENT_VECTORS = TKI_KEY_SEGMENT / LANES };

INLINE int64_t spans_in(int64_t count) { return (count + TKI_SPAN - 1) / TKI_SPAN; }

/* The offsets of what a segment keeps in the tile's `work`, after the scores. */
typedef struct {
    int64_t weights, keys, values, sums, end;
} work_layout;

INLINE work_layout lay_out_work(int64_t room, int64_t depth, int64_t width) {
    work_layout at = {room * TKI_KEY_SEGMENT * sizeof(float)};
    at.keys = at.weights + room * tki_split_row_bytes(SEGMENT_SPANS, 1);
    at.values = at.keys + SEGMENT_SPANS * spans_in(depth) * TKI_B_PART_BYTES;
    at.sums = at.values + SEGMENT_SPANS * spans_in(width) * TKI_B_PART_BYTES;
    at.end = at.sums + room * spans_in(width) * TKI_RIBBON_COLUMNS * sizeof(float);
    return at;
}

static int64_t extra_bytes(int64_t room, int64_t depth, int64_t width, bool of_queries) {
    if (tki_max(depth, width) > INT64_MAX >> 16) return INT64_MAX;
    return of_queries ? room * TKI_A_PART_BYTES : lay_out_work(room, depth, width).end;
}

INLINE tki_split_rows rows_at(const tki_query_tile *tile, void *strips, int64_t spans) {
    return (tki_split_rows){strips, tile->rows, spans, 1, STRIP_ROWS};
}

/* The scale is left for the scores, so that a bfloat16 query loses nothing. */
static void take_queries(const tki_query_tile *tile, char *const *rows) {
    const tki_split_rows all = rows_at(tile, tile->queries, spans_in(tile->depth));
    for (int top = 0; top < tile->rows; top += STRIP_ROWS) {
        const tki_split_rows strip = {tki_span_of_strip(&all, top, 0), tki_rows_in_strip(&all, top),
                                      all.spans, 1, STRIP_ROWS};
        for (int row = 0; row < strip.rows; row++)
            split_a(&strip, row, 0, tile->depth, rows[top + row], TK_F32, false);
    }
}

/* `count` values, or a whole span, as bfloat16. The rest are zeros. */
INLINE words load_span(tk_dtype type, const char *from, int64_t count) {
    float padded[TKI_SPAN];
    if (count < TKI_SPAN)
        from = memcpy(memset(padded, 0, sizeof padded), from, count * tki_type_size(type));
    if (type == TK_BF16) return load_words(from);
    return round_two(vec_load_as(type, from),
                     vec_load_as(type, from + LANES * tki_type_size(type)));
}

INLINE void fetch_span(tki_matrix next, int key, int64_t column) {
    const int64_t at = key * next.row_stride + column * tki_type_size(next.type);
    prefetch_far(next.data, at);
    if (next.type == TK_F32) prefetch_far(next.data, at + TKI_CACHE_LINE);
}

/* A pair of a key's values is one word, so a transpose of words makes a ribbon. */
INLINE void transpose_keys(tk_dtype type, const tki_key_segment *segment, int first, int64_t column,
                           int64_t count, char *to) {
    vec x[LANES];
    UNROLL for (int i = 0; i < LANES; i++) {
        const int64_t key = tki_min(first + i, segment->count - 1);
        x[i] = (vec)load_span(
            type, segment->k.data + key * segment->k.row_stride + column * tki_type_size(type),
            count);
        fetch_span(segment->next_k, first + i, column);
    }
    transpose_vectors(x);
    UNROLL for (int i = 0; i < LANES; i++) store_words(to + i * PAIR_ROW_BYTES, (words)x[i]);
}

NOINLINE void transpose_last_span(const tki_key_segment *segment, int first, int64_t column,
                                  int64_t count, char *to) {
    transpose_keys(segment->k.type, segment, first, column, count, to);
}

INLINE void arrange_keys(tk_dtype type, const tki_key_segment *segment, int64_t depth,
                         char *ribbons) {
    for (int first = 0; first < spans_in(segment->count) * TKI_SPAN; first += LANES) {
        char *to = ribbons + first / TKI_RIBBON_COLUMNS * spans_in(depth) * TKI_B_PART_BYTES +
                   first % TKI_RIBBON_COLUMNS * 4;
        int64_t column = 0;
        for (; depth - column >= TKI_SPAN; column += TKI_SPAN, to += TKI_B_PART_BYTES)
            transpose_keys(type, segment, first, column, TKI_SPAN, to);
        if (column < depth) transpose_last_span(segment, first, column, depth - column, to);
    }
}

/* A hidden value that rounded to infinity would spoil the rows, as one that is infinite does. */
INLINE words load_finite_span(const float *from, int64_t count) {
    const vec most = vec_splat(0x1.fep127f);
    const vec low = vec_load_some(from, count);
    const vec high = count > LANES ? vec_load_some(from + LANES, count - LANES) : ZERO;
    return round_two(vec_at_most(vec_at_least(low, -most), most),
                     vec_at_most(vec_at_least(high, -most), most));
}

INLINE words load_values(tk_dtype type, const tki_key_segment *segment, int key, int64_t column,
                         int64_t count) {
    if (key >= segment->count) return (words){0};
    const char *from = segment->v.data + key * segment->v.row_stride + column * tki_type_size(type);
    fetch_span(segment->next_v, key, column);
    if (type == TK_F32 && segment->has_finite_values)
        return load_finite_span((const float *)from, count);
    return load_span(type, from, count);
}

INLINE void arrange_values(tk_dtype type, const tki_key_segment *given, int64_t width,
                           char *ribbons) {
    const tki_key_segment segment = *given;
    for (int key = 0; key < spans_in(segment.count) * TKI_SPAN; key += 2) {
        char *to = ribbons + key / 2 * PAIR_ROW_BYTES;
        for (int64_t column = 0; column < width;
             column += TKI_RIBBON_COLUMNS, to += SEGMENT_SPANS * TKI_B_PART_BYTES) {
            const words even = load_values(type, &segment, key, column, width - column);
            const words odd = load_values(type, &segment, key + 1, column, width - column);
            store_words(to, zip_halves(even, odd, 0));
            store_words(to + VECTOR_BYTES, zip_halves(even, odd, 1));
        }
    }
}

NOINLINE void arrange_segment(const tki_query_tile *tile, const tki_key_segment *segment,
                              char *keys, char *values) {
    if (segment->k.type == TK_BF16) arrange_keys(TK_BF16, segment, tile->depth, keys);
    if (segment->k.type == TK_F16) arrange_keys(TK_F16, segment, tile->depth, keys);
    if (segment->k.type == TK_F32) arrange_keys(TK_F32, segment, tile->depth, keys);
    if (segment->v.type == TK_BF16) arrange_values(TK_BF16, segment, tile->width, values);
    if (segment->v.type == TK_F16) arrange_values(TK_F16, segment, tile->width, values);
    if (segment->v.type == TK_F32) arrange_values(TK_F32, segment, tile->width, values);
}

/* exp(x) * 2^TKI_WEIGHT_BOOST for x <= 0, to 1e-4, which is enough before rounding to bfloat16. At
 * the clamp the exponent's bits are 0, and so is the result. */
INLINE vec rough_weight(vec x) {
    const float log2_e = 1.44269504f, bias = 127 + TKI_WEIGHT_BOOST, rounder = 0x1.8p23f + bias;
    x = vec_at_least(x, vec_splat(-bias / log2_e));
    const vec whole = vec_fma(x, vec_splat(log2_e), vec_splat(rounder));
    const vec rest = vec_fma(x, vec_splat(log2_e), rounder - whole);
    vec power = vec_fma(rest, vec_splat(0.05500893f), vec_splat(0.24221097f));
    power = vec_fma(rest, power, vec_splat(0.69328293f));
    return vec_fma(rest, power, vec_splat(1)) * (vec)((words)whole << 23);
}

/* Scales a row's scores, and applies all that hides or moves them. Returns each lane's largest. */
INLINE vec adjust_scores(const tki_query_tile *tile, const tki_key_segment *segment, int row,
                         float *scores, bool is_plain) {
    const int first = segment->first ? segment->first[row] : 0;
    const int end = segment->first ? segment->end[row] : segment->count;
    const int vectors = is_plain ? SEGMENT_VECTORS : (int)spans_in(segment->count) * RIBBON_VECTORS;
    float scale = (float)tile->scale;
    if (!is_plain && tile->softcap != 0) {
        for (int v = 0; v < vectors; v++)
            vec_store(scores + v * LANES, vec_load(scores + v * LANES) * scale);
        cap_scores(scores, vectors, LANES, tile->softcap);
        scale = 1;
    }
    vec top = HIDDEN;
    UNROLL for (int v = 0; v < SEGMENT_VECTORS; v++) {
        if (v == vectors) break;
        const int key = v * LANES;
        vec score = vec_load(scores + key) * scale;
        if (!is_plain && segment->mask.data)
            score = masked_score(score, vec_load(row_of(segment->mask, row) + key));
        if (!is_plain)
            score = vec_select(first_lanes(end - key) & ~first_lanes(first - key), score, HIDDEN);
        vec_store(scores + key, score);
        top = vec_at_least(score, top);
    }
    return top;
}

/* Up to a vector of rows. The total is of the rounded weights, so they still add up to 1. */
NOINLINE void weigh_rows(const tki_query_tile *tile, const tki_key_segment *given, int first,
                         const tki_split_rows *weights, const tki_attended *into) {
    const tki_key_segment segment = *given;
    const int count = (int)tki_min(tile->rows - first, LANES), spans = (int)weights->spans;
    const bool is_plain = segment.count == TKI_KEY_SEGMENT && !segment.first &&
                          !segment.mask.data && tile->softcap == 0;
    float *scores = (float *)tile->work + first * TKI_KEY_SEGMENT;
    vec parts[LANES];
    NO_UNROLL for (int i = 0; i < LANES; i++) {
        float *row = scores + i * TKI_KEY_SEGMENT;
        parts[i] = i >= count ? ZERO
                   : is_plain ? adjust_scores(tile, &segment, first + i, row, true)
                              : adjust_scores(tile, &segment, first + i, row, false);
    }
    const vec top = reduce_each(parts, true), shifts = shift_for(top);
    const words ones = (words){0} + 0x3f803f80u;
    NO_UNROLL for (int i = 0; i < LANES; i++) {
        parts[i] = ZERO;
        if (i >= count) continue;
        const int row = first + i, strip = row - row % STRIP_ROWS;
        char *to = tki_span_of_strip(weights, strip, 0) + (row - strip) * TKI_A_PART_BYTES;
        const int64_t step = tki_rows_in_strip(weights, strip) * TKI_A_PART_BYTES;
        UNROLL for (int span = 0; span < SEGMENT_SPANS; span++) {
            if (span >= spans) continue;
            const float *from = scores + i * TKI_KEY_SEGMENT + span * TKI_SPAN;
            const words rounded = round_two(rough_weight(vec_load(from) - shifts[i]),
                                            rough_weight(vec_load(from + LANES) - shifts[i]));
            store_words(to + span * step, rounded);
            parts[i] = dot_pairs(parts[i], rounded, ones);
        }
    }
    vec_store((float *)into->top + first, top);
    vec_store((float *)into->total + first, reduce_each(parts, false));
}

static void attend(const tki_query_tile *tile, const tki_key_segment *segment,
                   const tki_attended *state, bool is_first) {
    const int64_t room = HAS_TILES ? tki_round_up(tile->rows, STRIP_ROWS) : tile->rows;
    const work_layout at = lay_out_work(room, tile->depth, tile->width);
    const int64_t key_spans = spans_in(segment->count), stride = spans_in(tile->width) * TKI_SPAN;
    char *work = tile->work;
    _Alignas(vec) float tops[TKI_TILE_QUERIES], totals[TKI_TILE_QUERIES];
    const tki_attended next = {is_first ? state->top : tops, is_first ? state->total : totals,
                               work + at.sums};
    const tki_split_rows queries = rows_at(tile, tile->queries, spans_in(tile->depth));
    const tki_split_rows weights = rows_at(tile, work + at.weights, key_spans);
    arrange_segment(tile, segment, work + at.keys, work + at.values);
    begin_products(&queries);
    run_product(&(tki_split_product){queries,
                                     {0, queries.spans},
                                     work + at.keys,
                                     1,
                                     key_spans,
                                     queries.spans * TKI_B_PART_BYTES,
                                     true,
                                     {work, TKI_KEY_SEGMENT}});
    for (int first = 0; first < tile->rows; first += LANES)
        weigh_rows(tile, segment, first, &weights, &next);
    run_product(&(tki_split_product){weights,
                                     {0, key_spans},
                                     work + at.values,
                                     1,
                                     spans_in(tile->width),
                                     SEGMENT_SPANS * TKI_B_PART_BYTES,
                                     true,
                                     {next.sums, stride}});
    end_products(&queries);
    if (!is_first) {
        merge_rows_from(tile, state, &next, stride);
        return;
    }
    const int64_t width = whole_vectors(tile->width);
    for (int row = 0; row < tile->rows; row++)
        memcpy((float *)state->sums + row * width, (float *)next.sums + row * stride,
               width * sizeof(float));
}
