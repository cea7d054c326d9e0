#include "../common.h"

#if TKI_X86
#define REAL_BITS 64
#define TARGET tki_avx2_f64
#define COPY_KERNEL tki_avx2_copy
#define SIMD_HEADER "avx2.h"
#include "../kernels/instantiate.h"
#endif
