/* Which queries a tile holds, and where their rows are.
 *
 * The heads that share a key head form a group, whose rows are numbered by query and then by head.
 * A tile is a run of those rows, so it reads each key once for all its heads. */
#pragma once

#include "../ops/operation.h"
#include "attention.h"

typedef struct {
    const tki_kernels *kernels;
    const tk_view *q, *k, *v, *mask, *sinks;
    const tk_view *out; /* or its gradient: the one operand that has every batch axis */
    tk_private_attention_options options;
    int64_t key_heads, group_heads, queries, keys, depth, width;
    int64_t groups, tile_rows, tiles_in_group;
    const tki_attention_form *bfloat16_form; /* NULL, or the form of every tile */
} tki_attention;

/* Sets all from `key_heads` to `groups`, of a call that has heads. */
void tki_describe_attention(tki_attention *call);
void tki_cut_groups(tki_attention *call, int most_rows);

/* About how long one thread takes over the two products of a tile. */
double tki_tile_nanoseconds(const tki_attention *call);

/* A row's query and its head in the group. Counting them up saves a division for each row. */
typedef struct {
    int64_t query, head;
} tki_row_place;

typedef struct {
    const tki_attention *call;
    int64_t batch, key_head;
    tki_row_place first;
    int count;
} tki_tile_rows;

/* Tiles are numbered group by group, the last rows first, since under a causal mask those take
 * longest. */
tki_tile_rows tki_rows_of_tile(const tki_attention *call, int64_t number);

static inline tki_row_place tki_next_place(const tki_tile_rows *rows, tki_row_place place) {
    return place.head + 1 < rows->call->group_heads ? (tki_row_place){place.query, place.head + 1}
                                                    : (tki_row_place){place.query + 1, 0};
}

static inline int64_t tki_last_query(const tki_tile_rows *rows) {
    return rows->first.query + (rows->first.head + rows->count - 1) / rows->call->group_heads;
}

/* A group's part of an operand that has q's heads. */
typedef struct {
    tki_matrix first_head;
    int64_t head_stride;
} tki_group_rows;

tki_group_rows tki_group_in(const tki_tile_rows *rows, const tk_view *view);

/* The group's one head of k, v or their gradients. */
tki_matrix tki_key_head_in(const tki_tile_rows *rows, const tk_view *view);

static inline tki_matrix tki_row_at(tki_group_rows group, tki_row_place place, int64_t column) {
    if (group.first_head.data) group.first_head.data += place.head * group.head_stride;
    return tki_at(group.first_head, place.query, column);
}

/* Moves some columns of the tile's first `count` rows into a buffer, or out of it. */
void tki_move_tile_rows(const tki_tile_rows *rows, tki_group_rows group, int count,
                        int64_t first_column, int64_t columns, tki_matrix buffer, bool outwards);

/* Adds each row's sink to its total, if the call has sinks. Weights are times 2^boost. */
void tki_add_sinks(const tki_tile_rows *rows, const tki_attended *state, int boost);
