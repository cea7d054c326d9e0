/* Runs a planned pass, a band of nodes in each task. */
#include "pass.h"

/* Bounds the length of a chain of sums, and keeps a strip of slots in L1. It decides bits. */
enum { SLOT_DEPTH = 512 };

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

int64_t tki_conv_worker_bytes(const tki_conv_pass *pass) {
    tki_arena sizing = {0};
    take_buffers(&sizing, pass);
    return sizing.used;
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
            const tki_range slots = tki_part(tile.stride, parts, part);
            tki_product product =
                tki_weights_product(w, 0, count, tki_rows_from(w->kernels, tile, 0, slots.first),
                                    tki_rows_from(w->kernels, b->sums, top, 0));
            product.depth = tki_length(slots);
            product.b = w->data + slots.first * w->row_stride * w->kernels->size;
            w->kernels->gemm->multiply(&product);
        }
    }
}

static void run_band(void *job, int64_t band, tki_arena scratch) {
    const tki_conv_pass *pass = job;
    const tki_kernels *kernels = pass->finish.kernels;
    const int64_t first = band * pass->side->band_nodes, rows = tki_band_rows(pass->side, band);
    buffers b = take_buffers(&scratch, pass);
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

void tki_conv_run(tki_conv_pass *pass, tki_team *team, char *scratch) {
    tki_place_workers(&pass->workers, scratch);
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
    tki_run_pass(team, pass->workers, pass->side->bands, run_band, pass);
}
