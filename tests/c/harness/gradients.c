/* The gradients of the gate, softmax and the norms, and the cross entropy. */
#include <float.h>

#include "call.h"

enum { M, N };
enum { DX, DY, X, GATE, WEIGHT = GATE, DWEIGHT, DBIAS, LABELS = DY, LOSSES = GATE };

static void draw_matrices(call *c) {
    draw_sizes(c, M, 2, 12000, 400000);
    const int64_t m = c->integers[M], n = c->integers[N];
    array *dx = add_floats(c, DX, "dx", OUTPUT | STRIDED | IN_PLACE, m, n);
    add_floats(c, DY, "dy", STRIDED, m, n);
    add_floats(c, X, "x", STRIDED, m, n);
    if (c->shape != FULL && one_in(c->source, 4))
        share_memory(&c->arrays[DY + draw(c->source, 2)], dx);
}

static void draw_gated(call *c) {
    c->alpha = draw_scale(c);
    c->beta = one_in(c->source, 2) ? draw_scale(c) : 0;
    draw_activation(c);
    draw_matrices(c);
    add_floats(c, GATE, "gate", STRIDED, c->integers[M], c->integers[N]);
}

static void predict_gated(call *c) {
    array *a = c->arrays;
    for (int64_t i = 0; i < a[DX].count; i++) {
        const double scaled = c->alpha * a[DY].values[i] * a[GATE].values[i];
        add_term(&a[DX], i, activation_slope(activation_of(c), a[X].values[i]) * scaled,
                 2 * fabs(scaled));
    }
    add_previous(c, &a[DX]);
    bound_sums(&a[DX], epsilon_of(c, ~0u), 0);
}

static tk_status run_gated(const call *c, tk_context *ctx) {
    const array *a = c->arrays;
    return tk_gated_activation_backward(ctx, activation_of(c), c->integers[M], c->integers[N],
                                        c->alpha, MATRIX(a[DY]), MATRIX(a[X]), MATRIX(a[GATE]),
                                        c->beta, MATRIX(a[DX]));
}

static void predict_softmax(call *c) {
    const int64_t n = c->integers[N];
    array *dx = &c->arrays[DX];
    for (int64_t start = 0; start < dx->count; start += n) {
        const double *y = c->arrays[X].values + start, *dy = c->arrays[DY].values + start;
        double dot = 0, size = 0;
        for (int64_t j = 0; j < n; j++) dot += y[j] * dy[j], size += fabs(y[j] * dy[j]);
        for (int64_t j = 0; j < n; j++)
            add_term(dx, start + j, y[j] * (dy[j] - dot), fabs(y[j]) * (fabs(dy[j]) + size));
    }
    bound_sums(dx, epsilon_of(c, ~0u), n);
}

static tk_status run_softmax(const call *c, tk_context *ctx) {
    const array *a = c->arrays;
    return tk_softmax_backward(ctx, c->integers[M], c->integers[N], MATRIX(a[DY]), MATRIX(a[X]),
                               MATRIX(a[DX]));
}

/* `parameter` is eps. */
static void draw_rms_norm(call *c) {
    static const double epsilons[] = {1e-5, 0.5}, bad[] = {-1e-5, NAN, INFINITY};
    draw_matrices(c);
    add_floats(c, WEIGHT, "weight", OPTIONAL_ARRAY, 1, c->integers[N]);
    add_array(c, DWEIGHT, "dweight", OUTPUT | OPTIONAL_ARRAY | FIXED_TYPE, c->arrays[DX].element, 1,
              c->integers[N]);
    c->parameter = DRAW_FROM(c->source, epsilons);
    for (int i = 0; i < COUNT_OF(bad); i++) refuse_real(c, "a bad eps", &c->parameter, bad[i]);
}

static void draw_layer_norm(call *c) {
    draw_rms_norm(c);
    add_array(c, DBIAS, "dbias", OUTPUT | OPTIONAL_ARRAY | FIXED_TYPE, c->arrays[DX].element, 1,
              c->integers[N]);
}

static void predict_norm_row(call *c, int64_t start, bool centers) {
    const int64_t n = c->integers[N];
    array *a = c->arrays;
    const double *x = a[X].values + start, *dy = a[DY].values + start, share = 1 / (double)n;
    double mean = 0, variance = 0, plain = 0, dot = 0, size = 0;
    for (int64_t j = 0; centers && j < n; j++) mean += x[j] * share;
    for (int64_t j = 0; j < n; j++) variance += (x[j] - mean) * (x[j] - mean) * share;
    const double inverse = 1 / sqrt(variance + c->parameter);
    /* The mean itself is rounded to float64. */
    const double floor = 1 + fabs(mean) * inverse * DBL_EPSILON / epsilon_of(c, ~0u);
    for (int64_t j = 0; j < n; j++) {
        const double g = dy[j] * (a[WEIGHT].name ? a[WEIGHT].values[j] : 1),
                     z = (x[j] - mean) * inverse;
        plain += centers * g * share, dot += g * z * share,
            size += fabs(g) * (fabs(z) + floor) * share;
        add_term(&a[DWEIGHT], j, dy[j] * z, fabs(dy[j]) * (fabs(z) + floor));
        add_product(&a[DBIAS], j, dy[j]);
    }
    for (int64_t j = 0; j < n; j++) {
        const double g = dy[j] * (a[WEIGHT].name ? a[WEIGHT].values[j] : 1),
                     z = (x[j] - mean) * inverse;
        add_term(&a[DX], start + j, (g - plain - z * dot) * inverse,
                 (fabs(g) + size * (fabs(z) + floor)) * inverse);
    }
}

static void predict_norm(call *c, bool centers) {
    for (int64_t start = 0; start < c->arrays[DX].count; start += c->integers[N])
        predict_norm_row(c, start, centers);
    bound_sums(&c->arrays[DX], epsilon_of(c, ~0u), c->integers[N]);
    bound_sums(&c->arrays[DWEIGHT], epsilon_of(c, ~0u), c->integers[M]);
    bound_sums(&c->arrays[DBIAS], epsilon_of(c, ~0u), c->integers[M]);
}

static void predict_rms_norm(call *c) { predict_norm(c, false); }
static void predict_layer_norm(call *c) { predict_norm(c, true); }

static tk_status run_rms_norm(const call *c, tk_context *ctx) {
    const array *a = c->arrays;
    return tk_rms_norm_backward(ctx, c->integers[M], c->integers[N], MATRIX(a[DY]), MATRIX(a[X]),
                                PACKED(a[WEIGHT]), c->parameter, MATRIX(a[DX]), a[DWEIGHT].data);
}

static tk_status run_layer_norm(const call *c, tk_context *ctx) {
    const array *a = c->arrays;
    return tk_layer_norm_backward(ctx, c->integers[M], c->integers[N], MATRIX(a[DY]), MATRIX(a[X]),
                                  PACKED(a[WEIGHT]), c->parameter, MATRIX(a[DX]), a[DWEIGHT].data,
                                  a[DBIAS].data);
}

static void draw_cross_entropy(call *c) {
    draw_sizes(c, M, 2, 12000, 400000);
    const int64_t m = c->integers[M], n = c->integers[N];
    c->alpha = draw_scale(c);
    array *grad = add_floats(c, DX, "grad", OUTPUT | STRIDED | IN_PLACE | OPTIONAL_ARRAY, m, n);
    array *logits = add_floats(c, X, "logits", STRIDED, m, n);
    array *labels = add_array(c, LABELS, "labels", 0, one_in(c->source, 2) ? I32 : I64, 1, m);
    add_floats(c, LOSSES, "losses", OUTPUT, 1, m);
    for (int64_t i = 0; i < labels->count; i++)
        labels->values[i] =
            n == 0 || one_in(c->source, 8) ? -100 : (double)(random_bits(c->source) % n);
    refuse_elements(labels, TK_ERR_BOUNDS, 3, (const double[]){-1, (double)n, -101});
    if (grad->name && c->shape != FULL && one_in(c->source, 3)) share_memory(logits, grad);
}

static void predict_cross_entropy(call *c) {
    const int64_t n = c->integers[N];
    array *a = c->arrays;
    for (int64_t i = 0; i < a[LOSSES].count; i++) {
        const double *x = a[X].values + i * n;
        const int64_t label = (int64_t)a[LABELS].values[i];
        if (label < 0) continue;
        double top = -DBL_MAX, total = 0;
        for (int64_t j = 0; j < n; j++) top = fmax(top, x[j]);
        for (int64_t j = 0; j < n; j++) total += exp(x[j] - top);
        add_term(&a[LOSSES], i, top - x[label] + log(total), 1 + top - x[label] + log(total));
        for (int64_t j = 0; j < n; j++) {
            const double p = c->alpha * exp(x[j] - top) / total;
            add_term(&a[DX], i * n + j, p, fabs(p) * (2 + (top - x[j]) / 4));
        }
        add_product(&a[DX], i * n + label, -c->alpha);
    }
    bound_sums(&a[LOSSES], epsilon_of(c, ~0u), n);
    bound_sums(&a[DX], epsilon_of(c, ~0u), n);
}

static tk_status run_cross_entropy(const call *c, tk_context *ctx) {
    const array *a = c->arrays;
    return tk_cross_entropy(ctx, c->integers[M], c->integers[N], MATRIX(a[X]), INDICES(a[LABELS]),
                            PACKED(a[LOSSES]), c->alpha, MATRIX(a[DX]));
}

const operation GATED_BACKWARD = {"gated_backward", draw_gated, predict_gated, run_gated};
const operation SOFTMAX_BACKWARD = {"softmax_backward", draw_matrices, predict_softmax,
                                    run_softmax};
const operation RMS_NORM_BACKWARD = {"rms_norm_backward", draw_rms_norm, predict_rms_norm,
                                     run_rms_norm};
const operation LAYER_NORM_BACKWARD = {"layer_norm_backward", draw_layer_norm, predict_layer_norm,
                                       run_layer_norm};
const operation CROSS_ENTROPY = {"cross_entropy", draw_cross_entropy, predict_cross_entropy,
                                 run_cross_entropy};
