# Reads NumPy's array headers: into views for C, and into the quick answers that let Python skip
# its full diagnosis. A memoryview would cost 0.3 us an array, stop at 8 axes and refuse bfloat16.

cdef inline tk_dtype float_type(cnp.ndarray array) noexcept:
    """Python has ruled out every other type that could be taken for bfloat16."""
    cdef int number = cnp.PyArray_TYPE(array)
    if number == cnp.NPY_FLOAT:
        return TK_F32
    if number == cnp.NPY_DOUBLE:
        return TK_F64
    return TK_F16 if number == cnp.NPY_FLOAT16 else TK_BF16


cdef inline const tk_view *view_of(tk_view *view, given) noexcept:
    """Fill `view` from an ndarray and return it, or return NULL for None."""
    cdef int axis
    if given is None:
        return NULL
    cdef cnp.ndarray array = <cnp.ndarray>given
    view.data = cnp.PyArray_BYTES(array)
    view.type = float_type(array)
    view.rank = cnp.PyArray_NDIM(array)
    for axis in range(view.rank):
        view.shape[axis] = cnp.PyArray_DIM(array, axis)
        view.strides[axis] = cnp.PyArray_STRIDE(array, axis)
    return view


cpdef bint is_clean(cnp.ndarray array):
    """Whether the byte order is native, and address and strides are whole elements."""
    cdef int axis
    cdef size_t bits = <size_t>cnp.PyArray_BYTES(array)
    for axis in range(cnp.PyArray_NDIM(array)):
        if cnp.PyArray_DIM(array, axis) > 1:
            bits |= <size_t>cnp.PyArray_STRIDE(array, axis)
    return bits & (cnp.PyArray_ITEMSIZE(array) - 1) == 0 and cnp.PyArray_ISNOTSWAPPED(array)


cdef object FLOAT32 = cnp.PyArray_DescrFromType(cnp.NPY_FLOAT)
cdef int bfloat16_number = -1  # NumPy picks it when ml_dtypes is imported


cdef inline bint is_plain(array) except -1:
    """Whether it is a clean ndarray of one of the four float types."""
    global bfloat16_number
    if not cnp.PyArray_CheckExact(array):
        return False
    cdef int number = cnp.PyArray_TYPE(<cnp.ndarray>array)
    if number not in (cnp.NPY_FLOAT, cnp.NPY_DOUBLE, cnp.NPY_FLOAT16, bfloat16_number):
        if array.dtype.type.__name__ != "bfloat16":
            return False
        bfloat16_number = number
    return is_clean(<cnp.ndarray>array)


cdef inline object dtype_of(array):
    return <object>cnp.PyArray_DESCR(<cnp.ndarray>array)


cpdef plain_type(first, second, out=None, unpromoted=None):
    """The result's type, if each array is plain; else None. `unpromoted` is such as a bias."""
    if not (
        is_plain(first)
        and (second is first or is_plain(second))
        and (unpromoted is None or is_plain(unpromoted))
    ):
        return None
    if out is not None:
        return dtype_of(out) if is_plain(out) else None
    cdef int one = cnp.PyArray_TYPE(<cnp.ndarray>first)
    cdef int other = cnp.PyArray_TYPE(<cnp.ndarray>second)
    if one == other or one == cnp.NPY_DOUBLE:
        return dtype_of(first)
    return dtype_of(second) if other == cnp.NPY_DOUBLE else FLOAT32


cdef inline int64_t reach(cnp.ndarray array, int axis) noexcept:
    return (cnp.PyArray_DIM(array, axis) - 1) * cnp.PyArray_STRIDE(array, axis)


cdef (size_t, size_t) byte_bounds(cnp.ndarray array) noexcept:
    cdef size_t low = <size_t>cnp.PyArray_BYTES(array), high = low + cnp.PyArray_ITEMSIZE(array)
    cdef int axis
    for axis in range(cnp.PyArray_NDIM(array)):
        low += min(reach(array, axis), 0)
        high += max(reach(array, axis), 0)
    return low, high


cdef bint same_elements(cnp.ndarray a, cnp.ndarray b) noexcept:
    cdef int axis
    if cnp.PyArray_BYTES(a) != cnp.PyArray_BYTES(b) or not cnp.PyArray_SAMESHAPE(a, b):
        return False
    for axis in range(cnp.PyArray_NDIM(a)):
        if reach(a, axis) != reach(b, axis):
            return False
    return cnp.PyArray_TYPE(a) == cnp.PyArray_TYPE(b)


cdef inline bint is_near(cnp.ndarray out, cnp.ndarray array, bint in_place) noexcept:
    cdef size_t low, high, other_low, other_high
    if array is None:
        return False
    low, high = byte_bounds(out)
    other_low, other_high = byte_bounds(array)
    return low < other_high and other_low < high and not (in_place and same_elements(out, array))


def within_span(cnp.ndarray out not None, tuple inputs, bint in_place, /):
    """The inputs whose span meets out's, but for those that are exactly out if `in_place`."""
    return [array for array in inputs if is_near(out, array, in_place)]


cpdef bint is_plain_output(out, tuple shape) except -1:
    """Whether it is a writable ndarray of this shape, whose axes nest and so cannot overlap."""
    if not cnp.PyArray_CheckExact(out):
        return False
    cdef cnp.ndarray array = <cnp.ndarray>out
    cdef int axis, other, rank = cnp.PyArray_NDIM(array)
    cdef int64_t stride, inner
    if rank != len(shape) or not cnp.PyArray_ISWRITEABLE(array):
        return False
    for axis in range(rank):
        if cnp.PyArray_DIM(array, axis) != <int64_t>shape[axis]:
            return False
        stride = llabs(cnp.PyArray_STRIDE(array, axis))
        inner = cnp.PyArray_ITEMSIZE(array)
        for other in range(rank):
            if other != axis and llabs(cnp.PyArray_STRIDE(array, other)) <= stride:
                inner += llabs(reach(array, other))
        if cnp.PyArray_DIM(array, axis) > 1 and stride < inner:
            return False
    return True


def is_ready_output(out, tuple shape, tuple inputs, bint in_place, /):
    """Whether it is a plain, clean output with no input within its span."""
    if not (is_plain_output(out, shape) and is_clean(<cnp.ndarray>out)):
        return False
    for array in inputs:
        if is_near(<cnp.ndarray>out, array, in_place):
            return False
    return True


cdef inline tk_index_type index_type(cnp.ndarray indices) noexcept:
    return TK_I64 if cnp.PyArray_ITEMSIZE(indices) == 8 else TK_I32


def make_writable(cnp.ndarray array not None, /):
    """For the view of a tensor: NumPy takes what comes through DLPack for read-only."""
    cnp.PyArray_ENABLEFLAGS(array, cnp.NPY_ARRAY_WRITEABLE)
