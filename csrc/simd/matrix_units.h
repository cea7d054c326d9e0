/* The instructions of AMX and of AVX-512 BF16, for a target whose vectors are AVX-512's.
 *
 * They are assembly, since GCC's intrinsics do not declare all the memory that they read. A tile is
 * named by a literal: 0 to 3 hold sums, 4 and 5 hold rows of a, and 6 and 7 hold columns of b. */
#pragma once

#include "simd.h"

enum { TILE_SIDE = 16, TILE_ROW_BYTES = 64 };

#if TKI_EMULATED_MATRIX_UNITS
#include "../runtime/cpu.h"
#define PLAIN_TILES_ARE_PERMITTED tki_ask_for_tiles()
#include "plain_matrix_units.h"

#define load_tile_shapes plain_configure
#define tiles_end plain_release
#define tile_zero plain_zero
#define tile_load plain_load
#define tile_stream plain_load
#define tile_store plain_store
#define tile_bf16 plain_tdpbf16ps
#define tile_int8 plain_tdpbssd

INLINE vec dot_pairs(vec sums, words a, words b) {
    plain_vdpbf16ps(&sums, &a, &b);
    return sums;
}

INLINE words round_two(vec low, vec high) {
    words both;
    plain_vcvtne2ps2bf16(&both, &low, &high);
    return both;
}

#else
#define load_tile_shapes(shapes) __asm__ volatile("ldtilecfg (%0)" ::"r"(shapes) : "memory")
#define tiles_end() __asm__ volatile("tilerelease")
#define tile_zero(t) __asm__ volatile("tilezero %%tmm" #t::)

#define TILE_MOVE(text, at, stride)                                                                \
    __asm__ volatile(text::"r"(at), "r"((int64_t)(stride)) : "memory")
#define tile_load(t, at, stride) TILE_MOVE("tileloadd (%0,%1,1), %%tmm" #t, at, stride)
/* For what should not push other things out of L1. */
#define tile_stream(t, at, stride) TILE_MOVE("tileloaddt1 (%0,%1,1), %%tmm" #t, at, stride)
#define tile_store(t, at, stride) TILE_MOVE("tilestored %%tmm" #t ", (%0,%1,1)", at, stride)

#define TILE_PRODUCT(name, c, a, b) __asm__ volatile(name " %%tmm" #b ", %%tmm" #a ", %%tmm" #c::)
#define tile_bf16(c, a, b) TILE_PRODUCT("tdpbf16ps", c, a, b)
#define tile_int8(c, a, b) TILE_PRODUCT("tdpbssd", c, a, b)

/* Each lane gains the products of its two bfloat16 values of a and of b. */
INLINE vec dot_pairs(vec sums, words a, words b) {
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    return sums;
}

/* 32 bfloat16 values, in order. A subnormal becomes zero. */
INLINE words round_two(vec low, vec high) {
    words both;
    __asm__("vcvtne2ps2bf16 %1, %2, %0" : "=v"(both) : "v"(low), "v"(high));
    return both;
}
#endif

/* A row of a has `depth_bytes`. Other libraries use tiles on the same threads, so whoever begins
 * also calls tiles_end before its task does. */
INLINE void tiles_begin(int depth_bytes) {
    _Alignas(64) struct {
        uint8_t palette, start_row, reserved[14];
        uint16_t bytes[16];
        uint8_t rows[16];
    } shapes = {.palette = 1};
    for (int tile = 0; tile < 8; tile++) {
        shapes.bytes[tile] = tile == 4 || tile == 5 ? depth_bytes : TILE_ROW_BYTES;
        shapes.rows[tile] = tile >= 6 ? depth_bytes / 4 : TILE_SIDE;
    }
    load_tile_shapes(&shapes);
}

INLINE vec even_values(words pairs) { return (vec)(pairs << 16); }
INLINE vec odd_values(words pairs) { return (vec)(pairs & 0xffff0000u); }

typedef uint16_t bfloat16s __attribute__((vector_size(VECTOR_BYTES)));

#define FOUR_PAIRS(x, y) x, y, x + 1, y + 1, x + 2, y + 2, x + 3, y + 3
#define PAIRS(x, y)                                                                                \
    FOUR_PAIRS(x, y), FOUR_PAIRS(x + 4, y + 4), FOUR_PAIRS(x + 8, y + 8), FOUR_PAIRS(x + 12, y + 12)
/* Pairs the 16 values from x on with those from y on, where b's are numbered after a's. */
#ifdef __clang__
#define ZIP(a, b, x, y) (words) __builtin_shufflevector((bfloat16s)a, (bfloat16s)b, PAIRS(x, y))
#else
#define ZIP(a, b, x, y)                                                                            \
    (words) __builtin_shuffle((bfloat16s)a, (bfloat16s)b, (bfloat16s){PAIRS(x, y)})
#endif

/* Each lane gets its values of `even` and `odd` as a pair. */
INLINE words round_to_pairs(vec even, vec odd) {
    const words both = round_two(even, odd);
    return ZIP(both, both, 0, 16);
}

/* The same for the first or the second half of 32 values that are rounded already. */
INLINE words zip_halves(words even, words odd, int half) {
    return half ? ZIP(even, odd, 16, 48) : ZIP(even, odd, 0, 32);
}

INLINE words load_words(const void *p) { return (words)vec_load(p); }
INLINE void store_words(void *p, words x) { vec_store(p, (vec)x); }

INLINE words repeated_pair(const void *p) {
    uint32_t pair;
    memcpy(&pair, p, sizeof pair);
    return (words){0} + pair;
}

/* The MXCSR with which vectors round as these instructions do: to nearest, with no subnormals. */
enum { MODE_OF_TILES = 0x9fc0 };
