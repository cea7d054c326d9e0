# The pointwise and row operations.

cdef extern from "ops/ops.h" nogil:
    const char *tk_private_activation_name(tk_activation_kind)
    bint tk_private_activation_has_parameter(tk_activation_kind)
    bint tk_private_activation_has_slope_from_y(tk_activation)

    tk_status tk_private_activation(
        tk_context *, tk_activation, double alpha, const tk_view *x, const tk_view *gate,
        double beta, const tk_view *out)
    tk_status tk_private_activation_backward(
        tk_context *, tk_activation, double alpha, const tk_view *x_or_y, bint is_y,
        const tk_view *dy, double beta, const tk_view *out)
    tk_status tk_private_elementwise(
        tk_context *, tk_op, double alpha0, const tk_view *x0, double alpha1, const tk_view *x1,
        double beta, const tk_view *out)
    tk_status tk_private_softmax(tk_context *, const tk_view *x, const tk_view *out)
    tk_status tk_private_layer_norm(
        tk_context *, const tk_view *x, const tk_view *weight, const tk_view *bias, double eps,
        const tk_view *out)
    tk_status tk_private_rms_norm(
        tk_context *, const tk_view *x, const tk_view *weight, double eps, const tk_view *out)
    tk_status tk_private_rotary(
        tk_context *, const tk_view *x, const tk_view *cos, const tk_view *sin, bint interleaved,
        const tk_view *out)
    tk_status tk_private_top_k(
        tk_context *, const tk_view *x, bint largest, const tk_view *values,
        const tk_view *indices)


cdef extern from "Python.h":
    ctypedef struct PyThreadState
    PyThreadState *PyEval_SaveThread()
    void PyEval_RestoreThread(PyThreadState *)

cdef enum:
    BRIEF_CALL_ELEMENTS = 4096  # done about as soon as another thread could take the GIL


cdef inline PyThreadState *release_gil(const tk_view *largest) noexcept:
    """Unless the call is brief. Only C may run until `take_gil`."""
    cdef double count = 1
    cdef int axis
    for axis in range(largest.rank):
        count *= largest.shape[axis]
    return PyEval_SaveThread() if count > BRIEF_CALL_ELEMENTS else NULL


cdef inline void take_gil(PyThreadState *state) noexcept:
    if state != NULL:
        PyEval_RestoreThread(state)


def activation_kinds():
    """Each kind's name, and its default parameter or None if it takes none."""
    cdef tk_activation_kind kind = TK_IDENTITY
    kinds = []
    while tk_private_activation_name(kind) != NULL:
        parameter = None
        if tk_private_activation_has_parameter(kind):
            parameter = tk_activation_default(kind).parameter
        kinds.append((tk_private_activation_name(kind), parameter))
        kind = <tk_activation_kind>(kind + 1)
    return kinds


def has_slope_from_y(activation_pair function):
    return tk_private_activation_has_slope_from_y(activation_of(function))


cpdef activation(activation_pair function, double alpha, cnp.ndarray x, cnp.ndarray gate,
                 double beta, cnp.ndarray out):
    cdef tk_view[3] views
    source, factor, result = view_of(views, x), view_of(views + 1, gate), view_of(views + 2, out)
    state = release_gil(source)
    status = tk_private_activation(
        NULL, activation_of(function), alpha, source, factor, beta, result)
    take_gil(state)
    succeeded(status)


def activation_backward(activation_pair function, double alpha, cnp.ndarray x_or_y, bint is_y,
                        cnp.ndarray dy, double beta, cnp.ndarray out, /):
    cdef tk_view[3] views
    at, grad, result = view_of(views, x_or_y), view_of(views + 1, dy), view_of(views + 2, out)
    state = release_gil(result)
    status = tk_private_activation_backward(
        NULL, activation_of(function), alpha, at, is_y, grad, beta, result)
    take_gil(state)
    succeeded(status)


cpdef elementwise(int op, double alpha0, cnp.ndarray x0, double alpha1, cnp.ndarray x1,
                  double beta, cnp.ndarray out):
    cdef tk_view[3] views
    first, second, result = view_of(views, x0), view_of(views + 1, x1), view_of(views + 2, out)
    state = release_gil(result)
    status = tk_private_elementwise(
        NULL, <tk_op>op, alpha0, first, alpha1, second, beta, result)
    take_gil(state)
    succeeded(status)


cdef inline const tk_view *with_last_axis(tk_view *view, cnp.ndarray array, int axis) noexcept:
    """The view of an array, with `axis` and the last one swapped."""
    cdef int last = cnp.PyArray_NDIM(array) - 1
    view_of(view, array)
    view.shape[axis], view.shape[last] = view.shape[last], view.shape[axis]
    view.strides[axis], view.strides[last] = view.strides[last], view.strides[axis]
    return view


cpdef softmax(cnp.ndarray x, int axis, cnp.ndarray out):
    cdef tk_view[2] views
    source, result = with_last_axis(views, x, axis), with_last_axis(views + 1, out, axis)
    state = release_gil(source)
    status = tk_private_softmax(NULL, source, result)
    take_gil(state)
    succeeded(status)


cpdef layer_norm(cnp.ndarray x, cnp.ndarray weight, cnp.ndarray bias, double eps, cnp.ndarray out):
    cdef tk_view[4] views
    source, result = view_of(views, x), view_of(views + 1, out)
    scales, offsets = view_of(views + 2, weight), view_of(views + 3, bias)
    state = release_gil(source)
    status = tk_private_layer_norm(NULL, source, scales, offsets, eps, result)
    take_gil(state)
    succeeded(status)


cpdef rms_norm(cnp.ndarray x, cnp.ndarray weight, double eps, cnp.ndarray out):
    cdef tk_view[3] views
    source, scales, result = view_of(views, x), view_of(views + 1, weight), view_of(views + 2, out)
    state = release_gil(source)
    status = tk_private_rms_norm(NULL, source, scales, eps, result)
    take_gil(state)
    succeeded(status)


cpdef rotary(cnp.ndarray x, cnp.ndarray cos, cnp.ndarray sin, bint interleaved, cnp.ndarray out):
    cdef tk_view[4] views
    source, result = view_of(views, x), view_of(views + 1, out)
    cosines, sines = view_of(views + 2, cos), view_of(views + 3, sin)
    state = release_gil(source)
    status = tk_private_rotary(NULL, source, cosines, sines, interleaved, result)
    take_gil(state)
    succeeded(status)


cpdef top_k(cnp.ndarray x, int axis, bint largest, cnp.ndarray values, cnp.ndarray indices):
    cdef tk_view[3] views
    source = with_last_axis(views, x, axis)
    best = with_last_axis(views + 1, values, axis)
    places = with_last_axis(views + 2, indices, axis)
    state = release_gil(source)
    status = tk_private_top_k(NULL, source, largest, best, places)
    take_gil(state)
    succeeded(status)


include "quick_ops.pxi"
include "layout.pxi"
