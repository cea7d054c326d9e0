/* Compiles the integer kernels for one target, and fills its table. The target's file defines what
 * simd.h and dot4.h ask for. */
#include "../formats/all.h"
#include "multiply.h"

/* Clang learns the decoder's functions only after its inlining, so it needs a second level to
 * inline them in. */
#define FORMAT(name, f)                                                                            \
    static void name##_round_row(int64_t count, const float *x, tki_span *spans, int64_t stride) { \
        round_row(f, count, x, spans, stride);                                                     \
    }                                                                                              \
    INLINE void name##_multiply_panel(const tki_integer_product *restrict p, int64_t panel) {      \
        multiply_panel(f, p, panel);                                                               \
    }                                                                                              \
    __attribute__((flatten)) static void name##_multiply(const tki_integer_product *restrict p) {  \
        for (int64_t panel = 0; panel < p->panels; panel++) name##_multiply_panel(p, panel);       \
    }

FORMAT(q8_0, Q8_0)
FORMAT(q5_0, Q5_0)
FORMAT(q4_0, Q4_0)
FORMAT(q6_k, Q6_K)
FORMAT(q4_k, Q4_K)

SIMD_END

const tki_integer_kernels TARGET = {
    DOT4_FEATURE,
    INTEGER_TILE_ROWS,
    {
        [TK_Q8_0] = {1 + DOT4_TAKES_MAGNITUDES, q8_0_round_row, q8_0_multiply},
        [TK_Q5_0] = {1, q5_0_round_row, q5_0_multiply},
        [TK_Q4_0] = {1, q4_0_round_row, q4_0_multiply},
        [TK_Q6_K] = {1, q6_k_round_row, q6_k_multiply},
        [TK_Q4_K] = {1, q4_k_round_row, q4_k_multiply},
    },
};
