/* The loop that all pointwise kernels share. */
#pragma once

#include "../../simd/simd.h"
#include "contract.h"

typedef struct {
    vec first_scale, second_scale, parameter;
} constants;

typedef vec unary(vec x, vec parameter);
typedef vec binary(vec a, vec b);

/* One of: f(first); first_scale * f(first); first_scale * f(first) * second; and
 * op(first_scale * first, second_scale * second). Always constant, so it compiles away. */
typedef struct {
    unary *f;
    binary *op;
    bool scaled, reads_second;
} formula;

INLINE vec evaluate(formula form, const constants *c, const real *first, const real *second,
                    int64_t at, int64_t count) {
    vec a = vec_load_some(first + at, count);
    vec b = form.reads_second ? vec_load_some(second + at, count) : a;
    if (form.op) return form.op(c->first_scale * a, c->second_scale * b);
    vec y = form.f(a, c->parameter);
    if (form.reads_second) y *= b;
    return form.scaled ? c->first_scale * y : y;
}

INLINE void map(const tki_pointwise *operands, formula form, real parameter) {
    const tki_pointwise o = *operands;
    const constants c = {vec_splat(o.first_scale), vec_splat(o.second_scale), vec_splat(parameter)};
    const vec beta = vec_splat(o.beta);
    const bool adds = form.scaled && o.beta != 0;
    for (int64_t row = 0; row < o.rows; row++) {
        const real *first = row_of(o.first, row);
        const real *second = form.reads_second ? row_of(o.second, row) : NULL;
        real *out = row_of(o.out, row);
        int64_t at = 0;
        for (; at + CHAINS * LANES <= o.columns; at += CHAINS * LANES) {
            vec y[CHAINS];
            UNROLL for (int i = 0; i < CHAINS; i++) {
                y[i] = evaluate(form, &c, first, second, at + i * LANES, LANES);
            }
            UNROLL for (int i = 0; i < CHAINS; i++) {
                real *to = out + at + i * LANES;
                vec_store(to, adds ? vec_fma(beta, vec_load(to), y[i]) : y[i]);
            }
        }
        for (; at < o.columns; at += LANES) {
            int64_t count = o.columns - at;
            vec y = evaluate(form, &c, first, second, at, count);
            if (adds) y = vec_fma(beta, vec_load_some(out + at, count), y);
            vec_store_some(out + at, y, count);
        }
    }
}
