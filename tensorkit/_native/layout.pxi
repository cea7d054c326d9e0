# The operations that move elements.

from libc.stdlib cimport free, malloc


cdef extern from "ops/ops.h" nogil:
    void tk_private_copy(tk_context *, int64_t size, const tk_view *x, const tk_view *out)
    void tk_private_convert(tk_context *, const tk_view *x, const tk_view *out)
    tk_status tk_private_pack(
        tk_context *, int64_t count, char **parts, int64_t runs, int64_t run_bytes, char *whole,
        bint unpack)


cdef inline void copy_views(int64_t size, const tk_view *source, const tk_view *result) noexcept:
    state = release_gil(result) if size <= 16 else PyEval_SaveThread()
    tk_private_copy(NULL, size, source, result)
    take_gil(state)


def copy(cnp.ndarray x, cnp.ndarray out, /):
    cdef tk_view[2] views
    copy_views(cnp.PyArray_ITEMSIZE(out), view_of(views, x), view_of(views + 1, out))


def convert(cnp.ndarray x, cnp.ndarray out, /):
    cdef tk_view[2] views
    source, result = view_of(views, x), view_of(views + 1, out)
    with nogil:
        tk_private_convert(NULL, source, result)


cpdef bint holds_numbers(array) except -1:
    """Whether it is an ndarray of a native numeric type."""
    if not cnp.PyArray_CheckExact(array):
        return False
    cdef cnp.ndarray given = <cnp.ndarray>array
    return cnp.PyArray_ISNUMBER(given) and cnp.PyArray_ISNOTSWAPPED(given) or is_plain(array)


def are_alike(tuple arrays, /):
    """Whether all hold numbers, in the first one's shape and type."""
    first = arrays[0]
    for array in arrays:
        if not (
            holds_numbers(array)
            and cnp.PyArray_TYPE(<cnp.ndarray>array) == cnp.PyArray_TYPE(<cnp.ndarray>first)
            and cnp.PyArray_SAMESHAPE(<cnp.ndarray>array, <cnp.ndarray>first)
        ):
            return False
    return True


cdef inline void take_axis(tk_view *view, int place, cnp.ndarray array, int axis) noexcept:
    view.shape[place] = cnp.PyArray_DIM(array, axis)
    view.strides[place] = cnp.PyArray_STRIDE(array, axis)


def transpose(x, axes, /):
    """The whole call for plain arguments; else None."""
    if not holds_numbers(x):
        return None
    cdef cnp.ndarray array = <cnp.ndarray>x
    cdef int place, axis, rank = cnp.PyArray_NDIM(array)
    cdef unsigned long long seen = 0
    cdef tk_view[2] views
    cdef cnp.npy_intp[64] sizes
    if axes is not None and (type(axes) is not tuple or len(<tuple>axes) != rank):
        return None
    view_of(views, array)
    for place in range(rank):
        axis = rank - 1 - place if axes is None else plain_axis((<tuple>axes)[place], x)
        if axis < 0 or seen >> axis & 1:
            return None
        seen |= 1ULL << axis
        take_axis(views, place, array, axis)
        sizes[place] = cnp.PyArray_DIM(array, axis)
    result = new_result(rank, sizes, dtype_of(x))
    if result is not None:
        copy_views(cnp.PyArray_ITEMSIZE(array), views, view_of(views + 1, result))
    return result


cdef void copy_each_part(tuple parts, int axis, cnp.ndarray whole, bint unpack) noexcept:
    cdef tk_view[2] views
    cdef Py_ssize_t i
    cdef int place
    view_of(views, whole)
    views[0].rank -= 1
    for place in range(axis, views[0].rank):
        take_axis(views, place, whole, place + 1)
    for i in range(len(parts)):
        views[0].data = cnp.PyArray_BYTES(whole) + i * cnp.PyArray_STRIDE(whole, axis)
        view_of(views + 1, <cnp.ndarray>parts[i])
        copy_views(cnp.PyArray_ITEMSIZE(whole), views + 1 - unpack, views + unpack)


cdef bint list_packed(tuple parts, char **pointers) noexcept:
    """Notes where each part is. Stops, with False, at one that is not contiguous."""
    cdef Py_ssize_t i = 0
    for part in parts:
        if not cnp.PyArray_IS_C_CONTIGUOUS(<cnp.ndarray>part):
            return False
        pointers[i] = cnp.PyArray_BYTES(<cnp.ndarray>part)
        i += 1
    return True


def pack(tuple parts, int axis, cnp.ndarray whole, bint unpack, /):
    """All are of one type."""
    cdef int64_t i, count = len(parts), runs = 1, run_bytes = cnp.PyArray_ITEMSIZE(whole)
    cdef char *data = cnp.PyArray_BYTES(whole)
    for i in range(axis):
        runs *= cnp.PyArray_DIM(whole, i)
    for i in range(axis + 1, cnp.PyArray_NDIM(whole)):
        run_bytes *= cnp.PyArray_DIM(whole, i)
    cdef char **pointers = <char **>malloc((count + 1) * sizeof(char *))
    cdef tk_status status = TK_OK
    if pointers == NULL:
        status = TK_ERR_MEMORY
    elif cnp.PyArray_IS_C_CONTIGUOUS(whole) and list_packed(parts, pointers):
        with nogil:
            status = tk_private_pack(NULL, count, pointers, runs, run_bytes, data, unpack)
    else:
        copy_each_part(parts, axis, whole, unpack)
    free(pointers)
    succeeded(status)
