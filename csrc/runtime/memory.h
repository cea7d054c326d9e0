/* Memory: laying out buffers, allocating them, and keeping some between calls. */
#pragma once

#include "../common.h"

/* Lays out buffers in one allocation: reserve each, acquire the total, and add the offsets.
 * Returns the offset of `count` more items, on a cache line. An overflow makes the total INT64_MAX,
 * which no allocation meets. */
static inline int64_t tki_reserve(int64_t *total, int64_t count, int64_t item_bytes) {
    int64_t offset = *total, bytes;
    if (__builtin_mul_overflow(count, item_bytes, &bytes) ||
        __builtin_add_overflow(bytes, TKI_CACHE_LINE - 1, &bytes) ||
        __builtin_add_overflow(offset, bytes & -TKI_CACHE_LINE, total))
        *total = INT64_MAX;
    return offset;
}

/* The same for a worker's own buffers. The code that takes them runs twice: with no memory, to
 * learn the size, and then in each task. */
typedef struct {
    char *memory;
    int64_t used;
} tki_arena;

static inline void *tki_take(tki_arena *arena, int64_t count, int64_t item_bytes) {
    int64_t offset = tki_reserve(&arena->used, count, item_bytes);
    return arena->memory ? arena->memory + offset : NULL;
}

/* Uninitialised memory on a cache line, or NULL. For objects that outlive a call. */
char *tki_allocate(int64_t bytes);
void tki_free(void *memory);

int64_t tki_allocated_bytes(const void *memory);

/* The same for the length of a call. A few buffers are kept, to save later calls' page faults. */
char *tki_scratch_acquire(int64_t bytes);
void tki_scratch_release(char *scratch);

/* Says that calls use this many threads, each with scratch of its own. Larger buffers are then
 * kept. */
void tki_keep_scratch_for(int threads);
