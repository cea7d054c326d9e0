/* The tuning table: slab sizes that follow from the CPU's caches, and estimates of time.
 *
 * Nothing here may change a result's bits. */
#pragma once

#include "../targets/dispatch.h"

typedef struct {
    int64_t l1_bytes, l2_bytes;
    /* A slab of b stays in L2 while the strips of a pass over it. It is smaller where the next one
     * is prefetched beside it. */
    int64_t slab_bytes, prefetched_slab_bytes;
    /* A b that spans no more than this is in cache after one strip, whatever its stride. */
    int64_t in_place_bytes;
} tki_tuning;

static inline tki_tuning tki_tuning_table(void) {
    const tki_cpu cpu = tki_this_cpu();
    return (tki_tuning){
        .l1_bytes = cpu.l1_bytes,
        .l2_bytes = cpu.l2_bytes,
        .slab_bytes = cpu.l2_bytes / 2,
        .prefetched_slab_bytes = cpu.l2_bytes / 16 * 3,
        .in_place_bytes = cpu.l1_bytes,
    };
}

/* The most rows, up to `rows`, that fill the register tile; at least one strip. */
static inline int64_t tki_whole_strips(const tki_kernels *kernels, int64_t rows) {
    return tki_max(rows / kernels->gemm->tile_rows, 1) * kernels->gemm->tile_rows;
}

/* One thread's time. These decide how many threads a call takes, so rough is enough. */
static inline double tki_product_nanoseconds(const tki_kernels *kernels, double multiply_adds) {
    return multiply_adds * 0.16 / kernels->lanes;
}

static inline double tki_integer_nanoseconds(const tki_isa *isa, double multiply_adds) {
    return tki_product_nanoseconds(isa->f32, multiply_adds) * (isa->integer->feature ? 0.35 : 0.7);
}

/* For weights that are read once, and so come from beyond L2. */
static inline double tki_stream_nanoseconds(double bytes) { return bytes * 0.03; }

static inline double tki_pointwise_nanoseconds_per_byte(const tki_kernels *kernels,
                                                        tk_activation activation) {
    return kernels->pointwise->activations[activation.kind].is_costly ? 0.1 : 0.04;
}
