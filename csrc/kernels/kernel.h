/* What every kernel starts from: its target's vectors, and the forms of its operands.
 *
 * The target's file defines TARGET, the prefix of its public names, and what simd.h asks for. */
#pragma once

#include "matrix.h"

#include "../simd/simd.h"

#define JOINED(prefix, name) prefix##_##name
#define PREFIXED(prefix, name) JOINED(prefix, name)
#define TARGET_NAME(name) PREFIXED(TARGET, name)

INLINE real *row_of(tki_rows matrix, int64_t row) {
    return (real *)matrix.data + row * matrix.stride;
}
