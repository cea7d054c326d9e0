/* iq4_xs: a float16 that scales the groups' scales, which have 6 bits and count from -32; their top
 * pairs of bits, which fill the word; a word of their low nibbles; and iq4_nl's codes for each. */
#pragma once

#include "iq4_nl.h"
#include "large_block.h"

static inline words iq4_xs_codes(columns at, int64_t group, int step) {
    return look_up(IQ4_LEVELS, 128, nibbles(load_word(at, 2 + 4 * group + step % 4), step / 4));
}

static inline vec iq4_xs_scale(columns at, int64_t group) {
    const words low = load_word(at, 1) >> (int)(4 * group) & 15;
    const words high = load_word(at, 0) >> (int)(12 + 2 * group) & 48;
    return half_in(load_word(at, 0), 0) * from_ints((low | high) - 32);
}

#define iq4_xs_DECODER ((decoder){SIZES_OF(iq4_xs), 32, 8, 128, iq4_xs_codes, iq4_xs_scale})

static inline void iq4_xs_quantize(const real *x, columns at) {
    const large_format format = {code_set_of(IQ4_LEVELS), 32, 2, -32, 31};
    large_block block;
    fit_large_block(x, &format, &block);
    words first = as_half(block.scales.unit.scale, 0), second = {0};
    NO_UNROLL for (int group = 0; group < 8; group++) {
        const words factor = scale_factor(&block, group) + 32;
        first |= factor >> 4 << (16 + 2 * group);
        second |= (factor & 15) << (4 * group);
        store_nibbles(at, 2 + 4 * group, block.steps + 8 * group);
    }
    store_word(at, 0, first);
    store_word(at, 1, second);
}
