/* Builds a graph: checks and copies its edges, sorts them both ways, and lists their terms. */
#include <stdatomic.h>

#include "graph.h"

/* Bounds a worker's memory, however many edges a block's nodes have. */
enum { BATCH_TERMS = 1 << 16 };

enum { DEGREE_CLASSES = 24 };

tki_edge_reader tki_take_edge_reader(tki_arena *arena, const tk_spline_graph *graph,
                                     int64_t edges) {
    tki_edge_reader reader = {.pseudo = graph->pseudo};
    reader.basis_work = tki_take(arena, 1, sizeof(tki_basis_work));
    reader.pseudo.data = tki_take(arena, edges, graph->pseudo.row_stride);
    reader.edges = tki_take(arena, edges, sizeof(int64_t));
    reader.targets = tki_take(arena, edges, sizeof(int32_t));
    return reader;
}

void tki_read_edges(const tk_spline_graph *graph, const int64_t *order, int64_t first,
                    int64_t count, const int32_t *ends, const tki_edge_reader *reader,
                    tki_batch *batch) {
    const int64_t row_bytes = graph->pseudo.row_stride, splines = graph->spline.num_splines;
    batch->edges = count;
    for (int64_t i = 0; i < count; i++) {
        int64_t edge = reader->edges[i] = order ? order[first + i] : first + i;
        batch->sources[i] = ends[edge];
        reader->targets[i] = graph->targets[edge];
        memcpy(reader->pseudo.data + i * row_bytes, graph->pseudo.data + edge * row_bytes,
               row_bytes);
    }
    tki_basis_rows(tki_kernels_for(graph->basis_type == TK_F64), &graph->spline, count,
                   reader->pseudo, tki_dense(batch->basis, graph->basis_type, splines),
                   tki_dense(batch->weight_index, TK_F32, splines), TK_I32, reader->basis_work);
}

static bool copy_nodes(int64_t edges, const void *from, tk_index_type type, int64_t nodes,
                       int32_t *to) {
    bool valid = true;
    for (int64_t edge = 0; edge < edges; edge++) {
        int64_t node = tki_index_at(from, type, edge);
        valid &= (uint64_t)node < (uint64_t)nodes;
        to[edge] = (int32_t)node;
    }
    return valid;
}

typedef struct {
    tk_spline_graph *graph;
    tki_graph_side *sides[2];
    int64_t *counts[2]; /* for each node */
    int64_t batch_edges;
    char *workers;
    int64_t worker_bytes;
    _Atomic int64_t kept_bytes;
} build_job;

/* Turns the degrees of a block's nodes into the places where their edges start, from `first` on.
 * Nodes go in order of degree, so that the loops over their terms run the same length many times
 * in a row, and the CPU predicts where each ends. */
static int64_t place_nodes(int64_t nodes, int64_t *degrees, int64_t first) {
    int64_t starts[DEGREE_CLASSES] = {0};
    for (int64_t node = 0; node < nodes; node++)
        starts[tki_min(degrees[node], DEGREE_CLASSES - 1)] += degrees[node];
    for (int i = 0; i < DEGREE_CLASSES; i++) {
        first += starts[i];
        starts[i] = first - starts[i];
    }
    for (int64_t node = 0; node < nodes; node++) {
        int64_t degree = degrees[node], *start = &starts[tki_min(degree, DEGREE_CLASSES - 1)];
        degrees[node] = *start;
        *start += degree;
    }
    return first;
}

/* A counting sort, which keeps each node's edges in their order. */
static void sort_side(void *argument, int64_t task, int worker) {
    const build_job *job = argument;
    tk_spline_graph *graph = job->graph;
    const tki_graph_side side = *job->sides[task];
    const int64_t edges = graph->num_edges;
    int64_t *next = job->counts[task];
    (void)worker;
    memset(next, 0, side.nodes * sizeof *next);
    for (int64_t edge = 0; edge < edges; edge++) next[side.owners[edge]]++;
    for (int64_t node = 0; job->sides[task] == &graph->by_target && node < side.nodes; node++) {
        double inverse = next[node] ? 1.0 / (double)next[node] : 0;
        graph->inverse_degrees_f32[node] = (float)(graph->inverse_degrees_f64[node] = inverse);
    }
    side.block_starts[0] = 0;
    for (int64_t block = 0; block < side.blocks; block++)
        side.block_starts[block + 1] =
            place_nodes(tki_block_rows(&side, block), next + block * side.block_nodes,
                        side.block_starts[block]);
    for (int64_t edge = 0; edge < edges; edge++) side.edges[next[side.owners[edge]]++] = edge;
}

typedef struct {
    tki_edge_reader reader;
    tki_batch batch;
    tki_terms terms;
} buffers;

static tki_terms take_most_terms(tki_arena *arena, const tk_spline_graph *graph, int64_t edges) {
    const int64_t terms = edges * graph->spline.num_splines;
    return tki_take_terms(arena, tki_min(terms, graph->spline.num_weights), terms, terms, true,
                          graph->basis_type);
}

static buffers take_buffers(tki_arena *arena, const build_job *job) {
    const tk_spline_graph *graph = job->graph;
    buffers taken = {tki_take_edge_reader(arena, graph, job->batch_edges)};
    taken.batch = tki_take_batch(arena, job->batch_edges, graph->spline.num_splines,
                                 graph->spline.num_weights, graph->basis_type);
    taken.terms = take_most_terms(arena, graph, job->batch_edges);
    return taken;
}

/* Takes just the room that a list needs from the graph's memory, and copies it there. */
static tki_terms keep_terms(build_job *job, const tki_terms *t) {
    tki_arena arena = {0};
    tki_take_terms(&arena, t->num_groups, t->num_rows, t->num_terms, true, t->coefficient_type);
    arena = (tki_arena){job->graph->term_memory + atomic_fetch_add(&job->kept_bytes, arena.used)};
    tki_terms kept =
        tki_take_terms(&arena, t->num_groups, t->num_rows, t->num_terms, true, t->coefficient_type);
    memcpy(kept.groups, t->groups, t->num_groups * sizeof *t->groups);
    memcpy(kept.owners, t->owners, t->num_rows * sizeof *t->owners);
    memcpy(kept.lengths, t->lengths, t->num_rows * sizeof *t->lengths);
    memcpy(kept.sources, t->sources, t->num_terms * sizeof *t->sources);
    memcpy(kept.coefficients, t->coefficients, t->num_terms * tki_type_size(t->coefficient_type));
    return kept;
}

static void list_block_terms(void *argument, int64_t task, int worker) {
    build_job *job = argument;
    const bool second = task >= job->sides[0]->blocks;
    const tki_graph_side *side = job->sides[second];
    const int64_t block = second ? task - job->sides[0]->blocks : task;
    const int64_t end = side->block_starts[block + 1], top = block * side->block_nodes;
    buffers b = take_buffers(&(tki_arena){job->workers + worker * job->worker_bytes}, job);
    tki_terms *list = side->lists + side->list_starts[block];
    for (int64_t first = side->block_starts[block]; first < end; first += job->batch_edges) {
        tki_read_edges(job->graph, side->edges, first, tki_min(job->batch_edges, end - first),
                       side->others, &b.reader, &b.batch);
        for (int64_t i = 0; i < b.batch.edges; i++)
            b.batch.owners[i] = (uint16_t)(side->owners[b.reader.edges[i]] - top);
        tki_list_terms(&b.batch, &b.terms);
        *list++ = keep_terms(job, &b.terms);
    }
}

/* Numbers a side's lists, and reserves the most that they can need. Terms whose basis is 0 are
 * dropped and the rest are packed, so the end of that room is often never touched. */
static void plan_lists(const build_job *job, tki_graph_side *side, tki_arena *sizing) {
    side->list_starts[0] = 0;
    for (int64_t block = 0; block < side->blocks; block++) {
        int64_t left = side->block_starts[block + 1] - side->block_starts[block];
        side->list_starts[block + 1] =
            side->list_starts[block] + tki_ceil_div(left, job->batch_edges);
        for (; left > 0; left -= job->batch_edges)
            take_most_terms(sizing, job->graph, tki_min(left, job->batch_edges));
    }
}

static tk_status list_terms(tki_team *team, build_job *job, int threads) {
    tki_arena arena = {0};
    for (int i = 0; i < 2; i++) {
        plan_lists(job, job->sides[i], &arena);
        tki_take(&arena, job->sides[i]->list_starts[job->sides[i]->blocks], sizeof(tki_terms));
    }
    arena = (tki_arena){job->graph->term_memory = tki_allocate(arena.used)};
    if (!arena.memory) return TK_ERR_MEMORY;
    for (int i = 0; i < 2; i++)
        job->sides[i]->lists =
            tki_take(&arena, job->sides[i]->list_starts[job->sides[i]->blocks], sizeof(tki_terms));
    atomic_store(&job->kept_bytes, arena.used);
    tki_parallel_for(team, threads, job->sides[0]->blocks + job->sides[1]->blocks, list_block_terms,
                     job);
    for (int i = 0; i < 2; i++) {
        tki_graph_side *side = job->sides[i];
        side->edges = NULL;
        for (int64_t list = 0; list < side->list_starts[side->blocks]; list++) {
            side->num_terms += side->lists[list].num_terms;
            side->num_rows += side->lists[list].num_rows;
        }
    }
    return TK_OK;
}

static tk_status sort_edges(tki_team *team, tk_spline_graph *graph) {
    const int64_t edges = graph->num_edges, splines = graph->spline.num_splines;
    const bool lists_terms = graph->aggregation != TK_AGGR_MAX;
    build_job job = {graph, {&graph->by_target, &graph->by_source}};
    job.batch_edges = tki_clamp(BATCH_TERMS / splines, 1, edges);
    int threads = tki_threads_for(team, (double)edges * (10 + 15 * (double)splines));
    tki_arena sizing = {0};
    if (lists_terms) take_buffers(&sizing, &job);
    job.worker_bytes = sizing.used;

    int64_t total = 0, counts_at[2], edges_at[2];
    tki_reserve(&total, threads, job.worker_bytes);
    for (int i = 0; i < 2; i++) {
        counts_at[i] = tki_reserve(&total, job.sides[i]->nodes, sizeof(int64_t));
        edges_at[i] = tki_reserve(&total, lists_terms ? edges : 0, sizeof(int64_t));
    }
    job.workers = tki_scratch_acquire(total);
    if (!job.workers) return TK_ERR_MEMORY;
    for (int i = 0; i < 2; i++) {
        job.counts[i] = (int64_t *)(job.workers + counts_at[i]);
        if (lists_terms) job.sides[i]->edges = (int64_t *)(job.workers + edges_at[i]);
    }
    tki_parallel_for(team, threads, 2, sort_side, &job);
    tk_status status = lists_terms ? list_terms(team, &job, threads) : TK_OK;
    tki_scratch_release(job.workers);
    return status;
}

/* Larger blocks make longer groups; smaller ones make enough tasks of a small graph. */
static tki_graph_side empty_side(int64_t nodes) {
    int64_t block_nodes = nodes < 4096 ? 64 : nodes < 32768 ? 128 : 256;
    return (tki_graph_side){nodes, block_nodes, tki_ceil_div(nodes, block_nodes)};
}

static void take_side(tki_arena *arena, const tk_spline_graph *graph, tki_graph_side *side) {
    const bool is_max = graph->aggregation == TK_AGGR_MAX;
    side->block_starts = tki_take(arena, side->blocks + 1, sizeof(int64_t));
    side->edges = tki_take(arena, is_max ? graph->num_edges : 0, sizeof(int64_t));
    side->list_starts = tki_take(arena, side->blocks + 1, sizeof(int64_t));
}

/* The graph itself comes first in its memory. */
static int64_t lay_out_graph(tk_spline_graph *graph, char *memory) {
    tki_arena arena = {memory};
    tki_take(&arena, 1, sizeof *graph);
    graph->sources = tki_take(&arena, graph->num_edges, sizeof(int32_t));
    graph->targets = tki_take(&arena, graph->num_edges, sizeof(int32_t));
    graph->pseudo.data = tki_take(&arena, graph->num_edges, graph->pseudo.row_stride);
    graph->inverse_degrees_f32 = tki_take(&arena, graph->by_target.nodes, sizeof(float));
    graph->inverse_degrees_f64 = tki_take(&arena, graph->by_target.nodes, sizeof(double));
    take_side(&arena, graph, &graph->by_target);
    take_side(&arena, graph, &graph->by_source);
    graph->by_target.owners = graph->by_source.others = graph->targets;
    graph->by_source.owners = graph->by_target.others = graph->sources;
    return arena.used;
}

/* The copies are what is checked, so the caller's arrays cannot change under the graph. */
static tk_status fill_graph(tki_team *team, tk_spline_graph *graph, const void *sources,
                            const void *targets, tk_index_type index_type, const tk_view *pseudo) {
    const int64_t edges = graph->num_edges;
    tk_view copy;
    tki_view_of(&copy, graph->pseudo, edges, graph->spline.dims);
    tki_convert(team, pseudo, &copy);
    if (!copy_nodes(edges, sources, index_type, graph->by_source.nodes, graph->sources) ||
        !copy_nodes(edges, targets, index_type, graph->by_target.nodes, graph->targets))
        return TK_ERR_BOUNDS;
    if (!tki_pseudo_is_valid(team, &graph->spline, &copy)) return TK_ERR_ARGUMENT;
    return sort_edges(team, graph);
}

tk_status tk_private_spline_graph(tk_context *ctx, int64_t num_sources, int64_t num_targets,
                                  const void *sources, const void *targets,
                                  tk_index_type index_type, const tk_view *pseudo,
                                  const tk_spline_arguments *spline, tk_aggregation aggregation,
                                  tk_spline_graph **result) {
    TKI_TEAM(team, ctx);
    tk_spline_graph plan = {
        .spline = tki_spline_of(spline),
        .aggregation = aggregation,
        .num_edges = pseudo->shape[0],
        .pseudo = tki_dense(NULL, pseudo->type, spline->dims),
        .basis_type = tki_is_f64(pseudo) ? TK_F64 : TK_F32,
        .by_target = empty_side(num_targets),
        .by_source = empty_side(num_sources),
    };
    plan.spline.closes_last_cell = true;
    char *memory = tki_allocate(lay_out_graph(&plan, NULL));
    if (!memory) return TK_ERR_MEMORY;
    lay_out_graph(&plan, memory);
    tk_spline_graph *graph = memcpy(memory, &plan, sizeof plan);
    tk_status status = fill_graph(team, graph, sources, targets, index_type, pseudo);
    if (status == TK_OK)
        *result = graph;
    else
        tk_spline_graph_destroy(graph);
    return status;
}

void tk_private_spline_graph_edges(const tk_spline_graph *graph, int32_t *sources, int32_t *targets,
                                   void *pseudo) {
    memcpy(sources, graph->sources, graph->num_edges * sizeof *sources);
    memcpy(targets, graph->targets, graph->num_edges * sizeof *targets);
    memcpy(pseudo, graph->pseudo.data, graph->num_edges * graph->pseudo.row_stride);
}

void tk_spline_graph_destroy(tk_spline_graph *graph) {
    if (!graph) return;
    tki_free(graph->term_memory);
    tki_free(graph);
}
