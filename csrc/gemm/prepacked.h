/* A prepacked matrix. */
#pragma once

#include "../ops/operation.h"
#include "gemm.h"

/* Floats are slabs of depth, one after the other; in each, panels of depth x panel_columns. A
 * quantised matrix is panels of all of k, as kernels/formats/contract.h describes. Both are padded
 * with zeros to whole panels. A narrow matrix has panels of one column, for dot products. */
struct tk_prepacked {
    const tki_isa *isa; /* whose kernels read it */
    tk_dtype type;
    tk_format format;
    tk_compute compute;
    int64_t k, n, slab_depth, panel_columns, padded_n;
    int64_t column_bytes;
    char *panels;
};

/* These two decide the order of sums, for a b that is prepacked or not. */
int64_t tki_slab_depth(const tki_kernels *kernels, int64_t k, bool of_dots);
bool tki_is_narrow(const tki_kernels *kernels, int64_t k, int64_t n);

/* Writes a depth x columns slab of b as zero-padded panels of `type`, `width` columns each. */
void tki_fill_panels(const tki_kernels *kernels, int64_t depth, int64_t columns, tki_matrix b,
                     int64_t width, tk_dtype type, char *panels);

/* Fills in the rest of `plan`, and makes a matrix of it with room for the panels; or NULL. */
tk_prepacked *tki_new_prepacked(tk_prepacked plan);

static inline const tki_format *tki_format_of(const tki_isa *isa, tk_format format) {
    return isa->f32->formats->formats[format];
}

/* The float panels of the slab that starts at row `top` and is `depth` deep, from `column` on. */
static inline char *tki_prepacked_slab(const tk_prepacked *b, int64_t top, int64_t depth,
                                        int64_t column) {
    return b->panels + (top * b->padded_n + column * depth) * tki_type_size(b->type);
}

/* The quantised panel that starts at `column`. */
static inline char *tki_quantized_panel(const tk_prepacked *b, int64_t column) {
    return b->panels + column * b->column_bytes;
}

/* Dequantises a slab of b into any matrix. `top` is a multiple of TKI_SPAN. */
void tki_widen_quantized(const tk_prepacked *b, int64_t top, int64_t left, int64_t depth,
                         int64_t columns, tki_matrix to);
