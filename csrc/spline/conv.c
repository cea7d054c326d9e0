/* Spline convolution. */
#include <math.h>

#include "wide_conv.h"

/* Bounds the length of a chain of sums, and keeps a strip of slots in L1. */
enum { SLOT_DEPTH = 512 };

/* A node's products with all the weights may always be this wide. */
enum { FEW_COLUMNS = 128 };

/* So many for each node of a band can be numbered in 32 bits. */
enum { MAX_SLOTS = 1 << 20 };

/* With fewer for each node, the branch that ends a node's sum costs more than its terms. Sorted
 * terms have no such branch. */
enum { FEW_TERMS = 6 };

/* A few whole strips. */
static int64_t root_rows(const tki_kernels *kernels) { return tki_whole_strips(kernels, 30); }

void tki_finish_plan(tki_conv_finish *f, const tki_kernels *kernels, const tk_view *x,
                     const tk_view *root, bool transposed, const tk_view *out, int64_t *total) {
    f->kernels = kernels;
    f->has_root = root != NULL;
    f->out = tki_matrix_of(out);
    f->columns = out->shape[1];
    f->bias = NULL;
    f->activation = tk_activation_default(TK_IDENTITY);
    if (!root) return;
    f->x = tki_matrix_of(x);
    tki_weights_plan(&f->root, kernels, root, transposed, TKI_STACKED, total);
}

char *tki_take_finish_buffer(tki_arena *arena, const tki_conv_finish *f) {
    bool stages = f->has_root && !tki_is_ready(f->kernels, f->x);
    return tki_take(arena, stages ? f->root.depth : 0, root_rows(f->kernels) * f->kernels->size);
}

void tki_finish_band(const tki_conv_finish *f, int64_t first, int64_t rows, tki_rows sums,
                      char *buffer) {
    const tki_kernels *kernels = f->kernels;
    for (int64_t top = 0; top < rows; top += root_rows(kernels)) {
        const int64_t count = tki_min(root_rows(kernels), rows - top);
        const tki_matrix part = tki_at(tki_tile_matrix(kernels, sums), top, 0);
        const tki_rows c = {part.data, sums.stride};
        const tki_epilogue epilogue = {1, 1, f->bias, f->activation};
        if (f->has_root) {
            tki_rows x =
                tki_stage(kernels, count, f->root.depth, tki_at(f->x, first + top, 0), buffer);
            tki_product product = tki_weights_product(&f->root, 0, count, x, c);
            product.epilogue = epilogue;
            kernels->gemm->multiply(&product);
        } else {
            kernels->gemm->finish(count, sums.stride, (tki_rows){0}, c, &epilogue);
        }
        tki_move_matrix(kernels, count, f->columns, part, tki_at(f->out, first + top, 0));
    }
}

tki_edge_work tki_take_edge_work(tki_arena *arena, const tk_spline_graph *graph,
                                 const tki_messenger *messenger) {
    tki_edge_work edges = {tki_take_edge_reader(arena, graph, messenger->batch_edges)};
    edges.work = tki_take_message_work(arena, messenger);
    return edges;
}

void tki_load_edges(const tk_spline_graph *graph, const tki_messenger *messenger,
                    const int64_t *order, int64_t first, int64_t end, tki_edge_work *edges) {
    tki_read_edges(graph, &graph->by_target, order, first,
                   tki_min(messenger->batch_edges, end - first), &edges->reader,
                   &edges->work.batch);
    tki_sort_messages(&edges->work);
}

void tki_start_maxima(const tki_kernels *kernels, const tk_spline_graph *graph, int64_t top,
                      int64_t rows, tki_rows maxima) {
    static const float lowest = -INFINITY;
    const tki_matrix table = tki_tile_matrix(kernels, maxima);
    tki_move_matrix(kernels, rows, maxima.stride, (tki_matrix){(char *)&lowest, TK_F32}, table);
    for (int64_t row = 0; row < rows; row++)
        if (graph->inverse_degrees_f64[top + row] == 0)
            memset(tki_at(table, row, 0).data, 0, table.row_stride);
}

void tki_band_maxima(const tk_spline_graph *graph, const tki_messenger *messenger, tki_matrix x,
                      int64_t band, tki_edge_work *edges, tki_rows maxima, tki_rows counts) {
    const tki_kernels *kernels = messenger->kernels;
    const tki_graph_side *side = &graph->by_target;
    const tki_edge_order *order = tki_part_of(side, TKI_EDGE_ORDER);
    const int64_t top = band * side->band_nodes, rows = tki_band_rows(side, band);
    if (counts.data) tki_clear_rows(kernels, rows, counts);
    tki_start_maxima(kernels, graph, top, rows, maxima);

    const int64_t end = order->starts[top + rows];
    for (int64_t first = order->starts[top]; first < end; first += messenger->batch_edges) {
        tki_load_edges(graph, messenger, order->edges, first, end, edges);
        tki_compute_messages(messenger, &edges->work, x);
        for (int64_t i = 0; i < edges->work.batch.edges; i++)
            edges->reader.owners[i] -= (int32_t)top;
        kernels->spline->raise_maxima(&(tki_messages){edges->work.batch.edges, maxima.stride,
                                                      edges->reader.owners, edges->work.messages,
                                                      maxima, counts});
    }
}

typedef struct {
    tki_rows sums, tile;
    tki_slot_work slots;
    tki_edge_work edges;
    char *finish;
} buffers;

static buffers take_buffers(tki_arena *arena, const tki_conv_pass *pass) {
    const tki_kernels *kernels = pass->finish.kernels;
    const int64_t rows = pass->side->band_nodes, columns = pass->finish.columns;
    buffers taken = {tki_take_rows(arena, kernels, rows, columns)};
    taken.finish = tki_take_finish_buffer(arena, &pass->finish);
    if (pass->method == TKI_GATHER_FIRST)
        taken.tile = tki_take_rows(arena, kernels, pass->tile_rows, pass->weights.depth);
    if (pass->method != TKI_MAXIMUM && !pass->sorted)
        taken.slots = tki_take_slot_work(arena, &pass->slots);
    if (pass->method == TKI_MAXIMUM)
        taken.edges = tki_take_edge_work(arena, pass->graph, &pass->messenger);
    return taken;
}

/* pass->x now has the product with weight w in the w-th part of its columns. */
static void sum_transformed(const tki_conv_pass *pass, const tki_terms *terms, tki_rows out) {
    const int64_t columns = pass->finish.columns;
    for (tki_slice slice = {terms, INT32_MAX}; tki_next_slice(&slice);) {
        tki_row_sums sums =
            tki_slice_sums(&slice, tki_at(pass->x, 0, slice.weight * columns), columns, out);
        sums.source_scales = pass->source_scales;
        sums.out_rows = terms->owners + slice.first_row;
        pass->finish.kernels->spline->sum_rows(&sums);
    }
}

static void sum_lists(const tki_conv_pass *pass, int64_t band, const buffers *b) {
    const tki_sorted_terms *sorted = pass->sorted;
    for (int64_t list = sorted->list_starts[band]; list < sorted->list_starts[band + 1]; list++)
        if (pass->method == TKI_TRANSFORM_FIRST)
            sum_transformed(pass, &sorted->lists[list], b->sums);
        else
            tki_apply_terms(&sorted->lists[list], pass->x, pass->source_scales, &pass->weights,
                            pass->tile_rows, b->tile, b->sums);
}

static void sum_slots(const tki_conv_pass *pass, int64_t first, int64_t rows, buffers *b) {
    const tki_weights *w = &pass->weights;
    const tki_rows tile = b->slots.tile;
    const int64_t parts = tki_ceil_div(tile.stride, SLOT_DEPTH);
    for (int64_t top = 0; top < rows; top += pass->slots.tile_rows) {
        const int64_t count = tki_min(pass->slots.tile_rows, rows - top);
        tki_fill_slots(&pass->slots, first + top, count, &b->slots);
        for (int64_t part = 0; part < parts; part++) {
            const int64_t left = tki_part_start(tile.stride, parts, part);
            tki_product product =
                tki_weights_product(w, 0, count, tki_rows_from(w->kernels, tile, 0, left),
                                    tki_rows_from(w->kernels, b->sums, top, 0));
            product.depth = tki_part_start(tile.stride, parts, part + 1) - left;
            product.b = w->data + left * w->row_stride * w->kernels->size;
            w->kernels->gemm->multiply(&product);
        }
    }
}

static void run_band(void *job, int64_t band, int worker) {
    const tki_conv_pass *pass = job;
    const tki_kernels *kernels = pass->finish.kernels;
    const int64_t first = band * pass->side->band_nodes, rows = tki_band_rows(pass->side, band);
    buffers b = take_buffers(&(tki_arena){pass->workers + worker * pass->worker_bytes}, pass);
    tki_clear_rows(kernels, rows, b.sums);
    if (pass->method == TKI_MAXIMUM)
        tki_band_maxima(pass->graph, &pass->messenger, pass->x, band, &b.edges, b.sums,
                         (tki_rows){0});
    else if (pass->method == TKI_SLOTS)
        sum_slots(pass, first, rows, &b);
    else if (pass->sorted)
        sum_lists(pass, band, &b);
    else
        tki_sum_from_slots(&pass->slots, first, rows, tki_rows_of(kernels, pass->x),
                           pass->finish.columns, &b.slots, b.sums);
    if (pass->owner_scales)
        tki_scale_rows(kernels, rows, pass->owner_scales + first * kernels->size, b.sums);
    tki_finish_band(&pass->finish, first, rows, b.sums, b.finish);
}

static void plan_transform(tki_conv_pass *pass, tki_team *team, const tk_view *x, int64_t *total) {
    const tki_weights *w = &pass->weights;
    const int64_t nodes = x->shape[0], columns = w->count * w->width;
    tk_view b, out;
    pass->x = tki_dense(NULL, w->kernels->type, columns);
    tki_view_of(&b, pass->x, w->depth, columns);
    tki_view_of(&out, pass->x, nodes, columns);
    tki_gemm_plan(&pass->transform, team, false, x, &b, NULL, NULL,
                  tk_activation_default(TK_IDENTITY), 1, 0, &out);
    pass->untransformed = x->data;
    pass->transformed_at = tki_reserve(total, nodes, pass->x.row_stride);
    pass->transform_at = tki_reserve(total, 1, pass->transform.scratch_bytes);
}

static tki_conv_method choose_method(const tki_conv_pass *pass, tki_team *team,
                                     const tk_conv_views *operands) {
    const tk_spline_graph *graph = pass->graph;
    const int64_t sources = operands->x_source->shape[0], depth = operands->x_source->shape[1];
    const int64_t count = graph->spline.num_weights, columns = pass->finish.columns;
    if (graph->aggregation == TK_AGGR_MAX) return TKI_MAXIMUM;
    /* Transforming first must also not multiply many more rows than the terms would. */
    const bool is_narrower =
        count * columns <= depth || (4 * columns <= depth && count * columns <= FEW_COLUMNS);
    if (is_narrower && sources <= 4 * pass->side->nodes &&
        (double)(count * sources) <= 4 * graph->num_terms)
        return TKI_TRANSFORM_FIRST;
    return tki_suits_slots(team, pass->finish.kernels, graph, pass->side, depth, columns,
                           operands->weight)
               ? TKI_SLOTS
               : TKI_GATHER_FIRST;
}

/* Adds about how long one thread takes over the sums. False if there is no memory. */
static bool plan_sums(tki_conv_pass *pass, tki_team *team, const tk_conv_views *operands,
                      bool backward, int64_t *total, double *nanoseconds) {
    const tki_kernels *kernels = pass->finish.kernels;
    const int64_t depth = operands->x_source->shape[1];
    const int64_t width = tki_padded(kernels, pass->finish.columns);
    const bool transforms = pass->method == TKI_TRANSFORM_FIRST;
    const tki_weight_layout layout = transforms                  ? TKI_SIDE_BY_SIDE
                                     : pass->method == TKI_SLOTS ? TKI_END_TO_END
                                                                 : TKI_STACKED;
    tki_weights_plan(&pass->weights, kernels, operands->weight, backward, layout, total);
    if (transforms) plan_transform(pass, team, operands->x_source, total);
    const bool is_dense = pass->graph->num_terms >= FEW_TERMS * (double)pass->side->nodes;
    if (pass->method == TKI_SLOTS || (transforms && is_dense && pass->weights.count <= MAX_SLOTS &&
                                      !tki_has_hubs(pass->graph, pass->side))) {
        pass->sorted = NULL;
        if (!tki_slots_plan(&pass->slots, team, kernels, pass->graph, pass->side,
                            transforms ? NULL : operands->x_source, pass->source_scales, total))
            return false;
        *nanoseconds += tki_slot_nanoseconds(&pass->slots, width);
        return true;
    }
    if (!(pass->sorted = tki_sorted_terms_of(team, pass->graph, pass->side))) return false;
    pass->tile_rows = tki_rows_to_gather(kernels, depth);
    double products = transforms ? 0 : (double)pass->sorted->num_rows * (double)(depth * width);
    *nanoseconds +=
        (double)pass->sorted->num_terms * (2 + 0.05 * (double)(transforms ? width : depth)) +
        tki_product_nanoseconds(kernels, products);
    return true;
}

bool tki_conv_plan(tki_conv_pass *pass, tki_team *team, const tki_kernels *kernels,
                   const tk_spline_graph *graph, bool backward, const tk_conv_views *operands,
                   const tk_view *out, int64_t *total) {
    const char *means = tki_target_scales(graph, kernels);
    pass->graph = graph;
    pass->side = backward ? &graph->by_source : &graph->by_target;
    pass->x = tki_matrix_of(operands->x_source);
    pass->source_scales = backward ? means : NULL;
    pass->owner_scales = backward ? NULL : means;
    tki_finish_plan(&pass->finish, kernels, operands->x_target, operands->root_weight, backward,
                    out, total);

    double root_depth = pass->finish.has_root ? (double)pass->finish.root.depth : 0;
    double nanoseconds = (double)out->shape[0] * (double)out->shape[1] *
                         (0.2 + tki_product_nanoseconds(kernels, root_depth));
    pass->method = choose_method(pass, team, operands);
    if (pass->method == TKI_MAXIMUM) {
        tki_messenger_plan(&pass->messenger, kernels, operands->weight, graph->spline.num_splines,
                           graph->basis_type, true, false, total);
        nanoseconds += tki_message_nanoseconds(&pass->messenger, graph->num_edges);
    } else if (!plan_sums(pass, team, operands, backward, total, &nanoseconds)) {
        return false;
    }
    pass->threads = (int)tki_min(tki_threads_for(team, nanoseconds), pass->side->bands);
    tki_arena sizing = {0};
    take_buffers(&sizing, pass);
    pass->worker_bytes = sizing.used;
    pass->workers_at = tki_reserve(total, pass->threads, pass->worker_bytes);
    return true;
}

void tki_conv_run(tki_conv_pass *pass, tki_team *team, char *scratch) {
    pass->workers = scratch + pass->workers_at;
    if (pass->finish.has_root) tki_weights_fill(&pass->finish.root, team, scratch);
    if (pass->method == TKI_MAXIMUM)
        tki_messenger_fill(&pass->messenger, team, scratch);
    else
        tki_weights_fill(&pass->weights, team, scratch);
    if (pass->method == TKI_SLOTS) tki_slots_place(&pass->slots, team, scratch);
    if (pass->method == TKI_TRANSFORM_FIRST) {
        pass->x.data = scratch + pass->transformed_at;
        tki_gemm_run(&pass->transform, team,
                     (tki_gemm_data){pass->untransformed, pass->weights.data, pass->x.data},
                     scratch + pass->transform_at);
    }
    tki_parallel_for(team, pass->threads, pass->side->bands, run_band, pass);
}

tk_status tk_private_spline_conv(tk_context *ctx, const tk_spline_graph *graph,
                                 const tk_conv_views *inputs, tk_activation activation,
                                 const tk_view *out) {
    TKI_TEAM(team, ctx);
    const tk_view *all[] = {inputs->x_source, inputs->x_target, inputs->weight, inputs->root_weight,
                            out};
    const tki_kernels *kernels = tki_kernels_for_views(all, sizeof all / sizeof *all);
    const int64_t columns = out->shape[1], width = tki_padded(kernels, columns);
    if (tki_is_empty(out)) return TK_OK;
    const bool is_wide = tki_suits_pairs(graph, inputs->weight);
    union {
        tki_conv_pass pass;
        tki_wide_conv wide;
    } plan;
    int64_t total = 0;
    tki_reserve(&total, width, kernels->size); /* the bias, padded */
    const bool planned =
        is_wide ? tki_wide_conv_plan(&plan.wide, team, kernels, graph, inputs, out, &total)
                : tki_conv_plan(&plan.pass, team, kernels, graph, false, inputs, out, &total);
    char *scratch = planned ? tki_scratch_acquire(total) : NULL;
    if (!scratch) return TK_ERR_MEMORY;
    tki_conv_finish *finish = is_wide ? &plan.wide.finish : &plan.pass.finish;
    if (inputs->bias) {
        finish->bias = memset(scratch, 0, width * kernels->size);
        tki_move_matrix(kernels, 1, columns, tki_matrix_of(inputs->bias),
                       tki_dense(scratch, kernels->type, width));
    }
    finish->activation = activation;
    if (is_wide)
        tki_wide_conv_run(&plan.wide, team, scratch);
    else
        tki_conv_run(&plan.pass, team, scratch);
    tki_scratch_release(scratch);
    return TK_OK;
}
