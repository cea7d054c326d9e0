/* A target's kernels for products of floats. */
#pragma once

#include "multiply.h"
#include "multiply_vector.h"

const tki_gemm_kernels TARGET_NAME(gemm) = {
    .tile_rows = TILE_ROWS,
    .tile_columns = TILE_COLUMNS,
    .fill_panels = fill_panels,
    .multiply = multiply,
    .multiply_vector = multiply_vector,
    .finish = finish,
};
