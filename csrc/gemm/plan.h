/* A planned matrix product, so that another operation can get its scratch along with its own.
 *
 * Sums run over k in blocks whose depth depends on k and the type. A block is one FMA chain, and
 * blocks are added to c in order. Work is split over batch, m and n, never k, so neither the
 * threads nor the layouts change a bit. A product with m = 1 or n = 1 and a plain b has its own
 * order. */
#pragma once

#include "prepacked.h"

typedef enum {
    TKI_B_IN_PLACE,  /* small enough to read where it lies */
    TKI_B_COPIED,    /* copied into panels, a block at a time */
    TKI_B_PREPACKED, /* in panels that the kernel reads */
    TKI_B_WIDENED,   /* in panels of a narrower type, converted a block at a time */
    TKI_B_STREAMED,  /* a is one row, so b is read once */
    TKI_B_INTEGER,   /* in quantised panels, for the integer kernels */
} tki_b_access;

typedef struct {
    int64_t size, a_stride, b_stride, c_stride;
} tki_batch_axis;

typedef struct {
    const tki_kernels *kernels;
    int64_t m, n, k;
    tki_matrix a, b, c, bias;
    const tk_prepacked *prepacked;
    double alpha, beta;
    tk_activation activation;
    int batch_rank;
    int64_t items;

    tki_b_access b_access;
    bool has_bias, swaps_operands, stages_a, stages_c;
    int threads;
    int64_t block_depth, block_columns;
    /* Each item is cut into row_parts x column_parts pieces, in units of whole tiles. */
    int64_t row_parts, column_parts, row_unit, column_unit, num_tasks;
    int64_t worker_bytes, a_at, b_at, c_at, bias_at, sums_at;
    struct {
        int64_t part_rows, round_rows;
    } integer;
    int64_t scratch_bytes;
    char *scratch;
    tki_batch_axis batch[TK_MAX_RANK]; /* innermost first */
} tki_gemm;

int64_t tki_block_depth(int64_t k, tk_dtype type);

/* Takes the arguments of tk_private_gemm. Arithmetic is float64 if `f64` or if they ask for it.
 * The plan is of their shapes, types and strides: it never looks at their data. */
void tki_gemm_plan(tki_gemm *gemm, tki_team *team, bool f64, const tk_view *a, const tk_view *b,
                   const tk_prepacked *packed_b, const tk_view *bias, tk_activation activation,
                   double alpha, double beta, const tk_view *out);

/* Where the operands are. The bias is optional, and there is no b if it is prepacked. */
typedef struct {
    const char *a, *b;
    char *c;
    const char *bias;
} tki_gemm_data;

/* `scratch` has gemm->scratch_bytes. */
void tki_gemm_run(const tki_gemm *gemm, tki_team *team, tki_gemm_data data, char *scratch);

/* Writes a depth x columns block of b as zero-padded panels of `type`, `width` columns each. */
void tki_fill_panels(const tki_kernels *kernels, int64_t depth, int64_t columns, tki_matrix b,
                     int64_t width, tk_dtype type, char *panels);

typedef struct {
    tki_matrix a, b, c;
} tki_item;

static inline tki_item tki_item_at(const tki_gemm *g, int64_t item) {
    tki_item found = {g->a, g->b, g->c};
    for (const tki_batch_axis *axis = g->batch; item > 0; item /= axis->size, axis++) {
        int64_t index = item % axis->size;
        if (found.a.data) found.a.data += index * axis->a_stride;
        if (found.b.data) found.b.data += index * axis->b_stride;
        found.c.data += index * axis->c_stride;
    }
    return found;
}

void tki_plan_integer(tki_gemm *g, tki_team *team);
void tki_run_integer(const tki_gemm *g, tki_team *team);
