/* What every kernel starts from: the vectors of the target that is being compiled.
 *
 * The target's file defines TARGET, the prefix of its public names; REAL_BITS, 32 or 64; and
 * SIMD_HEADER, its instruction set's header in this folder. */
#pragma once

#include "../kernels/matrix.h"

#include SIMD_HEADER

#include "typed.h"

#define JOINED(prefix, name) prefix##_##name
#define PREFIXED(prefix, name) JOINED(prefix, name)
#define TARGET_NAME(name) PREFIXED(TARGET, name)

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

INLINE real *row_of(tki_rows matrix, int64_t row) {
    return (real *)matrix.data + row * matrix.stride;
}
