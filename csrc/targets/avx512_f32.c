#include "../common.h"

#if TKI_X86
#define REAL_BITS 32
#define TARGET tki_avx512_f32
#define COPY_KERNEL tki_avx512_copy
#define SIMD_HEADER "avx512.h"
#include "../kernels/instantiate.h"
#endif
