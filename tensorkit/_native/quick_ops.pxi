# Whole calls for plain arguments, since a model makes hundreds of small ones for each token. Each
# returns the result, or None before it has written anything: Python then does the diagnosis.

from libc.math cimport isfinite


cdef inline bint may_write(cnp.ndarray out, source) noexcept:
    """Whether `source` is None, lies apart from `out`, or is exactly `out`."""
    if source is None or source is out:
        return True
    return lie_apart(out, <cnp.ndarray>source) or same_elements(out, <cnp.ndarray>source)


cdef inline bint lie_apart(cnp.ndarray a, cnp.ndarray b) noexcept:
    cdef size_t low, high, other_low, other_high
    low, high = byte_bounds(a)
    other_low, other_high = byte_bounds(b)
    return high <= other_low or other_high <= low


cdef cnp.ndarray quick_result(x, other, unpromoted, out, dtype):
    """Where to write a result of x's shape, if all are plain; else None."""
    if dtype is not None:
        return None
    result_type = plain_type(x, x if other is None else other, out, unpromoted)
    if result_type is None:
        return None
    cdef cnp.ndarray like = <cnp.ndarray>x, given = <cnp.ndarray>out
    if out is None:
        if cnp.PyArray_SIZE(like) >= LARGE_RESULT_BYTES // 8:
            return large_result(x.shape, result_type)
        Py_INCREF(result_type)
        return PyArray_Empty(
            cnp.PyArray_NDIM(like), cnp.PyArray_DIMS(like), <void *>result_type, False)
    if not (cnp.PyArray_SAMESHAPE(given, like) and cnp.PyArray_ISWRITEABLE(given)):
        return None
    if not (cnp.PyArray_IS_C_CONTIGUOUS(given) or is_plain_output(out, x.shape)):
        return None
    if may_write(given, x) and may_write(given, other) and may_write(given, unpromoted):
        return given
    return None


cdef cnp.ndarray large_result(tuple shape, dtype):
    try:
        return empty(shape, dtype)
    except ValueError:
        return None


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
    if result is None or (out is not None and not lie_apart(result, <cnp.ndarray>sin)):
        return None
    rotary(<cnp.ndarray>x, <cnp.ndarray>cos, <cnp.ndarray>sin, interleaved, result)
    return result
