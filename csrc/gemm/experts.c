/* The product of each row with the matrix of a stack that it names.
 *
 * Rows are sorted by expert. A task is some of one expert's rows and some columns, and runs a plain
 * product on its own thread, so it gives the bits that the matrix alone would. Tasks are cut by
 * work: an expert that nobody chose has none, and one that all chose has many. */
#include "../ops/row_runs.h"
#include "plan.h"

enum { MOST_ROWS = 192, MOST_COLUMNS = 2048, COLUMN_UNIT = 192 };

/* The offsets of one row in a and in out. */
typedef struct {
    int64_t a, out;
} row_place;

typedef struct {
    int64_t expert;
    tki_range rows, columns; /* the first among the sorted rows */
} part;

typedef struct {
    const tk_private_expert_product *call;
    int64_t k, n, num_rows, num_parts;
    int64_t *ends; /* of each expert's sorted rows */
    row_place *rows;
    part *parts;
} experts_job;

/* A counting sort. Each id is read once, so that no other thread can change it after its check. */
static bool sort_rows(experts_job *job, int64_t *ids) {
    const tk_private_expert_product *c = job->call;
    const int64_t experts = c->b.matrix->count;
    memset(job->ends, 0, experts * sizeof *job->ends);
    for (int64_t row = 0; row < job->num_rows; row++) {
        ids[row] = tki_index_at(c->experts->data + tki_offset_of_row(c->experts, 0, c->out, row),
                                c->index_type, 0);
        if (ids[row] < 0 || ids[row] >= experts) return false;
        job->ends[ids[row]]++;
    }
    for (int64_t expert = 0, total = 0; expert < experts; expert++) {
        total += job->ends[expert];
        job->ends[expert] = total - job->ends[expert];
    }
    for (int64_t row = 0; row < job->num_rows; row++)
        job->rows[job->ends[ids[row]]++] = (row_place){tki_offset_of_row(c->a, 1, c->out, row),
                                                       tki_offset_of_row(c->out, 1, c->out, row)};
    return true;
}

static tki_range rows_of(const experts_job *job, int64_t expert) {
    return (tki_range){expert ? job->ends[expert - 1] : 0, job->ends[expert]};
}

static double nanoseconds_of(const experts_job *job, int64_t rows) {
    const tk_prepacked *b = job->call->b.matrix;
    const double products = (double)rows * (double)job->k * (double)job->n;
    return !rows ? 0
                 : tki_product_nanoseconds(b->isa->f32, products) *
                           TKI_SHARE_OF_FMA_TIME[b->kernel.units] +
                       TKI_TIME.streamed_byte * (double)tki_matrix_bytes(b);
}

/* Counts the parts, and lists them if there is room. None takes much more than `share`. */
static void cut_into_parts(experts_job *job, double share) {
    const int64_t units = tki_ceil_div(job->n, COLUMN_UNIT);
    job->num_parts = 0;
    for (int64_t expert = 0; expert < job->call->b.matrix->count; expert++) {
        const tki_range all = rows_of(job, expert);
        const int64_t down = tki_ceil_div(tki_length(all), MOST_ROWS);
        for (int64_t i = 0; i < down; i++) {
            const tki_range rows = tki_part(tki_length(all), down, i);
            const int64_t wanted = (int64_t)(nanoseconds_of(job, tki_length(rows)) / share + 0.5);
            const int64_t across = tki_clamp(wanted, tki_ceil_div(job->n, MOST_COLUMNS), units);
            for (int64_t j = 0; job->parts && j < across; j++)
                job->parts[job->num_parts + j] =
                    (part){expert,
                           {all.first + rows.first, all.first + rows.end},
                           tki_part_in_units(job->n, COLUMN_UNIT, across, j)};
            job->num_parts += across;
        }
    }
}

/* A part's product. A lone row is used where it lies, and more are copied side by side. */
typedef struct {
    tk_prepacked matrix;
    tki_gemm gemm;
    tki_matrix a, c, bias;
    char *scratch;
} product;

static tki_matrix row_in(const tk_view *view, int64_t offset, int64_t column) {
    tki_matrix row = tki_matrix_of(view);
    row.data += offset;
    return tki_at(row, 0, column);
}

static void plan_part(product *p, const experts_job *job, const part *at, tki_arena *arena) {
    const tk_private_expert_product *c = job->call;
    const int64_t rows = tki_length(at->rows), columns = tki_length(at->columns);
    p->matrix = tki_matrix_in_stack(c->b.matrix, at->expert);
    p->a = row_in(c->a, job->rows[at->rows.first].a, 0);
    p->c = row_in(c->out, job->rows[at->rows.first].out, at->columns.first);
    if (rows > 1) {
        p->a =
            tki_dense(tki_take(arena, job->k, rows * tki_type_size(p->a.type)), p->a.type, job->k);
        p->c = tki_dense(tki_take(arena, columns, rows * tki_type_size(p->c.type)), p->c.type,
                         columns);
    }
    p->bias =
        c->bias ? tki_at(tki_matrix_of(c->bias), at->expert, at->columns.first) : (tki_matrix){0};
    tk_view a, out, bias;
    tki_view_of(&a, p->a, rows, job->k);
    tki_view_of(&out, p->c, rows, columns);
    tki_view_of(&bias, p->bias, 1, columns);
    const tki_packed_operand b = {&p->matrix, c->b.is_transposed, at->columns.first};
    tki_gemm_plan(&p->gemm, &(tki_team){.allowed = 1}, false, &a, NULL, &b, c->bias ? &bias : NULL,
                  c->activation, c->alpha, c->beta, &out);
    p->scratch = tki_take(arena, 1, p->gemm.scratch_bytes);
}

static void run_part(void *argument, int64_t task, tki_arena scratch) {
    const experts_job *job = argument;
    const tk_private_expert_product *c = job->call;
    const part *at = &job->parts[task];
    const row_place *rows = job->rows + at->rows.first;
    const int64_t copied = tki_length(at->rows) > 1 ? tki_length(at->rows) : 0;
    const int64_t left = at->columns.first, columns = tki_length(at->columns);
    product p;
    plan_part(&p, job, at, &scratch);
    const tki_kernels *kernels = p.gemm.kernels;
    for (int64_t i = 0; i < copied; i++) {
        tki_move_matrix(kernels, 1, p.gemm.k, row_in(c->a, rows[i].a, 0), tki_at(p.a, i, 0));
        if (c->beta != 0)
            tki_move_matrix(kernels, 1, columns, row_in(c->out, rows[i].out, left),
                            tki_at(p.c, i, 0));
    }
    tki_gemm_run(&p.gemm, &(tki_team){.allowed = 1},
                 (tki_gemm_data){p.a.data, NULL, p.c.data, p.bias.data}, p.scratch);
    for (int64_t i = 0; i < copied; i++)
        tki_move_matrix(kernels, 1, columns, tki_at(p.c, i, 0), row_in(c->out, rows[i].out, left));
}

static int64_t largest_scratch(const experts_job *job) {
    int64_t largest = 0;
    for (int64_t task = 0; task < job->num_parts; task++) {
        tki_arena sizing = {0};
        product p;
        plan_part(&p, job, &job->parts[task], &sizing);
        largest = tki_max(largest, sizing.used);
    }
    return largest;
}

static tk_status multiply(tki_team *team, experts_job *job) {
    double nanoseconds = 0;
    for (int64_t expert = 0; expert < job->call->b.matrix->count; expert++)
        nanoseconds += nanoseconds_of(job, tki_length(rows_of(job, expert)));
    const int threads = tki_threads_for(team, nanoseconds);
    const double share = 1 + nanoseconds / (threads == 1 ? 1 : 4.0 * threads);
    cut_into_parts(job, share);
    job->parts = (part *)tki_allocate(tki_times(job->num_parts, sizeof(part)));
    if (!job->parts) return TK_ERR_MEMORY;
    cut_into_parts(job, share);
    tki_workers workers;
    const bool has_scratch =
        tki_acquire_workers(&workers, (int)tki_min(threads, job->num_parts), largest_scratch(job));
    if (has_scratch) tki_run_pass(team, workers, job->num_parts, run_part, job);
    tki_release_workers(workers);
    tki_free(job->parts);
    return has_scratch ? TK_OK : TK_ERR_MEMORY;
}

static int64_t *take_lists(tki_arena *arena, experts_job *job) {
    job->ends = tki_take(arena, job->call->b.matrix->count, sizeof *job->ends);
    job->rows = tki_take(arena, job->num_rows, sizeof *job->rows);
    return tki_take(arena, job->num_rows, sizeof(int64_t));
}

tk_status tk_private_gemm_experts(tk_context *ctx, const tk_private_expert_product *call) {
    TKI_TEAM(team, ctx);
    if (tki_is_empty(call->out)) return TK_OK;
    experts_job job = {call, tki_size_from_end(call->a, 0), tki_size_from_end(call->out, 0),
                       tki_count_rows(call->out)};
    tki_arena lists = {0};
    take_lists(&lists, &job);
    lists = (tki_arena){tki_allocate(lists.used)};
    if (!lists.memory) return TK_ERR_MEMORY;
    const tk_status status =
        sort_rows(&job, take_lists(&lists, &job)) ? multiply(team, &job) : TK_ERR_BOUNDS;
    tki_free(lists.memory);
    return status;
}
