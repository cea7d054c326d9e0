# Attention.

from libc.float cimport DBL_MAX, FLT_MAX
from libc.math cimport fabs, sqrt


cdef extern from "attention/attention.h" nogil:
    ctypedef struct tk_private_attention_options:
        bint causal
        bint in_bfloat16
        bint mask_is_bool
        int64_t window
        double scale
        double softcap

    ctypedef struct tk_private_attention_inputs:
        const tk_view *q
        const tk_view *k
        const tk_view *v
        const tk_view *mask
        const tk_view *sinks
        tk_private_attention_options options

    tk_status tk_private_attention(
        tk_context *, const tk_private_attention_inputs *, const tk_view *out)
    tk_status tk_private_attention_backward(
        tk_context *, const tk_private_attention_inputs *, const tk_view *dy, const tk_view *dq,
        const tk_view *dk, const tk_view *dv)


cdef bint are_plain_heads(cnp.ndarray q, cnp.ndarray k, cnp.ndarray v) noexcept:
    """Whether their shapes agree, with nothing to broadcast."""
    cdef int axis, rank = cnp.PyArray_NDIM(q)
    if rank < 2 or cnp.PyArray_NDIM(k) != rank or cnp.PyArray_NDIM(v) != rank:
        return False
    cdef cnp.npy_intp *of_q = cnp.PyArray_DIMS(q)
    cdef cnp.npy_intp *of_k = cnp.PyArray_DIMS(k)
    for axis in range(rank - 1):
        if of_k[axis] != cnp.PyArray_DIM(v, axis) or (axis < rank - 3 and of_k[axis] != of_q[axis]):
            return False
    if rank > 2 and (of_k[rank - 3] == 0 or of_q[rank - 3] % of_k[rank - 3] != 0):
        return False
    return of_q[rank - 1] == of_k[rank - 1]


cdef bint is_plain_mask(mask, cnp.ndarray q, cnp.ndarray k) except -1:
    if not cnp.PyArray_CheckExact(mask):
        return False
    cdef cnp.ndarray array = <cnp.ndarray>mask
    cdef int back, rank = cnp.PyArray_NDIM(array), full_rank = cnp.PyArray_NDIM(q)
    if rank > full_rank or not (cnp.PyArray_TYPE(array) == cnp.NPY_BOOL or is_plain(mask)):
        return False
    for back in range(1, rank + 1):
        size = cnp.PyArray_DIM(array, rank - back)
        full = cnp.PyArray_DIM(q, full_rank - back)
        if size != 1 and size != (cnp.PyArray_DIM(k, full_rank - 2) if back == 1 else full):
            return False
    return True


cdef bint are_plain_sinks(sinks, cnp.ndarray q) except -1:
    cdef int rank = cnp.PyArray_NDIM(q)
    if not is_plain(sinks) or cnp.PyArray_NDIM(<cnp.ndarray>sinks) != 1:
        return False
    return row_length(sinks) == (cnp.PyArray_DIM(q, rank - 3) if rank > 2 else 1)


cdef tuple attention_shape(cnp.ndarray q, cnp.ndarray v):
    cdef int last = cnp.PyArray_NDIM(q) - 1
    return (<object>q).shape[:last] + (cnp.PyArray_DIM(v, last),)


cdef cnp.ndarray new_attention_result(cnp.ndarray q, cnp.ndarray k, cnp.ndarray v):
    """None if NumPy cannot hold it."""
    with_k, with_v = plain_type(q, k), plain_type(q, v)
    k_decides = cnp.PyArray_TYPE(v) != cnp.NPY_DOUBLE and cnp.PyArray_TYPE(k) != cnp.PyArray_TYPE(q)
    try:
        return empty(attention_shape(q, v), with_k if k_decides else with_v)
    except ValueError:
        return None


cdef bint is_plain_attention_out(cnp.ndarray out, cnp.ndarray q, cnp.ndarray v) except -1:
    cdef int axis, rank = cnp.PyArray_NDIM(q)
    if not cnp.PyArray_ISCARRAY(out) or cnp.PyArray_NDIM(out) != rank:
        return is_plain_output(out, attention_shape(q, v))
    for axis in range(rank - 1):
        if cnp.PyArray_DIM(out, axis) != cnp.PyArray_DIM(q, axis):
            return False
    return cnp.PyArray_DIM(out, rank - 1) == cnp.PyArray_DIM(v, rank - 1)


cdef cnp.ndarray attention_result(q, k, v, mask, sinks, out):
    """Where to write, if the arrays are plain and have no mistake; else None."""
    if not (
        is_plain(q) and is_plain(k) and is_plain(v)
        and are_plain_heads(<cnp.ndarray>q, <cnp.ndarray>k, <cnp.ndarray>v)
        and (mask is None or is_plain_mask(mask, <cnp.ndarray>q, <cnp.ndarray>k))
        and (sinks is None or are_plain_sinks(sinks, <cnp.ndarray>q))
    ):
        return None
    if out is None:
        return new_attention_result(<cnp.ndarray>q, <cnp.ndarray>k, <cnp.ndarray>v)
    cdef cnp.ndarray given = <cnp.ndarray>out
    if not (is_plain(out) and is_plain_attention_out(given, <cnp.ndarray>q, <cnp.ndarray>v)):
        return None
    for array in (q, k, v, mask, sinks):
        if is_near(given, <cnp.ndarray>array, False):
            return None
    return given


cdef bint are_plain_options(causal, window, scale, softcap) except -1:
    return (
        (causal is True or causal is False)
        and (window is None or (causal is True and type(window) is int and 0 < window < 1 << 30))
        and (scale is None or (type(scale) is float and fabs(<double>scale) <= FLT_MAX))
        and (softcap is None or (type(softcap) is float and 0 < <double>softcap <= DBL_MAX))
    )


cdef tk_private_attention_inputs attention_inputs(tk_view *views, q, k, v, mask, sinks, causal,
                                                  window, scale, softcap):
    cdef tk_private_attention_inputs inputs
    cdef tk_private_attention_options *options = &inputs.options
    inputs.q, inputs.k, inputs.v = view_of(views, q), view_of(views + 1, k), view_of(views + 2, v)
    inputs.mask, inputs.sinks = view_of(views + 3, mask), view_of(views + 4, sinks)
    options.causal, options.in_bfloat16 = causal, False
    options.mask_is_bool = mask is not None and cnp.PyArray_TYPE(<cnp.ndarray>mask) == cnp.NPY_BOOL
    options.window = 0 if window is None else <int64_t>window
    options.scale = 1 / sqrt(<double>max(row_length(q), 1)) if scale is None else <double>scale
    options.softcap = 0 if softcap is None else <double>softcap
    return inputs


def attention(q, k, v, mask, sinks, causal, window, scale, softcap, bint in_bfloat16, out, dtype,
              bint is_checked, /):
    if not is_checked:
        if dtype is not None or not are_plain_options(causal, window, scale, softcap):
            return None
        out = attention_result(q, k, v, mask, sinks, out)
        if out is None or (in_bfloat16 and has_float64((q, k, v, out))):
            return None
    cdef tk_view[6] views
    inputs = attention_inputs(views, q, k, v, mask, sinks, causal, window, scale, softcap)
    inputs.options.in_bfloat16 = in_bfloat16
    result = view_of(views + 5, out)
    with nogil:
        status = tk_private_attention(NULL, &inputs, result)
    return finished(status, out)


def attention_backward(dy, q, k, v, mask, sinks, causal, window, scale, softcap, dq, dk, dv, /):
    cdef tk_view[9] views
    inputs = attention_inputs(views, q, k, v, mask, sinks, causal, window, scale, softcap)
    grad, of_q = view_of(views + 5, dy), view_of(views + 6, dq)
    of_k, of_v = view_of(views + 7, dk), view_of(views + 8, dv)
    with nogil:
        status = tk_private_attention_backward(NULL, &inputs, grad, of_q, of_k, of_v)
    return finished(status, dq)
