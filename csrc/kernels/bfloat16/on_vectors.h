/* The product of one part on AVX-512 BF16, which is twice as fast as FMA on AMD's CPUs. A strip by
 * a ribbon keeps its sums in registers for one chain. */
#pragma once

#include "split.h"

enum { STRIP_ROWS = 12 };

typedef struct {
    const char *a, *b;
    int64_t spans;
    tki_rows sums;
    bool adds;
    uintptr_t upcoming;
    int64_t pace; /* the upcoming bytes to fetch for each pair */
} chain;

INLINE void multiply_chain(const chain *c, int rows) {
    const char *a = c->a, *b = c->b;
    uintptr_t upcoming = c->upcoming;
    const int64_t pace = c->pace;
    vec sums[STRIP_ROWS][RIBBON_VECTORS];
    UNROLL for (int i = 0; i < rows; i++) sums[i][0] = sums[i][1] = ZERO;
    for (int64_t span = c->spans; span > 0; span--, a += (rows - 1) * TKI_A_PART_BYTES) {
        NO_UNROLL for (int pair = 0; pair < TKI_SPAN / 2; pair++, a += 4, b += PAIR_ROW_BYTES) {
            const words left = load_words(b), right = load_words(b + VECTOR_BYTES);
            prefetch_far((const void *)upcoming, 0);
            prefetch_far((const void *)upcoming, TKI_CACHE_LINE);
            upcoming += pace;
            UNROLL for (int i = 0; i < rows; i++) {
                const words x = repeated_pair(a + i * TKI_A_PART_BYTES);
                sums[i][0] = dot_pairs(sums[i][0], x, left);
                sums[i][1] = dot_pairs(sums[i][1], x, right);
            }
        }
    }
    UNROLL for (int i = 0; i < rows; i++) {
        UNROLL for (int v = 0; v < RIBBON_VECTORS; v++) {
            float *out = row_of(c->sums, i) + v * LANES;
            vec_store(out, c->adds ? vec_load(out) + sums[i][v] : sums[i][v]);
        }
    }
}

#define EACH_HEIGHT(X) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11) X(12)
#define DEFINE_CHAIN(rows)                                                                         \
    NOINLINE void chain_of_##rows(const chain *c) { multiply_chain(c, rows); }
#define LIST_CHAIN(rows) chain_of_##rows,
EACH_HEIGHT(DEFINE_CHAIN)
static void (*const CHAINS_BY_HEIGHT[STRIP_ROWS])(const chain *) = {EACH_HEIGHT(LIST_CHAIN)};

INLINE void begin_products(IGNORED const tki_split_rows *a) {}
INLINE void end_products(IGNORED const tki_split_rows *a) {}

/* One strip streams its ribbon. Several share out the fetching of the next chain's part of b. */
static void run_product(const tki_split_product *p) {
    const int64_t strips = tki_ceil_div(p->a.rows, STRIP_ROWS), stream_ahead = 4096;
    for (int64_t ribbon = 0; ribbon < p->ribbons; ribbon++)
        for (int64_t first = p->spans.first; first < p->spans.end; first += TKI_CHAIN_SPANS) {
            const char *start = p->b + ribbon * p->ribbon_bytes;
            chain c = {.b = start + (first - p->spans.first) * TKI_B_PART_BYTES,
                       .spans = tki_min(TKI_CHAIN_SPANS, p->spans.end - first),
                       .adds = first > 0,
                       .pace = p->b_is_near ? 0 : tki_ceil_div(PAIR_ROW_BYTES, strips)};
            c.upcoming = strips == 1 ? (uintptr_t)c.b + stream_ahead
                         : first + c.spans < p->spans.end
                             ? (uintptr_t)c.b + c.spans * TKI_B_PART_BYTES
                             : (uintptr_t)start + p->ribbon_bytes;
            for (int64_t top = 0; top < p->a.rows; top += STRIP_ROWS) {
                c.a = tki_span_of_strip(&p->a, top, first);
                c.sums =
                    (tki_rows){row_of(p->sums, top) + ribbon * TKI_RIBBON_COLUMNS, p->sums.stride};
                CHAINS_BY_HEIGHT[tki_rows_in_strip(&p->a, top) - 1](&c);
                c.upcoming += c.pace * c.spans * (TKI_SPAN / 2);
            }
        }
}
