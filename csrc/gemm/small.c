/* Small or narrow products whose operands are all ready. Each takes so little time that pieces and
 * panels would cost more than they save, so the kernel itself walks the innermost batch axis. */
#include "methods.h"

enum { MOST_WORK = 36 * 36 * 36, ELEMENTS_AT_ONCE = 4096, ROW_UNIT = 8 };

bool tki_suits_small(const tki_gemm *g) {
    const tki_kernels *kernels = g->kernels;
    const tk_prepacked *packed = g->prepacked;
    if (g->k > kernels->gemm->slab_depth || g->a.type != kernels->type ||
        !tki_is_ready(kernels, g->c) || (g->has_bias && !tki_is_ready(kernels, g->bias)))
        return false;
    if (packed ? !tki_is_one_panel(packed) || packed->type != kernels->type
               : !tki_is_ready(kernels, g->b))
        return false;
    /* Otherwise its rows of a would soon be gone from the cache, or each step would be a new line.
     */
    if (g->n > (g->k <= 8 ? 8 : 4) * kernels->lanes ||
        g->k * tki_abs(g->a.column_stride) > tki_tuning_table().l1_bytes / 2)
        return false;
    return g->n <= kernels->lanes || g->k <= 8 || g->m <= MOST_WORK / (g->n * g->k);
}

void tki_plan_small(tki_gemm *g, tki_team *team) {
    const double rows = (double)g->items * (double)g->m,
                 vectors = rows * (double)tki_padded(g->kernels, g->n);
    g->workers.threads = tki_threads_for(
        team, tki_product_nanoseconds(g->kernels, vectors * (double)(g->k + 4)) +
                  TKI_TIME.small_item * (double)g->items +
                  rows * (double)g->n * g->kernels->size *
                      tki_pointwise_nanoseconds_per_byte(g->kernels, g->activation));
}

/* A unit of work is some rows of one item, or some whole items: few enough to stay in L1. */
typedef struct {
    const tki_gemm *g;
    tki_batch_axis axis;
    int64_t rows, items, row_parts, item_parts, num_units, num_tasks;
} small_job;

static void activate(const tki_gemm *g, tki_product *product, tki_batch_axis batch) {
    tki_pointwise operands = {product->rows, g->n, product->c, product->c, .first_scale = 1};
    if (batch.c_stride == product->rows * g->c.row_stride)
        operands.rows *= batch.size, batch.size = 1;
    if (product->c.stride == g->n) operands.columns *= operands.rows, operands.rows = 1;
    for (int64_t index = 0; index < batch.size; index++) {
        operands.out.data = operands.first.data = (char *)product->c.data + index * batch.c_stride;
        g->kernels->pointwise->activate(&operands, g->activation, TKI_VALUE);
    }
}

static void multiply_unit(const tki_gemm *g, tki_item item, int64_t top, int64_t rows,
                          tki_batch_axis batch) {
    const tki_kernels *kernels = g->kernels;
    if (g->prepacked) item.b = tki_only_panel(g->prepacked);
    tki_product product = {
        rows,
        g->n,
        g->k,
        tki_at(item.a, top, 0).data,
        .a_row_stride = tki_rows_of(kernels, item.a).stride,
        .a_depth_stride = tki_rows_of(kernels, tki_transposed(item.a)).stride,
        .b = item.b.data,
        .b_depth_stride = tki_rows_of(kernels, item.b).stride,
        .c = tki_rows_of(kernels, tki_at(item.c, top, 0)),
        .epilogue = {g->alpha, g->beta, g->has_bias ? g->bias.data : NULL},
    };
    kernels->gemm->multiply_small(&product, &batch);
    if (g->activation.kind != TK_IDENTITY) activate(g, &product, batch);
}

static void multiply_units(void *argument, int64_t task, tki_arena scratch) {
    const small_job *job = argument;
    (void)scratch;
    TKI_FOR (unit, tki_part(job->num_units, job->num_tasks, task)) {
        const int64_t top = unit % job->row_parts * job->rows, outer = unit / job->row_parts;
        const int64_t first = outer % job->item_parts * job->items;
        tki_batch_axis batch = job->axis;
        batch.size = tki_min(job->items, batch.size - first);
        multiply_unit(job->g, tki_item_at(job->g, outer / job->item_parts * job->axis.size + first),
                      top, tki_min(job->rows, job->g->m - top), batch);
    }
}

void tki_run_small(const tki_gemm *g, tki_team *team) {
    small_job job = {g, g->batch_rank ? g->batch[0] : (tki_batch_axis){1}};
    if (g->workers.threads == 1 && g->batch_rank <= 1 &&
        g->items * g->m * g->n <= ELEMENTS_AT_ONCE) {
        multiply_unit(g, tki_item_at(g, 0), 0, g->m, job.axis);
        return;
    }
    const int64_t rows = ELEMENTS_AT_ONCE / tki_max(g->n, g->k) / ROW_UNIT * ROW_UNIT;
    job.rows = tki_min(rows, g->m);
    job.items = rows / job.rows;
    job.row_parts = tki_ceil_div(g->m, job.rows);
    job.item_parts = tki_ceil_div(job.axis.size, job.items);
    job.num_units = job.row_parts * job.item_parts * (g->items / job.axis.size);
    job.num_tasks = tki_tasks_for(g->workers.threads, job.num_units);
    tki_run_pass(team, g->workers, job.num_tasks, multiply_units, &job);
}
