#include "rows.h"

#include <float.h>
#include <math.h>

void tki_describe_attention(tki_attention *call) {
    call->key_heads = tki_size_from_end(call->k, 2);
    call->group_heads = tki_size_from_end(call->q, 2) / call->key_heads;
    call->groups = call->key_heads;
    for (int back = 3; back < call->out->rank; back++)
        call->groups *= tki_size_from_end(call->out, back);
    call->queries = tki_size_from_end(call->q, 1);
    call->keys = tki_size_from_end(call->k, 1);
    call->depth = tki_size_from_end(call->k, 0);
    call->width = tki_size_from_end(call->v, 0);
    /* So that the cap and its inverse are both finite. No weight can tell the difference. */
    const double least = call->kernels->type == TK_F32 ? FLT_MIN : DBL_MIN;
    if (call->options.softcap != 0)
        call->options.softcap = fmin(fmax(call->options.softcap, least), 1 / least);
}

void tki_cut_groups(tki_attention *call, int most_rows) {
    call->tile_rows = tki_min(call->queries * call->group_heads, most_rows);
    call->tiles_in_group = tki_ceil_div(call->queries * call->group_heads, call->tile_rows);
}

/* Reading a key costs about as much as multiplying it by a few rows. */
double tki_tile_nanoseconds(const tki_attention *call) {
    double keys = (double)call->keys;
    if (call->options.causal) keys -= (double)tki_min(call->queries, call->keys) / 2;
    if (call->options.window) keys = fmin(keys, (double)call->options.window + TKI_KEY_SEGMENT);
    const double features = (double)call->depth + (double)call->width + 16;
    return tki_product_nanoseconds(call->kernels,
                                   (keys + 16) * features * (double)(call->tile_rows + 8));
}

tki_tile_rows tki_rows_of_tile(const tki_attention *call, int64_t number) {
    const int64_t group = number / call->tiles_in_group, heads = call->group_heads;
    const int64_t row =
        (call->tiles_in_group - 1 - number % call->tiles_in_group) * call->tile_rows;
    return (tki_tile_rows){call,
                           group / call->key_heads,
                           group % call->key_heads,
                           {row / heads, row % heads},
                           (int)tki_min(call->tile_rows, call->queries * heads - row)};
}

static tki_group_rows heads_from(const tki_tile_rows *rows, const tk_view *view, int64_t head) {
    tki_group_rows group = {tki_matrix_of(view), tki_stride_from_end(view, 2)};
    int64_t offset = head * group.head_stride, batch = rows->batch;
    for (int back = 3; batch > 0; back++) {
        const int64_t size = tki_size_from_end(rows->call->out, back);
        offset += batch % size * tki_stride_from_end(view, back);
        batch /= size;
    }
    if (group.first_head.data) group.first_head.data += offset;
    return group;
}

tki_group_rows tki_group_in(const tki_tile_rows *rows, const tk_view *view) {
    return heads_from(rows, view, rows->key_head * rows->call->group_heads);
}

tki_matrix tki_key_head_in(const tki_tile_rows *rows, const tk_view *view) {
    return heads_from(rows, view, rows->key_head).first_head;
}

/* One head's rows are a matrix on both sides. */
void tki_move_tile_rows(const tki_tile_rows *rows, tki_group_rows group, int count,
                        int64_t first_column, int64_t columns, tki_matrix buffer, bool outwards) {
    const int64_t heads = rows->call->group_heads;
    tki_row_place place = rows->first;
    for (int row = 0; row < tki_min(heads, count); row++, place = tki_next_place(rows, place)) {
        const tki_matrix theirs = tki_row_at(group, place, first_column);
        tki_matrix ours = tki_at(buffer, row, 0);
        ours.row_stride *= tki_min(heads, count);
        tki_move_matrix(rows->call->kernels, tki_ceil_div(count - row, heads), columns,
                        outwards ? ours : theirs, outwards ? theirs : ours);
    }
}

void tki_add_sinks(const tki_tile_rows *rows, const tki_attended *state, int boost) {
    const tki_attention *call = rows->call;
    if (!call->sinks) return;
    const tki_matrix all = tki_matrix_of(call->sinks);
    const tki_matrix first = tki_at(all, 0, rows->key_head * call->group_heads);
    _Alignas(TKI_CACHE_LINE) double sinks[TKI_TILE_QUERIES] = {0};
    tki_move_tile_rows(
        rows, (tki_group_rows){{first.data, all.type, 0, all.column_stride}, all.column_stride},
        rows->count, 0, 1, tki_dense(sinks, call->kernels->type, 1), false);
    call->kernels->attention->add_sinks(rows->count, sinks, boost, state);
}
