/* q2_k: a byte for each 16 weights, whose nibbles are the factors of their scale and their min; 16
 * words of codes, in the order of q6_k's pairs; and a word of two float16s, as q4_k has.
 *
 * A code times its factor fits in 6 bits. The decoder gives that, so a whole span is one group. */
#pragma once

#include "../../simd/dot4.h"
#include "large_block.h"
#include "rearrange.h"

enum { Q2_K_PAIRS = 4, Q2_K_UNITS = 20 };

/* The byte of the first or the second `part` of a span, at the bottom of a lane. */
INLINE words q2_k_factors(columns at, int64_t span, int part) {
    return load_word(at, span >> 1) >> (int)(16 * (span & 1)) >> (8 * part);
}

static inline words q2_k_codes(columns at, int64_t group, int step) {
    const words factor = q2_k_factors(at, group, step / 4) & 15;
    const words pairs = load_word(at, Q2_K_PAIRS + pairs_word(group, step / 4));
    const words codes = pairs >> (2 * (step % 4)) & each_byte(3);
    return (words)((unsigned_shorts)codes * (unsigned_shorts)(factor | factor << 16));
}

static inline vec q2_k_scale(columns at, IGNORED int64_t group) {
    return half_in(load_word(at, Q2_K_UNITS), 0);
}

static inline vec q2_k_min(columns at, int64_t part) {
    const words factor = q2_k_factors(at, part >> 1, (int)(part & 1)) >> 4 & 15;
    return half_in(load_word(at, Q2_K_UNITS), 1) * from_ints(factor);
}

#define q2_k_DECODER                                                                               \
    ((decoder){SIZES_OF(q2_k), 32, 6, 0, q2_k_codes, q2_k_scale, 2, q2_k_min,                      \
               .rearrange = q2_k_rearrange})

static inline void q2_k_rearrange(columns at, IGNORED bool into_unit) {
    separate_pairs(at, Q2_K_PAIRS);
}

static inline void q2_k_quantize(const real *x, columns at) {
    static const large_format format = {{0, 3, .has_min = true}, 16, 3, 0, 15};
    large_block block;
    fit_large_block(x, &format, &block);
    words factors[4] = {{0}};
    NO_UNROLL for (int group = 0; group < 16; group++) {
        const words byte = scale_factor(&block, group) | min_factor(&block, group) << 4;
        factors[group / 4] |= byte << (8 * (group % 4));
        store_word(at, Q2_K_PAIRS + pairs_word(group / 2, group % 2),
                   gathered_bits(block.steps + 4 * group, 4, 0));
    }
    for (int word = 0; word < 4; word++) store_word(at, word, factors[word]);
    store_word(at, Q2_K_UNITS, units_word(&block));
}
