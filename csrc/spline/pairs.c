/* Lists a batch's pairs, and takes their products. */
#include "pairs.h"

#include "../packed/float_panels.h"

enum {
    /* A batch gives each weight about this many terms, if that fits the memory allowed: as much as
     * the weights take, or BATCH_BYTES. */
    TERMS_PER_WEIGHT = 512,
    BATCH_BYTES = 24 << 20,
    MIN_BATCH_TERMS = 1 << 13,
    MAX_BATCH_TERMS = 1 << 16,
    MAX_SPLINES = 1024,
    FEW_WEIGHT_ELEMENTS = 1 << 18,
    /* A task's part of a product. Its slab of the weight stays in L2 while its rows pass. */
    SLICE_ROWS = 384,
    SLAB_DEPTH = 256,
    SLAB_ROW_BYTES = 1024,
    EDGES_PER_TASK = 32,
    TASKS_PER_THREAD = 3,
};

bool tki_suits_pairs(tki_team *team, const tk_spline_graph *graph, const tk_view *weight) {
    const int64_t in = weight->shape[1], out = weight->shape[2];
    if (graph->num_edges == 0 || graph->spline.num_splines > MAX_SPLINES) return false;
    if (graph->aggregation != TK_AGGR_MAX && tki_has_hubs(team, graph, &graph->by_target))
        return false;
    /* Only the weights that are used get read, and none is copied whole. */
    if (weight->shape[0] > graph->num_edges * graph->spline.num_splines &&
        weight->shape[0] * in * out > FEW_WEIGHT_ELEMENTS)
        return true;
    if (graph->aggregation == TK_AGGR_MAX) return in * out >= 56 * 56;
    return tki_min(in, out) >= 64 && in * out >= 256 * 256;
}

/* Narrower where the threads would lack tasks. A slab's width changes no bits. */
static int64_t slab_columns(const tki_pairs *p) {
    const int64_t tile = p->kernels->gemm->tile_columns, widest = SLAB_ROW_BYTES / p->kernels->size;
    const int64_t slices = tki_max(p->graph->spline.num_weights,
                                   p->batch_edges * p->graph->spline.num_splines / SLICE_ROWS);
    const int64_t slabs = tki_ceil_div(TASKS_PER_THREAD * p->workers.threads, slices);
    if (slabs == 1) return tki_round_up(widest, tile);

    return tki_round_up(tki_clamp(tki_min(p->in_channels, p->out_channels) / slabs, 1, widest),
                        tile);
}

/* An odd number of vectors a row spreads the rows over the cache's sets. */
static tki_rows take_spread_rows(tki_arena *arena, const tki_kernels *kernels, int64_t rows,
                                 int64_t columns) {
    const int64_t width = tki_padded(kernels, columns);
    return tki_take_rows(arena, kernels, rows, width < 128 ? width : width | kernels->lanes);
}

typedef struct {
    tki_rows x;
    char *panels;
} buffers;

static buffers take_buffers(tki_arena *arena, const tki_pairs *p) {
    buffers taken = {
        take_spread_rows(arena, p->kernels, SLICE_ROWS, tki_min(p->in_channels, SLAB_DEPTH))};
    taken.panels = tki_take(arena, SLAB_DEPTH * slab_columns(p), p->kernels->size);
    return taken;
}

static void take_batch(tki_arena *arena, tki_pairs *p) {
    const tki_spline *spline = &p->graph->spline;
    const tk_dtype type = p->graph->basis_type;
    const int64_t edges = p->batch_edges, terms = edges * spline->num_splines;
    const int64_t groups = tki_min(terms, spline->num_weights);
    p->reader = tki_take_edge_reader(arena, p->graph, edges);
    p->batch = tki_take_batch(arena, edges, spline->num_splines, spline->num_weights, type);
    p->terms = tki_take_terms(arena, groups, terms, terms, true, type);
    p->slices = tki_take(arena, groups + terms / SLICE_ROWS, sizeof *p->slices);
    p->targets = tki_take(arena, edges, sizeof(int32_t));
    p->pair_sources = tki_take(arena, terms, sizeof(int32_t));
    p->pair_of = tki_take(arena, terms, sizeof(int32_t));
    p->edge_lengths = tki_take(arena, EDGES_PER_TASK, sizeof(uint16_t));
    p->grad_basis = tki_take(arena, terms, p->kernels->size);
    p->products = take_spread_rows(arena, p->kernels, terms + 1, p->out_channels);
    tki_arena overlaid = *arena;
    p->pulled = take_spread_rows(&overlaid, p->kernels, p->backward ? terms : 0, p->in_channels);
    p->messages = tki_take_rows(arena, p->kernels, edges, p->out_channels);
    arena->used = tki_max(arena->used, overlaid.used);
}

bool tki_pairs_plan(tki_pairs *p, tki_team *team, const tki_kernels *kernels,
                    const tk_spline_graph *graph, const tk_conv_views *inputs, bool backward,
                    int64_t *total) {
    const int64_t *shape = inputs->weight->shape, splines = graph->spline.num_splines;
    *p = (tki_pairs){kernels,
                     graph,
                     tki_edge_order_of(team, graph, &graph->by_source),
                     inputs->weight,
                     tki_matrix_of(inputs->x_source),
                     shape[1],
                     shape[2],
                     .backward = backward};
    if (!p->order) return false;
    const int64_t elements = tki_max(BATCH_BYTES / kernels->size, shape[0] * shape[1] * shape[2]);
    const int64_t terms =
        tki_min(tki_clamp(shape[0] * TERMS_PER_WEIGHT, MIN_BATCH_TERMS, MAX_BATCH_TERMS),
                elements / (shape[1] + shape[2]));
    p->batches = tki_ceil_div(graph->num_edges, tki_max(terms / splines, 1));
    p->batch_edges = tki_ceil_div(graph->num_edges, p->batches);
    const double products = (double)(p->batch_edges * splines) * (double)(shape[1] * shape[2]);
    p->workers.threads = tki_threads_for(team, tki_product_nanoseconds(kernels, products));

    tki_arena sizing = {0};
    take_buffers(&sizing, p);
    p->workers = tki_reserve_workers(total, p->workers.threads, sizing.used);
    sizing = (tki_arena){0};
    take_batch(&sizing, p);
    p->buffers_at = tki_reserve(total, 1, sizing.used);
    return true;
}

void tki_pairs_place(tki_pairs *p, char *scratch) {
    tki_place_workers(&p->workers, scratch);
    take_batch(&(tki_arena){scratch + p->buffers_at}, p);
    for (int i = 0; i < EDGES_PER_TASK; i++) p->edge_lengths[i] = (uint16_t)p->batch.splines;
}

/* An owner is the first edge that has its source. A term that is left out gets a row of zeros. */
void tki_list_pairs(tki_pairs *p, int64_t batch, bool skips_zeros) {
    const int64_t first = batch * p->batch_edges;
    const int64_t edges = tki_min(p->batch_edges, p->graph->num_edges - first);
    const int32_t *sources = p->reader.owners;
    const tki_terms *t = &p->terms;
    tki_read_edges(p->graph, &p->graph->by_source, p->order->edges, first, edges, &p->reader,
                   &p->batch);
    for (int32_t edge = 0, owner = 0; edge < edges; edge++) {
        owner = sources[edge] == sources[owner] ? owner : edge;
        p->batch.owners[edge] = (uint16_t)owner;
        p->targets[edge] = p->batch.sources[edge];
        p->batch.sources[edge] = edge;
    }
    tki_list_terms(&p->batch, skips_zeros, &p->terms);
    for (int64_t at = 0; skips_zeros && at < edges * p->batch.splines; at++)
        p->pair_of[at] = (int32_t)t->num_rows;
    tki_clear_rows(p->kernels, 1, tki_rows_from(p->kernels, p->products, t->num_rows, 0));

    int32_t row = 0, term = 0;
    p->num_slices = 0;
    for (const tki_group *group = t->groups; group < t->groups + t->num_groups; group++)
        for (int32_t left = group->rows, rows; left > 0; left -= rows) {
            rows = (int32_t)tki_ceil_div(left, tki_ceil_div(left, SLICE_ROWS));
            p->slices[p->num_slices++] = (tki_pair_slice){group->weight, rows, row, term};
            for (const int32_t end = row + rows; row < end; row++) {
                p->pair_sources[row] = sources[t->owners[row]];
                for (int32_t i = t->lengths[row]; i > 0; i--)
                    p->pair_of[p->batch.positions[term++]] = row;
            }
        }
}

static tki_matrix weight_at(const tki_pairs *p, int64_t index) {
    tki_matrix weight = tki_matrix_of(p->weight);
    weight.data += index * p->weight->strides[0];
    return weight;
}

/* c = a @ b, or c += a @ b, where b is at most a slab. */
static void multiply_slab(const tki_kernels *kernels, tki_product product, tki_matrix b,
                          char *panels, bool adds) {
    const int64_t width = kernels->gemm->tile_columns;
    tki_fill_panels(kernels, product.depth, product.columns, b, width, kernels->type, panels);
    product.b = panels;
    product.b_type = kernels->type;
    product.b_panel_stride = product.depth * width;
    product.b_depth_stride = width;
    product.epilogue = (tki_epilogue){.alpha = 1, .beta = adds};
    kernels->gemm->multiply(&product);
}

static void gather_x(const tki_pairs *p, int64_t first_row, int64_t rows, int64_t left,
                     int64_t columns, tki_rows out) {
    p->kernels->spline->sum_rows(&(tki_row_sums){rows, columns,
                                                 .sources = p->pair_sources + first_row,
                                                 .x = tki_at(p->x, 0, left), .out = out});
}

/* One slice, and one slab of the columns of x @ weight or of products @ transpose(weight). */
static void multiply_slice(const tki_pairs *p, int64_t task, tki_arena scratch, bool pulls) {
    const tki_kernels *kernels = p->kernels;
    const int64_t depth = pulls ? p->out_channels : p->in_channels;
    const int64_t columns = pulls ? p->in_channels : p->out_channels;
    const int64_t slabs = tki_ceil_div(columns, slab_columns(p));
    const int64_t left = task % slabs * slab_columns(p);
    const tki_pair_slice slice = p->slices[task / slabs];
    const tki_matrix weight = weight_at(p, slice.weight);
    const buffers b = take_buffers(&scratch, p);
    tki_product product = {
        .rows = slice.rows,
        .columns = tki_min(slab_columns(p), columns - left),
        .a_depth_stride = 1,
        .c = tki_rows_from(kernels, pulls ? p->pulled : p->products, slice.first_row, left),
    };
    for (int64_t top = 0; top < depth; top += SLAB_DEPTH) {
        const tki_rows a = pulls ? tki_rows_from(kernels, p->products, slice.first_row, top) : b.x;
        product.depth = tki_min(SLAB_DEPTH, depth - top);
        product.a = a.data, product.a_row_stride = a.stride;
        if (!pulls) gather_x(p, slice.first_row, slice.rows, top, product.depth, a);
        multiply_slab(kernels, product, tki_at(pulls ? tki_transposed(weight) : weight, top, left),
                      b.panels, top > 0);
    }
}

static void multiply_task(void *job, int64_t task, tki_arena scratch) {
    multiply_slice(job, task, scratch, false);
}

static void pull_task(void *job, int64_t task, tki_arena scratch) {
    multiply_slice(job, task, scratch, true);
}

void tki_multiply_pairs(tki_pairs *p, tki_team *team) {
    const int64_t slabs = tki_ceil_div(p->out_channels, slab_columns(p));
    tki_run_pass(team, p->workers, p->num_slices * slabs, multiply_task, p);
}

void tki_pull_pairs(tki_pairs *p, tki_team *team) {
    const int64_t slabs = tki_ceil_div(p->in_channels, slab_columns(p));
    tki_run_pass(team, p->workers, p->num_slices * slabs, pull_task, p);
}

static void sum_messages(void *job, int64_t task, tki_arena scratch) {
    const tki_pairs *p = job;
    const int64_t first = task * EDGES_PER_TASK, at = first * p->batch.splines;
    (void)scratch;
    p->kernels->spline->sum_rows(&(tki_row_sums){
        .rows = tki_min(EDGES_PER_TASK, p->batch.edges - first),
        .columns = p->out_channels,
        .lengths = p->edge_lengths,
        .sources = p->pair_of + at,
        .coefficients = p->batch.basis + at * tki_type_size(p->batch.basis_type),
        .coefficient_type = p->batch.basis_type,
        .x = tki_tile_matrix(p->kernels, p->products),
        .out = tki_rows_from(p->kernels, p->messages, first, 0),
    });
}

void tki_sum_messages(tki_pairs *p, tki_team *team) {
    tki_run_pass(team, p->workers, tki_ceil_div(p->batch.edges, EDGES_PER_TASK), sum_messages, p);
}

static void find_grad_basis(void *job, int64_t task, tki_arena scratch) {
    const tki_pairs *p = job;
    const int64_t end = tki_min((task + 1) * EDGES_PER_TASK, p->batch.edges);
    (void)scratch;
    for (int64_t edge = task * EDGES_PER_TASK; edge < end; edge++)
        for (int32_t at = (int32_t)(edge * p->batch.splines); at < (edge + 1) * p->batch.splines;
             at++)
            p->kernels->spline->dot_rows(
                1, p->out_channels, tki_rows_from(p->kernels, p->messages, edge, 0),
                tki_rows_from(p->kernels, p->products, p->pair_of[at], 0), &at, p->grad_basis);
}

void tki_pairs_grad_pseudo(tki_pairs *p, tki_team *team, const tk_view *grad_pseudo) {
    tki_run_pass(team, p->workers, tki_ceil_div(p->batch.edges, EDGES_PER_TASK), find_grad_basis,
                 p);
    tki_store_grad_pseudo(p->graph, &p->reader, p->batch.edges,
                          tki_dense(p->grad_basis, p->kernels->type, p->batch.splines),
                          grad_pseudo);
}

static void sum_product_grads(void *job, int64_t task, tki_arena scratch) {
    const tki_pairs *p = job;
    const int64_t slabs = tki_ceil_div(p->out_channels, slab_columns(p));
    const int64_t left = task % slabs * slab_columns(p);
    const tki_pair_slice s = p->slices[task / slabs];
    const tki_slice slice = {&p->terms, .rows = s.rows, .first_row = s.first_row,
                             .first_term = s.first_term};
    const tki_row_sums sums =
        tki_slice_sums(&slice, tki_at(tki_tile_matrix(p->kernels, p->messages), 0, left),
                       tki_min(slab_columns(p), p->out_channels - left),
                       tki_rows_from(p->kernels, p->products, s.first_row, left));
    (void)scratch;
    p->kernels->spline->sum_rows(&sums);
}

void tki_sum_product_grads(tki_pairs *p, tki_team *team) {
    const int64_t slabs = tki_ceil_div(p->out_channels, slab_columns(p));
    tki_run_pass(team, p->workers, p->num_slices * slabs, sum_product_grads, p);
}

typedef struct {
    const tki_pairs *pairs;
    const tki_weight_sums *sums;
    bool is_first_batch;
    int64_t row_slabs, column_slabs;
} weight_job;

/* The weights that the batch leaves out, before one of its groups or after the last. */
static void clear_gap(void *argument, int64_t group, tki_arena scratch) {
    const weight_job *job = argument;
    const tki_terms *t = &job->pairs->terms;
    (void)scratch;
    tki_weight_sums_clear(job->sums, 0, group ? t->groups[group - 1].weight + 1 : 0,
                          group < t->num_groups ? t->groups[group].weight : job->sums->count);
}

/* A weight's first slice sums a slab of its gradient, over all of its pairs. */
static void sum_weight_slab(void *argument, int64_t task, tki_arena scratch) {
    const weight_job *job = argument;
    const tki_pairs *p = job->pairs;
    const tki_pair_slice *slice = p->slices + task / (job->row_slabs * job->column_slabs);
    const int64_t weight = slice->weight, first = slice->first_row;
    if (slice > p->slices && slice[-1].weight == weight) return;
    while (slice + 1 < p->slices + p->num_slices && slice[1].weight == weight) slice++;
    const int64_t count = slice->first_row + slice->rows - first;
    const int64_t parts = tki_ceil_div(count, SLAB_DEPTH);
    const int64_t top = task / job->column_slabs % job->row_slabs * SLAB_DEPTH;
    const int64_t left = task % job->column_slabs * slab_columns(p);
    const buffers b = take_buffers(&scratch, p);
    tki_product product = {
        .rows = tki_min(SLAB_DEPTH, p->in_channels - top),
        .columns = tki_min(slab_columns(p), p->out_channels - left),
        .a = b.x.data,
        .a_row_stride = 1,
        .a_depth_stride = b.x.stride,
        .c = tki_rows_from(p->kernels, tki_weight_sum_at(job->sums, 0, weight), top, left),
    };
    for (int64_t part = 0; part < parts; part++) {
        const tki_range pairs = tki_part(count, parts, part);
        const int64_t row = first + pairs.first;
        product.depth = tki_length(pairs);
        gather_x(p, row, product.depth, top, product.rows, b.x);
        multiply_slab(p->kernels, product,
                      tki_at(tki_tile_matrix(p->kernels, p->products), row, left), b.panels,
                      part > 0 || !job->is_first_batch);
    }
}

void tki_pairs_grad_weight(tki_pairs *p, tki_team *team, const tki_weight_sums *sums,
                           bool is_first_batch) {
    weight_job job = {p, sums, is_first_batch, tki_ceil_div(p->in_channels, SLAB_DEPTH),
                      tki_ceil_div(p->out_channels, slab_columns(p))};
    if (is_first_batch) tki_run_pass(team, p->workers, p->terms.num_groups + 1, clear_gap, &job);
    tki_run_pass(team, p->workers, p->num_slices * job.row_slabs * job.column_slabs,
                 sum_weight_slab, &job);
}
