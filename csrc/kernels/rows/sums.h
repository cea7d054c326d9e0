/* The order in which a row is summed, whichever way the vectors run.
 *
 * Term j joins slot j mod SLOTS. After each run of SUM_RUN terms, the slots are added as a fixed
 * tree, and the result joins a total in double. So trailing zeros change no bit. */
#pragma once

#include "../kernel.h"
#include "contract.h"

enum { SLOTS = CHAINS * LANES, SUM_RUN = 2048 };
_Static_assert(CHAINS == 4, "the trees below and tki_across_lines are written for four chains");

/* A pass ends in a long wait for one number, so short rows go through each pass together. */
enum { ROWS_AT_ONCE = 8, SHORT_ROW = 512 };

INLINE int rows_at_once(const tki_row_operands *o, int64_t top) {
    return o->columns > SHORT_ROW ? 1 : (int)tki_min(ROWS_AT_ONCE, o->rows - top);
}

/* Along a row, the slots are the lanes of CHAINS vectors. */
INLINE real sum_of_slots(const vec slots[CHAINS]) {
    return vec_sum((slots[0] + slots[1]) + (slots[2] + slots[3]));
}

/* Across the rows, each slot is a padded line of scratch. */
typedef struct {
    real *next;
    int64_t width;
} line_supply;

INLINE line_supply lines_of(const tki_row_operands *o) {
    return (line_supply){o->scratch, (o->rows + LANES - 1) & -(int64_t)LANES};
}

INLINE real *take_lines(line_supply *supply, int64_t count) {
    supply->next += count * supply->width;
    return supply->next - count * supply->width;
}

INLINE double *take_doubles(line_supply *supply) { return (double *)take_lines(supply, 2); }

/* Lines far apart are more streams than the CPU can follow. If there are many, this fetches from
 * the line that is due soon; if few, from the next tile. */
INLINE void prefetch_line(const tki_row_operands *o, const real *place, int64_t stride) {
    const int64_t lines_ahead = o->rows > 8 * LANES ? 4 : o->rows > 2 * LANES ? 16 : 32;
    prefetch(place, (o->columns > 32 ? lines_ahead * stride : o->rows) * (int64_t)sizeof(real));
}

INLINE void add_slots(real *slots, int64_t width, int64_t used, int to, int from, int count) {
    const int64_t length = tki_min(count, used - from) * width;
    real *sums = slots + to * width;
    for (int64_t at = 0; at < length; at += LANES)
        vec_store(sums + at, vec_load(sums + at) + vec_load(sums + (from - to) * width + at));
}

/* Ends a run of `terms`: sum_of_slots for each row, leaving out the slots that have no term. */
static void add_run(real *slots, int64_t width, int64_t terms, bool is_first, double *totals) {
    const int64_t used = tki_min(terms, SLOTS);
    if (used > LANES) add_slots(slots, width, used, 0, LANES, LANES);
    if (used > 3 * LANES) add_slots(slots, width, used, 2 * LANES, 3 * LANES, LANES);
    for (int half = 2 * LANES; half > 0; half /= half > LANES ? 4 : 2)
        add_slots(slots, width, used, 0, half, (int)tki_min(half, LANES));
    if (is_first)
        for (int64_t row = 0; row < width; row++) totals[row] = slots[row];
    else
        for (int64_t row = 0; row < width; row++) totals[row] += slots[row];
}
