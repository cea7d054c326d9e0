/* The matrix product. A strip of a few rows of a stays in L1 while b streams past it, and each
 * tile of the strip keeps its sums in registers. Tiles of every shape sum in the same order. */
#pragma once

#include "epilogue.h"
#include "panels.h"

enum { STEPS_PER_PREFETCH = 4, SHALLOW_DEPTH = 32 };

/* A short strip waits for b. Half types always lie in panels, which it can fetch ahead. */
INLINE bool streams_b(int rows, tk_dtype type) { return rows <= 4 && type != REAL_TYPE; }

#define READS_PAIRS (REAL_BITS == 32 && VECTOR_BYTES == 64)

/* The lines that a round may prefetch: a quarter of those it reads, if it has loads to spare. */
INLINE int most_lines(int rows) { return rows > 4 && VECTOR_BYTES >= 64 ? TILE_VECTORS : 1; }

/* A line a round, or more where few strips would otherwise leave most of it unfetched. */
INLINE int64_t pace_of(const tki_product *p, int rows) {
    if (most_lines(rows) == 1 || !p->upcoming) return TKI_CACHE_LINE;
    const int64_t rounds = tki_ceil_div(p->rows, TILE_ROWS) *
                           tki_ceil_div(p->columns, TILE_COLUMNS) *
                           tki_ceil_div(p->depth, STEPS_PER_PREFETCH);
    return tki_clamp(p->upcoming_bytes / tki_max(rounds, 1), TKI_CACHE_LINE,
                     most_lines(rows) * TKI_CACHE_LINE);
}

/* Some rows of a and of c. It is a local value, so that its fields can live in registers. */
typedef struct {
    const char *a, *upcoming, *upcoming_end;
    real *c[TILE_ROWS];
    int64_t pace; /* the upcoming bytes that each round prefetches */
    int next_row; /* of the next strip of a, whose turn it is to be prefetched */
} strip;

/* Stores one vector of each row: `count` elements of it, or all. */
INLINE void store_column(const tki_product *p, real *const *c, int rows, int64_t column,
                         int64_t count, const vec *sums, bool adds) {
    const vec alpha = vec_splat((real)p->epilogue.alpha), beta = vec_splat((real)p->epilogue.beta);
    const vec bias =
        p->epilogue.bias ? vec_load_some((const real *)p->epilogue.bias + column, count) : ZERO;
    UNROLL for (int i = 0; i < TILE_ROWS; i++) {
        if (i >= rows) continue;
        vec rest = adds ? vec_fma(beta, vec_load_some(c[i] + column, count), bias) : bias;
        vec_store_some(c[i] + column, vec_fma(alpha, sums[i], rest), count);
    }
}

/* The sums of a tile that sticks out of c, by vector and then by row. */
typedef struct {
    vec sums[BUSY_SUMS][TILE_ROWS];
    real *c[TILE_ROWS];
} edge_tile;

NOINLINE void store_edge_tile(const tki_product *p, const edge_tile *tile, int rows,
                              int64_t column) {
    for (int v = 0; column < p->columns; column += LANES, v++)
        store_column(p, tile->c, rows, column, p->columns - column, tile->sums[v],
                     p->epilogue.beta != 0);
}

/* Where a tile is in a and b, and their strides, in bytes. One pointer reaches three rows of a, by
 * no, one or two strides, which spares x86 the registers for an offset to each. */
typedef struct {
    const char *a[(TILE_ROWS + 2) / 3], *b;
    int64_t a_row, a_depth, b_panel, b_depth;
} cursor;

INLINE vec load_from_pairs(const cursor *at, int v, bool is_odd) {
    const char *from = at->b + v / 2 * (at->b_panel / 2) + v % 2 * VECTOR_BYTES;
    const vec_bits pairs = (vec_bits)vec_load((const real *)from);
    if (!is_odd) prefetch_stream(from, 0);
    return (vec)(is_odd ? pairs & 0xffff0000u : pairs << 16);
}

INLINE void multiply_step(cursor *at, int rows, int vectors, tk_dtype type, bool is_odd,
                          vec sums[BUSY_SUMS][TILE_ROWS]) {
    vec b[BUSY_SUMS];
    UNROLL for (int v = 0; v < vectors; v++) {
        if (type == TKI_BF16_PAIRS) {
            b[v] = load_from_pairs(at, v, is_odd);
            continue;
        }
        int in_panel = v % TILE_VECTORS * LANES * tki_type_size(type);
        const char *from = at->b + v / TILE_VECTORS * at->b_panel + in_panel;
        b[v] = vec_load_as(type, from);
        if (streams_b(rows, type) && in_panel % TKI_CACHE_LINE == 0) prefetch_stream(from, 0);
    }
    UNROLL for (int i = 0; i < rows; i++) {
        const real a = *(const real *)(at->a[i / 3] + i % 3 * at->a_row);
        UNROLL for (int v = 0; v < vectors; v++) sums[v][i] =
            vec_accumulate_scaled(sums[v][i], a, b[v]);
    }
    /* Hides the pointers' history, or the compiler keeps one for each row and step, and spills. */
    UNROLL for (int i = 0; 3 * i < rows; i++) {
        at->a[i] += at->a_depth;
        __asm__("" : "+r"(at->a[i]));
    }
    if (type != TKI_BF16_PAIRS || is_odd) at->b += at->b_depth;
    __asm__("" : "+r"(at->b));
    if (TKI_X86) __asm__ volatile("" : "+r"(at->a_row));
}

INLINE void store_tile(const tki_product *restrict p, const strip *s, int rows, int vectors,
                       tk_dtype type, int64_t column, vec sums[BUSY_SUMS][TILE_ROWS]) {
    const int64_t left = p->columns - column;
    if (type == REAL_TYPE && vectors <= TILE_VECTORS && left < vectors * LANES) {
        /* Such a tile is no wider than it need be, so only its last vector is partial. */
        UNROLL for (int v = 0; v < vectors; v++) {
            const int64_t count = v < vectors - 1 ? LANES : left & (LANES - 1);
            store_column(p, s->c, rows, column + v * LANES, count, sums[v], p->epilogue.beta != 0);
        }
    } else if (vectors <= TILE_VECTORS && left < vectors * LANES) {
        edge_tile tile;
        UNROLL for (int i = 0; i < rows; i++) {
            tile.c[i] = s->c[i];
            UNROLL for (int v = 0; v < vectors; v++) tile.sums[v][i] = sums[v][i];
        }
        store_edge_tile(p, &tile, rows, column);
    } else if (p->epilogue.beta != 0) {
        UNROLL for (int v = 0; v < vectors; v++) {
            store_column(p, s->c, rows, column + v * LANES, LANES, sums[v], true);
        }
    } else {
        UNROLL for (int v = 0; v < vectors; v++) {
            store_column(p, s->c, rows, column + v * LANES, LANES, sums[v], false);
        }
    }
}

/* A shallow tile is over before its own lines of c arrive. So it fetches those of the tile to its
 * right or, in a narrow c, below it. */
INLINE void fetch_later_tile(const tki_product *restrict p, const strip *s, int rows, int vectors,
                             int64_t column) {
    const int64_t later = p->columns > 4 * TILE_COLUMNS ? vectors * LANES : rows * p->c.stride;
    UNROLL for (int i = 0; i < rows; i++) {
        UNROLL for (int v = 0; v < vectors; v++) {
            if (v * VECTOR_BYTES % TKI_CACHE_LINE == 0)
                prefetch(s->c[i], (column + later + v * LANES) * (int64_t)sizeof(real));
        }
    }
}

/* `at` starts at the strip, and at the tile's first panel. */
INLINE void multiply_tile(const tki_product *restrict p, strip *s, cursor at, int rows, int vectors,
                          tk_dtype type, int64_t column) {
    vec sums[BUSY_SUMS][TILE_ROWS];
    UNROLL for (int i = 0; i < rows; i++) {
        UNROLL for (int v = 0; v < vectors; v++) sums[v][i] = ZERO;
        prefetch(s->c[i], (column + vectors * LANES - 1) * sizeof(real));
    }
    if (p->depth <= SHALLOW_DEPTH && !p->c_rows) fetch_later_tile(p, s, rows, vectors, column);
    if (type == REAL_TYPE && p->resumes) {
        UNROLL for (int i = 0; i < rows; i++) {
            UNROLL for (int v = 0; v < vectors; v++) sums[v][i] =
                vec_load(s->c[i] + column + v * LANES);
        }
    }
    const uint64_t depth = p->depth;
    const int64_t rounds = depth / STEPS_PER_PREFETCH;
    const int64_t pace = s->upcoming < s->upcoming_end ? s->pace : 0;
    const int64_t next_a = (rows + s->next_row) * p->a_row_stride * (int64_t)sizeof(real);
    s->next_row = s->next_row == TILE_ROWS - 1 ? 0 : s->next_row + 1;
    UNROLL for (int i = 0; 3 * i < rows; i++) at.a[i] = s->a + 3 * i * at.a_row;
    at.b += (uint64_t)column / TILE_COLUMNS * at.b_panel;
    for (int64_t round = rounds; round > 0; round--, s->upcoming += pace) {
        prefetch_far(s->upcoming, 0);
        if (most_lines(rows) > 1 && pace > TKI_CACHE_LINE) {
            UNROLL for (int line = 1; line < most_lines(rows); line++) {
                prefetch_far(s->upcoming, line * TKI_CACHE_LINE);
            }
        }
        prefetch_far(at.a[0], next_a);
        UNROLL for (int step = 0; step < STEPS_PER_PREFETCH; step++) {
            multiply_step(&at, rows, vectors, type, step % 2, sums);
        }
    }
    NO_UNROLL for (int steps = depth % STEPS_PER_PREFETCH; steps > 0; steps--) {
        multiply_step(&at, rows, vectors, type, (depth - steps) % 2, sums);
    }
    /* Hides p, or the epilogue's constants are loaded early, and take registers from the sums. */
    const tki_product *late = p;
    __asm__ volatile("" : "+r"(late));
    store_tile(late, s, rows, vectors, type, column, sums);
}

INLINE void multiply_strip(const tki_product *restrict p, strip *s, cursor at, int rows,
                           tk_dtype type) {
    const int64_t columns = p->columns;
    const int wide = BUSY_SUMS / rows / TILE_VECTORS * TILE_VECTORS;
    /* Half types come in whole panels, so they can do without the narrow tiles. */
    const int narrow = type == REAL_TYPE ? TILE_VECTORS - 1 : 0;
    int64_t column = 0;
    if (wide > TILE_VECTORS)
        for (; columns - column >= wide * LANES; column += wide * LANES)
            multiply_tile(p, s, at, rows, wide, type, column);
    for (; columns - column > narrow * LANES; column += TILE_COLUMNS)
        multiply_tile(p, s, at, rows, TILE_VECTORS, type, column);
    int64_t vectors = (columns - column + LANES - 1) / LANES;
    UNROLL for (int count = 1; count <= narrow; count++) {
        if (vectors == count) multiply_tile(p, s, at, rows, count, type, column);
    }
}

/* Rows `top` to `bottom`, in strips of `rows`. Returns how far the prefetching got. */
INLINE const char *multiply_strips(const tki_product *restrict p, int64_t top, int64_t bottom,
                                   const char *upcoming, int rows, tk_dtype type) {
    const int64_t a_size = sizeof(real), b_size = tki_type_size(type);
    cursor at = {.b = p->b,
                 .a_row = p->a_row_stride * a_size,
                 .a_depth = p->a_depth_stride * a_size,
                 .b_panel = p->b_panel_stride * b_size,
                 .b_depth = p->b_depth_stride * b_size};
    strip s = {.upcoming = upcoming};
    s.upcoming_end = p->upcoming ? p->upcoming + p->upcoming_bytes : upcoming;
    s.pace = pace_of(p, rows);
    for (; top < bottom; top += rows) {
        s.a = (const char *)p->a + top * p->a_row_stride * a_size;
        UNROLL for (int i = 0; i < rows; i++) {
            s.c[i] = row_of(p->c, p->c_rows ? p->c_rows[top + i] : top + i);
        }
        multiply_strip(p, &s, at, rows, type);
        activate_in_place(rows, p->columns, (tki_rows){s.c[0], p->c.stride},
                          p->epilogue.activation);
    }
    return s.upcoming;
}

INLINE const char *multiply_any_type(const tki_product *restrict p, int64_t top, int64_t bottom,
                                     const char *upcoming, int rows) {
    if (rows > TILE_ROWS) return upcoming;
    if (REAL_BITS == 32 && p->b_type == TK_F16)
        return multiply_strips(p, top, bottom, upcoming, rows, TK_F16);
    if (REAL_BITS == 32 && p->b_type == TK_BF16)
        return multiply_strips(p, top, bottom, upcoming, rows, TK_BF16);
    if (READS_PAIRS && p->b_type == TKI_BF16_PAIRS)
        return multiply_strips(p, top, bottom, upcoming, rows, TKI_BF16_PAIRS);
    return multiply_strips(p, top, bottom, upcoming, rows, REAL_TYPE);
}

/* A function for each height of strip. With all their loops in one, GCC spills the tile's sums. */
#define STRIPS_OF(rows)                                                                            \
    NOINLINE const char *strips_of_##rows(const tki_product *restrict p, int64_t top,              \
                                          int64_t bottom, const char *upcoming) {                  \
        return multiply_any_type(p, top, bottom, upcoming, rows);                                  \
    }

STRIPS_OF(1)
STRIPS_OF(2)
STRIPS_OF(3)
STRIPS_OF(4)
STRIPS_OF(5)
STRIPS_OF(6)
STRIPS_OF(7)
STRIPS_OF(8)

static __typeof__(strips_of_1) *const STRIPS[] = {strips_of_1, strips_of_2, strips_of_3,
                                                  strips_of_4, strips_of_5, strips_of_6,
                                                  strips_of_7, strips_of_8};
_Static_assert(TILE_ROWS <= sizeof STRIPS / sizeof *STRIPS, "a taller tile needs more STRIPS_OF");

static void multiply(const tki_product *p) {
    const char *upcoming = p->upcoming ? p->upcoming : (const char *)p;
    for (int64_t top = 0, bottom; top < p->rows; top = bottom) {
        /* The last two strips share their rows, since a very short one cannot fill the units. */
        const int64_t left = p->rows - top;
        const int64_t whole = left / TILE_ROWS - (left % TILE_ROWS != 0);
        const int rows = left <= TILE_ROWS ? left : whole > 0 ? TILE_ROWS : (left + 1) / 2;
        bottom = top + (whole > 0 ? whole * TILE_ROWS : rows);
        upcoming = STRIPS[rows - 1](p, top, bottom, upcoming);
    }
}
