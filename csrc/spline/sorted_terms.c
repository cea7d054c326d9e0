/* Lists and sorts the terms of one side of a graph. */
#include "sorted_terms.h"

/* Bounds a worker's memory, however many edges a band's nodes have. */
enum { BATCH_TERMS = 1 << 16 };

enum { DEGREE_CLASSES = 24 };

typedef struct {
    const tk_spline_graph *graph;
    const tki_graph_side *side;
    const tki_edge_order *order;
    tki_sorted_terms *sorted;
    int64_t batch_edges;
    _Atomic int64_t kept_bytes;
} sort_job;

typedef struct {
    tki_edge_reader reader;
    tki_batch batch;
    tki_terms terms;
    int32_t *nodes;
} buffers;

static tki_terms take_most_terms(tki_arena *arena, const sort_job *job, int64_t edges) {
    const tki_spline *spline = &job->graph->spline;
    const int64_t terms = edges * spline->num_splines;
    return tki_take_terms(arena, tki_min(terms, spline->num_weights), terms, terms, true,
                          job->graph->basis_type);
}

static buffers take_buffers(tki_arena *arena, const sort_job *job) {
    const tk_spline_graph *graph = job->graph;
    buffers taken = {tki_take_edge_reader(arena, graph, job->batch_edges)};
    taken.batch = tki_take_batch(arena, job->batch_edges, graph->spline.num_splines,
                                 graph->spline.num_weights, graph->basis_type);
    taken.terms = take_most_terms(arena, job, job->batch_edges);
    taken.nodes = tki_take(arena, job->side->band_nodes, sizeof(int32_t));
    return taken;
}

/* Takes just the room that a list needs from the part's memory, and copies it there. */
static tki_terms keep_terms(sort_job *job, const tki_terms *t) {
    tki_arena arena = {0};
    tki_take_terms(&arena, t->num_groups, t->num_rows, t->num_terms, true, t->coefficient_type);
    arena = (tki_arena){(char *)job->sorted + atomic_fetch_add(&job->kept_bytes, arena.used)};
    tki_terms kept =
        tki_take_terms(&arena, t->num_groups, t->num_rows, t->num_terms, true, t->coefficient_type);
    memcpy(kept.groups, t->groups, t->num_groups * sizeof *t->groups);
    memcpy(kept.owners, t->owners, t->num_rows * sizeof *t->owners);
    memcpy(kept.lengths, t->lengths, t->num_rows * sizeof *t->lengths);
    memcpy(kept.sources, t->sources, t->num_terms * sizeof *t->sources);
    memcpy(kept.coefficients, t->coefficients, t->num_terms * tki_type_size(t->coefficient_type));
    return kept;
}

/* With nodes in order of degree, the loops over their terms run the same length many times in a
 * row, and the CPU predicts where each ends. */
static void order_by_degree(int64_t count, const int64_t *starts, int32_t *nodes) {
    int32_t next[DEGREE_CLASSES + 1] = {0};
    for (int32_t node = 0; node < count; node++)
        next[1 + tki_min(starts[node + 1] - starts[node], DEGREE_CLASSES - 1)]++;
    for (int i = 1; i < DEGREE_CLASSES; i++) next[i] += next[i - 1];
    for (int32_t node = 0; node < count; node++)
        nodes[next[tki_min(starts[node + 1] - starts[node], DEGREE_CLASSES - 1)]++] = node;
}

static tki_terms list_batch(sort_job *job, buffers *b, int64_t edges) {
    tki_read_edges(job->graph, job->side, b->reader.edges, 0, edges, &b->reader, &b->batch);
    tki_list_terms(&b->batch, true, &b->terms);
    return keep_terms(job, &b->terms);
}

static void list_band(void *argument, int64_t band, tki_arena scratch) {
    sort_job *job = argument;
    const int64_t rows = tki_band_rows(job->side, band), *order = job->order->edges;
    const int64_t *starts = job->order->starts + band * job->side->band_nodes;
    buffers b = take_buffers(&scratch, job);
    tki_terms *list = job->sorted->lists + job->sorted->list_starts[band];
    int64_t edges = 0;
    order_by_degree(rows, starts, b.nodes);
    for (int64_t i = 0; i < rows; i++) {
        const int32_t node = b.nodes[i];
        for (int64_t at = starts[node], end = starts[node + 1]; at < end; at++) {
            b.reader.edges[edges] = order ? order[at] : at;
            b.batch.owners[edges++] = (uint16_t)node;
            if (edges == job->batch_edges) *list++ = list_batch(job, &b, edges), edges = 0;
        }
    }
    if (edges > 0) *list = list_batch(job, &b, edges);
}

static int64_t band_edges(const sort_job *job, int64_t band) {
    return tki_band_start(job->side, job->order, band + 1) -
           tki_band_start(job->side, job->order, band);
}

static void take_index(tki_arena *arena, int64_t bands, int64_t lists, tki_sorted_terms *sorted) {
    tki_take(arena, 1, sizeof *sorted);
    sorted->list_starts = tki_take(arena, bands + 1, sizeof(int64_t));
    sorted->lists = tki_take(arena, lists, sizeof(tki_terms));
}

/* Numbers the lists, and reserves the most that they can need. Terms whose basis is 0 are dropped
 * and the rest are packed, so the end of that room is often never touched. */
static bool allocate_lists(sort_job *job) {
    const int64_t bands = job->side->bands;
    tki_sorted_terms sorted = {0};
    tki_arena arena = {0};
    int64_t lists = 0;
    for (int64_t band = 0; band < bands; band++)
        for (int64_t left = band_edges(job, band); left > 0; left -= job->batch_edges, lists++)
            take_most_terms(&arena, job, tki_min(left, job->batch_edges));
    take_index(&arena, bands, lists, &sorted);
    arena = (tki_arena){tki_allocate(arena.used)};
    if (!arena.memory) return false;
    take_index(&arena, bands, lists, &sorted);
    atomic_store(&job->kept_bytes, arena.used);
    sorted.list_starts[0] = 0;
    for (int64_t band = 0; band < bands; band++)
        sorted.list_starts[band + 1] =
            sorted.list_starts[band] + tki_ceil_div(band_edges(job, band), job->batch_edges);
    job->sorted = memcpy(arena.memory, &sorted, sizeof sorted);
    return true;
}

const tki_sorted_terms *tki_sorted_terms_of(tki_team *team, const tk_spline_graph *graph,
                                            const tki_graph_side *side) {
    const tki_sorted_terms *kept = tki_part_of(side, TKI_SORTED_TERMS);
    if (kept) return kept;
    const int64_t edges = graph->num_edges, splines = graph->spline.num_splines;
    sort_job job = {graph, side, tki_edge_order_of(team, graph, side)};
    job.batch_edges = tki_clamp(BATCH_TERMS / splines, 1, edges);
    if (!job.order || !allocate_lists(&job)) return NULL;

    const int threads = tki_threads_for(
        team, (double)edges * (TKI_TIME.listed_edge + TKI_TIME.sorted_term * (double)splines));
    tki_arena sizing = {0};
    take_buffers(&sizing, &job);
    tki_workers workers;
    if (!tki_acquire_workers(&workers, threads, sizing.used)) {
        tki_free(job.sorted);
        return NULL;
    }
    tki_run_pass(team, workers, side->bands, list_band, &job);
    tki_release_workers(workers);
    tki_sorted_terms *sorted = job.sorted;
    for (int64_t list = 0; list < sorted->list_starts[side->bands]; list++) {
        sorted->num_terms += sorted->lists[list].num_terms;
        sorted->num_rows += sorted->lists[list].num_rows;
    }
    return tki_keep_part(side, TKI_SORTED_TERMS, sorted, atomic_load(&job.kept_bytes));
}
