/* The best k of each row.
 *
 * A row is offered to a selection in chunks, staged if need be. When there are too few rows for
 * the threads, each row is cut into parts, and a second search runs on the parts' winners. Short
 * rows are searched many at a time, with the vectors across them. */
#include <math.h>

#include "walk.h"

enum { CHUNK = 4096, TILE = 16384, CROSSING_ROWS = 16, CROSSING_CHUNK = 1024, GATHERED = 256 };
enum { ACROSS_TILE = 4096 };
enum { X, VALUES, INDICES, OPERANDS };

/* A part is at least this many times k, so that the second search is short. */
enum { PART_PER_WINNER = 64 };

typedef struct {
    const tki_kernels *kernels;
    bool largest;
    int64_t k, length, capacity, chunk;
    int64_t tile_rows, searches; /* rows in a tile, and how many are under way at once */
    bool stages;

    int64_t parts;
    int64_t *winners; /* k indices by tile row, then row in the tile, then part; or NULL */
} top_k_job;

typedef struct {
    tki_selection selections[CROSSING_ROWS];
    char *staged;
} workspace;

static int64_t lay_out(const top_k_job *job, tki_arena arena, workspace *w) {
    const int size = job->kernels->size;
    void *spare_keys =
        tki_take(&arena, tki_max(job->capacity, 2 * job->k + TKI_SELECTION_SLACK), size);
    int64_t *spare_indices = tki_take(&arena, job->capacity, sizeof(int64_t));
    for (int i = 0; i < job->searches; i++) {
        w->selections[i] =
            (tki_selection){job->k, job->capacity, job->largest, .spare_keys = spare_keys,
                            .spare_indices = spare_indices};
        w->selections[i].keys = tki_take(&arena, job->capacity, size);
        w->selections[i].indices = tki_take(&arena, job->capacity, sizeof(int64_t));
    }
    w->staged = tki_take(&arena, job->stages ? job->tile_rows * job->chunk : 0, size);
    return arena.used;
}

static void restart(tki_selection *selection) {
    selection->count = 0;
    selection->threshold = NAN;
    selection->is_crowded = true;
}

static inline __attribute__((always_inline)) void gather_sized(int size, int64_t k,
                                                               const tki_tile *tile, int64_t top,
                                                               int64_t rows, const int64_t *best) {
    const tki_matrix x = tki_at(tile->operands[X], top, 0);
    const tki_matrix values = tki_at(tile->operands[VALUES], top, 0);
    const tki_matrix indices = tki_at(tile->operands[INDICES], top, 0);
    for (int64_t i = 0; i < k; i++)
        for (int64_t row = 0; row < rows; row++) {
            const int64_t index = best[i * rows + row];
            memcpy(values.data + row * values.row_stride + i * values.column_stride,
                   x.data + row * x.row_stride + index * x.column_stride, size);
            *(int64_t *)(indices.data + row * indices.row_stride + i * indices.column_stride) =
                index;
        }
}

/* `best` is k x rows. Values are copied from x, so each keeps its bits. */
static void deliver(const top_k_job *job, const tki_tile *tile, int64_t top, int64_t rows,
                    const int64_t *best) {
    switch (tki_type_size(tile->operands[X].type)) {
    case 2: gather_sized(2, job->k, tile, top, rows, best); break;
    case 4: gather_sized(4, job->k, tile, top, rows, best); break;
    default: gather_sized(8, job->k, tile, top, rows, best);
    }
}

static void search_across(void *argument, const tki_tile *tile, tki_arena scratch) {
    const top_k_job *job = argument;
    int64_t *best = (int64_t *)scratch.memory;
    const tki_rows x =
        tki_stage(job->kernels, tile->columns, tile->rows, tki_transposed(tile->operands[X]),
                  (char *)(best + job->k * job->tile_rows));
    job->kernels->rows->best_across(tile->rows, tile->columns, x, job->k, job->largest, best);
    deliver(job, tile, 0, tile->rows, best);
}

static int64_t *winners_of(const top_k_job *job, const tki_tile *tile, int64_t row) {
    const int64_t whole_row = tile->number / job->parts * job->tile_rows + row;
    return job->winners + (whole_row * job->parts + tile->number % job->parts) * job->k;
}

static void search_tile(void *argument, const tki_tile *tile, tki_arena scratch) {
    const top_k_job *job = argument;
    const tki_kernels *kernels = job->kernels;
    workspace w;
    lay_out(job, scratch, &w);
    for (int64_t at = 0; at < tile->columns; at += job->chunk) {
        const int64_t count = tki_min(job->chunk, tile->columns - at);
        const tki_rows x =
            tki_stage(kernels, tile->rows, count, tki_at(tile->operands[X], 0, at), w.staged);
        for (int64_t row = 0; row < tile->rows; row++) {
            tki_selection *selection = &w.selections[job->searches > 1 ? row : 0];
            if (at == 0) restart(selection);
            kernels->rows->offer(selection, count, (char *)x.data + row * x.stride * kernels->size,
                                 at);
            if (at + count < tile->columns) continue;
            const int64_t *best = kernels->rows->best_indices(selection);
            if (!job->winners) {
                deliver(job, tile, row, 1, best);
                continue;
            }
            int64_t *winners = winners_of(job, tile, row);
            for (int64_t i = 0; i < job->k; i++) winners[i] = tile->first_column + best[i];
        }
    }
}

/* Equal values lie in the order of their indices here too, so ties end as in one search. */
static void search_winners(void *argument, const tki_tile *tile, tki_arena scratch) {
    const top_k_job *job = argument;
    const tki_kernels *kernels = job->kernels;
    if (tile->first_column > 0) return;
    workspace w;
    lay_out(job, scratch, &w);
    for (int64_t row = 0; row < tile->rows; row++) {
        const tki_matrix x = tki_at(tile->operands[X], row, 0);
        const int64_t *winners = winners_of(job, tile, row), total = job->parts * job->k;
        const int size = tki_type_size(x.type);
        restart(w.selections);
        for (int64_t at = 0; at < total; at += GATHERED) {
            double gathered[GATHERED], staged[GATHERED];
            const int64_t count = tki_min(GATHERED, total - at);
            for (int64_t i = 0; i < count; i++)
                memcpy((char *)gathered + i * size, tki_at(x, 0, winners[at + i]).data, size);
            const tki_rows values =
                tki_stage(kernels, 1, count, tki_dense(gathered, x.type, count), (char *)staged);
            kernels->rows->offer(w.selections, count, values.data, at);
        }
        int64_t *best = kernels->rows->best_indices(w.selections);
        for (int64_t i = 0; i < job->k; i++) best[i] = winners[best[i]];
        deliver(job, tile, row, 1, best);
    }
}

/* The length of a part: the whole row, unless threads would be idle. The last has k values too. */
static int64_t part_length(const top_k_job *job, int64_t row_tiles, int threads) {
    if (threads == 1 || row_tiles >= 4 * threads) return job->length;
    const int64_t most = tki_min(job->length / job->k / PART_PER_WINNER, job->length / (4 * CHUNK));
    const int64_t parts = tki_clamp(tki_ceil_div(4 * threads, row_tiles), 1, tki_max(most, 1));
    const int64_t part = tki_ceil_div(job->length, parts);
    return job->length - (parts - 1) * part >= job->k ? part : job->length;
}

static tk_status run_along(tki_team *team, int threads, top_k_job *job, tki_walk *walk) {
    const tki_matrix x = walk->first_tile[X];
    job->stages = !tki_is_ready(job->kernels, x);
    const bool crosses = job->stages && tki_lies_across(x);
    const int64_t unstaged_chunk = tki_clamp(job->k, CHUNK / 16, 1 << 20) * 16;
    job->chunk = tki_min(job->length, crosses       ? CROSSING_CHUNK
                                      : job->stages ? CHUNK
                                                    : unstaged_chunk);
    int64_t rows = tki_min(TILE / job->chunk, tki_ceil_div(walk->elements / job->length, threads));
    if (job->length > job->chunk) rows = 1;
    if (crosses) rows = tki_max(rows, CROSSING_ROWS);
    tki_walk_cut(walk, rows, job->length);
    const int64_t part = part_length(job, walk->num_tiles, threads);
    tki_walk_cut(walk, rows, part);
    threads = (int)tki_min(threads, walk->num_tiles);
    job->parts = tki_ceil_div(job->length, part);
    job->tile_rows = walk->axes[walk->row_axis].step;
    job->searches = job->length > job->chunk ? job->tile_rows : 1;
    job->capacity = tki_min(job->length, 2 * job->k + 16) + TKI_SELECTION_SLACK;

    workspace sizes;
    const int64_t num_winners = job->parts > 1 ? walk->num_tiles * job->tile_rows * job->k : 0;
    int64_t total = 0;
    tki_workers workers =
        tki_reserve_workers(&total, threads, lay_out(job, (tki_arena){0}, &sizes));
    const int64_t winners_at = tki_reserve(&total, num_winners, sizeof(int64_t));
    if (!(workers.scratch = tki_scratch_acquire(total))) return TK_ERR_MEMORY;
    if (num_winners) job->winners = (int64_t *)(workers.scratch + winners_at);
    tki_walk_run(team, workers, walk, search_tile, job);
    if (num_winners) tki_walk_run(team, tki_at_most(workers, 1), walk, search_winners, job);
    tki_release_workers(workers);
    return TK_OK;
}

static tk_status run_across(tki_team *team, int threads, top_k_job *job, tki_walk *walk) {
    tki_walk_cut(walk, tki_round_up(tki_ceil_div(ACROSS_TILE, job->length + 2 * job->k), 16),
                 job->length);
    job->tile_rows = walk->axes[walk->row_axis].step;
    int64_t bytes = 0;
    tki_reserve(&bytes, job->tile_rows,
                job->k * sizeof(int64_t) + job->length * job->kernels->size);
    tki_workers workers;
    if (!tki_acquire_workers(&workers, threads, bytes)) return TK_ERR_MEMORY;
    tki_walk_run(team, workers, walk, search_across, job);
    tki_release_workers(workers);
    return TK_OK;
}

/* Across, every value costs k steps for a vector of rows. Along, a row costs a fixed amount and
 * more for each winner, and its values nearly nothing. */
static bool goes_across(const top_k_job *job, const tki_walk *walk) {
    const int64_t together = tki_min(tki_walk_rows(walk), job->kernels->lanes);
    if (job->k > TKI_FEW_BEST || job->length > ACROSS_TILE) return false;
    const int64_t per_value = job->k + (tki_lies_across(walk->first_tile[X]) ? 0 : 2);
    return job->length * per_value <= together * (32 + 4 * job->k);
}

tk_status tk_private_top_k(tk_context *ctx, const tk_view *x, bool largest, const tk_view *values,
                           const tk_view *indices) {
    TKI_TEAM(team, ctx);
    if (tki_is_empty(values)) return TK_OK;
    top_k_job job = {tki_kernels_for(tki_is_f64(x)), largest, tki_size_from_end(values, 0),
                     tki_size_from_end(x, 0)};
    tki_walk walk;
    tki_walk_plan(&walk, OPERANDS, (const tk_view *[]){x, values, indices}, true);
    const double per_row = (double)job.length * job.kernels->size * TKI_TIME.searched_byte +
                           TKI_TIME.winner * (double)job.k;
    const int threads = tki_threads_for(team, (double)(walk.elements / job.length) * per_row);
    return (goes_across(&job, &walk) ? run_across : run_along)(team, threads, &job, &walk);
}
