/* Spline convolution as gemm.
 *
 * A term is one spline of one edge: owner += coefficient * x[source] @ weight[index]. Sorted by
 * index, a group of terms shares its matrix. Its scaled rows of x are gathered into a compact tile,
 * with those of one owner summed into one row, and the tile is multiplied once. */
#pragma once

#include "weights.h"

typedef struct {
    int32_t weight, rows, first_term;
} tki_group;

/* Short enough to fit a row's length in 16 bits, and to keep a hub's float32 sum accurate. */
enum { TKI_MAX_ROW_TERMS = 1024 };

/* Groups, their rows and the rows' terms, each list end to end. */
typedef struct {
    int64_t num_groups, num_rows, num_terms;
    tki_group *groups;
    uint16_t *owners;  /* for each row, within a band */
    uint16_t *lengths; /* for each row; NULL if each term is a row */
    int32_t *sources;  /* for each term */
    char *coefficients;
    tk_dtype coefficient_type;
} tki_terms;

/* Room for this many groups, rows and terms. The rows have lengths if `merges`. */
tki_terms tki_take_terms(tki_arena *arena, int64_t groups, int64_t rows, int64_t terms, bool merges,
                         tk_dtype coefficient_type);

/* Some edges and their basis, on the way to being terms. */
typedef struct {
    int64_t edges, splines, num_weights;
    uint16_t *owners; /* for each edge */
    int32_t *sources;
    tk_dtype basis_type; /* TK_F32 or TK_F64 */
    char *basis;         /* edges x splines */
    int32_t *weight_index;
    /* After sorting, the place in `basis` of each term. `spare` is the sort's other buffer. */
    int32_t *positions, *spare;
} tki_batch;

tki_batch tki_take_batch(tki_arena *arena, int64_t edges, int64_t splines, int64_t num_weights,
                         tk_dtype basis_type);

/* to[place] = from[at], of float64 or float32. Returns whether it is other than 0. */
static inline bool tki_copy_coefficient(bool f64, const void *from, int64_t at, void *to,
                                        int64_t place) {
    return f64 ? (((double *)to)[place] = ((const double *)from)[at]) != 0
               : (((float *)to)[place] = ((const float *)from)[at]) != 0;
}

/* Sorts the batch into `terms`, which has room. The sort is stable. If `terms` has lengths, terms
 * with one owner and weight share a row. */
void tki_list_terms(tki_batch *batch, bool skips_zeros, tki_terms *terms);

/* Up to a tile's worth of one group's rows. Zero it, set the first two, and call tki_next_slice. */
typedef struct {
    const tki_terms *terms;
    int64_t most_rows;
    int64_t weight, rows, first_row, first_term;
    int64_t next_group, left_in_group;
} tki_slice;

bool tki_next_slice(tki_slice *slice);

/* Makes the next slice the first of the next group. */
static inline void tki_skip_group(tki_slice *slice) {
    slice->rows += slice->left_in_group;
    slice->left_in_group = 0;
}

/* The slice's rows of x, scaled and summed. The caller may change the rest before it runs. */
tki_row_sums tki_slice_sums(const tki_slice *slice, tki_matrix x, int64_t columns, tki_rows out);

/* Copies the rows of x that own the slice's rows. */
void tki_gather_owners(const tki_kernels *kernels, const tki_slice *slice, tki_matrix x,
                       int64_t columns, tki_rows out);

enum { TKI_MAX_TILE_ROWS = 120 };

/* How many rows of this many columns are gathered at a time, and a padded tile that holds them. */
int64_t tki_rows_to_gather(const tki_kernels *kernels, int64_t columns);
tki_rows tki_take_rows(tki_arena *arena, const tki_kernels *kernels, int64_t rows, int64_t columns);

static inline void tki_clear_rows(const tki_kernels *kernels, int64_t rows, tki_rows tile) {
    memset(tile.data, 0, rows * tile.stride * kernels->size);
}

static inline tki_rows tki_rows_from(const tki_kernels *kernels, tki_rows table, int64_t row,
                                     int64_t column) {
    return (tki_rows){(char *)table.data + (row * table.stride + column) * kernels->size,
                      table.stride};
}

static inline tki_matrix tki_tile_matrix(const tki_kernels *kernels, tki_rows tile) {
    return tki_dense(tile.data, kernels->type, tile.stride);
}

static inline void tki_scale_rows(const tki_kernels *kernels, int64_t rows, const void *scales,
                                  tki_rows tile) {
    kernels->spline->sum_rows(&(tki_row_sums){rows, tile.stride, .source_scales = scales,
                                              .x = tki_tile_matrix(kernels, tile), .out = tile});
}

/* out[owner] += coefficient * source_scale * x[source] @ weights[index], over all the terms. */
void tki_apply_terms(const tki_terms *terms, tki_matrix x, const void *source_scales,
                     const tki_weights *weights, int64_t tile_rows, tki_rows tile, tki_rows out);
