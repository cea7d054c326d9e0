/* The kernels of matrix products. */
#pragma once

#include "../matrix.h"

/* What turns sums into results: c = activation(alpha * sums + beta * c + bias). */
typedef struct {
    double alpha, beta; /* c is not read if beta is 0 */
    const void *bias;   /* or NULL */
    tk_activation activation;
} tki_epilogue;

/* A b_type for AVX-512 alone: bfloat16 as the matrix units read it. Each half of a panel's columns
 * lies by itself, and has a row for every two of b's, with a pair of values in each lane. */
#define TKI_BF16_PAIRS ((tk_dtype)(TK_BF16 + 1))

/* c = epilogue(a @ b). Each sum is one FMA chain in depth order. */
typedef struct {
    int64_t rows, columns, depth;
    const void *a;
    int64_t a_row_stride, a_depth_stride;
    /* Padded. Column j is in panel j / tile_columns. b is `real` or, if that is float32, a half
     * type in whole panels. */
    const void *b;
    tk_dtype b_type;
    int64_t b_panel_stride, b_depth_stride;
    tki_rows c;
    bool resumes; /* the chains start from c, which is then padded, and not from 0 */
    /* NULL, or the row of c for each row of the product. Repeats are applied in order. */
    const uint16_t *c_rows;
    tki_epilogue epilogue; /* with no activation if there are c_rows */
    /* What the caller needs next. As much is prefetched as the arithmetic can hide. */
    const char *upcoming;
    int64_t upcoming_bytes;
} tki_product;

/* Strides are in bytes. */
typedef struct {
    int64_t size, a_stride, b_stride, c_stride;
} tki_batch_axis;

/* sums += x @ matrix, where the matrix is depth x columns and has a unit stride on one axis.
 * Either way term p goes to FMA chain p % lanes, and the chains are added pairwise.
 * The matrix is no wider a type than `real`. */
typedef struct {
    int64_t columns, depth;
    const void *x;
    tki_matrix matrix;
    void *sums;   /* padded */
    void *chains; /* scratch: lanes padded rows of `columns` */
} tki_vector_product;

typedef struct {
    int tile_rows, tile_columns;
    int slab_depth; /* the longest chain of a tile; fixed, since it decides the bits */

    /* Writes b as zero-padded panels of depth x tile_columns. It has contiguous rows, or contiguous
     * columns of a vector or more. */
    void (*fill_panels)(int64_t depth, int64_t columns, const tki_matrix *b, void *panels);
    void (*multiply)(const tki_product *product);
    /* The same for a batch, with no activation. b is `real`, in contiguous rows that need no
     * padding. */
    void (*multiply_small)(const tki_product *first, const tki_batch_axis *batch);
    void (*multiply_vector)(const tki_vector_product *product);
    /* sums = a @ transpose(b), in multiply_vector's order. */
    void (*multiply_dots)(int64_t rows, int64_t columns, int64_t depth, tki_rows a, tki_rows b,
                          tki_rows sums);
    /* The same for a result of one element, in an order of its own. */
    void (*multiply_lone_dot)(int64_t depth, const void *x, const void *y, void *sum);
    /* `count` products, a whole number of vectors. Each element of a packed matrix is a run of
     * `count` values, one for each product. */
    void (*multiply_across)(int64_t rows, int64_t columns, int64_t depth, int64_t count,
                            const void *a, const void *b, void *sums);
    /* The epilogue alone, with the bits that a tile gives. `sums` may be exactly c, or have no
     * data for zeros. */
    void (*finish)(int64_t rows, int64_t columns, tki_rows sums, tki_rows c,
                   const tki_epilogue *epilogue);
} tki_gemm_kernels;
