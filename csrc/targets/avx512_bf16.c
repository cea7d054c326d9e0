#include "../common.h"

#if TKI_HAS_MATRIX_UNITS
#define REAL_BITS 32
#define TARGET tki_avx512_bf16
#define SIMD_HEADER "avx512.h"
#define HAS_TILES 0
#include "../kernels/bfloat16/table.h"
#endif
