#include "visible.h"

#include <math.h>

static int64_t end_of_keys(const tki_attention *call, int64_t query) {
    return call->options.causal ? tki_max(call->keys - (call->queries - 1 - query), 0) : call->keys;
}

static int64_t start_of_keys(const tki_attention *call, int64_t query) {
    return call->options.window ? tki_max(end_of_keys(call, query) - call->options.window, 0) : 0;
}

tki_visible tki_visible_to(const tki_tile_rows *rows) {
    const tki_attention *call = rows->call;
    tki_visible visible = {
        {start_of_keys(call, rows->first.query), end_of_keys(call, tki_last_query(rows))}};
    if (!call->mask) return visible;
    visible.mask = tki_group_in(rows, call->mask);
    visible.mask.first_head.column_stride = tki_stride_from_end(call->mask, 0);
    visible.shares_mask = visible.mask.first_head.row_stride == 0 &&
                          (call->group_heads == 1 || visible.mask.head_stride == 0);
    return visible;
}

static void stage_flags(const tki_tile_rows *rows, tki_group_rows group, int count, int64_t key,
                        int keys, tki_matrix staged) {
    tki_row_place place = rows->first;
    for (int row = 0; row < count; row++, place = tki_next_place(rows, place)) {
        const tki_matrix mask = tki_row_at(group, place, key);
        const uint8_t *flags = (const uint8_t *)mask.data;
        uint8_t gathered[TKI_KEY_SEGMENT];
        if (keys < TKI_KEY_SEGMENT || mask.column_stride != 1) {
            memset(gathered, 0, sizeof gathered);
            for (int i = 0; i < keys; i++) gathered[i] = flags[i * mask.column_stride];
            flags = gathered;
        }
        rows->call->kernels->attention->mask_from_flags(flags, tki_at(staged, row, 0).data);
    }
}

/* Sets the segment's mask. Returns how many keys there are up to the last that it leaves a row. */
static int stage_mask(const tki_tile_rows *rows, const tki_visible *visible, int64_t key,
                      char *buffer, tki_key_segment *segment) {
    const tki_kernels *kernels = rows->call->kernels;
    const tki_matrix staged = tki_dense(buffer, kernels->type, TKI_KEY_SEGMENT);
    const int count = visible->shares_mask ? 1 : rows->count;
    if (rows->call->options.mask_is_bool) {
        stage_flags(rows, visible->mask, count, key, segment->count, staged);
    } else {
        if (segment->count < TKI_KEY_SEGMENT) memset(buffer, 0, count * staged.row_stride);
        tki_move_tile_rows(rows, visible->mask, count, key, segment->count, staged, false);
    }
    segment->mask = (tki_rows){buffer, visible->shares_mask ? 0 : TKI_KEY_SEGMENT};
    return kernels->attention->count_unmasked(segment->mask, count, segment->count);
}

bool tki_hide_keys(const tki_tile_rows *rows, const tki_visible *visible, int64_t key,
                   tki_segment_buffers *buffers, tki_key_segment *segment) {
    const tki_attention *call = rows->call;
    *segment =
        (tki_key_segment){.count = (int)tki_clamp(visible->keys.end - key, 0, TKI_KEY_SEGMENT)};
    const int unmasked =
        call->mask ? stage_mask(rows, visible, key, buffers->mask, segment) : segment->count;
    const int count = segment->count = (int)tki_max(unmasked, 1);
    if (end_of_keys(call, rows->first.query) < key + count ||
        (call->options.window && start_of_keys(call, tki_last_query(rows)) > key)) {
        tki_row_place place = rows->first;
        for (int row = 0; row < tki_padded(call->kernels, rows->count); row++) {
            buffers->first[row] =
                (int32_t)tki_clamp(start_of_keys(call, place.query) - key, 0, count);
            buffers->end[row] = (int32_t)tki_clamp(end_of_keys(call, place.query) - key, 0, count);
            if (row + 1 < rows->count) place = tki_next_place(rows, place);
        }
        segment->first = buffers->first, segment->end = buffers->end;
    }
    return unmasked > 0;
}

static bool is_masked(const tki_kernels *kernels, tki_rows mask, int row, int key) {
    const int64_t at = row * mask.stride + key;
    return mask.data && (kernels->type == TK_F32 ? ((float *)mask.data)[at]
                                                 : ((double *)mask.data)[at]) == -INFINITY;
}

uint64_t tki_rows_that_see(const tki_tile_rows *rows, const tki_key_segment *segment,
                           uint64_t keys) {
    uint64_t seeing = 0;
    for (int row = 0; row < rows->count; row++)
        for (uint64_t left = keys; left && !(seeing >> row & 1); left &= left - 1) {
            const int key = __builtin_ctzll(left);
            const bool is_outside =
                segment->first && (key < segment->first[row] || key >= segment->end[row]);
            seeing |=
                (uint64_t)!(is_outside || is_masked(rows->call->kernels, segment->mask, row, key))
                << row;
        }
    return seeing;
}
