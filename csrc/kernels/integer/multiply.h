/* The integer product. A tile is a strip of a by one panel of b, whose codes it decodes in
 * registers, unless many strips share that work. A group's integer sums are exact, and groups are
 * added in order, so every tile shape gives the same bits. */
#pragma once

#include "decoded.h"
#include "rounding.h"

/* One strip streams its panel this far ahead of the end of a unit. Several share out the fetching
 * of the next panel. */
enum { STREAM_AHEAD = 7168 };

/* Memory serves two streams faster than one. So a long stream stays a whole window ahead, and
 * fetches the two halves of each window side by side. */
enum { WINDOW_BYTES = 32768, LONG_STREAM_BYTES = 8 * WINDOW_BYTES };

/* From this many strips on, decoding a panel once pays for storing it. */
enum { SHARING_STRIPS = 4 };

typedef struct {
    uintptr_t at;
    int64_t step; /* for each span */
    bool is_long_stream;
} prefetcher;

INLINE int span_bytes(decoder f) { return f.bytes * PANEL_COLUMNS * TKI_SPAN / f.weights; }

INLINE void fetch_ahead(decoder f, prefetcher *ahead) {
    if (ahead->is_long_stream) {
        const void *first_half = (const void *)(ahead->at - ahead->at % WINDOW_BYTES / 2);
        UNROLL for (int at = 0; 2 * at < span_bytes(f); at += TKI_CACHE_LINE) {
            prefetch_far(first_half, at);
            prefetch_far(first_half, at + WINDOW_BYTES / 2);
        }
    } else {
        int64_t at = 0;
        NO_UNROLL do prefetch_far((const void *)ahead->at, at);
        while ((at += TKI_CACHE_LINE) < ahead->step);
    }
    ahead->at += ahead->step;
}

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
    const int steps = f.group / 4, run = dot4_run(f.bits) < steps ? dot4_run(f.bits) : steps;
    tile_sums partial;
    FOR_TILE(rows) sums[r][v] = (ints){0} + (start_factor(f) ? a[r * slots_of(f)].starts[part] : 0);
    UNROLL for (int step = 0; step < steps; step++) {
        words codes[TKI_PANEL_VECTORS];
        /* Or the compiler keeps a word for its other nibbles, and spills sums to make room. */
        if (rows > 2) __asm__ volatile("" : "+r"(unit));
        UNROLL for (int v = 0; v < TKI_PANEL_VECTORS; v++) {
            codes[v] = f.codes((columns){unit, v}, group, step);
        }
        FOR_TILE(rows) {
            const tki_span *span = a + r * slots_of(f);
            const int at = part * f.group + 4 * step;
            const words weights = flips_weights(f) ? codes[v] ^ four_codes(span + 1, at) : codes[v];
            if (step % run == 0) partial[r][v] = dot4_begin(sums[r][v]);
            partial[r][v] = dot4(f.bits, partial[r][v], weights, four_codes(span, at));
            if (step % run == run - 1) sums[r][v] = dot4_end(sums[r][v], partial[r][v]);
        }
    }
}

typedef vec tile_totals[INTEGER_TILE_ROWS][TKI_PANEL_VECTORS];

INLINE void add_group(decoder f, int rows, char *unit, int64_t group, const tki_span *a, int part,
                      tile_totals totals) {
    tile_sums sums;
    sum_group(f, rows, unit, group, a, part, sums);
    UNROLL for (int v = 0; v < TKI_PANEL_VECTORS; v++) {
        const vec scale = f.scale((columns){unit, v}, group);
        const vec min = f.min ? -f.min((columns){unit, v}, group) : ZERO;
        UNROLL for (int r = 0; r < rows; r++) {
            const tki_span *span = a + r * slots_of(f);
            /* The weights' scale goes first, since that product cannot overflow. */
            const vec scaled = from_ints((words)sums[r][v]) * scale;
            totals[r][v] = vec_fma(scaled, vec_splat(span->scale), totals[r][v]);
            if (f.min) totals[r][v] = vec_fma(min, vec_splat(span->sum), totals[r][v]);
        }
    }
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

INLINE prefetcher prefetcher_for(decoder f, const tki_integer_product *restrict p, int64_t panel) {
    const int64_t strips = tki_ceil_div(p->rows, INTEGER_TILE_ROWS);
    const bool is_long_stream = strips == 1 && p->panels * p->panel_bytes >= LONG_STREAM_BYTES;
    const int64_t lead = is_long_stream ? WINDOW_BYTES
                         : strips == 1  ? STREAM_AHEAD + f.bytes * PANEL_COLUMNS
                                        : p->panel_bytes;
    return (prefetcher){(uintptr_t)p->b + panel * p->panel_bytes + lead,
                        tki_ceil_div(span_bytes(f), strips), is_long_stream};
}

/* The whole strips by one panel, if they are many. Returns how many rows it did. */
INLINE int64_t multiply_decoded(decoder f, const tki_integer_product *restrict p, int64_t panel,
                                prefetcher *ahead) {
    if (p->rows < SHARING_STRIPS * INTEGER_TILE_ROWS) return 0;
    const int64_t rows = p->rows - p->rows % INTEGER_TILE_ROWS;
    _Alignas(vec) char decoded[DECODED_SPANS * DECODED_WORDS * WORD_ROW];
    prefetcher own = {ahead->at, ahead->step};
    for (int64_t first = 0; first < p->spans; first += DECODED_SPANS) {
        const int spans = (int)tki_min(p->spans - first, DECODED_SPANS);
        decode_spans(f, p->b + panel * p->panel_bytes + first * span_bytes(f), spans, decoded);
        for (int64_t top = 0; top < rows; top += INTEGER_TILE_ROWS) {
            const tki_span *a = p->a + (top * p->spans + first * INTEGER_TILE_ROWS) * slots_of(f);
            multiply_tile(decoded_form(f), INTEGER_TILE_ROWS, spans, a, decoded, &own,
                          sums_at(p, top, panel), first > 0);
        }
    }
    ahead->at = own.at;
    return rows;
}

INLINE void multiply_panel(decoder f, const tki_integer_product *restrict p, int64_t panel) {
    prefetcher ahead = prefetcher_for(f, p, panel);
    int64_t top = f.bits < 8 ? multiply_decoded(f, p, panel, &ahead) : 0;
    for (; top < p->rows; top += INTEGER_TILE_ROWS) {
        const tki_span *a = p->a + top * p->spans * slots_of(f);
        const int64_t left = tki_min(p->rows - top, INTEGER_TILE_ROWS);
        UNROLL for (int rows = 1; rows <= INTEGER_TILE_ROWS; rows++) {
            if (left == rows)
                multiply_tile(f, rows, p->spans, a, p->b + panel * p->panel_bytes, &ahead,
                              sums_at(p, top, panel), false);
        }
    }
}
