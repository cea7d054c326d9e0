/* Softmax and layer norm. Each row is finished before the next is read. */
#pragma once

#include "../math/vector_math.h"
#include "contract.h"
#include "rotary.h"
#include "selection.h"

/* A NaN may be skipped: the sum of exponentials finds it. */
INLINE real row_maximum(int64_t count, const real *x) {
    const vec lowest = vec_splat(-REAL_INFINITY);
    vec best[CHAINS] = {lowest, lowest, lowest, lowest};
    int64_t at = 0;
    for (; at + CHAINS * LANES <= count; at += CHAINS * LANES) {
        UNROLL for (int i = 0; i < CHAINS; i++) {
            best[i] = vec_at_least(best[i], vec_load(x + at + i * LANES));
        }
    }
    for (; at < count; at += LANES)
        best[0] = vec_at_least(best[0], load_filled(x + at, count - at, lowest));
    vec all = vec_at_least(vec_at_least(best[0], best[1]), vec_at_least(best[2], best[3]));
    return vec_largest(all);
}

/* Sums are taken in `real` over runs this long, and those are added up in double. */
enum { SUM_RUN = 2048 };

INLINE real sum_run_of_exponentials(int64_t count, const real *x, real shift, real *out) {
    vec sums[CHAINS];
    UNROLL for (int i = 0; i < CHAINS; i++) sums[i] = ZERO;
    int64_t at = 0;
    for (; at + CHAINS * LANES <= count; at += CHAINS * LANES) {
        vec e[CHAINS];
        UNROLL for (int i = 0; i < CHAINS; i++) e[i] =
            vec_exp(vec_load(x + at + i * LANES) - shift);
        UNROLL for (int i = 0; i < CHAINS; i++) {
            sums[i] += e[i];
            if (out) vec_store(out + at + i * LANES, e[i]);
        }
    }
    /* Each term joins the sum that it would in a longer row, so trailing -inf changes no bit. */
    UNROLL for (int i = 0; i < CHAINS; i++) {
        if (at >= count) continue;
        vec e = vec_exp(load_filled(x + at, count - at, vec_splat(-REAL_INFINITY)) - shift);
        sums[i] += e;
        if (out) vec_store_some(out + at, e, count - at);
        at += LANES;
    }
    return vec_sum((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

/* The sum of exp(x - maximum), whose terms also go to `out` if there is one. */
INLINE double sum_exponentials(int64_t count, const real *x, real maximum, real *out) {
    const real shift = maximum == -REAL_INFINITY ? 0 : maximum; /* inf - inf would be NaN */
    double sum = 0;
    for (int64_t at = 0; at < count; at += SUM_RUN)
        sum += sum_run_of_exponentials(tki_min(SUM_RUN, count - at), x + at, shift,
                                       out ? out + at : NULL);
    return sum;
}

static tki_row_summary summarize_softmax(int64_t count, const void *x) {
    real maximum = row_maximum(count, x);
    return (tki_row_summary){maximum, sum_exponentials(count, x, maximum, NULL)};
}

/* A pass ends in a long wait for one number, so short rows go through each pass together. */
enum { ROWS_AT_ONCE = 8, SHORT_ROW = 512 };

INLINE int rows_at_once(const tki_row_operands *o, int64_t top) {
    return o->columns > SHORT_ROW ? 1 : (int)tki_min(ROWS_AT_ONCE, o->rows - top);
}

static void softmax(const tki_row_operands *o) {
    const int64_t count = o->columns;
    for (int64_t top = 0, rows; top < o->rows; top += rows) {
        real maxima[ROWS_AT_ONCE], scales[ROWS_AT_ONCE];
        rows = rows_at_once(o, top);
        for (int i = 0; i < rows; i++)
            maxima[i] = o->summary ? o->summary->center : row_maximum(count, row_of(o->x, top + i));
        for (int i = 0; i < rows; i++) {
            real *out = row_of(o->out, top + i);
            real sum = sum_exponentials(count, row_of(o->x, top + i), maxima[i], out);
            if (o->summary) sum = o->summary->spread;
            scales[i] = sum == 0 ? 0 : 1 / sum;
        }
        for (int i = 0; i < rows; i++) {
            real *out = row_of(o->out, top + i), scale = scales[i];
            int64_t at = 0;
            for (; at + LANES <= count; at += LANES)
                vec_store(out + at, vec_load(out + at) * scale);
            if (at < count)
                vec_store_some(out + at, vec_load_some(out + at, count - at) * scale, count - at);
        }
    }
}

INLINE void add_run_moments(int64_t count, const real *x, real scale, real center,
                            double totals[2]) {
    vec sums[CHAINS], squares[CHAINS];
    UNROLL for (int i = 0; i < CHAINS; i++) sums[i] = squares[i] = ZERO;
    int64_t at = 0;
    for (; at + CHAINS * LANES <= count; at += CHAINS * LANES) {
        UNROLL for (int i = 0; i < CHAINS; i++) {
            vec d = vec_load(x + at + i * LANES) * scale - center;
            sums[i] += d;
            squares[i] = vec_fma(d, d, squares[i]);
        }
    }
    for (; at < count; at += LANES) {
        vec_mask inside = first_lanes((int)tki_min(count - at, LANES));
        vec d = vec_select(inside, vec_load_some(x + at, count - at) * scale - center, ZERO);
        sums[0] += d;
        squares[0] = vec_fma(d, d, squares[0]);
    }
    totals[0] += vec_sum((sums[0] + sums[1]) + (sums[2] + sums[3]));
    totals[1] += vec_sum((squares[0] + squares[1]) + (squares[2] + squares[3]));
}

/* The means of d and of d^2, for d = x * scale - center. */
INLINE void row_moments(int64_t count, const real *x, real scale, real center, double means[2]) {
    double totals[2] = {0, 0}, share = 1.0 / (double)count;
    for (int64_t at = 0; at < count; at += SUM_RUN)
        add_run_moments(tki_min(SUM_RUN, count - at), x + at, scale, center, totals);
    means[0] = totals[0] * share;
    means[1] = totals[1] * share;
}

/* Two passes: moments about a rough mean do not cancel, however large that mean is. */
INLINE tki_row_summary scaled_summary(int64_t count, const real *x, real scale) {
    double rough[2], fine[2];
    row_moments(count, x, scale, 0, rough);
    real center = (real)rough[0];
    row_moments(count, x, scale, center, fine);
    double variance = fine[1] - fine[0] * fine[0];
    return (tki_row_summary){(center + fine[0]) / scale,
                             __builtin_sqrt(variance < 0 ? 0 : variance) / scale};
}

NOINLINE tki_row_summary rescaled_summary(int64_t count, const real *x, real scale) {
    return scaled_summary(count, x, scale);
}

/* Squares leave the type's range long before the values do. Such a row is done again, scaled. */
static inline tki_row_summary summarize_layer_norm(int64_t count, const void *x) {
    const real large = BY_PRECISION(0x1p80f, 0x1p600), small = BY_PRECISION(0x1p-50f, 0x1p-450);
    tki_row_summary summary = scaled_summary(count, x, 1);
    if (!(summary.spread < REAL_INFINITY)) return rescaled_summary(count, x, 1 / large);
    if (summary.spread < small && __builtin_fabs(summary.center) < BY_PRECISION(0x1p-20, 0x1p-390))
        return rescaled_summary(count, x, large);
    return summary;
}

/* 1 / sqrt(spread^2 + eps), without squaring a spread whose square would be out of range. */
INLINE double inverse_deviation(double spread, double eps) {
    bool alone = spread > 0x1p500 || eps == 0;
    return 1 / (alone ? spread : __builtin_sqrt(spread * spread + eps));
}

/* The mean is high + low, so that taking it off loses nothing. */
typedef struct {
    real high, low, scale;
} normalizer;

INLINE void normalize(normalizer n, const real *x, const real *weight, const real *bias, real *out,
                      int64_t at, int64_t count) {
    vec y = (vec_load_some(x + at, count) - n.high - n.low) * n.scale;
    if (weight) y *= vec_load_some(weight + at, count);
    if (bias) y += vec_load_some(bias + at, count);
    vec_store_some(out + at, y, count);
}

static void layer_norm(const tki_row_operands *o) {
    const int64_t count = o->columns;
    const real *weight = o->weight, *bias = o->bias;
    for (int64_t top = 0, rows; top < o->rows; top += rows) {
        normalizer normalizers[ROWS_AT_ONCE];
        rows = rows_at_once(o, top);
        for (int i = 0; i < rows; i++) {
            tki_row_summary s =
                o->summary ? *o->summary : summarize_layer_norm(count, row_of(o->x, top + i));
            real high = (real)s.center;
            normalizers[i] = (normalizer){high, (real)(s.center - high),
                                          (real)inverse_deviation(s.spread, o->eps)};
        }
        for (int i = 0; i < rows; i++) {
            const normalizer n = normalizers[i];
            const real *x = row_of(o->x, top + i);
            real *out = row_of(o->out, top + i);
            int64_t at = 0;
            for (; at + LANES <= count; at += LANES) normalize(n, x, weight, bias, out, at, LANES);
            if (at < count) normalize(n, x, weight, bias, out, at, count - at);
        }
    }
}

INLINE tki_row_summary scaled_squares(int64_t count, const real *x, real scale) {
    double means[2];
    row_moments(count, x, scale, 0, means);
    return (tki_row_summary){0, __builtin_sqrt(means[1]) / scale};
}

static inline tki_row_summary summarize_rms_norm(int64_t count, const void *x) {
    const real large = BY_PRECISION(0x1p80f, 0x1p600), small = BY_PRECISION(0x1p-50f, 0x1p-450);
    tki_row_summary summary = scaled_squares(count, x, 1);
    if (summary.spread >= small && summary.spread < REAL_INFINITY) return summary;
    return scaled_squares(count, x, summary.spread < small ? large : 1 / large);
}

static void rms_norm(const tki_row_operands *o) {
    const int64_t count = o->columns;
    for (int64_t row = 0; row < o->rows; row++) {
        const real *x = row_of(o->x, row), *weight = o->weight;
        real *out = row_of(o->out, row);
        const tki_row_summary s = o->summary ? *o->summary : summarize_rms_norm(count, x);
        const normalizer n = {0, 0, (real)inverse_deviation(s.spread, o->eps)};
        int64_t at = 0;
        for (; at + LANES <= count; at += LANES) normalize(n, x, weight, NULL, out, at, LANES);
        if (at < count) normalize(n, x, weight, NULL, out, at, count - at);
    }
}

const tki_row_kernels TARGET_NAME(rows) = {
    .summarize_softmax = summarize_softmax,
    .softmax = softmax,
    .summarize_layer_norm = summarize_layer_norm,
    .layer_norm = layer_norm,
    .summarize_rms_norm = summarize_rms_norm,
    .rms_norm = rms_norm,
    .rotate = rotate,
    .offer = offer,
    .best_indices = best_indices,
};
