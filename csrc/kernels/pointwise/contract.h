/* The kernels of activations, their gradients, and elementwise operations. */
#pragma once

#include "../matrix.h"

typedef enum { TKI_VALUE, TKI_SLOPE_FROM_X, TKI_SLOPE_FROM_Y, TKI_GATED_VALUE } tki_activation_part;

/* Operands of the pointwise kernels. `out` may be exactly an input, and is not read if beta is 0.
 */
typedef struct {
    int64_t rows, columns;
    tki_rows out, first, second;
    double first_scale, second_scale, beta;
} tki_pointwise;

typedef struct {
    const char *name;
    bool has_parameter;
    bool has_slope_from_y; /* given that the parameter is not negative */
    bool is_costly;        /* needs an exponential or a division */
} tki_activation_info;

typedef struct {
    /* out = first_scale * f(first) + beta * out, or the same with f'(first) * second or, gated,
     * with f(first) * second. */
    void (*activate)(const tki_pointwise *operands, tk_activation activation,
                     tki_activation_part part);
    const tki_activation_info *activations; /* by tk_activation_kind */
    int num_activations;
    /* out = op(first_scale * first, second_scale * second) + beta * out */
    void (*combine)(const tki_pointwise *operands, tk_op op);
} tki_pointwise_kernels;
