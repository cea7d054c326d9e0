# The spline operations.

cdef extern from "spline/spline.h" nogil:
    ctypedef struct tk_spline_arguments:
        int dims
        int degree
        const int64_t *kernel_size
        const uint8_t *is_open

    ctypedef struct tk_weighting_inputs:
        const tk_view *x
        const tk_view *weight
        const tk_view *basis
        const void *weight_index
        tk_index_type index_type

    ctypedef struct tk_conv_views:
        const tk_view *x_source
        const tk_view *x_target
        const tk_view *weight
        const tk_view *root_weight
        const tk_view *bias
        const tk_view *pseudo

    tk_status tk_private_spline_basis(
        tk_context *, const tk_spline_arguments *, const tk_view *pseudo, const tk_view *basis,
        const tk_view *weight_index, tk_index_type)
    tk_status tk_private_spline_basis_backward(
        tk_context *, const tk_spline_arguments *, const tk_view *grad_basis,
        const tk_view *pseudo, bint forward_was_f64, const tk_view *grad_pseudo)
    tk_status tk_private_spline_weighting(
        tk_context *, const tk_weighting_inputs *, const tk_view *out)
    tk_status tk_private_spline_weighting_backward(
        tk_context *, const tk_weighting_inputs *, const tk_view *grad_out, const tk_view *grad_x,
        const tk_view *grad_weight, const tk_view *grad_basis)
    tk_status tk_private_spline_graph(
        tk_context *, int64_t num_sources, int64_t num_targets, const void *sources,
        const void *targets, tk_index_type, const tk_view *pseudo, const tk_spline_arguments *,
        tk_aggregation, tk_spline_graph **)
    void tk_private_spline_graph_edges(
        const tk_spline_graph *, int32_t *sources, int32_t *targets, void *pseudo)
    bint tk_private_spline_graph_has_edges(
        tk_context *, const tk_spline_graph *, const void *sources, const void *targets,
        tk_index_type, const void *pseudo)
    int64_t tk_private_spline_graph_bytes(const tk_spline_graph *)
    tk_status tk_private_spline_conv(
        tk_context *, const tk_spline_graph *, const tk_conv_views *inputs, tk_activation,
        const tk_view *out)
    tk_status tk_private_spline_conv_backward(
        tk_context *, const tk_spline_graph *, const tk_conv_views *inputs,
        const tk_view *grad_out, const tk_conv_views *grads)


ctypedef fused node_index:
    int32_t
    int64_t


cdef inline tk_spline_arguments spline_of(const int64_t[::1] sizes, const uint8_t[::1] is_open,
                                          int degree) noexcept nogil:
    return tk_spline_arguments(<int>sizes.shape[0], degree, &sizes[0], &is_open[0])


def spline_basis(cnp.ndarray pseudo, const int64_t[::1] sizes, const uint8_t[::1] is_open,
                 int degree, cnp.ndarray basis, cnp.ndarray weight_index, /):
    cdef tk_view[3] views
    cdef tk_spline_arguments spline = spline_of(sizes, is_open, degree)
    source, values = view_of(views, pseudo), view_of(views + 1, basis)
    indices, width = view_of(views + 2, weight_index), index_type(weight_index)
    with nogil:
        status = tk_private_spline_basis(NULL, &spline, source, values, indices, width)
    return succeeded(status)


def spline_basis_backward(cnp.ndarray grad_basis, cnp.ndarray pseudo, const int64_t[::1] sizes,
                          const uint8_t[::1] is_open, int degree, bint forward_was_f64,
                          cnp.ndarray grad_pseudo, /):
    cdef tk_view[3] views
    cdef tk_spline_arguments spline = spline_of(sizes, is_open, degree)
    grad, source = view_of(views, grad_basis), view_of(views + 1, pseudo)
    result = view_of(views + 2, grad_pseudo)
    with nogil:
        status = tk_private_spline_basis_backward(
            NULL, &spline, grad, source, forward_was_f64, result)
    return succeeded(status)


cdef tk_weighting_inputs weighting_inputs(tk_view *views, cnp.ndarray x, cnp.ndarray weight,
                                          cnp.ndarray basis, cnp.ndarray indices) noexcept:
    return tk_weighting_inputs(view_of(views, x), view_of(views + 1, weight),
                               view_of(views + 2, basis), cnp.PyArray_DATA(indices),
                               index_type(indices))


def spline_weighting(cnp.ndarray x, cnp.ndarray weight, cnp.ndarray basis,
                     cnp.ndarray weight_index, cnp.ndarray out, /):
    cdef tk_view[4] views
    cdef tk_weighting_inputs inputs = weighting_inputs(views, x, weight, basis, weight_index)
    result = view_of(views + 3, out)
    with nogil:
        status = tk_private_spline_weighting(NULL, &inputs, result)
    return succeeded(status)


def spline_weighting_backward(cnp.ndarray grad_out, cnp.ndarray x, cnp.ndarray weight,
                              cnp.ndarray basis, cnp.ndarray weight_index, cnp.ndarray grad_x,
                              cnp.ndarray grad_weight, cnp.ndarray grad_basis, /):
    cdef tk_view[7] views
    cdef tk_weighting_inputs inputs = weighting_inputs(views, x, weight, basis, weight_index)
    grad, of_x = view_of(views + 3, grad_out), view_of(views + 4, grad_x)
    of_weight, of_basis = view_of(views + 5, grad_weight), view_of(views + 6, grad_basis)
    with nogil:
        status = tk_private_spline_weighting_backward(
            NULL, &inputs, grad, of_x, of_weight, of_basis)
    return succeeded(status)


cdef class Graph:
    """Made by build_graph."""

    cdef tk_spline_graph *graph

    def __dealloc__(self):
        tk_spline_graph_destroy(self.graph)

    def copy_edges(self, int32_t[:, ::1] edge_index, cnp.ndarray pseudo):
        tk_private_spline_graph_edges(
            self.graph, &edge_index[0, 0], &edge_index[1, 0], cnp.PyArray_DATA(pseudo))

    def has_edges(self, cnp.ndarray sources, cnp.ndarray targets, cnp.ndarray pseudo):
        """The arrays are packed, and of the shapes and float type that the graph was made from."""
        cdef tk_index_type width = index_type(sources)
        cdef const void *first = cnp.PyArray_DATA(sources)
        cdef const void *second = cnp.PyArray_DATA(targets)
        cdef const void *points = cnp.PyArray_DATA(pseudo)
        with nogil:
            same = tk_private_spline_graph_has_edges(NULL, self.graph, first, second, width, points)
        return same

    def nbytes(self):
        return tk_private_spline_graph_bytes(self.graph)


def build_graph(const node_index[::1] sources, const node_index[::1] targets, int64_t num_sources,
                int64_t num_targets, cnp.ndarray pseudo, const int64_t[::1] sizes,
                const uint8_t[::1] is_open, int degree, int aggregation):
    """The graph, or None if a node or a pseudo-coordinate is bad."""
    cdef tk_view view
    cdef tk_spline_arguments spline = spline_of(sizes, is_open, degree)
    cdef tk_index_type width = TK_I64 if node_index is int64_t else TK_I32
    cdef Graph result = Graph()
    view_of(&view, pseudo)
    with nogil:
        status = tk_private_spline_graph(
            NULL, num_sources, num_targets, &sources[0], &targets[0], width, &view, &spline,
            <tk_aggregation>aggregation, &result.graph)
    return result if succeeded(status) else None


cdef tk_conv_views conv_views(tk_view *views, tuple arrays):
    """From six arrays or Nones, in the struct's order. One array on both sides is one view."""
    cdef const tk_view *found[6]
    cdef int i
    for i in range(6):
        found[i] = view_of(views + i, arrays[i])
    if arrays[1] is arrays[0]:
        found[1] = found[0]
    return tk_conv_views(found[0], found[1], found[2], found[3], found[4], found[5])


def spline_conv(Graph graph not None, tuple operands, activation_pair function, cnp.ndarray out, /):
    cdef tk_view[7] views
    cdef tk_conv_views inputs = conv_views(views, operands)
    result = view_of(views + 6, out)
    with nogil:
        status = tk_private_spline_conv(
            NULL, graph.graph, &inputs, activation_of(function), result)
    succeeded(status)


def spline_conv_backward(Graph graph not None, tuple operands, cnp.ndarray grad_out,
                         tuple gradients, /):
    cdef tk_view[13] views
    cdef tk_conv_views inputs = conv_views(views, operands)
    cdef tk_conv_views grads = conv_views(views + 6, gradients)
    grad = view_of(views + 12, grad_out)
    with nogil:
        status = tk_private_spline_conv_backward(NULL, graph.graph, &inputs, grad, &grads)
    succeeded(status)
