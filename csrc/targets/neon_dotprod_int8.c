#include "../common.h"

#if TKI_ARM64
#include <arm_neon.h>

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("dotprod"))), apply_to = function)
#else
#pragma GCC target("arch=armv8.2-a+dotprod")
#endif

#define REAL_BITS 32
#define TARGET tki_neon_dotprod_int8
#define SIMD_HEADER "neon.h"
#define HAS_DOT4 1
#define INTEGER_TILE_ROWS 5
#include "../kernels/integer/table.h"

#ifdef __clang__
#pragma clang attribute pop
#endif
#endif
