/* Runs a call's tasks on the threads of its context. */
#pragma once

#include "../common.h"

enum { TKI_MAX_THREADS = 1024 };

typedef struct tki_pool tki_pool;

/* The threads of one call. It takes the context's pool when it first plans for more than one
 * thread, and holds it to the end, so that each plan is for the threads that it gets. */
typedef struct {
    tk_context *ctx;
    tki_pool *pool;
} tki_team;

void tki_disband(tki_team (*team)[1]);

/* Declares a team, usable as a pointer, which gives the pool back when it goes out of scope. */
#define TKI_TEAM(name, ctx) tki_team name[1] __attribute__((cleanup(tki_disband))) = {{ctx, NULL}}

/* How many threads the team has that pay for themselves, on a job that takes one thread about
 * `nanoseconds`. That is 1 if another call has the pool. */
int tki_threads_for(tki_team *team, double nanoseconds);

/* How many tasks to make of `units` of like work. A fast thread can then make up for a slow one. */
static inline int64_t tki_tasks_for(int threads, int64_t units) {
    return tki_min(units, threads == 1 ? 1 : 16 * threads);
}

/* `worker` is below the job's thread count, and no two running tasks have the same one. */
typedef void tki_task(void *job, int64_t task, int worker);

/* Runs tasks 0 to num_tasks - 1 on at most `threads` threads, the caller's included. That is no
 * more than tki_threads_for gave. */
void tki_parallel_for(tki_team *team, int threads, int64_t num_tasks, tki_task *task, void *job);
