/* q4_k: a word of two float16s, which scale the groups' scales and mins; three words of those, at 6
 * bits each; and 32 words of nibbles, of which two groups share each eight.
 *
 * Groups 0 to 3 have their scale in the low 6 bits of a byte of word 1, and their min in word 2.
 * The top 2 bits there are the top bits for groups 4 to 7, whose low bits are nibbles of word 3. */
#pragma once

#include "large_block.h"
#include "../../simd/look_up.h"
#include "dense.h"

static inline words q4_k_codes(columns at, int64_t group, int step) {
    return dense_codes(at, 4 + 4 * group, 4, step);
}

/* `which` is 0 for the scale, and 1 for the min. */
INLINE vec q4_k_factor(columns at, int64_t group, int which) {
    const words first = load_word(at, 1 + which);
    const words bytes = group < 4 ? masked(first, each_byte(63))
                                  : masked(load_word(at, 3) >> (4 * which), each_byte(15)) |
                                        masked(first >> 2, each_byte(0x30));
    return half_in(load_word(at, 0), which) * from_ints(byte_of(bytes, group & 3, false));
}

static inline vec q4_k_scale(columns at, int64_t group) { return q4_k_factor(at, group, 0); }
static inline vec q4_k_min(columns at, int64_t group) { return q4_k_factor(at, group, 1); }

#define q4_k_DECODER                                                                               \
    ((decoder){SIZES_OF(q4_k), 32, 4, 0, q4_k_codes, q4_k_scale, 1, q4_k_min,                      \
               .rearrange = q4_k_rearrange})

static inline code_place q4_k_place(int run, int step) {
    return (code_place){{{4 + 8 * (run >> 1) + step, 4 * (run & 1), 4}}};
}

static inline void q4_k_rearrange(columns at, bool into_unit) {
    rearrange_codes(at, 4, 4, 8, q4_k_place, into_unit);
}

NOINLINE void q4_k_store_scales(columns at, const large_block *block) {
    words packed[4] = {units_word(block)};
    NO_UNROLL for (int group = 0; group < 8; group++) for (int which = 0; which < 2; which++) {
        const words factor = which ? min_factor(block, group) : scale_factor(block, group);
        const words bits = factor << (8 * (group % 4));
        packed[1 + which] |= group < 4 ? bits : (bits & each_byte(0x30)) << 2;
        if (group >= 4) packed[3] |= nibbles(bits, 0) << (4 * which);
    }
    for (int word = 0; word < 4; word++) store_word(at, word, packed[word]);
}

static inline void q4_k_quantize(const real *x, columns at) {
    static const large_format format = {{0, 15, .has_min = true}, 32, 4, 0, 63};
    large_block block;
    fit_large_block(x, &format, &block);
    q4_k_store_scales(at, &block);
    store_dense(at, 4, 4, 8, block.steps);
}
