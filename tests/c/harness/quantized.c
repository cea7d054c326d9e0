/* The functions of quantised weights, against a decoder that reads one weight at a time. */
#include <float.h>
#include <kernels/formats/list.h>

#include "call.h"

enum { M, N, K, FORMAT, COMPUTE, TRANS };
enum { A, B, C, BIAS };

static tk_format format_of(const call *c) { return (tk_format)(c->integers[FORMAT] + 1); }

static int64_t bytes_for(const call *c, int64_t k) {
    const int weights = tk_block_weights(format_of(c));
    return (k + weights - 1) / weights * tk_block_bytes(format_of(c));
}

/* `bytes` holds a row of blocks, a byte in each double. */
static float half_at(const double *bytes) {
    const uint16_t bits = (uint16_t)(bytes[0] + 256 * bytes[1]);
    return (float)decode(F16, &bits);
}

static int bits_at(const double *byte, int shift, int count) {
    return (int)*byte >> shift & ((1 << count) - 1);
}

static int q4_k_factor(const double *packed, int group, int which) {
    if (group < 4) return bits_at(packed + 4 * which + group, 0, 6);
    return bits_at(packed + 4 + group, 4 * which, 4) +
           16 * bits_at(packed + 4 * which + group - 4, 6, 2);
}

/* Code i of 32, in q4_0's order. */
static int nibble_at(const double *bytes, int i) { return bits_at(bytes + i % 16, i / 16 * 4, 4); }

/* These are for code i of 256. */
static int k_nibble_at(const double *bytes, int i) {
    return bits_at(bytes + i / 64 * 32 + i % 32, i % 64 / 32 * 4, 4);
}

static int k_pair_at(const double *bytes, int i) {
    return bits_at(bytes + i / 128 * 32 + i % 32, i % 128 / 32 * 2, 2);
}

static int k_bit_at(const double *bytes, int i) { return bits_at(bytes + i % 32, i / 32, 1); }

static int five_bits_at(const double *bytes, int i) {
    return nibble_at(bytes + 4, i) + 16 * bits_at(bytes + i / 8, i % 8, 1);
}

static int q3_k_factor(const double *packed, int group) {
    return bits_at(packed + group % 8, group / 8 * 4, 4) +
           16 * bits_at(packed + 8 + group % 4, group / 4 * 2, 2) - 32;
}

static int iq4_xs_factor(const double *packed, int group) {
    return bits_at(packed + 2 + group / 2, group % 2 * 4, 4) +
           16 * bits_at(packed + group / 4, group % 4 * 2, 2) - 32;
}

static float min_of(tk_format format, const double *block, int i) {
    switch (format) {
    case TK_Q4_1:
    case TK_Q5_1: return -half_at(block + 2);
    case TK_Q4_K:
    case TK_Q5_K: return half_at(block + 2) * q4_k_factor(block + 4, i / 32, 1);
    case TK_Q2_K: return half_at(block + 82) * bits_at(block + i / 16, 4, 4);
    default: return 0;
    }
}

/* The weight is the result less `*min`. */
static float scaled_code(tk_format format, const double *row, int64_t index, float *min) {
    static const int iq4[] = {-127, -104, -83, -65, -49, -35, -22, -10,
                              1,    13,   25,  38,  53,  69,  89,  113};
    static const int fp4[] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
    const double *block = row + index / tk_block_weights(format) * tk_block_bytes(format);
    const int i = (int)(index % tk_block_weights(format));
    *min = min_of(format, block, i);
    switch (format) {
    case TK_Q8_0: return half_at(block) * (int8_t)bits_at(block + 2 + i, 0, 8);
    case TK_Q4_0: return half_at(block) * (nibble_at(block + 2, i) - 8);
    case TK_Q4_1: return half_at(block) * nibble_at(block + 4, i);
    case TK_Q5_0: return half_at(block) * (five_bits_at(block + 2, i) - 16);
    case TK_Q5_1: return half_at(block) * five_bits_at(block + 4, i);
    case TK_Q2_K:
        return half_at(block + 80) * bits_at(block + i / 16, 0, 4) * k_pair_at(block + 16, i);
    case TK_Q3_K:
        return half_at(block + 108) * q3_k_factor(block + 96, i / 16) *
               (k_pair_at(block + 32, i) + 4 * k_bit_at(block, i) - 4);
    case TK_Q4_K:
        return half_at(block) * q4_k_factor(block + 4, i / 32, 0) * k_nibble_at(block + 16, i);
    case TK_Q5_K:
        return half_at(block) * q4_k_factor(block + 4, i / 32, 0) *
               (k_nibble_at(block + 48, i) + 16 * k_bit_at(block + 16, i));
    case TK_Q6_K:
        return half_at(block + 208) * (int8_t)bits_at(block + 192 + i / 16, 0, 8) *
               (bits_at(block + i / 128 * 64 + i % 64, i % 128 / 64 * 4, 4) +
                16 * k_pair_at(block + 128, i) - 32);
    case TK_IQ4_NL: return half_at(block) * iq4[nibble_at(block + 2, i)];
    case TK_IQ4_XS:
        return half_at(block) * iq4_xs_factor(block + 2, i / 32) *
               iq4[nibble_at(block + 8 + i / 32 * 16, i % 32)];
    case TK_MXFP4: return ldexpf(1, (int)block[0] - 128) * fp4[nibble_at(block + 1, i)];
    case TK_UNQUANTIZED: break;
    }
    return NAN;
}

static float weight_at(tk_format format, const double *row, int64_t index) {
    float min, scaled = scaled_code(format, row, index, &min);
    return scaled - min;
}

/* Draws the sizes from `first` to K, and rounds k up to whole blocks if asked. */
static void draw_format_and_sizes(call *c, int first, bool whole) {
    int64_t *size = c->integers;
    draw_enum(c, FORMAT, TKI_NUM_FORMATS - 1, TK_ERR_ARGUMENT);
    draw_sizes(c, first, K + 1 - first, first == M ? 20000 : 5000, first == M ? 2000000 : 100000);
    const int weights = tk_block_weights(format_of(c));
    const int64_t padded = (size[K] + weights - 1) / weights * weights;
    for (int i = first; i < K; i++)
        while (c->shape != VACUOUS && size[i] > 2 &&
               (size[i] * padded > 300000 || size[M] * size[N] * padded > 4000000))
            size[i] /= 2;
    if (!whole) return;
    size[K] = padded;
    refuse_integer(c, "a k that is not whole blocks", &size[K], padded - 1, TK_ERR_SHAPE);
}

static array *add_blocks(call *c, int flags) {
    array *blocks = add_array(c, B, "blocks", STRIDED | flags, BYTE, c->integers[N],
                              bytes_for(c, c->integers[K]));
    refuse_integer(c, "a short stride", &blocks->stride, blocks->columns - 1, TK_ERR_SHAPE);
    return blocks;
}

static void add_weights(call *c, int index, const char *name, int flags, int64_t rows,
                        int64_t columns) {
    array *a = add_floats(c, index, name, STRIDED | flags, rows, columns);
    /* The last is in mxfp4's range. */
    refuse_elements(a, TK_ERR_ARGUMENT, format_of(c) == TK_MXFP4 ? 3 : 4,
                    (const double[]){NAN, INFINITY, -INFINITY, 1e9});
    a->stride = a->count && c->shape == FULL ? columns : a->stride;
}

static void draw_dequantize(call *c) {
    draw_format_and_sizes(c, N, true);
    add_blocks(c, 0);
    add_floats(c, C, "y", STRIDED | OUTPUT, c->integers[N], c->integers[K]);
}

static void predict_dequantize(call *c) {
    const array *blocks = &c->arrays[B];
    array *y = &c->arrays[C];
    for (int64_t i = 0; i < y->count; i++)
        y->expected[i] = weight_at(format_of(c), blocks->values + i / y->columns * blocks->columns,
                                   i % y->columns);
}

static tk_status run_dequantize(const call *c, tk_context *ctx) {
    const array *a = c->arrays;
    return tk_dequantize(ctx, format_of(c), c->integers[N], c->integers[K], a[B].data, a[B].stride,
                         MATRIX(a[C]));
}

/* The blocks of k values that are `stride` apart. Which codes are chosen is the library's affair,
 * so they come from a plain call on one row, but they must lie near the values. */
static void quantize_row(const call *c, const double *values, int64_t stride, double *bytes) {
    static const double codes[] = {
        [TK_Q8_0] = 256, [TK_Q6_K] = 64, [TK_Q5_0] = 32, [TK_Q5_1] = 32,   [TK_Q5_K] = 32,
        [TK_Q4_0] = 16,  [TK_Q4_1] = 16, [TK_Q4_K] = 16, [TK_IQ4_NL] = 16, [TK_IQ4_XS] = 16,
        [TK_MXFP4] = 12, [TK_Q3_K] = 8,  [TK_Q2_K] = 5};
    const int64_t k = c->integers[K], size = bytes_for(c, k);
    const int64_t padded = size / tk_block_bytes(format_of(c)) * tk_block_weights(format_of(c));
    memset(bytes, 0, size * sizeof *bytes);
    if (!tk_isa()) return; /* the test of a bad TENSORKIT_ISA, in which every call fails */
    float *x = must_have(calloc(padded + 1, sizeof *x));
    unsigned char *blocks = must_have(malloc(size + 1));
    double largest = 0, worst = 0;
    for (int64_t i = 0; i < k; i++) largest = fmax(largest, fabs(x[i] = (float)values[i * stride]));
    CHECK(tk_quantize(NULL, format_of(c), 1, padded, x, TK_F32, padded, blocks, size) == TK_OK);
    for (int64_t i = 0; i < size; i++) bytes[i] = blocks[i];
    for (int64_t i = 0; i < k; i++)
        worst = fmax(worst, fabs(weight_at(format_of(c), bytes, i) - x[i]));
    if (worst > 4 * largest / codes[format_of(c)] + 1e-4)
        check_call(c, false, "a weight is far from its value");
    free(x), free(blocks);
}

static void draw_quantize(call *c) {
    draw_format_and_sizes(c, N, true);
    add_weights(c, A, "x", 0, c->integers[N], c->integers[K]);
    add_blocks(c, OUTPUT);
}

static void predict_quantize(call *c) {
    const array *x = &c->arrays[A], *blocks = &c->arrays[B];
    for (int64_t row = 0; row < x->rows; row++)
        quantize_row(c, x->values + row * x->columns, 1, blocks->expected + row * blocks->columns);
}

static tk_status run_quantize(const call *c, tk_context *ctx) {
    const array *a = c->arrays;
    return tk_quantize(ctx, format_of(c), c->integers[N], c->integers[K], MATRIX(a[A]), a[B].data,
                       a[B].stride);
}

static void draw_product(call *c, bool of_blocks) {
    draw_format_and_sizes(c, M, of_blocks);
    const int64_t m = c->integers[M], n = c->integers[N], k = c->integers[K];
    draw_enum(c, COMPUTE, 2, TK_ERR_ARGUMENT);
    if (c->is_narrow) c->integers[COMPUTE] = TK_COMPUTE_BFLOAT16;
    c->alpha = draw_scale(c);
    c->beta = one_in(c->source, 2) ? draw_scale(c) : 0;
    draw_activation(c);
    add_floats(c, A, "a", STRIDED | SPECIALS, m, k);
    add_array(c, BIAS, "bias", OPTIONAL_ARRAY | FIXED_TYPE,
              add_floats(c, C, "c", STRIDED | OUTPUT, m, n)->element, 1, n);
    if (!of_blocks) {
        const bool trans = draw_enum(c, TRANS, 2, TK_ERR_ARGUMENT);
        add_weights(c, B, "b", COPIED, trans ? n : k, trans ? k : n);
        return;
    }
    array *blocks = add_blocks(c, COPIED);
    if (format_of(c) == TK_MXFP4) { /* scales from 2^-32 to 2^31, which keep the sums in range */
        for (int64_t at = 0; at < blocks->count; at += tk_block_bytes(TK_MXFP4))
            blocks->values[at] = 96 + bits_at(blocks->values + at, 0, 6);
        return;
    }
    /* An infinite scale becomes NaN: whether it gives one or the other depends on the order of
     * sums. */
    for (int64_t at = 0; at < blocks->count; at += 2)
        if (isinf(half_at(blocks->values + at))) blocks->values[at] = 1;
}

static void round_to_8_bits(int64_t k, double *a) {
    for (int64_t first = 0; first < k; first += 32) {
        const int64_t end = first + 32 < k ? first + 32 : k;
        float largest = 0, poison = 0;
        for (int64_t i = first; i < end; i++)
            largest = fmaxf(largest, fabsf((float)a[i])), poison += (float)a[i] * 0;
        const float scale = largest / 127;
        for (int64_t i = first; i < end; i++)
            a[i] = (double)scale * rintf((float)a[i] / (scale ? scale : 1)) + poison;
    }
}

static void predict_product(call *c) {
    const int64_t m = c->integers[M], n = c->integers[N], k = c->alpha ? c->integers[K] : 0;
    const array *b = &c->arrays[B], *bias = &c->arrays[BIAS];
    const bool rounds = c->integers[COMPUTE] == TK_COMPUTE_INT8, trans = c->integers[TRANS];
    array *out = &c->arrays[C];
    double *a = must_have(malloc((m * k + 1) * sizeof *a)),
           *made = must_have(malloc((bytes_for(c, k) + 1) * sizeof *made));
    memcpy(a, c->arrays[A].values, m * k * sizeof *a);
    for (int64_t i = 0; rounds && i < m; i++) round_to_8_bits(k, a + i * k);
    for (int64_t j = 0; k && j < n; j++) {
        if (b->element != BYTE)
            quantize_row(c, b->values + (trans ? j * k : j), trans ? 1 : n, made);
        const double *row = b->element == BYTE ? b->values + j * b->columns : made;
        for (int64_t p = 0; p < k; p++) {
            float min, scaled = scaled_code(format_of(c), row, p, &min), weight = scaled - min;
            for (int64_t i = 0; i < m; i++) {
                const double left = c->alpha * a[i * k + p];
                add_term(out, i * n + j, left * weight, fabs(left) * (fabs(scaled) + fabs(min)));
            }
        }
    }
    free(a), free(made);
    for (int64_t i = 0; bias->name && i < out->count; i++) add_product(out, i, bias->values[i % n]);
    add_previous(c, out);
    const double epsilon = rounds ? FLT_EPSILON : epsilon_of(c, 1 << A | 1 << C);
    bound_rounded_sums(out, epsilon, k, (tk_compute)c->integers[COMPUTE]);
    apply_activation(c, out, epsilon);
}

static tk_status run_product(const call *c, tk_context *ctx) {
    const int64_t *i = c->integers;
    const array *a = c->arrays;
    const tk_compute compute = (tk_compute)i[COMPUTE];
    tk_prepacked *b = NULL;
    tk_status status =
        a[B].element == BYTE
            ? tk_prepack_blocks(ctx, format_of(c), compute, i[K], i[N], a[B].data, a[B].stride, &b)
            : tk_prepack_quantized(ctx, format_of(c), compute, (tk_trans)i[TRANS], i[K], i[N],
                                   MATRIX(a[B]), &b);
    CHECK((status == TK_OK) == (b != NULL));
    if (status != TK_OK) return status;
    CHECK(tk_prepacked_rows(b) == i[K] && tk_prepacked_columns(b) == i[N] &&
          tk_prepacked_format(b) == format_of(c) && tk_prepacked_type(b) == TK_F32 &&
          tk_prepacked_bytes(b) >= i[N] * bytes_for(c, i[K]));
    status = tk_gemm_prepacked(ctx, TK_NO_TRANS, i[M], c->alpha, MATRIX(a[A]), b, c->beta,
                               MATRIX(a[C]), a[BIAS].data, activation_of(c));
    tk_prepacked_destroy(b);
    return status;
}

static void draw_blocks_product(call *c) { draw_product(c, true); }
static void draw_bfloat16_product(call *c) { c->is_narrow = true, draw_product(c, true); }
static void draw_quantized_product(call *c) { draw_product(c, false); }

const operation QUANTIZE = {"quantize", draw_quantize, predict_quantize, run_quantize};
const operation DEQUANTIZE = {"dequantize", draw_dequantize, predict_dequantize, run_dequantize};
const operation GEMM_BLOCKS = {"gemm_blocks", draw_blocks_product, predict_product, run_product};
const operation GEMM_QUANTIZED = {"gemm_quantized", draw_quantized_product, predict_product,
                                  run_product};
const operation GEMM_BLOCKS_BFLOAT16 = {"gemm_blocks_bfloat16", draw_bfloat16_product,
                                        predict_product, run_product};
