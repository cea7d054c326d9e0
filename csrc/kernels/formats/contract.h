/* The kernels of the quantised formats.
 *
 * They work on a "unit": one block from each column of a panel, which is TKI_PANEL_VECTORS vectors
 * of float32 wide. A unit is those blocks transposed. It has a row for each 32-bit word of a block,
 * and then a row for its lone scale of one or two bytes, if it has one. So a lane is a column, and
 * no kernel sums across lanes. A quantised panel is its units, end to end. */
#pragma once

#include "../matrix.h"
#include "list.h"

enum {
    TKI_PANEL_VECTORS = 2,
    TKI_MAX_PANEL_COLUMNS = 32,

    TKI_SPAN = 32, /* the values of a row of `a` that share a scale */
};

typedef struct {
    /* Between `count` blocks that are `stride` bytes apart and a unit, whose other columns are 0.
     */
    void (*interleave)(int64_t count, const char *blocks, int64_t stride, char *unit);
    void (*deinterleave)(int64_t count, const char *unit, char *blocks, int64_t stride);
    /* From a packed matrix of `weights` x a panel's columns, all in range. Its bits are the same on
     * every instruction set. */
    void (*quantize)(const float *x, char *unit);
    /* `depth` rows of one vector of a panel, from `top` on, which is a multiple of TKI_SPAN. */
    void (*widen)(const char *panel, int vector, int64_t top, int64_t depth, tki_rows out);
} tki_format_loops;

typedef struct {
    tki_format_loops formats[TKI_NUM_FORMATS]; /* by tk_format; none in a float64 table */
} tki_format_kernels;
