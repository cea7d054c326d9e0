/* The integer dot product: each lane gains the four products of its bytes of weights and of `a`.
 *
 * Weights are unsigned codes of `bits` bits, and `a` is in [-127, 127]. A run of dot4_run(bits)
 * steps goes between dot4_begin and dot4_end, and is exact. Unless DOT4_IS_UNSIGNED, 8-bit codes
 * count as 128 less, but with DOT4_TAKES_MAGNITUDES they are signed and `a` must not be negative.
 * The target's file sets HAS_DOT4 to 1 to use the CPU's own instruction. */
#pragma once

#include "simd.h"

#define USES_X86 (TKI_X86 && VECTOR_BYTES > 16 && !(TKI_EMULATED_AVX512 && VECTOR_BYTES == 64))
#define USES_NEON (TKI_ARM64 && SIMD_CONVERTS_HALVES)
#define DOT4_IS_UNSIGNED (HAS_DOT4 && TKI_X86)
#define DOT4_TAKES_MAGNITUDES (!HAS_DOT4 && USES_X86)

#if VECTOR_BYTES == 64
#define WIDEST(name) _mm512_##name
#else
#define WIDEST(name) _mm256_##name
#endif

typedef int8_t signed_bytes __attribute__((vector_size(VECTOR_BYTES)));
typedef int16_t shorts __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t unsigned_shorts __attribute__((vector_size(VECTOR_BYTES)));
typedef long long x86_integers __attribute__((vector_size(VECTOR_BYTES)));

/* x & mask. Short of registers, GCC builds an integer constant anew at each use, in three
 * instructions, but it loads a float. */
INLINE words masked(words x, uint32_t mask) {
#if USES_X86 && VECTOR_BYTES == 32
    return (words)_mm256_and_ps((__m256)x, (__m256)((words){0} + mask));
#else
    return x & mask;
#endif
}

INLINE words as_signed(int bits, words codes) { return bits == 8 ? codes ^ 0x80808080u : codes; }

#if HAS_DOT4
INLINE int dot4_run(IGNORED int bits) { return 8; }
INLINE ints dot4_begin(ints sums) { return sums; }
INLINE ints dot4_end(IGNORED ints sums, ints partial) { return partial; }

/* As assembly, since GCC copies the sum before each use of the intrinsic. */
INLINE ints dot4(IGNORED int bits, ints sums, words codes, words a) {
#if USES_NEON
    __asm__("sdot %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(as_signed(bits, codes)), "w"(a));
#elif USES_X86 && VECTOR_BYTES == 64
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(codes), "v"(a));
#elif USES_X86 && TKI_ASSEMBLES_AVX_VNNI
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(codes), "x"(a));
#else
    for (int i = 0; i < 32; i += 8)
        sums += (ints)(codes >> i & 255) * ((ints)(a << (24 - i)) >> 24);
#endif
    return sums;
}

#else
/* Partial sums are of pairs, in 16 bits: 8 steps of 2 * 15 * 127 fit, and one of 2 * 128 * 127. */
INLINE int dot4_run(int bits) { return bits == 8 ? 1 : 128 >> bits; }
INLINE ints dot4_begin(IGNORED ints sums) { return (ints){0}; }

INLINE shorts pair_products(int bits, words codes, words a) {
#if USES_X86
    /* The instruction's first operand is unsigned. */
    return (shorts)WIDEST(maddubs_epi16)((x86_integers)(bits == 8 ? a : codes),
                                         (x86_integers)(bits == 8 ? codes : a));
#else
    const signed_bytes w = (signed_bytes)as_signed(bits, codes), x = (signed_bytes)a;
#if USES_NEON
    return (shorts)vpaddq_s16(vmull_s8(vget_low_s8((int8x16_t)w), vget_low_s8((int8x16_t)x)),
                              vmull_high_s8((int8x16_t)w, (int8x16_t)x));
#else
    const shorts even_w = (shorts)((unsigned_shorts)w << 8) >> 8;
    const shorts even_x = (shorts)((unsigned_shorts)x << 8) >> 8;
    return even_w * even_x + ((shorts)w >> 8) * ((shorts)x >> 8);
#endif
#endif
}

INLINE ints dot4(int bits, ints partial, words codes, words a) {
    partial = (ints)((shorts)partial + pair_products(bits, codes, a));
#if USES_X86
    __asm__("" : "+v"(partial)); /* or GCC adds a run's products as a tree, and spills them */
#endif
    return partial;
}

INLINE ints dot4_end(ints sums, ints partial) {
#if USES_X86
    sums += (ints)WIDEST(madd_epi16)((x86_integers)partial, WIDEST(set1_epi16)(1));
    __asm__("" : "+v"(sums));
    return sums;
#elif USES_NEON
    return (ints)vpadalq_s16((int32x4_t)sums, (int16x8_t)partial);
#else
    return sums + ((ints)((words)partial << 16) >> 16) + (partial >> 16);
#endif
}
#endif

/* dot4_end, of a run that is still to be multiplied by what both halves of a lane hold. */
INLINE ints dot4_end_times(ints sums, ints partial, words factor) {
#if DOT4_TAKES_MAGNITUDES
    return sums + (ints)WIDEST(madd_epi16)((x86_integers)partial, (x86_integers)factor);
#else
    return sums + (dot4_end(sums, partial) - sums) * (ints)(factor >> 16);
#endif
}

/* The low byte of each lane. GCC narrows to a quarter lane by lane, so no branch asks for that. */
INLINE void store_low_bytes(int8_t *p, words x) {
#if USES_X86 && VECTOR_BYTES == 64
    const __m128i low = _mm512_cvtepi32_epi8((__m512i)x);
    memcpy(p, &low, LANES);
#elif USES_X86
    const __m256i low = _mm256_shuffle_epi8((__m256i)x, _mm256_set1_epi32(0x0c080400));
    const __m128i both =
        _mm_unpacklo_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1));
    memcpy(p, &both, LANES);
#else
    typedef uint8_t narrow __attribute__((vector_size(LANES)));
    const narrow low = __builtin_convertvector(__builtin_convertvector(x, halves), narrow);
    memcpy(p, &low, LANES);
#endif
}
