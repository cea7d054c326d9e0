/* A target's table of formats: each one's decoder and quantiser, in loops that all of them share.
 */
#pragma once

#include "../kernel.h"
#include "contract.h"

#if REAL_BITS == 32
#include "all.h"

_Static_assert((int)PANEL_COLUMNS <= (int)TKI_MAX_PANEL_COLUMNS, "operations size buffers by this");

typedef uint16_t aliasing_half __attribute__((may_alias));

/* Blocks are little-endian on every CPU. */
INLINE uint32_t read_bytes(const char *p, int count) {
    uint32_t bits = 0;
    memcpy(&bits, p, count);
    return tki_little_endian(bits);
}

INLINE void write_bytes(char *p, int count, uint32_t bits) {
    bits = tki_little_endian(bits);
    memcpy(p, &bits, count);
}

INLINE void move_words(decoder f, int64_t count, char *blocks, int64_t stride, char *unit,
                       bool into_unit) {
    const int num_words = f.bytes / 4, lone_bytes = f.bytes % 4;
    const int lone_at = f.words_at ? 0 : 4 * num_words;
    char *lone_row = unit + num_words * WORD_ROW;
    aliasing_half *halves_row = (aliasing_half *)lone_row;
    for (int64_t i = 0; i < count; i++, blocks += stride) {
        NO_UNROLL for (int word = 0; word < num_words; word++) {
            uint32_t *place = (uint32_t *)(unit + word * WORD_ROW) + i;
            if (into_unit) *place = read_bytes(blocks + f.words_at + 4 * word, 4);
            if (!into_unit) write_bytes(blocks + f.words_at + 4 * word, 4, *place);
        }
        if (lone_bytes == 1 && into_unit) lone_row[i] = blocks[lone_at];
        if (lone_bytes == 1 && !into_unit) blocks[lone_at] = lone_row[i];
        if (lone_bytes == 2 && into_unit) halves_row[i] = (uint16_t)read_bytes(blocks + lone_at, 2);
        if (lone_bytes == 2 && !into_unit) write_bytes(blocks + lone_at, 2, halves_row[i]);
    }
}

INLINE void interleave(decoder f, int64_t count, const char *blocks, int64_t stride, char *unit) {
    if (count < PANEL_COLUMNS) memset(unit, 0, f.bytes * PANEL_COLUMNS);
    move_words(f, count, (char *)blocks, stride, unit, true);
    for (int v = 0; f.rearrange && v < TKI_PANEL_VECTORS; v++)
        f.rearrange((columns){unit, v}, true);
}

INLINE void deinterleave(decoder f, int64_t count, const char *unit, char *blocks, int64_t stride,
                         uint32_t *copy) {
    memcpy(copy, unit, f.bytes * PANEL_COLUMNS);
    for (int v = 0; f.rearrange && v < TKI_PANEL_VECTORS; v++)
        f.rearrange((columns){(char *)copy, v}, false);
    move_words(f, count, blocks, stride, (char *)copy, false);
}

INLINE void widen(decoder f, const char *panel, int vector, int64_t top, int64_t depth,
                  tki_rows out) {
    for (int64_t first = 0; first < depth; first += f.group) {
        const uint64_t weight = top + first;
        const columns at = {(char *)panel + weight / f.weights * f.bytes * PANEL_COLUMNS, vector};
        const int group = weight % f.weights / f.group;
        const vec scale = f.scale(at, group);
        vec mins[2] = {ZERO, ZERO};
        UNROLL for (int part = 0; part < f.mins; part++) mins[part] =
            f.min(at, group * f.mins + part);
        UNROLL for (int step = 0; step < f.group / 4; step++) {
            const words codes = f.codes(at, group, step);
            const vec min = mins[4 * step * f.mins / TKI_SPAN];
            UNROLL for (int i = 0; i < 4; i++) {
                const vec value = scale * from_ints((codes >> (8 * i) & 255) - f.offset);
                const int64_t row = first + 4 * step + i;
                if (row < depth) vec_store(row_of(out, row), f.mins ? value - min : value);
            }
        }
    }
}

/* C has no other way to make a function of a constant. */
#define DEFINE_LOOPS(name, ...)                                                                    \
    static void name##_interleave(int64_t count, const char *blocks, int64_t stride, char *unit) { \
        interleave(name##_DECODER, count, blocks, stride, unit);                                   \
    }                                                                                              \
    static void name##_deinterleave(int64_t count, const char *unit, char *blocks,                 \
                                    int64_t stride) {                                              \
        uint32_t copy[name##_BYTES * PANEL_COLUMNS / 4];                                           \
        deinterleave(name##_DECODER, count, unit, blocks, stride, copy);                           \
    }                                                                                              \
    static void name##_quantize_unit(const float *x, char *unit) {                                 \
        NO_UNROLL for (int v = 0; v < TKI_PANEL_VECTORS; v++)                                      \
            name##_quantize(x + v * LANES, (columns){unit, v});                                    \
    }                                                                                              \
    static void name##_widen(const char *panel, int vector, int64_t top, int64_t depth,            \
                             tki_rows out) {                                                       \
        widen(name##_DECODER, panel, vector, top, depth, out);                                     \
    }
TKI_EACH_FORMAT(DEFINE_LOOPS)

#define LIST_LOOPS(name, number, ...)                                                              \
    [number] = {name##_interleave, name##_deinterleave, name##_quantize_unit, name##_widen},
const tki_format_kernels TARGET_NAME(formats) = {{TKI_EACH_FORMAT(LIST_LOOPS)}};
#else
const tki_format_kernels TARGET_NAME(formats) = {{{NULL}}};
#endif
