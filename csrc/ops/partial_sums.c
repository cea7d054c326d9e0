#include "partial_sums.h"

/* These two bound the chunks, and so decide bits. */
enum { MAX_CHUNKS = 64, SUMS_BYTES = 8 << 20 };

enum { TASK_BYTES = 16 << 10 };

void tki_partial_sums_plan(tki_partial_sums *s, const tki_kernels *kernels, tki_matrix out,
                           int64_t rows, int64_t columns, int64_t width, int64_t most_chunks,
                           int64_t *total) {
    *s = (tki_partial_sums){kernels, rows, columns, width, .out = out};
    int64_t bytes = 0;
    tki_reserve(&bytes, rows, width * kernels->size);
    s->chunks = tki_clamp(most_chunks, 1, tki_clamp(SUMS_BYTES / tki_max(bytes, 1), 2, MAX_CHUNKS));
    const bool in_place = s->chunks == 1 && width == columns && out.type == kernels->type;
    s->offset = in_place && bytes > 0 ? -1 : tki_reserve(total, s->chunks, bytes);
}

static int64_t rows_per_task(const tki_partial_sums *s) {
    return tki_max(TASK_BYTES / (s->width * s->kernels->size), 1);
}

static void add_chunks(void *job, int64_t task, tki_arena scratch) {
    const tki_partial_sums *s = job;
    const int64_t top = task * rows_per_task(s), rows = tki_min(rows_per_task(s), s->rows - top);
    const tki_rows first = tki_partial_sums_at(s, 0, top);
    (void)scratch;
    for (int64_t chunk = 1; chunk < s->chunks; chunk++)
        s->kernels->pointwise->combine(&(tki_pointwise){1, rows * s->width, first, first,
                                                        tki_partial_sums_at(s, chunk, top), 1, 1},
                                       TK_ADD);
    tki_move_matrix(s->kernels, rows, s->columns, tki_dense(first.data, s->kernels->type, s->width),
                    tki_at(s->out, top, 0));
}

void tki_partial_sums_finish(tki_partial_sums *s, tki_team *team) {
    if (s->columns == 0 || s->offset < 0) return;
    const int threads =
        tki_threads_for(team, TKI_TIME.reduced_value * (double)(s->rows * s->width * s->chunks));
    tki_run_pass(team, tki_without_scratch(threads), tki_ceil_div(s->rows, rows_per_task(s)),
                 add_chunks, s);
}
