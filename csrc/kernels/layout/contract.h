/* The kernels that move elements. */
#pragma once

#include "../matrix.h"

/* Copies elements of `size` bytes, at any alignment. Types are ignored. */
typedef void tki_copy_kernel(int64_t rows, int64_t columns, int64_t size, const tki_matrix *from,
                             const tki_matrix *to);

/* Between any two types, through `real`. Both matrices have contiguous rows. */
typedef void tki_convert_kernel(int64_t rows, int64_t columns, const tki_matrix *from,
                                const tki_matrix *to);
