# Matrix products.

cdef extern from "gemm/gemm.h" nogil:
    tk_status tk_private_gemm(
        tk_context *, const tk_view *a, const tk_view *b, const tk_prepacked *,
        const tk_view *bias, tk_activation, double alpha, double beta, const tk_view *out)
    tk_status tk_private_prepack(tk_context *, const tk_view *b, tk_dtype, tk_prepacked **)
    void tk_private_unprepack(tk_context *, const tk_prepacked *, const tk_view *out)
    int64_t tk_private_prepacked_bytes(const tk_prepacked *)


cdef class Prepacked:
    cdef tk_prepacked *packed

    def __cinit__(self, cnp.ndarray b not None, cnp.ndarray of_type not None):
        cdef tk_view view
        cdef tk_dtype packed_type = float_type(of_type)
        view_of(&view, b)
        with nogil:
            status = tk_private_prepack(NULL, &view, packed_type, &self.packed)
        succeeded(status)

    def __dealloc__(self):
        tk_prepacked_destroy(self.packed)

    def nbytes(self):
        return tk_private_prepacked_bytes(self.packed)

    def unpack(self, cnp.ndarray out):
        cdef tk_view view
        view_of(&view, out)
        with nogil:
            tk_private_unprepack(NULL, self.packed, &view)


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
