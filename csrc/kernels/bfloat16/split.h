/* Splits values into bfloat16 parts, and joins them again. */
#pragma once

#include "../../simd/lanes.h"
#include "../../simd/matrix_units.h"
#include "../kernel.h"
#include "contract.h"

/* Below the first, a value's last part may be subnormal. From the second on, its first part may
 * round to infinity. These are bits: 2^-100, and the largest bfloat16. */
enum { LEAST_ORDINARY = (127 - 100) << 23, END_OF_ORDINARY = 0x7f7f0000 };

enum { PAIR_ROW_BYTES = 4 * TKI_RIBBON_COLUMNS, RIBBON_VECTORS = TKI_RIBBON_COLUMNS / LANES };

typedef struct {
    __m512i least, largest;
} lane_magnitudes;

INLINE lane_magnitudes from_magnitudes(tki_magnitudes m) {
    return (lane_magnitudes){(__m512i)((words){0} + m.least), (__m512i)((words){0} + m.largest)};
}

INLINE void measure(lane_magnitudes *m, vec x) {
    const words bits = (words)vec_abs(x);
    m->least = _mm512_min_epu32(m->least, (__m512i)(bits - 1));
    m->largest = _mm512_max_epu32(m->largest, (__m512i)bits);
}

INLINE tki_magnitudes to_magnitudes(lane_magnitudes m) {
    UNROLL for (int gap = LANES / 2; gap > 0; gap /= 2) {
        const vec_mask other = lane_numbers() ^ gap;
        m.least = _mm512_min_epu32(m.least, (__m512i)vec_permute((vec)m.least, other));
        m.largest = _mm512_max_epu32(m.largest, (__m512i)vec_permute((vec)m.largest, other));
    }
    return (tki_magnitudes){((words)m.least)[0], ((words)m.largest)[0]};
}

INLINE tki_magnitudes *magnitudes_of_row(const tki_split_rows *a, int64_t top, int64_t row) {
    return (tki_magnitudes *)(tki_span_of_strip(a, top, a->spans) + row * TKI_A_PART_BYTES);
}

INLINE void split_span_of_a(tk_dtype type, int parts, const char *values, char *to,
                            int64_t part_stride, lane_magnitudes *magnitudes) {
    vec low = vec_load_as(type, values);
    vec high = vec_load_as(type, values + LANES * tki_type_size(type));
    measure(magnitudes, low), measure(magnitudes, high);
    for (int part = 0;; to += part_stride) {
        const union {
            words both;
            halves each[2];
        } rounded = {round_two(low, high)};
        store_words(to, rounded.both);
        if (++part == parts) return;
        low -= vec_from_bf16(rounded.each[0]), high -= vec_from_bf16(rounded.each[1]);
    }
}

static void split_a(const tki_split_rows *strip, int64_t row, int64_t span, int64_t count,
                    const void *values, tk_dtype type, bool measures) {
    const int parts = strip->parts, size = tki_type_size(type);
    const int64_t part_stride = strip->rows * TKI_A_PART_BYTES;
    char *to = tki_span_of_strip(strip, 0, span) + row * TKI_A_PART_BYTES;
    tki_magnitudes *kept = magnitudes_of_row(strip, 0, row);
    lane_magnitudes magnitudes = from_magnitudes(span && measures ? *kept : TKI_NO_MAGNITUDES);
    float padded[TKI_SPAN] = {0};
    for (const char *from = values; count > 0;
         count -= TKI_SPAN, from += TKI_SPAN * size, to += parts * part_stride) {
        const char *whole = count < TKI_SPAN ? memcpy(padded, from, count * size) : from;
        if (type == TK_F32)
            split_span_of_a(TK_F32, parts, whole, to, part_stride, &magnitudes);
        else if (measures || parts > 1)
            split_span_of_a(TK_BF16, parts, whole, to, part_stride, &magnitudes);
        else
            memcpy(to, whole, TKI_A_PART_BYTES);
    }
    if (measures) *kept = to_magnitudes(magnitudes);
}

INLINE void split_ordinary(tk_dtype type, const tki_matrix values, tki_ribbon_span to,
                           lane_magnitudes *magnitudes) {
    NO_UNROLL for (int pair = 0; pair < TKI_SPAN / 2; pair++) {
        UNROLL for (int v = 0; v < RIBBON_VECTORS; v++) {
            vec even = vec_load_as(type, tki_at(values, 2 * pair, v * LANES).data);
            vec odd = vec_load_as(type, tki_at(values, 2 * pair + 1, v * LANES).data);
            if (magnitudes) measure(magnitudes, even), measure(magnitudes, odd);
            UNROLL for (int part = 0; part < TKI_MOST_PARTS; part++) {
                if (!to.parts[part]) break;
                const words pairs = round_to_pairs(even, odd);
                store_words(to.parts[part] + pair * PAIR_ROW_BYTES + v * VECTOR_BYTES, pairs);
                even -= even_values(pairs), odd -= odd_values(pairs);
            }
        }
    }
}

/* Eight bits as a subnormal, which a product ignores; and back. */
INLINE words hide_byte(words bits) { return (bits & 0x7f) << 16 | (bits & 0x80) << 24; }
INLINE words hidden_byte(vec part) { return ((words)part >> 16 & 0x7f) | (words)part >> 31 << 7; }

INLINE vec_mask is_below_ordinary(vec x) { return (ints)vec_abs(x) < LEAST_ORDINARY; }

/* A tiny value keeps its top half in the first part, and hides the rest in the other two. */
INLINE void split_any(vec x, bool is_one_part, words parts[TKI_MOST_PARTS]) {
    const words bits = (words)x, top = bits & 0xffff0000u, none = {0};
    const ints magnitude = (ints)vec_abs(x), is_tiny = is_below_ordinary(x);
    const ints is_cut = (magnitude >= END_OF_ORDINARY) | (is_one_part ? (ints)none : is_tiny);
    parts[0] = select_words(is_cut, top, round_off_bits(bits, 16) << 16);
    parts[0] |= (words)(magnitude > 0x7f800000) & 0x400000;
    const vec rest = vec_select(magnitude < 0x7f800000, x - (vec)parts[0], ZERO);
    const words second = round_off_bits((words)rest, 16) << 16;
    parts[1] = select_words(is_tiny, hide_byte(bits >> 8), second);
    parts[2] = select_words(is_tiny, hide_byte(bits), (words)(rest - (vec)second));
}

NOINLINE void split_with_care(const tki_matrix *values, tki_ribbon_span to) {
    for (int at = 0; at < TKI_B_PART_BYTES; at += VECTOR_BYTES) {
        const tki_matrix from = tki_at(*values, at / PAIR_ROW_BYTES * 2, at % PAIR_ROW_BYTES / 4);
        words even[TKI_MOST_PARTS], odd[TKI_MOST_PARTS];
        split_any(vec_load_as(from.type, from.data), !to.parts[1], even);
        split_any(vec_load_as(from.type, from.data + from.row_stride), !to.parts[1], odd);
        for (int part = 0; part < TKI_MOST_PARTS && to.parts[part]; part++)
            store_words(to.parts[part] + at, even[part] >> 16 | (words)odd_values(odd[part]));
    }
}

static void split_b(const tki_matrix *values, tki_ribbon_span to, tki_magnitudes *magnitudes) {
    if (!magnitudes && values->type == TK_F32) {
        split_ordinary(TK_F32, *values, to, NULL);
        return;
    }
    lane_magnitudes lanes = from_magnitudes(TKI_NO_MAGNITUDES);
    if (values->type == TK_F32) split_ordinary(TK_F32, *values, to, &lanes);
    if (values->type == TK_F16) split_ordinary(TK_F16, *values, to, &lanes);
    if (values->type == TK_BF16) split_ordinary(TK_BF16, *values, to, &lanes);
    const tki_magnitudes found = to_magnitudes(lanes);
    if (found.least < LEAST_ORDINARY - 1 || found.largest >= END_OF_ORDINARY)
        split_with_care(values, to);
    if (!magnitudes) return;
    magnitudes->least = (uint32_t)tki_min(magnitudes->least, found.least);
    magnitudes->largest = (uint32_t)tki_max(magnitudes->largest, found.largest);
}

INLINE vec value_in(const char *part, int64_t at, bool is_odd) {
    if (!part) return ZERO;
    return is_odd ? odd_values(load_words(part + at)) : even_values(load_words(part + at));
}

INLINE vec joined(tki_ribbon_span from, int64_t at, bool is_odd) {
    const vec first = value_in(from.parts[0], at, is_odd);
    if (!from.parts[1]) return first;
    const vec second = value_in(from.parts[1], at, is_odd);
    const vec third = value_in(from.parts[2], at, is_odd);
    const words tiny = (words)first | hidden_byte(second) << 8 | hidden_byte(third);
    return vec_select(is_below_ordinary(first), (vec)tiny, first + (second + third));
}

static void join_b(tki_ribbon_span from, int vector, int64_t depth, tki_rows out) {
    for (int64_t row = 0, at = vector * VECTOR_BYTES; row < depth; row += 2, at += PAIR_ROW_BYTES) {
        vec_store(row_of(out, row), joined(from, at, false));
        if (row + 1 < depth) vec_store(row_of(out, row + 1), joined(from, at, true));
    }
}
