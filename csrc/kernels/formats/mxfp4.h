/* mxfp4: a byte e, then q4_0's 16 bytes, whose nibbles are floats of 4 bits. Doubled, those are the
 * integers here, and their scale is 2 to the power of e - 128. */
#pragma once

#include "../../simd/look_up.h"
#include "q4_0.h"

static const int8_t MXFP4_LEVELS[16] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

static inline words mxfp4_codes(columns at, int64_t group, int step) {
    return look_up(MXFP4_LEVELS, 12, q4_0_codes(at, group, step));
}

INLINE char *mxfp4_exponents(columns at) { return at.unit + 4 * WORD_ROW + at.vector * LANES; }

/* The two lowest are subnormal. */
INLINE vec mxfp4_power(words e) {
    return (vec)select_words((ints)e < 2, (e + 1) << 21, (e - 1) << 23);
}

static inline vec mxfp4_scale(columns at, IGNORED int64_t group) {
    return mxfp4_power(load_low_bytes(mxfp4_exponents(at)));
}

#define mxfp4_DECODER                                                                              \
    ((decoder){SIZES_OF(mxfp4), 32, 5, 12, mxfp4_codes, mxfp4_scale, .words_at = 1,                \
               .has_wide_scales = true})

static inline void mxfp4_quantize(const real *x, columns at) {
    static const int8_t ascending[16] = {-12, -8, -6, -4, -3, -2, -1, 0, 0, 1, 2, 3, 4, 6, 8, 12};
    const code_set codes = code_set_of(ascending);
    const sample given = {x, 32, &codes};
    value_range range;
    find_range(given, &range);
    /* Squares would leave float32's range, so the largest value is first brought to [16, 32). */
    const vec biased = from_ints((words)vec_abs(range.extreme) >> 23);
    const words lowest = to_ints(vec_at_least(biased - 3, ZERO));
    real scaled[32 * PANEL_COLUMNS];
    NO_UNROLL for (int row = 0; row < 32; row++)
        vec_store(scaled + row * PANEL_COLUMNS, value_at(given, row) / mxfp4_power(lowest));
    const sample s = {scaled, 32, &codes};
    fit best = no_fit();
    words e = lowest, steps[8];
    NO_UNROLL for (int more = 0; more < 3; more++) e = select_words(
        keep_better(s, (grid){vec_splat((real)(1 << more)), ZERO}, &best), lowest + more, e);
    encode(s, &best.grid, steps);
    NO_UNROLL for (int step = 0; step < 8; step++) {
        /* From a place among the ascending levels to a sign and a size. */
        const words is_negative = ~steps[step] >> 3 & each_byte(1);
        steps[step] ^= each_byte(8) | is_negative * 7;
    }
    store_nibbles(at, 0, steps);
    store_low_bytes((int8_t *)mxfp4_exponents(at), e);
}
