/* Layer norm, and the RMS norm, which is the same without `centers`.
 *
 * Layer norm takes a rough mean first: moments about that do not cancel, however large it is.
 * Squares leave the type's range long before the values do. Such a row is done again, scaled by a
 * power of two, and stays scaled until it is divided by its deviation. */
#pragma once

#include <float.h>

#include "sums.h"

/* ---- The arithmetic of one row, which both directions share ---- */

/* Outside these mean squares, a row is scaled so that the square of any of its gaps is in range. */
static const double LARGE_SQUARE = BY_PRECISION(0x1p100, 0x1p900);
static const double SMALL_SQUARE = BY_PRECISION(0x1p-72, 0x1p-800);
static const real SHRINK = BY_PRECISION(0x1p-80f, 0x1p-600), GROW = BY_PRECISION(0x1p90f, 0x1p700);

/* An eps of this size or more hides the squares that underflow. */
static const double HIDING_EPS = BY_PRECISION(0x1p-100, 0x1p-900);

INLINE double mean_square(tki_row_summary s) { return s.center * s.center + s.spread; }
INLINE double least_square(double eps) { return eps < HIDING_EPS ? SMALL_SQUARE : 0; }

INLINE bool is_in_range(tki_row_summary s, double least) {
    const double square = mean_square(s);
    return (square >= least) & (square < LARGE_SQUARE);
}

INLINE real scale_for(tki_row_summary s, double least) {
    return is_in_range(s, least) ? 1 : mean_square(s) < least ? GROW : SHRINK;
}

/* From the means of d and of its square, where d = x * scale - rough. */
INLINE tki_row_summary summary_of(real scale, real rough, double mean, double square) {
    return (tki_row_summary){rough + mean, __builtin_fabs(square - mean * mean), scale};
}

/* The mean is high + low, so that taking it off loses nothing. */
typedef struct {
    real scale, high, low, inverse;
} normalizer;

/* An eps that is scaled away must still make a constant row 0, and not 0 * infinity. */
INLINE double least_variance(double eps) { return eps > 0 ? BY_PRECISION(0x1p-250, DBL_MIN) : 0; }

INLINE normalizer normalizer_of(tki_row_summary s, double eps, double least) {
    const real high = (real)s.center;
    const double variance = s.spread + eps * s.scale * s.scale + least;
    return (normalizer){(real)s.scale, high, (real)(s.center - high),
                        (real)(1 / __builtin_sqrt(variance))};
}

INLINE vec gap_from(vec x, vec scale, vec center) { return vec_fma(x, scale, -center); }

INLINE vec normalized(vec x, vec scale, vec high, vec low, vec inverse, bool centers) {
    return (centers ? gap_from(x, scale, high) - low : x * scale) * inverse;
}

/* ---- Along a row ---- */

/* The means of d, if `sums`, and of its square, if `squares`. */
INLINE void row_moments(int64_t count, const real *x, real scale, real center, bool sums,
                        bool squares, double share, double means[2]) {
    double totals[2] = {0, 0};
    for (int64_t at = 0; at < count;) {
        const int64_t end = tki_min(at + SUM_RUN, count);
        vec first[CHAINS], second[CHAINS];
        UNROLL for (int i = 0; i < CHAINS; i++) first[i] = second[i] = ZERO;
        for (; at + SLOTS <= end; at += SLOTS) {
            UNROLL for (int i = 0; i < CHAINS; i++) {
                vec d = vec_load(x + at + i * LANES);
                d = sums && squares ? gap_from(d, vec_splat(scale), vec_splat(center)) : d * scale;
                first[i] += d, second[i] = vec_fma(d, d, second[i]);
            }
        }
        UNROLL for (int i = 0; i < CHAINS; i++) {
            if (at >= end) continue;
            vec d = vec_load_some(x + at, end - at);
            d = sums && squares ? gap_from(d, vec_splat(scale), vec_splat(center)) : d * scale;
            if (sums && squares && end - at < LANES)
                d = vec_select(first_lanes((int)(end - at)), d, ZERO);
            first[i] += d, second[i] = vec_fma(d, d, second[i]);
            at += LANES;
        }
        if (sums) totals[0] += sum_of_slots(first);
        if (squares) totals[1] += sum_of_slots(second);
    }
    means[0] = totals[0] * share, means[1] = totals[1] * share;
}

INLINE real rough_mean(int64_t count, const real *x, real scale, double share, bool centers) {
    double means[2] = {0, 0};
    if (centers) row_moments(count, x, scale, 0, true, false, share, means);
    return (real)means[0];
}

INLINE tki_row_summary summary_about(int64_t count, const real *x, real scale, real rough,
                                     double share, bool centers) {
    double means[2];
    row_moments(count, x, scale, rough, centers, true, share, means);
    return summary_of(scale, rough, means[0], means[1]);
}

NOINLINE tki_row_summary scaled_summary(int64_t count, const real *x, real scale, bool centers) {
    const double share = 1 / (double)count;
    return summary_about(count, x, scale, rough_mean(count, x, scale, share, centers), share,
                         centers);
}

INLINE void summarize_rows(const tki_row_operands *o, int64_t top, int rows, bool centers,
                           tki_row_summary *summaries) {
    const int64_t count = o->columns;
    const double share = 1 / (double)count, least = least_square(o->eps);
    real rough[ROWS_AT_ONCE];
    for (int i = 0; i < rows; i++)
        rough[i] = rough_mean(count, row_of(o->x, top + i), 1, share, centers);
    for (int i = 0; i < rows; i++) {
        const real *x = row_of(o->x, top + i);
        const tki_row_summary s = summary_about(count, x, 1, rough[i], share, centers);
        summaries[i] =
            is_in_range(s, least) ? s : scaled_summary(count, x, scale_for(s, least), centers);
    }
}

INLINE void summarize_norm(const tki_row_operands *o, bool centers) {
    for (int64_t row = 0; row < o->rows; row++)
        summarize_rows(o, row, 1, centers, o->summaries + row);
}

INLINE void normalize_some(normalizer n, const real *x, const real *weight, const real *bias,
                           real *out, int64_t at, int64_t count, bool centers) {
    vec y = normalized(vec_load_some(x + at, count), vec_splat(n.scale), vec_splat(n.high),
                       vec_splat(n.low), vec_splat(n.inverse), centers);
    if (weight) y *= vec_load_some(weight + at, count);
    if (bias) y += vec_load_some(bias + at, count);
    vec_store_some(out + at, y, count);
}

INLINE void norm(const tki_row_operands *operands, bool centers) {
    const tki_row_operands o = *operands;
    const real *weight = o.weight, *bias = centers ? o.bias : NULL;
    for (int64_t top = 0, rows; top < o.rows; top += rows) {
        tki_row_summary found[ROWS_AT_ONCE];
        normalizer normalizers[ROWS_AT_ONCE];
        rows = rows_at_once(&o, top);
        if (!o.summaries) summarize_rows(&o, top, (int)rows, centers, found);
        for (int i = 0; i < rows; i++)
            normalizers[i] = normalizer_of(o.summaries ? o.summaries[top + i] : found[i], o.eps,
                                           least_variance(o.eps));
        for (int i = 0; i < rows; i++) {
            const normalizer n = normalizers[i];
            const real *x = row_of(o.x, top + i);
            real *out = row_of(o.out, top + i);
            int64_t at = 0;
            for (; at + LANES <= o.columns; at += LANES) {
                prefetch(x + at, rows * o.x.stride * (int64_t)sizeof(real));
                prefetch_stream(out + at, 0);
                normalize_some(n, x, weight, bias, out, at, LANES, centers);
            }
            if (at < o.columns)
                normalize_some(n, x, weight, bias, out, at, o.columns - at, centers);
        }
    }
}

static void summarize_layer_norm(const tki_row_operands *o) { summarize_norm(o, true); }
static void summarize_rms_norm(const tki_row_operands *o) { summarize_norm(o, false); }
static void layer_norm(const tki_row_operands *o) { norm(o, true); }
static void rms_norm(const tki_row_operands *o) { norm(o, false); }

/* ---- Across the rows. The compiler vectorises the loops over one row's arithmetic. ---- */

typedef struct {
    int64_t width;
    double *centers, *spreads; /* at first, the totals of d and of its square */
    real *scales, *highs, *lows, *inverses, *sums, *squares;
} norm_lines;

INLINE norm_lines norm_lines_of(const tki_row_operands *o) {
    line_supply supply = lines_of(o);
    norm_lines lines = {supply.width};
    lines.centers = take_doubles(&supply);
    lines.spreads = take_doubles(&supply);
    lines.scales = take_lines(&supply, 1);
    lines.highs = take_lines(&supply, 1);
    lines.lows = take_lines(&supply, 1);
    lines.inverses = take_lines(&supply, 1);
    lines.sums = take_lines(&supply, tki_min(o->columns, SLOTS));
    lines.squares = supply.next;
    return lines;
}

/* The totals that row_moments takes. The rough means are in `highs`. */
INLINE void totals_across(const tki_row_operands *operands, norm_lines lines, bool sums,
                          bool squares) {
    const tki_row_operands o = *operands;
    for (int64_t start = 0; start < o.columns; start += SUM_RUN) {
        const int64_t terms = tki_min(SUM_RUN, o.columns - start);
        for (int64_t term = 0; term < terms; term++) {
            const real *x = row_of(o.x, start + term);
            const int64_t slot = term % SLOTS * lines.width;
            for (int64_t at = 0; at < o.rows; at += LANES) {
                const vec scale = vec_load(lines.scales + at),
                          value = vec_load_some(x + at, o.rows - at);
                const vec d = sums && squares ? gap_from(value, scale, vec_load(lines.highs + at))
                                              : value * scale;
                real *first = lines.sums + slot + at, *second = lines.squares + slot + at;
                prefetch_line(&o, x + at, o.x.stride);
                if (sums) vec_store(first, (term < SLOTS ? ZERO : vec_load(first)) + d);
                if (squares)
                    vec_store(second, vec_fma(d, d, term < SLOTS ? ZERO : vec_load(second)));
            }
        }
        if (sums) add_run(lines.sums, lines.width, terms, start == 0, lines.centers);
        if (squares) add_run(lines.squares, lines.width, terms, start == 0, lines.spreads);
    }
}

INLINE tki_row_summary summary_at(norm_lines lines, int64_t row) {
    return (tki_row_summary){lines.centers[row], lines.spreads[row], lines.scales[row]};
}

/* From the scales to the centers and spreads. */
static void moments_across(const tki_row_operands *o, norm_lines lines, bool centers) {
    const double share = 1 / (double)o->columns;
    if (!centers) {
        totals_across(o, lines, false, true);
        for (int64_t row = 0; row < lines.width; row++)
            lines.centers[row] = 0, lines.spreads[row] *= share;
        return;
    }
    totals_across(o, lines, true, false);
    for (int64_t row = 0; row < lines.width; row++)
        lines.highs[row] = (real)(lines.centers[row] * share);
    totals_across(o, lines, true, true);
    for (int64_t row = 0; row < lines.width; row++) {
        const tki_row_summary s =
            summary_of(1, lines.highs[row], lines.centers[row] * share, lines.spreads[row] * share);
        lines.centers[row] = s.center, lines.spreads[row] = s.spread;
    }
}

static void summarize_lines(const tki_row_operands *o, norm_lines lines, bool centers) {
    const double least = least_square(o->eps);
    const int64_t rows = o->rows;
    for (int64_t at = 0; at < rows; at += LANES) vec_store(lines.scales + at, vec_splat(1));
    moments_across(o, lines, centers);
    int64_t in_range = 0;
    for (int64_t row = 0; row < rows; row++) in_range += is_in_range(summary_at(lines, row), least);
    if (in_range == rows) return;
    for (int64_t row = 0; row < rows; row++)
        lines.scales[row] = scale_for(summary_at(lines, row), least);
    moments_across(o, lines, centers);
}

static void summarize_norm_across(const tki_row_operands *o, bool centers) {
    const norm_lines lines = norm_lines_of(o);
    summarize_lines(o, lines, centers);
    for (int64_t row = 0; row < o->rows; row++) o->summaries[row] = summary_at(lines, row);
}

static void fill_normalizers(int64_t width, double eps, const double *centers,
                             const double *spreads, const real *scales, real *restrict highs,
                             real *restrict lows, real *restrict inverses) {
    const double least = least_variance(eps);
    for (int64_t row = 0; row < width; row++) {
        const normalizer n =
            normalizer_of((tki_row_summary){centers[row], spreads[row], scales[row]}, eps, least);
        highs[row] = n.high, lows[row] = n.low, inverses[row] = n.inverse;
    }
}

INLINE void norm_across(const tki_row_operands *operands, bool centers) {
    const tki_row_operands o = *operands;
    const real *weight = o.weight, *bias = centers ? o.bias : NULL;
    const norm_lines lines = norm_lines_of(operands);
    if (!o.summaries) summarize_lines(operands, lines, centers);
    for (int64_t row = 0; o.summaries && row < lines.width; row++) {
        const tki_row_summary s = o.summaries[tki_min(row, o.rows - 1)];
        lines.centers[row] = s.center, lines.spreads[row] = s.spread,
        lines.scales[row] = (real)s.scale;
    }
    fill_normalizers(lines.width, o.eps, lines.centers, lines.spreads, lines.scales, lines.highs,
                     lines.lows, lines.inverses);
    for (int64_t column = 0; column < o.columns; column++) {
        const real *x = row_of(o.x, column), factor = weight ? weight[column] : 1,
                   offset = bias ? bias[column] : 0;
        real *out = row_of(o.out, column);
        for (int64_t at = 0; at < o.rows; at += LANES) {
            vec y = normalized(vec_load_some(x + at, o.rows - at), vec_load(lines.scales + at),
                               vec_load(lines.highs + at), vec_load(lines.lows + at),
                               vec_load(lines.inverses + at), centers);
            prefetch_line(&o, x + at, o.x.stride), prefetch_line(&o, out + at, o.out.stride);
            if (weight) y *= factor;
            if (bias) y += offset;
            vec_store_some(out + at, y, o.rows - at);
        }
    }
}

static void summarize_layer_norm_across(const tki_row_operands *o) {
    summarize_norm_across(o, true);
}
static void summarize_rms_norm_across(const tki_row_operands *o) {
    summarize_norm_across(o, false);
}
static void layer_norm_across(const tki_row_operands *o) { norm_across(o, true); }
static void rms_norm_across(const tki_row_operands *o) { norm_across(o, false); }
