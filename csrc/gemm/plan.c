/* Brings a matrix product to its simplest form, and picks the method for it. */
#include "methods.h"

/* A batch axis along which b stays the same, and a and c carry on evenly, is just more rows.
 * Whether m ends up as 1 depends on shapes alone, so strides cannot change the order of sums. */
static void gather_batch(tki_gemm *g, const tk_view *a, const tk_view *b, const tk_view *out) {
    bool shares_b = true;
    g->batch_rank = 0;
    g->items = 1;
    for (int back = 2; back < out->rank; back++) shares_b &= !b || tki_size_from_end(b, back) == 1;
    for (int back = 2; back < out->rank; back++) {
        tki_batch_axis axis = {tki_size_from_end(out, back), tki_stride_from_end(a, back),
                               b ? tki_stride_from_end(b, back) : 0,
                               tki_stride_from_end(out, back)};
        if (axis.size == 1) continue;
        if (shares_b && g->m == 1) g->a.row_stride = axis.a_stride, g->c.row_stride = axis.c_stride;
        if (shares_b && axis.a_stride == g->m * g->a.row_stride &&
            axis.c_stride == g->m * g->c.row_stride) {
            g->m *= axis.size;
        } else {
            g->batch[g->batch_rank++] = axis;
            g->items *= axis.size;
        }
    }
}

/* Computes the transpose of c. A bias has one value, which then serves every column. */
static void transpose_problem(tki_gemm *g) {
    const tki_matrix a = g->a;
    const int64_t rows = g->m;
    g->a = tki_transposed(g->b);
    g->b = tki_transposed(a);
    g->c = tki_transposed(g->c);
    g->bias.column_stride = 0;
    g->swaps_operands = true;
    g->m = g->n;
    g->n = rows;
    for (int i = 0; i < g->batch_rank; i++) {
        int64_t stride = g->batch[i].a_stride;
        g->batch[i].a_stride = g->batch[i].b_stride;
        g->batch[i].b_stride = stride;
    }
}

/* A transposed a is then a b whose rows are read in order, and a narrow b fills its lanes. */
static bool gains_by_transposing(const tki_gemm *g) {
    return !g->prepacked && !g->has_bias && g->n <= 3 * g->kernels->gemm->tile_rows &&
           g->m >= 4 * g->n && g->k > TKI_SHORT_DEPTH && !tki_is_ready(g->kernels, g->a) &&
           tki_is_ready(g->kernels, tki_transposed(g->a));
}

static tki_gemm_method tile_method(const tki_gemm *g) {
    const tki_kernels *kernels = g->kernels;
    if (g->prepacked) {
        /* Converting in registers is repeated for each strip, so it suits only a few. */
        bool in_registers = kernels->type == TK_F32 && g->m <= 8 * kernels->gemm->tile_rows;
        if (g->prepacked->kernel.paired_panels && in_registers) return TKI_B_PREPACKED;
        return g->prepacked->kernel.plain_panels &&
                       (g->prepacked->type == kernels->type || in_registers)
                   ? TKI_B_PREPACKED
                   : TKI_B_WIDENED;
    }
    if (!tki_is_ready(kernels, g->b) || g->n < kernels->lanes) return TKI_B_COPIED;
    /* Loads that straddle cache lines cost about half a copy for each strip that makes them. */
    const tki_tuning tuning = tki_tuning_table();
    const int64_t span = tki_min(g->k, kernels->gemm->slab_depth) * tki_abs(g->b.row_stride);
    if (g->m > kernels->gemm->tile_rows * (span <= tuning.in_place_bytes ? 3 : 1))
        return TKI_B_COPIED;
    const bool collides = g->b.row_stride % 1024 == 0 && span > tuning.in_place_bytes;
    return g->k <= TKI_SLICE_DEPTH || (span <= tuning.slab_bytes && !collides) ? TKI_B_IN_PLACE
                                                                               : TKI_B_IN_SLICES;
}

/* What decides the order of sums comes first, and looks at no stride. */
static tki_gemm_method choose_method(tki_gemm *g) {
    const tk_prepacked *packed = g->prepacked;
    if (g->k == 0) return TKI_NO_SUMS;
    const bool is_bfloat16 = g->a.type == TK_BF16 && g->kernels->type == TK_F32;
    if (packed && packed->kernel.multiply && (is_bfloat16 || !packed->kernel.paired_panels))
        return TKI_PREPARED;
    if (packed ? packed->kernel.panel_columns == 1
               : g->n > 1 && tki_is_narrow(g->kernels, g->k, g->n))
        return TKI_DOTS;
    if (!packed && g->k > TKI_SHORT_DEPTH && (g->m == 1 || g->n == 1)) {
        if (g->m > 1) transpose_problem(g);
        return tki_suits_lone_dots(g) ? TKI_LONE_DOTS : TKI_STREAMED;
    }
    const bool small = tki_suits_small(g);
    if (tki_suits_across(g, small)) return TKI_TINY;
    if (small) return TKI_SMALL;
    if (gains_by_transposing(g)) transpose_problem(g);
    return tile_method(g);
}

void tki_gemm_plan(tki_gemm *g, tki_team *team, bool f64, const tk_view *a, const tk_view *b,
                   const tki_packed_operand *packed_b, const tk_view *bias,
                   tk_activation activation, double alpha, double beta, const tk_view *out) {
    const tki_isa *isa = packed_b ? packed_b->matrix->isa : tki_current_isa();
    f64 |=
        tki_is_f64(a) || tki_is_f64(out) || (packed_b ? packed_b->matrix->type : b->type) == TK_F64;
    g->kernels = f64 ? isa->f64 : isa->f32;
    g->m = tki_size_from_end(out, 1);
    g->n = tki_size_from_end(out, 0);
    g->k = alpha == 0 ? 0 : tki_size_from_end(a, 0);
    g->a = tki_matrix_of(a);
    g->b = b ? tki_matrix_of(b) : (tki_matrix){0};
    g->c = tki_matrix_of(out);
    g->bias = bias ? tki_matrix_of(bias) : (tki_matrix){0};
    g->prepacked = g->k && packed_b ? packed_b->matrix : NULL;
    g->packed_column = packed_b ? packed_b->first_column : 0;
    g->alpha = g->k ? alpha : 0;
    g->beta = beta;
    g->activation = activation;
    g->has_bias = bias != NULL;
    g->swaps_operands = false;
    g->scratch_bytes = g->slabs_at_once = 0;
    g->workers = tki_without_scratch(1);
    g->is_empty = tki_is_empty(out);
    if (g->is_empty) return;

    gather_batch(g, a, b, out);
    g->method = g->prepacked && packed_b->is_transposed ? TKI_B_TRANSPOSED : choose_method(g);
    if (g->method == TKI_PREPARED)
        tki_plan_prepared(g, team);
    else if (g->method == TKI_SMALL)
        tki_plan_small(g, team);
    else if (g->method == TKI_TINY)
        tki_plan_across(g, team);
    else if (g->method == TKI_LONE_DOTS)
        tki_plan_lone_dots(g, team);
    else
        tki_plan_pieces(g, team);
}
