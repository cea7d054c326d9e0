/* A task sums a range of the weights, over one chunk of the bands. */
#include "weight_grads.h"

enum { WEIGHT_TASKS = 128 };

typedef struct {
    tki_rows x, grad;
    tki_slot_work slots;
} buffers;

static buffers take_buffers(tki_arena *arena, const tki_weight_grads *pass) {
    const tki_weight_sums *sums = &pass->sums;
    buffers taken = {tki_take_rows(arena, sums->kernels, pass->tile_rows, sums->depth)};
    taken.grad = tki_take_rows(arena, sums->kernels, pass->tile_rows, sums->columns);
    if (!pass->sorted) taken.slots = tki_take_slot_work(arena, &pass->slots);
    return taken;
}

/* Copies the owners' own rows, which are those from `top` on unless some are picked. */
static void copy_own_rows(const tki_weight_grads *pass, int64_t top, int64_t rows,
                          const int32_t *picked, const buffers *b) {
    const tki_kernels *kernels = pass->sums.kernels;
    tki_row_sums copy = {rows, pass->sums.depth, .sources = picked, .x = pass->x, .out = b->x};
    if (pass->by_target) {
        copy.columns = pass->sums.columns, copy.x = pass->grad_out, copy.out = b->grad;
        if (pass->target_scales) copy.source_scales = pass->target_scales + top * kernels->size;
    }
    copy.x = tki_at(copy.x, top, 0);
    kernels->spline->sum_rows(&copy);
}

static void sum_slots(const tki_weight_grads *pass, int64_t chunk, int64_t band, buffers *b) {
    const tki_weight_sums *sums = &pass->sums;
    const int64_t first = band * pass->side->band_nodes;
    const int64_t end = first + tki_band_rows(pass->side, band);
    const tki_rows tile = b->slots.tile;
    for (int64_t top = first; top < end; top += pass->tile_rows) {
        const int64_t rows = tki_min(pass->tile_rows, end - top);
        tki_fill_slots(&pass->slots, top, rows, &b->slots);
        copy_own_rows(pass, top, rows, NULL, b);
        if (pass->by_target) {
            tki_weight_sums_add(sums, chunk, 0, sums->count, rows, tile, b->grad);
            continue;
        }
        for (int64_t weight = 0; weight < sums->count; weight++) {
            char *slot = (char *)tile.data + weight * sums->columns * sums->kernels->size;
            tki_weight_sums_add(sums, chunk, weight, 1, rows, b->x, (tki_rows){slot, tile.stride});
        }
    }
}

static void sum_list(const tki_weight_grads *pass, int64_t chunk, int64_t band,
                     const tki_terms *list, tki_range weights, const buffers *b) {
    const tki_weight_sums *sums = &pass->sums;
    int32_t owners[TKI_MAX_TILE_ROWS];
    for (tki_slice slice = {list, pass->tile_rows};
         tki_next_slice(&slice) && slice.weight < weights.end;) {
        if (slice.weight < weights.first) {
            tki_skip_group(&slice);
            continue;
        }
        tki_row_sums gather = pass->by_target
                                  ? tki_slice_sums(&slice, pass->x, sums->depth, b->x)
                                  : tki_slice_sums(&slice, pass->grad_out, sums->columns, b->grad);
        if (!pass->by_target) gather.source_scales = pass->target_scales;
        sums->kernels->spline->sum_rows(&gather);
        for (int64_t row = 0; row < slice.rows; row++)
            owners[row] = list->owners[slice.first_row + row];
        copy_own_rows(pass, band * pass->side->band_nodes, slice.rows, owners, b);
        tki_weight_sums_add(sums, chunk, slice.weight, 1, slice.rows, b->x, b->grad);
    }
}

static void sum_weights(void *job, int64_t task, tki_arena scratch) {
    const tki_weight_grads *pass = job;
    const tki_weight_sums *sums = &pass->sums;
    const tki_sorted_terms *sorted = pass->sorted;
    const int64_t chunk = task / pass->ranges, range = task % pass->ranges;
    const tki_range weights = tki_part(sums->count, pass->ranges, range);
    buffers b = take_buffers(&scratch, pass);
    tki_weight_sums_clear(sums, chunk, weights.first, weights.end);
    TKI_FOR (band, tki_part(pass->side->bands, sums->parts.chunks, chunk)) {
        if (!sorted) {
            sum_slots(pass, chunk, band, &b);
            continue;
        }
        for (int64_t i = sorted->list_starts[band]; i < sorted->list_starts[band + 1]; i++)
            sum_list(pass, chunk, band, &sorted->lists[i], weights, &b);
    }
}

bool tki_weight_grads_plan(tki_weight_grads *pass, tki_team *team, const tki_kernels *kernels,
                           const tk_spline_graph *graph, const tk_view *x, const tk_view *grad_out,
                           const tk_view *grad_weight, int64_t *total) {
    const bool by_target = pass->by_target = x->shape[1] <= grad_out->shape[1];
    const tki_graph_side *side = pass->side = by_target ? &graph->by_target : &graph->by_source;
    const tk_view *summed = by_target ? x : grad_out, *own = by_target ? grad_out : x;
    tki_weight_sums *sums = &pass->sums;
    pass->x = tki_matrix_of(x);
    pass->grad_out = tki_matrix_of(grad_out);
    pass->target_scales = tki_target_scales(graph, kernels);
    int threads;
    if (tki_suits_slots(team, kernels, graph, side, summed->shape[1], own->shape[1], own)) {
        if (!tki_slots_plan(&pass->slots, team, kernels, graph, side, summed,
                            by_target ? NULL : pass->target_scales, total))
            return false;
        pass->sorted = NULL;
        tki_weight_sums_plan(sums, kernels, grad_weight, side->nodes * graph->spline.num_weights,
                             side->bands, total);
        pass->ranges = 1;
        pass->tile_rows = pass->slots.tile_rows;
        threads = tki_threads_for(team, tki_slot_nanoseconds(&pass->slots, own->shape[1]));
    } else {
        if (!(pass->sorted = tki_sorted_terms_of(team, graph, side))) return false;
        const int64_t rows = pass->sorted->num_rows;
        tki_weight_sums_plan(sums, kernels, grad_weight, rows, side->bands, total);
        pass->tile_rows = tki_rows_to_gather(kernels, own->shape[1]);
        const double products = (double)sums->depth * (double)tki_padded(kernels, sums->columns);
        threads =
            tki_threads_for(team, (double)rows * (TKI_TIME.weight_row +
                                                  tki_product_nanoseconds(kernels, products)));
        /* Each range reads the chunk's nodes again, and ranges change no bits. */
        const int64_t tasks = tki_min(WEIGHT_TASKS, 4 * threads);
        pass->ranges = tki_clamp(tasks / sums->parts.chunks, 1, sums->count);
    }
    tki_arena sizing = {0};
    take_buffers(&sizing, pass);
    pass->workers = tki_reserve_workers(total, threads, sizing.used);
    return true;
}

void tki_weight_grads_run(tki_weight_grads *pass, tki_team *team, char *scratch) {
    tki_place_workers(&pass->workers, scratch);
    if (!pass->sorted) tki_slots_place(&pass->slots, team, scratch);
    tki_partial_sums_place(&pass->sums.parts, scratch);
    tki_run_pass(team, pass->workers, pass->sums.parts.chunks * pass->ranges, sum_weights, pass);
    tki_partial_sums_finish(&pass->sums.parts, team);
}
