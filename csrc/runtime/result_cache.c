#include "result_cache.h"

#include <stdatomic.h>

#include "memory.h"

enum { KEPT_RESULTS = 8, KEPT_RESULT_BYTES = 128 << 20 };

/* Oldest first. Nobody waits for `busy`: whoever finds it set, a forked child too, goes without. */
static struct {
    atomic_bool busy;
    int count;
    int64_t bytes;
    char *buffers[KEPT_RESULTS];
} kept_results;

static char *take_result(int index) {
    char **place = &kept_results.buffers[index], *buffer = *place;
    memmove(place, place + 1, (--kept_results.count - index) * sizeof *place);
    kept_results.bytes -= tki_allocated_bytes(buffer);
    return buffer;
}

void *tk_private_result_allocate(size_t bytes) {
    if (atomic_exchange(&kept_results.busy, true)) return tki_allocate((int64_t)bytes);
    char *buffer = NULL;
    for (int i = kept_results.count - 1; i >= 0 && !buffer; i--) {
        size_t size = tk_private_result_bytes(kept_results.buffers[i]);
        if (size >= bytes && size - bytes <= bytes / 4) buffer = take_result(i);
    }
    if (!buffer) buffer = tki_allocate((int64_t)bytes);
    while (!buffer && kept_results.count > 0) {
        tki_free(take_result(0));
        buffer = tki_allocate((int64_t)bytes);
    }
    atomic_store(&kept_results.busy, false);
    return buffer;
}

size_t tk_private_result_bytes(void *result) { return (size_t)tki_allocated_bytes(result); }

void tk_private_result_free(void *result) {
    if (!result || tki_allocated_bytes(result) > KEPT_RESULT_BYTES ||
        atomic_exchange(&kept_results.busy, true)) {
        tki_free(result);
        return;
    }
    kept_results.bytes += tki_allocated_bytes(result);
    while (kept_results.count == KEPT_RESULTS || kept_results.bytes > KEPT_RESULT_BYTES)
        tki_free(take_result(0));
    kept_results.buffers[kept_results.count++] = result;
    atomic_store(&kept_results.busy, false);
}
