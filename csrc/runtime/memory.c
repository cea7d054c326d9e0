/* Aligned allocation, and the buffers that are kept between calls.
 *
 * The first write to fresh memory is a page fault, and those can cost more than the kernel that
 * causes them. So large buffers ask for huge pages, and a few freed ones are kept for reuse. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <stdatomic.h>
#include <stdlib.h>
#ifdef __linux__
#include <sys/mman.h>
#endif

#include "memory.h"

/* The largest buffer that is kept, with up to FEW_THREADS. It grows in step with more. Sanitizer
 * builds keep none, so that each buffer is exactly as long as was asked. */
#ifndef TKI_KEPT_SCRATCH_BYTES
#define TKI_KEPT_SCRATCH_BYTES (32 << 20)
#endif

enum { FEW_THREADS = 8, HUGE_PAGE = 2 << 20 };

/* Stands just before the memory that it describes. */
typedef struct {
    void *allocation;
    int64_t bytes;
} header;

static header *header_of(const void *memory) { return (header *)memory - 1; }

char *tki_allocate(int64_t bytes) {
    const size_t alignment = bytes >= HUGE_PAGE ? HUGE_PAGE : TKI_CACHE_LINE;
    const size_t slack = sizeof(header) + alignment - 1;
    if ((uint64_t)bytes > PTRDIFF_MAX / 2) return NULL;
    char *allocation = malloc((size_t)bytes + slack);
    if (!allocation) return NULL;
    char *memory = allocation + slack - (((uintptr_t)allocation + slack) & (alignment - 1));
    *header_of(memory) = (header){allocation, bytes};
#ifdef MADV_HUGEPAGE
    if (alignment == HUGE_PAGE) madvise(memory, bytes & -HUGE_PAGE, MADV_HUGEPAGE);
#endif
    return memory;
}

void tki_free(void *memory) {
    if (memory) free(header_of(memory)->allocation);
}

int64_t tki_allocated_bytes(const void *memory) { return header_of(memory)->bytes; }

/* Small buffers come and go so fast that each calling thread needs a slot of its own. Large ones
 * share a few slots, which bounds what is kept. */
enum { SMALL_SCRATCH_BYTES = 1 << 20, SMALL_SLOTS = 32, LARGE_SLOTS = 4 };

/* Exchanged rather than locked, so a fork can never find one held. */
typedef struct {
    _Alignas(TKI_CACHE_LINE) _Atomic(char *) buffer;
} slot;

static slot small_slots[SMALL_SLOTS], large_slots[LARGE_SLOTS];

/* Threads are told apart by their stacks. Two that share a slot lose only time. */
static slot *own_slot(void) {
    const uint32_t stack = (uint32_t)((uintptr_t)__builtin_frame_address(0) >> 18);
    return &small_slots[(uint64_t)(stack * 0x9e3779b1u) * SMALL_SLOTS >> 32];
}

static slot *large_slot(bool occupied) {
    int index = 0;
    while (index < LARGE_SLOTS - 1 && (atomic_load(&large_slots[index].buffer) != NULL) != occupied)
        index++;
    return &large_slots[index];
}

char *tki_scratch_acquire(int64_t bytes) {
    slot *from = bytes < SMALL_SCRATCH_BYTES ? own_slot() : large_slot(true);
    char *scratch = atomic_exchange(&from->buffer, NULL);
    if (scratch && tki_allocated_bytes(scratch) >= bytes) return scratch;
    tki_free(scratch);
    return tki_allocate(bytes);
}

static atomic_int most_threads = FEW_THREADS;

void tki_keep_scratch_for(int threads) {
    if (threads > atomic_load_explicit(&most_threads, memory_order_relaxed))
        atomic_store_explicit(&most_threads, threads, memory_order_relaxed);
}

void tki_scratch_release(char *scratch) {
    const int64_t limit =
        (int64_t)TKI_KEPT_SCRATCH_BYTES / FEW_THREADS * atomic_load(&most_threads);
    if (scratch && tki_allocated_bytes(scratch) < limit) {
        bool small = tki_allocated_bytes(scratch) < SMALL_SCRATCH_BYTES;
        scratch = atomic_exchange(&(small ? own_slot() : large_slot(false))->buffer, scratch);
    }
    tki_free(scratch);
}
