#include "edge_messages.h"

#include <math.h>

tki_edge_work tki_take_edge_work(tki_arena *arena, const tk_spline_graph *graph,
                                 const tki_messenger *messenger) {
    tki_edge_work edges = {tki_take_edge_reader(arena, graph, messenger->batch_edges)};
    edges.work = tki_take_message_work(arena, messenger);
    return edges;
}

void tki_load_edges(const tk_spline_graph *graph, const tki_messenger *messenger,
                    const int64_t *order, int64_t first, int64_t end, tki_edge_work *edges) {
    tki_read_edges(graph, &graph->by_target, order, first,
                   tki_min(messenger->batch_edges, end - first), &edges->reader,
                   &edges->work.batch);
    tki_sort_messages(&edges->work);
}

void tki_start_maxima(const tki_kernels *kernels, const tk_spline_graph *graph, int64_t top,
                      int64_t rows, tki_rows maxima) {
    static const float lowest = -INFINITY;
    const tki_matrix table = tki_tile_matrix(kernels, maxima);
    tki_move_matrix(kernels, rows, maxima.stride, (tki_matrix){(char *)&lowest, TK_F32}, table);
    for (int64_t row = 0; row < rows; row++)
        if (graph->inverse_degrees_f64[top + row] == 0)
            memset(tki_at(table, row, 0).data, 0, table.row_stride);
}

void tki_band_maxima(const tk_spline_graph *graph, const tki_messenger *messenger, tki_matrix x,
                     int64_t band, tki_edge_work *edges, tki_rows maxima, tki_rows counts) {
    const tki_kernels *kernels = messenger->kernels;
    const tki_graph_side *side = &graph->by_target;
    const tki_edge_order *order = tki_part_of(side, TKI_EDGE_ORDER);
    const int64_t top = band * side->band_nodes, rows = tki_band_rows(side, band);
    if (counts.data) tki_clear_rows(kernels, rows, counts);
    tki_start_maxima(kernels, graph, top, rows, maxima);

    const int64_t end = order->starts[top + rows];
    for (int64_t first = order->starts[top]; first < end; first += messenger->batch_edges) {
        tki_load_edges(graph, messenger, order->edges, first, end, edges);
        tki_compute_messages(messenger, &edges->work, x);
        for (int64_t i = 0; i < edges->work.batch.edges; i++)
            edges->reader.owners[i] -= (int32_t)top;
        kernels->spline->raise_maxima(&(tki_messages){edges->work.batch.edges, maxima.stride,
                                                      edges->reader.owners, edges->work.messages,
                                                      maxima, counts});
    }
}
