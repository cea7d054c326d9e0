#include "../common.h"

#if TKI_ARM64
#define REAL_BITS 32
#define TARGET tki_neon_int8
#define SIMD_HEADER "neon.h"
#define HAS_DOT4 0
#define INTEGER_TILE_ROWS 4
#include "../kernels/integer/table.h"
#endif
