/* The spline basis and its gradient. The kernels hold an edge in each lane, so chunks of edges are
 * transposed on the way in and out. */
#include <float.h>
#include <stdatomic.h>

#include "basis.h"

enum { CHUNK_ELEMENTS = 1024 };

tki_spline tki_spline_of(const tk_spline_arguments *arguments) {
    tki_spline spline = {arguments->dims, arguments->degree, .num_splines = 1, .num_weights = 1};
    for (int dim = 0; dim < spline.dims; dim++) {
        spline.size[dim] = (int32_t)arguments->kernel_size[dim];
        spline.open[dim] = arguments->is_open[dim] != 0;
        spline.num_splines *= spline.degree + 1;
        spline.num_weights *= spline.size[dim];
    }
    return spline;
}

/* A chunk that takes as many dimensions at once as the kernel allows, and how many columns that is.
 */
static tki_basis_chunk empty_chunk(const tki_spline *spline, tki_basis_work *work,
                                   int64_t *columns) {
    tki_basis_chunk chunk = {spline, .basis = work->basis, .weight_index = work->weight_index,
                             .pseudo = work->pseudo, .grad_pseudo = work->grad_pseudo};
    *columns = 1;
    for (; chunk.low_dims < spline->dims && *columns * (spline->degree + 1) <= TKI_BASIS_COLUMNS;
         chunk.low_dims++)
        *columns *= spline->degree + 1;
    chunk.stride = tki_max(CHUNK_ELEMENTS / *columns & -64, 64);
    return chunk;
}

/* A buffer of the chunk, as a matrix with a row for each edge. */
static tki_matrix by_edge(const tki_basis_chunk *chunk, const void *buffer, tk_dtype type) {
    return tki_transposed(tki_dense(buffer, type, chunk->stride));
}

static void store_indices(const tki_kernels *kernels, const tki_basis_chunk *chunk, int64_t columns,
                          tki_matrix out, tk_index_type type) {
    tki_matrix indices = by_edge(chunk, chunk->weight_index, TK_F32);
    if (type == TK_I64) { /* widened into the basis buffer, which has been stored by now */
        char *restrict wide = chunk->basis;
        const int32_t *restrict narrow = chunk->weight_index;
        for (int64_t column = 0, stride = chunk->stride, edges = chunk->edges; column < columns;
             column++)
            for (int64_t at = column * stride; at < column * stride + edges; at++)
                memcpy(wide + 8 * at, &(int64_t){narrow[at]}, 8);
        indices = by_edge(chunk, wide, TK_F64);
    }
    kernels->copy(chunk->edges, columns, tki_index_size(type), &indices, &out);
}

void tki_basis_rows(const tki_kernels *kernels, const tki_spline *spline, int64_t edges,
                    tki_matrix pseudo, tki_matrix basis, tki_matrix weight_index,
                    tk_index_type index_type, tki_basis_work *work) {
    int64_t columns;
    tki_basis_chunk chunk = empty_chunk(spline, work, &columns);
    for (int64_t edge = 0; edge < edges; edge += chunk.stride) {
        chunk.edges = tki_min(chunk.stride, edges - edge);
        tki_move_matrix(kernels, chunk.edges, spline->dims, tki_at(pseudo, edge, 0),
                        by_edge(&chunk, work->pseudo, kernels->type));
        chunk.high_digits = 0;
        for (int64_t left = 0; left < spline->num_splines; left += columns, chunk.high_digits++) {
            kernels->spline->spline_basis(&chunk);
            tki_move_matrix(kernels, chunk.edges, columns,
                            by_edge(&chunk, work->basis, kernels->type), tki_at(basis, edge, left));
            store_indices(kernels, &chunk, columns, tki_at(weight_index, edge, left), index_type);
        }
    }
}

void tki_basis_backward_rows(const tki_kernels *kernels, const tki_spline *spline, int64_t edges,
                             tki_matrix pseudo, tki_matrix grad_basis, tki_matrix grad_pseudo,
                             tki_basis_work *work) {
    int64_t columns;
    tki_basis_chunk chunk = empty_chunk(spline, work, &columns);
    for (int64_t edge = 0; edge < edges; edge += chunk.stride) {
        chunk.edges = tki_min(chunk.stride, edges - edge);
        tki_move_matrix(kernels, chunk.edges, spline->dims, tki_at(pseudo, edge, 0),
                        by_edge(&chunk, work->pseudo, kernels->type));
        memset(work->grad_pseudo, 0, spline->dims * chunk.stride * kernels->size);
        chunk.high_digits = 0;
        for (int64_t left = 0; left < spline->num_splines; left += columns, chunk.high_digits++) {
            tki_move_matrix(kernels, chunk.edges, columns, tki_at(grad_basis, edge, left),
                            by_edge(&chunk, work->basis, kernels->type));
            kernels->spline->spline_basis_backward(&chunk);
        }
        tki_move_matrix(kernels, chunk.edges, spline->dims,
                        by_edge(&chunk, work->grad_pseudo, kernels->type),
                        tki_at(grad_pseudo, edge, 0));
    }
}

typedef struct {
    const tki_kernels *kernels;
    const tki_spline *spline;
    int64_t edges, num_tasks;
    tki_matrix pseudo, basis, weight_index, grad_pseudo;
    tk_index_type index_type;
    atomic_bool invalid;
} basis_job;

/* Tasks start on multiples of 64 edges, so that only the last chunk is partial. */
static tki_range edges_of(const basis_job *job, int64_t task) {
    return tki_part_in_units(job->edges, 64, job->num_tasks, task);
}

static int plan_tasks(tki_team *team, basis_job *job, double nanoseconds_per_edge) {
    int threads = tki_threads_for(team, (double)job->edges * nanoseconds_per_edge);
    job->num_tasks = tki_tasks_for(threads, tki_ceil_div(job->edges, 256));
    return (int)tki_min(threads, job->num_tasks);
}

/* What rounding may add to a value in an open dimension: max(1e-6, 4 eps). */
static double tolerance_of(tk_dtype type) {
    return type == TK_BF16 ? 0x1p-5 : type == TK_F16 ? 0x1p-8 : 1e-6;
}

static void check_edges(void *argument, int64_t task, tki_arena scratch) {
    basis_job *job = argument;
    const tki_kernels *kernels = job->kernels;
    const double largest = kernels->type == TK_F32 ? FLT_MAX : DBL_MAX;
    const double tolerance = tolerance_of(job->pseudo.type);
    const int64_t dims = job->spline->dims, step = 2 * CHUNK_ELEMENTS / dims & -64;
    _Alignas(TKI_CACHE_LINE) char buffer[2 * CHUNK_ELEMENTS * 8];
    (void)scratch;
    const tki_range edges = edges_of(job, task);
    for (int64_t edge = edges.first; edge < edges.end; edge += step) {
        int64_t count = tki_min(step, edges.end - edge);
        tki_rows rows =
            tki_stage(kernels, dims, count, tki_transposed(tki_at(job->pseudo, edge, 0)), buffer);
        for (int dim = 0; dim < dims; dim++) {
            bool open = job->spline->open[dim];
            if (!kernels->spline->all_within(
                    count, (char *)rows.data + dim * rows.stride * kernels->size,
                    open ? -tolerance : -largest, open ? 1 + tolerance : largest))
                atomic_store(&job->invalid, true);
        }
    }
}

bool tki_pseudo_is_valid(tki_team *team, const tki_spline *spline, const tk_view *pseudo) {
    if (spline->dims == 0) return true;
    basis_job job = {tki_kernels_for(tki_is_f64(pseudo)), spline, pseudo->shape[0],
                     .pseudo = tki_matrix_of(pseudo)};
    int threads = plan_tasks(team, &job, TKI_TIME.checked_pseudo * spline->dims);
    tki_run_pass(team, tki_without_scratch(threads), job.num_tasks, check_edges, &job);
    return !atomic_load(&job.invalid);
}

static void forward_task(void *argument, int64_t task, tki_arena scratch) {
    const basis_job *job = argument;
    const tki_range edges = edges_of(job, task);
    const int64_t edge = edges.first;
    tki_basis_rows(job->kernels, job->spline, tki_length(edges), tki_at(job->pseudo, edge, 0),
                   tki_at(job->basis, edge, 0), tki_at(job->weight_index, edge, 0), job->index_type,
                   tki_take(&scratch, 1, sizeof(tki_basis_work)));
}

static void backward_task(void *argument, int64_t task, tki_arena scratch) {
    const basis_job *job = argument;
    const tki_range edges = edges_of(job, task);
    const int64_t edge = edges.first;
    tki_basis_backward_rows(job->kernels, job->spline, tki_length(edges),
                            tki_at(job->pseudo, edge, 0), tki_at(job->basis, edge, 0),
                            tki_at(job->grad_pseudo, edge, 0),
                            tki_take(&scratch, 1, sizeof(tki_basis_work)));
}

static tk_status run(tki_team *team, basis_job *job, tki_spline spline, const tk_view *pseudo,
                     tki_task *task) {
    if (!tki_pseudo_is_valid(team, &spline, pseudo)) return TK_ERR_ARGUMENT;
    job->spline = &spline;
    job->edges = pseudo->shape[0];
    job->pseudo = tki_matrix_of(pseudo);
    int threads = plan_tasks(team, job, TKI_TIME.basis_value * (double)spline.num_splines);
    tki_workers workers;
    if (!tki_acquire_workers(&workers, threads, sizeof(tki_basis_work))) return TK_ERR_MEMORY;
    tki_run_pass(team, workers, job->num_tasks, task, job);
    tki_release_workers(workers);
    return TK_OK;
}

tk_status tk_private_spline_basis(tk_context *ctx, const tk_spline_arguments *spline,
                                  const tk_view *pseudo, const tk_view *basis,
                                  const tk_view *weight_index, tk_index_type index_type) {
    TKI_TEAM(team, ctx);
    basis_job job = {tki_kernels_for(tki_is_f64(pseudo) || tki_is_f64(basis)),
                     .basis = tki_matrix_of(basis), .weight_index = tki_matrix_of(weight_index),
                     .index_type = index_type};
    return run(team, &job, tki_spline_of(spline), pseudo, forward_task);
}

tk_status tk_private_spline_basis_backward(tk_context *ctx, const tk_spline_arguments *spline,
                                           const tk_view *grad_basis, const tk_view *pseudo,
                                           bool forward_was_f64, const tk_view *grad_pseudo) {
    TKI_TEAM(team, ctx);
    /* On a knot the two precisions can pick different cells, and so different columns. */
    tki_spline located = tki_spline_of(spline);
    located.float32_cells = !forward_was_f64;
    bool f64 = tki_is_f64(grad_basis) || tki_is_f64(pseudo) || tki_is_f64(grad_pseudo);
    basis_job job = {tki_kernels_for(f64), .basis = tki_matrix_of(grad_basis),
                     .grad_pseudo = tki_matrix_of(grad_pseudo)};
    return run(team, &job, located, pseudo, backward_task);
}
