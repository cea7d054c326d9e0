#include "../common.h"

#if TKI_X86
#define REAL_BITS 32
#define TARGET tki_avx512_int8
#define SIMD_HEADER "avx512.h"
#define HAS_DOT4 0
#define INTEGER_TILE_ROWS 4
#include "../kernels/integer/table.h"
#endif
