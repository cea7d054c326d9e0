/* Stacks of experts, the transposed product, and lookups. A quantised matrix's weights are those
 * that tk_quantize and tk_dequantize give, which quantized.c checks. */
#include <float.h>
#include <kernels/formats/list.h>

#include "call.h"

enum { M, N, K, EXPERTS, CHOSEN, FORMAT, TRANSPOSES, OWN_BIASES, THROUGH_BLOCKS };
enum { A, B, C, BIAS, IDS };

static tk_format format_of(const call *c) { return (tk_format)c->integers[FORMAT]; }

/* b is stored as a dense layer's weights are, n x k, for each expert. */
static void draw_weights(call *c, int64_t experts) {
    int64_t *n = c->integers;
    draw_sizes(c, M, 3, 20000, 1500000 / experts);
    n[FORMAT] = one_in(c->source, 2) ? TK_UNQUANTIZED : draw(c->source, TKI_NUM_FORMATS);
    while (c->shape != VACUOUS && n[FORMAT] && n[N] > 2 && n[N] * experts * (n[K] + 255) > 100000)
        n[N] /= 2;
    n[EXPERTS] = experts;
    add_floats(c, B, "b", COPIED, experts * n[N], n[K]);
}

/* In float64, one row of k for each column of each matrix. */
static double *weights_of(const call *c) {
    const array *b = &c->arrays[B];
    double *weights = memcpy(must_have(malloc((b->count + 1) * sizeof *weights)), b->values,
                             b->count * sizeof *weights);
    /* With no instruction set, every call is refused and no result is looked at. */
    if (!format_of(c) || b->count == 0 || !tk_isa()) return weights;
    const int64_t padded = (b->columns + 255) / 256 * 256;
    float *row = must_have(malloc(padded * sizeof *row));
    char *blocks = must_have(malloc(2 * padded));
    for (int64_t start = 0; start < b->count; start += b->columns) {
        for (int64_t i = 0; i < padded; i++)
            row[i] = i < b->columns ? (float)b->values[start + i] : 0;
        CHECK(tk_quantize(NULL, format_of(c), 1, padded, row, TK_F32, padded, blocks, 2 * padded) ==
              TK_OK);
        CHECK(tk_dequantize(NULL, format_of(c), 1, padded, blocks, 2 * padded, row, TK_F32,
                            padded) == TK_OK);
        for (int64_t i = 0; i < b->columns; i++) weights[start + i] = row[i];
    }
    free(row), free(blocks);
    return weights;
}

static array *add_ids(call *c, int64_t rows, int64_t columns, int64_t count) {
    array *ids = add_array(c, IDS, "ids", 0, one_in(c->source, 2) ? I32 : I64, rows, columns);
    const int64_t used = one_in(c->source, 4) ? 1 : count;
    for (int64_t i = 0; i < ids->count; i++)
        ids->values[i] = (double)(count - 1 - random_bits(c->source) % used);
    refuse_elements(ids, TK_ERR_BOUNDS, 2, (const double[]){-1, (double)count});
    return ids;
}

static void draw_operands(call *c, int64_t biases) {
    const int64_t *n = c->integers, columns = n[n[TRANSPOSES] ? K : N];
    c->alpha = draw_scale(c);
    c->beta = one_in(c->source, 2) ? draw_scale(c) : 0;
    draw_activation(c);
    add_floats(c, A, "a", STRIDED, n[M], n[n[TRANSPOSES] ? N : K]);
    const array *out = add_floats(c, C, "c", OUTPUT | STRIDED, n[M] * n[CHOSEN], columns);
    add_array(c, BIAS, "bias", OPTIONAL_ARRAY | FIXED_TYPE, out->element, biases, columns);
}

static void draw_experts(call *c) {
    int64_t *n = c->integers;
    draw_weights(c, 2 + draw(c->source, 4));
    n[CHOSEN] = c->shape == FULL ? 2 : 1 + draw(c->source, 3);
    refuse_integer(c, "chosen -1", &n[CHOSEN], -1, TK_ERR_SHAPE);
    refuse_integer(c, "experts -1", &n[EXPERTS], -1, TK_ERR_SHAPE);
    refuse_integer(c, "an unknown format", &n[FORMAT], TKI_NUM_FORMATS, TK_ERR_ARGUMENT);
    draw_enum(c, TRANSPOSES, 2, TK_ERR_ARGUMENT);
    n[OWN_BIASES] = draw(c->source, 2);
    n[THROUGH_BLOCKS] =
        n[FORMAT] && c->shape != VACUOUS && n[K] % tk_block_weights(format_of(c)) == 0;
    draw_operands(c, n[OWN_BIASES] ? n[EXPERTS] : 1);
    add_ids(c, n[M], n[CHOSEN], n[EXPERTS]);
}

static void draw_transposed(call *c) {
    draw_weights(c, 1);
    c->integers[CHOSEN] = c->integers[TRANSPOSES] = 1;
    draw_operands(c, 1);
}

static void predict_products(call *c) {
    const int64_t *n = c->integers, depth = c->alpha ? c->arrays[A].columns : 0;
    const array *a = c->arrays;
    array *out = &c->arrays[C];
    double *weights = weights_of(c);
    for (int64_t at = 0; at < out->count; at++) {
        const int64_t row = at / out->columns, j = at % out->columns;
        const int64_t expert = a[IDS].name ? (int64_t)a[IDS].values[row] : 0;
        const double *matrix = weights + expert * n[N] * n[K],
                     *left = a[A].values + row / n[CHOSEN] * depth;
        for (int64_t p = 0; p < depth; p++)
            add_product(out, at,
                        c->alpha * left[p] * matrix[n[TRANSPOSES] ? p * n[K] + j : j * n[K] + p]);
        if (a[BIAS].name)
            add_product(out, at, a[BIAS].values[n[OWN_BIASES] * expert * out->columns + j]);
    }
    free(weights);
    add_previous(c, out);
    const double epsilon = epsilon_of(c, 1 << A | 1 << C | (format_of(c) ? 0 : 1 << B));
    bound_sums(out, epsilon, depth);
    apply_activation(c, out, epsilon);
}

/* Replaces a stack by one that is made of its own blocks. */
static tk_status repack(const call *c, tk_context *ctx, tk_prepacked **stack) {
    const int64_t *n = c->integers;
    const int64_t stride = n[K] / tk_block_weights(format_of(c)) * tk_block_bytes(format_of(c)) + 3;
    guarded blocks = {0};
    guarded_reserve(&blocks, n[EXPERTS] * n[N] * stride + 1);
    tk_status status = tk_prepacked_to_blocks(ctx, *stack, blocks.start, stride);
    tk_prepacked_destroy(*stack);
    *stack = NULL;
    if (status == TK_OK)
        status = tk_prepack_stack_blocks(ctx, format_of(c), TK_COMPUTE_FLOAT32, n[EXPERTS], n[K],
                                         n[N], blocks.start, stride, stack);
    guarded_free(&blocks);
    return status;
}

static tk_status run_experts(const call *c, tk_context *ctx) {
    const int64_t *n = c->integers;
    const array *a = c->arrays;
    tk_prepacked *stack = NULL;
    tk_status status = tk_prepack_stack(
        ctx, format_of(c), TK_COMPUTE_FLOAT32, TK_TRANS, n[EXPERTS], n[K], n[N], PACKED(a[B]), n[K],
        a[B].count / (a[B].rows ? a[B].rows : 1) * (n[N] & 0xffffff), (tk_dtype)a[B].element,
        &stack);
    if (status == TK_OK && n[THROUGH_BLOCKS]) status = repack(c, ctx, &stack);
    if (status != TK_OK) return status;
    CHECK(tk_prepacked_experts(stack) == n[EXPERTS] && tk_prepacked_rows(stack) == n[K]);
    status = tk_gemm_experts(ctx, n[M], n[CHOSEN], c->alpha, MATRIX(a[A]), stack,
                             (tk_trans)n[TRANSPOSES], INDICES(a[IDS]), c->beta, MATRIX(a[C]),
                             a[BIAS].data, n[OWN_BIASES] * a[C].columns, activation_of(c));
    tk_prepacked_destroy(stack);
    return status;
}

static tk_status pack_one(const call *c, tk_context *ctx, tk_prepacked **b) {
    const int64_t *n = c->integers;
    const array *given = &c->arrays[B];
    return format_of(c) ? tk_prepack_quantized(ctx, format_of(c), TK_COMPUTE_INT8, TK_TRANS, n[K],
                                               n[N], PACKED(*given), n[K], b)
                        : tk_prepack(ctx, TK_TRANS, n[K], n[N], PACKED(*given), n[K],
                                     (tk_dtype)given->element, b);
}

static tk_status run_transposed(const call *c, tk_context *ctx) {
    const array *a = c->arrays;
    tk_prepacked *b = NULL;
    tk_status status = pack_one(c, ctx, &b);
    if (status == TK_OK)
        status =
            tk_gemm_prepacked_transposed(ctx, TK_NO_TRANS, c->integers[M], c->alpha, MATRIX(a[A]),
                                         b, c->beta, MATRIX(a[C]), a[BIAS].data, activation_of(c));
    tk_prepacked_destroy(b);
    return status;
}

static void draw_take(call *c) {
    int64_t *n = c->integers;
    draw_weights(c, 1);
    if (n[N] == 0) n[M] = 0;
    add_ids(c, 1, n[M], n[N]);
    add_floats(c, C, "y", OUTPUT | STRIDED, n[M], n[K]);
}

static void predict_take(call *c) {
    array *out = &c->arrays[C];
    double *weights = weights_of(c);
    for (int64_t at = 0; at < out->count; at++)
        out->expected[at] =
            weights[(int64_t)c->arrays[IDS].values[at / out->columns] * out->columns +
                    at % out->columns];
    free(weights);
}

static tk_status run_take(const call *c, tk_context *ctx) {
    tk_prepacked *b = NULL;
    tk_status status = pack_one(c, ctx, &b);
    if (status == TK_OK)
        status = tk_prepacked_take(ctx, b, c->integers[M], INDICES(c->arrays[IDS]),
                                   MATRIX(c->arrays[C]));
    tk_prepacked_destroy(b);
    return status;
}

const operation GEMM_EXPERTS = {"gemm_experts", draw_experts, predict_products, run_experts};
const operation GEMM_TRANSPOSED = {"gemm_transposed", draw_transposed, predict_products,
                                   run_transposed};
const operation TAKE = {"take", draw_take, predict_take, run_take};
