/* The checks that every public function shares. */
#include <math.h>

#include "../packed/prepacked.h"
#include "call.h"

void tki_begin_as(tki_call *call, const char *function) {
    call->function = function;
    call->status = TK_OK;
    call->num_arrays = 0;
    tki_require(call, tki_current_isa(), TK_ERR_ARGUMENT,
                "TENSORKIT_ISA names an instruction set that is unknown, or that this CPU lacks");
}

void tki_require_activation(tki_call *call, tk_activation activation) {
    tki_require(call, tk_private_activation_name(activation.kind), TK_ERR_ARGUMENT,
                "activation.kind is unknown: %d", (int)activation.kind);
    tki_require(call,
                !tk_private_activation_has_parameter(activation.kind) ||
                    isfinite(activation.parameter),
                TK_ERR_ARGUMENT, "activation.parameter is not finite: %g", activation.parameter);
}

void tki_require_eps(tki_call *call, double eps) {
    tki_require(call, eps >= 0 && isfinite(eps), TK_ERR_ARGUMENT,
                "eps is negative or not finite: %g", eps);
}

void tki_require_compute(tki_call *call, tk_compute compute, tk_format format) {
    const bool splits = compute == TK_COMPUTE_BFLOAT16X6 || compute == TK_COMPUTE_BFLOAT16X3;
    tki_require_enum(call, compute, TK_COMPUTE_DEFAULT, TK_ERR_ARGUMENT);
    tki_require(call, format || compute != TK_COMPUTE_INT8, TK_ERR_ARGUMENT,
                "compute is TK_COMPUTE_INT8, which needs a format");
    tki_require(call, !format || !splits, TK_ERR_ARGUMENT,
                "compute splits floats into parts, which blocks have no need of");
}

void tki_require_narrow(tki_call *call, tk_compute compute, const char *name, tk_dtype type) {
    tki_require(call,
                type != TK_F64 || compute < TK_COMPUTE_BFLOAT16X6 || compute > TK_COMPUTE_BFLOAT16,
                TK_ERR_ARGUMENT, "%s is float64, which a bfloat16 compute cannot serve", name);
}

bool tki_require_one_matrix(tki_call *call, const tk_prepacked *b) {
    tki_require_pointer(call, b);
    return tki_require(call, !b->is_stack, TK_ERR_ARGUMENT,
                       "b is a stack, which is for tk_gemm_experts");
}

/* No array is this large, and sums and small multiples of smaller sizes cannot overflow. */
static const int64_t TOO_LARGE = PTRDIFF_MAX / (sizeof(void *) == 8 ? 1024 : 1);

static inline int64_t checked_product(tki_call *call, const char *name, int64_t a, int64_t b) {
    int64_t product = 0;
    const bool fits = !__builtin_mul_overflow(a, b, &product) && product < TOO_LARGE;
    return tki_require(call, fits, TK_ERR_ARGUMENT, "%s is larger than the address space", name)
               ? product
               : 0;
}

static bool require_rank(tki_call *call, const char *name, int rank) {
    return tki_require(call, rank >= 0 && rank <= TK_MAX_RANK, TK_ERR_SHAPE,
                       "%s has a rank of %d, not 0 to %d", name, rank, TK_MAX_RANK);
}

/* As in NumPy, the other sizes must have a product even if one is 0. */
int64_t tki_count(tki_call *call, const char *name, int rank, const int64_t *sizes) {
    int64_t product = 1, nonzero = 1;
    require_rank(call, name, rank);
    tki_require(call, rank == 0 || sizes, TK_ERR_ARGUMENT, "%s is NULL", name);
    for (int axis = 0; tki_is_good(call) && axis < rank; axis++)
        tki_require(call, sizes[axis] >= 0, TK_ERR_SHAPE,
                    "%s has a negative size on axis %d: %" PRId64, name, axis, sizes[axis]);
    if (!tki_is_good(call)) return 0;
    for (int axis = 0; axis < rank; axis++) {
        product = checked_product(call, name, product, tki_max(sizes[axis], 1));
        nonzero &= sizes[axis] > 0;
    }
    return product * nonzero;
}

static void require_addresses(tki_call *call, const char *name, uintptr_t start, int64_t span) {
    tki_require(call, start <= UINTPTR_MAX - (uint64_t)span, TK_ERR_ARGUMENT,
                "%s runs past the end of the address space", name);
}

/* An array's rows as they were given. `size` and `alignment` are an element's. */
typedef struct {
    uintptr_t start;
    int64_t size, alignment, rows, columns, stride;
} layout;

/* Nearly every array: one that is not empty, and too small for anything to overflow. */
static inline bool is_surely_good(layout a) {
    return sizeof(void *) == 8 && (uint64_t)(a.rows | a.columns | a.stride) < 1 << 24 &&
           (uint64_t)a.size <= 8 && a.rows && a.columns && a.columns <= a.stride &&
           (intptr_t)a.start > 0 && !(a.start & (a.alignment - 1));
}

__attribute__((noinline)) static bool require_layout(tki_call *call, const char *name, layout a) {
    tki_require(call, a.rows >= 0 && a.columns >= 0, TK_ERR_SHAPE,
                "%s has a negative size: %" PRId64 " x %" PRId64, name, a.rows, a.columns);
    tki_require(call, a.stride >= a.columns, TK_ERR_SHAPE,
                "%s has a stride of %" PRId64 ", less than its %" PRId64 " columns", name, a.stride,
                a.columns);
    if (!tki_is_good(call)) return false;

    const bool empty = a.rows == 0 || a.columns == 0;
    const int64_t length = checked_product(call, name, a.columns, a.size);
    const int64_t pitch =
        a.rows > 1 && !empty ? checked_product(call, name, a.stride, a.size) : length;
    const int64_t last_row = checked_product(call, name, tki_max(a.rows - 1, 0), tki_max(pitch, 1));
    if (empty) return tki_is_good(call);
    tki_require(call, a.start, TK_ERR_ARGUMENT, "%s is NULL", name);
    tki_require(call, a.start % a.alignment == 0, TK_ERR_ARGUMENT,
                "%s is not aligned to its elements of %d bytes", name, (int)a.alignment);
    require_addresses(call, name, a.start, last_row + length);
    return tki_is_good(call);
}

__attribute__((always_inline)) static inline tk_view *
add_array(tki_call *call, const char *name, tki_access access, const void *data, int64_t size,
          int64_t alignment, int type, int64_t rows, int64_t columns, int64_t stride) {
    /* Empty arrays point here, since C forbids even adding 0 to NULL. */
    static _Alignas(8) char nothing[8];
    const layout given = {(uintptr_t)data, size, alignment, rows, columns, stride};
    if (!is_surely_good(given) && !require_layout(call, name, given)) rows = columns = 0;
    const bool empty = rows == 0 || columns == 0;
    const int64_t length = columns * size, pitch = empty ? 0 : rows > 1 ? stride * size : length;

    tki_array *array = &call->arrays[call->num_arrays];
    tk_view *view = &call->views[call->num_arrays++];
    array->name = name, array->access = access, array->type = type;
    tki_extent *extent = &array->extent;
    extent->start = given.start, extent->length = length;
    extent->span = empty ? 0 : (rows - 1) * pitch + length;
    extent->rank = rows > 1;
    extent->axes[0].size = rows, extent->axes[0].pitch = pitch;
    tki_view_of(view, (tki_matrix){empty ? nothing : (char *)data, TK_F32, pitch, size}, rows,
                columns);
    return view;
}

tk_view *tki_matrix_argument(tki_call *call, const char *name, tki_access access, const void *data,
                             tk_dtype type, int64_t rows, int64_t columns, int64_t stride) {
    tki_require(call, (unsigned)type <= TK_BF16, TK_ERR_DTYPE, "%s has an unknown tk_dtype: %d",
                name, (int)type);
    int size = tki_type_size(type);
    tk_view *view = add_array(call, name, access, data, size, size, type, rows, columns, stride);
    view->type = type;
    return view;
}

tk_view *tki_operand_argument(tki_call *call, const char *name, tk_trans trans, int64_t rows,
                              int64_t columns, const void *data, tk_dtype type, int64_t stride) {
    tki_require(call, (unsigned)trans <= TK_TRANS, TK_ERR_ARGUMENT, "trans_%s is unknown: %d", name,
                (int)trans);
    if (trans == TK_NO_TRANS)
        return tki_matrix_argument(call, name, TKI_READ, data, type, rows, columns, stride);
    tk_view *view = tki_matrix_argument(call, name, TKI_READ, data, type, columns, rows, stride);
    tki_view_of(view, (tki_matrix){view->data, type, view->strides[1], view->strides[0]}, rows,
                columns);
    return view;
}

tk_view *tki_byte_rows_argument(tki_call *call, const char *name, tki_access access,
                                const void *data, int64_t rows, int64_t row_bytes, int64_t stride) {
    return add_array(call, name, access, data, 1, 1, -1, rows, row_bytes, stride);
}

tk_view *tki_index_argument(tki_call *call, const char *name, tki_access access, const void *data,
                            tk_index_type type, int64_t rows, int64_t columns) {
    tki_require(call, (unsigned)type <= TK_I64, TK_ERR_DTYPE, "%s has an unknown tk_index_type: %d",
                name, (int)type);
    int size = tki_index_size(type);
    return add_array(call, name, access, data, size, size, -1, rows, columns, columns);
}

tk_view *tki_bytes_argument(tki_call *call, const char *name, tki_access access, const void *data,
                            size_t element_size, int rank, const int64_t *shape) {
    tki_require(call, element_size >= 1 && element_size < (uint64_t)TOO_LARGE, TK_ERR_ARGUMENT,
                "%s cannot have an element_size of %" PRIu64, name, (uint64_t)element_size);
    int64_t count = tki_count(call, name, rank, shape), stride = (int64_t)element_size;
    tk_view *view = add_array(call, name, access, data, stride, 1, -1, 1, count, count);
    if (!tki_is_good(call)) return view;
    view->rank = rank;
    for (int axis = rank - 1; axis >= 0; axis--) {
        view->shape[axis] = shape[axis];
        view->strides[axis] = stride;
        stride *= count ? shape[axis] : 0;
    }
    return view;
}

void tki_add_batch_axis(tki_call *call, tk_view *view, int64_t size, int64_t stride) {
    tki_array *array = &call->arrays[view - call->views];
    const char *name = array->name;
    tki_require(call, size >= 0, TK_ERR_SHAPE, "%s has a negative size: %" PRId64, name, size);
    tki_require(call, stride >= 0, TK_ERR_SHAPE, "%s has a negative batch stride: %" PRId64, name,
                stride);
    memmove(view->shape + 1, view->shape, view->rank * sizeof *view->shape);
    memmove(view->strides + 1, view->strides, view->rank++ * sizeof *view->strides);
    view->shape[0] = size;
    view->strides[0] = 0;
    tki_count(call, name, view->rank, view->shape);
    if (size == 0) array->extent.span = 0;
    if (!tki_is_good(call) || size == 1 || !array->extent.span) return;

    const int64_t pitch = checked_product(call, name, stride, tki_type_size(view->type));
    view->strides[0] = pitch;
    if (checked_product(call, name, size - 1, pitch))
        tki_repeat_extent(&array->extent, size, pitch);
    require_addresses(call, name, array->extent.start, array->extent.span);
    tki_require(call, array->access == TKI_READ || (pitch && tki_is_nested(&array->extent)),
                TK_ERR_SHAPE,
                "%s has a batch stride of %" PRId64
                ", so its matrices are neither stacked nor side by side",
                name, stride);
}

void tki_shape_argument(tki_call *call, const char *name, int rank, const int64_t *shape) {
    require_rank(call, name, rank);
    tki_index_argument(call, name, TKI_READ, shape, TK_I64, 1, rank);
    tki_count(call, name, rank, shape);
}

/* The extents do not say which axis is which, so the strides are compared too. */
static bool is_in_place(const tki_call *call, int out, int other) {
    const tki_array *a = &call->arrays[out], *b = &call->arrays[other];
    const tk_view *x = &call->views[out], *y = &call->views[other];
    return a->access == TKI_WRITE_IN_PLACE && a->type == b->type &&
           tki_is_same_extent(&a->extent, &b->extent) &&
           (a->extent.rank < 2 ||
            (x->rank == y->rank &&
             memcmp(x->strides, y->strides, x->rank * sizeof *x->strides) == 0));
}

bool tki_accepts(tki_call *call) {
    for (int i = 0; tki_is_good(call) && i < call->num_arrays; i++) {
        const tki_array *out = &call->arrays[i];
        for (int j = 0; out->access != TKI_READ && j < call->num_arrays; j++) {
            const tki_array *other = &call->arrays[j];
            if (j == i || !tki_spans_meet(&out->extent, &other->extent)) continue;
            tki_require(call,
                        is_in_place(call, i, j) || !tki_overlaps(&out->extent, &other->extent),
                        TK_ERR_OVERLAP, "%s overlaps %s", out->name, other->name);
        }
    }
    return tki_is_good(call);
}
