/* Activations, their gradients, and elementwise operations. */
#include "walk.h"

/* Staged tiles share L1, but a transposed one needs long sides more than that. Others need only be
 * small enough to divide among threads. */
enum { STAGED_TILE = 2048, CROSSING_TILE = 4096, LODGED_TILE = 16384, DIRECT_TILE = 8192 };

/* Rows shorter than this would leave lanes idle, so they are staged end to end, as one. */
enum { SHORT_ROW = 32 };

/* The result, two inputs, and the gate of a gradient, which multiplies the second input. */
enum { OPERANDS = 4, GATE = 3 };

typedef struct {
    const tki_kernels *kernels;
    tki_pointwise scales;
    bool combines;
    tk_op op;
    tk_activation activation;
    tki_activation_part part;

    int num_operands;
    bool flattens;
    bool staged[OPERANDS],
        repeats[OPERANDS]; /* the second: a row is one value, and is not filled */
    int lodger;            /* the input that is staged in the output itself, or 0 */
    int64_t buffer_bytes;
} pointwise_job;

static tki_rows staged_input(const pointwise_job *job, const tki_tile *tile, int operand,
                             char *buffer) {
    const tki_matrix input = tile->operands[operand];
    const bool one_row = input.row_stride == 0 && (!job->flattens || job->repeats[operand]);
    const int64_t columns = job->repeats[operand] ? 1 : tile->columns;
    tki_move_matrix(job->kernels, one_row ? 1 : tile->rows, columns, input,
                    tki_dense(buffer, job->kernels->type, columns));
    return (tki_rows){buffer, one_row ? 0 : columns};
}

static void run_tile(void *argument, const tki_tile *tile, tki_arena scratch) {
    const pointwise_job *job = argument;
    const tki_kernels *kernels = job->kernels;
    tki_pointwise operands = job->scales;
    tki_rows gate = {0}, *rows[] = {&operands.out, &operands.first, &operands.second, &gate};
    for (int i = 1; i < job->num_operands; i++) {
        if (i == job->lodger)
            tki_move_matrix(kernels, tile->rows, tile->columns, tile->operands[i],
                            tile->operands[0]);
        *rows[i] = job->staged[i]
                       ? staged_input(job, tile, i, tki_take(&scratch, 1, job->buffer_bytes))
                       : tki_rows_of(kernels, tile->operands[i == job->lodger ? 0 : i]);
    }
    const tki_matrix result = job->staged[0] ? tki_dense(tki_take(&scratch, 1, job->buffer_bytes),
                                                         kernels->type, tile->columns)
                                             : tile->operands[0];
    if (job->staged[0] && operands.beta != 0)
        tki_move_matrix(kernels, tile->rows, tile->columns, tile->operands[0], result);
    operands.out = tki_rows_of(kernels, result);
    operands.rows = job->flattens ? 1 : tile->rows;
    operands.columns = job->flattens ? tile->rows * tile->columns : tile->columns;
    operands.first_repeats = job->repeats[1], operands.second_repeats = job->repeats[2];
    if (job->num_operands > GATE) {
        const tki_rows product = {tki_take(&scratch, 1, job->buffer_bytes), operands.columns};
        kernels->pointwise->combine(
            &(tki_pointwise){operands.rows, operands.columns, product, operands.second, gate, 1, 1},
            TK_MUL);
        operands.second = product;
    }
    if (job->combines)
        kernels->pointwise->combine(&operands, job->op);
    else
        kernels->pointwise->activate(&operands, job->activation, job->part);
    if (job->staged[0])
        tki_move_matrix(kernels, tile->rows, tile->columns, result, tile->operands[0]);
}

/* Does the whole vectors of each row where they lie, and stages the rest. */
static void run_half_tile(void *argument, const tki_tile *tile, tki_arena scratch) {
    const pointwise_job *job = argument;
    const tki_pointwise_kernels *kernels = job->kernels->pointwise;
    const tk_dtype type = tile->operands[0].type;
    tki_pointwise operands = {tile->rows, tile->columns & -(int64_t)job->kernels->lanes,
                              .second_repeats = job->repeats[2]};
    tki_rows *rows[] = {&operands.out, &operands.first, &operands.second};
    tki_tile rest = {tile->rows, tile->columns - operands.columns};
    for (int i = 0; i < job->num_operands; i++) {
        *rows[i] = (tki_rows){tile->operands[i].data, tile->operands[i].row_stride / 2};
        rest.operands[i] = tki_at(tile->operands[i], 0, operands.columns);
    }
    if (job->combines)
        kernels->combine_halves(type, &operands, job->op);
    else
        kernels->rectify_halves(type, &operands, job->activation, job->part);
    if (rest.columns) run_tile(argument, &rest, scratch);
}

static bool runs_on_halves(const pointwise_job *job, const tki_walk *walk) {
    const tki_pointwise *s = &job->scales;
    const tk_dtype type = walk->first_tile[0].type;
    if (tki_type_size(type) != 2 || job->num_operands > GATE ||
        !job->kernels->pointwise->combine_halves)
        return false;
    if (s->first_scale != 1 || s->beta != 0 || tki_walk_columns(walk) < SHORT_ROW) return false;
    for (int i = 0; i < job->num_operands; i++) {
        const tki_matrix m = walk->first_tile[i];
        if (m.type != type || !(tki_has_contiguous_rows(m) || (i == 2 && job->repeats[i])))
            return false;
    }
    const bool rectifies = job->activation.kind == TK_RELU || job->activation.kind == TK_LEAKY_RELU;
    return job->combines ? s->second_scale == 1 : rectifies && job->part != TKI_GATED_VALUE;
}

static bool needs_float64(const pointwise_job *job, const tk_view *const views[OPERANDS]) {
    const tki_pointwise *s = &job->scales;
    return tki_is_f64(views[0]) || tki_is_f64(views[1]) || tki_is_f64(views[2]) ||
           tki_is_f64(views[GATE]) || !tki_fits_float32(s->first_scale) ||
           !tki_fits_float32(s->second_scale) || !tki_fits_float32(s->beta) ||
           (tk_private_activation_has_parameter(job->activation.kind) &&
            !tki_fits_float32(job->activation.parameter));
}

/* Whether no operand loses by having its rows put end to end. */
static bool flattens_freely(const pointwise_job *job, const tki_walk *walk) {
    for (int i = 0; i < job->num_operands; i++) {
        const tki_matrix m = walk->first_tile[i];
        const bool is_scalar = m.row_stride == 0 && m.column_stride == 0;
        const bool is_packed = m.row_stride == tki_walk_columns(walk) * m.column_stride;
        if (!is_scalar && (m.row_stride == 0 || m.column_stride == 0 ||
                           (tki_is_ready(job->kernels, m) && !is_packed)))
            return false;
    }
    return tki_walk_columns(walk) <= 2 * SHORT_ROW;
}

/* A transposed input can go straight to the output, if nothing there is still to be read. */
static int lodger_for(const pointwise_job *job, const tki_walk *walk) {
    if (job->staged[0] || job->scales.beta != 0) return 0;
    int lodger = 0;
    for (int i = job->num_operands - 1; i > 0; i--) {
        if (walk->first_tile[i].data == walk->first_tile[0].data) return 0;
        if (job->staged[i] && !job->repeats[i] && tki_lies_across(walk->first_tile[i])) lodger = i;
    }
    return lodger;
}

/* Returns whether any operand needs scratch. */
static bool plan_staging(pointwise_job *job, const tki_walk *walk) {
    const int64_t columns = tki_walk_columns(walk), size = job->kernels->size;
    job->flattens = tki_walk_rows(walk) > 1 && (columns < SHORT_ROW || flattens_freely(job, walk));
    for (int i = 0; i < job->num_operands; i++) {
        const tki_matrix m = walk->first_tile[i];
        const bool is_ready =
            tki_is_ready(job->kernels, m) && (!job->flattens || m.row_stride == columns * size);
        job->repeats[i] =
            job->combines && i > 0 && m.column_stride == 0 && (!job->flattens || m.row_stride == 0);
        job->staged[i] = job->repeats[i] ? m.type != job->kernels->type : !is_ready;
    }
    if (walk->crosses && (job->lodger = lodger_for(job, walk))) job->staged[job->lodger] = false;
    return job->staged[0] || job->staged[1] || job->staged[2] || job->num_operands > GATE;
}

static int64_t tile_area(const pointwise_job *job, const tki_walk *walk, bool stages, int threads) {
    if (stages) return walk->crosses ? CROSSING_TILE : STAGED_TILE;
    if (job->lodger)
        return tki_walk_columns(walk) > 64 && tki_walk_rows(walk) > 64 ? LODGED_TILE
                                                                       : CROSSING_TILE;
    return threads > 1 ? DIRECT_TILE : 64 * DIRECT_TILE;
}

static tk_status run(tki_team *team, pointwise_job *job, const tk_view *out, const tk_view *first,
                     const tk_view *second, const tk_view *gate) {
    const tk_view *views[] = {out, first, second, gate};
    tki_walk walk;
    job->num_operands = gate ? 4 : second ? 3 : 2;
    tki_walk_plan(&walk, job->num_operands, views, false);
    if (walk.elements == 0) return TK_OK;
    job->kernels = tki_kernels_for(needs_float64(job, views));

    const int64_t size = job->kernels->size;
    const bool stages = plan_staging(job, &walk);
    const double per_byte = tki_pointwise_nanoseconds_per_byte(job->kernels, job->activation) +
                            (walk.crosses ? TKI_TIME.crossing_byte : 0);
    const int threads = tki_threads_for(team, (double)walk.elements * size * per_byte);
    const bool on_halves = runs_on_halves(job, &walk);
    const int64_t area = on_halves ? DIRECT_TILE : tile_area(job, &walk, stages, threads);
    tki_walk_cut_area(&walk, area);
    job->buffer_bytes = area * size;
    tki_workers workers;
    if (!tki_acquire_workers(&workers, threads,
                             stages ? (job->num_operands + (gate != NULL)) * job->buffer_bytes : 0))
        return TK_ERR_MEMORY;
    tki_walk_run(team, workers, &walk, on_halves ? run_half_tile : run_tile, job);
    tki_release_workers(workers);
    return TK_OK;
}

tk_status tk_private_activation(tk_context *ctx, tk_activation activation, double alpha,
                                const tk_view *x, const tk_view *gate, double beta,
                                const tk_view *out) {
    TKI_TEAM(team, ctx);
    pointwise_job job = {.scales = {.first_scale = alpha, .beta = beta},
                         .activation = activation,
                         .part = gate ? TKI_GATED_VALUE : TKI_VALUE};
    return run(team, &job, out, x, gate, NULL);
}

tk_status tk_private_activation_backward(tk_context *ctx, tk_activation activation, double alpha,
                                         const tk_view *x_or_y, bool is_y, const tk_view *dy,
                                         const tk_view *gate, double beta, const tk_view *out) {
    TKI_TEAM(team, ctx);
    pointwise_job job = {.scales = {.first_scale = alpha, .beta = beta},
                         .activation = activation,
                         .part = is_y ? TKI_SLOPE_FROM_Y : TKI_SLOPE_FROM_X};
    return run(team, &job, out, x_or_y, dy, gate);
}

tk_status tk_private_elementwise(tk_context *ctx, tk_op op, double alpha0, const tk_view *x0,
                                 double alpha1, const tk_view *x1, double beta,
                                 const tk_view *out) {
    TKI_TEAM(team, ctx);
    pointwise_job job = {.scales = {.first_scale = alpha0, .second_scale = alpha1, .beta = beta},
                         .combines = true,
                         .op = op};
    return run(team, &job, out, x0, x1, NULL);
}

static const tki_activation_info *info_of(tk_activation_kind kind) {
    const tki_kernels *kernels = tki_kernels_for(false);
    return (unsigned)kind < (unsigned)kernels->pointwise->num_activations
               ? &kernels->pointwise->activations[kind]
               : NULL;
}

const char *tk_private_activation_name(tk_activation_kind kind) {
    return info_of(kind) ? info_of(kind)->name : NULL;
}

bool tk_private_activation_has_parameter(tk_activation_kind kind) {
    return info_of(kind)->has_parameter;
}

/* A negative parameter folds the two sides onto the same results. */
bool tk_private_activation_has_slope_from_y(tk_activation activation) {
    const tki_activation_info *info = info_of(activation.kind);
    return info->has_slope_from_y && !(info->has_parameter && activation.parameter < 0);
}
