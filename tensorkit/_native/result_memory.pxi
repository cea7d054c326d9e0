# New arrays. A large one gets its memory from the library, through NumPy's allocator hook, so that
# it is aligned and seldom fresh; it still owns that memory like any other array.

cdef extern from "runtime/result_cache.h" nogil:
    void *tk_private_result_allocate(size_t)
    size_t tk_private_result_bytes(void *)
    void tk_private_result_free(void *)

cdef extern from "numpy/arrayobject.h":
    ctypedef struct PyDataMemAllocator:
        void *(*malloc)(void *, size_t) noexcept nogil
        void *(*calloc)(void *, size_t, size_t) noexcept nogil
        void *(*realloc)(void *, void *, size_t) noexcept nogil
        void (*free)(void *, void *, size_t) noexcept nogil

    ctypedef struct PyDataMem_Handler:
        char name[127]
        uint8_t version
        PyDataMemAllocator allocator

    object PyDataMem_SetHandler(object handler)
    object PyArray_Empty(int rank, const cnp.npy_intp *shape, void *stolen_dtype, int fortran)

cdef enum:
    LARGE_RESULT_BYTES = 128 << 10  # where malloc starts to hand memory back to the system


cdef void *allocate_result(void *context, size_t size) noexcept nogil:
    return tk_private_result_allocate(size)


cdef void *allocate_zeros(void *context, size_t count, size_t size) noexcept nogil:
    cdef void *result = tk_private_result_allocate(count * size)
    return result if result == NULL else memset(result, 0, count * size)


cdef void *resize_result(void *context, void *old, size_t size) noexcept nogil:
    cdef void *result = tk_private_result_allocate(size)
    if result != NULL and old != NULL:
        memcpy(result, old, min(size, tk_private_result_bytes(old)))
        tk_private_result_free(old)
    return result


cdef void free_result(void *context, void *result, size_t size) noexcept nogil:
    tk_private_result_free(result)


cdef PyDataMem_Handler result_handler
strcpy(result_handler.name, b"tensorkit")
result_handler.version = 1
result_handler.allocator.malloc = allocate_result
result_handler.allocator.calloc = allocate_zeros
result_handler.allocator.realloc = resize_result
result_handler.allocator.free = free_result
cdef object result_capsule = PyCapsule_New(&result_handler, b"mem_handler", NULL)


def empty(tuple shape, cnp.dtype dtype not None, /):
    """As np.empty, with its ValueError for a shape that NumPy cannot hold."""
    cdef cnp.npy_intp[64] sizes
    cdef Py_ssize_t axis, rank = len(shape)
    cdef double size = dtype.itemsize
    if rank > 64:
        raise ValueError(f"the number of dimensions must be at most 64, got {rank}")
    for axis in range(rank):
        sizes[axis] = shape[axis]
        size *= sizes[axis]
    previous = PyDataMem_SetHandler(result_capsule) if size >= LARGE_RESULT_BYTES else None
    try:
        Py_INCREF(dtype)
        return PyArray_Empty(<int>rank, sizes, <void *>dtype, False)
    finally:
        if previous is not None:
            PyDataMem_SetHandler(previous)
