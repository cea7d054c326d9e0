#include "../common.h"

#if TKI_HAS_MATRIX_UNITS
#define REAL_BITS 32
#define TARGET tki_amx_int8
#define SIMD_HEADER "avx512.h"
#define HAS_DOT4 1
#define DOT4_TARGET tki_avx512_vnni_int8
#define INTEGER_TILE_ROWS 16
#include "../kernels/integer/matrix_table.h"
#endif
