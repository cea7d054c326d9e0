/* The copy kernel: moves a matrix of elements between any two layouts. The target's file
 * names it COPY_KERNEL.
 *
 * Every change of layout in registers is one mechanism, the riffle of a deck of cards. A riffle
 * sends element i of n to place 2 i mod (n - 1). So log2(m) riffles transpose a matrix of m rows,
 * whatever its width, and log2(m) inverse riffles transpose one of m columns. */
#pragma once

#include "../kernel.h"
#include "contract.h"

enum {
    LANE_BYTES = 16,
    LINE_BYTES = 64,
    BAND_BYTES = 256,
    MAX_DECK = 2 * VECTOR_BYTES,
};

INLINE bytes bytes_load(const char *p) {
    bytes x;
    memcpy(&x, p, sizeof x);
    return x;
}

INLINE void bytes_store(char *p, bytes x) { memcpy(p, &x, sizeof x); }

INLINE void riffle_once(int size, const bytes *from, bytes *to, int half, bool inverse) {
    for (int i = 0; i < half; i++)
        if (inverse)
            bytes_unzip(size, from[2 * i], from[2 * i + 1], &to[i], &to[half + i]);
        else
            bytes_zip(size, from[i], from[half + i], &to[2 * i], &to[2 * i + 1]);
}

/* Riffles decks[0], of `count` vectors, log2(m) times. Returns whichever deck holds the result. */
INLINE bytes *riffle(int size, bytes decks[2][MAX_DECK], int count, int m, bool inverse) {
    const int times = __builtin_ctz(m);
    UNROLL for (int time = 0; time < 5; time++) {
        if (time < times)
            riffle_once(size, decks[time % 2], decks[1 - time % 2], count / 2, inverse);
    }
    return decks[times % 2];
}

/* The start of a patch that would stick out is moved back, so that it overlaps the one before. */
INLINE int64_t inside(int64_t start, int64_t length, int64_t total) {
    return tki_min(start, total - length);
}

/* Each lane transposes a square: together, `side` rows by a vector's width of columns. */
INLINE void transpose_squares(int size, const char *from, int64_t column_stride, char *to,
                              int64_t row_stride) {
    const int side = LANE_BYTES / size;
    bytes decks[2][MAX_DECK];
    UNROLL for (int i = 0; i < side; i++) {
        decks[0][i] = bytes_load_lanes(from + i * column_stride, side * column_stride);
    }
    const bytes *result = riffle(size, decks, side, side, false);
    UNROLL for (int i = 0; i < side; i++) bytes_store(to + i * row_stride, result[i]);
}

/* A band of columns, one cache line of each. The CPU cannot follow so many streams, so the lines
 * of `to` are prefetched here, and those of `from` by the caller. */
INLINE void transpose_lines(int size, int64_t rows, int64_t columns, tki_matrix from,
                            tki_matrix to) {
    const int side = LANE_BYTES / size, width = VECTOR_BYTES / size;
    for (int64_t top = 0; top < rows; top += side) {
        const int64_t row = inside(top, side, rows);
        char *target = to.data + row * to.row_stride;
        for (int64_t left = 0; left < columns; left += width) {
            const int64_t column = inside(left, width, columns);
            if (left * size % LINE_BYTES == 0) {
                UNROLL for (int i = 0; i < side; i++) {
                    prefetch(target, (i + 4 * side) * to.row_stride + column * size);
                }
            }
            transpose_squares(size, from.data + column * from.column_stride + row * size,
                              from.column_stride, target + column * size, to.row_stride);
        }
    }
}

/* `to` has contiguous rows, and `from` contiguous columns. A line of `from` is read four times.
 * Lines a large power of two apart would evict each other in between, so those are copied first. */
INLINE void transpose(int size, int64_t rows, int64_t columns, tki_matrix from, tki_matrix to) {
    const int line = LINE_BYTES / size, side = LANE_BYTES / size, width = VECTOR_BYTES / size;
    const bool collides = from.column_stride % 1024 == 0 && rows >= line;
    const bool is_compact = tki_abs(from.column_stride) <= 4 * LINE_BYTES;
    /* No more than this call needs, since it may be deep in a small stack. */
    _Alignas(LINE_BYTES) char lines[collides ? tki_min(columns, BAND_BYTES / size) : 1][LINE_BYTES];
    for (int64_t band = 0; band < columns; band += BAND_BYTES / size) {
        const int64_t left = inside(band, width, columns);
        const int64_t count = tki_min(BAND_BYTES / size, columns - left);
        for (int64_t start = 0; start < rows; start += line) {
            const int64_t top = inside(start, collides ? line : side, rows);
            tki_matrix part = from, place = to;
            part.data += left * from.column_stride + top * size;
            place.data += top * to.row_stride + left * size;
            for (int64_t i = 0; !is_compact && i < count; i++) {
                prefetch(part.data, i * from.column_stride + 2 * LINE_BYTES);
                if (collides) memcpy(lines[i], part.data + i * from.column_stride, LINE_BYTES);
            }
            if (collides && !is_compact) part.data = lines[0], part.column_stride = LINE_BYTES;
            transpose_lines(size, tki_min(line, rows - top), count, part, place);
        }
    }
}

/* Between `count` planes, such as an image's channels, and their packed interleaving. The deck has
 * two vectors of each plane. With a power of two of planes, the other direction takes fewer turns.
 */
INLINE void weave(int size, int count, int64_t length, char *planes, int64_t plane_stride,
                  char *woven, bool to_woven) {
    const int per_vector = VECTOR_BYTES / size;
    const bool by_count = __builtin_constant_p(count) && (count & (count - 1)) == 0;
    const int m = by_count ? count : 2 * LANE_BYTES / size;
    for (int64_t start = 0; start < length; start += 2 * per_vector) {
        int64_t at = inside(start, 2 * per_vector, length) * size;
        bytes decks[2][MAX_DECK];
        for (int i = 0; i < count; i++) {
            prefetch_stream(planes + i * plane_stride + at, 0);
            prefetch_stream(woven + at * count, 2 * i);
            UNROLL for (int half = 0; half < 2; half++) {
                int64_t offset = at + half * VECTOR_BYTES;
                if (to_woven)
                    decks[0][2 * i + half] = bytes_load(planes + i * plane_stride + offset);
                else
                    decks[0][half * count + i] = bytes_load_lanes(
                        woven + offset * count + i * LANE_BYTES, count * LANE_BYTES);
            }
        }
        const bytes *result = riffle(size, decks, 2 * count, m, to_woven != by_count);
        UNROLL for (int half = 0; half < 2; half++) {
            int64_t offset = at + half * VECTOR_BYTES;
            for (int i = 0; i < count; i++) {
                if (to_woven)
                    bytes_store_lanes(woven + offset * count + i * LANE_BYTES, count * LANE_BYTES,
                                      result[half * count + i]);
                else
                    bytes_store(planes + i * plane_stride + offset, result[2 * i + half]);
            }
        }
    }
}

/* The commonest counts keep their deck in registers. */
INLINE void weave_any(int size, int64_t count, int64_t length, char *planes, int64_t plane_stride,
                      char *woven, bool to_woven) {
    switch (count) {
    case 2: weave(size, 2, length, planes, plane_stride, woven, to_woven); break;
    case 3: weave(size, 3, length, planes, plane_stride, woven, to_woven); break;
    case 4: weave(size, 4, length, planes, plane_stride, woven, to_woven); break;
    default: weave(size, (int)count, length, planes, plane_stride, woven, to_woven);
    }
}

/* Each row of `to`, at least a lane long, repeats one element. */
INLINE void fill_rows(int size, int64_t rows, int64_t columns, tki_matrix from, tki_matrix to) {
    typedef uint64_t octets __attribute__((vector_size(VECTOR_BYTES)));
    const int64_t length = columns * size;
    for (int64_t row = 0; row < rows; row++) {
        uint64_t pattern;
        UNROLL for (int at = 0; at < 8; at += size) {
            memcpy((char *)&pattern + at, from.data + row * from.row_stride, size);
        }
        bytes filled = (bytes)((octets){0} + pattern);
        char *target = to.data + row * to.row_stride;
        prefetch_stream(target, 0);
        if (length < VECTOR_BYTES) {
            bytes_store_lanes(target, length - LANE_BYTES, filled);
            continue;
        }
        for (int64_t at = 0; at < length - VECTOR_BYTES; at += VECTOR_BYTES)
            bytes_store(target + at, filled);
        bytes_store(target + length - VECTOR_BYTES, filled);
    }
}

/* Moves each element as two pieces of `piece` bytes, which may overlap; or with one call if `piece`
 * is 0. A short inner loop costs more than its moves, so then the long axis goes inside. */
INLINE void move_elements(int64_t size, int piece, int64_t rows, int64_t columns, tki_matrix from,
                          tki_matrix to) {
    if (columns < rows && columns * size < 32) {
        int64_t long_side = rows;
        rows = columns, columns = long_side;
        from = tki_transposed(from), to = tki_transposed(to);
    }
    for (int64_t row = 0; row < rows; row++) {
        const char *source = from.data + row * from.row_stride;
        char *target = to.data + row * to.row_stride;
        _Pragma("GCC unroll 4") for (int64_t column = 0; column < columns; column++) {
            const char *element = source + column * from.column_stride;
            char *place = target + column * to.column_stride;
            memcpy(place, element, piece ? piece : size);
            if (piece && size > piece) memcpy(place + size - piece, element + size - piece, piece);
        }
    }
}

INLINE void copy_sized(int size, int64_t rows, int64_t columns, tki_matrix from, tki_matrix to) {
    const int side = LANE_BYTES / size, width = VECTOR_BYTES / size;
    const bool transposes = to.column_stride == size && from.row_stride == size;
    const bool repeats = to.column_stride == size && from.column_stride == 0;
    if (repeats && columns >= side && columns > 4)
        fill_rows(size, rows, columns, from, to);
    else if (transposes && columns >= width && rows >= side)
        transpose(size, rows, columns, from, to);
    else if (transposes && columns < width && rows >= 2 * width && to.row_stride == columns * size)
        weave_any(size, columns, rows, from.data, from.column_stride, to.data, true);
    else if (transposes && rows < side && columns >= 2 * width && from.column_stride == rows * size)
        weave_any(size, rows, columns, to.data, to.row_stride, from.data, false);
    else
        move_elements(size, size, rows, columns, from, to);
}

/* `to` is packed and every row of `from` is the same: what is written so far is copied again. */
static void repeat_row(int64_t rows, int64_t length, const char *from, char *to) {
    const int64_t total = rows * length, longest = tki_round_up(4096, length);
    memcpy(to, from, length);
    for (int64_t done = length, count; done < total; done += count) {
        count = tki_min(tki_min(done, longest), total - done);
        memcpy(to + done, to, count);
    }
}

INLINE void copy_any_size(int64_t size, int64_t rows, int64_t columns, tki_matrix from,
                          tki_matrix to) {
    if (size == 1)
        copy_sized(1, rows, columns, from, to);
    else if (size == 2)
        copy_sized(2, rows, columns, from, to);
    else if (size == 4)
        copy_sized(4, rows, columns, from, to);
    else if (size == 8)
        copy_sized(8, rows, columns, from, to);
    else if (size < 4)
        move_elements(size, 2, rows, columns, from, to);
    else if (size < 8)
        move_elements(size, 4, rows, columns, from, to);
    else if (size < 16)
        move_elements(size, 8, rows, columns, from, to);
    else if (size < 32)
        move_elements(size, 16, rows, columns, from, to);
    else if (size <= 64)
        move_elements(size, 32, rows, columns, from, to);
    else if (size <= 128)
        move_elements(size, 64, rows, columns, from, to);
    else
        move_elements(size, 0, rows, columns, from, to);
}

void COPY_KERNEL(int64_t rows, int64_t columns, int64_t size, const tki_matrix *source,
                 const tki_matrix *target) {
    tki_matrix from = *source, to = *target;
    if (rows == 0 || columns == 0) return;
    if (columns == 1 || (rows > 1 && tki_abs(to.row_stride) < tki_abs(to.column_stride))) {
        int64_t inner = rows;
        rows = columns, columns = inner;
        from = tki_transposed(from), to = tki_transposed(to);
    }
    /* A contiguous run is one larger element. */
    while (columns > 1 && from.column_stride == size && to.column_stride == size) {
        size *= columns, columns = rows, rows = 1;
        from = tki_transposed(from), to = tki_transposed(to);
    }
    if (rows == 1 && from.column_stride == 0 && to.column_stride == size && columns >= 16 &&
        size < 256 && (size > 8 || (size & (size - 1))))
        repeat_row(columns, size, from.data, to.data);
    else
        copy_any_size(size, rows, columns, from, to);
}

SIMD_END
