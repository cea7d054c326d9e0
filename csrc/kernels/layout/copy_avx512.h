/* The copies that AVX-512 does better: narrow transposes, fills, and every other element. The
 * target's file names the kernel COPY_KERNEL, and the one for all other copies
 * FALLBACK_COPY_KERNEL.
 *
 * copy.h explains riffles. Here they cross the whole vector. */
#pragma once

#include "../../simd/lanes.h"
#include "../kernel.h"
#include "contract.h"

tki_copy_kernel FALLBACK_COPY_KERNEL;

/* Elements are of 4 or 8 bytes, which is one or two lanes. */
INLINE unsigned lanes_of(int size, int64_t count) { return (1u << count * (size / 4)) - 1; }

/* The address may be outside the array, where the lanes that are left out lie. */
INLINE vec load_lanes_at(const char *base, int64_t offset, unsigned lanes) {
    return _mm512_maskz_loadu_ps(lanes, (const void *)((uintptr_t)base + offset));
}

INLINE void store_lanes_at(char *base, int64_t offset, unsigned lanes, vec x) {
    _mm512_mask_storeu_ps((void *)((uintptr_t)base + offset), lanes, x);
}

/* Element i of the result is element from[i] of a and b, taken end to end. */
INLINE vec pick(int size, vec a, vec b, vec_mask from) {
    const vec_mask lanes = size == 4 ? from : 2 * from + (lane_numbers() & 1);
    return (vec)_mm512_permutex2var_epi32((__m512i)a, (__m512i)lanes, (__m512i)b);
}

INLINE vec_mask element_numbers(int size) { return lane_numbers() >> (size / 8); }

/* Riffles `count` vectors log2(count) times. */
INLINE void riffle(int size, vec deck[LANES], int count, bool inverse) {
    const int side = VECTOR_BYTES / size, half = count / 2;
    const vec_mask i = element_numbers(size), zipped = (i >> 1) + (i & 1) * side;
    UNROLL for (int time = 0; time < 4; time++) {
        if (1 << time >= count) continue;
        vec next[LANES];
        UNROLL for (int j = 0; j < LANES / 2; j++) {
            if (j >= half) continue;
            if (inverse) {
                next[j] = pick(size, deck[2 * j], deck[2 * j + 1], 2 * i);
                next[half + j] = pick(size, deck[2 * j], deck[2 * j + 1], 2 * i + 1);
            } else {
                next[2 * j] = pick(size, deck[j], deck[half + j], zipped);
                next[2 * j + 1] = pick(size, deck[j], deck[half + j], zipped + side / 2);
            }
        }
        UNROLL for (int j = 0; j < LANES; j++) {
            if (j < count) deck[j] = next[j];
        }
    }
}

/* Transposes rows x columns, within a patch of `height` by `width`. One of those is a vector's
 * worth, and the other that or half. `to` has contiguous rows, and `from` contiguous columns. */
INLINE void transpose_patch(int size, int height, int width, int64_t rows, int64_t columns,
                            const char *from, int64_t column_stride, char *to, int64_t row_stride) {
    const int side = VECTOR_BYTES / size;
    const unsigned of_column = lanes_of(size, rows), of_row = lanes_of(size, columns);
    vec deck[LANES];
    UNROLL for (int i = 0; i < LANES; i++) {
        if (i >= width) continue;
        const bool shares = height < side && i % 2; /* two short columns make one vector */
        vec x = ZERO;
        if (i < columns) {
            x = load_lanes_at(from, shares ? -VECTOR_BYTES / 2 : 0,
                              of_column << shares * LANES / 2);
            if (height == side) prefetch(from, 4 * VECTOR_BYTES);
        }
        if (i + 1 < columns) from += column_stride;
        const int place = i * height / side;
        deck[place] = shares ? (vec)((vec_bits)deck[place] | (vec_bits)x) : x;
    }
    riffle(size, deck, height * width / side, height < side);
    UNROLL for (int i = 0; i < LANES; i++) {
        if (i >= height || i >= rows) continue;
        const bool shares = width < side && i % 2;
        if (width == side) prefetch(to, 2 * VECTOR_BYTES);
        store_lanes_at(to, shares ? -VECTOR_BYTES / 2 : 0, of_row << shares * LANES / 2,
                       deck[i * width / side]);
        if (i + 1 < rows) to += row_stride;
    }
}

INLINE void transpose_patches(int size, int height, int width, int64_t rows, int64_t columns,
                              tki_matrix from, tki_matrix to) {
    const bool is_square = height == width;
    for (int64_t top = 0; top < rows; top += height)
        for (int64_t left = 0; left < columns; left += width) {
            const char *source = from.data + left * from.column_stride + top * size;
            char *target = to.data + top * to.row_stride + left * size;
            /* The CPU does not follow masked moves, even where they make one stream. */
            UNROLL for (int i = 0; i < 8; i++) {
                if (width < height) prefetch(target, (4 * height + i * height / 8) * to.row_stride);
                if (height < width)
                    prefetch(source, (4 * width + i * width / 8) * from.column_stride);
            }
            if (is_square && top + height <= rows && left + width <= columns)
                transpose_patch(size, height, width, height, width, source, from.column_stride,
                                target, to.row_stride);
            else
                transpose_patch(size, height, width, tki_min(height, rows - top),
                                tki_min(width, columns - left), source, from.column_stride, target,
                                to.row_stride);
        }
}

INLINE void transpose(int size, int64_t rows, int64_t columns, tki_matrix from, tki_matrix to) {
    const int side = VECTOR_BYTES / size;
    if (columns <= side / 2)
        transpose_patches(size, side, side / 2, rows, columns, from, to);
    else if (rows <= side / 2)
        transpose_patches(size, side / 2, side, rows, columns, from, to);
    else
        transpose_patches(size, side, side, rows, columns, from, to);
}

INLINE vec load_bytes(const char *p) {
    vec x;
    memcpy(&x, p, sizeof x);
    return x;
}

/* Contiguous rows from every other element. A vector stops short of the gap after the last one. */
INLINE void take_alternate(int size, int64_t rows, int64_t columns, tki_matrix from,
                           tki_matrix to) {
    const int side = VECTOR_BYTES / tki_max(size, 4);
    for (int64_t row = 0; row < rows; row++) {
        const char *source = tki_at(from, row, 0).data;
        char *target = tki_at(to, row, 0).data;
        for (int64_t start = 0; start < columns - 1; start += side) {
            const int64_t at = tki_min(start, columns - 1 - side) * size;
            const vec low = load_bytes(source + 2 * at);
            if (size == 2) {
                const halves taken = __builtin_convertvector((words)low, halves);
                memcpy(target + at, &taken, sizeof taken);
            } else {
                const vec taken = pick(size, low, load_bytes(source + 2 * at + VECTOR_BYTES),
                                       2 * element_numbers(size));
                memcpy(target + at, &taken, sizeof taken);
            }
        }
        memcpy(target + (columns - 1) * size, source + (columns - 1) * 2 * size, size);
    }
}

/* Each row of `to`, at least a vector long, repeats one element. */
INLINE void fill_rows(int size, int64_t rows, int64_t columns, tki_matrix from, tki_matrix to) {
    typedef uint64_t octets __attribute__((vector_size(VECTOR_BYTES)));
    const int64_t last = columns * size - VECTOR_BYTES;
    for (int64_t row = 0; row < rows; row++) {
        uint64_t pattern;
        UNROLL for (int at = 0; at < 8; at += size)
            memcpy((char *)&pattern + at, tki_at(from, row, 0).data, size);
        const octets filled = (octets){0} + pattern;
        char *target = tki_at(to, row, 0).data;
        memcpy(target, &filled, VECTOR_BYTES);
        for (int64_t at = -(uintptr_t)target % VECTOR_BYTES & -size; at < last; at += VECTOR_BYTES)
            memcpy(target + at, &filled, VECTOR_BYTES);
        memcpy(target + last, &filled, VECTOR_BYTES);
    }
}

/* The fallback needs fewer shuffles, and wins once both sides are longer than this. */
enum { NARROW = 16 };

/* With two to four packed channels, weaving in narrower vectors wastes no lane. */
INLINE bool weaves(int size, int64_t count, int64_t stride) {
    return count <= 4 && stride == count * size;
}

INLINE bool is_narrow_transpose(int size, int64_t rows, int64_t columns, tki_matrix from,
                                tki_matrix to) {
    return size > 2 && from.row_stride == size && from.column_stride != 0 && rows > 1 &&
           tki_min(rows, columns) <= NARROW && !weaves(size, columns, to.row_stride) &&
           !weaves(size, rows, from.column_stride);
}

INLINE bool copied(int size, int64_t rows, int64_t columns, tki_matrix from, tki_matrix to) {
    if (is_narrow_transpose(size, rows, columns, from, to))
        transpose(size == 8 ? 8 : 4, rows, columns, from, to);
    else if (from.column_stride == 2 * size && columns > LANES && from.row_stride != size)
        take_alternate(size, rows, columns, from, to);
    else if (from.column_stride == 0 && columns * size >= 4 * VECTOR_BYTES)
        fill_rows(size, rows, columns, from, to);
    else
        return false;
    return true;
}

void COPY_KERNEL(int64_t rows, int64_t columns, int64_t size, const tki_matrix *source,
                 const tki_matrix *target) {
    /* Before the copies below, whose wide loads would wait for the caller's stores. */
    if (columns > 1 && source->column_stride == size && target->column_stride == size) {
        FALLBACK_COPY_KERNEL(rows, columns, size, source, target);
        return;
    }
    tki_matrix from = *source, to = *target;
    if (columns == 1 || (rows > 1 && tki_abs(to.row_stride) < tki_abs(to.column_stride))) {
        int64_t inner = rows;
        rows = columns, columns = inner;
        from = tki_transposed(from), to = tki_transposed(to);
    }
    if (columns > 1 && to.column_stride == size && from.column_stride != size) {
        if (size == 2 && copied(2, rows, columns, from, to)) return;
        if (size == 4 && copied(4, rows, columns, from, to)) return;
        if (size == 8 && copied(8, rows, columns, from, to)) return;
    }
    FALLBACK_COPY_KERNEL(rows, columns, size, &from, &to);
}

SIMD_END
