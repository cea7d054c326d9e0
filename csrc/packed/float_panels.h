/* The panels that the FMA tile reads, prepacked or not. */
#pragma once

#include "../ops/operation.h"

/* Only a longer k is summed as dot products. It decides bits, as the next two do. */
enum { TKI_SHORT_DEPTH = 32 };

int64_t tki_slab_depth(const tki_kernels *kernels, int64_t k, bool of_dots);
bool tki_is_narrow(const tki_kernels *kernels, int64_t k, int64_t n);

/* Writes depth x columns of b as zero-padded panels of `type`, end to end. Each is depth x width.
 */
void tki_fill_panels(const tki_kernels *kernels, int64_t depth, int64_t columns, tki_matrix b,
                     int64_t width, tk_dtype type, char *panels);
