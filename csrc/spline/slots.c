/* Fills tiles of slots. */
#include "slots.h"

#include <float.h>

enum { BATCH_TERMS = 2048, TILE_BYTES = 192 << 10, CHECKED_ELEMENTS = 2048 };
enum { PASSES_IN_A_STEP = 2 };

/* A tile holds at least a few strips, and the weights stay in L2 beside it. */
enum { MAX_ROW_BYTES = 8 << 10, MAX_WEIGHT_BYTES = 640 << 10 };

typedef struct {
    const tki_kernels *kernels;
    const tk_view *view;
    int64_t tasks;
    atomic_bool failed;
} finite_job;

static void check_finite(void *argument, int64_t task, tki_arena scratch) {
    finite_job *job = argument;
    const tki_kernels *kernels = job->kernels;
    const double largest = kernels->type == TK_F32 ? FLT_MAX : DBL_MAX;
    const int64_t rows = tki_size_from_end(job->view, 1), columns = tki_size_from_end(job->view, 0);
    const int64_t parts = job->tasks / tki_size_from_end(job->view, 2), part = task % parts;
    const int64_t width = tki_min(columns, CHECKED_ELEMENTS), height = CHECKED_ELEMENTS / width;
    const tki_range own = tki_part(rows, parts, part);
    _Alignas(TKI_CACHE_LINE) char buffer[CHECKED_ELEMENTS * 8];
    tki_matrix matrix = tki_matrix_of(job->view);
    matrix.data += task / parts * tki_stride_from_end(job->view, 2);
    const bool in_place = tki_is_ready(kernels, matrix) && width == columns &&
                          matrix.row_stride == columns * kernels->size;
    (void)scratch;
    for (int64_t top = own.first; top < own.end; top += height)
        for (int64_t left = 0; left < columns; left += width) {
            const int64_t down = tki_min(height, own.end - top),
                          across = tki_min(width, columns - left);
            const tki_matrix part = tki_at(matrix, top, left);
            if (!in_place)
                tki_move_matrix(kernels, down, across, part,
                                tki_dense(buffer, kernels->type, across));
            if (!kernels->spline->all_within(down * across, in_place ? part.data : buffer, -largest,
                                             largest))
                atomic_store(&job->failed, true);
        }
}

/* `view` is a matrix or a stack of them, and is not empty. */
static bool is_finite(tki_team *team, const tki_kernels *kernels, const tk_view *view) {
    const int64_t matrices = tki_size_from_end(view, 2), rows = tki_size_from_end(view, 1);
    const double elements = (double)matrices * (double)rows * (double)tki_size_from_end(view, 0);
    const int threads = tki_threads_for(team, TKI_TIME.finite_check * elements);
    finite_job job = {kernels, view, matrices > 1 ? matrices : tki_tasks_for(threads, rows)};
    tki_run_pass(team, tki_without_scratch(threads), job.tasks, check_finite, &job);
    return !atomic_load(&job.failed);
}

/* The costs are in cycles. They choose the order of the sums, so the CPU's caches are not in them.
 */
bool tki_suits_slots(tki_team *team, const tki_kernels *kernels, const tk_spline_graph *graph,
                     const tki_graph_side *side, int64_t channels, int64_t columns,
                     const tk_view *factor) {
    const double weights = (double)graph->spline.num_weights, terms = graph->num_terms;
    const double width = (double)tki_padded(kernels, columns), depth = (double)channels;
    if (terms == 0 || channels == 0 || columns == 0 ||
        weights * depth * kernels->size > MAX_ROW_BYTES ||
        weights * depth * width * kernels->size > MAX_WEIGHT_BYTES)
        return false;
    const double slots = (double)side->nodes * weights, rows = slots < terms ? slots : terms;
    const double vectors = depth / kernels->lanes, product = vectors * width / 2;
    const double with_slots = slots * (product + vectors) + terms * (3 + 1.5 * vectors);
    const double sorted = rows * (1.1 * product + 8) + terms * (5 + vectors);
    return with_slots <= sorted && !tki_has_hubs(team, graph, side) &&
           is_finite(team, kernels, factor);
}

static tki_slot_terms take_terms(tki_arena *arena, int64_t count, tk_dtype type) {
    tki_slot_terms terms = {.coefficient_type = type};
    terms.sources = tki_take(arena, count, sizeof(int32_t));
    terms.slots = tki_take(arena, count, sizeof(uint32_t));
    terms.coefficients = tki_take(arena, count, tki_type_size(type));
    return terms;
}

static tki_slot_terms terms_between(tki_slot_terms terms, int64_t first, int64_t end) {
    terms.count = end - first;
    terms.sources += first;
    terms.slots += first;
    terms.coefficients += first * tki_type_size(terms.coefficient_type);
    return terms;
}

tki_slot_work tki_take_slot_work(tki_arena *arena, const tki_slots *s) {
    const tki_spline *spline = &s->graph->spline;
    tki_slot_work work = {.tile.stride = spline->num_weights * s->x.shape[1]};
    /* With one more vector, so that any part of a row is padded. */
    work.tile.data =
        tki_take(arena, s->tile_rows * work.tile.stride + s->kernels->lanes, s->kernels->size);
    if (s->kept) return work;
    work.reader = tki_take_edge_reader(arena, s->graph, s->batch_edges);
    work.batch = tki_take_batch(arena, s->batch_edges, spline->num_splines, spline->num_weights,
                                s->graph->basis_type);
    work.terms = take_terms(arena, s->batch_edges * spline->num_splines, s->graph->basis_type);
    return work;
}

static inline bool has_zero(const float *values, int64_t count) {
    int found = 0;
    for (int64_t i = 0; i < count; i++) found |= values[i] == 0;
    return found;
}

/* Off the knots no basis is 0, so an edge's terms move together, as vectors. */
static inline void copy_edge_terms(int64_t splines, int32_t source, uint32_t first_slot,
                                   const int32_t *restrict weights, int32_t *restrict sources,
                                   uint32_t *restrict slots) {
    for (int64_t s = 0; s < splines; s++)
        sources[s] = source, slots[s] = first_slot + (uint32_t)weights[s];
}

/* Each term is written, and then kept or not: whether its basis is 0 can be a coin toss. */
static inline __attribute__((always_inline)) void flatten(const tki_batch batch,
                                                          const int32_t *owners, int64_t splines,
                                                          bool f64, tki_slot_terms *terms) {
    const tki_slot_terms t = *terms;
    int64_t count = batch.edges * splines;
    if (!f64 && !has_zero((const float *)batch.basis, count)) {
        for (int64_t edge = 0, at = 0; edge < batch.edges; edge++, at += splines)
            copy_edge_terms(splines, batch.sources[edge],
                            (uint32_t)owners[edge] * (uint32_t)batch.num_weights,
                            batch.weight_index + at, t.sources + at, t.slots + at);
        memcpy(t.coefficients, batch.basis, count * sizeof(float));
        terms->count = count;
        return;
    }
    count = 0;
    for (int64_t edge = 0, at = 0; edge < batch.edges; edge++) {
        const uint32_t first_slot = (uint32_t)owners[edge] * (uint32_t)batch.num_weights;
        const int32_t source = batch.sources[edge];
        for (int64_t s = 0; s < splines; s++, at++) {
            t.sources[count] = source;
            t.slots[count] = first_slot + (uint32_t)batch.weight_index[at];
            count += tki_copy_coefficient(f64, batch.basis, at, t.coefficients, count);
        }
    }
    terms->count = count;
}

/* Lists one batch of the edges from `first` to `end` in work->terms. */
static void list_terms(const tki_slots *s, int64_t first, int64_t end, tki_slot_work *work) {
    tki_read_edges(s->graph, s->side, s->order->edges, first, tki_min(s->batch_edges, end - first),
                   &work->reader, &work->batch);
    const int32_t *owners = work->reader.owners;
    const int64_t splines = work->batch.splines;
    if (work->batch.basis_type == TK_F64)
        flatten(work->batch, owners, splines, true, &work->terms);
    else if (splines == 4)
        flatten(work->batch, owners, 4, false, &work->terms);
    else if (splines == 8)
        flatten(work->batch, owners, 8, false, &work->terms);
    else
        flatten(work->batch, owners, splines, false, &work->terms);
}

static void add_terms(const tki_slots *s, int64_t first, int64_t rows, tki_slot_work *work,
                      void (*kernel)(const tki_slot_sums *), tki_slot_sums sums) {
    sums.num_weights = (uint32_t)s->graph->spline.num_weights;
    sums.first_slot = (uint32_t)first * sums.num_weights;
    sums.source_scales = s->source_scales;
    if (s->kept) {
        const int64_t *starts = s->kept->starts;
        sums.terms = terms_between(s->kept->terms, starts[first], starts[first + rows]);
        kernel(&sums);
        return;
    }
    const int64_t end = s->order->starts[first + rows];
    for (int64_t at = s->order->starts[first]; at < end; at += s->batch_edges) {
        list_terms(s, at, end, work);
        sums.terms = work->terms;
        kernel(&sums);
    }
}

void tki_fill_slots(const tki_slots *s, int64_t first, int64_t rows, tki_slot_work *work) {
    const tki_kernels *kernels = s->kernels;
    const tki_rows x = tki_rows_of(kernels, tki_matrix_of(&s->x));
    memset(work->tile.data, 0, (rows * work->tile.stride + kernels->lanes) * kernels->size);
    add_terms(s, first, rows, work, kernels->spline->add_to_slots,
              (tki_slot_sums){.channels = s->x.shape[1], .x = x, .out = work->tile});
}

void tki_sum_from_slots(const tki_slots *s, int64_t first, int64_t rows, tki_rows x,
                        int64_t channels, tki_slot_work *work, tki_rows out) {
    add_terms(s, first, rows, work, s->kernels->spline->add_from_slots,
              (tki_slot_sums){.channels = channels, .x = x, .out = out});
}

/* The terms are listed twice: to count each owner's, and then to copy them to their place. */
typedef struct {
    const tki_slots *slots;
    int64_t *counts;
    tki_flat_terms *flat;
} keep_job;

static void keep_band(void *argument, int64_t band, tki_arena scratch) {
    const keep_job *job = argument;
    const tki_slots *s = job->slots;
    const int64_t top = band * s->side->band_nodes;
    const int64_t end = tki_band_start(s->side, s->order, band + 1);
    const uint32_t weights = (uint32_t)s->graph->spline.num_weights;
    tki_slot_work work = tki_take_slot_work(&scratch, s);
    const tki_slot_terms *listed = &work.terms;
    int64_t place = job->flat ? job->flat->starts[top] : 0;
    for (int64_t at = s->order->starts[top]; at < end; at += s->batch_edges) {
        list_terms(s, at, end, &work);
        for (int64_t i = 0; !job->flat && i < listed->count; i++)
            job->counts[top + (listed->slots[i] - (uint32_t)top * weights) / weights]++;
        if (!job->flat) continue;
        const tki_slot_terms to = terms_between(job->flat->terms, place, place + listed->count);
        memcpy(to.sources, listed->sources, to.count * sizeof *to.sources);
        memcpy(to.slots, listed->slots, to.count * sizeof *to.slots);
        memcpy(to.coefficients, listed->coefficients,
               to.count * tki_type_size(to.coefficient_type));
        place += to.count;
    }
}

static tki_slot_terms take_flat_terms(tki_arena *arena, const tki_slots *s, int64_t count) {
    tki_take(arena, 1, (int64_t)sizeof(tki_flat_terms) + (s->side->nodes + 1) * 8);
    return take_terms(arena, count, s->graph->basis_type);
}

static const tki_flat_terms *keep_terms(tki_team *team, const tki_slots *s) {
    const int64_t nodes = s->side->nodes;
    const int threads = tki_threads_for(team, TKI_TIME.listed_edge * (double)s->graph->num_edges);
    tki_arena sizing = {0};
    tki_take_slot_work(&sizing, s);
    keep_job job = {s};
    int64_t total = 0, count = 0;
    tki_workers workers = tki_reserve_workers(&total, threads, sizing.used);
    const int64_t counts_at = tki_reserve(&total, nodes, sizeof(int64_t));
    if (!(workers.scratch = tki_scratch_acquire(total))) return NULL;
    job.counts = memset(workers.scratch + counts_at, 0, nodes * sizeof(int64_t));
    tki_run_pass(team, workers, s->side->bands, keep_band, &job);

    for (int64_t node = 0; node < nodes; node++) count += job.counts[node];
    sizing = (tki_arena){0};
    take_flat_terms(&sizing, s, count);
    tki_flat_terms *flat = job.flat = (void *)tki_allocate(sizing.used);
    if (flat) {
        flat->terms = take_flat_terms(&(tki_arena){(char *)flat}, s, count);
        flat->starts[0] = 0;
        for (int64_t node = 0; node < nodes; node++)
            flat->starts[node + 1] = flat->starts[node] + job.counts[node];
        tki_run_pass(team, workers, s->side->bands, keep_band, &job);
    }
    tki_release_workers(workers);
    return flat ? tki_keep_part(s->side, TKI_FLAT_TERMS, flat, sizing.used) : NULL;
}

static void plan_tiles(tki_slots *s, const tk_view *x, int64_t *total) {
    const tki_kernels *kernels = s->kernels;
    const int64_t nodes = x->shape[0], channels = x->shape[1], band = s->side->band_nodes;
    const int64_t fitting = TILE_BYTES / (s->graph->spline.num_weights * channels * kernels->size);
    const int64_t tiles = tki_ceil_div(band, fitting);
    s->tile_rows = tki_round_up(tki_ceil_div(band, tiles), kernels->gemm->tile_rows);
    s->given = s->x = *x;
    if (x->type == kernels->type) return;
    tki_view_of(&s->x, tki_dense(NULL, kernels->type, channels), nodes, channels);
    s->x_at = tki_reserve(total, nodes, channels * kernels->size);
}

bool tki_slots_plan(tki_slots *s, tki_team *team, const tki_kernels *kernels,
                    const tk_spline_graph *graph, const tki_graph_side *side, const tk_view *x,
                    const void *source_scales, int64_t *total) {
    *s = (tki_slots){kernels, graph, side, tki_edge_order_of(team, graph, side),
                     .source_scales = source_scales};
    if (!s->order) return false;
    s->batch_edges = tki_max(BATCH_TERMS / graph->spline.num_splines, 1);
    if (x) plan_tiles(s, x, total);
    /* Kept terms give the same bits. They pay once a graph outlasts a training step, or at once if
     * most are 0, as on a grid. */
    const tki_flat_terms *kept = tki_part_of(side, TKI_FLAT_TERMS);
    const bool mostly_zero =
        2 * graph->num_terms <= (double)graph->num_edges * (double)graph->spline.num_splines;
    if (!kept && !mostly_zero &&
        atomic_fetch_add(&((tki_graph_side *)side)->slot_passes, 1) < PASSES_IN_A_STEP)
        return true;
    s->kept = kept ? kept : keep_terms(team, s); /* with no memory for them, it does without */
    return true;
}

void tki_slots_place(tki_slots *s, tki_team *team, char *scratch) {
    if (s->given.type == s->kernels->type) return;
    s->x.data = scratch + s->x_at;
    tki_convert(team, &s->given, &s->x);
}

double tki_slot_nanoseconds(const tki_slots *s, int64_t columns) {
    const double channels = (double)s->x.shape[1];
    const double slots = (double)s->side->nodes * (double)s->graph->spline.num_weights;
    return s->graph->num_terms * (TKI_TIME.slot_term + TKI_TIME.slot_channel * channels) +
           tki_product_nanoseconds(s->kernels,
                                   slots * channels * (double)tki_padded(s->kernels, columns));
}
