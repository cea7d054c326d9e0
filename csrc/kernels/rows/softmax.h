/* Softmax, in three passes: the maximum, the exponentials and their sum, and the division. */
#pragma once

#include "../../simd/lanes.h"
#include "../kernel.h"
#include "../math/vector_math.h"
#include "sums.h"

/* ---- Along a row ---- */

/* A NaN may be skipped: the sum of exponentials finds it. */
INLINE real row_maximum(int64_t count, const real *x) {
    const vec lowest = vec_splat(-REAL_INFINITY);
    vec best[CHAINS] = {lowest, lowest, lowest, lowest};
    int64_t at = 0;
    for (; at + SLOTS <= count; at += SLOTS) {
        UNROLL for (int i = 0; i < CHAINS; i++) {
            best[i] = vec_at_least(best[i], vec_load(x + at + i * LANES));
        }
    }
    for (; at < count; at += LANES)
        best[0] = vec_at_least(best[0], load_filled(x + at, count - at, lowest));
    vec all = vec_at_least(vec_at_least(best[0], best[1]), vec_at_least(best[2], best[3]));
    return vec_largest(all);
}

INLINE real sum_run_of_exponentials(int64_t count, const real *x, real shift, real *out) {
    vec sums[CHAINS];
    UNROLL for (int i = 0; i < CHAINS; i++) sums[i] = ZERO;
    int64_t at = 0;
    for (; at + SLOTS <= count; at += SLOTS) {
        vec e[CHAINS];
        UNROLL for (int i = 0; i < CHAINS; i++) {
            e[i] = vec_exp(vec_load(x + at + i * LANES) - shift);
        }
        UNROLL for (int i = 0; i < CHAINS; i++) {
            sums[i] += e[i];
            prefetch_stream(x + at, i);
            if (out) prefetch_stream(out + at, i);
            if (out) vec_store(out + at + i * LANES, e[i]);
        }
    }
    UNROLL for (int i = 0; i < CHAINS; i++) {
        if (at >= count) continue;
        vec e = vec_exp(load_filled(x + at, count - at, vec_splat(-REAL_INFINITY)) - shift);
        sums[i] += e;
        if (out) vec_store_some(out + at, e, count - at);
        at += LANES;
    }
    return sum_of_slots(sums);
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

static void summarize_softmax(const tki_row_operands *o) {
    for (int64_t row = 0; row < o->rows; row++) {
        const real *x = row_of(o->x, row), maximum = row_maximum(o->columns, x);
        o->summaries[row] =
            (tki_row_summary){maximum, sum_exponentials(o->columns, x, maximum, NULL), 1};
    }
}

static void softmax(const tki_row_operands *o) {
    const int64_t count = o->columns;
    const tki_row_summary *known = o->summaries;
    for (int64_t top = 0, rows; top < o->rows; top += rows) {
        real maxima[ROWS_AT_ONCE], scales[ROWS_AT_ONCE];
        rows = rows_at_once(o, top);
        for (int i = 0; i < rows; i++)
            maxima[i] = known ? known[top + i].center : row_maximum(count, row_of(o->x, top + i));
        for (int i = 0; i < rows; i++) {
            real *out = row_of(o->out, top + i);
            real sum = sum_exponentials(count, row_of(o->x, top + i), maxima[i], out);
            if (known) sum = known[top + i].spread;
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

/* ---- Across the rows ---- */

typedef struct {
    int64_t width;
    real *maxima, *shifts, *scales, *slots;
    double *totals;
} softmax_lines;

INLINE softmax_lines softmax_lines_of(const tki_row_operands *o) {
    line_supply supply = lines_of(o);
    softmax_lines lines = {supply.width};
    lines.totals = take_doubles(&supply);
    lines.maxima = take_lines(&supply, 1);
    lines.shifts = take_lines(&supply, 1);
    lines.scales = take_lines(&supply, 1);
    lines.slots = supply.next;
    return lines;
}

static void maxima_across(const tki_row_operands *operands, real *maxima) {
    const tki_row_operands o = *operands;
    for (int64_t at = 0; at < o.rows; at += LANES)
        vec_store(maxima + at, vec_splat(-REAL_INFINITY));
    for (int64_t column = 0; column < o.columns; column += 2) {
        const real *x = row_of(o.x, column),
                   *next = row_of(o.x, tki_min(column + 1, o.columns - 1));
        for (int64_t at = 0; at < o.rows; at += LANES) {
            prefetch_line(&o, x + at, o.x.stride), prefetch_line(&o, next + at, o.x.stride);
            const vec best =
                vec_at_least(vec_load(maxima + at), vec_load_some(x + at, o.rows - at));
            vec_store(maxima + at, vec_at_least(best, vec_load_some(next + at, o.rows - at)));
        }
    }
}

/* From the maxima to the totals. The terms also go to `out`, if it has data. */
static void exponentials_across(const tki_row_operands *operands, softmax_lines lines,
                                tki_rows out) {
    const tki_row_operands o = *operands;
    for (int64_t at = 0; at < o.rows; at += LANES) {
        const vec maxima = vec_load(lines.maxima + at);
        vec_store(lines.shifts + at, vec_select(maxima == -REAL_INFINITY, ZERO, maxima));
    }
    for (int64_t start = 0; start < o.columns; start += SUM_RUN) {
        const int64_t terms = tki_min(SUM_RUN, o.columns - start);
        for (int64_t term = 0; term < terms; term++) {
            const real *x = row_of(o.x, start + term);
            real *slot = lines.slots + term % SLOTS * lines.width;
            for (int64_t at = 0; at < o.rows; at += LANES) {
                const vec e =
                    vec_exp(vec_load_some(x + at, o.rows - at) - vec_load(lines.shifts + at));
                prefetch_line(&o, x + at, o.x.stride);
                vec_store(slot + at, term < SLOTS ? e : vec_load(slot + at) + e);
                if (!out.data) continue;
                prefetch_line(&o, row_of(out, start + term) + at, out.stride);
                vec_store_some(row_of(out, start + term) + at, e, o.rows - at);
            }
        }
        add_run(lines.slots, lines.width, terms, start == 0, lines.totals);
    }
}

static void summarize_softmax_across(const tki_row_operands *o) {
    const softmax_lines lines = softmax_lines_of(o);
    maxima_across(o, lines.maxima);
    exponentials_across(o, lines, (tki_rows){NULL, 0});
    for (int64_t row = 0; row < o->rows; row++)
        o->summaries[row] = (tki_row_summary){lines.maxima[row], lines.totals[row], 1};
}

static void softmax_across(const tki_row_operands *operands) {
    const tki_row_operands o = *operands;
    const softmax_lines lines = softmax_lines_of(operands);
    for (int64_t row = 0; o.summaries && row < lines.width; row++)
        lines.maxima[row] = row < o.rows ? o.summaries[row].center : 0;
    if (!o.summaries) maxima_across(operands, lines.maxima);
    exponentials_across(operands, lines, o.out);
    for (int64_t row = 0; o.summaries && row < o.rows; row++)
        lines.totals[row] = o.summaries[row].spread;
    for (int64_t row = 0; row < lines.width; row++) lines.scales[row] = (real)lines.totals[row];
    for (int64_t at = 0; at < o.rows; at += LANES) {
        const vec sums = vec_load(lines.scales + at);
        vec_store(lines.scales + at, vec_select(sums == 0, ZERO, 1 / sums));
    }
    /* Last line first, since that one is still in cache. */
    for (int64_t column = o.columns - 1; column >= 0; column--) {
        real *out = row_of(o.out, column);
        for (int64_t at = 0; at < o.rows; at += LANES) {
            const vec e = vec_load_some(out + at, o.rows - at);
            prefetch_line(&o, out + at, -o.out.stride);
            vec_store_some(out + at, e * vec_load(lines.scales + at), o.rows - at);
        }
    }
}
