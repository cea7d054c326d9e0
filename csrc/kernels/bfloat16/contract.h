/* The kernels that multiply with bfloat16 instructions.
 *
 * A value is split into up to three bfloat16 "parts": the first is the value rounded, and each
 * other is what is then left, rounded. Three add up to a float32 exactly. With p parts of a, part i
 * of a meets part j of b if i + j < p, which makes one, three or six products.
 *
 * Both operands lie in spans of TKI_SPAN values of k, padded with zeros. A "ribbon" of b is 32
 * columns. One part of its span is 16 rows, each of which has a pair of values for every column.
 * A strip of a is its rows' first spans, part by part, then their second ones, and so on. */
#pragma once

#include "../attention/contract.h"
#include "../formats/contract.h"

enum {
    TKI_MOST_PARTS = 3,
    TKI_RIBBON_COLUMNS = 32,
    TKI_A_PART_BYTES = TKI_SPAN * 2,
    TKI_B_PART_BYTES = TKI_A_PART_BYTES * TKI_RIBBON_COLUMNS,
    TKI_CHAIN_SPANS = 16, /* a product may be cut at multiples of this, and keep its bits */
};

/* The bits of the least and the largest magnitude among some values. The least is stored less one,
 * so that zeros do not count. */
typedef struct {
    uint32_t least, largest;
} tki_magnitudes;

#define TKI_NO_MAGNITUDES ((tki_magnitudes){UINT32_MAX, 0})

/* One span of a ribbon. The parts that are not kept are NULL. */
typedef struct {
    char *parts[TKI_MOST_PARTS];
} tki_ribbon_span;

/* Prepared rows, in strips of tile_rows. The last may have fewer, but is followed by as much
 * memory as a whole one. After its spans, a strip has a cache line for each row's magnitudes. */
typedef struct {
    char *strips;
    int64_t rows, spans;
    int parts, tile_rows;
} tki_split_rows;

static inline int64_t tki_split_row_bytes(int64_t spans, int parts) {
    return tki_times(spans * parts + 1, TKI_A_PART_BYTES);
}

static inline int64_t tki_rows_in_strip(const tki_split_rows *a, int64_t top) {
    return tki_min(a->tile_rows, a->rows - top);
}

static inline char *tki_span_of_strip(const tki_split_rows *a, int64_t top, int64_t span) {
    return a->strips + top * tki_split_row_bytes(a->spans, a->parts) +
           span * a->parts * tki_rows_in_strip(a, top) * TKI_A_PART_BYTES;
}

/* sums = a @ b, or += if `spans` does not start at 0. `sums` has room for whole strips. */
typedef struct {
    tki_split_rows a;
    tki_range spans;
    const char *b; /* at the first of those spans */
    int b_parts;
    int64_t ribbons, ribbon_bytes;
    bool b_is_near; /* in cache, so that nothing needs to be prefetched */
    tki_rows sums;
} tki_split_product;

typedef struct {
    int tile_rows, most_parts;

    /* Splits `count` values, of float32 or bfloat16, that start at a span of one strip's row. With
     * `measures`, it also keeps the row's magnitudes. */
    void (*split_a)(const tki_split_rows *strip, int64_t row, int64_t span, int64_t count,
                    const void *values, tk_dtype type, bool measures);
    /* Splits a whole span, whose rows are contiguous, and widens `magnitudes`. Three parts lose no
     * bit, and no finite value becomes infinite. If that is NULL, the values must be ordinary. */
    void (*split_b)(const tki_matrix *values, tki_ribbon_span to, tki_magnitudes *magnitudes);
    /* The first `depth` rows of one vector of columns, as floats again. */
    void (*join_b)(tki_ribbon_span from, int vector, int64_t depth, tki_rows out);

    void (*multiply)(const tki_split_product *product);

    /* The instructions take subnormals for zero, and parts turn infinity into NaN. This makes NaN
     * of each of a ribbon's sums that either may have spoiled, and says whether there is any. */
    bool (*mark_doubts)(const tki_split_rows *a, tki_magnitudes b, tki_rows sums);

    tki_attention_form attention;
} tki_bfloat16_kernels;
