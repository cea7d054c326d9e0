/* The kernels of activations, their gradients, and elementwise operations. */
#pragma once

#include <float.h>

#include "../matrix.h"

/* Whether a scale or a parameter keeps its digits. NaN and infinity do. */
static inline bool tki_fits_float32(double value) {
    const double size = __builtin_fabs(value);
    return !((size > 0 && size < FLT_MIN) || (size > FLT_MAX && size <= DBL_MAX));
}

typedef enum { TKI_VALUE, TKI_SLOPE_FROM_X, TKI_SLOPE_FROM_Y, TKI_GATED_VALUE } tki_activation_part;

/* Operands of the pointwise kernels. `out` may be exactly an input, and is not read if beta is 0.
 */
typedef struct {
    int64_t rows, columns;
    tki_rows out, first, second;
    double first_scale, second_scale, beta;
    bool first_repeats, second_repeats; /* for `combine`: each row has one value, for all columns */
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
    /* The same on whole vectors of one half type, with no scales, no gate, and no first operand
     * that repeats. The activation is TK_RELU or TK_LEAKY_RELU. Both may be NULL. */
    void (*rectify_halves)(tk_dtype type, const tki_pointwise *operands, tk_activation activation,
                           tki_activation_part part);
    void (*combine_halves)(tk_dtype type, const tki_pointwise *operands, tk_op op);
} tki_pointwise_kernels;
