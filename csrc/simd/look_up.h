/* Bytes as indices into a table, and bytes as lanes. */
#pragma once

#include "dot4.h"

/* Each byte of `indices`, which is under 16, becomes that entry of the table plus `offset`. */
INLINE words look_up(const int8_t table[16], int offset, words indices) {
#if USES_X86 || USES_NEON
    typedef uint8_t sixteen_bytes __attribute__((vector_size(16)));
    sixteen_bytes entries;
    memcpy(&entries, table, sizeof entries);
    entries += (uint8_t)offset;
#endif
#if USES_X86 && VECTOR_BYTES == 64
    return (words)_mm512_shuffle_epi8(_mm512_broadcast_i32x4((__m128i)entries), (__m512i)indices);
#elif USES_X86
    return (words)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256((__m128i)entries),
                                      (__m256i)indices);
#elif USES_NEON
    return (words)vqtbl1q_u8((uint8x16_t)entries, (uint8x16_t)indices);
#else
    /* SSE2 has no shuffle of bytes. So an entry changes at each index that its own has passed. */
    signed_bytes entry = (signed_bytes){0} + (int8_t)(table[0] + offset);
    UNROLL for (int i = 1; i < 16; i++) {
        const int8_t change = (int8_t)((table[i] + offset) ^ (table[i - 1] + offset));
        entry ^= (signed_bytes)((signed_bytes)indices > (int8_t)(i - 1)) & change;
    }
    return (words)entry;
#endif
}

/* Byte number `byte` of each lane, at the bottom of the lane or, if `twice`, of both its halves. */
INLINE words byte_of(words x, int64_t byte, bool twice) {
#if USES_X86
#define PICK(at, third) {at, 128, third, 128}
#define PICKS(at, to)                                                                              \
    {                                                                                              \
        PICK(at, at + to), PICK(at + 4, at + 4 + to), PICK(at + 8, at + 8 + to),                   \
            PICK(at + 12, at + 12 + to)                                                            \
    }
    static const uint8_t picks[2][4][4][4] = {
        {PICKS(0, 128), PICKS(1, 128), PICKS(2, 128), PICKS(3, 128)},
        {PICKS(0, 0), PICKS(1, 0), PICKS(2, 0), PICKS(3, 0)}};
#undef PICKS
#undef PICK
    const __m128i pick = _mm_loadu_si128((const void *)picks[twice][byte]);
#endif
#if USES_X86 && VECTOR_BYTES == 64
    return (words)_mm512_shuffle_epi8((__m512i)x, _mm512_broadcast_i32x4(pick));
#elif USES_X86
    return (words)_mm256_shuffle_epi8((__m256i)x, _mm256_broadcastsi128_si256(pick));
#else
    const words low = x >> (int)(8 * byte) & 255;
    return twice ? low | low << 16 : low;
#endif
}

/* A byte in each lane: the reverse of store_low_bytes. */
INLINE words load_low_bytes(const char *p) {
#if USES_X86 && VECTOR_BYTES == 64
    return (words)_mm512_cvtepu8_epi32(_mm_loadu_si128((const void *)p));
#elif USES_X86
    return (words)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const void *)p));
#else
    typedef uint8_t narrow __attribute__((vector_size(LANES)));
    narrow low;
    memcpy(&low, p, LANES);
    return __builtin_convertvector(__builtin_convertvector(low, halves), words);
#endif
}
