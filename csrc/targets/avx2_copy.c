#include "../common.h"

#if TKI_X86
#define REAL_BITS 32
#define COPY_KERNEL tki_avx2_copy
#define SIMD_HEADER "avx2.h"
#include "../kernels/layout/copy.h"
#endif
