/* The contract between operations and kernels. Each subject adds its own in contract.h.
 *
 * A table of kernels exists for each instruction set and arithmetic type, called `real` here.
 * A kernel runs on one thread, allocates nothing and cannot fail. It may assume that sizes are
 * not negative, pointers are aligned to their type, and outputs overlap nothing unless said.
 * It must touch only the elements that it is given, and must give an element the same bits
 * wherever in a call that element falls: operations rely on that to split work freely.
 *
 * Untyped arrays are `real`. Strides are in elements, except in tki_matrix. A "padded" array has
 * room in each row up to a whole number of vectors, which the kernel may read or overwrite. */
#pragma once

#include "attention/contract.h"
#include "formats/contract.h"
#include "gemm/contract.h"
#include "layout/contract.h"
#include "pointwise/contract.h"
#include "rows/contract.h"
#include "spline/contract.h"

typedef struct {
    tk_dtype type; /* of `real` */
    int size, lanes;
    tki_copy_kernel *copy;
    tki_convert_kernel *convert;
    const tki_attention_kernels *attention;
    const tki_format_kernels *formats;
    const tki_gemm_kernels *gemm;
    const tki_pointwise_kernels *pointwise;
    const tki_row_kernels *rows;
    const tki_spline_kernels *spline;
} tki_kernels;
