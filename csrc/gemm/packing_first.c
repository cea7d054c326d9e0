/* A product on the matrix units whose b is not prepacked. It packs some columns of b into scratch,
 * multiplies by them, and goes on to the next. Whether it runs follows from shapes and types. */
#include "methods.h"

enum { PART_BYTES = 12 << 20, LEAST_PART_COLUMNS = 512, LEAST_MULTIPLY_ADDS = 1 << 22 };

/* With fewer, packing b or splitting a costs more than the units save. */
static const struct {
    int64_t rows, columns, depth;
} LEAST[] = {
    [TK_COMPUTE_BFLOAT16X6] = {512, 256, 128},
    [TK_COMPUTE_BFLOAT16X3] = {128, 64, 64},
    [TK_COMPUTE_BFLOAT16] = {48, 32, 32},
    [TK_COMPUTE_DEFAULT] = {48, 32, 32}, /* of bfloat16 operands */
};

static bool is_shared(const tk_view *b) {
    for (int back = 2; back < b->rank; back++)
        if (tki_size_from_end(b, back) != 1) return false;
    return true;
}

static int64_t count_items(const tk_view *out) {
    int64_t items = 1;
    for (int back = 2; back < out->rank; back++) items *= tki_size_from_end(out, back);
    return items;
}

bool tki_plan_packing_first(tk_prepacked *part, tk_compute compute, const tk_view *a,
                            const tk_view *b, double alpha, const tk_view *out) {
    if (!(tki_current_isa()->needs & TKI_AVX512_BF16) || alpha == 0 || tki_is_f64(a) ||
        tki_is_f64(b) || tki_is_f64(out) || tki_is_empty(out))
        return false;
    if (compute == TK_COMPUTE_DEFAULT && a->type == TK_F32 && b->type == TK_F32)
        compute = TK_COMPUTE_BFLOAT16X6;
    const bool are_bfloat16 = a->type == TK_BF16 && b->type == TK_BF16;
    if (compute == TK_COMPUTE_FLOAT32 || (compute == TK_COMPUTE_DEFAULT && !are_bfloat16))
        return false;
    const int64_t rows = tki_size_from_end(out, 1) * (is_shared(b) ? count_items(out) : 1);
    const int64_t n = tki_size_from_end(out, 0), k = tki_size_from_end(a, 0);
    if (rows < LEAST[compute].rows || n < LEAST[compute].columns || k < LEAST[compute].depth ||
        tki_times(rows * n, k) < LEAST_MULTIPLY_ADDS)
        return false;
    *part = tki_plan_matrix(b->type, TK_UNQUANTIZED, compute, k, n);
    if (!part->kernel.multiply) return false;
    const int64_t most = tki_max(PART_BYTES / part->kernel.panel_bytes,
                                 LEAST_PART_COLUMNS / part->kernel.panel_columns);
    part->num_panels = tki_ceil_div(part->num_panels, tki_ceil_div(part->num_panels, most));
    return true;
}

/* The matrix that one item of out's batch takes from a view. */
static void narrow_to_item(tk_view *to, const tk_view *view, const tk_view *out, int64_t item) {
    tki_matrix matrix = tki_matrix_of(view);
    for (int back = 2; back < out->rank; item /= tki_size_from_end(out, back++))
        matrix.data += item % tki_size_from_end(out, back) * tki_stride_from_end(view, back);
    tki_view_of(to, matrix, tki_size_from_end(view, 1), tki_size_from_end(view, 0));
}

static void narrow_to_columns(tk_view *view, int64_t left, int64_t columns) {
    view->data += left * view->strides[view->rank - 1];
    view->shape[view->rank - 1] = columns;
}

typedef struct {
    const tk_view *a, *b, *bias, *out;
    tk_activation activation;
    double alpha, beta;
    int64_t n, part_columns;
} whole_product;

typedef struct {
    tk_prepacked packed;
    tk_view a, b, bias, out;
    tki_gemm gemm;
} part_product;

static void plan_part(part_product *p, tki_team *team, const whole_product *w, int64_t item,
                      int64_t left) {
    p->a = *w->a, p->out = *w->out;
    narrow_to_item(&p->b, w->b, w->out, item);
    if (!is_shared(w->b)) {
        narrow_to_item(&p->a, w->a, w->out, item);
        narrow_to_item(&p->out, w->out, w->out, item);
    }
    p->packed.n = tki_min(w->part_columns, w->n - left);
    p->packed.num_panels = tki_ceil_div(p->packed.n, p->packed.kernel.panel_columns);
    narrow_to_columns(&p->b, left, p->packed.n);
    narrow_to_columns(&p->out, left, p->packed.n);
    if (w->bias) p->bias = *w->bias, narrow_to_columns(&p->bias, left, p->packed.n);
    tki_gemm_plan(&p->gemm, team, false, &p->a, NULL, &(tki_packed_operand){&p->packed},
                  w->bias ? &p->bias : NULL, w->activation, w->alpha, w->beta, &p->out);
}

tk_status tki_run_packing_first(tki_team *team, tk_prepacked part, const tk_view *a,
                                const tk_view *b, const tk_view *bias, tk_activation activation,
                                double alpha, double beta, const tk_view *out) {
    const whole_product whole = {a,    b,          bias,
                                 out,  activation, alpha,
                                 beta, part.n,     part.num_panels * part.kernel.panel_columns};
    part_product p = {part};
    int64_t most_scratch = 0, total = 0;
    for (int64_t left = 0; left < whole.n; left += whole.part_columns) {
        plan_part(&p, team, &whole, 0, left);
        most_scratch = tki_max(most_scratch, p.gemm.scratch_bytes);
    }
    tki_reserve(&total, 1, most_scratch);
    const int64_t packed_at = tki_reserve(&total, part.num_panels, part.kernel.panel_bytes);
    char *scratch = tki_scratch_acquire(total);
    if (!scratch) return TK_ERR_MEMORY;
    p.packed.bytes = scratch + packed_at;
    const int64_t items = is_shared(b) ? 1 : count_items(out);
    for (int64_t item = 0; item < items; item++)
        for (int64_t left = 0; left < whole.n; left += whole.part_columns) {
            plan_part(&p, team, &whole, item, left);
            tki_pack(team, &p.packed, &p.b);
            tki_gemm_run(&p.gemm, team, (tki_gemm_data){p.a.data, NULL, p.out.data, p.bias.data},
                         scratch);
        }
    tki_scratch_release(scratch);
    return TK_OK;
}
