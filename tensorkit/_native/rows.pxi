# The operations on whole rows.

from libc.math cimport isfinite


cdef extern from "ops/ops.h" nogil:
    tk_status tk_private_softmax(tk_context *, const tk_view *x, const tk_view *out)
    tk_status tk_private_layer_norm(
        tk_context *, const tk_view *x, const tk_view *weight, const tk_view *bias, double eps,
        const tk_view *out)
    tk_status tk_private_rms_norm(
        tk_context *, const tk_view *x, const tk_view *weight, double eps, const tk_view *out)
    tk_status tk_private_softmax_backward(
        tk_context *, const tk_view *dy, const tk_view *y, const tk_view *dx)
    tk_status tk_private_norm_backward(
        tk_context *, bint centers, const tk_view *dy, const tk_view *x, const tk_view *weight,
        double eps, const tk_view *dx, const tk_view *dweight, const tk_view *dbias)
    tk_status tk_private_cross_entropy(
        tk_context *, const tk_view *logits, const void *labels, tk_index_type,
        const tk_view *losses, double alpha, const tk_view *grad)
    tk_status tk_private_rotary(
        tk_context *, const tk_view *x, const tk_view *cos, const tk_view *sin, bint interleaved,
        const tk_view *out)
    tk_status tk_private_top_k(
        tk_context *, const tk_view *x, bint largest, const tk_view *values,
        const tk_view *indices)


cdef inline int64_t row_length(array) noexcept:
    """The size of an ndarray's last axis; -1 if it has none, or is something else."""
    if not cnp.PyArray_CheckExact(array) or cnp.PyArray_NDIM(<cnp.ndarray>array) == 0:
        return -1
    return cnp.PyArray_DIM(<cnp.ndarray>array, cnp.PyArray_NDIM(<cnp.ndarray>array) - 1)


cdef inline bint fits_rows(values, x) noexcept:
    """Whether x has rows, and `values` is None or one such row."""
    if values is None or row_length(x) < 0:
        return row_length(x) >= 0
    return row_length(values) == row_length(x) and cnp.PyArray_NDIM(<cnp.ndarray>values) == 1


cdef inline bint is_plain_eps(eps) except -1:
    return type(eps) is float and <double>eps >= 0 and isfinite(<double>eps)


cdef inline const tk_view *with_last_axis(tk_view *view, array, int axis) noexcept:
    """The view of an array, with `axis` and the last one swapped."""
    view_of(view, array)
    cdef int last = view.rank - 1
    view.shape[axis], view.shape[last] = view.shape[last], view.shape[axis]
    view.strides[axis], view.strides[last] = view.strides[last], view.strides[axis]
    return view


def softmax(x, axis, out, dtype, bint is_checked, /):
    cdef int place = plain_axis(axis, x)
    if not is_checked:
        out = result_like(x, None, None, out, dtype) if place >= 0 else None
        if out is None:
            return None
    cdef tk_view[2] views
    source, result = with_last_axis(views, x, place), with_last_axis(views + 1, out, place)
    state = release_gil(source)
    status = tk_private_softmax(NULL, source, result)
    take_gil(state)
    return finished(status, out)


def layer_norm(x, weight, bias, eps, out, dtype, bint is_checked, /):
    if not is_checked:
        if not (fits_rows(weight, x) and fits_rows(bias, x) and is_plain_eps(eps)):
            return None
        out = result_like(x, weight, bias, out, dtype)
        if out is None:
            return None
    cdef tk_view[4] views
    cdef double epsilon = eps
    source, result = view_of(views, x), view_of(views + 1, out)
    scales, offsets = view_of(views + 2, weight), view_of(views + 3, bias)
    state = release_gil(source)
    status = tk_private_layer_norm(NULL, source, scales, offsets, epsilon, result)
    take_gil(state)
    return finished(status, out)


def rms_norm(x, weight, eps, out, dtype, bint is_checked, /):
    if not is_checked:
        if not (fits_rows(weight, x) and is_plain_eps(eps)):
            return None
        out = result_like(x, weight, None, out, dtype)
        if out is None:
            return None
    cdef tk_view[3] views
    cdef double epsilon = eps
    source, scales, result = view_of(views, x), view_of(views + 1, weight), view_of(views + 2, out)
    state = release_gil(source)
    status = tk_private_rms_norm(NULL, source, scales, epsilon, result)
    take_gil(state)
    return finished(status, out)


def softmax_backward(dy, y, axis, out, dtype, bint is_checked, /):
    cdef int place = plain_axis(axis, dy)
    if not is_checked:
        out = result_like(dy, y, None, out, dtype) if place >= 0 and same_shape(dy, y) else None
        if out is None:
            return None
    cdef tk_view[3] views
    grad, weights = with_last_axis(views, dy, place), with_last_axis(views + 1, y, place)
    result = with_last_axis(views + 2, out, place)
    state = release_gil(grad)
    status = tk_private_softmax_backward(NULL, grad, weights, result)
    take_gil(state)
    return finished(status, out)


def norm_backward(bint centers, dy, x, weight, double eps, dx, dweight, dbias, /):
    cdef tk_view[6] views
    grad, source, scales = view_of(views, dy), view_of(views + 1, x), view_of(views + 2, weight)
    of_x, of_weight = view_of(views + 3, dx), view_of(views + 4, dweight)
    of_bias = view_of(views + 5, dbias)
    with nogil:
        status = tk_private_norm_backward(
            NULL, centers, grad, source, scales, eps, of_x, of_weight, of_bias)
    return finished(status, dx)


def cross_entropy(logits, cnp.ndarray labels, losses, double alpha, grad, /):
    cdef tk_view[3] views
    cdef const void *classes = cnp.PyArray_DATA(labels)
    width = index_type(labels)
    source, result = view_of(views, logits), view_of(views + 1, losses)
    gradient = view_of(views + 2, grad)
    with nogil:
        status = tk_private_cross_entropy(NULL, source, classes, width, result, alpha, gradient)
    return finished(status, losses)


def rotary(x, cos, sin, interleaved, out, dtype, bint is_checked, /):
    if not is_checked:
        if not (
            type(interleaved) is bool
            and broadcasts_to(cos, x, 1)
            and broadcasts_to(sin, x, 1)
            and row_length(cos) == row_length(sin) <= row_length(x) // 2
            and is_plain(sin)
        ):
            return None
        out = result_like(x, None, cos, out, dtype)
        if out is None or not may_write(<cnp.ndarray>out, sin):
            return None
    cdef tk_view[4] views
    cdef bint pairs_are_adjacent = interleaved
    source, result = view_of(views, x), view_of(views + 1, out)
    cosines, sines = view_of(views + 2, cos), view_of(views + 3, sin)
    state = release_gil(source)
    status = tk_private_rotary(NULL, source, cosines, sines, pairs_are_adjacent, result)
    take_gil(state)
    return finished(status, out)


cdef object INDEX_TYPE = cnp.PyArray_DescrFromType(cnp.NPY_INT64)


def top_k(x, k, axis, largest, /):
    """Once Python has checked the arguments, None means that NumPy cannot hold the result."""
    cdef int place = plain_axis(axis, x)
    if not (place >= 0 and is_plain(x) and type(k) is int and type(largest) is bool):
        return None
    cdef cnp.ndarray array = <cnp.ndarray>x
    cdef int rank = cnp.PyArray_NDIM(array)
    cdef cnp.npy_intp[64] sizes
    if not 0 <= k <= cnp.PyArray_DIM(array, place):
        return None
    memcpy(sizes, cnp.PyArray_DIMS(array), rank * sizeof(cnp.npy_intp))
    sizes[place] = k
    values, indices = new_result(rank, sizes, dtype_of(x)), new_result(rank, sizes, INDEX_TYPE)
    if values is None or indices is None:
        return None
    cdef tk_view[3] views
    cdef bint wants_largest = largest
    source = with_last_axis(views, x, place)
    best = with_last_axis(views + 1, values, place)
    places = with_last_axis(views + 2, indices, place)
    state = release_gil(source)
    status = tk_private_top_k(NULL, source, wants_largest, best, places)
    take_gil(state)
    return finished(status, (values, indices))
