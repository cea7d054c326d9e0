/* Cuts attention into tasks.
 *
 * A task is some whole tiles. Where tiles are too few to keep the threads busy, as in decoding, a
 * task is some segments of keys instead: each segment's sums are kept, and then merged in order. */
#include <float.h>
#include <math.h>

#include "tile.h"

enum { KEPT_BYTES_PER_THREAD = 4 << 20 };

typedef struct {
    tki_attention call;
    int64_t tiles, tasks;

    /* For keys that are shared out: each tile has `segments` states, from `first_key` on. */
    int64_t first_key, segments, state_bytes;
    char *states;
} attention_job;

static void run_tiles(void *argument, int64_t task, tki_arena scratch) {
    const attention_job *job = argument;
    tki_attention_tile tile;
    tki_take_tile_buffers(&tile, &job->call, &scratch);
    TKI_FOR (number, tki_part(job->tiles, job->tasks, task)) {
        tki_place_tile(&tile, number);
        tki_attend_all(&tile);
        tki_finish_tile(&tile);
    }
}

static tki_attended kept_state(const attention_job *job, int64_t unit) {
    return tki_take_attended(&job->call, &(tki_arena){job->states + unit * job->state_bytes});
}

/* The first key of a tile's segment, or -1 if the tile sees none of that segment. */
static int64_t key_of_segment(const attention_job *job, const tki_attention_tile *tile,
                              int64_t segment) {
    const int64_t key = job->first_key + segment * TKI_KEY_SEGMENT;
    return key >= tki_segment_start(tile->first_key) && key < tile->end_key ? key : -1;
}

static void run_segments(void *argument, int64_t task, tki_arena scratch) {
    const attention_job *job = argument;
    tki_attention_tile tile;
    tki_take_tile_buffers(&tile, &job->call, &scratch);
    const tki_range units = tki_part(job->tiles * job->segments, job->tasks, task);
    TKI_FOR (unit, units) {
        const int64_t segment = unit % job->segments;
        if (unit == units.first || segment == 0) {
            tki_place_tile(&tile, unit / job->segments);
            tki_load_queries(&tile);
        }
        const int64_t key = key_of_segment(job, &tile, segment);
        const tki_attended state = kept_state(job, unit);
        if (key >= 0) tki_attend_segment(&tile, key, &state, true, false);
    }
}

static void merge_segments(void *argument, int64_t number, tki_arena scratch) {
    const attention_job *job = argument;
    tki_attention_tile tile;
    tki_take_tile_buffers(&tile, &job->call, &scratch);
    tki_place_tile(&tile, number);
    bool is_first = true;
    for (int64_t segment = 0; segment < job->segments; segment++) {
        if (key_of_segment(job, &tile, segment) < 0) continue;
        const tki_attended next = kept_state(job, number * job->segments + segment);
        if (is_first)
            tile.state = next;
        else
            tile.form->merge(&tile.rows, &tile.state, &next);
        is_first = false;
    }
    if (is_first) tki_attend_all(&tile);
    tki_finish_tile(&tile);
}

static void describe(tki_attention *call) {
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

    const tki_attention_kernels *forms = call->kernels->attention;
    const int64_t rows = call->queries * call->group_heads;
    call->form = rows <= forms->few.most_rows ? &forms->few : &forms->many;
    call->tile_rows = tki_min(rows, call->form->most_rows);
    call->tiles_in_group = tki_ceil_div(rows, call->tile_rows);
}

/* Reading a key costs about as much as multiplying it by a few rows. */
static double tile_nanoseconds(const tki_attention *call) {
    double keys = (double)call->keys;
    if (call->options.causal) keys -= (double)tki_min(call->queries, call->keys) / 2;
    if (call->options.window) keys = fmin(keys, (double)call->options.window + TKI_KEY_SEGMENT);
    const double features = (double)call->depth + (double)call->width + 16;
    return tki_product_nanoseconds(call->kernels,
                                   (keys + 16) * features * (double)(call->tile_rows + 8));
}

static void consider_sharing_keys(attention_job *job, int threads) {
    const tki_attention *call = &job->call;
    const bool is_even = job->tiles % threads == 0 || job->tiles >= 4 * threads;
    if (is_even) return;
    if (call->options.window)
        job->first_key = tki_segment_start(
            tki_max(tki_max(call->keys - call->queries, 0) - call->options.window, 0));
    tki_arena state = {0};
    tki_take_attended(call, &state);
    const int64_t segments = tki_ceil_div(call->keys - job->first_key, TKI_KEY_SEGMENT);
    const double bytes = (double)segments * (double)job->tiles * (double)state.used;
    /* With many rows the sums are as large as the keys, and pay only if threads would idle. */
    const bool pays = call->form->loads_vectors || 2 * job->tiles <= threads;
    if (segments < 2 || !pays || bytes > (double)threads * KEPT_BYTES_PER_THREAD) return;
    job->segments = segments;
    job->state_bytes = state.used;
}

tk_status tk_private_attention(tk_context *ctx, const tk_view *q, const tk_view *k,
                               const tk_view *v, const tk_view *mask,
                               const tk_private_attention_options *options, const tk_view *out) {
    if (tki_is_empty(out)) return TK_OK;
    TKI_TEAM(team, ctx);
    const bool f64 = tki_is_f64(q) || tki_is_f64(k) || tki_is_f64(v) || tki_is_f64(out);
    attention_job job = {{tki_kernels_for(f64), NULL, q, k, v, mask, out, *options}};
    describe(&job.call);
    job.tiles = job.call.groups * job.call.tiles_in_group;

    const double nanoseconds = tile_nanoseconds(&job.call) * (double)job.tiles;
    int threads = tki_threads_for(team, nanoseconds);
    consider_sharing_keys(&job, threads);
    const int64_t units = job.tiles * tki_max(job.segments, 1);
    threads = (int)tki_min(threads, units);
    const double worthwhile = fmax(nanoseconds / TKI_TIME.attention_task, threads);
    job.tasks = threads == 1 ? 1 : (int64_t)fmin((double)units, worthwhile);
    if (job.segments) job.tasks = tki_min(job.tasks, 4 * threads);

    tki_arena sizing = {0};
    tki_take_tile_buffers(&(tki_attention_tile){0}, &job.call, &sizing);
    int64_t total = 0;
    tki_workers workers = tki_reserve_workers(&total, threads, sizing.used);
    const int64_t states_at = tki_reserve(&total, job.tiles * job.segments, job.state_bytes);
    if (!(workers.scratch = tki_scratch_acquire(total))) return TK_ERR_MEMORY;
    job.states = workers.scratch + states_at;

    tki_run_pass(team, workers, job.tasks, job.segments ? run_segments : run_tiles, &job);
    if (job.segments) {
        const double merging = (double)(units * job.state_bytes) * TKI_TIME.merged_attention_byte;
        tki_run_pass(team, tki_at_most(workers, tki_threads_for(team, merging)), job.tiles,
                     merge_segments, &job);
    }
    tki_release_workers(workers);
    return TK_OK;
}
