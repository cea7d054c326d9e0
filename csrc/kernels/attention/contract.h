/* The attention kernels. A tile of queries meets the keys a segment at a time.
 *
 * A query's bits must not depend on its tile, so every form of the kernels keeps to these rules:
 * - Segments are TKI_KEY_SEGMENT keys long, counted from key 0.
 * - A score is one FMA chain over the depth, and a segment's weighted sum is one over its keys.
 * - A segment's weights are exp(score - the segment's own largest). They are totalled in one
 * partial sum for each lane, which are added as vec_sum adds them.
 * - Segments are merged in order. One that is hidden from a query changes nothing.
 * The bfloat16 form has sums and weights of its own, and so serves tiles of every size. */
#pragma once

#include "../matrix.h"

enum { TKI_KEY_SEGMENT = 64, TKI_TILE_QUERIES = 64 };

/* Weights, and so totals and sums, are times 2 to this power, except in a careful pass. It changes
 * no digit, and keeps the least weight's products from being subnormal, which is slow. */
enum { TKI_WEIGHT_BOOST = 40 };

/* Each buffer has `room` rows, as the form says, and a layout that is the form's own. */
typedef struct {
    int rows;
    int64_t depth, width;  /* of a key, and of a value */
    double scale, softcap; /* the second is 0 for none */
    /* Not 0 for a careful pass over one row, which never multiplies by a hidden value, and
     * multiplies the others by this power of two while it sums them. */
    double careful_scale;
    void *queries; /* room x padded depth */
    void *work;    /* room x (TKI_KEY_SEGMENT + padded width) */
} tki_query_tile;

/* What some segments of keys add up to, for each row. */
typedef struct {
    void *top, *total; /* padded room: the largest score, and the sum of exp(score - top) */
    void *sums;        /* room x padded width: the values, weighted likewise */
} tki_attended;

typedef struct {
    int count;
    tki_matrix k, v; /* as the form takes them */
    bool has_finite_values;
    /* NULL, or what is added to the scores, in rows of TKI_KEY_SEGMENT. A stride of 0 shares one.
     */
    tki_rows mask;
    /* NULL, or row i sees only keys first[i] to end[i] - 1. Both rise with i, and are padded. */
    const int32_t *first, *end;
    tki_matrix next_k, next_v; /* rows as long as k's and v's that are needed next, to prefetch */
} tki_key_segment;

typedef struct {
    int most_rows, row_multiple; /* room is the rows, rounded up to the second */
    /* If so k and v may be of a half type too, and rows shorter than a vector are padded with
     * zeros. Rows are contiguous either way. */
    bool loads_vectors;
    void (*take_queries)(const tki_query_tile *tile, char *const *rows);
    /* Adds a segment to `state`, which is not read if `is_first`. */
    void (*attend)(const tki_query_tile *tile, const tki_key_segment *segment,
                   const tki_attended *state, bool is_first);
    /* The same bits, for a segment that was attended to as a first, into `next`. */
    void (*merge)(const tki_query_tile *tile, const tki_attended *state, const tki_attended *next);
    /* Writes the result. Returns a bit for each row that is not finite. */
    uint64_t (*finish)(const tki_query_tile *tile, const tki_attended *state, char *const *rows);
    /* NULL, or the bytes of `queries` and of `work` that it needs beyond the usual. */
    int64_t (*extra_bytes)(int64_t room, int64_t depth, int64_t width, bool of_queries);
} tki_attention_form;

/* A segment's part of the gradients. Each buffer has a row of TKI_TILE_QUERIES lanes for each key,
 * padded, but the first, which is one such row. */
typedef struct {
    void *top;
    void *weights, *grads; /* the scores, and the gradients of the softmax's weights, at first */
    void *slopes;          /* of the softcap, if there is one */
} tki_segment_weights;

typedef struct {
    tki_attention_form few, many;
    /* Turns scores into weights below the segment's own top. `totals` is NULL, or takes them in as
     * `attend` does, with the weights' gradients as the one column of values. */
    void (*weigh_backward)(const tki_query_tile *tile, const tki_key_segment *segment,
                           const tki_segment_weights *weights, const tki_attended *totals,
                           bool is_first);
    /* Then makes those the softmax's weights, and their gradients those of the scores. */
    void (*differentiate)(const tki_query_tile *tile, int count, const tki_segment_weights *weights,
                          const tki_attended *totals);
    /* Adds exp(sink - top) * 2^boost to each row's total. `sinks` is padded. */
    void (*add_sinks)(int rows, const void *sinks, int boost, const tki_attended *state);
    /* Makes each value that is not finite 0. Returns a bit for each row that had one. */
    uint64_t (*clear_not_finite)(int rows, int64_t columns, tki_rows values);
    /* Turns TKI_KEY_SEGMENT bytes into a row of a mask: -infinity for 0, and else 0. */
    void (*mask_from_flags)(const uint8_t *flags, void *mask);
    /* How many of `count` keys there are up to the last that some row of a mask does not hide. */
    int (*count_unmasked)(tki_rows mask, int rows, int count);
} tki_attention_kernels;
