/* Makes prepacked matrices, and reads them back. */
#include "prepacked.h"
#include "quantize.h"

enum { REGION_COLUMNS = 128 };

typedef struct {
    const tk_prepacked *b;
    tki_mover *mover;
    tki_matrix other;
    int64_t rows_in_element; /* of `other` */
    int64_t stack_stride;
    int64_t depth, columns, regions_down, regions_in_matrix, num_regions, num_tasks;
} move_job;

/* Column by column, as a product reads them: a page then lies near the core that will. */
static void move_regions(void *argument, int64_t task, tki_arena scratch) {
    const move_job *job = argument;
    TKI_FOR (number, tki_part(job->num_regions, job->num_tasks, task)) {
        const int64_t index = number / job->regions_in_matrix,
                      within = number % job->regions_in_matrix;
        const tk_prepacked b = tki_matrix_in_stack(job->b, index);
        const int64_t top = within % job->regions_down * job->depth;
        const int64_t left = within / job->regions_down * job->columns;
        const tki_region region = {top, left, tki_min(job->depth, b.k - top),
                                   tki_min(job->columns, b.n - left)};
        tki_matrix other = tki_at(job->other, top / job->rows_in_element, left);
        other.data += index * job->stack_stride;
        job->mover(&b, region, other, scratch);
    }
}

static tk_status move(tki_team *team, move_job job, double nanoseconds) {
    const tk_prepacked *b = job.b;
    if (tk_prepacked_bytes(b) == 0) return TK_OK;
    job.depth =
        b->kernel.packs_all_of_k ? b->k : tki_round_up(b->kernel.slab_depth, b->kernel.depth_step);
    job.columns = tki_round_up(b->format ? 1 : REGION_COLUMNS, b->kernel.panel_columns);
    job.regions_down = tki_ceil_div(b->k, job.depth);
    job.regions_in_matrix = job.regions_down * tki_ceil_div(b->n, job.columns);
    job.num_regions = b->count * job.regions_in_matrix;
    const int64_t bytes = job.mover == b->kernel.pack_b ? b->kernel.pack_scratch_bytes : 0;
    tki_workers workers;
    if (!tki_acquire_workers(&workers, tki_threads_for(team, nanoseconds), bytes))
        return TK_ERR_MEMORY;
    job.num_tasks = tki_tasks_for(workers.threads, job.num_regions);
    tki_run_pass(team, workers, job.num_tasks, move_regions, &job);
    tki_release_workers(workers);
    return TK_OK;
}

static double weights_in(const tk_prepacked *b) {
    return (double)b->count * (double)b->k * (double)b->n;
}

static tk_status move_floats(tki_team *team, const tk_prepacked *b, tki_mover *mover,
                             const tk_view *floats) {
    const double nanoseconds = b->format && mover == b->kernel.pack_b
                                   ? TKI_TIME.quantized_weight * weights_in(b)
                                   : TKI_TIME.prepacked_byte * (double)tk_prepacked_bytes(b);
    return move(team,
                (move_job){b, mover, tki_matrix_of(floats), 1, tki_stride_from_end(floats, 2)},
                nanoseconds);
}

tk_status tki_pack(tki_team *team, const tk_prepacked *b, const tk_view *floats) {
    return move_floats(team, b, b->kernel.pack_b, floats);
}

static tk_status move_blocks(tki_team *team, const tk_prepacked *b, tki_mover *mover,
                             const tk_view *blocks) {
    const tki_format *format = tk_private_format(b->format);
    const tki_matrix matrix = {blocks->data, .row_stride = format->bytes,
                               .column_stride = tki_stride_from_end(blocks, 1)};
    return move(team, (move_job){b, mover, matrix, format->weights, tki_stride_from_end(blocks, 2)},
                TKI_TIME.moved_weight * weights_in(b));
}

/* With room for its bytes; or NULL. It is a stack if its source is. */
static tk_prepacked *new_matrix(tk_dtype type, tk_format format, tk_compute compute, int64_t k,
                                int64_t n, const tk_view *source) {
    tk_prepacked b = tki_plan_matrix(type, format, compute, k, n);
    b.is_stack = source->rank == 3;
    b.count = tki_size_from_end(source, 2);
    int64_t total = 0, each = 0;
    tki_reserve(&each, b.num_panels, b.kernel.panel_bytes);
    tki_reserve(&total, 1, sizeof b);
    const int64_t bytes_at = tki_reserve(&total, b.count, each);
    char *memory = tki_allocate(total);
    if (!memory) return NULL;
    b.bytes = memory + bytes_at;
    return memcpy(memory, &b, sizeof b);
}

static tk_status hand_over(tk_status status, tk_prepacked *made, tk_prepacked **packed) {
    if (status == TK_OK)
        *packed = made;
    else
        tk_prepacked_destroy(made);
    return status;
}

tk_status tk_private_prepack(tk_context *ctx, const tk_view *b, tk_dtype type, tk_format format,
                             tk_compute compute, tk_prepacked **packed) {
    TKI_TEAM(team, ctx);
    tk_prepacked *made =
        new_matrix(type, format, compute, tki_size_from_end(b, 1), tki_size_from_end(b, 0), b);
    if (!made) return TK_ERR_MEMORY;
    /* After the allocation, which refuses a matrix that is too large without reading it. */
    const bool fits = !format || tki_format_holds(team, format, b);
    return hand_over(fits ? tki_pack(team, made, b) : TK_ERR_ARGUMENT, made, packed);
}

tk_status tk_private_prepack_blocks(tk_context *ctx, tk_format format, tk_compute compute,
                                    int64_t k, const tk_view *blocks, tk_prepacked **packed) {
    TKI_TEAM(team, ctx);
    tk_prepacked *made =
        new_matrix(TK_F32, format, compute, k, tki_size_from_end(blocks, 1), blocks);
    if (!made) return TK_ERR_MEMORY;
    return hand_over(move_blocks(team, made, made->kernel.pack_blocks, blocks), made, packed);
}

void tk_private_unprepack(tk_context *ctx, const tk_prepacked *packed, const tk_view *out) {
    TKI_TEAM(team, ctx);
    move_floats(team, packed, packed->kernel.unpack_b, out);
}

void tk_private_unprepack_blocks(tk_context *ctx, const tk_prepacked *packed,
                                 const tk_view *blocks) {
    TKI_TEAM(team, ctx);
    move_blocks(team, packed, packed->kernel.unpack_blocks, blocks);
}

typedef struct {
    const tk_prepacked *b;
    const void *columns;
    tk_index_type index_type;
    tki_matrix out;
    int64_t count, num_tasks;
} take_job;

static void take_columns(void *argument, int64_t task, tki_arena scratch) {
    const take_job *job = argument;
    const tk_prepacked *b = job->b;
    TKI_FOR (row, tki_part(job->count, job->num_tasks, task)) {
        /* Clamped although checked, in case another thread of the caller's is writing the array. */
        const int64_t column =
            tki_clamp(tki_index_at(job->columns, job->index_type, row), 0, b->n - 1);
        b->kernel.unpack_b(b, (tki_region){0, column, b->k, 1},
                           tki_transposed(tki_at(job->out, row, 0)), scratch);
    }
}

tk_status tk_private_take(tk_context *ctx, const tk_prepacked *packed, const void *columns,
                          tk_index_type index_type, const tk_view *out) {
    TKI_TEAM(team, ctx);
    take_job job = {packed, columns, index_type, tki_matrix_of(out), out->shape[0]};
    for (int64_t row = 0; row < job.count; row++)
        if ((uint64_t)tki_index_at(columns, index_type, row) >= (uint64_t)packed->n)
            return TK_ERR_BOUNDS;
    if (tki_is_empty(out)) return TK_OK;
    const int threads =
        tki_threads_for(team, TKI_TIME.taken_weight * (double)job.count * (double)packed->k);
    job.num_tasks = tki_tasks_for(threads, job.count);
    tki_run_pass(team, tki_without_scratch(threads), job.num_tasks, take_columns, &job);
    return TK_OK;
}

int64_t tk_prepacked_experts(const tk_prepacked *b) { return b && b->is_stack ? b->count : 0; }
int64_t tk_prepacked_rows(const tk_prepacked *b) { return b ? b->k : 0; }
int64_t tk_prepacked_columns(const tk_prepacked *b) { return b ? b->n : 0; }
tk_dtype tk_prepacked_type(const tk_prepacked *b) { return b ? b->type : TK_F32; }
tk_format tk_prepacked_format(const tk_prepacked *b) { return b ? b->format : TK_UNQUANTIZED; }

int64_t tk_prepacked_bytes(const tk_prepacked *b) { return b ? b->count * tki_matrix_bytes(b) : 0; }

void tk_prepacked_destroy(tk_prepacked *packed) { tki_free(packed); }
