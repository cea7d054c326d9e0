/* A quantised matrix is panels of all of k, as kernels/formats/contract.h describes. The integer
 * kernels multiply by them where they lie. */
#include "../kernels/integer/contract.h"
#include "float_panels.h"
#include "quantize.h"
#include "unpack.h"

static const tki_format_loops *loops_of(const tk_prepacked *b) {
    return &b->isa->f32->formats->formats[b->format];
}

/* The unit that holds row `top` of the panel that holds `column`. */
static char *unit_at(const tk_prepacked *b, int64_t top, int64_t column) {
    const tki_product_kernel *kernel = &b->kernel;
    return b->bytes + column / kernel->panel_columns * kernel->panel_bytes +
           top / kernel->depth_step * tk_private_format(b->format)->bytes * kernel->panel_columns;
}

static void pack_b(const tk_prepacked *b, tki_region r, tki_matrix from, tki_arena scratch) {
    const int64_t width = b->kernel.panel_columns, weights = b->kernel.depth_step;
    float *x = tki_take(&scratch, weights * width, sizeof *x);
    for (int64_t column = 0; column < r.columns; column += width)
        for (int64_t row = 0; row < r.depth; row += weights) {
            const int64_t depth = tki_min(weights, r.depth - row);
            const int64_t count = tki_min(width, r.columns - column);
            if (count < width || depth < weights) memset(x, 0, weights * width * sizeof *x);
            tki_move_matrix(b->isa->f32, depth, count, tki_at(from, row, column),
                            tki_dense(x, TK_F32, width));
            loops_of(b)->quantize(x, unit_at(b, r.top + row, r.left + column));
        }
}

static void widen(const tk_prepacked *b, int64_t top, int64_t left, int64_t depth, tki_rows out) {
    const int vector = (int)(left % b->kernel.panel_columns) / b->isa->f32->lanes;
    loops_of(b)->widen(unit_at(b, 0, left), vector, top, depth, out);
}

static void unpack_b(const tk_prepacked *b, tki_region r, tki_matrix to, tki_arena scratch) {
    (void)scratch;
    tki_unpack_by_vectors(b, r, to, widen);
}

static void move_blocks(const tk_prepacked *b, tki_region r, tki_matrix blocks, bool packs) {
    const int64_t width = b->kernel.panel_columns, weights = b->kernel.depth_step;
    for (int64_t column = 0; column < r.columns; column += width)
        for (int64_t block = 0; block * weights < r.depth; block++) {
            const int64_t count = tki_min(width, r.columns - column);
            char *unit = unit_at(b, r.top + block * weights, r.left + column);
            char *first = tki_at(blocks, block, column).data;
            if (packs)
                loops_of(b)->interleave(count, first, blocks.column_stride, unit);
            else
                loops_of(b)->deinterleave(count, unit, first, blocks.column_stride);
        }
}

static void pack_blocks(const tk_prepacked *b, tki_region r, tki_matrix from, tki_arena scratch) {
    (void)scratch;
    move_blocks(b, r, from, true);
}

static void unpack_blocks(const tk_prepacked *b, tki_region r, tki_matrix to, tki_arena scratch) {
    (void)scratch;
    move_blocks(b, r, to, false);
}

bool tki_describe_quantized_panels(const tk_prepacked *b, const void *loops,
                                   tki_product_kernel *kernel) {
    if (!b->format) return false;
    const tki_kernels *kernels = b->isa->f32;
    const tki_format *format = tk_private_format(b->format);
    const int width = TKI_PANEL_VECTORS * kernels->lanes;
    *kernel = (tki_product_kernel){
        .loops = loops,
        .tile_rows = kernels->gemm->tile_rows,
        .panel_columns = width,
        .depth_step = format->weights,
        .slab_depth = tki_slab_depth(kernels, b->k, false),
        .panel_bytes = tki_times(tki_ceil_div(b->k, format->weights), format->bytes * width),
        .pack_scratch_bytes = format->weights * width * sizeof(float),
        .pack_b = pack_b,
        .pack_blocks = pack_blocks,
        .unpack_blocks = unpack_blocks,
        .unpack_b = unpack_b,
    };
    return true;
}

static void round_row(const tk_prepacked *b, const tki_row_part *part) {
    const tki_integer_format *loops = b->kernel.loops;
    const int64_t slots = loops->slots(), stride = part->strip_rows * slots;
    tki_span *spans = (tki_span *)part->strip + part->row * slots;
    loops->round_row(part->count, part->values, spans + part->first / TKI_SPAN * stride, stride);
}

static bool multiply_integers(const tk_prepacked *b, const tki_prepared_product *p) {
    const tki_integer_format *loops = b->kernel.loops;
    loops->multiply(&(tki_integer_product){p->rows, p->panels, tki_ceil_div(b->k, TKI_SPAN),
                                           (const tki_span *)p->prepared, unit_at(b, 0, p->left),
                                           b->kernel.panel_bytes, p->sums});
    return false;
}

bool tki_describe_integer_kernel(const tk_prepacked *b, const void *loops,
                                 tki_product_kernel *kernel) {
    const tki_integer_kernels *target = loops;
    const tki_integer_format *format = &target->formats[b->format];
    if (!b->format || b->compute != TK_COMPUTE_INT8 || !format->slots() ||
        !tki_describe_quantized_panels(b, format, kernel))
        return false;
    kernel->tile_rows = target->tile_rows;
    kernel->multiply = multiply_integers;
    kernel->prepare_a = round_row;
    kernel->row_bytes = tki_times(tki_ceil_div(b->k, TKI_SPAN), format->slots() * sizeof(tki_span));
    kernel->busy_row_bytes = kernel->row_bytes;
    return true;
}
