#include "../common.h"

#if TKI_X86
#define REAL_BITS 32
#define COPY_KERNEL tki_avx512_copy
#define FALLBACK_COPY_KERNEL tki_avx2_copy
#define SIMD_HEADER "avx512.h"
#include "../kernels/layout/copy_avx512.h"
#endif
