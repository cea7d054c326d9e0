/* Reading batches of edges. */
#include "edge_reader.h"

tki_edge_reader tki_take_edge_reader(tki_arena *arena, const tk_spline_graph *graph,
                                     int64_t edges) {
    tki_edge_reader reader = {.pseudo = graph->pseudo};
    reader.basis_work = tki_take(arena, 1, sizeof(tki_basis_work));
    reader.gathered_pseudo = tki_take(arena, edges, graph->pseudo.row_stride);
    reader.grad_pseudo = tki_take(arena, edges * graph->spline.dims, sizeof(double));
    reader.edges = tki_take(arena, edges, sizeof(int64_t));
    reader.owners = tki_take(arena, edges, sizeof(int32_t));
    return reader;
}

static inline void gather(int64_t count, const int64_t *edges, const char *from, int64_t bytes,
                          char *to) {
    for (int64_t i = 0; i < count; i++) memcpy(to + i * bytes, from + edges[i] * bytes, bytes);
}

/* A constant size turns each memcpy into a move or two. */
static void gather_rows(int64_t count, const int64_t *edges, const void *from, int64_t bytes,
                        void *to) {
    switch (bytes) {
    case 4: gather(count, edges, from, 4, to); break;
    case 8: gather(count, edges, from, 8, to); break;
    case 12: gather(count, edges, from, 12, to); break;
    default: gather(count, edges, from, bytes, to);
    }
}

void tki_read_edges(const tk_spline_graph *graph, const tki_graph_side *side, const int64_t *order,
                    int64_t first, int64_t count, tki_edge_reader *reader, tki_batch *batch) {
    const int64_t splines = graph->spline.num_splines;
    int64_t *edges = reader->edges;
    batch->edges = count;
    if (order) {
        memmove(edges, order + first, count * sizeof *edges);
        gather_rows(count, edges, side->others, sizeof(int32_t), batch->sources);
        gather_rows(count, edges, side->owners, sizeof(int32_t), reader->owners);
        reader->pseudo.data = reader->gathered_pseudo;
        gather_rows(count, edges, graph->pseudo.data, graph->pseudo.row_stride,
                    reader->pseudo.data);
    } else {
        for (int64_t i = 0; i < count; i++) edges[i] = first + i;
        memcpy(batch->sources, side->others + first, count * sizeof(int32_t));
        memcpy(reader->owners, side->owners + first, count * sizeof(int32_t));
        reader->pseudo = tki_at(graph->pseudo, first, 0);
    }
    tki_basis_rows(tki_kernels_for(graph->basis_type == TK_F64), &graph->spline, count,
                   reader->pseudo, tki_dense(batch->basis, graph->basis_type, splines),
                   tki_dense(batch->weight_index, TK_F32, splines), TK_I32, reader->basis_work);
}

/* In the graph's precision, so that each edge falls in the cell that it fell in going forward. */
void tki_store_grad_pseudo(const tk_spline_graph *graph, const tki_edge_reader *reader,
                           int64_t count, tki_matrix grad_basis, const tk_view *grad_pseudo) {
    const tki_kernels *kernels = tki_kernels_for(graph->basis_type == TK_F64);
    const int64_t dims = graph->spline.dims;
    const tki_matrix rows = tki_dense(reader->grad_pseudo, grad_pseudo->type, dims);
    tki_basis_backward_rows(kernels, &graph->spline, count, reader->pseudo, grad_basis, rows,
                            reader->basis_work);
    for (int64_t i = 0; i < count; i++)
        tki_move_matrix(kernels, 1, dims, tki_at(rows, i, 0),
                        tki_at(tki_matrix_of(grad_pseudo), reader->edges[i], 0));
}
