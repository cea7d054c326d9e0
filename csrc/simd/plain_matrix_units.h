/* The instructions of matrix_units.h in plain C, so that any CPU can test the kernels. Never part
 * of a release. It aborts where the hardware would fault, and gives the hardware's bits except for
 * the payload of a NaN. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PLAIN static __attribute__((noinline, unused))
/* For arithmetic on the tiles' own memory, which sanitizers would slow down a hundredfold. */
#define PLAIN_ARITHMETIC PLAIN __attribute__((no_sanitize("address", "undefined")))

typedef struct {
    int rows, bytes;
    union {
        uint32_t words[16][16];
        int8_t codes[16][64];
    };
} plain_tile;

static _Thread_local __attribute__((unused)) plain_tile plain_tiles[8];

PLAIN void plain_require(bool holds, const char *fault) {
    if (holds) return;
    fprintf(stderr, "the matrix units would fault: %s\n", fault);
    abort();
}

PLAIN plain_tile *plain_tile_at(int number) {
    plain_require(plain_tiles[number].rows > 0, "a tile is used with no configuration");
    return &plain_tiles[number];
}

PLAIN void plain_release(void) { memset(plain_tiles, 0, sizeof plain_tiles); }

PLAIN void plain_configure(const void *shapes) {
    const uint8_t *bytes = shapes;
    plain_require(PLAIN_TILES_ARE_PERMITTED, "the process has no permission");
    plain_require(!plain_tiles[0].rows, "the last user of the tiles did not release them");
    for (int i = 0; i < 64; i++) {
        const bool is_shape = (i >= 16 && i < 32) || (i >= 48 && i < 56);
        plain_require(is_shape || bytes[i] == (i == 0), "a reserved byte is set");
    }
    for (int t = 0; t < 8; t++) {
        plain_tiles[t] = (plain_tile){bytes[48 + t], bytes[16 + 2 * t] | bytes[17 + 2 * t] << 8};
        plain_require(plain_tiles[t].rows <= 16 && plain_tiles[t].bytes <= 64, "a tile is too big");
    }
}

PLAIN void plain_zero(int t) { memset(plain_tile_at(t)->words, 0, sizeof plain_tiles->words); }

PLAIN void plain_load(int t, const void *from, int64_t stride) {
    plain_tile *tile = plain_tile_at(t);
    for (int row = 0; row < tile->rows; row++)
        memcpy(tile->words[row], (const char *)from + row * stride, tile->bytes);
}

PLAIN void plain_store(int t, void *to, int64_t stride) {
    const plain_tile *tile = plain_tile_at(t);
    for (int row = 0; row < tile->rows; row++)
        memcpy((char *)to + row * stride, tile->words[row], tile->bytes);
}

PLAIN void plain_check_shapes(int c, int a, int b) {
    plain_require(c != a && c != b && a != b, "a product names one tile twice");
    plain_require(plain_tile_at(c)->rows == plain_tile_at(a)->rows &&
                      plain_tile_at(c)->bytes == plain_tile_at(b)->bytes &&
                      plain_tile_at(a)->bytes == 4 * plain_tile_at(b)->rows,
                  "the shapes of a product disagree");
}

typedef union {
    uint32_t bits;
    float value;
} plain_float;

/* Every subnormal, whether an input or a result, counts as a zero of its sign. */
#define PLAIN_FLUSHED(bits) ((bits) & ((bits) & 0x7f800000u ? ~0u : 0x80000000u))

static inline
    __attribute__((always_inline)) uint32_t plain_fma(uint32_t a, uint32_t b, uint32_t c) {
    const plain_float x = {PLAIN_FLUSHED(a)}, y = {PLAIN_FLUSHED(b)}, z = {PLAIN_FLUSHED(c)};
    const plain_float sum = {.value = __builtin_fmaf(x.value, y.value, z.value)};
    return PLAIN_FLUSHED(sum.bits);
}

/* The even products are one chain from 0, and the odd ones another. Then c += even + odd. */
PLAIN_ARITHMETIC void plain_tdpbf16ps(int c, int a, int b) {
    const uint32_t one = 0x3f800000u, high = 0xffff0000u;
    plain_check_shapes(c, a, b);
    for (int row = 0; row < plain_tiles[c].rows; row++) {
        uint32_t even[16] = {0}, odd[16] = {0}, *sums = plain_tiles[c].words[row];
        for (int pair = 0; pair < plain_tiles[b].rows; pair++) {
            const uint32_t x = plain_tiles[a].words[row][pair], *y = plain_tiles[b].words[pair];
            for (int j = 0; j < 16; j++) {
                even[j] = plain_fma(x << 16, y[j] << 16, even[j]);
                odd[j] = plain_fma(x & high, y[j] & high, odd[j]);
            }
        }
        for (int j = 0; j < 16; j++)
            sums[j] = plain_fma(plain_fma(even[j], one, odd[j]), one, sums[j]);
    }
}

PLAIN_ARITHMETIC void plain_tdpbssd(int c, int a, int b) {
    plain_check_shapes(c, a, b);
    for (int row = 0; row < plain_tiles[c].rows; row++)
        for (int p = 0; p < plain_tiles[a].bytes; p++)
            for (int j = 0; j < 16; j++)
                plain_tiles[c].words[row][j] +=
                    plain_tiles[a].codes[row][p] *
                    ((int32_t)(plain_tiles[b].words[p / 4][j] << (24 - p % 4 * 8)) >> 24);
}

/* The odd product is added first. */
PLAIN_ARITHMETIC void plain_vdpbf16ps(void *c, const void *a, const void *b) {
    uint32_t sums[16], x[16], y[16];
    memcpy(sums, c, 64), memcpy(x, a, 64), memcpy(y, b, 64);
    for (int j = 0; j < 16; j++)
        sums[j] = plain_fma(x[j] << 16, y[j] << 16,
                            plain_fma(x[j] & 0xffff0000u, y[j] & 0xffff0000u, sums[j]));
    memcpy(c, sums, 64);
}

PLAIN_ARITHMETIC void plain_vcvtne2ps2bf16(void *out, const void *low, const void *high) {
    uint32_t in[32];
    uint16_t rounded[32];
    memcpy(in, low, 64), memcpy(in + 16, high, 64);
    for (int j = 0; j < 32; j++) {
        const uint32_t bits = PLAIN_FLUSHED(in[j]);
        rounded[j] = (bits & 0x7fffffffu) > 0x7f800000u ? bits >> 16 | 0x40
                                                        : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    }
    memcpy(out, rounded, 64);
}
