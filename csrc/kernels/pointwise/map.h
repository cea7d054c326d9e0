/* The loop that all pointwise kernels share.
 *
 * A scale of 1 multiplies nothing, since a product with a subnormal is slow on many CPUs. */
#pragma once

#include "../kernel.h"
#include "contract.h"

typedef vec unary(vec x, vec parameter);
typedef vec binary(vec a, vec b);

/* Either f or op. `is_plain` promises no scale, no beta, and no second factor for f. Always
 * constant, so it compiles away. */
typedef struct {
    unary *f;
    binary *op;
    bool is_plain;
} formula;

typedef struct {
    vec first_scale, second_scale, beta, parameter;
    bool scales_first, scales_second, has_factor, adds, scales_out;
} constants;

/* Rows at least this long start with a partial vector, so that their stores split no cache line. */
enum { ALIGNED_ROW = 16 * LANES };

#define FOR_VECTORS UNROLL for (int i = 0; i < vectors; i++)

/* `vectors` side by side, of `count` elements each. */
INLINE void map_vectors(formula form, const constants *c, const real *first, const real *second,
                        real *out, int vectors, int64_t count) {
    vec y[CHAINS], b[CHAINS];
    FOR_VECTORS if (vectors > 1) {
        prefetch_stream(first, i), prefetch_stream(out, i);
        if (form.op || (!form.is_plain && c->has_factor)) prefetch_stream(second, i);
    }
    FOR_VECTORS y[i] = vec_load_some(first + i * LANES, count);
    if (form.op) {
        FOR_VECTORS b[i] = vec_load_some(second + i * LANES, count);
        if (!form.is_plain && c->scales_first) FOR_VECTORS y[i] *= c->first_scale;
        if (!form.is_plain && c->scales_second) FOR_VECTORS b[i] *= c->second_scale;
        FOR_VECTORS y[i] = form.op(y[i], b[i]);
    } else {
        FOR_VECTORS y[i] = form.f(y[i], c->parameter);
        if (!form.is_plain && c->has_factor)
            FOR_VECTORS y[i] *= vec_load_some(second + i * LANES, count);
        if (!form.is_plain && c->scales_first) FOR_VECTORS y[i] *= c->first_scale;
    }
    if (!form.is_plain && c->adds) {
        FOR_VECTORS b[i] = vec_load_some(out + i * LANES, count);
        if (c->scales_out) {
            FOR_VECTORS y[i] = vec_fma(c->beta, b[i], y[i]);
        } else {
            FOR_VECTORS y[i] += b[i];
        }
    }
    FOR_VECTORS vec_store_some(out + i * LANES, y[i], count);
}

/* A row that is one value is read from a few copies of it, again and again. */
INLINE const real *repeated(const real *value, vec copies[CHAINS]) {
    UNROLL for (int i = 0; i < CHAINS; i++) copies[i] = vec_splat(*value);
    return (const real *)copies;
}

INLINE void map(const tki_pointwise *operands, formula form, real parameter, bool has_factor) {
    const tki_pointwise o = *operands;
    const constants c = {
        vec_splat(o.first_scale),
        vec_splat(o.second_scale),
        vec_splat(o.beta),
        vec_splat(parameter),
        o.first_scale != 1,
        o.second_scale != 1,
        has_factor,
        o.beta != 0,
        o.beta != 1,
    };
    const int64_t first_moves = form.op && o.first_repeats ? 0 : -1;
    const int64_t second_moves = form.op && o.second_repeats ? 0 : -1;
    for (int64_t row = 0; row < o.rows; row++) {
        vec copies[2][CHAINS];
        const real *first = row_of(o.first, row);
        const real *second = form.op || has_factor ? row_of(o.second, row) : first;
        real *out = row_of(o.out, row);
        if (!first_moves) first = repeated(first, copies[0]);
        if (!second_moves) second = repeated(second, copies[1]);
        int64_t head = o.columns < ALIGNED_ROW ? 0 : -(uintptr_t)out % VECTOR_BYTES / sizeof(real);
        int64_t at = head;
        for (; at + CHAINS * LANES <= o.columns; at += CHAINS * LANES)
            map_vectors(form, &c, first + (at & first_moves), second + (at & second_moves),
                        out + at, CHAINS, LANES);
        /* The head and the tail share one copy of the formula. */
        while (head || at < o.columns) {
            const int64_t from = head ? 0 : at,
                          count = head ? head : tki_min(o.columns - at, LANES);
            map_vectors(form, &c, first + (from & first_moves), second + (from & second_moves),
                        out + from, 1, count);
            at += head ? 0 : count;
            head = 0;
        }
    }
}
