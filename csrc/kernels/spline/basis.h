/* The B-spline basis and its gradient, with one edge in each lane. */
#pragma once

#include "../math/vector_math.h"
#include "contract.h"

static bool all_within(int64_t count, const void *values, double low, double high) {
    const real *x = values, lowest = (real)low, highest = (real)high;
    vec_mask inside = ZERO == ZERO;
    int64_t at = 0;
    for (; at + LANES <= count; at += LANES)
        inside &= (vec_load(x + at) >= lowest) & (vec_load(x + at) <= highest);
    bool all = true;
    for (int lane = 0; lane < LANES; lane++) all &= inside[lane] != 0;
    for (; at < count; at++) all &= x[at] >= lowest && x[at] <= highest;
    return all;
}

/* Where an edge falls along one dimension: t of the way through the cell `first`. */
typedef struct {
    vec t;
    words first;
} location;

INLINE real span_of(const tki_spline *spline, int dim) {
    return (real)(spline->size[dim] - (spline->open[dim] ? spline->degree : 0));
}

INLINE location locate(const tki_spline *spline, int dim, vec pseudo) {
    const real span = span_of(spline, dim);
    const uint32_t size = spline->size[dim];
    vec unit = spline->open[dim] ? clamp(pseudo, 0, 1) : pseudo - vec_floor(pseudo);
    vec v = span * unit;
    if (REAL_BITS == 64 && spline->float32_cells)
        v = __builtin_convertvector((float)span * __builtin_convertvector(unit, floats), vec);
    vec whole = vec_floor(v);
    if (spline->closes_last_cell && spline->open[dim] && span > 0) whole = at_most(whole, span - 1);
    /* A float32 span can round up to 2^31, so the conversion to int32 may need two halves. Lanes
     * that hold no edge may be NaN, which the select turns into 0. */
    vec safe = vec_select(whole >= 0, whole, ZERO);
    vec half = span < 0x1p31f ? ZERO : vec_floor(safe * (real)0.5);
    words first = (words) __builtin_convertvector(safe - half, ints) +
                  (words) __builtin_convertvector(half, ints);
    return (location){v - whole, first - (size & (words)(first >= size))};
}

INLINE void pieces(int degree, vec t, vec piece[4]) {
    const real half = 0.5, sixth = 1.0 / 6, two_thirds = 2.0 / 3;
    vec u = 1 - t;
    if (degree == 1) {
        piece[0] = u;
        piece[1] = t;
    } else if (degree == 2) {
        piece[0] = half * u * u;
        piece[1] = vec_fma(t, u, vec_splat(half));
        piece[2] = half * t * t;
    } else {
        piece[0] = sixth * u * u * u;
        piece[1] = vec_fma(t * t, half * t - 1, vec_splat(two_thirds));
        piece[2] = vec_fma(u * u, half * u - 1, vec_splat(two_thirds));
        piece[3] = sixth * t * t * t;
    }
}

/* A B-spline's slope is the difference of two neighbours of the degree below. */
INLINE void piece_slopes(int degree, vec t, vec slope[4]) {
    vec lower[4] = {vec_splat(1)};
    if (degree > 1) pieces(degree - 1, t, lower);
    UNROLL for (int k = 0; k <= degree; k++) {
        slope[k] = (k > 0 ? lower[k - 1] : ZERO) - (k < degree ? lower[k] : ZERO);
    }
}

/* Digit `dim` of the chunk's columns, or -1 where they run through all of its values. */
static void fixed_digits(const tki_basis_chunk *chunk, int digits[TKI_MAX_SPLINE_DIMS]) {
    int base = chunk->spline->degree + 1, rest = (int)chunk->high_digits;
    for (int dim = 0; dim < chunk->spline->dims; dim++) {
        digits[dim] = dim < chunk->low_dims ? -1 : rest % base;
        if (dim >= chunk->low_dims) rest /= base;
    }
}

INLINE words load_words(const int32_t *p) {
    words x;
    memcpy(&x, p, sizeof x);
    return x;
}

INLINE void store_words(int32_t *p, words x) { memcpy(p, &x, sizeof x); }

/* Multiplies the `columns` products so far by one more dimension's factors. */
INLINE void expand_dimension(const tki_basis_chunk *chunk, int degree, int dim, int digit,
                             int64_t columns, uint32_t place) {
    const tki_spline spline = *chunk->spline;
    const int64_t stride = chunk->stride, edges = chunk->edges;
    const real *pseudo = (const real *)chunk->pseudo + dim * stride;
    real *basis = chunk->basis;
    int32_t *index = chunk->weight_index;
    for (int64_t edge = 0; edge < edges; edge += LANES) {
        location where = locate(&spline, dim, vec_load(pseudo + edge));
        vec factor[4];
        words offset[4], next = where.first * place;
        pieces(degree, where.t, factor);
        UNROLL for (int k = 0; k <= degree; k++) {
            offset[k] = next;
            next += place;
            next &= (words)(next != spline.size[dim] * place);
        }
        for (int64_t at = edge; at < columns * stride; at += stride) {
            vec product = dim ? vec_load(basis + at) : vec_splat(1);
            words sum = dim ? load_words(index + at) : (words){0};
            UNROLL for (int k = 0; k <= degree; k++) {
                if (digit >= 0 && digit != k) continue;
                int64_t to = digit < 0 ? at + k * columns * stride : at;
                vec_store(basis + to, product * factor[k]);
                store_words(index + to, sum + offset[k]);
            }
        }
    }
}

static void spline_basis(const tki_basis_chunk *chunk) {
    const tki_spline *spline = chunk->spline;
    int digits[TKI_MAX_SPLINE_DIMS];
    fixed_digits(chunk, digits);
    for (int64_t edge = 0; spline->dims == 0 && edge < chunk->edges; edge++) {
        ((real *)chunk->basis)[edge] = 1;
        chunk->weight_index[edge] = 0;
    }
    int64_t columns = 1;
    uint32_t place = 1;
    for (int dim = 0; dim < spline->dims; dim++) {
        switch (spline->degree) {
        case 1: expand_dimension(chunk, 1, dim, digits[dim], columns, place); break;
        case 2: expand_dimension(chunk, 2, dim, digits[dim], columns, place); break;
        default: expand_dimension(chunk, 3, dim, digits[dim], columns, place);
        }
        if (digits[dim] < 0) columns *= spline->degree + 1;
        place *= spline->size[dim];
    }
}

/* The sum over the chunk's columns of grad_basis times one factor from each dimension. The highest
 * digit is summed out first, so each dimension leaves fewer columns. */
INLINE vec contract(const tki_basis_chunk *chunk, int degree, const int *digits,
                    const vec *const *factors, int64_t columns, int64_t edge) {
    vec sums[TKI_BASIS_COLUMNS];
    for (int64_t s = 0; s < columns; s++)
        sums[s] = vec_load((const real *)chunk->basis + s * chunk->stride + edge);
    for (int dim = chunk->low_dims - 1; dim >= 0; dim--) {
        columns /= degree + 1;
        for (int64_t s = 0; s < columns; s++) {
            sums[s] *= factors[dim][0];
            UNROLL for (int k = 1; k <= degree; k++) {
                sums[s] = vec_fma(sums[k * columns + s], factors[dim][k], sums[s]);
            }
        }
    }
    for (int dim = chunk->low_dims; dim < chunk->spline->dims; dim++)
        sums[0] *= factors[dim][digits[dim]];
    return sums[0];
}

INLINE void backward_of_degree(const tki_basis_chunk *chunk, int degree) {
    const tki_spline *spline = chunk->spline;
    int digits[TKI_MAX_SPLINE_DIMS];
    fixed_digits(chunk, digits);
    int64_t columns = 1;
    for (int dim = 0; dim < chunk->low_dims; dim++) columns *= degree + 1;
    for (int64_t edge = 0; edge < chunk->edges; edge += LANES) {
        vec t[TKI_MAX_SPLINE_DIMS], values[TKI_MAX_SPLINE_DIMS][4], slopes[4];
        const vec *factors[TKI_MAX_SPLINE_DIMS];
        for (int dim = 0; dim < spline->dims; dim++) {
            const real *pseudo = (const real *)chunk->pseudo + dim * chunk->stride + edge;
            t[dim] = locate(spline, dim, vec_load(pseudo)).t;
            pieces(degree, t[dim], values[dim]);
            factors[dim] = values[dim];
        }
        for (int dim = 0; dim < spline->dims; dim++) {
            real *grad = (real *)chunk->grad_pseudo + dim * chunk->stride + edge;
            piece_slopes(degree, t[dim], slopes);
            factors[dim] = slopes;
            vec slope = contract(chunk, degree, digits, factors, columns, edge);
            factors[dim] = values[dim];
            vec_store(grad, vec_fma(slope, vec_splat(span_of(spline, dim)), vec_load(grad)));
        }
    }
}

static void spline_basis_backward(const tki_basis_chunk *chunk) {
    switch (chunk->spline->degree) {
    case 1: backward_of_degree(chunk, 1); break;
    case 2: backward_of_degree(chunk, 2); break;
    default: backward_of_degree(chunk, 3);
    }
}
