/* Checks the arguments of a public call, and turns its arrays into views.
 *
 * A call starts with tki_begin, declares each array and requirement, goes ahead if tki_accepts, and
 * returns through tki_finish. The first failure is kept, as the status and for tk_last_error, and
 * later steps do nothing, so none needs a branch. Names are those of tensorkit.h. */
#pragma once

#include "../ops/operation.h"
#include "../runtime/error.h"
#include "extent.h"

typedef enum {
    TKI_READ,
    TKI_WRITE,
    TKI_WRITE_IN_PLACE, /* may be exactly an input of the same shape */
} tki_access;

typedef struct {
    const char *name;
    tki_access access;
    int type;
    tki_extent extent;
} tki_array;

enum { TKI_MAX_ARRAYS = 12 };

typedef struct {
    const char *function;
    tk_status status;
    int num_arrays;
    tki_array arrays[TKI_MAX_ARRAYS];
    tk_view views[TKI_MAX_ARRAYS];
} tki_call;

void tki_begin_as(tki_call *call, const char *function);
#define tki_begin(call) tki_begin_as(call, __func__)

static inline bool tki_is_good(const tki_call *call) { return call->status == TK_OK; }

static inline bool tki_set_failed(tki_call *call, tk_status status) {
    call->status = status;
    return false;
}

/* Fails the call with `status` and a printf message, unless `condition` holds. Returns whether the
 * call is still good. Nothing is evaluated once it has failed, and the message only when it does.
 */
#define tki_require(call, condition, status, ...)                                                  \
    __extension__({                                                                                \
        tki_is_good(call) &&                                                                       \
            ((condition) ||                                                                        \
             tki_set_failed(call, tki_fail(status, (call)->function, __VA_ARGS__)));               \
    })

/* These name the argument as it is spelled where they are used. */
#define tki_require_size(call, size)                                                               \
    tki_require(call, (size) >= 0, TK_ERR_SHAPE, #size " is negative: %" PRId64, (int64_t)(size))
#define tki_require_pointer(call, pointer)                                                         \
    tki_require(call, (pointer) != NULL, TK_ERR_ARGUMENT, #pointer " is NULL")
#define tki_require_enum(call, value, last, status)                                                \
    tki_require(call, (unsigned)(value) <= (last), status, #value " is unknown: %d", (int)(value))

void tki_require_activation(tki_call *call, tk_activation activation);
/* That `compute` is known, and suits blocks of a format or else floats. */
void tki_require_compute(tki_call *call, tk_compute compute, tk_format format);
/* That a bfloat16 `compute` does not meet float64. */
void tki_require_narrow(tki_call *call, tk_compute compute, const char *name, tk_dtype type);
void tki_require_eps(tki_call *call, double eps);

/* The product of the sizes of the array or shape `name`, each of which must not be negative. */
int64_t tki_count(tki_call *call, const char *name, int rank, const int64_t *sizes);

/* Each returns a view that lives as long as the call, and is good only if the call is. */
tk_view *tki_matrix_argument(tki_call *call, const char *name, tki_access access, const void *data,
                             tk_dtype type, int64_t rows, int64_t columns, int64_t stride);
/* op(x), which is rows x columns. */
tk_view *tki_operand_argument(tki_call *call, const char *name, tk_trans trans, int64_t rows,
                              int64_t columns, const void *data, tk_dtype type, int64_t stride);
tk_view *tki_byte_rows_argument(tki_call *call, const char *name, tki_access access,
                                const void *data, int64_t rows, int64_t row_bytes, int64_t stride);
tk_view *tki_index_argument(tki_call *call, const char *name, tki_access access, const void *data,
                            tk_index_type type, int64_t rows, int64_t columns);
tk_view *tki_bytes_argument(tki_call *call, const char *name, tki_access access, const void *data,
                            size_t element_size, int rank, const int64_t *shape);

/* Gives a matrix argument a new first axis, at most twice. `stride` is in elements. An input's may
 * be any from 0 up, and an output's must keep its matrices apart: stacked, or side by side. Where
 * `size` may be 0, declare the matrix with no rows, since it may then be NULL. */
void tki_add_batch_axis(tki_call *call, tk_view *view, int64_t size, int64_t stride);

/* Makes a matrix of outer x inner rows into a stack of `outer` matrices. */
static inline void tki_split_first_axis(tk_view *view, int64_t outer, int64_t inner) {
    view->rank = 3;
    view->shape[2] = view->shape[1], view->strides[2] = view->strides[1];
    view->shape[1] = inner, view->strides[1] = view->strides[0];
    view->shape[0] = outer, view->strides[0] *= outer > 1 ? inner : 0;
}

/* That the argument `b` is a prepacked matrix, and no stack. */
bool tki_require_one_matrix(tki_call *call, const tk_prepacked *b);

/* The list of sizes itself. Declare it before the array that it describes. */
void tki_shape_argument(tki_call *call, const char *name, int rank, const int64_t *shape);

static inline tk_view *tki_packed_argument(tki_call *call, const char *name, tki_access access,
                                           const void *data, tk_dtype type, int64_t rows,
                                           int64_t columns) {
    return tki_matrix_argument(call, name, access, data, type, rows, columns, columns);
}

/* A packed matrix, or NULL if there is no data. */
static inline tk_view *tki_optional_argument(tki_call *call, const char *name, tki_access access,
                                             const void *data, tk_dtype type, int64_t rows,
                                             int64_t columns) {
    return data ? tki_packed_argument(call, name, access, data, type, rows, columns) : NULL;
}

/* Checks for overlaps, and returns whether the call is good. */
bool tki_accepts(tki_call *call);

/* Passes on the status of the operation. To say more of a failure, tki_require against it first. */
static inline tk_status tki_finish(tki_call *call, tk_status status) {
    tki_require(call, status == TK_OK, status, "%s", tk_status_string(status));
    return call->status;
}
