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

/* One thread's nanoseconds for each thing that is named. These decide how many threads and tasks a
 * call takes, so rough is enough. */
static const struct {
    double vector_multiply_add;
    /* Tasks that are shorter than these cost more to set up than they gain in balance. */
    double piece_task, prepared_task, attention_task;

    double operand_byte, streamed_byte, batch_item, small_item, across_element, prepared_value;
    double prepacked_byte, checked_value, quantized_weight, dequantized_weight, moved_weight,
        taken_weight;
    double merged_attention_byte, reduced_value;

    double cheap_byte, costly_byte, crossing_byte; /* of pointwise functions; the last is extra */
    double copied_byte, transposed_byte, gathered_byte;
    double softmax_byte, layer_norm_byte, rms_norm_byte, rotary_byte, searched_byte, winner;
    double row_gradient_byte;

    double basis_value, checked_pseudo, finite_check, graph_edge, graph_node, listed_edge;
    double sorted_term, slot_term, slot_channel, gathered_term, gathered_channel, message_term;
    double weight_row, conv_output;
} TKI_TIME = {
    .vector_multiply_add = 0.16,
    .piece_task = 15000,
    .prepared_task = 2000,
    .attention_task = 4000,

    .operand_byte = 0.02,
    .streamed_byte = 0.03, /* of weights that are read once, and so come from beyond L2 */
    .batch_item = 50,
    .small_item = 5,
    .across_element = 0.15,
    .prepared_value = 0.3,
    .prepacked_byte = 0.1,
    .checked_value = 0.2,
    .quantized_weight = 1,
    .dequantized_weight = 0.4,
    .moved_weight = 0.2,
    .taken_weight = 2,
    .merged_attention_byte = 0.1,
    .reduced_value = 0.2,

    .cheap_byte = 0.04,
    .costly_byte = 0.1,
    .crossing_byte = 0.05,
    .copied_byte = 0.03,
    .transposed_byte = 0.08,
    .gathered_byte = 0.1,
    .softmax_byte = 0.15,
    .layer_norm_byte = 0.08,
    .rms_norm_byte = 0.05,
    .rotary_byte = 0.08,
    .searched_byte = 0.02,
    .winner = 15,
    .row_gradient_byte = 0.15,

    .basis_value = 0.5,
    .checked_pseudo = 0.15,
    .finite_check = 0.05,
    .graph_edge = 1,
    .graph_node = 2,
    .listed_edge = 5,
    .sorted_term = 5,
    .slot_term = 1,
    .slot_channel = 0.03,
    .gathered_term = 2,
    .gathered_channel = 0.05,
    .message_term = 10,
    .weight_row = 10,
    .conv_output = 0.2,
};

/* A product's time on other units, as a share of its time on the FMA units. */
typedef enum {
    TKI_FMA_UNITS,
    TKI_BYTE_PAIR_UNITS,
    TKI_VNNI_UNITS,
    TKI_DOTPROD_UNITS,
    TKI_I8MM_UNITS,
    TKI_BF16_DOT_UNITS,
    TKI_INT8_TILES,
    TKI_BF16_TILES,
} tki_units;

static const double TKI_SHARE_OF_FMA_TIME[] = {
    [TKI_FMA_UNITS] = 1,        [TKI_BYTE_PAIR_UNITS] = 0.7, [TKI_VNNI_UNITS] = 0.35,
    [TKI_DOTPROD_UNITS] = 0.35, [TKI_I8MM_UNITS] = 0.3,      [TKI_BF16_DOT_UNITS] = 0.5,
    [TKI_INT8_TILES] = 0.25,    [TKI_BF16_TILES] = 0.25, /* between one product and six */
};

/* What a piece of a product pays beside its arithmetic, in multiply-adds for each element. */
static const struct {
    double copied, read_b, reread_a;
    /* At the end of a row of c, the CPU's prefetcher takes lines that another thread is writing. */
    double shared_row_end;
    /* Threads never run quite alike, so the last one also finishes this much of a piece late. */
    double lateness;
} TKI_PIECE_COST = {
    .copied = 14, .read_b = 4, .reread_a = 3, .shared_row_end = 2000, .lateness = 0.4};

static inline double tki_product_nanoseconds(const tki_kernels *kernels, double multiply_adds) {
    return multiply_adds * TKI_TIME.vector_multiply_add / kernels->lanes;
}

static inline double tki_pointwise_nanoseconds_per_byte(const tki_kernels *kernels,
                                                        tk_activation activation) {
    return kernels->pointwise->activations[activation.kind].is_costly ? TKI_TIME.costly_byte
                                                                      : TKI_TIME.cheap_byte;
}
