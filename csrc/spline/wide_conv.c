/* Aggregates the messages of wide layers, and sends their gradients back. */
#include "wide_conv.h"

enum { MIN_TASK_ROWS = 4, MIN_TASK_COLUMNS = 16 };

static bool is_max(const tki_wide_conv *c) { return c->pairs.graph->aggregation == TK_AGGR_MAX; }

typedef void row_step(const tki_wide_conv *conv, int64_t top, int64_t rows);

typedef struct {
    const tki_wide_conv *conv;
    row_step *step;
    int64_t rows, tasks;
} rows_job;

static void run_rows(void *argument, int64_t task, tki_arena scratch) {
    const rows_job *job = argument;
    const tki_range rows = tki_part(job->rows, job->tasks, task);
    (void)scratch;
    job->step(job->conv, rows.first, tki_length(rows));
}

static void for_rows(const tki_wide_conv *c, tki_team *team, int64_t rows, row_step *step) {
    const int64_t tasks =
        tki_tasks_for(c->pairs.workers.threads, tki_ceil_div(rows, MIN_TASK_ROWS));
    tki_run_pass(team, c->pairs.workers, tasks, run_rows, &(rows_job){c, step, rows, tasks});
}

static tki_rows rows_from(const tki_wide_conv *c, tki_rows table, int64_t top) {
    return tki_rows_from(c->pairs.kernels, table, top, 0);
}

/* Rows go into a table in their order, so tasks split the columns. */
typedef struct {
    const tki_kernels *kernels;
    void (*kernel)(const tki_messages *);
    tki_messages all;
    int64_t task_columns;
} collect_job;

static void collect_columns(void *argument, int64_t task, tki_arena scratch) {
    const collect_job *job = argument;
    const int64_t left = task * job->task_columns;
    tki_messages part = job->all;
    (void)scratch;
    part.columns = tki_min(job->task_columns, part.columns - left);
    part.messages = tki_rows_from(job->kernels, part.messages, 0, left);
    part.totals = tki_rows_from(job->kernels, part.totals, 0, left);
    if (part.shares.data) part.shares = tki_rows_from(job->kernels, part.shares, 0, left);
    job->kernel(&part);
}

static void collect(const tki_pairs *p, tki_team *team, void (*kernel)(const tki_messages *),
                    tki_messages all) {
    const int64_t columns =
        tki_round_up(tki_ceil_div(all.columns, p->workers.threads), MIN_TASK_COLUMNS);
    tki_run_pass(team, p->workers, tki_ceil_div(all.columns, columns), collect_columns,
                 &(collect_job){p->kernels, kernel, all, columns});
}

static void clear_totals(const tki_wide_conv *c, int64_t top, int64_t rows) {
    const tki_pairs *p = &c->pairs;
    const tki_rows totals = rows_from(c, c->totals, top);
    if (is_max(c))
        tki_start_maxima(p->kernels, p->graph, top, rows, totals);
    else
        tki_clear_rows(p->kernels, rows, totals);
    if (c->shares.data) tki_clear_rows(p->kernels, rows, rows_from(c, c->shares, top));
}

static void find_messages(tki_pairs *p, tki_team *team, int64_t batch, bool skips_zeros) {
    tki_list_pairs(p, batch, skips_zeros);
    tki_multiply_pairs(p, team);
    tki_sum_messages(p, team);
}

static void aggregate(tki_wide_conv *c, tki_team *team) {
    tki_pairs *p = &c->pairs;
    const tki_spline_kernels *kernels = p->kernels->spline;
    for_rows(c, team, p->graph->by_target.nodes, clear_totals);
    for (int64_t batch = 0; batch < p->batches; batch++) {
        find_messages(p, team, batch, !is_max(c));
        collect(p, team, is_max(c) ? kernels->raise_maxima : kernels->add_messages,
                (tki_messages){p->batch.edges, p->out_channels, p->targets, p->messages, c->totals,
                               c->shares});
    }
}

static void take_means(const tki_wide_conv *c, int64_t top, int64_t rows) {
    const tki_kernels *kernels = c->pairs.kernels;
    tki_scale_rows(kernels, rows, tki_target_scales(c->pairs.graph, kernels) + top * kernels->size,
                   rows_from(c, c->totals, top));
}

static tki_rows result_table(const tki_wide_conv *c) { return c->wants_x ? c->grad_x : c->totals; }

static void store_rows(const tki_wide_conv *c, int64_t top, int64_t rows) {
    tki_finish_band(&c->finish, top, rows, rows_from(c, result_table(c), top), NULL);
}

static void plan_result(tki_wide_conv *c, tki_team *team, const tk_view *x, const tk_view *root,
                        bool transposed, const tk_view *out, int64_t *total) {
    const tki_kernels *kernels = c->pairs.kernels;
    tki_finish_plan(&c->finish, kernels, NULL, NULL, false, out, total);
    if (!(c->has_root = root != NULL)) return;
    const tki_matrix matrix = tki_matrix_of(root);
    tk_view b, table;
    tki_view_of(&b, transposed ? tki_transposed(matrix) : matrix, x->shape[1], out->shape[1]);
    tki_view_of(&table, tki_tile_matrix(kernels, result_table(c)), out->shape[0], out->shape[1]);
    tki_gemm_plan(&c->root, team, false, x, &b, NULL, NULL, tk_activation_default(TK_IDENTITY), 1,
                  1, &table);
    c->root_data = (tki_gemm_data){x->data, root->data};
    c->root_at = tki_reserve(total, 1, c->root.scratch_bytes);
}

static void store_result(tki_wide_conv *c, tki_team *team, int64_t rows, char *scratch) {
    if (c->has_root) {
        c->root_data.c = result_table(c).data;
        tki_gemm_run(&c->root, team, c->root_data, scratch + c->root_at);
    }
    for_rows(c, team, rows, store_rows);
}

static void take_tables(tki_arena *arena, tki_wide_conv *c) {
    const tki_pairs *p = &c->pairs;
    const int64_t targets = p->graph->by_target.nodes, sources = p->graph->by_source.nodes;
    c->totals = c->shares = c->grad_x = (tki_rows){0};
    if (is_max(c) || !p->backward)
        c->totals = tki_take_rows(arena, p->kernels, targets, p->out_channels);
    if (is_max(c) && p->backward)
        c->shares = tki_take_rows(arena, p->kernels, targets, p->out_channels);
    if (c->wants_x) c->grad_x = tki_take_rows(arena, p->kernels, sources, p->in_channels);
}

static void plan_tables(tki_wide_conv *c, int64_t *total) {
    tki_arena sizing = {0};
    take_tables(&sizing, c);
    c->tables_at = tki_reserve(total, 1, sizing.used);
}

static void place(tki_wide_conv *c, char *scratch) {
    tki_pairs_place(&c->pairs, scratch);
    take_tables(&(tki_arena){scratch + c->tables_at}, c);
}

bool tki_wide_conv_plan(tki_wide_conv *c, tki_team *team, const tki_kernels *kernels,
                        const tk_spline_graph *graph, const tk_conv_views *inputs,
                        const tk_view *out, int64_t *total) {
    if (!tki_pairs_plan(&c->pairs, team, kernels, graph, inputs, false, total)) return false;
    c->wants_x = false;
    plan_tables(c, total);
    plan_result(c, team, inputs->x_target, inputs->root_weight, false, out, total);
    return true;
}

void tki_wide_conv_run(tki_wide_conv *c, tki_team *team, char *scratch) {
    const tk_spline_graph *graph = c->pairs.graph;
    place(c, scratch);
    aggregate(c, team);
    if (graph->aggregation == TK_AGGR_MEAN) for_rows(c, team, graph->by_target.nodes, take_means);
    store_result(c, team, graph->by_target.nodes, scratch);
}

bool tki_wide_grads_plan(tki_wide_conv *c, tki_team *team, const tki_kernels *kernels,
                         const tk_spline_graph *graph, const tk_conv_views *inputs,
                         const tk_view *root, const tk_view *grad_out, const tk_conv_views *grads,
                         int64_t *total) {
    if (!tki_pairs_plan(&c->pairs, team, kernels, graph, inputs, true, total)) return false;
    c->grad_out = grad_out;
    c->grad_pseudo = tki_is_empty(grads->pseudo) ? NULL : grads->pseudo;
    c->wants_x = grads->x_source != NULL;
    c->wants_weight = grads->weight != NULL;
    plan_tables(c, total);
    if (c->wants_x) plan_result(c, team, grad_out, root, true, grads->x_source, total);
    if (c->wants_weight) tki_weight_sums_plan(&c->sums, kernels, grads->weight, 0, 1, total);
    return true;
}

static void clear_grad_x(const tki_wide_conv *c, int64_t top, int64_t rows) {
    tki_clear_rows(c->pairs.kernels, rows, rows_from(c, c->grad_x, top));
}

static void find_shares(const tki_wide_conv *c, int64_t top, int64_t rows) {
    c->pairs.kernels->spline->divide_shares(rows, c->pairs.out_channels,
                                            tki_at(tki_matrix_of(c->grad_out), top, 0),
                                            rows_from(c, c->shares, top));
}

/* Replaces each message by its gradient. */
static void route_grads(const tki_wide_conv *c, int64_t top, int64_t rows) {
    const tki_pairs *p = &c->pairs;
    const tki_rows messages = rows_from(c, p->messages, top);
    if (is_max(c))
        p->kernels->spline->route_shares(&(tki_messages){rows, p->out_channels, p->targets + top,
                                                         messages, c->totals, c->shares});
    else
        p->kernels->spline->sum_rows(
            &(tki_row_sums){rows, p->out_channels, .sources = p->targets + top,
                            .source_scales = tki_target_scales(p->graph, p->kernels),
                            .x = tki_matrix_of(c->grad_out), .out = messages});
}

/* Leaves the gradient of the batch's messages, and writes that of its pseudo-coordinates. */
static void find_message_grads(tki_wide_conv *c, tki_team *team, int64_t batch) {
    tki_pairs *p = &c->pairs;
    if (is_max(c)) {
        if (batch < p->batches - 1) find_messages(p, team, batch, false);
    } else {
        /* A basis of 0 has a slope, so only the gradient of pseudo needs its term. */
        tki_list_pairs(p, batch, !c->grad_pseudo);
        if (c->grad_pseudo) tki_multiply_pairs(p, team);
    }
    for_rows(c, team, p->batch.edges, route_grads);
    if (!c->grad_pseudo) return;
    tki_pairs_grad_pseudo(p, team, c->grad_pseudo);
    if (!is_max(c)) tki_list_pairs(p, batch, true);
}

/* The batches go in reverse, since finding the maxima has left the last one's messages. */
void tki_wide_grads_run(tki_wide_conv *c, tki_team *team, char *scratch) {
    tki_pairs *p = &c->pairs;
    place(c, scratch);
    if (c->wants_weight) tki_partial_sums_place(&c->sums.parts, scratch);
    if (c->wants_x) for_rows(c, team, p->graph->by_source.nodes, clear_grad_x);
    if (is_max(c)) {
        aggregate(c, team);
        for_rows(c, team, p->graph->by_target.nodes, find_shares);
    }
    for (int64_t batch = p->batches - 1; batch >= 0; batch--) {
        find_message_grads(c, team, batch);
        if (c->wants_weight || c->wants_x) tki_sum_product_grads(p, team);
        if (c->wants_weight) tki_pairs_grad_weight(p, team, &c->sums, batch == p->batches - 1);
        if (!c->wants_x) continue;
        tki_pull_pairs(p, team);
        collect(p, team, p->kernels->spline->add_messages,
                (tki_messages){p->terms.num_rows, p->in_channels, p->pair_sources, p->pulled,
                               c->grad_x});
    }
    if (c->wants_weight) tki_partial_sums_finish(&c->sums.parts, team);
    if (c->wants_x) store_result(c, team, p->graph->by_source.nodes, scratch);
}
