/* Compiles the integer kernels for one target, and fills its table. The target's file defines what
 * kernel.h and dot4.h ask for. */
#include "../formats/all.h"
#include "multiply.h"

/* The INLINE function is a second level for Clang, as in multiply.h. */
#define DEFINE_LOOPS(name, ...)                                                                    \
    static int name##_slots(void) { return slots_of(name##_DECODER); }                             \
    static void name##_round_row(int64_t count, const float *x, tki_span *spans, int64_t stride) { \
        round_row(span_kind_of(name##_DECODER), count, x, spans, stride);                          \
    }                                                                                              \
    DEFINE_DECODE(name)                                                                            \
    INLINE void name##_multiply_panel(const panel_decoder *panels,                                 \
                                      const tki_integer_product *restrict p, int64_t panel) {      \
        multiply_panel(name##_DECODER, panels, p, panel);                                          \
    }                                                                                              \
    __attribute__((flatten)) static void name##_multiply(const tki_integer_product *restrict p) {  \
        const decoder f = name##_DECODER;                                                          \
        const panel_decoder panels = {name##_decode, span_bytes(f), f.offset, f.mins};             \
        for (int64_t panel = 0; panel < p->panels; panel++)                                        \
            name##_multiply_panel(&panels, p, panel);                                              \
        if (can_overflow_early(f)) redo_overflows(&panels, p);                                     \
    }
TKI_EACH_FORMAT(DEFINE_LOOPS)

SIMD_END

#define LIST_LOOPS(name, number, ...) [number] = {name##_slots, name##_round_row, name##_multiply},
const tki_integer_kernels TARGET = {INTEGER_TILE_ROWS, {TKI_EACH_FORMAT(LIST_LOOPS)}};
