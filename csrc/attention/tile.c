/* Stages what the kernels cannot read where it lies, and takes a tile through its steps. */
#include "tile.h"

const tki_attention_form *tki_form_for(const tki_attention *call) {
    const tki_attention_kernels *forms = call->kernels->attention;
    if (call->bfloat16_form) return call->bfloat16_form;
    return call->queries * call->group_heads <= forms->few.most_rows ? &forms->few : &forms->many;
}

static int64_t room_for_rows(const tki_attention *call) {
    return tki_round_up(call->tile_rows, tki_form_for(call)->row_multiple);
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

/* Lengthens the buffer that was taken last. */
static void take_extra(tki_arena *arena, const tki_attention *call, bool of_queries) {
    const tki_attention_form *form = tki_form_for(call);
    if (!form->extra_bytes) return;
    tki_take(arena, form->extra_bytes(room_for_rows(call), call->depth, call->width, of_queries),
             1);
}

void tki_take_tile_buffers(tki_attention_tile *tile, const tki_attention *call, tki_arena *arena) {
    const tki_kernels *kernels = call->kernels;
    const int64_t depth = tki_padded(kernels, call->depth),
                  width = tki_padded(kernels, call->width);
    const int64_t column_bytes = room_for_rows(call) * kernels->size;
    const int64_t key_column_bytes = tki_clamp(call->keys, 1, TKI_KEY_SEGMENT) * kernels->size;
    tile->rows.call = call;
    tile->form = tki_form_for(call);
    tile->clears_values = false;
    tile->queries = (tki_query_tile){.depth = call->depth,
                                     .width = call->width,
                                     .scale = call->options.scale,
                                     .softcap = call->options.softcap};
    tile->queries.queries = tki_take(arena, depth, column_bytes);
    take_extra(arena, call, true);
    tile->queries.work = tki_take(arena, TKI_KEY_SEGMENT + width, column_bytes);
    take_extra(arena, call, false);
    tile->state = tki_take_attended(call, arena);
    tile->staged_k = tki_take(arena, depth, key_column_bytes);
    tile->staged_v = tki_take(arena, width, key_column_bytes);
    tile->staged_rows = tki_take(arena, tki_max(depth, width), column_bytes);
    tile->staged_mask = tki_take(arena, call->mask ? TKI_KEY_SEGMENT : 0, column_bytes);
}

static void select_rows(tki_attention_tile *tile, tki_tile_rows rows) {
    tile->rows = rows;
    tile->visible = tki_visible_to(&rows);
    tile->queries.rows = rows.count;
    tile->spoiled_rows = 0;
}

void tki_place_tile(tki_attention_tile *tile, int64_t number) {
    const tki_attention *call = tile->rows.call;
    select_rows(tile, tki_rows_of_tile(call, number));
    tile->q = tki_group_in(&tile->rows, call->q);
    tile->out = tki_group_in(&tile->rows, call->out);
    tile->k = tki_key_head_in(&tile->rows, call->k);
    tile->v = tki_key_head_in(&tile->rows, call->v);
    if (tile->form->loads_vectors) return;
    const tki_tile_rows next =
        tki_rows_of_tile(call, (number + 1) % (call->groups * call->tiles_in_group));
    tile->next_q = tki_row_at(tki_group_in(&next, call->q), (tki_row_place){next.first.query}, 0);
}

void tki_keep_one_row(tki_attention_tile *tile, int64_t row) {
    tki_tile_rows one = tile->rows;
    while (row-- > 0) one.first = tki_next_place(&one, one.first);
    one.count = 1;
    select_rows(tile, one);
}

tki_attended tki_state_from_row(const tki_attention_tile *tile, tki_attended state, int64_t row) {
    const tki_kernels *kernels = tile->rows.call->kernels;
    const int64_t at = row * kernels->size, width = tki_padded(kernels, tile->queries.width);
    return (tki_attended){(char *)state.top + at, (char *)state.total + at,
                          (char *)state.sums + at * width};
}

void tki_copy_state(const tki_attention_tile *tile, const tki_attended *state) {
    const tki_kernels *kernels = tile->rows.call->kernels;
    const int64_t rows =
        tile->form->loads_vectors ? tile->rows.count : room_for_rows(tile->rows.call);
    memcpy(tile->state.top, state->top, tki_padded(kernels, rows) * kernels->size);
    memcpy(tile->state.total, state->total, tki_padded(kernels, rows) * kernels->size);
    memcpy(tile->state.sums, state->sums,
           rows * tki_padded(kernels, tile->queries.width) * kernels->size);
}

/* ---- Staging ---- */

/* Lists the rows of q or out, or their stand-ins. Returns the stand-ins, or no data. */
static tki_matrix list_rows(const tki_attention_tile *tile, tki_group_rows group, int64_t columns,
                            char **list) {
    const tki_kernels *kernels = tile->rows.call->kernels;
    const bool is_ready = tki_is_ready(kernels, group.first_head);
    const tki_matrix staged =
        tki_dense(is_ready ? NULL : tile->staged_rows, kernels->type, columns);
    tki_row_place place = tile->rows.first;
    for (int row = 0; row < tile->rows.count; row++, place = tki_next_place(&tile->rows, place))
        list[row] = (is_ready ? tki_row_at(group, place, 0) : tki_at(staged, row, 0)).data;
    return staged;
}

void tki_load_queries(const tki_attention_tile *tile) {
    char *list[TKI_TILE_QUERIES];
    const int64_t depth = tile->queries.depth;
    const tki_matrix staged = list_rows(tile, tile->q, depth, list);
    if (staged.data)
        tki_move_tile_rows(&tile->rows, tile->q, tile->rows.count, 0, depth, staged, false);
    tile->form->take_queries(&tile->queries, list);
}

static bool is_read_in_place(const tki_attention_tile *tile, tki_matrix m, int64_t columns) {
    const tki_kernels *kernels = tile->rows.call->kernels;
    if (!m.data || !tile->form->loads_vectors) return m.data && tki_is_ready(kernels, m);
    const bool widens = kernels->type == TK_F32 && tki_type_size(m.type) == 2;
    return (m.type == kernels->type || widens) && tki_has_contiguous_rows(m) &&
           columns >= kernels->lanes;
}

static tki_matrix copy_segment(const tki_attention_tile *tile, tki_matrix segment, int count,
                               int64_t columns, char *buffer) {
    const tki_kernels *kernels = tile->rows.call->kernels;
    const tki_matrix staged = tki_dense(buffer, kernels->type, tki_padded(kernels, columns));
    if (tile->form->loads_vectors && columns < kernels->lanes)
        memset(buffer, 0, count * staged.row_stride);
    tki_move_matrix(kernels, count, columns, segment, staged);
    return staged;
}

static void stage_segment(tki_attention_tile *tile, int64_t key, tki_key_segment *segment) {
    const tki_attention *call = tile->rows.call;
    const tki_attention_kernels *kernels = call->kernels->attention;
    segment->k = tki_at(tile->k, key, 0), segment->v = tki_at(tile->v, key, 0);
    if (!is_read_in_place(tile, segment->k, call->depth))
        segment->k = copy_segment(tile, segment->k, segment->count, call->depth, tile->staged_k);
    if (tile->clears_values || !is_read_in_place(tile, segment->v, call->width))
        segment->v = copy_segment(tile, segment->v, segment->count, call->width, tile->staged_v);
    if (!tile->clears_values) return;
    segment->has_finite_values = true;
    const uint64_t cleared = kernels->clear_not_finite(segment->count, call->width,
                                                       tki_rows_of(call->kernels, segment->v));
    if (cleared) tile->spoiled_rows |= tki_rows_that_see(&tile->rows, segment, cleared);
}

/* ---- The steps ---- */

/* After the last segment come this tile's results and the next one's queries. */
static void choose_prefetches(const tki_attention_tile *tile, int64_t key,
                              tki_key_segment *segment) {
    const bool is_last = tile->visible.keys.end - key <= TKI_KEY_SEGMENT;
    if (is_last && !tile->form->loads_vectors) {
        segment->next_k = tile->next_q;
        segment->next_v = tki_row_at(tile->out, tile->rows.first, 0);
    } else {
        segment->next_k = tki_at(tile->k, is_last ? key : key + TKI_KEY_SEGMENT, 0);
        segment->next_v = tki_at(tile->v, is_last ? key : key + TKI_KEY_SEGMENT, 0);
    }
}

bool tki_attend_segment(tki_attention_tile *tile, int64_t key, const tki_attended *state,
                        bool is_first, bool may_skip) {
    tki_segment_buffers buffers;
    tki_key_segment segment;
    buffers.mask = tile->staged_mask;
    if (!tki_hide_keys(&tile->rows, &tile->visible, key, &buffers, &segment) && may_skip)
        return false;
    choose_prefetches(tile, key, &segment);
    stage_segment(tile, key, &segment);
    tile->form->attend(&tile->queries, &segment, state, is_first);
    return true;
}

void tki_attend_all(tki_attention_tile *tile) {
    const tki_range keys = tile->visible.keys;
    bool is_first = true;
    tki_load_queries(tile);
    for (int64_t key = tki_segment_start(keys.first); key < keys.end; key += TKI_KEY_SEGMENT)
        if (tki_attend_segment(tile, key, &tile->state, is_first, true)) is_first = false;
    if (!is_first) return;
    const tki_kernels *kernels = tile->rows.call->kernels;
    const int64_t room = room_for_rows(tile->rows.call);
    memset(tile->state.top, 0, tki_padded(kernels, room) * kernels->size);
    memset(tile->state.total, 0, tki_padded(kernels, room) * kernels->size);
    memset(tile->state.sums, 0, room * tki_padded(kernels, tile->queries.width) * kernels->size);
}

/* Returns a bit for each row that is not finite, or should not be. */
static uint64_t write_rows(const tki_attention_tile *tile) {
    char *list[TKI_TILE_QUERIES];
    const int64_t width = tile->queries.width;
    const tki_matrix staged = list_rows(tile, tile->out, width, list);
    tki_add_sinks(&tile->rows, &tile->state,
                  tile->queries.careful_scale == 0 ? TKI_WEIGHT_BOOST : 0);
    const uint64_t not_finite = tile->form->finish(&tile->queries, &tile->state, list);
    if (staged.data)
        tki_move_tile_rows(&tile->rows, tile->out, tile->rows.count, 0, width, staged, true);
    return not_finite | tile->spoiled_rows;
}

/* A row that is not finite may owe that to a hidden value, or to a sum that overflowed before it
 * was divided. So it is done again alone, ruling out each in turn. */
static void redo_row(const tki_attention_tile *tile, int row) {
    tki_attention_tile alone = *tile;
    alone.form = &tile->rows.call->kernels->attention->few;
    alone.clears_values = false;
    tki_keep_one_row(&alone, row);
    for (int attempt = 0; attempt < 2; attempt++) {
        alone.queries.careful_scale = attempt == 0 ? 1 : 0x1p-40;
        tki_attend_all(&alone);
        if (!write_rows(&alone)) return;
    }
}

void tki_finish_tile(tki_attention_tile *tile) {
    uint64_t left = write_rows(tile);
    if (left && !tile->clears_values) {
        tile->clears_values = true;
        tki_attend_all(tile);
        left = write_rows(tile);
    }
    for (int row = 0; left; left >>= 1, row++)
        if (left & 1) redo_row(tile, row);
}
