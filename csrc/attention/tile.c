/* Finds a tile's operands, and stages those that the kernels cannot read where they lie. */
#include "tile.h"

static int64_t room_for_rows(const tki_attention *call) {
    return tki_round_up(call->tile_rows, call->form->row_multiple);
}

static bool is_read_in_place(const tki_kernels *kernels, const tki_attention_form *form,
                             tki_matrix m, int64_t columns) {
    if (!form->loads_vectors) return tki_is_ready(kernels, m);
    const bool widens = kernels->type == TK_F32 && tki_type_size(m.type) == 2;
    return (m.type == kernels->type || widens) && tki_has_contiguous_rows(m) &&
           tki_padded(kernels, columns) == columns;
}

tki_attended tki_take_attended(const tki_attention *call, tki_arena *arena) {
    const tki_kernels *kernels = call->kernels;
    const int64_t room = room_for_rows(call);
    tki_attended state;
    state.top = tki_take(arena, tki_padded(kernels, room), kernels->size);
    state.total = tki_take(arena, tki_padded(kernels, room), kernels->size);
    state.sums = tki_take(arena, tki_padded(kernels, call->width), room * kernels->size);
    return state;
}

void tki_take_tile_buffers(tki_attention_tile *tile, const tki_attention *call, tki_arena *arena) {
    const tki_kernels *kernels = call->kernels;
    const int64_t depth = tki_padded(kernels, call->depth),
                  width = tki_padded(kernels, call->width);
    const int64_t column_bytes = room_for_rows(call) * kernels->size;
    const int64_t key_column_bytes = tki_clamp(call->keys, 1, TKI_KEY_SEGMENT) * kernels->size;
    tile->call = call;
    tile->form = call->form;
    tile->rows = (tki_query_tile){.depth = call->depth,
                                  .width = call->width,
                                  .scale = call->options.scale,
                                  .softcap = call->options.softcap};
    tile->rows.queries = tki_take(arena, depth, column_bytes);
    tile->rows.work = tki_take(arena, TKI_KEY_SEGMENT + width, column_bytes);
    tile->state = tki_take_attended(call, arena);
    tile->staged_k = tki_take(arena, depth, key_column_bytes);
    tile->staged_v = tki_take(arena, width, key_column_bytes);
    tile->staged_rows = tki_take(arena, tki_max(depth, width), column_bytes);
    tile->staged_mask = tki_take(arena, call->mask ? TKI_KEY_SEGMENT : 0, column_bytes);
}

/* ---- Where things are ---- */

static tki_group_rows rows_at(const tki_attention *call, const tk_view *view, int64_t batch,
                              int64_t head) {
    tki_group_rows rows = {tki_matrix_of(view), tki_stride_from_end(view, 2)};
    int64_t offset = head * rows.head_stride;
    for (int back = 3; batch > 0; back++) {
        const int64_t size = tki_size_from_end(call->out, back);
        offset += batch % size * tki_stride_from_end(view, back);
        batch /= size;
    }
    if (rows.first_head.data) rows.first_head.data += offset;
    return rows;
}

/* A row's query and its head in the group. Counting them up saves a division for each row. */
typedef struct {
    int64_t query, head;
} row_place;

static row_place first_place(const tki_attention_tile *tile) {
    return (row_place){tile->first_query, tile->first_head};
}

static row_place next_place(const tki_attention_tile *tile, row_place place) {
    return place.head + 1 < tile->call->group_heads ? (row_place){place.query, place.head + 1}
                                                    : (row_place){place.query + 1, 0};
}

static tki_matrix matrix_at(tki_group_rows rows, row_place place, int64_t column) {
    if (rows.first_head.data) rows.first_head.data += place.head * rows.head_stride;
    return tki_at(rows.first_head, place.query, column);
}

static int64_t end_of_keys(const tki_attention *call, int64_t query) {
    return call->options.causal ? tki_max(call->keys - (call->queries - 1 - query), 0) : call->keys;
}

static int64_t start_of_keys(const tki_attention *call, int64_t query) {
    return call->options.window ? tki_max(end_of_keys(call, query) - call->options.window, 0) : 0;
}

static int64_t last_query(const tki_attention_tile *tile) {
    return tile->first_query + (tile->first_head + tile->rows.rows - 1) / tile->call->group_heads;
}

static void select_rows(tki_attention_tile *tile, row_place first, int rows) {
    tile->first_query = first.query;
    tile->first_head = first.head;
    tile->rows.rows = rows;
    tile->first_key = start_of_keys(tile->call, first.query);
    tile->end_key = end_of_keys(tile->call, last_query(tile));
}

static int64_t first_row_of(const tki_attention *call, int64_t number) {
    return (call->tiles_in_group - 1 - number % call->tiles_in_group) * call->tile_rows;
}

/* After the last tile comes the first. */
static tki_matrix queries_of(const tki_attention *call, int64_t number) {
    const int64_t group = number / call->tiles_in_group % call->groups, heads = call->group_heads;
    return matrix_at(
        rows_at(call, call->q, group / call->key_heads, group % call->key_heads * heads),
        (row_place){first_row_of(call, number) / heads, 0}, 0);
}

void tki_place_tile(tki_attention_tile *tile, int64_t number) {
    const tki_attention *call = tile->call;
    const int64_t group = number / call->tiles_in_group, heads = call->group_heads;
    const int64_t batch = group / call->key_heads, key_head = group % call->key_heads;
    tile->q = rows_at(call, call->q, batch, key_head * heads);
    tile->out = rows_at(call, call->out, batch, key_head * heads);
    tile->k = rows_at(call, call->k, batch, key_head).first_head;
    tile->v = rows_at(call, call->v, batch, key_head).first_head;
    if (call->mask) {
        tile->mask = rows_at(call, call->mask, batch, key_head * heads);
        tile->mask.first_head.column_stride = tki_stride_from_end(call->mask, 0);
        tile->shares_mask =
            tile->mask.first_head.row_stride == 0 && (heads == 1 || tile->mask.head_stride == 0);
    }
    if (!tile->form->loads_vectors) tile->next_q = queries_of(call, number + 1);
    const int64_t row = first_row_of(call, number);
    select_rows(tile, (row_place){row / heads, row % heads},
                (int)tki_min(call->tile_rows, call->queries * heads - row));
}

/* ---- Staging ---- */

/* Moves some columns of the tile's first `count` rows into a buffer, or out of it. One head's rows
 * are a matrix on both sides. */
static void move_rows(const tki_attention_tile *tile, tki_group_rows rows, int count,
                      int64_t first_column, int64_t columns, tki_matrix buffer, bool outwards) {
    const int64_t heads = tile->call->group_heads;
    row_place place = first_place(tile);
    for (int row = 0; row < tki_min(heads, count); row++, place = next_place(tile, place)) {
        const tki_matrix theirs = matrix_at(rows, place, first_column);
        tki_matrix ours = tki_at(buffer, row, 0);
        ours.row_stride *= tki_min(heads, count);
        tki_move_matrix(tile->call->kernels, tki_ceil_div(count - row, heads), columns,
                       outwards ? ours : theirs, outwards ? theirs : ours);
    }
}

/* Lists the rows of q or out, or their stand-ins. Returns the stand-ins, or no data. */
static tki_matrix list_rows(const tki_attention_tile *tile, tki_group_rows rows, int64_t columns,
                            char **list) {
    const tki_kernels *kernels = tile->call->kernels;
    const bool is_ready = tki_is_ready(kernels, rows.first_head);
    const tki_matrix staged =
        tki_dense(is_ready ? NULL : tile->staged_rows, kernels->type, columns);
    row_place place = first_place(tile);
    for (int row = 0; row < tile->rows.rows; row++, place = next_place(tile, place))
        list[row] = (is_ready ? matrix_at(rows, place, 0) : tki_at(staged, row, 0)).data;
    return staged;
}

void tki_load_queries(const tki_attention_tile *tile) {
    char *list[TKI_TILE_QUERIES];
    const tki_matrix staged = list_rows(tile, tile->q, tile->rows.depth, list);
    if (staged.data) move_rows(tile, tile->q, tile->rows.rows, 0, tile->rows.depth, staged, false);
    tile->form->take_queries(&tile->rows, list);
}

static tki_matrix stage_segment(const tki_attention_tile *tile, tki_matrix segment, int count,
                              int64_t columns, char *buffer) {
    const tki_kernels *kernels = tile->call->kernels;
    if (segment.data && is_read_in_place(kernels, tile->form, segment, columns)) return segment;
    const int64_t padded = tki_padded(kernels, columns);
    const tki_matrix staged = tki_dense(buffer, kernels->type, padded);
    if (tile->form->loads_vectors && padded != columns)
        memset(buffer, 0, count * staged.row_stride);
    tki_move_matrix(kernels, count, columns, segment, staged);
    return staged;
}

static void stage_flags(const tki_attention_tile *tile, int rows, int64_t key, int count,
                        tki_matrix staged) {
    row_place place = first_place(tile);
    for (int row = 0; row < rows; row++, place = next_place(tile, place)) {
        const tki_matrix mask = matrix_at(tile->mask, place, key);
        const uint8_t *flags = (const uint8_t *)mask.data;
        uint8_t gathered[TKI_KEY_SEGMENT];
        if (count < TKI_KEY_SEGMENT || mask.column_stride != 1) {
            memset(gathered, 0, sizeof gathered);
            for (int i = 0; i < count; i++) gathered[i] = flags[i * mask.column_stride];
            flags = gathered;
        }
        tile->call->kernels->attention->mask_from_flags(flags, tki_at(staged, row, 0).data);
    }
}

/* Sets the segment's mask. Returns how many keys there are up to the last that it leaves a row. */
static int stage_mask(const tki_attention_tile *tile, int64_t key, tki_key_segment *segment) {
    const tki_matrix staged =
        tki_dense(tile->staged_mask, tile->call->kernels->type, TKI_KEY_SEGMENT);
    const int rows = tile->shares_mask ? 1 : tile->rows.rows;
    if (tile->call->options.mask_is_bool) {
        stage_flags(tile, rows, key, segment->count, staged);
    } else {
        if (segment->count < TKI_KEY_SEGMENT) memset(staged.data, 0, rows * staged.row_stride);
        move_rows(tile, tile->mask, rows, key, segment->count, staged, false);
    }
    segment->mask = (tki_rows){staged.data, tile->shares_mask ? 0 : TKI_KEY_SEGMENT};
    return tile->call->kernels->attention->count_unmasked(segment->mask, rows, segment->count);
}

/* ---- The steps ---- */

/* After the last segment come this tile's results and the next one's queries. */
static void choose_prefetches(const tki_attention_tile *tile, int64_t key, tki_key_segment *segment) {
    const bool is_last = tile->end_key - key <= TKI_KEY_SEGMENT;
    if (is_last && !tile->form->loads_vectors) {
        segment->next_k = tile->next_q;
        segment->next_v = matrix_at(tile->out, first_place(tile), 0);
    } else {
        segment->next_k = tki_at(tile->k, is_last ? key : key + TKI_KEY_SEGMENT, 0);
        segment->next_v = tki_at(tile->v, is_last ? key : key + TKI_KEY_SEGMENT, 0);
    }
}

bool tki_attend_segment(const tki_attention_tile *tile, int64_t key, const tki_attended *state,
                      bool is_first, bool may_skip) {
    const tki_attention *call = tile->call;
    tki_key_segment segment = {.count = (int)tki_clamp(tile->end_key - key, 0, TKI_KEY_SEGMENT)};
    if (call->mask) {
        const int unmasked = stage_mask(tile, key, &segment);
        if (unmasked == 0 && may_skip) return false;
        segment.count = (int)tki_max(unmasked, 1);
    }
    int32_t first[TKI_TILE_QUERIES], end[TKI_TILE_QUERIES];
    if (end_of_keys(call, tile->first_query) < key + segment.count ||
        (call->options.window && start_of_keys(call, last_query(tile)) > key)) {
        row_place place = first_place(tile);
        for (int row = 0; row < tki_padded(call->kernels, tile->rows.rows); row++) {
            first[row] = (int32_t)tki_clamp(start_of_keys(call, place.query) - key, 0, segment.count);
            end[row] = (int32_t)tki_clamp(end_of_keys(call, place.query) - key, 0, segment.count);
            if (row + 1 < tile->rows.rows) place = next_place(tile, place);
        }
        segment.first = first, segment.end = end;
    }
    choose_prefetches(tile, key, &segment);
    segment.k = stage_segment(tile, tki_at(tile->k, key, 0), segment.count, call->depth, tile->staged_k);
    segment.v = stage_segment(tile, tki_at(tile->v, key, 0), segment.count, call->width, tile->staged_v);
    tile->form->attend(&tile->rows, &segment, state, is_first);
    return true;
}

void tki_attend_all(const tki_attention_tile *tile) {
    bool is_first = true;
    tki_load_queries(tile);
    for (int64_t key = tki_segment_start(tile->first_key); key < tile->end_key; key += TKI_KEY_SEGMENT)
        if (tki_attend_segment(tile, key, &tile->state, is_first, true)) is_first = false;
    if (!is_first) return;
    const tki_kernels *kernels = tile->call->kernels;
    const int64_t room = room_for_rows(tile->call);
    memset(tile->state.total, 0, tki_padded(kernels, room) * kernels->size);
    memset(tile->state.sums, 0, room * tki_padded(kernels, tile->rows.width) * kernels->size);
}

static uint64_t write_rows(const tki_attention_tile *tile) {
    char *list[TKI_TILE_QUERIES];
    const tki_matrix staged = list_rows(tile, tile->out, tile->rows.width, list);
    const uint64_t not_finite = tile->form->finish(&tile->rows, &tile->state, list);
    if (staged.data) move_rows(tile, tile->out, tile->rows.rows, 0, tile->rows.width, staged, true);
    return not_finite;
}

/* A row that is not finite may owe that to a hidden value, since 0 times NaN is NaN, or to a sum
 * that overflowed before it was divided. So it is done again alone, ruling out each in turn. */
static void redo_row(const tki_attention_tile *tile, row_place place) {
    tki_attention_tile alone = *tile;
    alone.form = &tile->call->kernels->attention->few;
    select_rows(&alone, place, 1);
    for (int attempt = 0; attempt < 2; attempt++) {
        alone.rows.careful_scale = attempt == 0 ? 1 : 0x1p-40;
        tki_attend_all(&alone);
        if (!write_rows(&alone)) return;
    }
}

void tki_finish_tile(const tki_attention_tile *tile) {
    row_place place = first_place(tile);
    for (uint64_t left = write_rows(tile); left; left >>= 1, place = next_place(tile, place))
        if (left & 1) redo_row(tile, place);
}
