/* Cheap functions of half types, converted in registers. Staging would cost more than they do. */
#pragma once

#include "activations.h"
#include "elementwise.h"

INLINE void map_halves_as(tk_dtype type, const tki_pointwise *operands, formula form,
                          real parameter, bool has_factor) {
    const tki_pointwise o = *operands;
    const bool reads_second = form.op || has_factor, repeats = form.op && o.second_repeats;
    for (int64_t row = 0; row < o.rows; row++) {
        const uint16_t *first = (uint16_t *)o.first.data + row * o.first.stride;
        const uint16_t *second =
            reads_second ? (uint16_t *)o.second.data + row * o.second.stride : first;
        uint16_t *out = (uint16_t *)o.out.data + row * o.out.stride;
        const halves copies = (halves){0} + *second;
        const vec scalar = vec_load_as(type, &copies);
        for (int64_t at = 0; at < o.columns; at += LANES) {
            prefetch_stream(first + at, 0), prefetch_stream(out + at, 0);
            if (reads_second) prefetch_stream(second + at, 0);
            const vec a = vec_load_as(type, first + at),
                      b = repeats ? scalar : vec_load_as(type, second + at);
            const vec y = form.op ? form.op(a, b) : form.f(a, vec_splat(parameter));
            vec_store_as(type, out + at, has_factor ? y * b : y);
        }
    }
}

INLINE void map_halves(tk_dtype type, const tki_pointwise *o, formula form, real parameter,
                       bool has_factor) {
    if (type == TK_F16)
        map_halves_as(TK_F16, o, form, parameter, has_factor);
    else
        map_halves_as(TK_BF16, o, form, parameter, has_factor);
}

INLINE void apply_to_halves(tk_dtype type, activation_call call, unary *value, unary *slope) {
    if (call.part == TKI_VALUE)
        map_halves(type, call.operands, (formula){.f = value}, call.parameter, false);
    else
        map_halves(type, call.operands, (formula){.f = slope}, call.parameter, true);
}

__attribute__((flatten)) static void rectify_halves(tk_dtype type, const tki_pointwise *operands,
                                                    tk_activation activation,
                                                    tki_activation_part part) {
    const activation_call call = {operands, part, (real)activation.parameter};
    if (activation.kind == TK_RELU)
        apply_to_halves(type, call, relu, relu_slope);
    else
        apply_to_halves(type, call, leaky_relu, leaky_relu_slope);
}

__attribute__((flatten)) static void combine_halves(tk_dtype type, const tki_pointwise *o,
                                                    tk_op op) {
    switch (op) {
    case TK_ADD: map_halves(type, o, (formula){.op = add}, 0, false); break;
    case TK_SUB: map_halves(type, o, (formula){.op = subtract}, 0, false); break;
    case TK_MUL: map_halves(type, o, (formula){.op = times}, 0, false); break;
    case TK_DIV: map_halves(type, o, (formula){.op = divide}, 0, false); break;
    case TK_MIN: map_halves(type, o, (formula){.op = minimum}, 0, false); break;
    case TK_MAX: map_halves(type, o, (formula){.op = maximum}, 0, false); break;
    }
}
