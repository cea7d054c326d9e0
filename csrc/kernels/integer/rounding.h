/* Rounds rows of a to 8 bits. */
#pragma once

#include "../../simd/dot4.h"
#include "../formats/unit.h"
#include "contract.h"

/* What the dot product takes off for the codes' offset. Some take signed 8-bit codes instead. */
INLINE int offset_in_sums(decoder f) { return f.bits == 8 && !DOT4_IS_UNSIGNED ? 0 : f.offset; }

INLINE void round_span(decoder f, const real *x, tki_span *span) {
    enum { VECTORS = TKI_SPAN / LANES };
    const real rounder = 0x1.8p23f;
    vec largest = ZERO, sums[2] = {ZERO, ZERO};
    UNROLL for (int v = 0; v < VECTORS; v++) {
        largest = vec_at_least(largest, vec_abs(vec_load(x + v * LANES)));
    }
    /* Infinity over infinity is NaN, and NaN survives the clamp, so the sums tell of both. */
    const real scale = vec_largest(largest) / 127;
    const vec divisor = vec_splat(scale == 0 ? 1 : scale);
    UNROLL for (int v = 0; v < VECTORS; v++) {
        vec code = vec_at_least(vec_load(x + v * LANES) / divisor, vec_splat(-127));
        code = vec_at_most(code, vec_splat(127)) + rounder;
        store_low_bytes(span->codes + v * LANES, (words)code);
        sums[v * LANES / f.group] += code - rounder;
    }
    const real first = vec_sum(sums[0]), second = f.group < TKI_SPAN ? vec_sum(sums[1]) : 0;
    if (first + second != first + second) {
        *span = (tki_span){.scale = __builtin_nanf("")};
        return;
    }
    span->scale = scale;
    if (f.min) span->sum = scale * first;
    if (!f.min) span->starts[0] = -offset_in_sums(f) * (int32_t)first;
    span->starts[1] = -offset_in_sums(f) * (int32_t)second;
}

INLINE void round_row(decoder f, int64_t count, const real *x, tki_span *spans, int64_t stride) {
    real padded[TKI_SPAN];
    for (int64_t at = 0; at < count; at += TKI_SPAN, spans += stride) {
        const real *values = x + at;
        if (count - at < TKI_SPAN)
            values = memcpy(memset(padded, 0, sizeof padded), values, (count - at) * sizeof(real));
        round_span(f, values, spans);
    }
}
