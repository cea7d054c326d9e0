/* Matrices for the bfloat16 kernels, in the terms of kernels/bfloat16/contract.h.
 *
 * Floats are kept in panels of two ribbons. A ribbon is a cache line for its magnitudes, then its
 * spans with the parts that a product reads, and then any part that only unpacking does. Blocks
 * stay as they are, and a product turns one ribbon at a time into bfloat16. */
#include "../kernels/bfloat16/contract.h"
#include "float_panels.h"
#include "quantize.h"
#include "unpack.h"

enum {
    PANEL_RIBBONS = 2,
    BUSY_ROW_BYTES = 4096,
    SPAN_VALUES = TKI_SPAN * TKI_RIBBON_COLUMNS,
    WIDENED_SPANS = 4,
    DECODED_SPANS = 64,
    DECODED_RIBBONS = 64, /* whose magnitudes wait for the last span */
};

static int parts_of_a(const tk_prepacked *b) {
    return b->compute == TK_COMPUTE_BFLOAT16X6 ? 3 : b->compute == TK_COMPUTE_BFLOAT16X3 ? 2 : 1;
}

static int kept_parts(const tk_prepacked *b) {
    return b->type == TK_BF16 ? 1 : b->type == TK_F16 ? 2 : 3;
}

static int used_parts(const tk_prepacked *b) { return (int)tki_min(parts_of_a(b), kept_parts(b)); }
static int64_t spans_of(const tk_prepacked *b) { return tki_ceil_div(b->k, TKI_SPAN); }
static int64_t ribbon_bytes(const tk_prepacked *b) { return b->kernel.panel_bytes / PANEL_RIBBONS; }

static char *ribbon_at(const tk_prepacked *b, int64_t column) {
    return b->bytes + column / TKI_RIBBON_COLUMNS * ribbon_bytes(b);
}

static char *used_parts_at(const tk_prepacked *b, int64_t top, int64_t column) {
    return ribbon_at(b, column) + TKI_CACHE_LINE +
           top / TKI_SPAN * used_parts(b) * TKI_B_PART_BYTES;
}

static tki_ribbon_span span_at(const tk_prepacked *b, int64_t top, int64_t column) {
    tki_ribbon_span span = {{NULL}};
    for (int part = 0; part < kept_parts(b); part++)
        span.parts[part] = part < used_parts(b)
                               ? used_parts_at(b, top, column) + part * TKI_B_PART_BYTES
                               : used_parts_at(b, 0, column) +
                                     (part * spans_of(b) + top / TKI_SPAN) * TKI_B_PART_BYTES;
    return span;
}

/* `from` starts at the region, which may end before or within the span. */
static void pack_span(const tk_prepacked *b, tki_region r, tki_matrix from, int64_t top,
                      int64_t column) {
    const tki_bfloat16_kernels *loops = b->kernel.loops;
    const int64_t depth = tki_min(TKI_SPAN, r.depth - top);
    const int64_t columns = tki_clamp(r.columns - column, 0, TKI_RIBBON_COLUMNS);
    const bool is_whole = depth == TKI_SPAN && columns == TKI_RIBBON_COLUMNS;
    /* Only split_b rounds the largest floats to finite values. */
    const tk_dtype type = b->compute == TK_COMPUTE_BFLOAT16 ? from.type : b->type;
    float relay[SPAN_VALUES];
    tki_matrix values = tki_dense(relay, type, TKI_RIBBON_COLUMNS);
    if (!is_whole) memset(relay, 0, sizeof relay);
    if (is_whole && from.type == type && tki_has_contiguous_rows(from))
        values = tki_at(from, top, column);
    else if (columns)
        tki_move_matrix(from.type == TK_F64 ? b->isa->f64 : b->isa->f32, depth, columns,
                        tki_at(from, top, column), values);
    tki_magnitudes *magnitudes = (tki_magnitudes *)ribbon_at(b, r.left + column);
    if (top == 0) *magnitudes = TKI_NO_MAGNITUDES;
    loops->split_b(&values, span_at(b, top, r.left + column), magnitudes);
}

/* In the order in which the source lies. */
static void pack_b(const tk_prepacked *b, tki_region r, tki_matrix from, tki_arena scratch) {
    const int64_t padded = tki_round_up(r.columns, b->kernel.panel_columns);
    const int64_t width = tki_lies_across(from) ? TKI_RIBBON_COLUMNS : padded;
    (void)scratch;
    for (int64_t left = 0; left < padded; left += width)
        for (int64_t top = 0; top < r.depth; top += TKI_SPAN)
            for (int64_t column = left; column < left + width; column += TKI_RIBBON_COLUMNS)
                pack_span(b, r, from, top, column);
}

static void join(const tk_prepacked *b, int64_t top, int64_t left, int64_t depth, tki_rows out) {
    const tki_bfloat16_kernels *loops = b->kernel.loops;
    const int vector = (int)(left % TKI_RIBBON_COLUMNS) / b->isa->f32->lanes;
    for (int64_t row = 0; row < depth; row += TKI_SPAN)
        loops->join_b(span_at(b, top + row, left), vector, tki_min(TKI_SPAN, depth - row),
                      (tki_rows){(float *)out.data + row * out.stride, out.stride});
}

static void unpack_b(const tk_prepacked *b, tki_region r, tki_matrix to, tki_arena scratch) {
    (void)scratch;
    tki_unpack_by_vectors(b, r, to, join);
}

static tki_split_rows split_rows(const tk_prepacked *b, const char *strips, int64_t rows) {
    return (tki_split_rows){(char *)strips, rows, spans_of(b), parts_of_a(b), b->kernel.tile_rows};
}

static void split_row(const tk_prepacked *b, const tki_row_part *part) {
    const tki_bfloat16_kernels *loops = b->kernel.loops;
    const tki_split_rows strip = split_rows(b, part->strip, part->strip_rows);
    loops->split_a(&strip, part->row, part->first / TKI_SPAN, part->count, part->values, part->type,
                   b->kernel.has_doubts);
}

/* So many spans of the rows stay in L2. */
static int64_t spans_at_once(const tki_split_rows *a) {
    const int64_t chain_bytes = a->rows * a->parts * TKI_CHAIN_SPANS * TKI_A_PART_BYTES;
    const int64_t fitting = tki_tuning_table().slab_bytes * TKI_CHAIN_SPANS / chain_bytes;
    return fitting >= a->spans ? a->spans : tki_max(fitting / TKI_CHAIN_SPANS, 1) * TKI_CHAIN_SPANS;
}

static tki_rows sums_of_ribbon(const tki_prepared_product *p, int64_t ribbon) {
    return (tki_rows){(float *)p->sums.data + ribbon * TKI_RIBBON_COLUMNS, p->sums.stride};
}

static bool multiply_floats(const tk_prepacked *b, const tki_prepared_product *p) {
    const tki_bfloat16_kernels *loops = b->kernel.loops;
    tki_split_product product = {
        split_rows(b, p->prepared, p->rows), .b_parts = used_parts(b),
        .ribbons =
            tki_min(p->panels * PANEL_RIBBONS, tki_ceil_div(b->n - p->left, TKI_RIBBON_COLUMNS)),
        .ribbon_bytes = ribbon_bytes(b), .sums = p->sums};
    const int64_t spans = product.a.spans, step = spans_at_once(&product.a);
    for (int64_t first = 0; first < spans; first += step) {
        product.spans = (tki_range){first, tki_min(first + step, spans)};
        product.b = used_parts_at(b, first * TKI_SPAN, p->left);
        loops->multiply(&product);
    }
    bool has_doubts = false;
    for (int64_t ribbon = 0; b->kernel.has_doubts && ribbon < product.ribbons; ribbon++) {
        const char *magnitudes = ribbon_at(b, p->left + ribbon * TKI_RIBBON_COLUMNS);
        has_doubts |= loops->mark_doubts(&product.a, *(const tki_magnitudes *)magnitudes,
                                         sums_of_ribbon(p, ribbon));
    }
    return has_doubts;
}

/* A weight with a float16 scale is 0 or at least 2^-24, and less than 2^32. */
static const tki_magnitudes OF_HALF_SCALES = {((127 - 24) << 23) - 1, (127 + 32) << 23};

static bool has_half_scales(const tk_prepacked *b) {
    return tk_private_format(b->format)->highest < 0x1p32f;
}

typedef struct {
    float *widened;
    char *decoded;
} decoding_buffers;

static decoding_buffers take_buffers(tki_arena *arena, const tk_prepacked *b) {
    decoding_buffers taken = {tki_take(arena, WIDENED_SPANS, SPAN_VALUES * sizeof(float))};
    taken.decoded = tki_take(arena, tki_min(spans_of(b), DECODED_SPANS), TKI_B_PART_BYTES);
    return taken;
}

/* Meanwhile it fetches the same spans of the next panel. */
static void decode_ribbon(const tk_prepacked *b, int64_t left, tki_range spans,
                          decoding_buffers buffers, tki_magnitudes *magnitudes) {
    const tki_bfloat16_kernels *loops = b->kernel.loops;
    const tki_matrix widened = tki_dense(buffers.widened, TK_F32, TKI_RIBBON_COLUMNS);
    const char *next_panel = b->bytes + (left / TKI_RIBBON_COLUMNS + 1) * b->kernel.panel_bytes;
    const int64_t span_bytes = b->kernel.panel_bytes / spans_of(b);
    for (int64_t i = 0; i < tki_length(spans); i++) {
        const int64_t span = spans.first + i, top = span * TKI_SPAN;
        for (int64_t at = span * span_bytes; at < (span + 1) * span_bytes; at += TKI_CACHE_LINE)
            __builtin_prefetch((const void *)((uintptr_t)next_panel + at), 0, 2);
        if (i % WIDENED_SPANS == 0) {
            const int64_t depth = tki_min(WIDENED_SPANS * TKI_SPAN, b->k - top);
            if (depth % TKI_SPAN)
                memset(buffers.widened + depth / TKI_SPAN * SPAN_VALUES, 0,
                       SPAN_VALUES * sizeof(float));
            b->kernel.unpack_b(b, (tki_region){top, left, depth, TKI_RIBBON_COLUMNS}, widened,
                               (tki_arena){0});
        }
        const tki_matrix values = tki_at(widened, i % WIDENED_SPANS * TKI_SPAN, 0);
        loops->split_b(&values, (tki_ribbon_span){{buffers.decoded + i * TKI_B_PART_BYTES}},
                       magnitudes);
    }
}

static bool multiply_some_blocks(const tk_prepacked *b, const tki_prepared_product *p,
                                 tki_range ribbons) {
    const tki_bfloat16_kernels *loops = b->kernel.loops;
    tki_arena scratch = p->scratch;
    const decoding_buffers buffers = take_buffers(&scratch, b);
    tki_split_product product = {split_rows(b, p->prepared, p->rows), .b = buffers.decoded,
                                 .b_parts = 1, .ribbons = 1, .b_is_near = true};
    const int64_t spans = product.a.spans, step = tki_min(spans_at_once(&product.a), DECODED_SPANS);
    const bool measures = !has_half_scales(b);
    tki_magnitudes magnitudes[DECODED_RIBBONS];
    bool has_doubts = false;
    for (int64_t first = 0; first < spans; first += step)
        TKI_FOR (ribbon, ribbons) {
            tki_magnitudes *found = &magnitudes[ribbon - ribbons.first];
            if (first == 0) *found = measures ? TKI_NO_MAGNITUDES : OF_HALF_SCALES;
            product.spans = (tki_range){first, tki_min(first + step, spans)};
            product.sums = sums_of_ribbon(p, ribbon);
            decode_ribbon(b, p->left + ribbon * TKI_RIBBON_COLUMNS, product.spans, buffers,
                          measures ? found : NULL);
            loops->multiply(&product);
            if (product.spans.end == spans)
                has_doubts |= loops->mark_doubts(&product.a, *found, product.sums);
        }
    return has_doubts;
}

static bool multiply_blocks(const tk_prepacked *b, const tki_prepared_product *p) {
    bool has_doubts = false;
    for (int64_t first = 0; first < p->panels; first += DECODED_RIBBONS)
        has_doubts |= multiply_some_blocks(
            b, p, (tki_range){first, tki_min(first + DECODED_RIBBONS, p->panels)});
    return has_doubts;
}

/* A thin matrix would be mostly padding. */
static bool suits_floats(const tk_prepacked *b, const tki_bfloat16_kernels *loops) {
    const bool is_wanted =
        b->compute == TK_COMPUTE_DEFAULT ? b->type == TK_BF16 : b->compute != TK_COMPUTE_FLOAT32;
    return is_wanted && parts_of_a(b) <= loops->most_parts && b->k >= TKI_SPAN &&
           !tki_is_narrow(b->isa->f32, b->k, b->n);
}

bool tki_describe_bfloat16_kernel(const tk_prepacked *b, const void *target,
                                  tki_product_kernel *kernel) {
    const tki_bfloat16_kernels *loops = target;
    if (b->format ? b->compute != TK_COMPUTE_BFLOAT16 : !suits_floats(b, loops)) return false;
    if (tki_describe_quantized_panels(b, loops, kernel)) {
        kernel->multiply = multiply_blocks;
        tki_arena sizing = {0};
        take_buffers(&sizing, b);
        kernel->multiply_scratch_bytes = sizing.used;
    } else {
        int64_t ribbon = TKI_CACHE_LINE;
        tki_reserve(&ribbon, spans_of(b), kept_parts(b) * TKI_B_PART_BYTES);
        *kernel = (tki_product_kernel){
            .loops = loops,
            .panel_columns = PANEL_RIBBONS * TKI_RIBBON_COLUMNS,
            .depth_step = TKI_SPAN,
            .slab_depth = tki_slab_depth(b->isa->f32, b->k, false),
            .panel_bytes = tki_times(ribbon, PANEL_RIBBONS),
            .packs_all_of_k = true,
            .pack_b = pack_b,
            .unpack_b = unpack_b,
            .paired_panels = b->compute == TK_COMPUTE_DEFAULT ? used_parts_at : NULL,
            .multiply = multiply_floats,
        };
    }
    kernel->tile_rows = loops->tile_rows;
    kernel->prepare_a = split_row;
    kernel->reads_bfloat16 = true;
    kernel->has_doubts = b->compute != TK_COMPUTE_DEFAULT;
    kernel->row_bytes = tki_split_row_bytes(spans_of(b), parts_of_a(b));
    kernel->busy_row_bytes = tki_min(kernel->row_bytes, BUSY_ROW_BYTES);
    return true;
}
