/* Compiles the bfloat16 kernels for one target, and fills its table. The target's file defines what
 * kernel.h asks for, and HAS_TILES. */
#include "attention.h"
#include "doubts.h"

static void multiply(const tki_split_product *p) {
    begin_products(&p->a);
    run_product(p);
    end_products(&p->a);
}

SIMD_END

const tki_bfloat16_kernels TARGET = {
    .tile_rows = STRIP_ROWS,
    .most_parts = HAS_TILES ? TKI_MOST_PARTS : 1,
    .split_a = split_a,
    .split_b = split_b,
    .join_b = join_b,
    .multiply = multiply,
    .mark_doubts = mark_doubts,
    .attention = {TKI_TILE_QUERIES, HAS_TILES ? STRIP_ROWS : 1, true, take_queries, attend,
                  merge_rows, finish_rows, extra_bytes},
};
