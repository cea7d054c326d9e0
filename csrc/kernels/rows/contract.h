/* The kernels that work on whole rows. */
#pragma once

#include "../matrix.h"

/* What softmax or layer norm needs to know of a row, or of a piece of one. */
typedef struct {
    double center; /* the maximum; the mean */
    double spread; /* the sum of exp(x - center); the root mean square of x - center */
} tki_row_summary;

/* Operands of the row kernels. `out` may be exactly x. */
typedef struct {
    int64_t rows, columns;
    tki_rows out, x;
    const void *weight, *bias; /* for layer norm; or NULL */
    double eps;
    /* If x is a piece of one long row, the summary of that row; else NULL. */
    const tki_row_summary *summary;
} tki_row_operands;

typedef struct {
    tki_row_summary (*summarize_softmax)(int64_t count, const void *x);
    void (*softmax)(const tki_row_operands *operands);
    tki_row_summary (*summarize_layer_norm)(int64_t count, const void *x);
    void (*layer_norm)(const tki_row_operands *operands);
} tki_row_kernels;
