/* What follows the aggregation: out = activation(sum + x @ root + bias). */
#pragma once

#include "terms.h"

typedef struct {
    const tki_kernels *kernels;
    bool has_root;
    tki_matrix x, out;
    tki_weights root;
    int64_t columns;
    const void *bias;
    tk_activation activation;
} tki_conv_finish;

/* x and root are both NULL, or neither is. */
void tki_finish_plan(tki_conv_finish *finish, const tki_kernels *kernels, const tk_view *x,
                     const tk_view *root, bool transposed, const tk_view *out, int64_t *total);
char *tki_take_finish_buffer(tki_arena *arena, const tki_conv_finish *finish);
void tki_finish_band(const tki_conv_finish *finish, int64_t first, int64_t rows, tki_rows sums,
                     char *buffer);
