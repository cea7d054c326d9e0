/* The activations: each one's value, slope from x, and slope from its result y. `p` is its
 * parameter. docs/accuracy.md has the bounds and the measured errors. */
#pragma once

#include "../math/vector_math.h"
#include "map.h"

#define ACTIVATION static inline vec
#define IGNORED __attribute__((unused))

/* 1 where x > 0, NaN where it is NaN, and `otherwise` elsewhere. */
INLINE vec one_if_positive(vec x, vec otherwise) {
    return vec_select(x <= 0, otherwise, keep_nan(x, vec_splat(1)));
}

ACTIVATION identity(vec x, IGNORED vec p) { return x; }
ACTIVATION identity_slope(vec x, IGNORED vec p) { return keep_nan(x, vec_splat(1)); }

ACTIVATION relu(vec x, IGNORED vec p) { return at_least(x, 0); }
ACTIVATION relu_slope(vec x, IGNORED vec p) { return one_if_positive(x, ZERO); }

ACTIVATION relu6(vec x, IGNORED vec p) { return clamp(x, 0, 6); }
ACTIVATION relu6_slope(vec x, vec p) { return vec_select(x >= 6, ZERO, relu_slope(x, p)); }

/* With p = 0 the limit at -infinity is 0, where the bare product is NaN. */
ACTIVATION leaky_relu(vec x, vec p) {
    return vec_select(x <= 0, vec_select(p != 0, p * x, ZERO), x);
}
ACTIVATION leaky_relu_slope(vec x, vec p) { return one_if_positive(x, p); }

ACTIVATION elu(vec x, vec p) {
    return vec_select(x > 0, x, p * vec_expm1(clamp(x, EXP_LOWEST, 0)));
}
ACTIVATION elu_slope(vec x, vec p) { return one_if_positive(x, p * vec_exp(at_most(x, 0))); }
ACTIVATION elu_slope_from_y(vec y, vec p) { return one_if_positive(y, y + p); }

/* 1 + exp(-x), which is exactly 1 and exactly infinity at the two ends. */
INLINE vec sigmoid_divisor(vec x) {
    vec minus_x = clamp(-x, -40, EXP_HIGHEST);
    return one_plus_exp(split_exp(minus_x, minus_x, NULL));
}

ACTIVATION sigmoid(vec x, IGNORED vec p) { return 1 / sigmoid_divisor(x); }
/* Not s (1 - s), which loses every digit as s nears 1. */
ACTIVATION sigmoid_slope(vec x, IGNORED vec p) {
    vec e = vec_exp(-vec_abs(x));
    return e / vec_fma(e, 2 + e, vec_splat(1));
}
ACTIVATION sigmoid_slope_from_y(vec y, IGNORED vec p) { return y * (1 - y); }

/* e / (e + 2) cannot pass 1, and has rounded to it well before 2|x| is 40. */
ACTIVATION hyperbolic_tangent(vec x, IGNORED vec p) {
    vec e = vec_expm1(at_most(vec_abs(x + x), 40));
    return (vec)((vec_bits)(e / (e + 2)) | vec_sign(x));
}
ACTIVATION tanh_slope(vec x, vec p) { return 4 * sigmoid_slope(x + x, p); }
ACTIVATION tanh_slope_from_y(vec y, IGNORED vec p) { return (1 - y) * (1 + y); }

/* The clamp only keeps infinity / infinity away. */
ACTIVATION softsign(vec x, IGNORED vec p) {
    x = clamp(x, -0x1p60f, 0x1p60f);
    return x / (1 + vec_abs(x));
}
ACTIVATION softsign_slope(vec x, IGNORED vec p) {
    vec root = 1 / (1 + vec_abs(x));
    return root * root;
}
ACTIVATION softsign_slope_from_y(vec y, IGNORED vec p) {
    return (1 - vec_abs(y)) * (1 - vec_abs(y));
}

ACTIVATION softplus(vec x, IGNORED vec p) {
    return at_least(x, 0) + vec_log1p(vec_exp(-vec_abs(x)));
}
ACTIVATION softplus_slope_from_y(vec y, IGNORED vec p) {
    return 0 - vec_expm1(clamp(-y, EXP_LOWEST, 0));
}

/* The slope of x sigmoid(z), given z and x dz/dx. Both are finite. */
INLINE vec gated_slope(vec z, vec x_dz) {
    vec e = vec_exp(-vec_abs(z)), larger = 1 / (1 + e), smaller = e * larger;
    return vec_fma(x_dz, smaller * larger, vec_select(z < 0, smaller, 1 - smaller));
}

ACTIVATION silu(vec x, IGNORED vec p) { return at_least(x, -EXP_HIGHEST) / sigmoid_divisor(x); }
ACTIVATION silu_slope(vec x, IGNORED vec p) {
    x = clamp(x, EXP_LOWEST, -EXP_LOWEST);
    return gated_slope(x, x);
}

/* x Phi(x) = max(x, 0) - |x| Phi(-|x|), which has no cancellation in the negative tail. */
ACTIVATION gelu(vec x, IGNORED vec p) {
    vec a = at_most(vec_abs(x), NORMAL_REACH);
    return vec_fma(-a, split_normal(a).tail, at_least(x, 0));
}
ACTIVATION gelu_slope(vec x, IGNORED vec p) {
    const real inverse_root_2pi = 0.3989422804014327;
    vec a = at_most(vec_abs(x), NORMAL_REACH);
    normal_parts normal = split_normal(a);
    vec left = vec_fma(-inverse_root_2pi * a, normal.bell, normal.tail);
    return vec_select(x < 0, left, 1 - left);
}

/* The function is x sigmoid(z), with z = LINEAR x + CUBIC x^3. Out to REACH, exp(z) is finite. */
static const double GELU_LINEAR = 1.5957691216057308, GELU_CUBIC = 0.07135481627260025;
static const real GELU_REACH = BY_PRECISION(9.9f, 21.0);

/* The result's relative error is z's absolute one. So -z goes in as the exact -2 x plus a rest,
 * which is small around x = -2.4, where the bound is tightest. */
ACTIVATION gelu_tanh(vec x, IGNORED vec p) {
    vec near = clamp(x, -GELU_REACH, GELU_REACH), high = -2 * near;
    vec low = near * vec_fma(nonzero_product(near, near), vec_splat(-GELU_CUBIC),
                             vec_splat(0.40423087839426928824 /* 2 - GELU_LINEAR */));
    vec y = x / one_plus_exp(split_exp(high + low, high, &low));
    return vec_select(x < -GELU_REACH, ZERO, y);
}
ACTIVATION gelu_tanh_slope(vec x, IGNORED vec p) {
    x = clamp(x, -2 * GELU_REACH, 2 * GELU_REACH);
    vec square = nonzero_product(x, x);
    vec z = x * vec_fma(square, vec_splat(GELU_CUBIC), vec_splat(GELU_LINEAR));
    return gated_slope(z, x * vec_fma(square, vec_splat(3 * GELU_CUBIC), vec_splat(GELU_LINEAR)));
}

static const tki_activation_info ACTIVATIONS[] = {
    [TK_IDENTITY] = {"identity", .has_slope_from_y = true},
    [TK_RELU] = {"relu", .has_slope_from_y = true},
    [TK_RELU6] = {"relu6", .has_slope_from_y = true},
    [TK_LEAKY_RELU] = {"leaky_relu", .has_parameter = true, .has_slope_from_y = true},
    [TK_ELU] = {"elu", .has_parameter = true, .has_slope_from_y = true, .is_costly = true},
    [TK_SIGMOID] = {"sigmoid", .has_slope_from_y = true, .is_costly = true},
    [TK_TANH] = {"tanh", .has_slope_from_y = true, .is_costly = true},
    [TK_SOFTSIGN] = {"softsign", .has_slope_from_y = true, .is_costly = true},
    [TK_SOFTPLUS] = {"softplus", .has_slope_from_y = true, .is_costly = true},
    [TK_SILU] = {"silu", .has_slope_from_y = false, .is_costly = true},
    [TK_GELU] = {"gelu", .has_slope_from_y = false, .is_costly = true},
    [TK_GELU_TANH] = {"gelu_tanh", .has_slope_from_y = false, .is_costly = true},
};

typedef struct {
    const tki_pointwise *operands;
    tki_activation_part part;
    real parameter;
} activation_call;

INLINE void apply(activation_call call, unary *value, unary *slope, unary *slope_from_y) {
    const tki_pointwise *o = call.operands;
    if (call.part == TKI_VALUE && o->first_scale == 1 && o->beta == 0)
        map(o, (formula){.f = value, .is_plain = true}, call.parameter, false);
    else if (call.part == TKI_VALUE || call.part == TKI_GATED_VALUE)
        map(o, (formula){.f = value}, call.parameter, call.part == TKI_GATED_VALUE);
    else if (call.part == TKI_SLOPE_FROM_X || slope_from_y == slope)
        map(o, (formula){.f = slope}, call.parameter, true);
    else if (slope_from_y)
        map(o, (formula){.f = slope_from_y}, call.parameter, true);
}

/* For a parameter that float32 cannot hold. Only a fused activation gets here, with no scales:
 * the others run in float64. */
NOINLINE void activate_with_wide_parameter(const tki_pointwise *o, tk_activation activation) {
    for (int64_t row = 0; row < o->rows; row++)
        for (int64_t at = 0; at < o->columns; at += LANES) {
            vec y = vec_load_some(row_of(o->first, row) + at, o->columns - at);
            if (activation.kind == TK_ELU) y = elu(y, vec_splat(1));
            for (int lane = 0; lane < LANES; lane++)
                y[lane] = y[lane] > 0 ? y[lane] : (real)(activation.parameter * y[lane]);
            vec_store_some(row_of(o->out, row) + at, y, o->columns - at);
        }
}

__attribute__((flatten)) NOINLINE void
activate(const tki_pointwise *operands, tk_activation activation, tki_activation_part part) {
    if (REAL_BITS == 32 && ACTIVATIONS[activation.kind].has_parameter &&
        !tki_fits_float32(activation.parameter)) {
        activate_with_wide_parameter(operands, activation);
        return;
    }
    activation_call call = {operands, part, (real)activation.parameter};
    switch (activation.kind) {
    case TK_IDENTITY: apply(call, identity, identity_slope, identity_slope); break;
    case TK_RELU: apply(call, relu, relu_slope, relu_slope); break;
    case TK_RELU6: apply(call, relu6, relu6_slope, relu6_slope); break;
    case TK_LEAKY_RELU: apply(call, leaky_relu, leaky_relu_slope, leaky_relu_slope); break;
    case TK_ELU: apply(call, elu, elu_slope, elu_slope_from_y); break;
    case TK_SIGMOID: apply(call, sigmoid, sigmoid_slope, sigmoid_slope_from_y); break;
    case TK_TANH: apply(call, hyperbolic_tangent, tanh_slope, tanh_slope_from_y); break;
    case TK_SOFTSIGN: apply(call, softsign, softsign_slope, softsign_slope_from_y); break;
    case TK_SOFTPLUS: apply(call, softplus, sigmoid, softplus_slope_from_y); break;
    case TK_SILU: apply(call, silu, silu_slope, NULL); break;
    case TK_GELU: apply(call, gelu, gelu_slope, NULL); break;
    case TK_GELU_TANH: apply(call, gelu_tanh, gelu_tanh_slope, NULL); break;
    }
}
