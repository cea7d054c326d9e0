/* The vectors of the target that is being compiled.
 *
 * The target's file defines REAL_BITS, 32 or 64, and SIMD_HEADER, its instruction set's header in
 * this folder. */
#pragma once

#include "../common.h"

#include SIMD_HEADER

#include "typed.h"

#define IGNORED __attribute__((unused))

#define ZERO ((vec){0})

/* A formula is one long chain of dependent steps, so several run side by side. */
enum { CHAINS = 4 };

/* Two FMA units with a latency of 4 need this many independent sums. */
enum { BUSY_SUMS = 8 };

#ifndef SIMD_ACCUMULATES
INLINE vec vec_accumulate(vec sum, vec a, vec b) { return vec_fma(a, b, sum); }
#endif

#ifndef SIMD_ACCUMULATES_BY_LANE
INLINE vec vec_accumulate_scaled(vec sum, real a, vec b) {
    return vec_accumulate(sum, vec_splat(a), b);
}
#endif
