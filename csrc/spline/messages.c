/* Messages of single edges, and their gradients. */
#include "messages.h"

enum { MAX_BATCH_EDGES = 1024, BATCH_TERMS = 1 << 16, BATCH_BYTES = 256 << 10 };

void tki_messenger_plan(tki_messenger *m, const tki_kernels *kernels, const tk_view *weight,
                        int64_t splines, tk_dtype basis_type, bool forward, bool backward,
                        int64_t *total) {
    m->kernels = kernels;
    m->splines = splines;
    m->num_weights = weight->shape[0];
    m->in_channels = weight->shape[1];
    m->out_channels = weight->shape[2];
    m->basis_type = basis_type;
    int64_t widest = tki_max(tki_max(m->in_channels, m->out_channels), 1);
    m->batch_edges = tki_clamp(BATCH_BYTES / kernels->size / widest, 64, MAX_BATCH_EDGES);
    m->batch_edges = tki_clamp(BATCH_TERMS / tki_max(splines, 1), 1, m->batch_edges);
    m->tile_rows = tki_rows_to_gather(kernels, widest);
    m->has_weights = forward;
    m->has_transposed = backward;
    if (forward) tki_weights_plan(&m->weights, kernels, weight, false, TKI_STACKED, total);
    if (backward) tki_weights_plan(&m->transposed, kernels, weight, true, TKI_STACKED, total);
}

void tki_messenger_fill(tki_messenger *m, tki_team *team, char *scratch) {
    if (m->has_weights) tki_weights_fill(&m->weights, team, scratch);
    if (m->has_transposed) tki_weights_fill(&m->transposed, team, scratch);
}

tki_message_work tki_take_message_work(tki_arena *arena, const tki_messenger *m) {
    const int64_t terms = m->batch_edges * m->splines;
    tki_message_work work;
    work.terms =
        tki_take_terms(arena, tki_min(terms, m->num_weights), terms, terms, false, m->basis_type);
    work.batch = tki_take_batch(arena, m->batch_edges, m->splines, m->num_weights, m->basis_type);
    work.messages = tki_take_rows(arena, m->kernels, m->batch_edges, m->out_channels);
    work.x_tile = tki_take_rows(arena, m->kernels, m->tile_rows, m->in_channels);
    work.back_tile = tki_take_rows(arena, m->kernels, m->tile_rows, m->in_channels);
    work.grad_tile = tki_take_rows(arena, m->kernels, m->tile_rows, m->out_channels);
    work.grad_basis = tki_take(arena, terms, m->kernels->size);
    return work;
}

double tki_message_nanoseconds(const tki_messenger *m, int64_t edges) {
    double products = (double)m->in_channels * (double)m->out_channels;
    return (double)edges * (double)m->splines *
           (TKI_TIME.message_term + tki_product_nanoseconds(m->kernels, products));
}

void tki_sort_messages(tki_message_work *work) {
    for (int64_t edge = 0; edge < work->batch.edges; edge++)
        work->batch.owners[edge] = (uint16_t)edge;
    tki_list_terms(&work->batch, false, &work->terms);
}

void tki_compute_messages(const tki_messenger *m, tki_message_work *work, tki_matrix x) {
    tki_clear_rows(m->kernels, work->batch.edges, work->messages);
    tki_apply_terms(&work->terms, x, NULL, &m->weights, m->tile_rows, work->x_tile, work->messages);
}

/* grad_x[source] += coefficient * back, where `back` is the gradient times the transposed weight.
 */
static void add_to_sources(const tki_messenger *m, const tki_message_work *work,
                           const tki_slice *slice, const tki_message_grads *grads) {
    uint16_t rows[TKI_MAX_TILE_ROWS];
    tki_row_sums sums = tki_slice_sums(slice, tki_tile_matrix(m->kernels, work->back_tile),
                                       work->back_tile.stride, grads->grad_x);
    for (int64_t row = 0; row < slice->rows; row++)
        rows[row] = (uint16_t)(sums.sources[row] - grads->first_source);
    sums.sources = NULL;
    sums.out_rows = rows;
    m->kernels->spline->sum_rows(&sums);
}

void tki_messages_backward(const tki_messenger *m, tki_message_work *work, tki_matrix x,
                           const tki_message_grads *grads) {
    const tki_kernels *kernels = m->kernels;
    for (tki_slice slice = {&work->terms, m->tile_rows}; tki_next_slice(&slice);) {
        tki_row_sums gather_x = tki_slice_sums(&slice, x, m->in_channels, work->x_tile);
        tki_gather_owners(kernels, &slice, tki_tile_matrix(kernels, work->messages),
                          m->out_channels, work->grad_tile);
        if (grads->grad_weight) {
            kernels->spline->sum_rows(&gather_x);
            tki_weight_sums_add(grads->grad_weight, grads->chunk, slice.weight, 1, slice.rows,
                                work->x_tile, work->grad_tile);
        }
        if (!grads->grad_x.data && !grads->grad_basis) continue;
        tki_product back = tki_weights_product(&m->transposed, slice.weight, slice.rows,
                                               work->grad_tile, work->back_tile);
        back.epilogue.beta = 0;
        kernels->gemm->multiply(&back);
        if (grads->grad_x.data) add_to_sources(m, work, &slice, grads);
        if (grads->grad_basis) {
            gather_x.coefficients = NULL;
            kernels->spline->sum_rows(&gather_x);
            kernels->spline->dot_rows(slice.rows, m->in_channels, work->x_tile, work->back_tile,
                                      work->batch.positions + slice.first_term, work->grad_basis);
        }
    }
}
