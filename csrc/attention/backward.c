/* Cuts the gradients of attention into tasks.
 *
 * A query's gradient adds its segments in order, and a key's adds its tiles in order. With enough
 * groups, a task is a whole group and does both at once. Else one pass has a task for each tile,
 * and a second has tasks that own some keys. That repeats two of five products, but no bit changes.
 */
#include "backward_tile.h"

/* So many keys' weights are kept between a tile's sweeps, at half a KiB each in float32. */
enum { KEPT_KEYS = 4096, MOST_OWNED_KEYS = 256 };

typedef struct {
    tki_attention_backward backward;
    int64_t owned_keys, key_parts, num_tasks;
    bool is_split;
    char *totals; /* of every tile, if it is split */
    int64_t totals_bytes;
} backward_job;

typedef struct {
    tki_backward_tile tile;
    tki_attended totals;
    tki_key_sums sums;
} workspace;

static void take_workspace(workspace *w, const backward_job *job, tki_arena *arena) {
    const tki_attention *call = &job->backward.call;
    const tki_kernels *kernels = call->kernels;
    tki_take_backward_buffers(&w->tile, &job->backward, arena);
    w->totals = tki_take_row_totals(kernels, arena);
    w->sums.dk.stride = tki_padded(kernels, call->depth),
    w->sums.dv.stride = tki_padded(kernels, call->width);
    w->sums.dk.data = tki_take(arena, tki_times(job->owned_keys, w->sums.dk.stride), kernels->size);
    w->sums.dv.data = tki_take(arena, tki_times(job->owned_keys, w->sums.dv.stride), kernels->size);
}

static void clear_sums(workspace *w, tki_range keys) {
    const int64_t size = w->tile.backward->call.kernels->size;
    w->sums.keys = keys;
    memset(w->sums.dk.data, 0, tki_length(keys) * w->sums.dk.stride * size);
    memset(w->sums.dv.data, 0, tki_length(keys) * w->sums.dv.stride * size);
}

/* The tile is one of the group's. */
static void store_sums(const workspace *w, tki_rows sums, const tk_view *out) {
    const tki_kernels *kernels = w->tile.rows.call->kernels;
    tki_move_matrix(kernels, tki_length(w->sums.keys), tki_size_from_end(out, 0),
                    tki_dense(sums.data, kernels->type, sums.stride),
                    tki_at(tki_key_head_in(&w->tile.rows, out), w->sums.keys.first, 0));
}

static tki_attended kept_totals(const backward_job *job, int64_t tile) {
    return tki_take_row_totals(job->backward.call.kernels,
                               &(tki_arena){job->totals + tile * job->totals_bytes});
}

static void differentiate(workspace *w, const tki_attended *totals, const tki_key_sums *sums) {
    tki_load_backward_rows(&w->tile);
    tki_find_row_totals(&w->tile, totals);
    tki_differentiate_tile(&w->tile, totals, sums);
}

static void run_tile(void *argument, int64_t number, tki_arena scratch) {
    const backward_job *job = argument;
    const tki_attended totals = kept_totals(job, number);
    workspace w;
    take_workspace(&w, job, &scratch);
    tki_place_backward_tile(&w.tile, number);
    differentiate(&w, &totals, NULL);
}

static void run_keys(void *argument, int64_t task, tki_arena scratch) {
    const backward_job *job = argument;
    const tki_attention *call = &job->backward.call;
    workspace w;
    take_workspace(&w, job, &scratch);
    TKI_FOR (unit, tki_part(call->groups * job->key_parts, job->num_tasks, task)) {
        const int64_t first_tile = unit / job->key_parts * call->tiles_in_group,
                      first = unit % job->key_parts * job->owned_keys;
        clear_sums(&w, (tki_range){first, tki_min(first + job->owned_keys, call->keys)});
        for (int64_t number = first_tile; number < first_tile + call->tiles_in_group; number++) {
            const tki_attended totals = job->is_split ? kept_totals(job, number) : w.totals;
            tki_place_backward_tile(&w.tile, number);
            if (job->is_split)
                tki_add_to_key_sums(&w.tile, &totals, &w.sums);
            else
                differentiate(&w, &totals, &w.sums);
        }
        store_sums(&w, w.sums.dk, job->backward.dk);
        store_sums(&w, w.sums.dv, job->backward.dv);
    }
}

static void cut_keys(backward_job *job, int threads) {
    const tki_attention *call = &job->backward.call;
    /* The time of whole groups, in which some threads idle, against that of seven products. */
    job->is_split = 5 * tki_round_up(call->groups, threads) > 7 * call->groups;
    const int64_t share = tki_ceil_div(call->keys, tki_ceil_div(4 * threads, call->groups));
    job->owned_keys =
        job->is_split ? tki_min(tki_round_up(share, TKI_KEY_SEGMENT), MOST_OWNED_KEYS) : call->keys;
    job->key_parts = tki_ceil_div(call->keys, job->owned_keys);
    job->num_tasks = tki_tasks_for(threads, call->groups * job->key_parts);
    job->backward.kept_segments = tki_ceil_div(tki_min(call->keys, KEPT_KEYS), TKI_KEY_SEGMENT);
}

static void fill_with_zeros(tki_team *team, const tk_view *out) {
    static const double zero = 0;
    tki_convert(team, &(tk_view){(char *)&zero, out->type}, out);
}

tk_status tk_private_attention_backward(tk_context *ctx, const tk_private_attention_inputs *in,
                                        const tk_view *dy, const tk_view *dq, const tk_view *dk,
                                        const tk_view *dv) {
    TKI_TEAM(team, ctx);
    if (tki_is_empty(dy) || tki_size_from_end(in->k, 1) == 0) {
        fill_with_zeros(team, dq), fill_with_zeros(team, dk), fill_with_zeros(team, dv);
        return TK_OK;
    }
    const tki_kernels *kernels =
        tki_kernels_for_views((const tk_view *[]){in->q, in->k, in->v, dy, dq, dk, dv}, 7);
    backward_job job = {
        {{kernels, in->q, in->k, in->v, in->mask, in->sinks, dy, in->options}, dq, dk, dv}};
    tki_attention *call = &job.backward.call;
    tki_describe_attention(call);
    tki_cut_groups(call, TKI_TILE_QUERIES);
    const int64_t tiles = call->groups * call->tiles_in_group;
    const int threads = tki_threads_for(team, 2.5 * tki_tile_nanoseconds(call) * (double)tiles);
    cut_keys(&job, threads);

    tki_arena sizing = {0}, totals = {0};
    take_workspace(&(workspace){0}, &job, &sizing);
    tki_take_row_totals(kernels, &totals);
    job.totals_bytes = totals.used;
    int64_t total = 0;
    tki_workers workers = tki_reserve_workers(&total, threads, sizing.used);
    const int64_t totals_at = tki_reserve(&total, job.is_split ? tiles : 0, job.totals_bytes);
    if (!(workers.scratch = tki_scratch_acquire(total))) return TK_ERR_MEMORY;
    job.totals = workers.scratch + totals_at;
    if (job.is_split) tki_run_pass(team, workers, tiles, run_tile, &job);
    tki_run_pass(team, workers, job.num_tasks, run_keys, &job);
    tki_release_workers(workers);
    return TK_OK;
}
