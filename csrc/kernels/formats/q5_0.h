/* q5_0: a float16 scale, a word in which bit j is the fifth bit of code j, then q4_0's 16 bytes. In
 * a unit, that word has a code's bit in the code's own byte, at the number of its step. */
#pragma once

#include "fit.h"

static inline words q5_0_codes(columns at, IGNORED int64_t group, int step) {
    const words fifths = load_word(at, 0);
    const words fifth = step < 4 ? fifths << (4 - step) : fifths >> (step - 4);
    return nibbles(load_word(at, 1 + step % 4), step / 4) | (fifth & each_byte(16));
}

static inline vec q5_0_scale(columns at, IGNORED int64_t group) {
    return vec_load_as(TK_F16, half_after(at, 5));
}

#define q5_0_DECODER                                                                               \
    ((decoder){SIZES_OF(q5_0), 32, 5, 16, q5_0_codes, q5_0_scale, NULL, 2, q5_0_rearrange})

/* Swaps the bits in `mask` with those `distance` above them. */
INLINE words swap_bits(words x, uint32_t mask, int distance) {
    const words differ = (x ^ x >> distance) & mask;
    return x ^ differ ^ differ << distance;
}

/* One shuffle sends bit i to 2 i mod 31. Three send 4 step + byte to 8 byte + step, and two more
 * bring it back. */
static inline void q5_0_rearrange(columns at, bool into_unit) {
    words bits = load_word(at, 0);
    for (int turn = 0; turn < (into_unit ? 3 : 2); turn++) {
        bits = swap_bits(swap_bits(bits, 0x0000ff00, 8), 0x00f000f0, 4);
        bits = swap_bits(swap_bits(bits, 0x0c0c0c0c, 2), 0x22222222, 1);
    }
    store_word(at, 0, bits);
}

static inline void q5_0_quantize(const real *x, columns at) {
    const grid g = fit_around_zero(x, 32, 16, 2, true);
    words steps[8], fifths = {0};
    encode(x, 32, &g, steps);
    for (int step = 0; step < 8; step++) fifths |= nibbles(steps[step], 1) << step;
    store_word(at, 0, fifths);
    for (int word = 0; word < 4; word++)
        store_word(at, 1 + word, nibbles(steps[word], 0) | nibbles(steps[word + 4], 0) << 4);
    vec_store_as(TK_F16, half_after(at, 5), g.scale);
}
