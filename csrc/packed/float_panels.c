/* Prepacked floats are slabs, one after the other, each of which is panels. A narrow matrix has
 * panels of one column, for dot products. */
#include "float_panels.h"

#include <math.h>

#include "prepacked.h"

/* Equal slabs, so that k = 385 does not end in a slab of 1. */
int64_t tki_slab_depth(const tki_kernels *kernels, int64_t k, bool of_dots) {
    const int64_t most = of_dots ? 4096 / kernels->size : kernels->gemm->slab_depth;
    if (k <= most) return tki_max(k, 1);
    return tki_round_up(tki_ceil_div(k, tki_ceil_div(k, most)), TKI_SPAN);
}

/* A row of a costs the tile k steps. Dot products take fewer, but each ends in a sum of lanes. */
bool tki_is_narrow(const tki_kernels *kernels, int64_t k, int64_t n) {
    if (k <= TKI_SHORT_DEPTH || n >= kernels->lanes) return false;
    const int64_t depth = tki_min(k, 1024);
    return 6 * n * (depth + 5 * kernels->lanes) < 5 * depth * kernels->lanes;
}

void tki_fill_panels(const tki_kernels *kernels, int64_t depth, int64_t columns, tki_matrix b,
                     int64_t width, tk_dtype type, char *panels) {
    const bool transposes = depth >= kernels->lanes && tki_has_contiguous_rows(tki_transposed(b));
    if (type == kernels->type && width == kernels->gemm->tile_columns &&
        (tki_has_contiguous_rows(b) || transposes)) {
        kernels->gemm->fill_panels(depth, columns, &b, panels);
        return;
    }
    const int64_t panel_bytes = depth * width * tki_type_size(type);
    for (int64_t column = 0; column < columns; column += width, panels += panel_bytes) {
        if (columns - column < width) memset(panels, 0, panel_bytes);
        tki_move_matrix(kernels, depth, tki_min(width, columns - column), tki_at(b, 0, column),
                        tki_dense(panels, type, width));
    }
}

static char *plain_panels(const tk_prepacked *b, int64_t top, int64_t left) {
    const int64_t depth = tki_min(b->kernel.slab_depth, b->k - top);
    const int64_t padded_n = b->num_panels * b->kernel.panel_columns;
    return b->bytes + (top * padded_n + left * depth) * tki_type_size(b->type);
}

static const tki_kernels *kernels_between(const tk_prepacked *b, tk_dtype other) {
    return b->type == TK_F64 || other == TK_F64 ? b->isa->f64 : b->isa->f32;
}

/* A finite value stays finite, though the largest floats are nearer to infinity than to any
 * bfloat16. */
static void undo_overflows(const tk_prepacked *b, tki_region r, tki_matrix from) {
    const int64_t width = b->kernel.panel_columns;
    uint16_t *row = (uint16_t *)plain_panels(b, r.top, r.left);
    for (int64_t left = 0; left < r.columns; left += width)
        for (int64_t down = 0; down < r.depth; down++, row += width) {
            int infinities = 0;
            for (int64_t j = 0; j < width; j++) infinities += (row[j] & 0x7fff) == 0x7f80;
            for (int64_t j = 0; infinities && j < width; j++)
                if ((row[j] & 0x7fff) == 0x7f80)
                    row[j] -= isfinite(*(const float *)tki_at(from, down, left + j).data) != 0;
        }
}

static void pack_b(const tk_prepacked *b, tki_region r, tki_matrix from, tki_arena scratch) {
    (void)scratch;
    tki_fill_panels(kernels_between(b, from.type), r.depth, r.columns, from,
                    b->kernel.panel_columns, b->type, plain_panels(b, r.top, r.left));
    if (b->compute == TK_COMPUTE_BFLOAT16 && from.type == TK_F32) undo_overflows(b, r, from);
}

static void unpack_b(const tk_prepacked *b, tki_region r, tki_matrix to, tki_arena scratch) {
    const int64_t width = b->kernel.panel_columns, slab = b->kernel.slab_depth;
    (void)scratch;
    for (int64_t row = 0, rows; row < r.depth; row += rows) {
        const int64_t down = (r.top + row) % slab;
        rows = tki_min(slab - down, r.depth - row);
        for (int64_t column = 0, columns; column < r.columns; column += columns) {
            const int64_t across = (r.left + column) % width;
            const char *panel = plain_panels(b, r.top + row - down, r.left + column - across);
            columns = tki_min(width - across, r.columns - column);
            tki_move_matrix(kernels_between(b, to.type), rows, columns,
                            tki_at(tki_dense(panel, b->type, width), down, across),
                            tki_at(to, row, column));
        }
    }
}

bool tki_describe_float_panels(const tk_prepacked *b, const void *loops,
                               tki_product_kernel *kernel) {
    const tki_kernels *kernels = kernels_between(b, b->type);
    const bool is_narrow = tki_is_narrow(kernels, b->k, b->n);
    const int width = is_narrow ? 1 : kernels->gemm->tile_columns;
    *kernel = (tki_product_kernel){
        .loops = loops,
        .tile_rows = kernels->gemm->tile_rows,
        .panel_columns = width,
        .depth_step = 1,
        .slab_depth = tki_slab_depth(kernels, b->k, is_narrow),
        .panel_bytes = tki_times(b->k, width * tki_type_size(b->type)),
        .pack_b = pack_b,
        .unpack_b = unpack_b,
        .plain_panels = plain_panels,
    };
    return !b->format;
}
