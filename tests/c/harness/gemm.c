/* tk_gemm, and tk_prepack with tk_gemm_prepacked; and both with a `compute`. */
#include <float.h>

#include "call.h"

enum { M, N, K, TRANS_A, TRANS_B, TYPE_PACKED, COMPUTE };
enum { A, B, C, BIAS };

static void draw_compute(call *c) {
    c->is_narrow = true;
    c->integers[COMPUTE] = TK_COMPUTE_FLOAT32 + draw(c->source, TK_COMPUTE_DEFAULT);
    refuse_integer(c, "int8 on floats", &c->integers[COMPUTE], TK_COMPUTE_INT8, TK_ERR_ARGUMENT);
    refuse_integer(c, "an unknown compute", &c->integers[COMPUTE], TK_COMPUTE_DEFAULT + 1,
                   TK_ERR_ARGUMENT);
}

/* The matrix units leave thin matrices alone, and small ones too unless they are prepacked. */
static void grow_for_matrix_units(call *c, bool is_prepacked) {
    int64_t *size = c->integers;
    if (c->shape == SMALL && !one_in(c->source, 4))
        size[K] = 32 + size[K] % 600, size[N] = 16 + size[N] % 100, size[M] %= 70;
    if (c->shape != LARGE || is_prepacked) return;
    const bool needs_most = size[COMPUTE] == TK_COMPUTE_BFLOAT16X6;
    size[M] = (needs_most ? 512 : 160) + draw(c->source, 40);
    size[N] = 256 + draw(c->source, 40), size[K] = 128 + draw(c->source, 40);
}

static void draw_product(call *c, int b_flags) {
    draw_sizes(c, M, 3, 60000, 4000000);
    int64_t *size = c->integers;
    /* These keep the arrays of a thin product small. */
    for (int i = M; c->shape == LARGE && i <= K; i++)
        while (size[i] * size[(i + 1) % 3] > 600000) size[size[i] > 1000 ? i : (i + 1) % 3] /= 2;
    if (c->is_narrow) grow_for_matrix_units(c, b_flags & COPIED);
    const int64_t m = size[M], n = size[N], k = size[K];
    const bool trans_a = draw_enum(c, TRANS_A, 2, TK_ERR_ARGUMENT);
    const bool trans_b = draw_enum(c, TRANS_B, 2, TK_ERR_ARGUMENT);
    c->alpha = draw_scale(c);
    c->beta = one_in(c->source, 2) ? draw_scale(c) : 0;
    draw_activation(c);
    add_floats(c, A, "a", STRIDED | SPECIALS, trans_a ? k : m, trans_a ? m : k);
    add_floats(c, B, "b", STRIDED | SPECIALS | b_flags, trans_b ? n : k, trans_b ? k : n);
    element type = add_floats(c, C, "c", STRIDED | OUTPUT, m, n)->element;
    add_array(c, BIAS, "bias", OPTIONAL_ARRAY | FIXED_TYPE, type, 1, n);
}

static void predict_product(call *c, element type_b) {
    const int64_t m = c->integers[M], n = c->integers[N], k = c->alpha ? c->integers[K] : 0;
    const array *a = &c->arrays[A], *b = &c->arrays[B], *bias = &c->arrays[BIAS];
    array *out = &c->arrays[C];
    double *row = must_have(malloc(n * sizeof *row));
    for (int64_t p = 0; p < k; p++) {
        for (int64_t j = 0; j < n; j++)
            row[j] = round_to(type_b, b->values[c->integers[TRANS_B] ? j * k + p : p * n + j]);
        for (int64_t i = 0; i < m; i++) {
            double scaled = c->alpha * a->values[c->integers[TRANS_A] ? p * m + i : i * k + p];
            for (int64_t j = 0; j < n; j++) add_product(out, i * n + j, scaled * row[j]);
        }
    }
    free(row);
    for (int64_t i = 0; bias->name && i < out->count; i++) add_product(out, i, bias->values[i % n]);
    add_previous(c, out);
    const double epsilon = type_b == F64 ? DBL_EPSILON : epsilon_of(c, 1 << A | 1 << C);
    bound_rounded_sums(out, epsilon, k, (tk_compute)c->integers[COMPUTE]);
    apply_activation(c, out, epsilon);
}

static void draw_gemm(call *c) { draw_product(c, 0); }
static void predict_gemm(call *c) { predict_product(c, c->arrays[B].element); }

static tk_status run_gemm(const call *c, tk_context *ctx) {
    const int64_t *i = c->integers;
    const array *a = c->arrays;
    return tk_gemm(ctx, (tk_trans)i[TRANS_A], (tk_trans)i[TRANS_B], i[M], i[N], i[K], c->alpha,
                   MATRIX(a[A]), MATRIX(a[B]), c->beta, MATRIX(a[C]), a[BIAS].data,
                   activation_of(c));
}

static void draw_gemm_with(call *c) { draw_compute(c), draw_gemm(c); }

static tk_status run_gemm_with(const call *c, tk_context *ctx) {
    const int64_t *i = c->integers;
    const array *a = c->arrays;
    return tk_gemm_with(ctx, (tk_compute)i[COMPUTE], (tk_trans)i[TRANS_A], (tk_trans)i[TRANS_B], 1,
                        i[M], i[N], i[K], c->alpha, MATRIX(a[A]), 0, MATRIX(a[B]), 0, c->beta,
                        MATRIX(a[C]), 0, a[BIAS].data, (tk_dtype)a[C].type, activation_of(c));
}

static void draw_prepacked(call *c) {
    draw_product(c, COPIED);
    draw_enum(c, TYPE_PACKED, 4, TK_ERR_DTYPE);
    if (!one_in(c->source, 2)) c->integers[TYPE_PACKED] = c->arrays[B].element;
    if (c->is_narrow && c->integers[TYPE_PACKED] == F64) c->integers[TYPE_PACKED] = BF16;
    if (c->integers[COMPUTE] == TK_COMPUTE_BFLOAT16) c->integers[TYPE_PACKED] = F32;
}

static void draw_prepacked_with(call *c) { draw_compute(c), draw_prepacked(c); }

static void predict_prepacked(call *c) { predict_product(c, (element)c->integers[TYPE_PACKED]); }

static tk_status multiply_rows(const call *c, tk_context *ctx, const tk_prepacked *b, int64_t first,
                               int64_t rows) {
    array a = c->arrays[A], out = c->arrays[C];
    const tk_trans trans = (tk_trans)c->integers[TRANS_A];
    if (first > 0) {
        a.data = (char *)a.data + first * (trans ? 1 : a.stride) * size_of(a.element);
        out.data = (char *)out.data + first * out.stride * size_of(out.element);
    }
    return tk_gemm_prepacked(ctx, trans, rows, c->alpha, MATRIX(a), b, c->beta, MATRIX(out),
                             c->arrays[BIAS].data, activation_of(c));
}

static tk_status run_prepacked(const call *c, tk_context *ctx) {
    const int64_t *i = c->integers;
    tk_prepacked *b = NULL;
    const tk_trans trans = (tk_trans)i[TRANS_B];
    const tk_dtype type = (tk_dtype)i[TYPE_PACKED];
    tk_status status = c->is_narrow
                           ? tk_prepack_with(ctx, (tk_compute)i[COMPUTE], trans, i[K], i[N],
                                             MATRIX(c->arrays[B]), type, &b)
                           : tk_prepack(ctx, trans, i[K], i[N], MATRIX(c->arrays[B]), type, &b);
    CHECK((status == TK_OK) == (b != NULL));
    /* Split, the rows go 1, 2, 4, ... at a time, and the last call takes the rest. */
    const bool splits = c->splits_rows && c->arrays[A].count && c->arrays[C].count;
    int64_t done = 0;
    for (int64_t rows = 1; status == TK_OK && splits && done + rows < i[M]; done += rows, rows *= 2)
        status = multiply_rows(c, ctx, b, done, rows);
    if (status == TK_OK) status = multiply_rows(c, ctx, b, done, i[M] - done);
    tk_prepacked_destroy(b);
    return status;
}

const operation GEMM = {"gemm", draw_gemm, predict_gemm, run_gemm};
const operation GEMM_PREPACKED = {"gemm_prepacked", draw_prepacked, predict_prepacked,
                                  run_prepacked};
const operation GEMM_WITH = {"gemm_with", draw_gemm_with, predict_gemm, run_gemm_with};
const operation GEMM_PREPACKED_WITH = {"gemm_prepacked_with", draw_prepacked_with,
                                       predict_prepacked, run_prepacked};
