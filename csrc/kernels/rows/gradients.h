/* The gradients of softmax and the norms, and the cross entropy. Vectors run along a row. */
#pragma once

#include <math.h>

#include "norms.h"
#include "softmax.h"

/* One row of a gradient. Its sums are in double from one run to the next, as sums.h has them. */
typedef struct {
    const real *x, *dy, *weight;
    real *dx, *weight_sums, *bias_sums;
    vec scale, high, low, inverse;
} gradient_row;

typedef enum { OF_SOFTMAX, OF_RMS_NORM, OF_LAYER_NORM } gradient_kind;

/* The normalised x, or softmax's result; and dy times the weight. Lanes past `count` hold 0. */
INLINE void load_factors(const gradient_row *r, gradient_kind kind, int64_t at, int64_t count,
                         vec *x, vec *dy, vec *scaled) {
    *x = vec_load_some(r->x + at, count);
    *scaled = *dy = vec_load_some(r->dy + at, count);
    if (kind == OF_SOFTMAX) return;
    *x = normalized(*x, r->scale, r->high, r->low, r->inverse, kind == OF_LAYER_NORM);
    if (count < LANES) *x = vec_select(first_lanes((int)count), *x, ZERO);
    if (r->weight) *scaled *= vec_load_some(r->weight + at, count);
}

INLINE void add_gradient_terms(const gradient_row *r, gradient_kind kind, int64_t at, int64_t count,
                               vec *plain, vec *dot) {
    vec x, dy, scaled;
    load_factors(r, kind, at, count, &x, &dy, &scaled);
    *plain += scaled;
    *dot = vec_fma(scaled, x, *dot);
    if (kind != OF_SOFTMAX)
        vec_store(r->weight_sums + at, vec_fma(dy, x, vec_load(r->weight_sums + at)));
    if (kind == OF_LAYER_NORM) vec_store(r->bias_sums + at, dy + vec_load(r->bias_sums + at));
}

/* The sums of the scaled dy, and of its products with x. */
INLINE void sum_gradient_row(const gradient_row *r, gradient_kind kind, int64_t count,
                             double totals[2]) {
    totals[0] = totals[1] = 0;
    for (int64_t at = 0; at < count;) {
        const int64_t end = tki_min(at + SUM_RUN, count);
        vec plain[CHAINS], dot[CHAINS];
        UNROLL for (int i = 0; i < CHAINS; i++) plain[i] = dot[i] = ZERO;
        for (; at + SLOTS <= end; at += SLOTS) {
            UNROLL for (int i = 0; i < CHAINS; i++) {
                prefetch_stream(r->dy + at, i);
                add_gradient_terms(r, kind, at + i * LANES, LANES, &plain[i], &dot[i]);
            }
        }
        NO_UNROLL for (; at < end; at += LANES)
            add_gradient_terms(r, kind, at, end - at, plain, dot);
        if (kind == OF_LAYER_NORM) totals[0] += sum_of_slots(plain);
        totals[1] += sum_of_slots(dot);
    }
}

INLINE void store_gradient(const gradient_row *r, gradient_kind kind, int64_t at, int64_t count,
                           vec mean, vec dot) {
    vec x, dy, scaled;
    load_factors(r, kind, at, count, &x, &dy, &scaled);
    const vec dx = kind == OF_SOFTMAX ? x * (dy - dot)
                                      : vec_fma(-x, dot, scaled - mean) * r->inverse * r->scale;
    vec_store_some(r->dx + at, dx, count);
}

INLINE void differentiate_rows(const tki_row_gradient *operands, gradient_kind kind) {
    const tki_row_gradient o = *operands;
    const tki_row_operands forward = {o.rows, o.columns, .x = o.x, .eps = o.eps};
    const double share = kind == OF_SOFTMAX ? 1 : 1 / (double)o.columns;
    for (int64_t top = 0, rows; top < o.rows; top += rows) {
        tki_row_summary found[ROWS_AT_ONCE];
        gradient_row each[ROWS_AT_ONCE];
        double totals[ROWS_AT_ONCE][2];
        rows = rows_at_once(&forward, top);
        if (kind != OF_SOFTMAX)
            summarize_rows(&forward, top, (int)rows, kind == OF_LAYER_NORM, found);
        for (int i = 0; i < rows; i++) {
            const normalizer n = kind == OF_SOFTMAX
                                     ? (normalizer){0}
                                     : normalizer_of(found[i], o.eps, least_variance(o.eps));
            each[i] = (gradient_row){row_of(o.x, top + i),  row_of(o.dy, top + i), o.weight,
                                     row_of(o.dx, top + i), o.weight_sums,         o.bias_sums,
                                     vec_splat(n.scale),    vec_splat(n.high),     vec_splat(n.low),
                                     vec_splat(n.inverse)};
        }
        for (int i = 0; i < rows; i++) {
            const gradient_row r = each[i]; /* a copy that no store can reach stays in registers */
            sum_gradient_row(&r, kind, o.columns, totals[i]);
        }
        for (int i = 0; i < rows; i++) {
            const gradient_row r = each[i];
            const vec mean = vec_splat((real)(totals[i][0] * share)),
                      dot = vec_splat((real)(totals[i][1] * share));
            int64_t at = 0;
            for (; at + LANES <= o.columns; at += LANES) {
                prefetch(r.x + at, rows * o.x.stride * (int64_t)sizeof(real));
                prefetch_stream(r.dx + at, 0);
                store_gradient(&r, kind, at, LANES, mean, dot);
            }
            if (at < o.columns) store_gradient(&r, kind, at, o.columns - at, mean, dot);
        }
    }
}

static void softmax_backward(const tki_row_gradient *o) { differentiate_rows(o, OF_SOFTMAX); }
static void rms_norm_backward(const tki_row_gradient *o) { differentiate_rows(o, OF_RMS_NORM); }
static void layer_norm_backward(const tki_row_gradient *o) { differentiate_rows(o, OF_LAYER_NORM); }

NOINLINE double sum_other_classes(int64_t count, const real *x, real top, real *grad) {
    return grad ? sum_exponentials(count, x, top, grad) : sum_exponentials(count, x, top, NULL);
}

/* The label's own term stays out of the sum. So a loss or a gradient near 0 keeps its digits. */
static double cross_entropy(int64_t count, const void *logits, int64_t label, double alpha,
                            void *gradient) {
    const real *x = logits, top = row_maximum(count, x);
    real *grad = gradient;
    const double gap = top == -REAL_INFINITY ? -(double)x[label] : (double)top - x[label];
    const double others =
        sum_other_classes(label, x, top, grad) +
        sum_other_classes(count - label - 1, x + label + 1, top, grad ? grad + label + 1 : NULL);
    const double total = others + exp(-gap);
    if (grad) {
        const real factor = total == 0 ? 0 : (real)(alpha / total);
        int64_t at = 0;
        grad[label] = 0;
        for (; at + LANES <= count; at += LANES) vec_store(grad + at, vec_load(grad + at) * factor);
        if (at < count)
            vec_store_some(grad + at, vec_load_some(grad + at, count - at) * factor, count - at);
        grad[label] = (real)(total == 0 ? -alpha : 0 - alpha * (others / total));
    }
    return total == 0 ? gap : gap + log1p(others + expm1(-gap));
}
