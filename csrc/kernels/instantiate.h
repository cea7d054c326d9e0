/* Compiles every arithmetic kernel for one target, and fills its table. kernel.h says what the
 * target's file defines; it also names the COPY_KERNEL that it borrows. */
#include "table.h"

#include "attention/kernels.h"
#include "formats/kernels.h"
#include "gemm/kernels.h"
#include "layout/kernels.h"
#include "pointwise/kernels.h"
#include "rows/kernels.h"
#include "spline/kernels.h"

SIMD_END

tki_copy_kernel COPY_KERNEL;

const tki_kernels TARGET = {
    .type = REAL_TYPE,
    .size = sizeof(real),
    .lanes = LANES,
    .copy = COPY_KERNEL,
    .convert = TARGET_NAME(convert),
    .attention = &TARGET_NAME(attention),
    .formats = &TARGET_NAME(formats),
    .gemm = &TARGET_NAME(gemm),
    .pointwise = &TARGET_NAME(pointwise),
    .rows = &TARGET_NAME(rows),
    .spline = &TARGET_NAME(spline),
};
