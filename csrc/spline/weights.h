/* A stack of weight matrices in the form that the multiply kernel reads, and their gradient. */
#pragma once

#include "../ops/partial_sums.h"
#include "spline.h"

typedef enum {
    TKI_STACKED,
    TKI_END_TO_END,   /* together they are one matrix, of (count * depth) x width */
    TKI_SIDE_BY_SIDE, /* together they are one matrix, of depth x (count * width) */
} tki_weight_layout;

/* `count` matrices of depth x columns, in `real`. Rows are zero-padded to `width`, unless that
 * would waste much memory. Then a row's last vector runs on into the next, and is not stored. */
typedef struct {
    const tki_kernels *kernels;
    int64_t count, depth, columns, width;
    tk_view source;
    int64_t offset; /* of the copy in scratch, or -1 if the source serves as it is */
    char *data;
    int64_t matrix_stride, row_stride;
} tki_weights;

/* `view` has rank 2 or 3. Reserves room in *total if a copy is needed. */
void tki_weights_plan(tki_weights *weights, const tki_kernels *kernels, const tk_view *view,
                      bool transposed, tki_weight_layout layout, int64_t *total);
void tki_weights_fill(tki_weights *weights, tki_team *team, char *scratch);

/* c += a @ weights[index], where c is padded. The caller may change the rest before it runs. */
tki_product tki_weights_product(const tki_weights *weights, int64_t index, int64_t rows, tki_rows a,
                                tki_rows c);

/* The gradient of the weights, which is `count` matrices of depth x columns. */
typedef struct {
    const tki_kernels *kernels;
    int64_t count, depth, columns;
    tki_partial_sums parts;
} tki_weight_sums;

/* At most `most_chunks`; fewer if each would have too few of the terms to pay for its sums. */
void tki_weight_sums_plan(tki_weight_sums *sums, const tki_kernels *kernels, const tk_view *out,
                          int64_t terms, int64_t most_chunks, int64_t *total);

static inline tki_rows tki_weight_sum_at(const tki_weight_sums *s, int64_t chunk, int64_t index) {
    return tki_partial_sums_at(&s->parts, chunk, index * s->depth);
}

void tki_weight_sums_clear(const tki_weight_sums *sums, int64_t chunk, int64_t first, int64_t end);

/* sums[chunk][index] += transpose(x) @ grad, where grad is padded. x has the channels of `count`
 * weights side by side, from `index` on. */
void tki_weight_sums_add(const tki_weight_sums *sums, int64_t chunk, int64_t index, int64_t count,
                         int64_t rows, tki_rows x, tki_rows grad);
