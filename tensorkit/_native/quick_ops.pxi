# Whole calls for plain arguments, since a model makes hundreds of small ones for each token. Each
# returns the result, or None before it has written anything: Python then does the diagnosis.

from libc.math cimport isfinite


cdef inline bint may_write(cnp.ndarray out, source) noexcept:
    """Whether `source` is None, lies apart from `out`, or is exactly `out`."""
    return source is None or source is out or not is_near(out, <cnp.ndarray>source, True)


cdef cnp.ndarray quick_result(x, other, unpromoted, out, dtype):
    """Where to write a result of x's shape, if all are plain; else None."""
    if dtype is not None:
        return None
    result_type = plain_type(x, x if other is None else other, out, unpromoted)
    if result_type is None:
        return None
    cdef cnp.ndarray like = <cnp.ndarray>x, given = <cnp.ndarray>out
    if out is None:
        return quick_array(cnp.PyArray_NDIM(like), cnp.PyArray_DIMS(like), result_type)
    if not (cnp.PyArray_SAMESHAPE(given, like) and cnp.PyArray_ISWRITEABLE(given)):
        return None
    if not (cnp.PyArray_IS_C_CONTIGUOUS(given) or is_plain_output(out, x.shape)):
        return None
    if may_write(given, x) and may_write(given, other) and may_write(given, unpromoted):
        return given
    return None


cdef cnp.ndarray quick_array(int rank, const cnp.npy_intp *sizes, dtype):
    """A new array, or None if NumPy cannot hold it."""
    cdef double count = 1
    cdef int axis
    for axis in range(rank):
        count *= max(sizes[axis], 1)
    if count < LARGE_RESULT_BYTES // 8:
        Py_INCREF(dtype)
        return PyArray_Empty(rank, sizes, <void *>dtype, False)
    try:
        return empty(tuple([sizes[axis] for axis in range(rank)]), dtype)
    except ValueError:
        return None


cdef inline int plain_axis(axis, int rank) except -2:
    """The axis counted from 0, or -1 if it is not simply an int in range."""
    if type(axis) is not int or not -rank <= axis < rank:
        return -1
    return <int>axis + rank if <int>axis < 0 else <int>axis


cdef bint broadcasts_to(array, x, int skipped) noexcept:
    """Whether both are ndarrays, and but for its last `skipped` axes one broadcasts to x."""
    if not (cnp.PyArray_CheckExact(array) and cnp.PyArray_CheckExact(x)):
        return False
    cdef int axis, rank = cnp.PyArray_NDIM(<cnp.ndarray>array)
    cdef int missing = cnp.PyArray_NDIM(<cnp.ndarray>x) - rank
    if missing < 0 or rank < skipped:
        return False
    for axis in range(rank - skipped):
        size = cnp.PyArray_DIM(<cnp.ndarray>array, axis)
        if size != 1 and size != cnp.PyArray_DIM(<cnp.ndarray>x, missing + axis):
            return False
    return True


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


cdef inline bint is_plain_beta(beta, out) except -1:
    return type(beta) is float and (out is not None or <double>beta == 0)


def quick_activation(activation_pair function, x, gate, alpha, beta, out, dtype, /):
    if type(alpha) is not float or not is_plain_beta(beta, out):
        return None
    if gate is not None and not (
        broadcasts_to(gate, x, 0) and cnp.PyArray_SAMESHAPE(<cnp.ndarray>gate, <cnp.ndarray>x)
    ):
        return None
    result = quick_result(x, gate, None, out, dtype)
    if result is not None:
        activation(function, alpha, <cnp.ndarray>x, <cnp.ndarray>gate, beta, result)
    return result


def quick_elementwise(int op, x0, x1, alpha0, alpha1, beta, out, dtype, /):
    if type(alpha0) is not float or type(alpha1) is not float or not is_plain_beta(beta, out):
        return None
    if not broadcasts_to(x1, x0, 0):
        return None
    result = quick_result(x0, x1, None, out, dtype)
    if result is not None:
        elementwise(op, alpha0, <cnp.ndarray>x0, alpha1, <cnp.ndarray>x1, beta, result)
    return result


def quick_softmax(x, axis, out, dtype, /):
    if not cnp.PyArray_CheckExact(x):
        return None
    cdef int place = plain_axis(axis, cnp.PyArray_NDIM(<cnp.ndarray>x))
    result = quick_result(x, None, None, out, dtype) if place >= 0 else None
    if result is not None:
        softmax(<cnp.ndarray>x, place, result)
    return result


def quick_layer_norm(x, weight, bias, eps, out, dtype, /):
    if not (fits_rows(weight, x) and fits_rows(bias, x) and is_plain_eps(eps)):
        return None
    result = quick_result(x, weight, bias, out, dtype)
    if result is not None:
        layer_norm(<cnp.ndarray>x, <cnp.ndarray>weight, <cnp.ndarray>bias, eps, result)
    return result


def quick_rms_norm(x, weight, eps, out, dtype, /):
    if not (fits_rows(weight, x) and is_plain_eps(eps)):
        return None
    result = quick_result(x, weight, None, out, dtype)
    if result is not None:
        rms_norm(<cnp.ndarray>x, <cnp.ndarray>weight, eps, result)
    return result


def quick_rotary(x, cos, sin, interleaved, out, dtype, /):
    if not (
        type(interleaved) is bool
        and broadcasts_to(cos, x, 1)
        and broadcasts_to(sin, x, 1)
        and row_length(cos) == row_length(sin) <= row_length(x) // 2
        and is_plain(sin)
    ):
        return None
    result = quick_result(x, None, cos, out, dtype)
    if result is None or (out is not None and not may_write(result, sin)):
        return None
    rotary(<cnp.ndarray>x, <cnp.ndarray>cos, <cnp.ndarray>sin, interleaved, result)
    return result


cdef object INDEX_TYPE = cnp.PyArray_DescrFromType(cnp.NPY_INT64)


def quick_top_k(x, k, axis, largest, /):
    if not (is_plain(x) and type(k) is int and type(largest) is bool):
        return None
    cdef cnp.ndarray array = <cnp.ndarray>x
    cdef int rank = cnp.PyArray_NDIM(array), place = plain_axis(axis, rank)
    cdef cnp.npy_intp[64] sizes
    if place < 0 or not 0 <= k <= cnp.PyArray_DIM(array, place):
        return None
    memcpy(sizes, cnp.PyArray_DIMS(array), rank * sizeof(cnp.npy_intp))
    sizes[place] = k
    values, indices = quick_array(rank, sizes, dtype_of(x)), quick_array(rank, sizes, INDEX_TYPE)
    if values is None or indices is None:
        return None
    top_k(array, place, largest, values, indices)
    return values, indices
