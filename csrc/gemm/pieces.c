/* Runs a product in pieces. A task owns some pieces of the output and does all of their k, or, if
 * the output is small, sums some slabs of k that the caller then adds in order. */
#include "methods.h"

static tki_slab_method *method_of(const tki_gemm *g) {
    return g->method == TKI_STREAMED ? tki_multiply_streamed
           : g->method == TKI_DOTS   ? tki_multiply_dots
                                     : tki_multiply_tiles;
}

/* Makes the piece's c ready, and returns its bias. */
static const char *open_piece(const tki_gemm *g, tki_piece *p) {
    if (g->stages_c) {
        const tki_matrix out = p->c;
        p->c = tki_dense(p->buffers.c, g->kernels->type, p->columns);
        if (g->beta != 0) tki_move_matrix(g->kernels, p->rows, p->columns, out, p->c);
    }
    if (!g->has_bias) return NULL;
    return tki_stage(g->kernels, 1, p->columns, tki_at(g->bias, 0, p->first_column),
                     p->buffers.bias)
        .data;
}

/* The first slab of depth brings in beta and the bias, and the last applies the activation. */
static tki_epilogue epilogue_at(const tki_gemm *g, int64_t top, const char *bias) {
    tki_epilogue epilogue = {g->alpha, top == 0 ? g->beta : 1, top == 0 ? bias : NULL};
    if (g->k - top <= g->slab_depth) epilogue.activation = g->activation;
    return epilogue;
}

static void run_piece(const tki_gemm *g, tki_piece *p) {
    const tki_matrix out = p->c;
    const char *bias = open_piece(g, p);
    for (int64_t top = 0; top == 0 || top < g->k; top += g->slab_depth) {
        const tki_epilogue epilogue = epilogue_at(g, top, bias);
        if (g->method == TKI_NO_SUMS)
            g->kernels->gemm->finish(p->rows, p->columns, (tki_rows){0},
                                     tki_rows_of(g->kernels, p->c), &epilogue);
        else
            method_of(g)(g, p, top, tki_min(g->slab_depth, g->k - top), &epilogue);
    }
    if (g->stages_c) tki_move_matrix(g->kernels, p->rows, p->columns, p->c, out);
}

static tki_piece whole_item(const tki_gemm *g, int64_t number, tki_arena scratch) {
    const tki_item item = tki_item_at(g, number);
    return (tki_piece){g->m, g->n, 0, item.a, item.b, item.c, tki_take_piece_buffers(&scratch, g)};
}

static tki_piece piece_at(const tki_gemm *g, int64_t number, tki_arena scratch) {
    if (g->column_parts * g->row_parts == 1) return whole_item(g, number, scratch);
    const tki_range rows =
        tki_part_in_units(g->m, g->row_unit, g->row_parts, number / g->column_parts % g->row_parts);
    const tki_range columns =
        tki_part_in_units(g->n, g->column_unit, g->column_parts, number % g->column_parts);
    tki_piece p = whole_item(g, number / (g->column_parts * g->row_parts), scratch);
    p.rows = tki_length(rows);
    p.columns = tki_length(columns);
    p.first_column = columns.first;
    p.a = tki_at(p.a, rows.first, 0);
    p.b = tki_at(p.b, 0, columns.first);
    p.c = tki_at(p.c, rows.first, columns.first);
    return p;
}

static void run_task(void *job, int64_t task, tki_arena scratch) {
    const tki_gemm *g = job;
    TKI_FOR (number, tki_part(g->items * g->row_parts * g->column_parts, g->num_tasks, task)) {
        tki_piece p = piece_at(g, number, scratch);
        run_piece(g, &p);
    }
}

typedef struct {
    const tki_gemm *g;
    int64_t item, top, slabs, num_tasks;
} depth_job;

static tki_matrix sums_of_slab(const tki_gemm *g, int64_t slab) {
    return tki_at(tki_dense(g->scratch + g->slab_sums_at, g->kernels->type, g->n), slab * g->m, 0);
}

static void sum_slabs(void *argument, int64_t task, tki_arena scratch) {
    const depth_job *job = argument;
    const tki_gemm *g = job->g;
    tki_piece p = whole_item(g, job->item, scratch);
    TKI_FOR (slab, tki_part(job->slabs, job->num_tasks, task)) {
        const int64_t top = job->top + slab * g->slab_depth;
        p.c = sums_of_slab(g, slab);
        method_of(g)(g, &p, top, tki_min(g->slab_depth, g->k - top), &(tki_epilogue){.alpha = 1});
    }
}

static void run_along_depth(const tki_gemm *g, tki_team *team, int64_t item) {
    const tki_kernels *kernels = g->kernels;
    tki_piece p = whole_item(g, item, tki_callers_scratch(g->workers));
    const tki_matrix out = p.c;
    const char *bias = open_piece(g, &p);
    for (depth_job job = {g, item}; job.top < g->k; job.top += job.slabs * g->slab_depth) {
        job.slabs = tki_min(g->slabs_at_once, tki_ceil_div(g->k - job.top, g->slab_depth));
        job.num_tasks = tki_tasks_for(g->workers.threads, job.slabs);
        tki_run_pass(team, g->workers, job.num_tasks, sum_slabs, &job);
        for (int64_t slab = 0; slab < job.slabs; slab++) {
            const tki_epilogue epilogue = epilogue_at(g, job.top + slab * g->slab_depth, bias);
            kernels->gemm->finish(g->m, g->n, tki_rows_of(kernels, sums_of_slab(g, slab)),
                                  tki_rows_of(kernels, p.c), &epilogue);
        }
    }
    if (g->stages_c) tki_move_matrix(kernels, g->m, g->n, p.c, out);
}

void tki_run_pieces(const tki_gemm *g, tki_team *team) {
    if (!g->slabs_at_once) tki_run_pass(team, g->workers, g->num_tasks, run_task, (void *)g);
    for (int64_t item = 0; g->slabs_at_once && item < g->items; item++)
        run_along_depth(g, team, item);
}
