/* Rounds rows of a to 8 bits. */
#pragma once

#include "../../simd/dot4.h"
#include "../../simd/transpose.h"
#include "../formats/unit.h"
#include "contract.h"

/* Whether a span holds the magnitudes of its codes. A second one then holds what to xor the weights
 * with, which makes them signed, and complements them where the code is negative. That is cheaper
 * than negating, and |a| * ~w = a * w - |a|, so the sums start at the total of those |a|. */
INLINE bool flips_weights(decoder f) { return DOT4_TAKES_MAGNITUDES && f.bits == 8; }

INLINE int slots_of(decoder f) { return 1 + flips_weights(f); }

/* A group's sums start at this times the total that store_codes gives, to undo the codes' offset.
 * Some dot products take signed 8-bit codes instead. */
INLINE int start_factor(decoder f) {
    return flips_weights(f) ? -1 : f.bits == 8 && !DOT4_IS_UNSIGNED ? 0 : -f.offset;
}

/* What a format wants of a span. */
typedef struct {
    bool flips_weights, is_halved, has_mins;
    int start_factor;
} span_kind;

INLINE span_kind span_kind_of(decoder f) {
    return (span_kind){flips_weights(f), f.group < TKI_SPAN || f.mins == 2, f.mins,
                       start_factor(f)};
}

enum { SPAN_VECTORS = TKI_SPAN / LANES };

INLINE vec largest_in_span(const real *x) {
    UNROLL for (int v = 0; v < SPAN_VECTORS; v++) prefetch_stream(x, v);
    vec largest = vec_abs(vec_load(x));
    UNROLL for (int v = 1; v < SPAN_VECTORS; v++) largest =
        vec_at_least(largest, vec_abs(vec_load(x + v * LANES)));
    return largest;
}

/* Stores the codes, and gives each part's as a vector still to be summed. */
INLINE void store_codes(span_kind kind, const real *x, real divisor, tki_span *span, vec sums[2]) {
    const real rounder = 0x1.8p23f;
    sums[0] = sums[1] = ZERO;
    UNROLL for (int v = 0; v < SPAN_VECTORS; v++) {
        vec code = vec_at_least(vec_load(x + v * LANES) / divisor, vec_splat(-127));
        code = vec_at_most(code, vec_splat(127)) + rounder;
        const vec whole = code - rounder;
        if (kind.flips_weights) {
            store_low_bytes(span[1].codes + v * LANES, (words)(whole < 0) ^ 128);
            code = vec_abs(whole) + rounder;
        }
        store_low_bytes(span->codes + v * LANES, (words)code);
        sums[kind.is_halved ? 2 * v / SPAN_VECTORS : 0] +=
            kind.flips_weights ? vec_at_most(whole, ZERO) : whole;
    }
}

/* Up to LANES spans, each with a lane for its scale and sums. The last one's values are `last`. */
INLINE void round_spans(span_kind kind, int count, const real *x, const real *last, tki_span *spans,
                        int64_t stride) {
    vec firsts[LANES], seconds[LANES];
    NO_UNROLL for (int i = 0; i < LANES; i++) {
        firsts[i] = i < count ? largest_in_span(i == count - 1 ? last : x + i * TKI_SPAN) : ZERO;
        seconds[i] = ZERO;
    }
    const vec scales = reduce_each(firsts, true) / 127;
    const vec divisors = vec_select(scales == 0, vec_splat(1), scales);
    NO_UNROLL for (int i = 0; i < count; i++) {
        vec sums[2];
        store_codes(kind, i == count - 1 ? last : x + i * TKI_SPAN, divisors[i], spans + i * stride,
                    sums);
        firsts[i] = sums[0], seconds[i] = sums[1];
    }
    const vec first = reduce_each(firsts, false);
    const vec second = kind.is_halved ? reduce_each(seconds, false) : ZERO;
    /* Infinity over infinity is NaN, and NaN survives the clamp, so the sums tell of both. */
    const vec_mask finite = first + second == first + second;
    const vec kept = vec_select(finite, scales, first + second);
    const vec rounded_sums[] = {kept * first, kept * second};
    const ints starts[] = {
        kind.start_factor * __builtin_convertvector(vec_select(finite, first, ZERO), ints),
        kind.start_factor * __builtin_convertvector(vec_select(finite, second, ZERO), ints)};
    NO_UNROLL for (int i = 0; i < count; i++, spans += stride) {
        spans->scale = kept[i];
        UNROLL for (int part = 0; part <= kind.is_halved; part++) {
            if (kind.has_mins) spans->sums[part] = rounded_sums[part][i];
            if (!kind.has_mins) spans->starts[part] = starts[part][i];
        }
    }
}

INLINE void round_row_as(span_kind kind, int64_t count, const real *x, tki_span *spans,
                         int64_t stride) {
    real padded[TKI_SPAN];
    for (int64_t at = 0; at < count; at += LANES * TKI_SPAN) {
        const int here = (int)tki_min(LANES, (count - at + TKI_SPAN - 1) / TKI_SPAN);
        const real *last = x + at + (here - 1) * TKI_SPAN;
        const int64_t left = x + count - last;
        if (left < TKI_SPAN) {
            UNROLL for (int i = 0; i < TKI_SPAN; i += LANES)
                vec_store(padded + i, i < left ? vec_load_some(last + i, left - i) : ZERO);
        }
        round_spans(kind, here, x + at, left < TKI_SPAN ? padded : last,
                    spans + at / TKI_SPAN * stride, stride);
    }
}

/* Compiled once for each shape of span, and not for each format. */
NOINLINE void round_row(span_kind kind, int64_t count, const real *x, tki_span *spans,
                        int64_t stride) {
    if (DOT4_TAKES_MAGNITUDES && kind.flips_weights)
        round_row_as((span_kind){true, false, false, kind.start_factor}, count, x, spans, stride);
    else if (kind.is_halved)
        round_row_as((span_kind){false, true, kind.has_mins, kind.start_factor}, count, x, spans,
                     stride);
    else
        round_row_as((span_kind){false, false, kind.has_mins, kind.start_factor}, count, x, spans,
                     stride);
}
