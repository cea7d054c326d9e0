/* What the CPU can do, and the sizes of its caches. */
#pragma once

#include "../common.h"

/* Each counts only if the operating system saves its registers. */
enum {
    TKI_AVX2 = 1 << 0,   /* with FMA and F16C */
    TKI_AVX512 = 1 << 1, /* F, DQ, BW and VL */
    TKI_AVX_VNNI = 1 << 2,
    TKI_AVX512_VNNI = 1 << 3,
    TKI_NEON = 1 << 4,
    TKI_DOT_PRODUCT = 1 << 5,
    TKI_AVX512_BF16 = 1 << 6,
    TKI_AMX = 1 << 7, /* tiles of bfloat16 and int8; tki_ask_for_tiles must agree too */
    TKI_I8MM = 1 << 8,
};

typedef struct {
    unsigned features;
    int32_t l1_bytes, l2_bytes; /* for data, as one core sees them; usual sizes if unknown */
} tki_cpu;

/* Slow under a hypervisor, so the caller keeps the answer. */
tki_cpu tki_detect_cpu(void);

/* Linux grants tiles to a whole process, which then needs larger signal stacks. It refuses if a
 * thread already has a small one. */
bool tki_ask_for_tiles(void);
