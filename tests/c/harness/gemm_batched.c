/* tk_gemm_batched. Each array holds all its matrices: stacked, side by side, or one for all. */
#include "call.h"

enum { BATCH, M, N, K, TRANS_A, TRANS_B, LAYOUTS, EXTRA_STRIDES = LAYOUTS + 3 };
enum { A, B, C, BIAS };
enum { STACKED, SIDE_BY_SIDE, SHARED };

/* The rows and columns of one stored matrix. */
static int64_t size_of_matrix(const call *c, int array, int axis) {
    static const int sizes[][2] = {[A] = {M, K}, [B] = {K, N}, [C] = {M, N}};
    const bool transposed = array != C && c->integers[TRANS_A + array] == TK_TRANS;
    return c->integers[sizes[array][axis ^ transposed]];
}

static void add_batch(call *c, int array, const char *name, int flags) {
    /* An input's short stride is a mistake only if it is shorter than one matrix's rows. */
    const int64_t batch = c->integers[BATCH];
    const int layouts = batch == 0 ? 1 : array == C ? 2 : c->shape == FULL ? 1 : 3;
    const int64_t layout = c->integers[LAYOUTS + array] = draw(c->source, layouts);
    add_floats(c, array, name, STRIDED | flags,
               size_of_matrix(c, array, 0) * (layout == STACKED ? batch : 1),
               size_of_matrix(c, array, 1) * (layout == SIDE_BY_SIDE ? batch : 1));
    int64_t *extra = &c->integers[EXTRA_STRIDES + array];
    refuse_integer(c, "a negative batch stride", extra, -1000000, TK_ERR_SHAPE);
    refuse_integer(c, "a batch stride past all memory", extra, INT64_MAX / 2, TK_ERR_ARGUMENT);
    if (array == C && layout == SIDE_BY_SIDE)
        refuse_integer(c, "outputs that share a column", extra, -1, TK_ERR_SHAPE);
}

static void draw_batched(call *c) {
    draw_sizes(c, BATCH, 4, 60000, 1000000);
    draw_enum(c, TRANS_A, 2, TK_ERR_ARGUMENT);
    draw_enum(c, TRANS_B, 2, TK_ERR_ARGUMENT);
    c->alpha = draw_scale(c);
    c->beta = one_in(c->source, 2) ? draw_scale(c) : 0;
    draw_activation(c);
    add_batch(c, A, "a", SPECIALS);
    add_batch(c, B, "b", SPECIALS);
    add_batch(c, C, "c", OUTPUT);
    add_floats(c, BIAS, "bias", OPTIONAL_ARRAY, 1, c->integers[N]);
}

/* From one matrix to the next, if the array's rows are `stride` apart. */
static int64_t batch_stride(const call *c, int array, int64_t stride) {
    const int64_t layout = c->integers[LAYOUTS + array];
    if (layout == SHARED || c->arrays[array].count == 0) return 0;
    /* Unsigned, since a mistake may make either enormous. */
    const uint64_t step = layout == STACKED ? (uint64_t)size_of_matrix(c, array, 0) * stride
                                            : (uint64_t)size_of_matrix(c, array, 1);
    return (int64_t)(step + c->integers[EXTRA_STRIDES + array]);
}

/* Where an element of op(array) is among the packed values. */
static int64_t index_of(const call *c, int array, int64_t item, int64_t row, int64_t column) {
    const int64_t stride = c->arrays[array].columns;
    const bool transposed = array != C && c->integers[TRANS_A + array];
    return item * batch_stride(c, array, stride) +
           (transposed ? column * stride + row : row * stride + column);
}

static void predict_batched(call *c) {
    const int64_t m = c->integers[M], n = c->integers[N], k = c->alpha ? c->integers[K] : 0;
    const array *a = &c->arrays[A], *b = &c->arrays[B], *bias = &c->arrays[BIAS];
    array *out = &c->arrays[C];
    for (int64_t number = 0; number < out->count; number++) {
        const int64_t item = number / n / m, i = number / n % m, j = number % n;
        const int64_t at = index_of(c, C, item, i, j);
        for (int64_t p = 0; p < k; p++)
            add_product(out, at,
                        c->alpha * a->values[index_of(c, A, item, i, p)] *
                            b->values[index_of(c, B, item, p, j)]);
        if (bias->name) add_product(out, at, bias->values[j]);
    }
    add_previous(c, out);
    const double epsilon = epsilon_of(c, 1 << A | 1 << B | 1 << C);
    bound_sums(out, epsilon, k);
    apply_activation(c, out, epsilon);
}

#define BATCH_OF(index) MATRIX(c->arrays[index]), batch_stride(c, index, c->arrays[index].stride)

static tk_status run_batched(const call *c, tk_context *ctx) {
    const int64_t *i = c->integers;
    return tk_gemm_batched(ctx, (tk_trans)i[TRANS_A], (tk_trans)i[TRANS_B], i[BATCH], i[M], i[N],
                           i[K], c->alpha, BATCH_OF(A), BATCH_OF(B), c->beta, BATCH_OF(C),
                           PACKED(c->arrays[BIAS]), activation_of(c));
}

const operation GEMM_BATCHED = {"gemm_batched", draw_batched, predict_batched, run_batched};
