/* Checks the arguments of a public call, and turns its arrays into views.
 *
 * A call starts with tki_begin, declares each array and requirement, and goes ahead if tki_accepts.
 * The first failure is kept as the status, and later steps do nothing, so none needs a branch. */
#pragma once

#include "../ops/operation.h"

typedef enum {
    TKI_READ,
    TKI_WRITE,
    TKI_WRITE_IN_PLACE, /* may be exactly an input of the same shape */
} tki_access;

/* The bytes that an array occupies: `rows` runs of `length`, `pitch` apart. */
typedef struct {
    uintptr_t start;
    int64_t rows, length, pitch;
    int type;
    tki_access access;
} tki_extent;

enum { TKI_MAX_ARRAYS = 12 };

typedef struct {
    tk_status status;
    int num_arrays;
    tki_extent extents[TKI_MAX_ARRAYS];
    tk_view views[TKI_MAX_ARRAYS];
} tki_call;

void tki_begin(tki_call *call);

/* Fails the call with `status` unless `condition` holds. Returns whether the call is still good. */
bool tki_require(tki_call *call, bool condition, tk_status status);
void tki_require_activation(tki_call *call, tk_activation activation);

/* The product of sizes, each of which must not be negative. */
int64_t tki_count(tki_call *call, int rank, const int64_t *sizes);

/* Each returns a view that lives as long as the call, and is good only if the call is. */
tk_view *tki_matrix_argument(tki_call *call, tki_access access, const void *data, tk_dtype type,
                             int64_t rows, int64_t columns, int64_t stride);
tk_view *tki_index_argument(tki_call *call, tki_access access, const void *data, tk_index_type type,
                            int64_t rows, int64_t columns);
tk_view *tki_bytes_argument(tki_call *call, tki_access access, const void *data,
                            size_t element_size, int rank, const int64_t *shape);

/* The list of sizes itself. Declare it before the array that it describes. */
void tki_shape_argument(tki_call *call, int rank, const int64_t *shape);

static inline tk_view *tki_packed_argument(tki_call *call, tki_access access, const void *data,
                                           tk_dtype type, int64_t rows, int64_t columns) {
    return tki_matrix_argument(call, access, data, type, rows, columns, columns);
}

/* A packed matrix, or NULL if there is no data. */
static inline tk_view *tki_optional_argument(tki_call *call, tki_access access, const void *data,
                                             tk_dtype type, int64_t rows, int64_t columns) {
    return data ? tki_packed_argument(call, access, data, type, rows, columns) : NULL;
}

/* Checks for overlaps, and returns whether the call is good. */
bool tki_accepts(tki_call *call);
