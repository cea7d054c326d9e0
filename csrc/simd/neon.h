/* NEON on arm64: 32 registers of 16 bytes. It copies with the portable kernel, whose shuffles
 * compile to its zip and uzp. */
#include <arm_neon.h>

#define VECTOR_BYTES 16
#include "vector.h"
#include "bytes16.h"

/* 24 sums and 3 vectors of b leave 5 registers for values of a, which the FMA takes by lane. */
enum { TILE_ROWS = 8, TILE_VECTORS = 3 };

#define SIMD_END
#define SIMD_CONVERTS_HALVES (REAL_BITS == 32)

#if REAL_BITS == 32
#define TYPED(name) name##_f32
typedef float32x4_t native;
INLINE vec vec_from_f16(halves x) { return (vec)vcvt_f32_f16((float16x4_t)x); }
INLINE halves vec_to_f16(vec x) { return (halves)vcvt_f16_f32((native)x); }
INLINE vec vec_from_bf16(halves x) { return (vec)vshll_n_u16((uint16x4_t)x, 16); }
#else
#define TYPED(name) name##_f64
typedef float64x2_t native;
#endif

INLINE vec vec_fma(vec a, vec b, vec c) {
    return (vec)TYPED(vfmaq)((native)c, (native)a, (native)b);
}

/* By lane, so `a` needs no broadcast. Volatile, or GCC loads a whole step early, and spills sums.
 */
#define SIMD_ACCUMULATES_BY_LANE
INLINE vec vec_accumulate_scaled(vec sum, real a, vec b) {
#if REAL_BITS == 32
    __asm__ volatile("fmla %0.4s, %1.4s, %2.s[0]" : "+w"(sum) : "w"(b), "w"(a));
#else
    __asm__ volatile("fmla %0.2d, %1.2d, %2.d[0]" : "+w"(sum) : "w"(b), "w"(a));
#endif
    return sum;
}

INLINE vec vec_at_least(vec x, vec low) { return (vec)TYPED(vmaxq)((native)x, (native)low); }
INLINE vec vec_at_most(vec x, vec high) { return (vec)TYPED(vminq)((native)x, (native)high); }
INLINE vec vec_floor(vec x) { return (vec)TYPED(vrndmq)((native)x); }
