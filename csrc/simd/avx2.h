/* AVX2 with FMA and F16C: 16 registers of 32 bytes. */
#include "x86_intrinsics.h"

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,fma,f16c"))), apply_to = function)
#else
#pragma GCC target("avx2,fma,f16c")
#endif

#define VECTOR_BYTES 32
#include "vector.h"
#include "x86.h"

enum { TILE_ROWS = 6, TILE_VECTORS = 2 };

INLINE vec vec_fma(vec a, vec b, vec c) { return TYPED(_mm256_fmadd)(a, b, c); }
INLINE vec vec_at_least(vec x, vec low) { return TYPED(_mm256_max)(low, x); }
INLINE vec vec_at_most(vec x, vec high) { return TYPED(_mm256_min)(high, x); }
INLINE vec vec_floor(vec x) { return TYPED(_mm256_floor)(x); }
INLINE real vec_sum(vec x) { return sum_of_256_bits(x); }
INLINE real vec_largest(vec x) { return largest_of_256_bits(x); }

INLINE vec vec_load_first(const real *p, int count) {
    return TYPED(_mm256_maskload)(p, (__m256i)first_lanes(count));
}

/* In pieces of 16, 8 and 4 bytes, because a masked store is microcoded on AMD. */
INLINE void vec_store_first(real *p, vec x, int count) {
    char *to = (char *)p;
    size_t size = count * sizeof(real);
    __m128i rest = _mm256_castsi256_si128((__m256i)x);
    if (size & 16) {
        memcpy(to, &rest, 16);
        rest = _mm256_extracti128_si256((__m256i)x, 1);
    }
    if (size & 8) {
        memcpy(to + (size & 16), &rest, 8);
        rest = _mm_unpackhi_epi64(rest, rest);
    }
    if (size & 4) memcpy(to + (size & 24), &rest, 4);
}

#define SIMD_HAS_LANE_BITS
INLINE unsigned lane_bits(vec_mask where) { return (unsigned)TYPED(_mm256_movemask)((vec)where); }

#define SIMD_CONVERTS_HALVES (REAL_BITS == 32)
#if SIMD_CONVERTS_HALVES
INLINE vec vec_from_f16(halves x) { return _mm256_cvtph_ps((__m128i)x); }
INLINE halves vec_to_f16(vec x) { return (halves)_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT); }
INLINE vec vec_from_bf16(halves x) { return (vec)((words)_mm256_cvtepu16_epi32((__m128i)x) << 16); }
#endif

typedef __m256i bytes;

INLINE bytes bytes_load_lanes(const char *p, int64_t lane_stride) {
    __m256i low = _mm256_castsi128_si256(_mm_loadu_si128((const void *)p));
    return _mm256_inserti128_si256(low, _mm_loadu_si128((const void *)(p + lane_stride)), 1);
}

INLINE void bytes_store_lanes(char *p, int64_t lane_stride, bytes x) {
    _mm_storeu_si128((void *)p, _mm256_castsi256_si128(x));
    _mm_storeu_si128((void *)(p + lane_stride), _mm256_extracti128_si256(x, 1));
}

INLINE void bytes_zip(int size, bytes a, bytes b, bytes *low, bytes *high) {
    switch (size) {
    case 1: *low = _mm256_unpacklo_epi8(a, b), *high = _mm256_unpackhi_epi8(a, b); break;
    case 2: *low = _mm256_unpacklo_epi16(a, b), *high = _mm256_unpackhi_epi16(a, b); break;
    case 4: *low = _mm256_unpacklo_epi32(a, b), *high = _mm256_unpackhi_epi32(a, b); break;
    default: *low = _mm256_unpacklo_epi64(a, b), *high = _mm256_unpackhi_epi64(a, b);
    }
}

INLINE void bytes_unzip(int size, bytes a, bytes b, bytes *even, bytes *odd) {
    if (size == 4) {
        *even = (bytes)_mm256_shuffle_ps((__m256)a, (__m256)b, 0x88);
        *odd = (bytes)_mm256_shuffle_ps((__m256)a, (__m256)b, 0xdd);
        return;
    }
    if (size < 4) {
        bytes evens_first = _mm256_broadcastsi128_si256(
            size == 1 ? _mm_setr_epi8(0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15)
                      : _mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15));
        a = _mm256_shuffle_epi8(a, evens_first);
        b = _mm256_shuffle_epi8(b, evens_first);
    }
    bytes_zip(8, a, b, even, odd);
}
