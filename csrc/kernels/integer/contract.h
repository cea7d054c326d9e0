/* The kernels that multiply quantised panels by rows of 8-bit integers. A CPU feature such as VNNI
 * adds a table of these alone, and all tables of one instruction set give the same bits. */
#pragma once

#include "../formats/contract.h"

/* TKI_SPAN values of a row of a. */
typedef struct {
    int8_t codes[TKI_SPAN];
    float scale; /* NaN if a value was not finite */
    union {
        int32_t starts[2]; /* what each group's integer sums start at */
        float sums[2];     /* of the rounded values that each min applies to, if there are mins */
    };
} tki_span;

/* sums = a @ b, for whole panels. `a` is strips of tile_rows, or fewer in the last. Each strip is
 * its rows' first spans, then their second ones, and so on. */
typedef struct {
    int64_t rows, panels, spans;
    const tki_span *a;
    const char *b;
    int64_t panel_bytes;
    tki_rows sums;
} tki_integer_product;

typedef struct {
    int (*slots)(void); /* how many tki_spans in a row hold one span; 0 if it has no kernel here */
    /* Rounds `count` values into spans that are `stride` slots apart. The last is padded with
     * zeros. */
    void (*round_row)(int64_t count, const float *x, tki_span *spans, int64_t stride);
    void (*multiply)(const tki_integer_product *product);
} tki_integer_format;

typedef struct {
    int tile_rows;
    tki_integer_format formats[TKI_NUM_FORMATS];
} tki_integer_kernels;
