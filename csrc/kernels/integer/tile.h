/* A tile is a strip of a by one panel of b, whose codes it decodes in registers. A group's integer
 * sums are exact, and groups are added in order, so every tile shape gives the same bits. */
#pragma once

#include "prefetch.h"
#include "rounding.h"

typedef ints tile_sums[INTEGER_TILE_ROWS][TKI_PANEL_VECTORS];

#define FOR_TILE(rows)                                                                             \
    UNROLL for (int r = 0; r < (rows); r++) UNROLL for (int v = 0; v < TKI_PANEL_VECTORS; v++)

INLINE words four_codes(const tki_span *span, int at) {
    uint32_t four;
    memcpy(&four, span->codes + at, sizeof four);
    return (words){0} + tki_little_endian(four);
}

/* `part` says which of the span's groups this is. */
INLINE void sum_group(decoder f, int rows, char *unit, int64_t group, const tki_span *a, int part,
                      tile_sums sums) {
    /* Where the end of a run multiplies anyway, it applies the codes' factor for nothing. */
    const bool factors_last = f.factor && DOT4_TAKES_MAGNITUDES;
    const int steps = f.group / 4;
    const int run = factors_last ? steps / 2 : dot4_run(f.bits) < steps ? dot4_run(f.bits) : steps;
    tile_sums partial;
    FOR_TILE(rows) sums[r][v] = (ints){0} + (start_factor(f) ? a[r * slots_of(f)].starts[part] : 0);
    UNROLL for (int step = 0; step < steps; step++) {
        words codes[TKI_PANEL_VECTORS];
        /* Or the compiler keeps a word for its other nibbles, and spills sums to make room. */
        if (rows > 2) __asm__ volatile("" : "+r"(unit));
        UNROLL for (int v = 0; v < TKI_PANEL_VECTORS; v++) {
            codes[v] = (factors_last ? f.bare_codes : f.codes)((columns){unit, v}, group, step);
        }
        FOR_TILE(rows) {
            const tki_span *span = a + r * slots_of(f);
            const int at = part * f.group + 4 * step;
            const words weights = flips_weights(f) ? codes[v] ^ four_codes(span + 1, at) : codes[v];
            if (step % run == 0) partial[r][v] = dot4_begin(sums[r][v]);
            partial[r][v] = dot4(f.bits, partial[r][v], weights, four_codes(span, at));
            if (step % run != run - 1) continue;
            sums[r][v] = factors_last
                             ? dot4_end_times(sums[r][v], partial[r][v],
                                              f.factor((columns){unit, v}, group, step / run))
                             : dot4_end(sums[r][v], partial[r][v]);
        }
    }
}

typedef vec tile_totals[INTEGER_TILE_ROWS][TKI_PANEL_VECTORS];

INLINE void subtract_mins(decoder f, int rows, char *unit, int64_t span, const tki_span *a,
                          tile_totals totals) {
    UNROLL for (int part = 0; part < f.mins; part++) {
        FOR_TILE(rows) {
            const vec min = f.min((columns){unit, v}, span * f.mins + part);
            const vec sum = vec_splat(a[r * slots_of(f)].sums[part]);
            /* Only the first can absorb the negation, and only the second spares registers. */
            totals[r][v] = rows <= 2 ? vec_fma(-min, sum, totals[r][v])
                                     : vec_accumulate(totals[r][v], -min, sum);
        }
    }
}

INLINE void add_group(decoder f, int rows, char *unit, int64_t group, const tki_span *a, int part,
                      tile_totals totals) {
    tile_sums sums;
    /* Two mins after the sums would need more registers than there are. The order decides bits. */
    if (f.mins == 2) subtract_mins(f, rows, unit, group, a, totals);
    sum_group(f, rows, unit, group, a, part, sums);
    UNROLL for (int v = 0; v < TKI_PANEL_VECTORS; v++) {
        const vec scale = f.scale((columns){unit, v}, group);
        UNROLL for (int r = 0; r < rows; r++) {
            /* The weights' scale goes first, since a float16's product cannot overflow. */
            const vec scaled = from_ints((words)sums[r][v]) * scale;
            totals[r][v] = vec_fma(scaled, vec_splat(a[r * slots_of(f)].scale), totals[r][v]);
        }
    }
    if (f.mins == 1) subtract_mins(f, rows, unit, group, a, totals);
}

/* Carries the totals in `out` on, if it `resumes`. */
INLINE void multiply_tile(decoder f, int rows, int64_t spans, const tki_span *a, const char *units,
                          prefetcher *ahead, tki_rows out, bool resumes) {
    const int parts = TKI_SPAN / f.group, spans_in_unit = f.weights / TKI_SPAN;
    char *unit = (char *)units;
    tile_totals totals;
    FOR_TILE(rows) totals[r][v] = resumes ? vec_load(row_of(out, r) + v * LANES) : ZERO;
    NO_UNROLL for (int64_t left = spans; left > 0; left -= spans_in_unit) {
        NO_UNROLL for (int64_t span = 0; span < tki_min(left, spans_in_unit);
                       span++, a += rows * slots_of(f)) {
            fetch_ahead(f, ahead);
            UNROLL for (int part = 0; part < parts; part++) {
                add_group(f, rows, unit, span * parts + part, a, part, totals);
            }
        }
        unit += f.bytes * PANEL_COLUMNS;
    }
    FOR_TILE(rows) vec_store(row_of(out, r) + v * LANES, totals[r][v]);
}

INLINE tki_rows sums_at(const tki_integer_product *p, int64_t top, int64_t panel) {
    return (tki_rows){row_of(p->sums, top) + panel * PANEL_COLUMNS, p->sums.stride};
}
