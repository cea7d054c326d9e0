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


cdef inline void swap_last_axes(tk_view *view) noexcept:
    cdef int last = view.rank - 1
    if last > 0:
        view.shape[last], view.shape[last - 1] = view.shape[last - 1], view.shape[last]
        view.strides[last], view.strides[last - 1] = view.strides[last - 1], view.strides[last]


cdef inline void insert_axis(tk_view *view, bint is_last) noexcept:
    """Makes a vector a matrix, with an axis of 1 that is last or next to last."""
    view.shape[view.rank], view.strides[view.rank] = 1, 0
    view.rank += 1
    if not is_last:
        swap_last_axes(view)


cdef int product_shape(tk_view *a, tk_view *b, cnp.npy_intp *shape) noexcept:
    """Fills in the shape by the rules of np.matmul, and returns its rank; or else -1."""
    if a.rank == 0 or b.rank == 0 or a.shape[a.rank - 1] != b.shape[max(b.rank - 2, 0)]:
        return -1
    cdef int back, rank = 0
    for back in range(max(a.rank, b.rank), 2, -1):
        left = a.shape[a.rank - back] if back <= a.rank else 1
        right = b.shape[b.rank - back] if back <= b.rank else 1
        if left != right and left != 1 and right != 1:
            return -1
        shape[rank] = right if left == 1 else left
        rank += 1
    if a.rank > 1:
        shape[rank] = a.shape[a.rank - 2]
        rank += 1
    if b.rank > 1:
        shape[rank] = b.shape[b.rank - 1]
        rank += 1
    return rank


cdef bint is_ready_for_product(cnp.ndarray out, int rank, cnp.npy_intp *shape, a, b,
                               bias) except -1:
    cdef int axis
    if cnp.PyArray_NDIM(out) != rank or not cnp.PyArray_ISWRITEABLE(out):
        return False
    for axis in range(rank):
        if cnp.PyArray_DIM(out, axis) != shape[axis]:
            return False
    return (
        (cnp.PyArray_IS_C_CONTIGUOUS(out) or is_plain_output(out, (<object>out).shape))
        and not is_near(out, <cnp.ndarray>a, False)
        and not is_near(out, <cnp.ndarray>b, False)
        and (bias is None or not is_near(out, <cnp.ndarray>bias, False))
    )


def gemm(a, b, Prepacked packed_b, bias, activation_pair function, trans_a, trans_b, alpha, beta,
         out, bint is_checked, /):
    """The whole call, if the arguments are plain or Python has checked them; else None, with
    nothing written. A prepacked b comes with an array of its shape and type."""
    cdef tk_view[4] views
    cdef tk_view *left = views
    cdef tk_view *right = views + 1
    cdef tk_view *product = views + 2
    result_type = plain_type(a, b, out, bias)
    if result_type is None or type(alpha) is not float or type(beta) is not float:
        return None
    cdef double scale = alpha, old_scale = beta
    view_of(left, <cnp.ndarray>a)
    view_of(right, <cnp.ndarray>b)
    if trans_a is True:
        swap_last_axes(left)
    elif trans_a is not False:
        return None
    if trans_b is True and packed_b is None:
        swap_last_axes(right)
    elif trans_b is not False:
        return None
    cdef cnp.npy_intp[64] shape
    rank = product_shape(left, right, shape)
    if rank < 0:
        return None
    offsets = view_of(views + 3, <cnp.ndarray>bias)
    if not is_checked:
        columns = right.shape[right.rank - 1] if right.rank > 1 else 1
        if offsets != NULL and (offsets.rank != 1 or offsets.shape[0] != columns):
            return None
        if out is None:
            out = quick_array(rank, shape, result_type) if old_scale == 0 else None
            if out is None:
                return None
        elif not is_ready_for_product(<cnp.ndarray>out, rank, shape, a, b, bias):
            return None

    view_of(product, <cnp.ndarray>out)
    if right.rank == 1:
        insert_axis(right, True)
        insert_axis(product, True)
    if left.rank == 1:
        insert_axis(left, False)
        insert_axis(product, False)
    cdef tk_prepacked *packed = NULL if packed_b is None else packed_b.packed
    with nogil:
        status = tk_private_gemm(
            NULL, left, right if packed == NULL else NULL, packed, offsets, activation_of(function),
            scale, old_scale, product)
    succeeded(status)
    return out
