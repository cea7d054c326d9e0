#include "../common.h"

#if TKI_ARM64
#define REAL_BITS 32
#define TARGET tki_neon_f32
#define COPY_KERNEL tki_portable_copy
#define SIMD_HEADER "neon.h"
#include "../kernels/instantiate.h"
#endif
