/* Adds scaled rows into, or out of, slots that are picked by index. */
#pragma once

#include "gather.h"

/* Slots lie end to end, and a partial vector's store would stall the load of its neighbour. So the
 * channels past the last whole vector go in smaller whole pieces. */
typedef real piece4 __attribute__((vector_size(4 * sizeof(real)), aligned(sizeof(real))));

/* Each edge has several terms, so the CPU by itself looks only a few rows of x ahead. */
enum { TERMS_AHEAD = 96 };

INLINE real scale_of(const tki_slot_sums s, int64_t source) {
    return s.source_scales ? ((const real *)s.source_scales)[source] : 1;
}

/* `vectors` vectors of every term, from `channel` on. An edge's terms share their row of x. */
INLINE void add_vectors(const tki_slot_sums s, tk_dtype type, int64_t channel, int vectors) {
    const tki_slot_terms t = s.terms;
    real *out = (real *)s.out.data + channel;
    for (int64_t term = 0; term < t.count;) {
        const int32_t source = t.sources[term];
        const real *later = row_of(s.x, t.sources[tki_min(term + TERMS_AHEAD, t.count - 1)]);
        const real scale = scale_of(s, source);
        vec x[4];
        UNROLL for (int v = 0; v < vectors; v++) {
            prefetch(later + channel, v * VECTOR_BYTES);
            x[v] = scale * vec_load(row_of(s.x, source) + channel + v * LANES);
        }
        do {
            real *to = out + (t.slots[term] - s.first_slot) * s.channels;
            const vec coefficient = vec_splat(real_at(type, t.coefficients, term));
            UNROLL for (int v = 0; v < vectors; v++) {
                vec_store(to + v * LANES, vec_fma(coefficient, x[v], vec_load(to + v * LANES)));
            }
        } while (++term < t.count && t.sources[term] == source);
    }
}

/* The same for `count` channels, fewer than a vector's. */
INLINE void add_pieces(const tki_slot_sums s, tk_dtype type, int64_t channel, int count) {
    const tki_slot_terms t = s.terms;
    for (int64_t term = 0; term < t.count; term++) {
        const real *from = row_of(s.x, t.sources[term]) + channel;
        real *to = (real *)s.out.data + channel + (t.slots[term] - s.first_slot) * s.channels;
        const real scale = real_at(type, t.coefficients, term) * scale_of(s, t.sources[term]);
        UNROLL for (int at = 0; at < count / 4 * 4; at += 4) {
            *(piece4 *)(to + at) += scale * *(const piece4 *)(from + at);
        }
        UNROLL for (int at = 0; at < count % 4; at++) to[at] += scale * from[at];
    }
}

INLINE void add_all_channels(const tki_slot_sums s, tk_dtype type) {
    int64_t at = 0;
    for (; s.channels - at >= 4 * LANES; at += 4 * LANES) add_vectors(s, type, at, 4);
    if (s.channels - at >= 2 * LANES) add_vectors(s, type, at, 2), at += 2 * LANES;
    if (s.channels - at >= LANES) add_vectors(s, type, at, 1), at += LANES;
    if (LANES > 8 && s.channels - at >= 8) add_pieces(s, type, at, 8), at += 8;
    if (LANES > 4 && s.channels - at >= 4) add_pieces(s, type, at, 4), at += 4;
    if (LANES > 2 && s.channels - at == 3) add_pieces(s, type, at, 3);
    if (LANES > 2 && s.channels - at == 2) add_pieces(s, type, at, 2);
    if (s.channels - at == 1) add_pieces(s, type, at, 1);
}

static void add_to_slots(const tki_slot_sums *s) {
    if (s->terms.coefficient_type == TK_F32)
        add_all_channels(*s, TK_F32);
    else
        add_all_channels(*s, TK_F64);
}

/* `count` channels. An owner's sum stays in a register while its terms last. A single channel is a
 * scalar, since a vector's load would drag in a second cache line. */
INLINE void take_channels(const tki_slot_sums s, tk_dtype type, int64_t channel, int64_t count,
                          bool is_single) {
    const tki_slot_terms t = s.terms;
    for (int64_t term = 0; term < t.count;) {
        const uint32_t owner = (t.slots[term] - s.first_slot) / s.num_weights;
        const uint32_t first_slot = s.first_slot + owner * s.num_weights;
        real *out = row_of(s.out, owner) + channel, single = *out;
        vec total = is_single ? ZERO : vec_load(out);
        for (; term < t.count && t.slots[term] - first_slot < s.num_weights; term++) {
            const real *from =
                row_of(s.x, t.sources[term]) + (t.slots[term] - first_slot) * s.channels + channel;
            const real scale = real_at(type, t.coefficients, term) * scale_of(s, t.sources[term]);
            if (is_single)
                single += scale * *from;
            else
                total = vec_fma(vec_splat(scale), vec_load_some(from, count), total);
        }
        if (is_single)
            *out = single;
        else
            vec_store(out, total);
    }
}

static void add_from_slots(const tki_slot_sums *s) {
    const tk_dtype type = s->terms.coefficient_type;
    if (s->channels == 1 && type == REAL_TYPE)
        take_channels(*s, REAL_TYPE, 0, 1, true);
    else
        for (int64_t at = 0; at < s->channels; at += LANES)
            take_channels(*s, type, at, s->channels - at, false);
}
