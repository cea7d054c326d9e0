# Matrix products.

cdef extern from "gemm/gemm.h" nogil:
    ctypedef bint c_bool "bool"

    ctypedef struct tki_packed_operand:
        const tk_prepacked *matrix
        bint is_transposed
        int64_t first_column

    ctypedef struct tk_private_expert_product:
        const tk_view *a
        tki_packed_operand b
        const tk_view *experts
        tk_index_type index_type
        const tk_view *bias
        tk_activation activation
        double alpha
        double beta
        const tk_view *out

    tk_status tk_private_gemm(
        tk_context *, const tk_view *a, const tk_view *b, const tki_packed_operand *,
        const tk_view *bias, tk_activation, double alpha, double beta, tk_compute,
        const tk_view *out)
    tk_status tk_private_gemm_experts(tk_context *, const tk_private_expert_product *)
    const char *tk_private_gemm_method(
        tk_context *, const tk_view *a, const tk_view *b, const tki_packed_operand *,
        tk_compute, const tk_view *out, c_bool *cuts_depth)


cdef bint has_float64(tuple arrays) except -1:
    for array in arrays:
        if array is not None and cnp.PyArray_TYPE(<cnp.ndarray>array) == cnp.NPY_DOUBLE:
            return True
    return False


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


cdef inline tki_packed_operand *packed_operand(tki_packed_operand *operand, Prepacked b,
                                               bint is_transposed) noexcept:
    if b is None:
        return NULL
    operand.matrix, operand.is_transposed, operand.first_column = b.packed, is_transposed, 0
    return operand


def gemm(a, b, Prepacked packed_b, bias, activation_pair function, trans_a, trans_b, alpha, beta,
         int compute, out, dtype, bint is_checked, /):
    """A prepacked b comes with an array of its shape and type."""
    cdef tk_view[4] views
    cdef tk_view *left = views
    cdef tk_view *right = views + 1
    cdef tk_view *product = views + 2
    result_type = plain_type(a, b, out, bias)
    if dtype is not None or result_type is None or not are_plain_scales(alpha, beta, out):
        return None
    if TK_COMPUTE_BFLOAT16X6 <= compute <= TK_COMPUTE_BFLOAT16 and has_float64((a, b, out)):
        return None
    cdef double scale = alpha, old_scale = beta
    view_of(left, a)
    view_of(right, b)
    if trans_a is True:
        swap_last_axes(left)
    elif trans_a is not False:
        return None
    if packed_b is not None and right.rank > 2:
        return None
    if trans_b is True:
        swap_last_axes(right)
    elif trans_b is not False:
        return None
    cdef cnp.npy_intp[64] shape
    rank = product_shape(left, right, shape)
    if rank < 0:
        return None
    offsets = view_of(views + 3, bias)
    if not is_checked:
        columns = right.shape[right.rank - 1] if right.rank > 1 else 1
        if offsets != NULL and (offsets.rank != 1 or offsets.shape[0] != columns):
            return None
        if out is None:
            out = new_result(rank, shape, result_type)
            if out is None:
                return None
        elif not is_ready_for_product(<cnp.ndarray>out, rank, shape, a, b, bias):
            return None

    view_of(product, out)
    if right.rank == 1:
        insert_axis(right, True)
        insert_axis(product, True)
    if left.rank == 1:
        insert_axis(left, False)
        insert_axis(product, False)
    cdef tki_packed_operand operand
    packed = packed_operand(&operand, packed_b, trans_b is True)
    with nogil:
        status = tk_private_gemm(
            NULL, left, right if packed == NULL else NULL, packed, offsets, activation_of(function),
            scale, old_scale, <tk_compute>compute, product)
    return finished(status, out)


def gemm_experts(a, Prepacked stack not None, bint is_transposed, cnp.ndarray experts, bias,
                 activation_pair function, double alpha, double beta, out, /):
    cdef tk_view[4] views
    cdef tk_private_expert_product call
    call.a, call.bias = view_of(views, a), view_of(views + 1, bias)
    call.out = view_of(views + 2, out)
    call.experts, call.index_type = view_of(views + 3, experts), index_type(experts)
    call.activation, call.alpha, call.beta = activation_of(function), alpha, beta
    packed_operand(&call.b, stack, is_transposed)
    with nogil:
        status = tk_private_gemm_experts(NULL, &call)
    return finished(status, out)


def gemm_method(cnp.ndarray a, cnp.ndarray b, Prepacked packed_b, cnp.ndarray out,
                int compute=TK_COMPUTE_DEFAULT, /):
    """For tests. The arrays are matrices, or stacks of them."""
    cdef tk_view[3] views
    cdef tki_packed_operand operand
    packed = packed_operand(&operand, packed_b, False)
    right = view_of(views + 1, b if packed_b is None else None)
    cdef c_bool cuts_depth = False
    cdef str name = tk_private_gemm_method(
        NULL, view_of(views, a), right, packed, <tk_compute>compute, view_of(views + 2, out),
        &cuts_depth)
    return name + ", cut along k" * cuts_depth
