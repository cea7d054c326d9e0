/* AVX-512 F, DQ, BW and VL: 32 registers of 64 bytes. It copies with the avx2 kernel. */
#if TKI_EMULATED_AVX512
#include "avx512_emulation.h"
#else
#include "x86_intrinsics.h"
#ifdef __clang__
#pragma clang attribute push(                                                                      \
    __attribute__((target("avx512f,avx512dq,avx512bw,avx512vl,avx2,fma,f16c"))),                   \
    apply_to = function)
#else
#pragma GCC target("avx512f,avx512dq,avx512bw,avx512vl,avx2,fma,f16c")
#endif
#endif

#define VECTOR_BYTES 64
#include "vector.h"
#include "x86.h"

/* Unrolled loops of emulated vectors take many minutes to compile. */
#if TKI_EMULATED_AVX512
#undef UNROLL
#define UNROLL
#endif

enum { TILE_ROWS = 6, TILE_VECTORS = 4 };

INLINE vec vec_fma(vec a, vec b, vec c) { return TYPED(_mm512_fmadd)(a, b, c); }
INLINE vec vec_at_least(vec x, vec low) { return TYPED(_mm512_max)(low, x); }
INLINE vec vec_at_most(vec x, vec high) { return TYPED(_mm512_min)(high, x); }

INLINE vec vec_floor(vec x) {
    return TYPED(_mm512_roundscale)(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
}

INLINE vec vec_load_first(const real *p, int count) {
    return TYPED(_mm512_maskz_loadu)((1u << count) - 1, p);
}

INLINE void vec_store_first(real *p, vec x, int count) {
    TYPED(_mm512_mask_storeu)(p, (1u << count) - 1, x);
}

#define SIMD_HAS_LANE_BITS
INLINE unsigned lane_bits(vec_mask where) {
    return BY_PRECISION(_mm512_movepi32_mask((__m512i)where), _mm512_movepi64_mask((__m512i)where));
}

#define SIMD_CONVERTS_HALVES (REAL_BITS == 32)
#if REAL_BITS == 32
INLINE __m256 low_half(vec x) { return _mm512_castps512_ps256(x); }
INLINE __m256 high_half(vec x) { return _mm512_extractf32x8_ps(x, 1); }

INLINE vec vec_from_f16(halves x) { return _mm512_cvtph_ps((__m256i)x); }
INLINE halves vec_to_f16(vec x) { return (halves)_mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT); }
INLINE vec vec_from_bf16(halves x) { return (vec)((words)_mm512_cvtepu16_epi32((__m256i)x) << 16); }
#else
INLINE __m256d low_half(vec x) { return _mm512_castpd512_pd256(x); }
INLINE __m256d high_half(vec x) { return _mm512_extractf64x4_pd(x, 1); }
#endif

INLINE real vec_sum(vec x) { return sum_of_256_bits(low_half(x) + high_half(x)); }

INLINE real vec_largest(vec x) {
    return largest_of_256_bits(TYPED(_mm256_max)(low_half(x), high_half(x)));
}
