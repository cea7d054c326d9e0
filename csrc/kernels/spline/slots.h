/* Adds scaled rows into slots that are picked by index. */
#pragma once

#include "gather.h"

/* Slots lie end to end, and a partial vector's store would stall the load of its neighbour. So the
 * channels past the last whole vector go in smaller whole pieces. */
typedef real piece4 __attribute__((vector_size(4 * sizeof(real)), aligned(sizeof(real))));

/* `count` channels of every term, from `channel` on. */
INLINE void add_channels(const tki_slot_sums s, bool is_plain, int64_t channel, int count) {
    const tki_slot_terms t = s.terms;
    const real *x = (const real *)s.x.data + channel;
    real *out = (real *)s.out + channel;
    for (int64_t term = 0; term < t.count; term++) {
        const int64_t source = t.sources[term];
        const real *from = x + source * s.x.stride;
        real *to = out + (t.slots[term] - s.first_slot) * s.channels;
        real scale = real_at(is_plain ? REAL_TYPE : t.coefficient_type, t.coefficients, term);
        if (!is_plain && s.source_scales) scale *= ((const real *)s.source_scales)[source];
        if (count >= LANES) {
            UNROLL for (int at = 0; at < count; at += LANES) {
                vec_store(to + at,
                          vec_fma(vec_splat(scale), vec_load(from + at), vec_load(to + at)));
            }
        } else if (count >= 4) {
            UNROLL for (int at = 0; at < count; at += 4) {
                *(piece4 *)(to + at) += scale * *(const piece4 *)(from + at);
            }
        } else {
            UNROLL for (int at = 0; at < count; at++) to[at] += scale * from[at];
        }
    }
}

INLINE void add_all_channels(const tki_slot_sums s, bool is_plain) {
    int64_t at = 0;
    for (; s.channels - at >= 4 * LANES; at += 4 * LANES) add_channels(s, is_plain, at, 4 * LANES);
    if (s.channels - at >= 2 * LANES) add_channels(s, is_plain, at, 2 * LANES), at += 2 * LANES;
    if (s.channels - at >= LANES) add_channels(s, is_plain, at, LANES), at += LANES;
    if (LANES > 8 && s.channels - at >= 8) add_channels(s, is_plain, at, 8), at += 8;
    if (LANES > 4 && s.channels - at >= 4) add_channels(s, is_plain, at, 4), at += 4;
    if (LANES > 2 && s.channels - at == 3) add_channels(s, is_plain, at, 3);
    if (LANES > 2 && s.channels - at == 2) add_channels(s, is_plain, at, 2);
    if (s.channels - at == 1) add_channels(s, is_plain, at, 1);
}

static void add_to_slots(const tki_slot_sums *s) {
    if (s->terms.coefficient_type == REAL_TYPE && !s->source_scales)
        add_all_channels(*s, true);
    else
        add_all_channels(*s, false);
}
