/* Cuts attention into tasks.
 *
 * A task is some whole tiles. Where tiles are too few to keep the threads busy, as in decoding, a
 * task is some segments of keys instead: each segment's sums are kept, and then merged in order. */

#include <math.h>

#include "tile.h"

enum { KEPT_BYTES_PER_THREAD = 4 << 20 };

typedef struct {
    tki_attention call;
    int64_t tiles, tasks;
    atomic_bool clears_values; /* once one tile has had to, the rest start out so */

    /* For keys that are shared out: each tile has `segments` states, from `first_key` on. */
    int64_t first_key, segments, state_bytes;
    int64_t merges_in_tile; /* more than 1 if each row is merged by a task of its own */
    char *states;
} attention_job;

static void run_tiles(void *argument, int64_t task, tki_arena scratch) {
    attention_job *job = argument;
    tki_attention_tile tile;
    tki_take_tile_buffers(&tile, &job->call, &scratch);
    TKI_FOR (number, tki_part(job->tiles, job->tasks, task)) {
        tki_place_tile(&tile, number);
        const bool knew = tile.clears_values = atomic_load(&job->clears_values);
        tki_attend_all(&tile);
        tki_finish_tile(&tile);
        if (tile.clears_values && !knew) atomic_store(&job->clears_values, true);
    }
}

static tki_attended kept_state(const attention_job *job, int64_t unit) {
    return tki_take_attended(&job->call, &(tki_arena){job->states + unit * job->state_bytes});
}

/* The first key of a tile's segment, or -1 if the tile sees none of that segment. */
static int64_t key_of_segment(const attention_job *job, const tki_attention_tile *tile,
                              int64_t segment) {
    const int64_t key = job->first_key + segment * TKI_KEY_SEGMENT;
    return key >= tki_segment_start(tile->visible.keys.first) && key < tile->visible.keys.end ? key
                                                                                              : -1;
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

static void merge_segments(void *argument, int64_t task, tki_arena scratch) {
    const attention_job *job = argument;
    const int64_t number = task / job->merges_in_tile, row = task % job->merges_in_tile;
    tki_attention_tile tile;
    tki_take_tile_buffers(&tile, &job->call, &scratch);
    tki_place_tile(&tile, number);
    if (row >= tile.rows.count) return;
    const tki_attention_tile whole = tile;
    if (job->merges_in_tile > 1) tki_keep_one_row(&tile, row);
    bool is_first = true;
    for (int64_t segment = 0; segment < job->segments; segment++) {
        if (key_of_segment(job, &whole, segment) < 0) continue;
        const tki_attended next =
            tki_state_from_row(&tile, kept_state(job, number * job->segments + segment), row);
        if (is_first)
            tki_copy_state(&tile, &next);
        else
            tile.form->merge(&tile.queries, &tile.state, &next);
        is_first = false;
    }
    if (is_first) tki_attend_all(&tile);
    tki_finish_tile(&tile);
}

static bool has_few_rows(const tki_attention *call) {
    return call->tile_rows <= call->kernels->attention->few.most_rows;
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
    const bool pays = has_few_rows(call) || 2 * job->tiles <= threads;
    if (segments < 2 || !pays || bytes > (double)threads * KEPT_BYTES_PER_THREAD) return;
    job->segments = segments;
    job->state_bytes = state.used;
}

tk_status tk_private_attention(tk_context *ctx, const tk_private_attention_inputs *in,
                               const tk_view *out) {
    if (tki_is_empty(out)) return TK_OK;
    TKI_TEAM(team, ctx);
    const bool f64 = tki_is_f64(in->q) || tki_is_f64(in->k) || tki_is_f64(in->v) || tki_is_f64(out);
    attention_job job = {
        {tki_kernels_for(f64), in->q, in->k, in->v, in->mask, in->sinks, out, in->options}};
    tki_describe_attention(&job.call);
    const tki_bfloat16_kernels *bfloat16 =
        in->options.in_bfloat16 && job.call.depth > 0 ? tki_best_bfloat16_kernels() : NULL;
    if (bfloat16) job.call.bfloat16_form = &bfloat16->attention;
    tki_cut_groups(&job.call, tki_form_for(&job.call)->most_rows);
    job.tiles = job.call.groups * job.call.tiles_in_group;

    const double nanoseconds = tki_tile_nanoseconds(&job.call) * (double)job.tiles;
    int threads = tki_threads_for(team, nanoseconds);
    consider_sharing_keys(&job, threads);
    const int64_t units = job.tiles * tki_max(job.segments, 1);
    threads = (int)tki_min(threads, units);
    const double worthwhile = fmax(nanoseconds / TKI_TIME.attention_task, threads);
    job.tasks = threads == 1 ? 1 : (int64_t)fmin((double)units, worthwhile);
    if (job.segments) job.tasks = tki_min(job.tasks, 8 * threads);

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
        workers = tki_at_most(workers, tki_threads_for(team, merging));
        const bool by_row = workers.threads > job.tiles && has_few_rows(&job.call);
        job.merges_in_tile = by_row ? job.call.tile_rows : 1;
        tki_run_pass(team, workers, job.tiles * job.merges_in_tile, merge_segments, &job);
    }
    tki_release_workers(workers);
    return TK_OK;
}
