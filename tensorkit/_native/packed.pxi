# Prepacked matrices and quantised formats. Blocks are a matrix of uint8 with contiguous rows.

cdef extern from "packed/prepack.h" nogil:
    tk_status tk_private_prepack(
        tk_context *, const tk_view *b, tk_dtype, tk_format, tk_compute, tk_prepacked **)
    void tk_private_unprepack(tk_context *, const tk_prepacked *, const tk_view *out)
    tk_status tk_private_prepack_blocks(
        tk_context *, tk_format, tk_compute, int64_t k, const tk_view *blocks, tk_prepacked **)
    void tk_private_unprepack_blocks(tk_context *, const tk_prepacked *, const tk_view *blocks)
    tk_status tk_private_take(
        tk_context *, const tk_prepacked *, const void *columns, tk_index_type, const tk_view *out)

cdef extern from "packed/quantize.h" nogil:
    ctypedef struct tki_format:
        const char *name
        int weights
        int bytes
        float lowest
        float highest

    const tki_format *tk_private_format(tk_format)
    tk_status tk_private_quantize(tk_context *, tk_format, const tk_view *x, const tk_view *blocks)
    tk_status tk_private_dequantize(
        tk_context *, tk_format, const tk_view *blocks, const tk_view *out)


def formats():
    """Each one's tk_format, name, weights and bytes in a block, and lowest and highest value."""
    cdef int number = TK_UNQUANTIZED + 1
    found = []
    while tk_private_format(<tk_format>number) != NULL:
        f = tk_private_format(<tk_format>number)
        found.append((number, f.name, f.weights, f.bytes, f.lowest, f.highest))
        number += 1
    return found


def quantize(int format, cnp.ndarray x, cnp.ndarray blocks, /):
    """False for a value out of range."""
    cdef tk_view[2] views
    source, result = view_of(views, x), view_of(views + 1, blocks)
    with nogil:
        status = tk_private_quantize(NULL, <tk_format>format, source, result)
    return succeeded(status)


def dequantize(int format, cnp.ndarray blocks, cnp.ndarray out, /):
    cdef tk_view[2] views
    source, result = view_of(views, blocks), view_of(views + 1, out)
    with nogil:
        status = tk_private_dequantize(NULL, <tk_format>format, source, result)
    succeeded(status)


cdef class Prepacked:
    cdef tk_prepacked *packed

    def __dealloc__(self):
        tk_prepacked_destroy(self.packed)

    def nbytes(self):
        return tk_prepacked_bytes(self.packed)

    def unpack(self, cnp.ndarray out):
        cdef tk_view view
        view_of(&view, out)
        with nogil:
            tk_private_unprepack(NULL, self.packed, &view)

    def take(self, cnp.ndarray columns, cnp.ndarray out):
        cdef tk_view view
        cdef const void *indices = cnp.PyArray_DATA(columns)
        width = index_type(columns)
        view_of(&view, out)
        with nogil:
            status = tk_private_take(NULL, self.packed, indices, width, &view)
        return succeeded(status)

    def unpack_blocks(self, cnp.ndarray blocks):
        cdef tk_view view
        view_of(&view, blocks)
        with nogil:
            tk_private_unprepack_blocks(NULL, self.packed, &view)


cdef Prepacked if_made(Prepacked result, tk_status status, tk_view *source):
    if status == TK_ERR_MEMORY:
        shape = tuple([source.shape[axis] for axis in range(source.rank)])
        raise MemoryError(f"tensorkit could not allocate a prepacked copy of shape {shape}")
    return result if status == TK_OK else None


def prepack(cnp.ndarray b, cnp.ndarray of_type, int format, int compute, /):
    """None for a value out of the format's range."""
    cdef tk_view view
    cdef tk_dtype packed_type = float_type(of_type)
    cdef Prepacked result = Prepacked()
    view_of(&view, b)
    with nogil:
        status = tk_private_prepack(
            NULL, &view, packed_type, <tk_format>format, <tk_compute>compute, &result.packed)
    return if_made(result, status, &view)


def prepack_blocks(int format, int compute, int64_t k, cnp.ndarray blocks, /):
    cdef tk_view view
    cdef Prepacked result = Prepacked()
    view_of(&view, blocks)
    with nogil:
        status = tk_private_prepack_blocks(
            NULL, <tk_format>format, <tk_compute>compute, k, &view, &result.packed)
    return if_made(result, status, &view)
