/* The kernels that work on whole rows. */
#pragma once

#include "../matrix.h"

/* What softmax or a norm needs to know of a row, or of a piece of one. */
typedef struct {
    double center; /* the maximum; the mean of x * scale, or 0 for the RMS norm */
    double spread; /* the sum of exp(x - center); the mean square of x * scale - center */
    double scale;  /* for a norm, the power of two that keeps those squares in range */
} tki_row_summary;

/* Vectors run along a row, or across the rows. Both give the same bits. Across, x and out are
 * stored transposed: each of their contiguous "lines" is one column. */
typedef enum { TKI_ALONG, TKI_ACROSS, TKI_DIRECTIONS } tki_direction;

/* Operands of softmax and the norms. `out` may be exactly x. */
typedef struct {
    int64_t rows, columns;
    tki_rows out, x;
    const void *weight, *bias; /* for a norm; or NULL */
    double eps;
    tki_row_summary *summaries; /* one for each row, if x is a piece of longer rows; else NULL */
    void *scratch;              /* across: tki_across_lines padded lines, on a cache line */
} tki_row_operands;

static inline int64_t tki_across_lines(int64_t columns, int lanes) {
    return 8 + 2 * tki_min(columns, 4 * lanes);
}

typedef struct {
    void (*summarize)(const tki_row_operands *operands); /* fills the summaries */
    void (*finish)(const tki_row_operands *operands);    /* fills out */
} tki_row_function;

/* Pair i of a row is column i of x[0] and x[1] or, if interleaved, columns 2 i and 2 i + 1 of x[0].
 * `out` may be exactly x. */
typedef struct {
    int64_t rows, pairs;
    bool interleaved;
    tki_rows out[2], x[2], cos, sin;
} tki_rotation;

/* The room that a selection needs past its candidates. */
enum { TKI_SELECTION_SLACK = 64 + 16 };

enum { TKI_FEW_BEST = 32 };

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

/* Operands of the rows' gradients. dx may be exactly an input. */
typedef struct {
    int64_t rows, columns;
    tki_rows dx, dy, x; /* softmax has its result as x */
    /* For a norm. Each row is added to the padded sums in turn. */
    const void *weight; /* or NULL */
    double eps;
    void *weight_sums, *bias_sums;
} tki_row_gradient;

typedef void tki_row_gradient_kernel(const tki_row_gradient *operands);

typedef struct {
    tki_row_function softmax[TKI_DIRECTIONS], layer_norm[TKI_DIRECTIONS], rms_norm[TKI_DIRECTIONS];
    tki_row_gradient_kernel *softmax_backward, *layer_norm_backward, *rms_norm_backward;
    /* The loss of one row. `grad` is NULL, or gets alpha * (softmax - one-hot), and may be x. */
    double (*cross_entropy)(int64_t count, const void *x, int64_t label, double alpha, void *grad);
    void (*rotate)(const tki_rotation *operands);
    /* Looks at the next values of the row. k is at least 1. */
    void (*offer)(tki_selection *selection, int64_t count, const void *x, int64_t first_index);
    /* Ends the search. The result, best first, lies in one of the selection's buffers. */
    int64_t *(*best_indices)(tki_selection *selection);
    /* The same search for many short rows, stored transposed. k is at most TKI_FEW_BEST, and
     * best[i * rows + row] gets a row's i-th best index. */
    void (*best_across)(int64_t rows, int64_t columns, tki_rows x, int64_t k, bool largest,
                        int64_t *best);
} tki_row_kernels;
