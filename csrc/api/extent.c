#include "extent.h"

void tki_repeat_extent(tki_extent *e, int64_t size, int64_t pitch) {
    int axis = e->rank++;
    for (; axis > 0 && e->axes[axis - 1].pitch > pitch; axis--) e->axes[axis] = e->axes[axis - 1];
    e->axes[axis].size = size;
    e->axes[axis].pitch = pitch;
    e->span += (size - 1) * pitch;
}

bool tki_is_nested(const tki_extent *e) {
    int64_t inner = e->length;
    for (int axis = 0; axis < e->rank; axis++) {
        if (e->axes[axis].pitch < inner) return false;
        inner += (e->axes[axis].size - 1) * e->axes[axis].pitch;
    }
    return true;
}

bool tki_is_same_extent(const tki_extent *a, const tki_extent *b) {
    return a->start == b->start && a->length == b->length && a->rank == b->rank &&
           memcmp(a->axes, b->axes, a->rank * sizeof *a->axes) == 0;
}

/* Whether a nested extent meets the bytes from `start` to `end`. */
static bool meets(const tki_extent *e, uintptr_t start, uintptr_t end) {
    if (e->start + e->span <= start) return false;
    /* Narrows down to the first run that ends after `start`. */
    uintptr_t run = e->start;
    int64_t inner = e->span;
    for (int axis = e->rank - 1; axis >= 0; axis--) {
        const int64_t pitch = e->axes[axis].pitch;
        inner -= (e->axes[axis].size - 1) * pitch;
        if (run + inner <= start) run += ((start - run - inner) / pitch + 1) * pitch;
    }
    return run < end;
}

/* Tries the runs of `other` along its first `rank` axes, from `start`. */
static bool meets_runs(const tki_extent *out, const tki_extent *other, int rank, uintptr_t start) {
    if (rank == 0) return meets(out, start, start + other->length);
    const int64_t pitch = other->axes[rank - 1].pitch;
    int64_t first = 0, end = other->axes[rank - 1].size;
    /* With equal pitches each row lies against `out` as the one before did, so only those near the
     * start of `out` are tried. */
    if (rank == 1 && out->rank == 1 && out->axes[0].pitch == pitch && other->length <= pitch) {
        if (start < out->start) first = tki_max((int64_t)((out->start - start) / pitch) - 1, 0);
        end = tki_min(end, first + 3);
    }
    for (int64_t i = first; i < end; i++)
        if (meets_runs(out, other, rank - 1, start + i * pitch)) return true;
    return false;
}

static double count_runs(const tki_extent *e) {
    double runs = 1;
    for (int axis = 0; axis < e->rank; axis++) runs *= (double)e->axes[axis].size;
    return runs;
}

bool tki_overlaps(const tki_extent *out, const tki_extent *other) {
    if (count_runs(out) < count_runs(other) && tki_is_nested(other))
        return meets_runs(other, out, out->rank, out->start);
    return meets_runs(out, other, other->rank, other->start);
}
