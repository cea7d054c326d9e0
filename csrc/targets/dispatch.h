/* The instruction sets, and which one is in use. */
#pragma once

#include "../kernels/bfloat16/contract.h"
#include "../kernels/table.h"
#include "../runtime/cpu.h"

typedef struct {
    const char *name;
    unsigned needs, may_use; /* features of the CPU */
    const tki_kernels *f32, *f64;
} tki_isa;

/* The instruction set in use, or NULL if TENSORKIT_ISA is bad. Operations' callers rule that out.
 */
const tki_isa *tki_current_isa(void);

/* tki_detect_cpu, asked once. */
tki_cpu tki_this_cpu(void);

/* The instruction sets that this CPU has, best first; NULL past the last. */
TK_API const char *tk_private_available_isa(int index);
TK_API tk_status tk_private_select_isa(const char *name);

/* The features that a kernel may need, on this CPU and with this instruction set. */
unsigned tki_usable_features(const tki_isa *isa);

/* Whether the system lets a kernel use them. Asking changes the process, so it comes last. */
bool tki_is_granted(unsigned features);

/* Those of the instruction set in use, or NULL. */
const tki_bfloat16_kernels *tki_best_bfloat16_kernels(void);

/* The usable features that the instruction set in use can do without, such as "vnni", best first;
 * NULL past the last. */
TK_API const char *tk_private_feature(int index);

/* Goes on without the best until the next selection, for tests and benchmarks. False if there was
 * none. */
TK_API bool tk_private_drop_feature(void);
