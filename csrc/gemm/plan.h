/* A planned matrix product, so that another operation can get its scratch along with its own.
 *
 * Sums run over k in slabs, and each slab's sums are added to c in order. Within a slab they
 * are one FMA chain, or, for a dot product's shape, a chain for each lane. The slab's depth and
 * that choice follow from shapes and types alone. Everything else that a plan picks, from the
 * layouts and the threads, leaves the bits as they are. */
#pragma once

#include "../packed/float_panels.h"
#include "../packed/prepacked.h"
#include "gemm.h"

typedef enum {
    TKI_NO_SUMS, /* k is 0, which leaves the epilogue */
    /* One chain. The first six run the register tile, and differ in where it finds b. */
    TKI_B_IN_PLACE,   /* small enough to read where it lies */
    TKI_B_IN_SLICES,  /* read where it lies, a few rows at a time, by few rows of a */
    TKI_B_COPIED,     /* copied into panels, a slab at a time */
    TKI_B_PREPACKED,  /* in panels that the kernel reads */
    TKI_B_WIDENED,    /* in panels of another type or format, converted a slab at a time */
    TKI_B_TRANSPOSED, /* the transpose of a prepacked matrix, likewise */
    TKI_SMALL,        /* small products, on a tile one vector wide */
    TKI_TINY,         /* many tiny products, one in each lane */
    /* A chain for each lane. */
    TKI_STREAMED,  /* a is one row, so b is read once */
    TKI_LONE_DOTS, /* a batch of such products, each with one column */
    TKI_DOTS,      /* b has too few columns to fill a vector */
    /* In an order of the prepacked matrix's own. */
    TKI_PREPARED, /* by its kernel, on rows of a that were prepared for it */
} tki_gemm_method;

/* The elements of each buffer that a piece needs. */
typedef struct {
    int64_t a, b, c, bias, sums;
} tki_piece_sizes;

typedef struct {
    const tki_kernels *kernels;
    int64_t m, n, k;
    tki_matrix a, b, c, bias;
    const tk_prepacked *prepacked;
    int64_t packed_column; /* where in it, or in its transpose, column 0 of b is */
    double alpha, beta;
    tk_activation activation;
    int batch_rank;
    int64_t items;

    tki_gemm_method method;
    bool is_empty, has_bias, swaps_operands, stages_a, stages_c;
    tki_workers workers;
    int64_t scratch_bytes, slabs_at_once;
    char *scratch;
    union {
        /* Each item is cut into row_parts x column_parts pieces, in units of whole tiles. Or, if
         * slabs_at_once is not 0, it is one piece, and that many slabs of depth run together. */
        struct {
            int64_t slab_depth, slab_columns;
            int64_t row_parts, column_parts, row_unit, column_unit, num_tasks;
            int64_t slab_sums_at;
            tki_piece_sizes sizes;
        };
        struct {
            int64_t part_rows, round_rows, rows_at;
        } prepared;
        struct {
            int64_t chunk;
        } across;
    };
    tki_batch_axis batch[TK_MAX_RANK]; /* innermost first */
} tki_gemm;

/* Takes the arguments of tk_private_gemm. Arithmetic is float64 if `f64` or if they ask for it.
 * The plan is of their shapes, types and strides: it never looks at their data. */
void tki_gemm_plan(tki_gemm *gemm, tki_team *team, bool f64, const tk_view *a, const tk_view *b,
                   const tki_packed_operand *packed_b, const tk_view *bias,
                   tk_activation activation, double alpha, double beta, const tk_view *out);

/* Where the operands are. The bias is optional, and there is no b if it is prepacked. */
typedef struct {
    const char *a, *b;
    char *c;
    const char *bias;
} tki_gemm_data;

/* `scratch` has gemm->scratch_bytes. */
void tki_gemm_run(const tki_gemm *gemm, tki_team *team, tki_gemm_data data, char *scratch);

/* The same without a copy of the plan, which it changes. The plan must not be empty. */
void tki_gemm_run_once(tki_gemm *gemm, tki_team *team, tki_gemm_data data, char *scratch);
