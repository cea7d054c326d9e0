/* Sums, dot products and maxima of rows that are picked by index: the sparse half of a graph
 * convolution. */
#pragma once

#include "../math/vector_math.h"
#include "contract.h"

INLINE real real_at(tk_dtype type, const void *values, int64_t at) {
    return type == TK_F32 ? (real)((const float *)values)[at] : (real)((const double *)values)[at];
}

INLINE real coefficient_of(const tki_row_sums *s, int64_t term) {
    return s->coefficients ? real_at(s->coefficient_type, s->coefficients, term) : 1;
}

/* `vectors` vectors of every row, from `column` on. The last one has `count` elements. */
INLINE void sum_columns(const tki_row_sums s, tk_dtype type, int64_t column, int vectors,
                        int64_t count) {
    const int size = tki_type_size(type);
    for (int64_t row = 0, term = 0; row < s.rows; row++) {
        vec total[BUSY_SUMS];
        UNROLL for (int v = 0; v < vectors; v++) total[v] = ZERO;
        for (int64_t end = term + (s.lengths ? s.lengths[row] : 1); term < end; term++) {
            int64_t source = s.sources ? s.sources[term] : term;
            const char *x = s.x.data + source * s.x.row_stride + column * size;
            real scale = coefficient_of(&s, term);
            if (s.source_scales) scale *= ((const real *)s.source_scales)[source];
            UNROLL for (int v = 0; v < vectors; v++) {
                vec part = vec_load_some_as(type, x + v * LANES * size, count);
                total[v] = vec_fma(vec_splat(scale), part, total[v]);
            }
        }
        real *out = row_of(s.out, s.out_rows ? s.out_rows[row] : row) + column;
        UNROLL for (int v = 0; v < vectors; v++) {
            vec_store(out + v * LANES,
                      s.out_rows ? vec_load(out + v * LANES) + total[v] : total[v]);
        }
    }
}

INLINE void sum_rows_of_type(const tki_row_sums *s, tk_dtype type) {
    int64_t column = 0;
    for (; s->columns - column >= 8 * LANES; column += 8 * LANES)
        sum_columns(*s, type, column, 8, LANES);
    for (; s->columns - column >= 4 * LANES; column += 4 * LANES)
        sum_columns(*s, type, column, 4, LANES);
    for (; s->columns - column >= 2 * LANES; column += 2 * LANES)
        sum_columns(*s, type, column, 2, LANES);
    if (s->columns - column >= LANES) sum_columns(*s, type, column, 1, LANES), column += LANES;
    if (column < s->columns) sum_columns(*s, type, column, 1, s->columns - column);
}

static void sum_rows(const tki_row_sums *s) {
    /* A convolution's own terms get a copy of the loops in which no option is left to test. */
    const tki_row_sums terms = *s;
    if (terms.x.type == REAL_TYPE && terms.lengths && terms.sources && terms.coefficients &&
        terms.coefficient_type == REAL_TYPE) {
        sum_rows_of_type(&terms, REAL_TYPE);
        return;
    }
    switch (s->x.type) {
    case TK_F16: sum_rows_of_type(s, TK_F16); break;
    case TK_BF16: sum_rows_of_type(s, TK_BF16); break;
    case TK_F32: sum_rows_of_type(s, TK_F32); break;
    case TK_F64: sum_rows_of_type(s, REAL_TYPE); break;
    }
}

static void dot_rows(int64_t rows, int64_t columns, tki_rows a, tki_rows b,
                     const int32_t *positions, void *dots) {
    for (int64_t row = 0; row < rows; row++) {
        vec sum = ZERO;
        for (int64_t at = 0; at < columns; at += LANES)
            sum = vec_fma(vec_load_some(row_of(a, row) + at, columns - at),
                          vec_load_some(row_of(b, row) + at, columns - at), sum);
        ((real *)dots)[positions[row]] = vec_sum(sum);
    }
}

static void add_messages(const tki_messages *given) {
    const tki_messages m = *given;
    for (int64_t row = 0; row < m.rows; row++) {
        const real *messages = row_of(m.messages, row);
        real *totals = row_of(m.totals, m.targets[row]);
        for (int64_t at = 0; at < m.columns; at += LANES)
            vec_store(totals + at, vec_load(totals + at) + vec_load(messages + at));
    }
}

/* A NaN maximum gets a NaN count, so that its gradient is NaN too. */
static void raise_maxima(const tki_messages *given) {
    const tki_messages m = *given;
    for (int64_t row = 0; row < m.rows; row++) {
        const real *messages = row_of(m.messages, row);
        real *maxima = row_of(m.totals, m.targets[row]);
        real *counts = m.shares.data ? row_of(m.shares, m.targets[row]) : NULL;
        for (int64_t at = 0; at < m.columns; at += LANES) {
            vec message = vec_load(messages + at), old = vec_load(maxima + at);
            vec best = maximum(message, old);
            vec_store(maxima + at, best);
            if (!counts) continue;
            vec count = vec_select(old == best, vec_load(counts + at), ZERO) +
                        vec_select(message == best, vec_splat(1), ZERO);
            vec_store(counts + at, keep_nan(best, count));
        }
    }
}

static void divide_shares(int64_t rows, int64_t columns, tki_matrix grad, tki_rows shares) {
    for (int64_t row = 0; row < rows; row++)
        for (int64_t at = 0; at < columns; at += LANES) {
            real *share = row_of(shares, row) + at;
            vec whole = vec_load_some_as(grad.type, tki_at(grad, row, at).data, columns - at);
            vec_store(share, whole / vec_load(share));
        }
}

static void route_shares(const tki_messages *given) {
    const tki_messages m = *given;
    for (int64_t row = 0; row < m.rows; row++) {
        real *messages = row_of(m.messages, row);
        const real *maxima = row_of(m.totals, m.targets[row]);
        const real *shares = row_of(m.shares, m.targets[row]);
        for (int64_t at = 0; at < m.columns; at += LANES) {
            vec_mask loses = vec_load(messages + at) < vec_load(maxima + at);
            vec_store(messages + at, vec_select(loses, ZERO, vec_load(shares + at)));
        }
    }
}
