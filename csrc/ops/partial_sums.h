/* A sum over much work whose bits do not depend on the threads, such as a weight's gradient.
 *
 * The work is cut into chunks that depend on the problem alone. Each chunk has a matrix of its own
 * to sum into, and those are then added in order. */
#pragma once

#include "operation.h"

typedef struct {
    const tki_kernels *kernels;
    int64_t rows, columns, width, chunks; /* a chunk's rows are `width` apart */
    int64_t offset; /* in scratch, or -1 if the one chunk is summed in `out` */
    char *data;
    tki_matrix out;
} tki_partial_sums;

/* Takes `most_chunks`, or fewer if they are large. `out` is packed. */
void tki_partial_sums_plan(tki_partial_sums *sums, const tki_kernels *kernels, tki_matrix out,
                           int64_t rows, int64_t columns, int64_t width, int64_t most_chunks,
                           int64_t *total);

static inline void tki_partial_sums_place(tki_partial_sums *sums, char *scratch) {
    sums->data = sums->offset < 0 ? sums->out.data : scratch + sums->offset;
}

/* A chunk's sums from `row` on. Whoever sums the chunk clears them first. */
static inline tki_rows tki_partial_sums_at(const tki_partial_sums *s, int64_t chunk, int64_t row) {
    return (tki_rows){s->data + (chunk * s->rows + row) * s->width * s->kernels->size, s->width};
}

void tki_partial_sums_finish(tki_partial_sums *sums, tki_team *team);
