# Matrix products.

cdef extern from "gemm/gemm.h" nogil:
    tk_status tk_private_gemm(
        tk_context *, const tk_view *a, const tk_view *b, const tk_prepacked *,
        const tk_view *bias, tk_activation, double alpha, double beta, const tk_view *out)
    tk_status tk_private_prepack(tk_context *, const tk_view *b, tk_dtype, tk_prepacked **)
    void tk_private_unprepack(tk_context *, const tk_prepacked *, const tk_view *out)
    tk_status tk_private_prepack_blocks(
        tk_context *, tk_format, tk_compute, int64_t k, const tk_view *blocks, tk_prepacked **)
    void tk_private_unprepack_blocks(tk_context *, const tk_prepacked *, const tk_view *blocks)
    tk_status tk_private_prepack_quantized(
        tk_context *, tk_format, tk_compute, const tk_view *b, tk_prepacked **)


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

    def unpack_blocks(self, cnp.ndarray blocks):
        cdef tk_view view
        view_of(&view, blocks)
        with nogil:
            tk_private_unprepack_blocks(NULL, self.packed, &view)


cdef Prepacked if_made(Prepacked result, tk_status status, tk_view *source):
    if status == TK_ERR_MEMORY:
        shape = source.shape[0], source.shape[1]
        raise MemoryError(f"tensorkit could not allocate a prepacked copy of shape {shape}")
    return result if status == TK_OK else None


def prepack(cnp.ndarray b, cnp.ndarray of_type, /):
    cdef tk_view view
    cdef tk_dtype packed_type = float_type(of_type)
    cdef Prepacked result = Prepacked()
    view_of(&view, b)
    with nogil:
        status = tk_private_prepack(NULL, &view, packed_type, &result.packed)
    return if_made(result, status, &view)


def prepack_blocks(int format, int compute, int64_t k, cnp.ndarray blocks, /):
    cdef tk_view view
    cdef Prepacked result = Prepacked()
    view_of(&view, blocks)
    with nogil:
        status = tk_private_prepack_blocks(
            NULL, <tk_format>format, <tk_compute>compute, k, &view, &result.packed)
    return if_made(result, status, &view)


def prepack_quantized(int format, int compute, cnp.ndarray b, /):
    """None for a value out of range."""
    cdef tk_view view
    cdef Prepacked result = Prepacked()
    view_of(&view, b)
    with nogil:
        status = tk_private_prepack_quantized(
            NULL, <tk_format>format, <tk_compute>compute, &view, &result.packed)
    return if_made(result, status, &view)


def gemm(cnp.ndarray a, cnp.ndarray b, Prepacked packed_b, cnp.ndarray bias,
         activation_pair function, double alpha, double beta, cnp.ndarray out, /):
    cdef tk_view[4] views
    cdef tk_prepacked *packed = NULL if packed_b is None else packed_b.packed
    left, offsets, result = view_of(views, a), view_of(views + 1, bias), view_of(views + 2, out)
    right = view_of(views + 3, b) if packed == NULL else NULL
    with nogil:
        status = tk_private_gemm(
            NULL, left, right, packed, offsets, activation_of(function), alpha, beta, result)
    succeeded(status)
