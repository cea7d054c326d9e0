# What the operations' entries are made of. _tensorkit.pyx says how they are called.

cdef inline bint may_write(cnp.ndarray out, source) noexcept:
    """Whether `source` is None, lies apart from `out`, or is exactly `out`."""
    return source is None or source is out or not is_near(out, <cnp.ndarray>source, True)


cdef cnp.ndarray result_like(x, other, unpromoted, out, dtype):
    """Where to write a result of x's shape, if all are plain; else None."""
    if dtype is not None:
        return None
    result_type = plain_type(x, x if other is None else other, out, unpromoted)
    if result_type is None:
        return None
    cdef cnp.ndarray like = <cnp.ndarray>x, given = <cnp.ndarray>out
    if out is None:
        return new_result(cnp.PyArray_NDIM(like), cnp.PyArray_DIMS(like), result_type)
    if not (cnp.PyArray_SAMESHAPE(given, like) and cnp.PyArray_ISWRITEABLE(given)):
        return None
    if not (cnp.PyArray_IS_C_CONTIGUOUS(given) or is_plain_output(out, x.shape)):
        return None
    if may_write(given, x) and may_write(given, other) and may_write(given, unpromoted):
        return given
    return None


cdef cnp.ndarray new_result(int rank, const cnp.npy_intp *sizes, dtype):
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


cdef inline int plain_axis(axis, array) except -2:
    """An ndarray's axis counted from 0, or -1 if it is not simply an int in range."""
    cdef int rank = cnp.PyArray_NDIM(<cnp.ndarray>array) if cnp.PyArray_CheckExact(array) else 0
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


cdef inline bint same_shape(a, b) noexcept:
    return (
        cnp.PyArray_CheckExact(a)
        and cnp.PyArray_CheckExact(b)
        and cnp.PyArray_SAMESHAPE(<cnp.ndarray>a, <cnp.ndarray>b)
    )


cdef inline bint are_plain_scales(alpha, beta, out) except -1:
    return type(alpha) is float and type(beta) is float and (out is not None or <double>beta == 0)


cdef inline object finished(tk_status status, result):
    """None for a bad index, which Python then looks for."""
    return result if succeeded(status) else None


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
