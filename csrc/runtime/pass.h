/* A pass: some tasks, and how threads share them out.
 *
 * The tasks are cut into one run for each thread. A thread takes from its own run, and then helps
 * with others. So repeated calls find their data in the same core's cache, and a late thread delays
 * nobody. It stops helping after a few empty runs, so the atomic operations of a pass grow linearly
 * with its threads. */
#pragma once

#include <stdatomic.h>

#include "memory.h"

enum { TKI_MAX_THREADS = 1024 };

/* No two tasks that run at once have the same scratch. It has no memory if none was reserved. */
typedef void tki_task(void *job, int64_t task, tki_arena scratch);

/* The tasks that have been taken from a run, plus the pass's `base`. What an earlier pass left is
 * no more than that base, and counts as none: so nobody has to reset the runs. */
typedef struct {
    _Alignas(TKI_CACHE_LINE) _Atomic int64_t taken;
} tki_run;

/* It fills one cache line, which it shares with nothing that the caller goes on to write. */
typedef struct {
    _Alignas(TKI_CACHE_LINE) tki_task *task;
    void *job;
    char *scratch;
    int64_t scratch_bytes; /* for each thread */
    int64_t num_tasks, base;
    tki_run *runs;
    int threads;
    unsigned float_mode; /* the caller's */
} tki_pass;

/* The caller has just written a job's description, and each line of it would be a wait of its own.
 */
static inline void tki_prefetch_job(const void *job) {
    for (int line = 0; line < 8; line++)
        __builtin_prefetch((const void *)((uintptr_t)job + line * TKI_CACHE_LINE));
}

static inline void tki_run_task(const tki_pass *pass, int64_t task, int thread) {
    char *own = pass->scratch ? pass->scratch + thread * pass->scratch_bytes : NULL;
    pass->task(pass->job, task, (tki_arena){own});
}

/* Does what is left of a run, on the scratch of `thread`. Returns whether anything was. */
bool tki_finish_run(const tki_pass *pass, int run, int thread);

/* Finishes the thread's own run, and helps with others, in the caller's float mode. */
void tki_take_part(const tki_pass *pass, int thread);
