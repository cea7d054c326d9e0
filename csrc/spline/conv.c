/* Spline convolution. */
#include <math.h>

#include "conv.h"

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

void tki_finish_block(const tki_conv_finish *f, int64_t first, int64_t rows, tki_rows sums,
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
        tki_move_block(kernels, count, f->columns, part, tki_at(f->out, first + top, 0));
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
    tki_read_edges(graph, order, first, tki_min(messenger->batch_edges, end - first),
                   graph->sources, &edges->reader, &edges->work.batch);
    tki_sort_messages(&edges->work);
}

void tki_block_maxima(const tk_spline_graph *graph, const tki_messenger *messenger, tki_matrix x,
                      int64_t block, tki_edge_work *edges, tki_rows maxima, tki_rows counts) {
    static const float lowest = -INFINITY;
    const tki_kernels *kernels = messenger->kernels;
    const tki_graph_side *side = &graph->by_target;
    const int64_t top = block * side->block_nodes, rows = tki_block_rows(side, block);
    const tki_matrix table = tki_tile_matrix(kernels, maxima);
    tki_clear_rows(kernels, rows, counts);
    tki_move_block(kernels, rows, maxima.stride, (tki_matrix){(char *)&lowest, TK_F32}, table);
    for (int64_t row = 0; row < rows; row++)
        if (graph->inverse_degrees_f64[top + row] == 0)
            memset(tki_at(table, row, 0).data, 0, table.row_stride);

    const int64_t end = side->block_starts[block + 1];
    for (int64_t first = side->block_starts[block]; first < end; first += messenger->batch_edges) {
        tki_load_edges(graph, messenger, side->edges, first, end, edges);
        tki_compute_messages(messenger, &edges->work, x);
        for (int64_t i = 0; i < edges->work.batch.edges; i++)
            edges->reader.targets[i] -= (int32_t)top;
        kernels->spline->raise_maxima(&(tki_messages){
            edges->work.batch.edges, maxima.stride, maxima.stride, edges->reader.targets,
            edges->work.messages.data, maxima.data, counts.data});
    }
}

typedef struct {
    tki_rows sums, tile, counts;
    tki_edge_work edges;
    char *finish;
} buffers;

static buffers take_buffers(tki_arena *arena, const tki_conv_pass *pass) {
    const tki_kernels *kernels = pass->finish.kernels;
    const int64_t rows = pass->side->block_nodes, columns = pass->finish.columns;
    buffers taken = {tki_take_rows(arena, kernels, rows, columns)};
    taken.finish = tki_take_finish_buffer(arena, &pass->finish);
    if (pass->method == TKI_GATHER_FIRST)
        taken.tile = tki_take_rows(arena, kernels, pass->tile_rows, pass->weights.depth);
    if (pass->method == TKI_MAXIMUM) {
        taken.counts = tki_take_rows(arena, kernels, rows, columns);
        taken.edges = tki_take_edge_work(arena, pass->graph, &pass->messenger);
    }
    return taken;
}

/* pass->x now has the product with weight w in the w-th block of its columns. */
static void sum_transformed(const tki_conv_pass *pass, const tki_terms *terms, tki_rows out) {
    for (tki_slice slice = {terms, INT32_MAX}; tki_next_slice(&slice);) {
        tki_row_sums sums =
            tki_slice_sums(&slice, tki_at(pass->x, 0, slice.weight * out.stride), out.stride, out);
        sums.source_scales = pass->source_scales;
        sums.out_rows = terms->owners + slice.first_row;
        pass->finish.kernels->spline->sum_rows(&sums);
    }
}

static void sum_block(const tki_conv_pass *pass, int64_t block, const buffers *b) {
    const tki_graph_side *side = pass->side;
    for (int64_t list = side->list_starts[block]; list < side->list_starts[block + 1]; list++)
        if (pass->method == TKI_TRANSFORM_FIRST)
            sum_transformed(pass, &side->lists[list], b->sums);
        else
            tki_apply_terms(&side->lists[list], pass->x, pass->source_scales, &pass->weights,
                            pass->tile_rows, b->tile, b->sums);
}

static void run_block(void *job, int64_t block, int worker) {
    const tki_conv_pass *pass = job;
    const tki_kernels *kernels = pass->finish.kernels;
    const int64_t first = block * pass->side->block_nodes, rows = tki_block_rows(pass->side, block);
    buffers b = take_buffers(&(tki_arena){pass->workers + worker * pass->worker_bytes}, pass);
    tki_clear_rows(kernels, rows, b.sums);
    if (pass->method == TKI_MAXIMUM)
        tki_block_maxima(pass->graph, &pass->messenger, pass->x, block, &b.edges, b.sums, b.counts);
    else
        sum_block(pass, block, &b);
    if (pass->owner_scales)
        kernels->spline->sum_rows(&(tki_row_sums){
            rows, b.sums.stride, .source_scales = pass->owner_scales + first * kernels->size,
            .x = tki_tile_matrix(kernels, b.sums), .out = b.sums});
    tki_finish_block(&pass->finish, first, rows, b.sums, b.finish);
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

/* Returns about how long one thread takes over the sums. */
static double plan_sums(tki_conv_pass *pass, tki_team *team, const tk_conv_views *operands,
                        bool backward, int64_t *total) {
    const tki_kernels *kernels = pass->finish.kernels;
    const tki_graph_side *side = pass->side;
    const int64_t count = operands->weight->shape[0], depth = operands->x_source->shape[1];
    const int64_t width = tki_padded(kernels, pass->finish.columns);
    /* Transforming first must also not multiply many more rows than the terms would. */
    const bool transforms = count * pass->finish.columns <= depth &&
                            count * operands->x_source->shape[0] <= 4 * side->num_rows;
    pass->method = transforms ? TKI_TRANSFORM_FIRST : TKI_GATHER_FIRST;
    pass->tile_rows = tki_rows_to_gather(kernels, depth);
    tki_weights_plan(&pass->weights, kernels, operands->weight, backward,
                     transforms ? TKI_SIDE_BY_SIDE : TKI_STACKED, total);
    if (transforms) plan_transform(pass, team, operands->x_source, total);
    double products = transforms ? 0 : (double)side->num_rows * (double)depth * (double)width;
    return (double)side->num_terms * (2 + 0.05 * (double)(transforms ? width : depth)) +
           tki_product_nanoseconds(kernels, products);
}

void tki_conv_plan(tki_conv_pass *pass, tki_team *team, const tki_kernels *kernels,
                   const tk_spline_graph *graph, bool backward, const tk_conv_views *operands,
                   const tk_view *out, int64_t *total) {
    const char *means =
        graph->aggregation == TK_AGGR_MEAN ? tki_inverse_degrees(graph, kernels) : NULL;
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
    if (graph->aggregation == TK_AGGR_MAX) {
        pass->method = TKI_MAXIMUM;
        tki_messenger_plan(&pass->messenger, kernels, operands->weight, graph->spline.num_splines,
                           graph->basis_type, true, false, total);
        nanoseconds += tki_message_nanoseconds(&pass->messenger, graph->num_edges);
    } else {
        nanoseconds += plan_sums(pass, team, operands, backward, total);
    }
    pass->threads = (int)tki_min(tki_threads_for(team, nanoseconds), pass->side->blocks);
    tki_arena sizing = {0};
    take_buffers(&sizing, pass);
    pass->worker_bytes = sizing.used;
    pass->workers_at = tki_reserve(total, pass->threads, pass->worker_bytes);
}

void tki_conv_run(tki_conv_pass *pass, tki_team *team, char *scratch) {
    pass->workers = scratch + pass->workers_at;
    if (pass->finish.has_root) tki_weights_fill(&pass->finish.root, team, scratch);
    if (pass->method == TKI_MAXIMUM)
        tki_messenger_fill(&pass->messenger, team, scratch);
    else
        tki_weights_fill(&pass->weights, team, scratch);
    if (pass->method == TKI_TRANSFORM_FIRST) {
        pass->x.data = scratch + pass->transformed_at;
        tki_gemm_run(&pass->transform, team,
                     (tki_gemm_data){pass->untransformed, pass->weights.data, pass->x.data},
                     scratch + pass->transform_at);
    }
    tki_parallel_for(team, pass->threads, pass->side->blocks, run_block, pass);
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
    tki_conv_pass pass;
    int64_t total = 0;
    tki_reserve(&total, width, kernels->size); /* the bias, padded */
    tki_conv_plan(&pass, team, kernels, graph, false, inputs, out, &total);
    char *scratch = tki_scratch_acquire(total);
    if (!scratch) return TK_ERR_MEMORY;
    if (inputs->bias) {
        pass.finish.bias = memset(scratch, 0, width * kernels->size);
        tki_move_block(kernels, 1, columns, tki_matrix_of(inputs->bias),
                       tki_dense(scratch, kernels->type, width));
    }
    pass.finish.activation = activation;
    tki_conv_run(&pass, team, scratch);
    tki_scratch_release(scratch);
    return TK_OK;
}
