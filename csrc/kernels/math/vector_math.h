/* Exponentials, logarithms and the normal distribution. NaN gives NaN throughout. */
#pragma once

#include "../kernel.h"
#include "polynomials.h"

INLINE vec horner(const real *coefficients, int count, vec x) {
    vec sum = vec_splat(coefficients[count - 1]);
    UNROLL for (int i = count - 2; i >= 0; i--) sum = vec_fma(sum, x, vec_splat(coefficients[i]));
    return sum;
}

#define POLYNOMIAL(coefficients, x) horner(coefficients, sizeof coefficients / sizeof(real), x)

INLINE vec at_least(vec x, real low) { return vec_at_least(x, vec_splat(low)); }
INLINE vec at_most(vec x, real high) { return vec_at_most(x, vec_splat(high)); }
INLINE vec clamp(vec x, real low, real high) { return at_most(at_least(x, low), high); }

INLINE vec keep_nan(vec x, vec y) { return vec_select(x != x, x, y); }
static inline vec minimum(vec a, vec b) { return vec_select(b != b, b, vec_at_most(a, b)); }
static inline vec maximum(vec a, vec b) { return vec_select(b != b, b, vec_at_least(a, b)); }

/* a * b, for a product that is only a correction to 1. Where it is too small to count it is not
 * subnormal, which would make it and the next step slow on many CPUs. */
INLINE vec nonzero_product(vec a, vec b) {
    return vec_fma(a, b, vec_splat(BY_PRECISION(0x1p-36f, 0x1p-70)));
}

/* The arguments at which 2^n below is exactly 0 and exactly infinity. */
static const real EXP_LOWEST = BY_PRECISION(-88.0f, -709.0);
static const real EXP_HIGHEST = BY_PRECISION(88.7f, 709.7);

/* exp(x) = scale * (1 + fraction). The second form of the fraction takes a step longer, and stays
 * accurate relative to itself as it nears 0. */
typedef struct {
    vec scale, fraction, fine_fraction;
} exp_parts;

/* x = n log(2) + r. `high` and `low` add up to x, and may hold more of its digits. */
INLINE exp_parts split_scaled_exp(vec x, vec high, const vec *low, int power_of_two) {
    /* The sum's last bits are n plus the exponent bias, ready to be shifted into place. */
    const real rounder = BY_PRECISION(0x1.8p23f + 127, 0x1.8p52 + 1023) + (real)power_of_two;
    /* The first part is short enough that n times it is exact. */
    const real ln2_high = BY_PRECISION(0x1.62e4p-1f, 0x1.62e42fefa38p-1);
    const real ln2_low = BY_PRECISION(0x1.7f7d1cp-20f, 0x1.ef35793c7673p-45);
    vec biased = vec_fma(x, vec_splat(1.4426950408889634), vec_splat(rounder));
    vec n = biased - rounder;
    vec r = vec_fma(n, vec_splat(-ln2_high), high);
    r = vec_fma(n, vec_splat(-ln2_low), low ? r + *low : r);
    const vec polynomial = POLYNOMIAL(EXP_POLYNOMIAL, r);
    return (exp_parts){
        .scale = (vec)((vec_bits)biased << BY_PRECISION(23, 52)),
        .fraction = vec_fma(polynomial, nonzero_product(r, r), r),
        .fine_fraction = vec_fma(nonzero_product(polynomial, r), r, r),
    };
}

INLINE exp_parts split_exp(vec x, vec high, const vec *low) {
    return split_scaled_exp(x, high, low, 0);
}

/* For x <= 0. Within 1 ULP, or 0 where the result is about to turn subnormal. */
INLINE vec vec_exp(vec x) {
    x = at_least(x, EXP_LOWEST);
    exp_parts e = split_exp(x, x, NULL);
    return vec_fma(e.scale, e.fraction, e.scale);
}

/* For x in [EXP_LOWEST, 40]. Within 1.5 ULP, since scale - 1 is exact wherever it cancels. */
INLINE vec vec_expm1(vec x) {
    exp_parts e = split_exp(x, x, NULL);
    return vec_fma(e.scale, e.fine_fraction, e.scale - 1);
}

/* In a form that gives infinity, not NaN, when the scale is infinite. */
INLINE vec one_plus_exp(exp_parts e) { return vec_fma(e.scale, 1 + e.fraction, vec_splat(1)); }

/* For x in [0, 1]. log(1 + x) = 2 atanh(s) with s = x / (2 + x), and 2 s = x - s x: starting from
 * the exact x leaves the rounding of s only in a small correction. */
INLINE vec vec_log1p(vec x) {
    vec s = x / (2 + x), z = nonzero_product(s, s);
    return vec_fma(s, vec_fma(z, POLYNOMIAL(ATANH_POLYNOMIAL, z), -x), x);
}

/* Past this distance from 0, `bell` and `tail` below are exactly 0. */
static const real NORMAL_REACH = BY_PRECISION(13.27f, 37.66);
static const real NORMAL_TAIL_PIVOT = 3;

/* exp(-a^2 / 2) and Phi(-a), for a in [0, NORMAL_REACH]. */
typedef struct {
    vec bell, tail;
} normal_parts;

INLINE normal_parts split_normal(vec a) {
    vec exponent = nonzero_product((real)-0.5 * a, a);
    exp_parts e = split_exp(exponent, exponent, NULL);
    vec bell = vec_fma(e.scale, e.fraction, e.scale);
    vec inverse = 1 / (a + NORMAL_TAIL_PIVOT);
    return (normal_parts){bell, POLYNOMIAL(NORMAL_TAIL_POLYNOMIAL, a * inverse) * inverse * bell};
}
