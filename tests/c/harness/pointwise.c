/* Activations, their gradients, elementwise operations, softmax and the norms. */
#include <float.h>

#include "call.h"

enum { M, N, OP, FROM_Y = OP };
enum { OUT, X, SECOND, WEIGHT = SECOND, BIAS };

/* The output, and `count` inputs of its shape. */
static void draw_matrices(call *c, int count, int second_flags) {
    draw_sizes(c, M, 2, 12000, 400000);
    const int64_t m = c->integers[M], n = c->integers[N];
    array *out = add_floats(c, OUT, "out", OUTPUT | STRIDED | IN_PLACE, m, n);
    add_floats(c, X, "x", STRIDED | SPECIALS, m, n);
    if (count == 2) add_floats(c, SECOND, "second", STRIDED | second_flags, m, n);
    if (c->shape != FULL && one_in(c->source, 4))
        share_memory(&c->arrays[X + draw(c->source, count)], out);
}

static void draw_scales(call *c) {
    c->alpha = draw_scale(c);
    c->beta = one_in(c->source, 2) ? draw_scale(c) : 0;
}

/* After an input's values have changed. */
static void share_again(array *a) {
    if (a->same_as) share_memory(a, a->same_as);
}

static void finish_pointwise(call *c) {
    add_previous(c, &c->arrays[OUT]);
    bound_sums(&c->arrays[OUT], epsilon_of(c, ~0u), 0);
}

static void draw_forward(call *c) {
    draw_scales(c);
    draw_activation(c);
    draw_matrices(c, 1, 0);
}

static void predict_forward(call *c) {
    array *out = &c->arrays[OUT];
    for (int64_t i = 0; i < out->count; i++) {
        double factor = c->alpha * (c->arrays[SECOND].name ? c->arrays[SECOND].values[i] : 1);
        double y = factor * activation_value(activation_of(c), c->arrays[X].values[i]);
        add_term(out, i, y, 3 * fabs(y) + (c->kind >= TK_GELU ? fabs(factor) / 16 : 0));
    }
    finish_pointwise(c);
}

static tk_status run_forward(const call *c, tk_context *ctx) {
    return tk_activation_2d(ctx, activation_of(c), c->integers[M], c->integers[N], c->alpha,
                            MATRIX(c->arrays[X]), c->beta, MATRIX(c->arrays[OUT]));
}

static void draw_gated(call *c) {
    draw_scales(c);
    draw_activation(c);
    draw_matrices(c, 2, 0);
}

static tk_status run_gated(const call *c, tk_context *ctx) {
    const array *a = c->arrays;
    return tk_gated_activation(ctx, activation_of(c), c->integers[M], c->integers[N], c->alpha,
                               MATRIX(a[X]), MATRIX(a[SECOND]), c->beta, MATRIX(a[OUT]));
}

static void draw_backward(call *c) {
    draw_gated(c);
    c->integers[FROM_Y] = c->kind <= TK_SOFTPLUS && !(c->parameter < 0) && one_in(c->source, 2);
    if (!c->integers[FROM_Y]) return;
    array *y = &c->arrays[X];
    for (int64_t i = 0; i < y->count; i++)
        y->values[i] = round_to(y->element, activation_value(activation_of(c), y->values[i]));
    share_again(y);
    for (int kind = TK_SILU; kind <= TK_GELU_TANH; kind++)
        refuse_integer(c, "a kind that needs x", &c->kind, kind, TK_ERR_ARGUMENT);
    if (!isnan(c->parameter)) refuse_real(c, "a parameter that needs x", &c->parameter, -1);
}

static void predict_backward(call *c) {
    array *out = &c->arrays[OUT];
    for (int64_t i = 0; i < out->count; i++) {
        double slope = (c->integers[FROM_Y] ? activation_slope_from_y : activation_slope)(
            activation_of(c), c->arrays[X].values[i]);
        double scaled = c->alpha * c->arrays[SECOND].values[i];
        add_term(out, i, slope * scaled, 2 * fabs(scaled));
    }
    finish_pointwise(c);
}

/* Whichever of x and y is not used has a type and a stride that would be refused. */
static tk_status run_backward(const call *c, tk_context *ctx) {
    const array unused = {.type = 9, .stride = -1}, *a = c->arrays;
    const array *y = c->integers[FROM_Y] ? &a[X] : &unused, *x = y == &unused ? &a[X] : &unused;
    return tk_deactivation_2d(ctx, activation_of(c), c->integers[M], c->integers[N], c->alpha,
                              MATRIX(*y), MATRIX(a[SECOND]), MATRIX(*x), c->beta, MATRIX(a[OUT]));
}

static void draw_elementwise(call *c) {
    draw_scales(c);
    c->second_alpha = draw_scale(c);
    draw_enum(c, OP, TK_MAX + 1, TK_ERR_ARGUMENT);
    draw_matrices(c, 2, SPECIALS);
}

static double combine(tk_op op, double a, double b) {
    switch (op) {
    case TK_ADD: return a + b;
    case TK_SUB: return a - b;
    case TK_MUL: return a * b;
    case TK_DIV: return a / b;
    case TK_MIN: return isnan(a) || a < b ? a : b;
    default: return isnan(a) || a > b ? a : b;
    }
}

static void predict_elementwise(call *c) {
    const tk_op op = (tk_op)c->integers[OP];
    array *out = &c->arrays[OUT];
    for (int64_t i = 0; i < out->count; i++) {
        double a = c->alpha * c->arrays[X].values[i];
        double b = c->second_alpha * c->arrays[SECOND].values[i], y = combine(op, a, b);
        add_term(out, i, y, op <= TK_SUB ? fabs(a) + fabs(b) : fabs(y));
    }
    finish_pointwise(c);
}

static tk_status run_elementwise(const call *c, tk_context *ctx) {
    const array *a = c->arrays;
    return tk_elementwise_2d(ctx, (tk_op)c->integers[OP], c->integers[M], c->integers[N], c->alpha,
                             MATRIX(a[X]), c->second_alpha, MATRIX(a[SECOND]), c->beta,
                             MATRIX(a[OUT]));
}

/* Rows far from 0 must do as well as those around it. */
static void draw_rows(call *c) {
    draw_matrices(c, 1, 0);
    array *x = &c->arrays[X];
    const double offset = one_in(c->source, 4) ? 1000 : 0;
    for (int64_t i = 0; offset && i < x->count; i++)
        x->values[i] = round_to(x->element, x->values[i] + offset);
    share_again(x);
}

static void predict_softmax(call *c) {
    const int64_t n = c->integers[N];
    array *out = &c->arrays[OUT];
    for (int64_t start = 0; start < out->count; start += n) {
        const double *x = c->arrays[X].values + start;
        double most = -DBL_MAX, sum = 0;
        for (int64_t j = 0; j < n; j++) most = x[j] > most ? x[j] : most;
        for (int64_t j = 0; j < n; j++) sum += exp(x[j] - most);
        for (int64_t j = 0; j < n; j++) {
            double y = sum == 0 ? 0 : exp(x[j] - most) / sum;
            add_term(out, start + j, y, y > 0 ? y * (2 + (most - x[j]) / 4) : 0);
        }
    }
    bound_sums(out, epsilon_of(c, ~0u), n);
}

static tk_status run_softmax(const call *c, tk_context *ctx) {
    return tk_softmax(ctx, c->integers[M], c->integers[N], MATRIX(c->arrays[X]),
                      MATRIX(c->arrays[OUT]));
}

/* `parameter` is eps. */
static void draw_rms_norm(call *c) {
    static const double epsilons[] = {1e-5, 1e-12, 0.5, 0}, bad[] = {-1e-5, NAN, INFINITY};
    draw_rows(c);
    add_floats(c, WEIGHT, "weight", OPTIONAL_ARRAY, 1, c->integers[N]);
    c->parameter = DRAW_FROM(c->source, epsilons);
    for (int i = 0; i < COUNT_OF(bad); i++) refuse_real(c, "a bad eps", &c->parameter, bad[i]);
}

static void predict_rms_norm(call *c) {
    const int64_t n = c->integers[N];
    const array *weight = &c->arrays[WEIGHT];
    array *out = &c->arrays[OUT];
    for (int64_t start = 0; start < out->count; start += n) {
        const double *x = c->arrays[X].values + start;
        double squares = 0;
        for (int64_t j = 0; j < n; j++) squares += x[j] * x[j];
        const double scale = 1 / sqrt(squares / (double)n + c->parameter);
        for (int64_t j = 0; j < n; j++)
            add_product(out, start + j, x[j] * scale * (weight->name ? weight->values[j] : 1));
    }
    bound_sums(out, epsilon_of(c, ~0u), n);
}

static tk_status run_rms_norm(const call *c, tk_context *ctx) {
    const array *a = c->arrays;
    return tk_rms_norm(ctx, c->integers[M], c->integers[N], MATRIX(a[X]), PACKED(a[WEIGHT]),
                       c->parameter, MATRIX(a[OUT]));
}

static void draw_layer_norm(call *c) {
    draw_rms_norm(c);
    add_floats(c, BIAS, "bias", OPTIONAL_ARRAY, 1, c->integers[N]);
}

static void predict_layer_norm(call *c) {
    const int64_t n = c->integers[N];
    const double epsilon = epsilon_of(c, 1 << OUT | 1 << X | 1 << WEIGHT);
    const array *weight = &c->arrays[WEIGHT], *bias = &c->arrays[BIAS];
    array *out = &c->arrays[OUT];
    for (int64_t start = 0; start < out->count; start += n) {
        const double *x = c->arrays[X].values + start;
        double shift = 0, squares = 0; /* the mean is x[0] + shift */
        for (int64_t j = 0; j < n; j++) shift += (x[j] - x[0]) / (double)n;
        for (int64_t j = 0; j < n; j++) squares += (x[j] - x[0] - shift) * (x[j] - x[0] - shift);
        const double scale = 1 / sqrt(squares / (double)n + c->parameter);
        /* The mean itself is rounded to float64. */
        const double floor = 1 + (fabs(x[0]) + fabs(shift)) * scale * DBL_EPSILON / epsilon;
        for (int64_t j = 0; j < n; j++) {
            double z = (x[j] - x[0] - shift) * scale, w = weight->name ? weight->values[j] : 1;
            add_term(out, start + j, z * w, (fabs(z) + floor) * fabs(w));
            if (bias->name) add_product(out, start + j, bias->values[j]);
        }
    }
    bound_sums(out, epsilon, n);
}

static tk_status run_layer_norm(const call *c, tk_context *ctx) {
    const array *a = c->arrays;
    return tk_layer_norm(ctx, c->integers[M], c->integers[N], MATRIX(a[X]), PACKED(a[WEIGHT]),
                         PACKED(a[BIAS]), c->parameter, MATRIX(a[OUT]));
}

const operation ACTIVATION = {"activation", draw_forward, predict_forward, run_forward};
const operation DEACTIVATION = {"deactivation", draw_backward, predict_backward, run_backward};
const operation ELEMENTWISE = {"elementwise", draw_elementwise, predict_elementwise,
                               run_elementwise};
const operation SOFTMAX = {"softmax", draw_rows, predict_softmax, run_softmax};
const operation LAYER_NORM = {"layer_norm", draw_layer_norm, predict_layer_norm, run_layer_norm};
const operation GATED_ACTIVATION = {"gated_activation", draw_gated, predict_forward, run_gated};
const operation RMS_NORM = {"rms_norm", draw_rms_norm, predict_rms_norm, run_rms_norm};
