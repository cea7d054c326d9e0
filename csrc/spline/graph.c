/* Makes a graph: checks and copies its edges. */
#include "graph.h"

#include <math.h>

enum { SAMPLED_EDGES = 251, EDGES_PER_TASK = 1 << 12, NODES_PER_TASK = 1 << 11 };

/* On a knot, one of a dimension's splines is 0. The sample is scattered by a multiplicative hash,
 * since an even step could keep time with a grid. */
static double estimate_terms(const tk_spline_graph *graph) {
    const tki_spline *spline = &graph->spline;
    const int64_t edges = graph->num_edges, samples = tki_min(edges / 64 + 1, SAMPLED_EDGES);
    double terms = 0, pseudo[TKI_MAX_SPLINE_DIMS];
    if (edges == 0 || spline->dims == 0) return (double)edges;
    for (int64_t i = 0; i < samples; i++) {
        const uint64_t edge = ((uint64_t)i * 0x9e3779b97f4a7c15u >> 16) % (uint64_t)edges;
        tki_move_matrix(tki_kernels_for(true), 1, spline->dims,
                        tki_at(graph->pseudo, (int64_t)edge, 0), tki_dense(pseudo, TK_F64, 0));
        double splines = 1;
        for (int dim = 0; dim < spline->dims; dim++) {
            const int span = spline->size[dim] - (spline->open[dim] ? spline->degree : 0);
            const float place = (float)((pseudo[dim] - floor(pseudo[dim])) * span);
            splines *= spline->degree + (place != floorf(place));
        }
        terms += splines;
    }
    return terms / (double)samples * (double)edges;
}

/* The caller's edges, on their way into a graph or being compared with it. */
typedef struct {
    const tk_spline_graph *graph;
    const void *sources, *targets;
    tk_index_type index_type;
    tki_matrix pseudo;
    atomic_bool failed;
} edges_job;

static bool run_edges(tki_team *team, edges_job *job, tki_task *task) {
    const int64_t edges = job->graph->num_edges;
    tki_run_pass(team,
                 tki_without_scratch(tki_threads_for(team, TKI_TIME.graph_edge * (double)edges)),
                 tki_ceil_div(edges, EDGES_PER_TASK), task, job);
    return !atomic_load(&job->failed);
}

/* In 32-bit halves, which every CPU's vectors can compare. */
static bool copy_nodes(int64_t first, int64_t end, const void *from, tk_index_type type,
                       int64_t nodes, int32_t *to) {
    uint32_t invalid = 0;
    for (int64_t edge = first; edge < end; edge++) {
        const uint64_t node = tki_index_at(from, type, edge);
        invalid |= (uint32_t)(node >> 32) | ((uint32_t)node >= (uint32_t)nodes);
        to[edge] = (int32_t)node;
    }
    return !invalid;
}

static void copy_edges(void *argument, int64_t task, tki_arena scratch) {
    edges_job *job = argument;
    const tk_spline_graph *g = job->graph;
    const int64_t first = task * EDGES_PER_TASK;
    const int64_t end = tki_min(first + EDGES_PER_TASK, g->num_edges);
    (void)scratch;
    if (!copy_nodes(first, end, job->sources, job->index_type, g->by_source.nodes, g->sources) ||
        !copy_nodes(first, end, job->targets, job->index_type, g->by_target.nodes, g->targets))
        atomic_store(&job->failed, true);
}

static bool are_same_nodes(int64_t first, int64_t end, const void *given, tk_index_type type,
                           const int32_t *kept) {
    uint64_t differences = 0;
    for (int64_t edge = first; edge < end; edge++)
        differences |= (uint64_t)tki_index_at(given, type, edge) ^ (uint32_t)kept[edge];
    return !differences;
}

static void compare_edges(void *argument, int64_t task, tki_arena scratch) {
    edges_job *job = argument;
    const tk_spline_graph *g = job->graph;
    const int64_t first = task * EDGES_PER_TASK, row_bytes = g->pseudo.row_stride;
    const int64_t end = tki_min(first + EDGES_PER_TASK, g->num_edges);
    (void)scratch;
    if (atomic_load(&job->failed)) return;
    if ((row_bytes && memcmp(job->pseudo.data + first * row_bytes,
                             g->pseudo.data + first * row_bytes, (end - first) * row_bytes)) ||
        !are_same_nodes(first, end, job->sources, job->index_type, g->sources) ||
        !are_same_nodes(first, end, job->targets, job->index_type, g->targets))
        atomic_store(&job->failed, true);
}

bool tk_private_spline_graph_has_edges(tk_context *ctx, const tk_spline_graph *graph,
                                       const void *sources, const void *targets,
                                       tk_index_type index_type, const void *pseudo) {
    TKI_TEAM(team, ctx);
    edges_job job = {graph, sources, targets, index_type, {(char *)pseudo}};
    return run_edges(team, &job, compare_edges);
}

/* Larger bands make longer groups; smaller ones make enough tasks of a small graph. */
static tki_graph_side empty_side(int64_t nodes) {
    int64_t band_nodes = nodes < 4096 ? 64 : nodes < 32768 ? 128 : 256;
    return (tki_graph_side){nodes, band_nodes, tki_ceil_div(nodes, band_nodes)};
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
    graph->by_target.owners = graph->by_source.others = graph->targets;
    graph->by_source.owners = graph->by_target.others = graph->sources;
    return arena.used;
}

static void invert_degrees(void *job, int64_t task, tki_arena scratch) {
    const tk_spline_graph *graph = job;
    const tki_edge_order *order = tki_part_of(&graph->by_target, TKI_EDGE_ORDER);
    const int64_t end = tki_min((task + 1) * NODES_PER_TASK, graph->by_target.nodes);
    (void)scratch;
    for (int64_t node = task * NODES_PER_TASK; node < end; node++) {
        const int64_t degree = order->starts[node + 1] - order->starts[node];
        const double inverse = (degree > 0) / (double)tki_max(degree, 1);
        graph->inverse_degrees_f32[node] = (float)(graph->inverse_degrees_f64[node] = inverse);
    }
}

/* The copies are what is checked, so the caller's arrays cannot change under the graph. */
static tk_status fill_graph(tki_team *team, tk_spline_graph *graph, edges_job *job,
                            const tk_view *pseudo) {
    tk_view copy;
    tki_view_of(&copy, graph->pseudo, graph->num_edges, graph->spline.dims);
    tki_convert(team, pseudo, &copy);
    if (!run_edges(team, job, copy_edges)) return TK_ERR_BOUNDS;
    if (!tki_pseudo_is_valid(team, &graph->spline, &copy)) return TK_ERR_ARGUMENT;
    graph->num_terms = estimate_terms(graph);
    if (!tki_edge_order_of(team, graph, &graph->by_target)) return TK_ERR_MEMORY;
    const int64_t targets = graph->by_target.nodes;
    const int threads = tki_threads_for(team, TKI_TIME.graph_node * (double)targets);
    tki_run_pass(team, tki_without_scratch(threads), tki_ceil_div(targets, NODES_PER_TASK),
                 invert_degrees, graph);
    return TK_OK;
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
    tk_status status =
        fill_graph(team, graph, &(edges_job){graph, sources, targets, index_type}, pseudo);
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

int64_t tk_private_spline_graph_bytes(const tk_spline_graph *graph) {
    tk_spline_graph *shared = (tk_spline_graph *)graph;
    return tki_allocated_bytes(graph) + atomic_load(&shared->by_target.part_bytes) +
           atomic_load(&shared->by_source.part_bytes);
}

void tk_spline_graph_destroy(tk_spline_graph *graph) {
    if (!graph) return;
    for (tki_side_part part = 0; part < TKI_NUM_PARTS; part++) {
        tki_free(atomic_load(&graph->by_target.parts[part]));
        tki_free(atomic_load(&graph->by_source.parts[part]));
    }
    tki_free(graph);
}
