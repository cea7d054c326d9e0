#include "../common.h"

#define REAL_BITS 64
#define TARGET tki_portable_f64
#define COPY_KERNEL tki_portable_copy
#define SIMD_HEADER "portable.h"
#include "../kernels/instantiate.h"
