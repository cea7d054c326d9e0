#include "../common.h"

#define REAL_BITS 32
#define TARGET tki_portable_f32
#define COPY_KERNEL tki_portable_copy
#define SIMD_HEADER "portable.h"
#include "../kernels/instantiate.h"
