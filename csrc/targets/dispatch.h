/* The instruction sets, and which one is in use. */
#pragma once

#include "../kernels/integer/contract.h"
#include "../kernels/table.h"
#include "../runtime/cpu.h"

typedef struct {
    const char *name;
    unsigned features; /* that it needs */
    const tki_kernels *f32, *f64;
    const tki_integer_kernels *integer;
} tki_isa;

/* The instruction set in use, or NULL if TENSORKIT_ISA is bad. Operations' callers rule that out.
 */
const tki_isa *tki_current_isa(void);

/* tki_detect_cpu, asked once. */
tki_cpu tki_this_cpu(void);

/* The instruction sets that this CPU has, best first; NULL past the last. */
TK_API const char *tk_private_available_isa(int index);
TK_API tk_status tk_private_select_isa(const char *name);

/* What the instruction set in use adds for the integer kernels, such as "vnni"; or NULL. */
TK_API const char *tk_private_feature(void);

/* Goes on without that, for tests and benchmarks. False if there was none. */
TK_API bool tk_private_drop_feature(void);
