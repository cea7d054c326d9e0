/* Pack and unpack: between many parts of runs x run_bytes and a whole of runs x parts x run_bytes.
 *
 * Long runs are copied straight. Short ones are a transpose whose rows lie anywhere: a tile of
 * them is gathered in scratch, and transposed from there. */
#include "operation.h"

enum { LONG_RUN_BYTES = 64, TILE_BYTES = 32 << 10, GATHERED_BYTES = 512, PARTS_AHEAD = 3 };

typedef struct {
    tki_copy_kernel *copy;
    char *const *parts;
    char *whole;
    bool unpack;
    int64_t count, runs, run_bytes;
    /* A tile spans some parts, some of their runs, and a slice of each run. */
    int64_t tile_parts, tile_runs, slice_bytes;
    int64_t part_tiles, slices, num_tiles, num_tasks;
    bool gathers;
} pack_job;

static void move(const pack_job *job, int64_t rows, int64_t columns, int64_t size,
                 tki_matrix part_side, tki_matrix whole_side) {
    job->copy(rows, columns, size, job->unpack ? &whole_side : &part_side,
              job->unpack ? &part_side : &whole_side);
}

static void move_tile(const pack_job *job, int64_t tile, tki_arena scratch) {
    const int64_t size = job->run_bytes, offset = tile % job->slices * job->slice_bytes;
    const int64_t first_part = tile / job->slices % job->part_tiles * job->tile_parts;
    const int64_t first_run = tile / job->slices / job->part_tiles * job->tile_runs;
    const int64_t parts = tki_min(job->tile_parts, job->count - first_part);
    const int64_t runs = tki_min(job->tile_runs, job->runs - first_run);
    char *const *part = job->parts + first_part;
    tki_matrix whole = {job->whole + offset, .row_stride = size,
                        .column_stride = job->count * size};
    whole = tki_at(whole, first_part, first_run);

    if (!job->gathers) {
        const int64_t bytes = tki_min(job->slice_bytes, size - offset);
        for (int64_t i = 0; i < parts; i++) {
            char *own = part[i] + first_run * size + offset, *place = tki_at(whole, i, 0).data;
            if (runs == 1)
                memcpy(job->unpack ? own : place, job->unpack ? place : own, bytes);
            else
                move(job, 1, runs, bytes, (tki_matrix){own, .column_stride = size},
                     tki_at(whole, i, 0));
        }
        return;
    }
    tki_matrix gathered = {scratch.memory, .row_stride = runs * size + TKI_CACHE_LINE,
                           .column_stride = size};
    for (int64_t i = 0; !job->unpack && i < parts; i++) {
        const char *later = part[tki_min(i + PARTS_AHEAD, parts - 1)] + first_run * size;
        for (int64_t at = 0; at < tki_min(runs * size, GATHERED_BYTES); at += TKI_CACHE_LINE)
            __builtin_prefetch(later + at);
        memcpy(tki_at(gathered, i, 0).data, part[i] + first_run * size, runs * size);
    }
    move(job, parts, runs, size, gathered, whole);
    for (int64_t i = 0; job->unpack && i < parts; i++)
        memcpy(part[i] + first_run * size, tki_at(gathered, i, 0).data, runs * size);
}

static void move_tiles(void *argument, int64_t task, tki_arena scratch) {
    const pack_job *job = argument;
    TKI_FOR (tile, tki_part(job->num_tiles, job->num_tasks, task)) move_tile(job, tile, scratch);
}

tk_status tk_private_pack(tk_context *ctx, int64_t count, char *const *parts, int64_t runs,
                          int64_t run_bytes, char *whole, bool unpack) {
    TKI_TEAM(team, ctx);
    if (count == 0 || runs == 0 || run_bytes == 0) return TK_OK;
    if (count == 1) run_bytes *= runs, runs = 1;
    pack_job job = {tki_kernels_for(false)->copy, parts, whole, unpack, count, runs, run_bytes};
    job.gathers = runs > 1 && run_bytes < LONG_RUN_BYTES;
    const double bytes = (double)count * (double)runs * (double)run_bytes;
    const int threads = tki_threads_for(
        team, bytes * (job.gathers ? TKI_TIME.gathered_byte : TKI_TIME.copied_byte));

    job.slice_bytes = tki_min(run_bytes, 8 * TILE_BYTES);
    int64_t least_runs = tki_clamp(GATHERED_BYTES / run_bytes, 1, runs);
    job.tile_parts = tki_clamp(TILE_BYTES / (least_runs * run_bytes), 1, count);
    job.tile_runs = tki_clamp(TILE_BYTES / (job.tile_parts * run_bytes), 1, runs);
    job.slices = tki_ceil_div(run_bytes, job.slice_bytes);
    job.part_tiles = tki_ceil_div(count, job.tile_parts);
    job.num_tiles = job.slices * job.part_tiles * tki_ceil_div(runs, job.tile_runs);
    job.num_tasks = tki_tasks_for(threads, job.num_tiles);
    int64_t gathered_bytes = 0;
    if (job.gathers)
        tki_reserve(&gathered_bytes, job.tile_parts, job.tile_runs * run_bytes + TKI_CACHE_LINE);
    tki_workers workers;
    if (!tki_acquire_workers(&workers, threads, gathered_bytes)) return TK_ERR_MEMORY;
    tki_run_pass(team, workers, job.num_tasks, move_tiles, &job);
    tki_release_workers(workers);
    return TK_OK;
}
