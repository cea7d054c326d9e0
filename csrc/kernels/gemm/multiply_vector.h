/* The product of a vector and a matrix, which reads the matrix once, in memory order. The two
 * layouts share one order of summation, so a transposed matrix gives the same bits. */
#pragma once

#include "../kernel.h"
#include "contract.h"

enum { FEW_ROWS = 32 };

/* The matrix is contiguous along depth: each column is a dot product, whose lanes are the chains.
 */
INLINE void dot_columns(const tki_vector_product *p, tk_dtype type, int64_t first, int count) {
    const int64_t depth = p->depth, stride = p->matrix.column_stride, size = tki_type_size(type);
    const char *columns = p->matrix.data + first * stride;
    const real *x = p->x;
    vec chains[BUSY_SUMS];
    UNROLL for (int j = 0; j < count; j++) chains[j] = ZERO;
    int64_t at = 0;
    for (; at + LANES <= depth; at += LANES) {
        UNROLL for (int j = 0; j < count; j++) {
            vec column = vec_load_as(type, columns + j * stride + at * size);
            chains[j] = vec_fma(vec_load(x + at), column, chains[j]);
        }
    }
    UNROLL for (int j = 0; j < count; j++) {
        if (at < depth) {
            vec column = vec_load_some_as(type, columns + j * stride + at * size, depth - at);
            chains[j] = vec_fma(vec_load_some(x + at, depth - at), column, chains[j]);
        }
        ((real *)p->sums)[first + j] += vec_sum(chains[j]);
    }
}

/* Continues a chain, held in memory, by `count` of its rows of the matrix. */
INLINE void extend_chain(const tki_vector_product *p, tk_dtype type, real *chain, int64_t first,
                         int count) {
    const int64_t columns = p->columns, size = tki_type_size(type);
    const int64_t stride = LANES * p->matrix.row_stride;
    const char *rows = p->matrix.data + first * p->matrix.row_stride;
    vec x[BUSY_SUMS];
    UNROLL for (int i = 0; i < count; i++) x[i] =
        vec_splat(((const real *)p->x)[first + i * LANES]);
    int64_t at = 0;
    for (; at + LANES <= columns; at += LANES) {
        vec sum = vec_load(chain + at);
        UNROLL for (int i = 0; i < count; i++) {
            sum = vec_fma(x[i], vec_load_as(type, rows + i * stride + at * size), sum);
        }
        vec_store(chain + at, sum);
    }
    if (at == columns) return;
    vec sum = vec_load(chain + at);
    UNROLL for (int i = 0; i < count; i++) {
        sum =
            vec_fma(x[i], vec_load_some_as(type, rows + i * stride + at * size, columns - at), sum);
    }
    vec_store(chain + at, sum);
}

/* Adds the chains in the order of vec_sum. */
INLINE void add_tree(vec tree[LANES], real *sums) {
    UNROLL for (int i = LANES - 1; i > 0; i--) {
        int top_bit = i >= 8 ? 8 : i >= 4 ? 4 : i >= 2 ? 2 : 1;
        tree[i - top_bit] += tree[i];
    }
    vec_store(sums, vec_load(sums) + tree[0]);
}

/* The matrix is contiguous along columns: each chain is a row of partial sums. */
INLINE void add_rows(const tki_vector_product *p, tk_dtype type) {
    const int64_t width = tki_round_up(p->columns, LANES);
    real *chains = p->chains, *sums = p->sums;
    memset(chains, 0, LANES * width * sizeof(real));
    int64_t row = 0;
    for (; row + BUSY_SUMS * LANES <= p->depth; row += BUSY_SUMS * LANES)
        for (int lane = 0; lane < LANES; lane++)
            extend_chain(p, type, chains + lane * width, row + lane, BUSY_SUMS);
    for (; row + 2 * LANES <= p->depth; row += 2 * LANES)
        for (int lane = 0; lane < LANES; lane++)
            extend_chain(p, type, chains + lane * width, row + lane, 2);
    for (; row < p->depth; row++) extend_chain(p, type, chains + row % LANES * width, row, 1);

    for (int64_t at = 0; at < width; at += LANES) {
        vec tree[LANES];
        UNROLL for (int i = 0; i < LANES; i++) tree[i] = vec_load(chains + i * width + at);
        add_tree(tree, sums + at);
    }
}

/* The same for few rows, which the CPU can stream all at once: the chains stay in registers.
 * It does whole vectors only. */
INLINE void add_few_rows(const tki_vector_product *p, tk_dtype type) {
    const int64_t depth = p->depth, stride = p->matrix.row_stride;
    const real *x = p->x;
    real *sums = p->sums;
    for (int64_t at = 0; at + LANES <= p->columns; at += LANES) {
        const char *column = p->matrix.data + at * tki_type_size(type);
        vec tree[LANES];
        UNROLL for (int i = 0; i < LANES; i++) tree[i] = ZERO;
        for (int64_t top = 0; top < depth; top += LANES) {
            UNROLL for (int i = 0; i < LANES; i++) {
                if (top + i >= depth) continue;
                vec part = vec_load_as(type, column + (top + i) * stride);
                tree[i] = vec_fma(vec_splat(x[top + i]), part, tree[i]);
            }
        }
        add_tree(tree, sums + at);
    }
}

INLINE void multiply_vector_type(const tki_vector_product *p, tk_dtype type) {
    if (p->matrix.row_stride != tki_type_size(type)) {
        tki_vector_product rest = *p;
        if (p->depth <= FEW_ROWS) {
            const int64_t done = p->columns / LANES * LANES;
            add_few_rows(p, type);
            rest.columns -= done;
            rest.matrix.data += done * tki_type_size(type);
            rest.sums = (real *)p->sums + done;
        }
        if (rest.columns > 0) add_rows(&rest, type);
        return;
    }
    int64_t column = 0;
    for (; column + BUSY_SUMS <= p->columns; column += BUSY_SUMS)
        dot_columns(p, type, column, BUSY_SUMS);
    for (; column + 2 <= p->columns; column += 2) dot_columns(p, type, column, 2);
    if (column < p->columns) dot_columns(p, type, column, 1);
}

static void multiply_vector(const tki_vector_product *p) {
    switch (p->matrix.type) {
    case TK_F16: multiply_vector_type(p, TK_F16); break;
    case TK_BF16: multiply_vector_type(p, TK_BF16); break;
    case TK_F32: multiply_vector_type(p, TK_F32); break;
    case TK_F64: multiply_vector_type(p, REAL_TYPE); break;
    }
}
