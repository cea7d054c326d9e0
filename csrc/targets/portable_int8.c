#include "../common.h"

#define REAL_BITS 32
#define TARGET tki_portable_int8
#define SIMD_HEADER "portable.h"
#define HAS_DOT4 0
#define INTEGER_TILE_ROWS 2
#include "../kernels/integer/table.h"
