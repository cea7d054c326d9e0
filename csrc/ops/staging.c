/* Moving matrices between types and layouts. */
#include "staging.h"

enum { RELAY_BYTES = 4096, RELAY_SIDE = 32 };

/* The convert kernel needs contiguous rows, and is slow on short ones. So a side that is not
 * packed is copied through a relay, and the piece is converted as one row. */
static void relay_piece(const tki_kernels *kernels, int64_t rows, int64_t columns, tki_matrix from,
                        tki_matrix to) {
    _Alignas(TKI_CACHE_LINE) double relays[2][RELAY_BYTES / sizeof(double)];
    tki_matrix source = tki_dense(relays[0], from.type, columns);
    tki_matrix target = tki_dense(relays[1], to.type, columns);
    if (tki_has_contiguous_rows(from) && (rows == 1 || from.row_stride == source.row_stride))
        source = from;
    else
        kernels->copy(rows, columns, tki_type_size(from.type), &from, &source);
    bool direct = tki_has_contiguous_rows(to) && (rows == 1 || to.row_stride == target.row_stride);
    kernels->convert(1, rows * columns, &source, direct ? &to : &target);
    if (!direct) kernels->copy(rows, columns, tki_type_size(to.type), &target, &to);
}

void tki_move_matrix(const tki_kernels *kernels, int64_t rows, int64_t columns, tki_matrix from,
                     tki_matrix to) {
    if (rows == 0 || columns == 0) return;
    if (from.type == to.type) {
        kernels->copy(rows, columns, tki_type_size(to.type), &from, &to);
        return;
    }
    if (from.row_stride == columns * from.column_stride &&
        to.row_stride == columns * to.column_stride)
        columns *= rows, rows = 1;
    if (tki_has_contiguous_rows(from) && tki_has_contiguous_rows(to) &&
        (rows == 1 || columns >= RELAY_SIDE || columns % kernels->lanes == 0)) {
        kernels->convert(rows, columns, &from, &to);
        return;
    }
    const int elements = RELAY_BYTES / (from.type == TK_F64 || to.type == TK_F64 ? 8 : 4);
    int64_t width = tki_min(columns, elements / tki_min(rows, RELAY_SIDE));
    int64_t height = elements / width;
    for (int64_t row = 0; row < rows; row += height)
        for (int64_t column = 0; column < columns; column += width)
            relay_piece(kernels, tki_min(height, rows - row), tki_min(width, columns - column),
                        tki_at(from, row, column), tki_at(to, row, column));
}

tki_rows tki_stage(const tki_kernels *kernels, int64_t rows, int64_t columns, tki_matrix matrix,
                   char *buffer) {
    if (tki_is_ready(kernels, matrix)) return tki_rows_of(kernels, matrix);
    bool repeats = matrix.row_stride == 0;
    tki_move_matrix(kernels, repeats ? 1 : rows, columns, matrix,
                    tki_dense(buffer, kernels->type, columns));
    return (tki_rows){buffer, repeats ? 0 : columns};
}
