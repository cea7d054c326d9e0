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

/* Pair i of a row is column i of x[0] and x[1] or, if interleaved, columns 2 i and 2 i + 1 of x[0].
 * `out` may be exactly x. */
typedef struct {
    int64_t rows, pairs;
    bool interleaved;
    tki_rows out[2], x[2], cos, sin;
} tki_rotation;

/* The room that a selection needs past its candidates. */
enum { TKI_SELECTION_SLACK = 64 + 16 };

/* A search for the best k of a row. Keys are integers of the size of `real`. Each buffer holds
 * `capacity`, which is at least TKI_SELECTION_SLACK more than either 2 k or the row's length. The
 * spare ones keep nothing between calls. */
typedef struct {
    int64_t k, capacity;
    bool largest;
    void *keys, *spare_keys;
    int64_t *indices, *spare_indices;

    int64_t count;    /* of candidates; 0 at the start */
    double threshold; /* that a new candidate must beat; NaN at the start */
    bool admits_ties; /* with the threshold */
    bool is_crowded;  /* the threshold lets too many through; true at the start */
} tki_selection;

typedef struct {
    tki_row_summary (*summarize_softmax)(int64_t count, const void *x);
    void (*softmax)(const tki_row_operands *operands);
    tki_row_summary (*summarize_layer_norm)(int64_t count, const void *x);
    void (*layer_norm)(const tki_row_operands *operands);
    tki_row_summary (*summarize_rms_norm)(int64_t count, const void *x);
    void (*rms_norm)(const tki_row_operands *operands);
    void (*rotate)(const tki_rotation *operands);
    /* Looks at the next values of the row. k is at least 1. */
    void (*offer)(tki_selection *selection, int64_t count, const void *x, int64_t first_index);
    /* Ends the search. The result, best first, lies in one of the selection's buffers. */
    int64_t *(*best_indices)(tki_selection *selection);
} tki_row_kernels;
