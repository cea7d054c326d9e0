/* Runs a call's tasks on the threads of its context. */
#pragma once

#include "context.h"

/* The threads of one call. It takes the context's pool when it first plans for more than one
 * thread, and holds it to the end, so that each plan is for the threads that it gets. */
typedef struct {
    tk_context *ctx;
    tki_pool *pool;
    int allowed; /* 0 until a plan asks */
    tki_host host;
} tki_team;

void tki_disband(tki_team (*team)[1]);

/* Declares a team, usable as a pointer, which gives the pool back when it goes out of scope. */
#define TKI_TEAM(name, ctx) tki_team name[1] __attribute__((cleanup(tki_disband))) = {{ctx}}

/* How many threads the team has that pay for themselves, on a job that takes one thread about
 * `nanoseconds`. That is 1 if another call has the pool. */
int tki_threads_for(tki_team *team, double nanoseconds);

/* How many tasks to make of `units` of like work. A fast thread can then make up for a slow one. */
static inline int64_t tki_tasks_for(int threads, int64_t units) {
    return tki_min(units, threads == 1 ? 1 : 16 * threads);
}

/* The threads of a pass, no more than tki_threads_for gave, each with scratch of its own. */
typedef struct {
    int threads;
    int64_t bytes, offset;
    char *scratch;
} tki_workers;

static inline tki_workers tki_without_scratch(int threads) { return (tki_workers){threads}; }

static inline tki_workers tki_at_most(tki_workers workers, int64_t threads) {
    workers.threads = (int)tki_min(workers.threads, threads);
    return workers;
}

/* Adds `bytes` for each thread to the call's scratch. Place them once that has been acquired. */
static inline tki_workers tki_reserve_workers(int64_t *total, int threads, int64_t bytes) {
    return (tki_workers){threads, bytes, tki_reserve(total, threads, bytes)};
}

static inline void tki_place_workers(tki_workers *workers, char *scratch) {
    workers->scratch = scratch + workers->offset;
}

/* For a call that has no other scratch. False if there is no memory. */
static inline bool tki_acquire_workers(tki_workers *workers, int threads, int64_t bytes) {
    int64_t total = 0;
    *workers = tki_reserve_workers(&total, threads, bytes);
    return total == 0 || (workers->scratch = tki_scratch_acquire(total));
}

static inline void tki_release_workers(tki_workers workers) {
    if (workers.scratch) tki_scratch_release(workers.scratch);
}

/* The calling thread's scratch, between passes. */
static inline tki_arena tki_callers_scratch(tki_workers workers) {
    return (tki_arena){workers.scratch};
}

/* Runs tasks 0 to num_tasks - 1, on the caller's thread too. */
void tki_run_pass(tki_team *team, tki_workers workers, int64_t num_tasks, tki_task *task,
                  void *job);

/* Until it gives them back, this thread's calls on the default context run on up to `threads` of a
 * host, whose parallel-for gets the tki_pass as its argument. Loans nest, and the first one holds.
 */
TK_API void tk_private_borrow_threads(int threads, tki_host host);
TK_API void tk_private_return_threads(void);
