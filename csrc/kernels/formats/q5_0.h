/* q5_0: a float16 scale, a word in which bit j is the fifth bit of code j, then q4_0's 16 bytes. */
#pragma once

#include "dense.h"
#include "fit.h"

static inline words q5_0_codes(columns at, IGNORED int64_t group, int step) {
    return dense_codes(at, 0, 5, step);
}

static inline vec q5_0_scale(columns at, IGNORED int64_t group) {
    return vec_load_as(TK_F16, half_after(at, 5));
}

#define q5_0_DECODER                                                                               \
    ((decoder){SIZES_OF(q5_0), 32, 5, 16, q5_0_codes, q5_0_scale, .words_at = 2,                   \
               .rearrange = q5_0_rearrange})

/* Swaps the bits in `mask` with those `distance` above them. */
INLINE words swap_bits(words x, uint32_t mask, int distance) {
    const words differ = (x ^ x >> distance) & mask;
    return x ^ differ ^ differ << distance;
}

/* One shuffle sends bit i to 2 i mod 31. Three send 4 step + byte to 8 byte + step, and two more
 * bring it back. */
INLINE void shuffle_fifths(columns at, int word, int turns) {
    words bits = load_word(at, word);
    for (int turn = 0; turn < turns; turn++) {
        bits = swap_bits(swap_bits(bits, 0x0000ff00, 8), 0x00f000f0, 4);
        bits = swap_bits(swap_bits(bits, 0x0c0c0c0c, 2), 0x22222222, 1);
    }
    store_word(at, word, bits);
}

/* Once the fifth bits are shuffled. */
static inline code_place q5_0_place(IGNORED int run, int step) {
    return (code_place){{{1 + step % 4, 4 * (step / 4), 4}, {0, step, 1, .to = 4}}};
}

static inline void q5_0_rearrange(columns at, bool into_unit) {
    if (into_unit) shuffle_fifths(at, 0, 3);
    rearrange_codes(at, 0, 5, 1, q5_0_place, into_unit);
    if (!into_unit) shuffle_fifths(at, 0, 2);
}

static inline void q5_0_quantize(const real *x, columns at) {
    static const code_set codes = {-16, 15};
    small_block block;
    fit_small_block(x, &codes, 3, &block);
    store_dense(at, 0, 5, 1, block.steps);
    vec_store_as(TK_F16, half_after(at, 5), block.grid.scale);
}
