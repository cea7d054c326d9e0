#include "backward_tile.h"

/* The stride of every buffer that has a lane for each of a tile's rows. */
enum { ROOM = TKI_TILE_QUERIES };

tki_attended tki_take_row_totals(const tki_kernels *kernels, tki_arena *arena) {
    tki_attended totals = {tki_take(arena, ROOM, kernels->size)};
    totals.total = tki_take(arena, ROOM, kernels->size);
    totals.sums = tki_take(arena, ROOM, kernels->size);
    return totals;
}

static tki_segment_weights take_weights(const tki_attention *call, tki_arena *arena) {
    const int64_t keys = tki_padded(call->kernels, tki_min(call->keys, TKI_KEY_SEGMENT));
    const int64_t bytes = ROOM * call->kernels->size;
    tki_segment_weights taken = {tki_take(arena, 1, bytes)};
    taken.weights = tki_take(arena, keys, bytes);
    taken.grads = tki_take(arena, keys, bytes);
    taken.slopes = tki_take(arena, call->options.softcap != 0 ? keys : 0, bytes);
    return taken;
}

static int64_t weights_bytes(const tki_attention *call) {
    tki_arena sizing = {0};
    take_weights(call, &sizing);
    return sizing.used;
}

static tki_rows take_rows(tki_arena *arena, const tki_kernels *kernels, int64_t rows,
                          int64_t stride) {
    return (tki_rows){tki_take(arena, tki_times(rows, stride), kernels->size), stride};
}

void tki_take_backward_buffers(tki_backward_tile *t, const tki_attention_backward *backward,
                               tki_arena *arena) {
    const tki_attention *call = &backward->call;
    const tki_kernels *kernels = call->kernels;
    const int64_t depth = tki_padded(kernels, call->depth),
                  width = tki_padded(kernels, call->width);
    t->backward = backward;
    t->queries = (tki_query_tile){.softcap = call->options.softcap};
    t->q_rows = take_rows(arena, kernels, ROOM, depth),
    t->dy_rows = take_rows(arena, kernels, ROOM, width);
    t->q_lanes = take_rows(arena, kernels, depth, ROOM),
    t->dy_lanes = take_rows(arena, kernels, width, ROOM);
    t->dq_lanes = take_rows(arena, kernels, depth, ROOM);
    t->staged_k = take_rows(arena, kernels, TKI_KEY_SEGMENT, depth).data;
    t->staged_v = take_rows(arena, kernels, TKI_KEY_SEGMENT, width).data;
    t->staged_mask = take_rows(arena, kernels, call->mask ? ROOM : 0, TKI_KEY_SEGMENT).data;
    t->segments = tki_take(arena, backward->kept_segments + 1, weights_bytes(call));
}

void tki_place_backward_tile(tki_backward_tile *t, int64_t number) {
    const tki_attention *call = &t->backward->call;
    t->rows = tki_rows_of_tile(call, number);
    t->visible = tki_visible_to(&t->rows);
    t->k = tki_key_head_in(&t->rows, call->k), t->v = tki_key_head_in(&t->rows, call->v);
    t->queries.rows = t->rows.count;
}

static tki_matrix as_matrix(const tki_backward_tile *t, tki_rows rows) {
    return tki_dense(rows.data, t->rows.call->kernels->type, rows.stride);
}

static void load_rows(const tki_backward_tile *t, const tk_view *view, double scale, tki_rows rows,
                      tki_rows lanes) {
    const tki_kernels *kernels = t->rows.call->kernels;
    const int64_t columns = tki_size_from_end(view, 0), count = tki_padded(kernels, t->rows.count);
    if (count > t->rows.count || rows.stride > columns)
        memset(rows.data, 0, count * rows.stride * kernels->size);
    tki_move_tile_rows(&t->rows, tki_group_in(&t->rows, view), t->rows.count, 0, columns,
                       as_matrix(t, rows), false);
    if (scale != 1)
        kernels->gemm->finish(t->rows.count, rows.stride, rows, rows,
                              &(tki_epilogue){.alpha = scale});
    tki_move_matrix(kernels, count, columns, as_matrix(t, rows),
                    tki_transposed(as_matrix(t, lanes)));
}

/* A query that is not finite spoils the scores that it sees, and must spoil no other key. */
void tki_load_backward_rows(const tki_backward_tile *t) {
    const tki_attention *call = t->rows.call;
    load_rows(t, call->q, call->options.scale, t->q_rows, t->q_lanes);
    load_rows(t, call->out, 1, t->dy_rows, t->dy_lanes);
    call->kernels->attention->clear_not_finite(t->rows.count, call->depth, t->q_rows);
}

/* c = a @ b, or c += a @ b. Each sum is one chain, whatever the tile's shape. */
static void multiply(const tki_kernels *kernels, int64_t rows, int64_t columns, int64_t depth,
                     tki_matrix a, tki_rows b, tki_rows c, bool adds) {
    kernels->gemm->multiply(&(tki_product){
        rows,
        columns,
        depth,
        a.data,
        .a_row_stride = tki_rows_of(kernels, a).stride,
        .a_depth_stride = tki_rows_of(kernels, tki_transposed(a)).stride,
        .b = b.data,
        .b_type = kernels->type,
        .b_panel_stride = kernels->gemm->tile_columns,
        .b_depth_stride = b.stride,
        .c = c,
        .epilogue = {.alpha = 1, .beta = adds},
    });
}

static tki_matrix staged_keys(const tki_backward_tile *t, tki_matrix all, int64_t key, int count,
                              int64_t columns, char *buffer) {
    return as_matrix(t,
                     tki_stage(t->rows.call->kernels, count, columns, tki_at(all, key, 0), buffer));
}

/* The place of a segment that is kept, or else the one that the others share. */
static tki_segment_weights weights_at(const tki_backward_tile *t, int64_t slot) {
    const int64_t offset = tki_min(slot, t->backward->kept_segments) * weights_bytes(t->rows.call);
    return take_weights(t->rows.call, &(tki_arena){t->segments + offset});
}

static void weigh(const tki_backward_tile *t, int64_t key, const tki_key_segment *segment,
                  const tki_segment_weights *w, const tki_attended *totals, bool is_first) {
    const tki_attention *call = t->rows.call;
    const tki_kernels *kernels = call->kernels;
    const int64_t lanes = tki_padded(kernels, t->rows.count);
    const int count = segment->count;
    multiply(kernels, count, lanes, call->depth,
             staged_keys(t, t->k, key, count, call->depth, t->staged_k), t->q_lanes,
             (tki_rows){w->weights, ROOM}, false);
    multiply(kernels, count, lanes, call->width,
             staged_keys(t, t->v, key, count, call->width, t->staged_v), t->dy_lanes,
             (tki_rows){w->grads, ROOM}, false);
    kernels->attention->weigh_backward(&t->queries, segment, w, totals, is_first);
}

/* Steps through the segments that the tile sees some of, among `keys`. */
typedef struct {
    tki_range keys;
    int64_t key, number; /* of the present one; the second counts those that came before it */
    tki_key_segment segment;
    tki_segment_buffers buffers;
} sweep;

static void start_sweep(sweep *s, const tki_backward_tile *t, tki_range keys) {
    s->keys = (tki_range){tki_segment_start(tki_max(keys.first, t->visible.keys.first)),
                          tki_min(keys.end, t->visible.keys.end)};
    s->number = -1;
    s->buffers.mask = t->staged_mask;
}

static bool next_segment(sweep *s, const tki_backward_tile *t) {
    while (s->keys.first < s->keys.end) {
        s->key = s->keys.first;
        s->keys.first += TKI_KEY_SEGMENT;
        if (!tki_hide_keys(&t->rows, &t->visible, s->key, &s->buffers, &s->segment)) continue;
        s->number++;
        return true;
    }
    return false;
}

void tki_find_row_totals(const tki_backward_tile *t, const tki_attended *totals) {
    sweep s;
    for (start_sweep(&s, t, t->visible.keys); next_segment(&s, t);) {
        const tki_segment_weights w = weights_at(t, s.number);
        weigh(t, s.key, &s.segment, &w, totals, s.number == 0);
    }
    if (s.number >= 0) tki_add_sinks(&t->rows, totals, 0);
}

static void add_to_keys(const tki_backward_tile *t, const sweep *s, const tki_segment_weights *w,
                        const tki_key_sums *sums) {
    const tki_kernels *kernels = t->rows.call->kernels;
    const tki_matrix dk = tki_at(as_matrix(t, sums->dk), s->key - sums->keys.first, 0);
    const tki_matrix dv = tki_at(as_matrix(t, sums->dv), s->key - sums->keys.first, 0);
    multiply(kernels, s->segment.count, sums->dk.stride, t->rows.count,
             tki_dense(w->grads, kernels->type, ROOM), t->q_rows, tki_rows_of(kernels, dk), true);
    multiply(kernels, s->segment.count, sums->dv.stride, t->rows.count,
             tki_dense(w->weights, kernels->type, ROOM), t->dy_rows, tki_rows_of(kernels, dv),
             true);
}

/* A key that is not finite spoils the scores that see it, and must spoil no other query. */
static void add_to_queries(const tki_backward_tile *t, const sweep *s,
                           const tki_segment_weights *w) {
    const tki_attention *call = t->rows.call;
    const tki_kernels *kernels = call->kernels;
    const tki_matrix k = tki_dense(t->staged_k, kernels->type, t->q_rows.stride);
    tki_move_matrix(kernels, s->segment.count, call->depth, tki_at(t->k, s->key, 0), k);
    kernels->attention->clear_not_finite(s->segment.count, call->depth, tki_rows_of(kernels, k));
    multiply(kernels, call->depth, tki_padded(kernels, t->rows.count), s->segment.count,
             tki_transposed(k), (tki_rows){w->grads, ROOM}, t->dq_lanes, s->number > 0);
}

void tki_differentiate_tile(const tki_backward_tile *t, const tki_attended *totals,
                            const tki_key_sums *sums) {
    const tki_attention *call = t->rows.call;
    const tki_kernels *kernels = call->kernels;
    sweep s;
    for (start_sweep(&s, t, t->visible.keys); next_segment(&s, t);) {
        const tki_segment_weights w = weights_at(t, s.number);
        if (s.number >= t->backward->kept_segments) weigh(t, s.key, &s.segment, &w, NULL, false);
        kernels->attention->differentiate(&t->queries, s.segment.count, &w, totals);
        add_to_queries(t, &s, &w);
        if (sums) add_to_keys(t, &s, &w, sums);
    }
    kernels->gemm->finish(call->depth, tki_padded(kernels, t->rows.count),
                          s.number >= 0 ? t->dq_lanes : (tki_rows){0}, t->dq_lanes,
                          &(tki_epilogue){.alpha = call->options.scale});
    /* Through the rows of q, which are done with, since one transpose is faster than one a head. */
    tki_move_matrix(kernels, t->rows.count, call->depth, tki_transposed(as_matrix(t, t->dq_lanes)),
                    as_matrix(t, t->q_rows));
    tki_move_tile_rows(&t->rows, tki_group_in(&t->rows, t->backward->dq), t->rows.count, 0,
                       call->depth, as_matrix(t, t->q_rows), true);
}

void tki_add_to_key_sums(const tki_backward_tile *t, const tki_attended *totals,
                         const tki_key_sums *sums) {
    const tki_segment_weights w = weights_at(t, 0);
    sweep s;
    for (start_sweep(&s, t, sums->keys); next_segment(&s, t);) {
        if (s.number == 0) tki_load_backward_rows(t);
        weigh(t, s.key, &s.segment, &w, NULL, false);
        t->rows.call->kernels->attention->differentiate(&t->queries, s.segment.count, &w, totals);
        add_to_keys(t, &s, &w, sums);
    }
}
