/* A prepacked matrix, and the kernel that owns its layout. Nothing else reads its bytes. */
#pragma once

#include "../ops/operation.h"
#include "prepack.h"

/* Some rows of k, and some columns. */
typedef struct {
    int64_t top, left, depth, columns;
} tki_region;

/* Moves a region between b and a matrix, which starts at the region's corner. In a matrix of
 * blocks, an element is a block. */
typedef void tki_mover(const tk_prepacked *b, tki_region region, tki_matrix other,
                       tki_arena scratch);

/* One row's values from `first` on, on their way into a strip that has `strip_rows`. */
typedef struct {
    const void *values;
    tk_dtype type; /* float32, or bfloat16 for a kernel that reads_bfloat16 */
    int64_t first, count, row, strip_rows;
    char *strip;
} tki_row_part;

/* Prepared rows of a by whole panels, from column `left` on. Both `prepared` and the float32 `sums`
 * have room for a last strip that is whole. */
typedef struct {
    int64_t rows, left, panels;
    const char *prepared;
    tki_rows sums;
    tki_arena scratch;
} tki_prepared_product;

/* One way to keep a k x n matrix and to multiply by it. A panel is `panel_columns` of its columns,
 * and the last is padded with zeros. */
typedef struct {
    const void *loops; /* its target's, for its own functions */
    tki_units units;
    int tile_rows, panel_columns, depth_step;
    int64_t slab_depth; /* the length of a chain, where the FMA tile multiplies */
    int64_t panel_bytes, pack_scratch_bytes;

    /* A region starts at a panel, and is one slab, rounded up to the depth_step, or else all of k.
     * Only a quantised matrix has blocks. */
    bool packs_all_of_k;
    tki_mover *pack_b, *pack_blocks, *unpack_blocks;
    /* Needs no scratch. Its region may have any size, and start at any column and at any multiple
     * of TKI_SPAN. So the FMA tile can multiply by every matrix. */
    tki_mover *unpack_b;

    /* NULL, or a slab's panels from `left` on, where they lie as tki_fill_panels writes them. */
    char *(*plain_panels)(const tk_prepacked *b, int64_t top, int64_t left);

    /* NULL, or the same for panels of TKI_BF16_PAIRS, each of which has all of k. `multiply` is
     * then only for a bfloat16 a. */
    char *(*paired_panels)(const tk_prepacked *b, int64_t top, int64_t left);

    /* NULL to leave the product to the FMA tile. Else rows of a are prepared in strips of
     * tile_rows, at `row_bytes` a row. It returns true if it leaves the FMA tile some sums to make
     * again, which it marks as NaN. */
    bool (*multiply)(const tk_prepacked *b, const tki_prepared_product *product);
    void (*prepare_a)(const tk_prepacked *b, const tki_row_part *part);
    bool reads_bfloat16, has_doubts;
    int64_t row_bytes, multiply_scratch_bytes;
    int64_t busy_row_bytes; /* of a prepared row, the least that it works through at a time */
} tki_product_kernel;

struct tk_prepacked {
    const tki_isa *isa;
    tk_dtype type;
    tk_format format;
    tk_compute compute;
    int64_t k, n;
    bool is_stack;
    int64_t count; /* of matrices, which lie end to end */
    tki_product_kernel kernel;
    int64_t num_panels; /* in each */
    char *bytes;
};

static inline int64_t tki_matrix_bytes(const tk_prepacked *b) {
    return tki_times(b->num_panels, b->kernel.panel_bytes);
}

/* Each matrix starts on a cache line. */
static inline tk_prepacked tki_matrix_in_stack(const tk_prepacked *stack, int64_t index) {
    tk_prepacked matrix = *stack;
    matrix.is_stack = false;
    matrix.count = 1;
    matrix.bytes += index * tki_round_up(tki_matrix_bytes(stack), TKI_CACHE_LINE);
    return matrix;
}

/* Describes a kernel for b, whose fields before `kernel` are set. False if it has none for it. */
typedef bool tki_describer(const tk_prepacked *b, const void *loops, tki_product_kernel *kernel);
tki_describer tki_describe_float_panels, tki_describe_quantized_panels, tki_describe_integer_kernel,
    tki_describe_bfloat16_kernel;

/* One matrix with no bytes yet, and with the best kernel that the CPU has for it. */
tk_prepacked tki_plan_matrix(tk_dtype type, tk_format format, tk_compute compute, int64_t k,
                             int64_t n);

/* Fills b's bytes. It can fail only if the kernel has pack_scratch_bytes. */
tk_status tki_pack(tki_team *team, const tk_prepacked *b, const tk_view *floats);
