/* q2_k: a byte for each 16 weights, whose nibbles are the factors of their scale and their min; 16
 * words of codes, of which four runs share each eight; and a word of two float16s, as q4_k has.
 *
 * A code times its factor fits in 6 bits. The decoder gives that, so a whole span is one group. */
#pragma once

#include "../../simd/look_up.h"
#include "large_block.h"
#include "dense.h"

enum { Q2_K_CODES = 4, Q2_K_UNITS = 20 };

static inline words q2_k_factor(columns at, int64_t span, int half) {
    return byte_of(masked(load_word(at, span >> 1), each_byte(15)), 2 * (span & 1) + half, true);
}

static inline words q2_k_bare_codes(columns at, int64_t group, int step) {
    return dense_codes(at, Q2_K_CODES + 2 * group, 2, step);
}

static inline words q2_k_codes(columns at, int64_t group, int step) {
    return (words)((unsigned_shorts)q2_k_bare_codes(at, group, step) *
                   (unsigned_shorts)q2_k_factor(at, group, step / 4));
}

static inline vec q2_k_scale(columns at, IGNORED int64_t group) {
    return half_in(load_word(at, Q2_K_UNITS), 0);
}

static inline vec q2_k_min(columns at, int64_t part) {
    const words sixteenfold =
        byte_of(masked(load_word(at, part >> 2), each_byte(0xf0)), part & 3, false);
    return half_in(load_word(at, Q2_K_UNITS), 1) / 16 * from_ints(sixteenfold);
}

#define q2_k_DECODER                                                                               \
    ((decoder){SIZES_OF(q2_k), 32, 6, 0, q2_k_codes, q2_k_scale, 2, q2_k_min,                      \
               .rearrange = q2_k_rearrange, .bare_codes = q2_k_bare_codes, .factor = q2_k_factor})

static inline code_place q2_k_place(int run, int step) {
    return (code_place){{{Q2_K_CODES + 8 * (run >> 2) + step, 2 * (run & 3), 2}}};
}

static inline void q2_k_rearrange(columns at, bool into_unit) {
    rearrange_codes(at, Q2_K_CODES, 2, 8, q2_k_place, into_unit);
}

static inline void q2_k_quantize(const real *x, columns at) {
    static const large_format format = {{0, 3, .has_min = true}, 16, 3, 0, 15};
    large_block block;
    fit_large_block(x, &format, &block);
    words factors[4] = {{0}};
    NO_UNROLL for (int group = 0; group < 16; group++) {
        const words byte = scale_factor(&block, group) | min_factor(&block, group) << 4;
        factors[group / 4] |= byte << (8 * (group % 4));
    }
    store_dense(at, Q2_K_CODES, 2, 8, block.steps);
    for (int word = 0; word < 4; word++) store_word(at, word, factors[word]);
    store_word(at, Q2_K_UNITS, units_word(&block));
}
