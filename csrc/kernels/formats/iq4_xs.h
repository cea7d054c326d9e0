/* iq4_xs: a float16 that scales the groups' scales, which have 6 bits and count from -32; their top
 * pairs of bits, which fill the word; a word of their low nibbles; and iq4_nl's codes for each. */
#pragma once

#include "iq4_nl.h"
#include "large_block.h"

static inline words iq4_xs_codes(columns at, int64_t group, int step) {
    return look_up(IQ4_LEVELS, 128, nibbles(load_word(at, 2 + 4 * group + step % 4), step / 4));
}

/* In a unit, a factor is six signed bits side by side. Five lie from the top of the second word
 * down, and two from the top of the first. The last has the bits that are left in both. */
INLINE words iq4_xs_factor(columns at, int64_t group) {
    const words top = group < 5   ? load_word(at, 1) << (int)(6 * group)
                      : group < 7 ? load_word(at, 0) << (int)(6 * (group - 5))
                                  : load_word(at, 1) << 30 | load_word(at, 0) << 12 >> 2;
    return (words)((ints)top >> 26);
}

INLINE void iq4_xs_store_scales(columns at, words half, const words *factors) {
    words first = half | (factors[7] & 15) << 16, second = factors[7] >> 4 & 3;
    UNROLL for (int group = 0; group < 7; group++) * (group < 5 ? &second : &first) |=
        factors[group] << 26 >> (6 * (group % 5));
    store_word(at, 0, first);
    store_word(at, 1, second);
}

static inline vec iq4_xs_scale(columns at, int64_t group) {
    return half_in(load_word(at, 0), 0) * from_ints(iq4_xs_factor(at, group));
}

#define iq4_xs_DECODER                                                                             \
    ((decoder){SIZES_OF(iq4_xs), 32, 8, 128, iq4_xs_codes, iq4_xs_scale,                           \
               .rearrange = iq4_xs_rearrange})

static inline void iq4_xs_rearrange(columns at, bool into_unit) {
    words first = load_word(at, 0), second = load_word(at, 1);
    if (into_unit) {
        words factors[8];
        NO_UNROLL for (int group = 0; group < 8; group++) factors[group] =
            ((second >> (4 * group) & 15) | (first >> (12 + 2 * group) & 48)) - 32;
        iq4_xs_store_scales(at, first & 0xffff, factors);
        return;
    }
    first &= 0xffff, second = (words){0};
    NO_UNROLL for (int group = 0; group < 8; group++) {
        const words factor = iq4_xs_factor(at, group) + 32;
        first |= factor >> 4 << (16 + 2 * group);
        second |= (factor & 15) << (4 * group);
    }
    store_word(at, 0, first);
    store_word(at, 1, second);
}

static inline void iq4_xs_quantize(const real *x, columns at) {
    const large_format format = {code_set_of(IQ4_LEVELS), 32, 2, -32, 31};
    large_block block;
    fit_large_block(x, &format, &block);
    words factors[8];
    NO_UNROLL for (int group = 0; group < 8; group++) {
        factors[group] = scale_factor(&block, group);
        store_nibbles(at, 2 + 4 * group, block.steps + 8 * group);
    }
    iq4_xs_store_scales(at, as_half(block.scales.unit.scale, 0), factors);
}
