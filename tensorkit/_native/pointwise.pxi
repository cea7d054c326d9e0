# The pointwise operations.

cdef extern from "ops/ops.h" nogil:
    const char *tk_private_activation_name(tk_activation_kind)
    bint tk_private_activation_has_parameter(tk_activation_kind)
    bint tk_private_activation_has_slope_from_y(tk_activation)

    tk_status tk_private_activation(
        tk_context *, tk_activation, double alpha, const tk_view *x, const tk_view *gate,
        double beta, const tk_view *out)
    tk_status tk_private_activation_backward(
        tk_context *, tk_activation, double alpha, const tk_view *x_or_y, bint is_y,
        const tk_view *dy, const tk_view *gate, double beta, const tk_view *out)
    tk_status tk_private_elementwise(
        tk_context *, tk_op, double alpha0, const tk_view *x0, double alpha1, const tk_view *x1,
        double beta, const tk_view *out)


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


def activation(activation_pair function, x, gate, alpha, beta, out, dtype, bint is_checked, /):
    if not is_checked:
        if not (are_plain_scales(alpha, beta, out) and (gate is None or same_shape(gate, x))):
            return None
        out = result_like(x, gate, None, out, dtype)
        if out is None:
            return None
    cdef tk_view[3] views
    cdef double scale = alpha, old_scale = beta
    source, factor, result = view_of(views, x), view_of(views + 1, gate), view_of(views + 2, out)
    state = release_gil(source)
    status = tk_private_activation(
        NULL, activation_of(function), scale, source, factor, old_scale, result)
    take_gil(state)
    return finished(status, out)


def activation_backward(activation_pair function, dy, x_or_y, bint is_y, gate, alpha, beta, out,
                        dtype, bint is_checked, /):
    if not is_checked:
        if not (are_plain_scales(alpha, beta, out) and same_shape(dy, x_or_y)):
            return None
        if gate is not None and not (same_shape(dy, gate) and dtype_of(gate) is dtype_of(dy)):
            return None
        out = result_like(dy, x_or_y, gate, out, dtype)
        if out is None:
            return None
    cdef tk_view[4] views
    cdef double scale = alpha, old_scale = beta
    factor = view_of(views + 3, gate)
    at, grad, result = view_of(views, x_or_y), view_of(views + 1, dy), view_of(views + 2, out)
    state = release_gil(result)
    status = tk_private_activation_backward(
        NULL, activation_of(function), scale, at, is_y, grad, factor, old_scale, result)
    take_gil(state)
    return finished(status, out)


def elementwise(int op, x0, x1, alpha0, alpha1, beta, out, dtype, bint is_checked, /):
    if not is_checked:
        if not (type(alpha0) is float and are_plain_scales(alpha1, beta, out)):
            return None
        if broadcasts_to(x1, x0, 0):
            out = result_like(x0, x1, None, out, dtype)
        else:
            out = result_like(x1, x0, None, out, dtype) if broadcasts_to(x0, x1, 0) else None
        if out is None:
            return None
    cdef tk_view[3] views
    cdef double scale0 = alpha0, scale1 = alpha1, old_scale = beta
    first, second, result = view_of(views, x0), view_of(views + 1, x1), view_of(views + 2, out)
    state = release_gil(result)
    status = tk_private_elementwise(
        NULL, <tk_op>op, scale0, first, scale1, second, old_scale, result)
    take_gil(state)
    return finished(status, out)
