/* The kernels of the spline basis, and of the sparse half of a convolution. */
#pragma once

#include "../matrix.h"

enum { TKI_MAX_SPLINE_DIMS = 20, TKI_MAX_SPLINES = 1 << 20, TKI_BASIS_COLUMNS = 81 };

/* A checked B-spline kernel. */
typedef struct {
    int dims, degree;
    int32_t size[TKI_MAX_SPLINE_DIMS];
    bool open[TKI_MAX_SPLINE_DIMS];
    /* Whether an open pseudo of 1 ends the last cell, rather than starts one past it. The basis is
     * the same function either way, but its slope is not. */
    bool closes_last_cell;
    /* Whether float64 arithmetic must place an edge exactly where float32 would. */
    bool float32_cells;
    int64_t num_splines, num_weights;
} tki_spline;

/* Some columns of the basis, for a chunk of edges. Arrays have one padded row for each dimension
 * or column, and an element in it for each edge. Any pseudo is safe, but only a checked one gives
 * indices in range. */
typedef struct {
    const tki_spline *spline;
    int64_t edges, stride;
    /* The columns are all (degree + 1)^low_dims whose higher digits spell `high_digits`: at most
     * TKI_BASIS_COLUMNS. */
    int low_dims;
    int64_t high_digits;
    const void *pseudo;
    void *basis;           /* written; read as its gradient by the backward kernel */
    int32_t *weight_index; /* written; unused by the backward kernel */
    void *grad_pseudo;     /* added to by the backward kernel */
} tki_basis_chunk;

/* Row r of the result is the sum of coefficient * source_scale * x[source] over its terms. */
typedef struct {
    int64_t rows, columns;
    const uint16_t *lengths;   /* terms in each row; NULL for one each */
    const int32_t *sources;    /* for each term; NULL for 0, 1, 2, ... */
    const void *coefficients;  /* for each term; NULL for 1 */
    tk_dtype coefficient_type; /* TK_F32 or TK_F64 */
    const void *source_scales; /* for each row of x; NULL for 1 */
    tki_matrix x;              /* contiguous rows, of a type no wider than `real` */
    tki_rows out;              /* padded; may be exactly x if there are no sources */
    const uint16_t *out_rows;  /* NULL to store row r at r; else it is added to out_rows[r] */
} tki_row_sums;

/* Terms that each go to a slot: owner * num_weights + weight, modulo 2^32. */
typedef struct {
    int64_t count;
    int32_t *sources;
    uint32_t *slots;
    char *coefficients;
    tk_dtype coefficient_type; /* TK_F32 or TK_F64 */
} tki_slot_terms;

/* Each term in turn adds coefficient * source_scale times `channels` elements of x to out. The
 * rows of one of the two hold a slot for each weight. out starts at the owner of `first_slot`. */
typedef struct {
    tki_slot_terms terms;
    uint32_t first_slot;
    int64_t channels;
    tki_rows x;
    const void *source_scales; /* for each row of x; NULL for 1 */
    tki_rows out;              /* a row an owner */
    uint32_t num_weights;
} tki_slot_sums;

/* Messages and, for each, a row of the two tables. All are padded. */
typedef struct {
    int64_t rows, columns;
    const int32_t *targets;
    tki_rows messages, totals, shares;
} tki_messages;

typedef struct {
    /* Whether every x is in [low, high], which NaN is not. */
    bool (*all_within)(int64_t count, const void *x, double low, double high);
    void (*spline_basis)(const tki_basis_chunk *chunk);
    void (*spline_basis_backward)(const tki_basis_chunk *chunk);

    void (*sum_rows)(const tki_row_sums *sums);
    /* dots[positions[r]] = a[r] . b[r] */
    void (*dot_rows)(int64_t rows, int64_t columns, tki_rows a, tki_rows b,
                     const int32_t *positions, void *dots);
    /* out[owner][weight] += x[source], where out is packed. */
    void (*add_to_slots)(const tki_slot_sums *sums);
    /* out[owner] += x[source][weight], where out is padded. */
    void (*add_from_slots)(const tki_slot_sums *sums);
    /* Adds the messages to the totals, in order. */
    void (*add_messages)(const tki_messages *messages);
    /* Raises the totals to the messages. The shares, if any, count how many attain each. */
    void (*raise_maxima)(const tki_messages *messages);
    /* shares = grad / shares, which is padded. grad is as the x of tki_row_sums. */
    void (*divide_shares)(int64_t rows, int64_t columns, tki_matrix grad, tki_rows shares);
    /* Replaces each message by its share if it attains the maximum, else by 0. */
    void (*route_shares)(const tki_messages *messages);
} tki_spline_kernels;
