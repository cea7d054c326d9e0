/* The bytes that an array occupies, and whether two arrays share any. */
#pragma once

#include "../common.h"

enum { TKI_MAX_EXTENT_RANK = 3 };

/* A run of `length` bytes, repeated along each axis. `span` reaches from the first byte to the end
 * of the last run, and is 0 for an empty array. */
typedef struct {
    uintptr_t start;
    int64_t length, span;
    int rank;
    struct {
        int64_t size, pitch;
    } axes[TKI_MAX_EXTENT_RANK]; /* the smallest pitch first */
} tki_extent;

/* Adds an axis of two or more, with a positive pitch. The span must not overflow. */
void tki_repeat_extent(tki_extent *extent, int64_t size, int64_t pitch);

/* Whether each axis steps over all the ones inside it, so that no byte comes twice. */
bool tki_is_nested(const tki_extent *extent);

bool tki_is_same_extent(const tki_extent *a, const tki_extent *b);

static inline bool tki_spans_meet(const tki_extent *a, const tki_extent *b) {
    return a->start < b->start + b->span && b->start < a->start + a->span && a->span && b->span;
}

/* For extents whose spans meet. Exact, so that blocks of one matrix pass. `out` is nested. */
bool tki_overlaps(const tki_extent *out, const tki_extent *other);
