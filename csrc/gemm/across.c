/* Many tiny products. A chunk of them is transposed so that each has a lane to itself, and then
 * every element of a matrix is a row of the chunk's length. */
#include "methods.h"

enum { MOST_SIDE = 8, LEAST_ITEMS = 8, LEAST_ROWS = 64 };

/* With one b, the rows of a are the products. */
static bool is_by_row(const tki_gemm *g) { return g->m >= LEAST_ROWS; }

bool tki_suits_across(const tki_gemm *g, bool has_rival) {
    const tk_prepacked *packed = g->prepacked;
    if (g->k > TKI_SHORT_DEPTH || (packed && !tki_is_one_panel(packed))) return false;
    if (has_rival && (is_by_row(g) ? g->n > 1 || g->k > 4 : g->m * g->n > 4 || g->k > 4))
        return false;
    /* The tile wastes most of its lanes on a narrow b, but moves a and c less. */
    if (is_by_row(g)) return g->n <= 2 || (2 * g->n <= g->kernels->lanes && g->k * g->n <= 32);
    if (g->m > MOST_SIDE || g->n > MOST_SIDE || (g->m + g->n) * g->k > 256) return false;
    return g->batch_rank && g->batch[tki_longest_axis(g)].size >= LEAST_ITEMS;
}

typedef struct {
    char *a, *b, *sums, *c, *bias;
} buffers;

static buffers take_buffers(tki_arena *arena, const tki_gemm *g) {
    const int64_t row = g->across.chunk * g->kernels->size;
    buffers taken = {tki_take(arena, g->m * g->k, row)};
    taken.b = tki_take(arena, g->k * g->n, row);
    taken.sums = tki_take(arena, g->m * g->n, row);
    taken.c = g->beta != 0 ? tki_take(arena, g->m * g->n, row) : taken.sums;
    taken.bias = tki_take(arena, g->has_bias ? g->n : 0, row);
    return taken;
}

void tki_plan_across(tki_gemm *g, tki_team *team) {
    int longest = tki_longest_axis(g);
    if (is_by_row(g)) {
        g->batch[longest = g->batch_rank++] =
            (tki_batch_axis){g->m, g->a.row_stride, 0, g->c.row_stride};
        g->items *= g->m;
        g->m = 1;
    }
    tki_make_innermost(g, longest);

    const int64_t elements = (g->m + g->n) * g->k + g->m * g->n, step = 4 * g->kernels->lanes;
    const int64_t fitting = tki_tuning_table().l1_bytes / 2 / (elements * g->kernels->size);
    g->across.chunk =
        tki_min(tki_max(fitting / step, 1) * step, tki_padded(g->kernels, g->batch[0].size));
    const int threads =
        tki_threads_for(team, (double)g->items * (double)elements * TKI_TIME.across_element);
    tki_arena sizing = {0};
    take_buffers(&sizing, g);
    g->workers = tki_reserve_workers(&g->scratch_bytes, threads, sizing.used);
}

/* Between `count` matrices that are `stride` apart, and the rows of a buffer. */
static void exchange(const tki_gemm *g, int64_t rows, int64_t columns, int64_t count,
                     tki_matrix first, int64_t stride, char *buffer, bool loads) {
    if (columns == 1) first.column_stride = first.row_stride;
    if (first.row_stride == columns * first.column_stride) columns *= rows, rows = 1;
    for (int64_t row = 0; row < rows; row++) {
        const tki_matrix outer = {first.data + row * first.row_stride, first.type,
                                  first.column_stride, stride};
        const tki_matrix inner =
            tki_at(tki_dense(buffer, g->kernels->type, g->across.chunk), row * columns, 0);
        tki_move_matrix(g->kernels, columns, count, loads ? outer : inner, loads ? inner : outer);
    }
}

typedef struct {
    const tki_gemm *g;
    int64_t chunks_in_axis, num_chunks, num_tasks;
} across_job;

static void multiply_chunks(void *argument, int64_t task, tki_arena scratch) {
    const across_job *job = argument;
    const tki_gemm *g = job->g;
    const tki_batch_axis axis = g->batch[0];
    const tk_prepacked *packed = g->prepacked;
    const int64_t chunk = g->across.chunk, row = g->n * chunk;
    const buffers b = take_buffers(&scratch, g);
    memset(scratch.memory, 0, scratch.used);
    const tki_epilogue epilogue = {g->alpha, g->beta, g->has_bias ? b.bias : NULL, g->activation};
    if (g->has_bias) exchange(g, 1, g->n, chunk, g->bias, 0, b.bias, true);
    const char *loaded_b = NULL;
    TKI_FOR (number, tki_part(job->num_chunks, job->num_tasks, task)) {
        const int64_t first = number % job->chunks_in_axis * chunk,
                      count = tki_min(chunk, axis.size - first);
        tki_item item = tki_item_at(g, number / job->chunks_in_axis * axis.size + first);
        if (packed) item.b = tki_only_panel(packed);
        exchange(g, g->m, g->k, count, item.a, axis.a_stride, b.a, true);
        if (axis.b_stride || item.b.data != loaded_b)
            exchange(g, g->k, g->n, axis.b_stride ? count : chunk, item.b, axis.b_stride, b.b,
                     true);
        loaded_b = item.b.data;
        if (g->beta != 0) exchange(g, g->m, g->n, count, item.c, axis.c_stride, b.c, true);
        g->kernels->gemm->multiply_across(g->m, g->n, g->k, chunk, b.a, b.b, b.sums);
        g->kernels->gemm->finish(g->m, row, (tki_rows){b.sums, row}, (tki_rows){b.c, row},
                                 &epilogue);
        exchange(g, g->m, g->n, count, item.c, axis.c_stride, b.c, false);
    }
}

void tki_run_across(const tki_gemm *g, tki_team *team) {
    across_job job = {g, tki_ceil_div(g->batch[0].size, g->across.chunk)};
    job.num_chunks = job.chunks_in_axis * (g->items / g->batch[0].size);
    job.num_tasks = tki_tasks_for(g->workers.threads, tki_ceil_div(job.num_chunks, 4));
    tki_run_pass(team, g->workers, job.num_tasks, multiply_chunks, &job);
}
