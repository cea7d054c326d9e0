#include "../common.h"

#if TKI_HAS_I8MM
#include <arm_neon.h>

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("dotprod,i8mm"))), apply_to = function)
#else
#pragma GCC target("arch=armv8.2-a+dotprod+i8mm")
#endif

#define REAL_BITS 32
#define TARGET tki_neon_i8mm_int8
#define SIMD_HEADER "neon.h"
#define HAS_DOT4 1
#define DOT4_TARGET tki_neon_dotprod_int8
#define INTEGER_TILE_ROWS 4
#include "../kernels/integer/matrix_table.h"

#ifdef __clang__
#pragma clang attribute pop
#endif
#endif
