/* Small things that every layer uses. Names shared between files start with tki_, so that a static
 * build does not collide with its host. */
#pragma once

#include <stdbool.h>
#include <string.h>

#include "tensorkit.h"

#ifdef __x86_64__
#define TKI_X86 1
#else
#define TKI_X86 0
#endif

#if defined(__aarch64__) && !defined(__ARM_BIG_ENDIAN)
#define TKI_ARM64 1
#else
#define TKI_ARM64 0
#endif

/* 1 builds the avx512 target on SIMDe, to test it on a CPU that has only AVX2. */
#ifndef TKI_EMULATED_AVX512
#define TKI_EMULATED_AVX512 0
#endif

/* Older compilers come with assemblers that lack the 256-bit VNNI. */
#if __GNUC__ >= 11 || __clang_major__ >= 13
#define TKI_ASSEMBLES_AVX_VNNI 1
#else
#define TKI_ASSEMBLES_AVX_VNNI 0
#endif

/* They lack AMX and Arm's i8mm too. */
#define TKI_HAS_MATRIX_UNITS (TKI_X86 && TKI_ASSEMBLES_AVX_VNNI)
#define TKI_HAS_I8MM (TKI_ARM64 && TKI_ASSEMBLES_AVX_VNNI)

/* 1 builds AMX and AVX-512 BF16 in plain C, to test them on a CPU that lacks them. */
#ifndef TKI_EMULATED_MATRIX_UNITS
#define TKI_EMULATED_MATRIX_UNITS TKI_EMULATED_AVX512
#endif

enum { TKI_CACHE_LINE = 64 };

static inline int64_t tki_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t tki_max(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t tki_abs(int64_t a) { return a < 0 ? -a : a; }

static inline int64_t tki_clamp(int64_t value, int64_t low, int64_t high) {
    return tki_max(low, tki_min(value, high));
}

static inline int64_t tki_ceil_div(int64_t a, int64_t b) { return a / b + (a % b != 0); }
static inline int64_t tki_round_up(int64_t a, int64_t b) { return tki_ceil_div(a, b) * b; }

/* Of sizes. An overflow gives INT64_MAX, which no allocation meets. */
static inline int64_t tki_times(int64_t a, int64_t b) {
    int64_t product;
    return __builtin_mul_overflow(a, b, &product) ? INT64_MAX : product;
}

/* From `first` up to, but not including, `end`. */
typedef struct {
    int64_t first, end;
} tki_range;

static inline int64_t tki_length(tki_range range) { return range.end - range.first; }

#define TKI_FOR(index, range)                                                                      \
    for (int64_t index = (range).first, index##_end = (range).end; index < index##_end; index++)

/* Part `index`, when `total` is cut into parts that differ by at most one. */
static inline tki_range tki_part(int64_t total, int64_t parts, int64_t index) {
    if (parts == 1) return (tki_range){0, total};
    const int64_t first = total / parts * index + tki_min(index, total % parts);
    return (tki_range){first, first + total / parts + (index < total % parts)};
}

/* The same in whole units, but for the end of the last part. */
static inline tki_range tki_part_in_units(int64_t total, int64_t unit, int64_t parts,
                                          int64_t index) {
    if (parts == 1) return (tki_range){0, total};
    const tki_range units = tki_part(tki_ceil_div(total, unit), parts, index);
    return (tki_range){tki_min(units.first * unit, total), tki_min(units.end * unit, total)};
}

static inline uint32_t tki_little_endian(uint32_t bits) {
    return __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? __builtin_bswap32(bits) : bits;
}

static inline int tki_type_size(tk_dtype type) {
    return type == TK_F64 ? 8 : type == TK_F32 ? 4 : 2;
}

static inline int tki_index_size(tk_index_type type) { return type == TK_I64 ? 8 : 4; }

static inline int64_t tki_index_at(const void *indices, tk_index_type type, int64_t position) {
    return type == TK_I64 ? ((const int64_t *)indices)[position]
                          : ((const int32_t *)indices)[position];
}
