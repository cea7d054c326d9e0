/* A target's kernels for products of floats. */
#pragma once

#include "multiply.h"
#include "multiply_across.h"
#include "multiply_dots.h"
#include "multiply_small.h"
#include "multiply_vector.h"

const tki_gemm_kernels TARGET_NAME(gemm) = {
    .tile_rows = TILE_ROWS,
    .tile_columns = TILE_COLUMNS,
    .slab_depth = BY_PRECISION(384, 256), /* a strip of a stays in L1 beside the stream of b */
    .fill_panels = fill_panels,
    .multiply = multiply,
    .multiply_small = multiply_small,
    .multiply_vector = multiply_vector,
    .multiply_dots = multiply_dots,
    .multiply_lone_dot = multiply_lone_dot,
    .multiply_across = multiply_across,
    .finish = finish,
};
