/* Transposes LANES vectors in registers. */
#pragma once

#include "simd.h"

#if LANES == 2
#define EACH_LANE(f, half) f(0, half), f(1, half)
#else
#define FOUR_LANES(f, i, half) f(i, half), f(i + 1, half), f(i + 2, half), f(i + 3, half)
#if LANES == 4
#define EACH_LANE(f, half) FOUR_LANES(f, 0, half)
#elif LANES == 8
#define EACH_LANE(f, half) FOUR_LANES(f, 0, half), FOUR_LANES(f, 4, half)
#else
#define EACH_LANE(f, half)                                                                         \
    FOUR_LANES(f, 0, half), FOUR_LANES(f, 4, half), FOUR_LANES(f, 8, half), FOUR_LANES(f, 12, half)
#endif
#endif

#ifdef __clang__
#define PICK_LANES(a, b, f, half) __builtin_shufflevector(a, b, EACH_LANE(f, half))
#else
#define PICK_LANES(a, b, f, half) __builtin_shuffle(a, b, (vec_mask){EACH_LANE(f, half)})
#endif

/* A piece is 16 bytes. Each pattern is one instruction that needs no register of indices: the even
 * or odd elements of each piece of a and then of b, and the even or odd pieces of a and then b. */
enum { PIECE_LANES = 16 / sizeof(real), PIECES = LANES / PIECE_LANES };
#define WITHIN_PIECES(i, half)                                                                     \
    ((i) / PIECE_LANES * PIECE_LANES + (i) % PIECE_LANES / (PIECE_LANES / 2) * LANES +             \
     (i) % (PIECE_LANES / 2) * 2 + (half))
#define ACROSS_PIECES(i, half) (((i) / PIECE_LANES * 2 + (half)) * PIECE_LANES + (i) % PIECE_LANES)

/* Deals the even parts of two vectors to the first and the odd ones to the second. That swaps the
 * bit `gap` of a vector's number with a bit of the lane's. */
INLINE void deal_lanes(int gap, vec *even, vec *odd) {
    const vec a = *even, b = *odd;
    if (gap < PIECE_LANES) {
        *even = PICK_LANES(a, b, WITHIN_PIECES, 0), *odd = PICK_LANES(a, b, WITHIN_PIECES, 1);
    } else {
        *even = PICK_LANES(a, b, ACROSS_PIECES, 0), *odd = PICK_LANES(a, b, ACROSS_PIECES, 1);
    }
}

INLINE void transpose_vectors(vec x[LANES]) {
    UNROLL for (int round = 0; round < __builtin_ctz(LANES); round++) {
        UNROLL for (int i = 0; i < LANES; i++) {
            if (!(i & 1 << round)) deal_lanes(1 << round, &x[i], &x[i + (1 << round)]);
        }
    }
}

/* Lane i of the result is the sum, or the largest, of the lanes of x[i]. */
INLINE vec reduce_each(vec x[LANES], bool to_largest) {
    UNROLL for (int round = 0; round < __builtin_ctz(LANES); round++) {
        UNROLL for (int i = 0; i < LANES; i += 2 << round) {
            vec even = x[i], odd = x[i + (1 << round)];
            deal_lanes(1 << round, &even, &odd);
            x[i] = to_largest ? vec_at_least(even, odd) : even + odd;
        }
    }
    return x[0];
}
