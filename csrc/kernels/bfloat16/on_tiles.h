/* The product on AMX. A "corner" is a strip of 32 rows by a ribbon, in four tiles of sums. */
#pragma once

#include "split.h"

enum { STRIP_ROWS = 2 * TILE_SIDE, A_TILE_BYTES = TILE_SIDE * TKI_A_PART_BYTES };

typedef struct {
    const char *a, *b;
    int64_t a_part_stride;
    int a_parts, b_parts;
    bool is_tall; /* it has rows for the lower two tiles */
} operands;

/* Each of these adds a product of one span. Loads stand just before their first use. */
INLINE void add_with_both(operands at, int i, int j) {
    const char *a = at.a + i * at.a_part_stride, *b = at.b + j * TKI_B_PART_BYTES;
    tile_stream(4, a, TKI_A_PART_BYTES);
    tile_load(6, b, PAIR_ROW_BYTES);
    tile_bf16(0, 4, 6);
    tile_load(7, b + VECTOR_BYTES, PAIR_ROW_BYTES);
    tile_bf16(1, 4, 7);
    if (!at.is_tall) return;
    tile_stream(5, a + A_TILE_BYTES, TKI_A_PART_BYTES);
    tile_bf16(2, 5, 6);
    tile_bf16(3, 5, 7);
}

INLINE void add_with_a(operands at, int i) {
    const char *a = at.a + i * at.a_part_stride;
    tile_stream(4, a, TKI_A_PART_BYTES);
    tile_bf16(0, 4, 6);
    tile_bf16(1, 4, 7);
    if (!at.is_tall) return;
    tile_stream(5, a + A_TILE_BYTES, TKI_A_PART_BYTES);
    tile_bf16(2, 5, 6);
    tile_bf16(3, 5, 7);
}

INLINE void add_with_b(operands at, int j) {
    const char *b = at.b + j * TKI_B_PART_BYTES;
    tile_load(6, b, PAIR_ROW_BYTES);
    tile_bf16(0, 4, 6);
    if (at.is_tall) tile_bf16(2, 5, 6);
    tile_load(7, b + VECTOR_BYTES, PAIR_ROW_BYTES);
    tile_bf16(1, 4, 7);
    if (at.is_tall) tile_bf16(3, 5, 7);
}

/* Small products come first, and each after the first changes one operand. */
INLINE void add_span(operands at) {
    add_with_both(at, at.a_parts - 1, 0);
    if (at.a_parts == 1) return;
    add_with_a(at, at.a_parts - 2);
    if (at.b_parts > 1) add_with_b(at, 1);
    if (at.a_parts == 2) return;
    add_with_a(at, 0);
    if (at.b_parts > 2) add_with_b(at, 2);
    if (at.b_parts > 1) add_with_b(at, 0);
}

/* Meanwhile it fetches `lines` of the next ribbon in each span, and the next sums if they are
 * too many to stay in cache. */
INLINE void multiply_corner(operands at, tki_range spans, tki_rows sums, uintptr_t upcoming,
                            int64_t lines, bool fetches_sums) {
    const int64_t stride = sums.stride * sizeof(float), count = tki_length(spans);
    float *upper = row_of(sums, 0), *lower = row_of(sums, TILE_SIDE);
    if (spans.first) {
        tile_load(0, upper, stride);
        tile_load(1, upper + LANES, stride);
        if (at.is_tall) tile_load(2, lower, stride);
        if (at.is_tall) tile_load(3, lower + LANES, stride);
    } else {
        tile_zero(0);
        tile_zero(1);
        tile_zero(2);
        tile_zero(3);
    }
    for (int64_t span = 0, row = 0; span < count; span++) {
        for (int64_t line = 0; line < lines; line++, upcoming += TKI_CACHE_LINE)
            prefetch_far((const void *)upcoming, 0);
        for (; fetches_sums && row * count < STRIP_ROWS * (span + 1); row++) {
            prefetch_far(upper, row * stride + PAIR_ROW_BYTES);
            prefetch_far(upper, row * stride + PAIR_ROW_BYTES + VECTOR_BYTES);
        }
        add_span(at);
        at.a += at.a_parts * at.a_part_stride, at.b += at.b_parts * TKI_B_PART_BYTES;
    }
    tile_store(0, upper, stride);
    tile_store(1, upper + LANES, stride);
    if (at.is_tall) tile_store(2, lower, stride);
    if (at.is_tall) tile_store(3, lower + LANES, stride);
}

/* The rows of a stay in L2 while the ribbons stream past. */
static void multiply_corners(const tki_split_product *p) {
    const int64_t strips = tki_ceil_div(p->a.rows, STRIP_ROWS);
    const int64_t lines =
        p->b_is_near ? 0 : tki_ceil_div(p->b_parts * TKI_B_PART_BYTES / TKI_CACHE_LINE, strips);
    const bool fetches_sums = tki_length(p->spans) < p->a.spans;
    for (int64_t ribbon = 0; ribbon < p->ribbons; ribbon++) {
        const char *b = p->b + ribbon * p->ribbon_bytes;
        uintptr_t upcoming = (uintptr_t)b + p->ribbon_bytes;
        for (int64_t top = 0; top < p->a.rows; top += STRIP_ROWS) {
            const int64_t rows = tki_rows_in_strip(&p->a, top);
            const operands at = {tki_span_of_strip(&p->a, top, p->spans.first),
                                 b,
                                 rows * TKI_A_PART_BYTES,
                                 p->a.parts,
                                 p->b_parts,
                                 rows > TILE_SIDE};
            const tki_rows sums = {row_of(p->sums, top) + ribbon * TKI_RIBBON_COLUMNS,
                                   p->sums.stride};
            multiply_corner(at, p->spans, sums, upcoming, lines, fetches_sums);
            upcoming += lines * TKI_CACHE_LINE * tki_length(p->spans);
        }
    }
}

/* Vectors stream weights from memory faster than tiles do. So a lone row runs on the FMA units, in
 * the order that defines the tiles' instruction, and gets the same bits. */
INLINE void multiply_row_by(const tki_split_product *p, int64_t ribbon, int ribbons) {
    const char *a = tki_span_of_strip(&p->a, 0, p->spans.first);
    const char *b = p->b + ribbon * p->ribbon_bytes;
    float *out = row_of(p->sums, 0) + ribbon * TKI_RIBBON_COLUMNS;
    const int vectors = ribbons * RIBBON_VECTORS;
    vec sums[2 * RIBBON_VECTORS];
    UNROLL for (int v = 0; v < vectors; v++) sums[v] =
        p->spans.first ? vec_load(out + v * LANES) : ZERO;
    for (int64_t span = p->spans.first; span < p->spans.end; span++) {
        vec even[2 * RIBBON_VECTORS] = {0}, odd[2 * RIBBON_VECTORS] = {0};
        NO_UNROLL for (int pair = 0; pair < TKI_SPAN / 2; pair++, a += 4, b += PAIR_ROW_BYTES) {
            const words x = repeated_pair(a);
            UNROLL for (int v = 0; v < vectors; v++) {
                const char *from =
                    b + v / RIBBON_VECTORS * p->ribbon_bytes + v % RIBBON_VECTORS * VECTOR_BYTES;
                prefetch_stream(from, 0);
                even[v] = vec_fma(even_values(x), even_values(load_words(from)), even[v]);
                odd[v] = vec_fma(odd_values(x), odd_values(load_words(from)), odd[v]);
            }
        }
        UNROLL for (int v = 0; v < vectors; v++) sums[v] += even[v] + odd[v];
    }
    UNROLL for (int v = 0; v < vectors; v++) vec_store(out + v * LANES, sums[v]);
}

NOINLINE void multiply_row(const tki_split_product *p) {
    for (int64_t ribbon = 0; ribbon + 1 < p->ribbons; ribbon += 2) multiply_row_by(p, ribbon, 2);
    if (p->ribbons % 2) multiply_row_by(p, p->ribbons - 1, 1);
}

INLINE bool is_lone_row(const tki_split_rows *a) { return a->rows == 1 && a->parts == 1; }

/* Products of rows like these stand between the two. */
INLINE void begin_products(const tki_split_rows *a) {
    if (!is_lone_row(a)) tiles_begin(TILE_ROW_BYTES);
}

INLINE void end_products(const tki_split_rows *a) {
    if (!is_lone_row(a)) tiles_end();
}

static void run_product(const tki_split_product *p) {
    if (!is_lone_row(&p->a)) {
        multiply_corners(p);
        return;
    }
    const unsigned callers_mode = _mm_getcsr();
    _mm_setcsr(MODE_OF_TILES);
    multiply_row(p);
    _mm_setcsr(callers_mode);
}
