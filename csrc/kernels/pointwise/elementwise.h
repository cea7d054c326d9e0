/* The elementwise operations. */
#pragma once

#include "../math/vector_math.h"
#include "map.h"

static inline vec add(vec a, vec b) { return a + b; }
static inline vec subtract(vec a, vec b) { return a - b; }
static inline vec times(vec a, vec b) { return a * b; }
static inline vec divide(vec a, vec b) { return a / b; }

INLINE void map_binary(const tki_pointwise *operands, binary *op) {
    if (operands->first_scale == 1 && operands->second_scale == 1 && operands->beta == 0)
        map(operands, (formula){.op = op, .is_plain = true}, 0, false);
    else
        map(operands, (formula){.op = op}, 0, false);
}

__attribute__((flatten)) static void combine(const tki_pointwise *operands, tk_op op) {
    switch (op) {
    case TK_ADD: map_binary(operands, add); break;
    case TK_SUB: map_binary(operands, subtract); break;
    case TK_MUL: map_binary(operands, times); break;
    case TK_DIV: map_binary(operands, divide); break;
    case TK_MIN: map_binary(operands, minimum); break;
    case TK_MAX: map_binary(operands, maximum); break;
    }
}
