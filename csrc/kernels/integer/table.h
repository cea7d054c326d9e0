/* Compiles the integer kernels for one target, and fills its table. The target's file defines what
 * kernel.h and dot4.h ask for. */
#include "../formats/all.h"
#include "multiply.h"

/* Clang learns the decoder's functions only after its inlining, so it needs a second level to
 * inline them in. */
#define DEFINE_LOOPS(name, ...)                                                                    \
    static int name##_slots(void) { return slots_of(name##_DECODER); }                             \
    static void name##_round_row(int64_t count, const float *x, tki_span *spans, int64_t stride) { \
        round_row(name##_DECODER, count, x, spans, stride);                                        \
    }                                                                                              \
    INLINE void name##_multiply_panel(const tki_integer_product *restrict p, int64_t panel) {      \
        multiply_panel(name##_DECODER, p, panel);                                                  \
    }                                                                                              \
    __attribute__((flatten)) static void name##_multiply(const tki_integer_product *restrict p) {  \
        for (int64_t panel = 0; panel < p->panels; panel++) name##_multiply_panel(p, panel);       \
    }
TKI_EACH_FORMAT(DEFINE_LOOPS)

SIMD_END

#define LIST_LOOPS(name, number, ...) [number] = {name##_slots, name##_round_row, name##_multiply},
const tki_integer_kernels TARGET = {INTEGER_TILE_ROWS, {TKI_EACH_FORMAT(LIST_LOOPS)}};
