/* What a job costs on many threads, which two cores cannot time. This file holds a second copy of
 * the pool, whose atomic operations and wake-ups are counted. */
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "suites.h"

enum { MOST_THREADS = 64, TASKS_PER_THREAD = 16, HANG_SECONDS = 300 };

static long operations;

/* Relaxed, so that counting hides no race from TSan. */
static void count(void) { __atomic_fetch_add(&operations, 1, __ATOMIC_RELAXED); }

static void counted_wake(tki_thread *thread);

/* The operations are Clang's. Plain atomic_load is left out: a thread that waits repeats it. */
#undef atomic_load_explicit
#undef atomic_store
#undef atomic_store_explicit
#undef atomic_fetch_add
#undef atomic_fetch_add_explicit
#undef atomic_fetch_sub
#undef atomic_exchange
#undef atomic_exchange_explicit
#undef atomic_compare_exchange_strong
#define COUNTED(operation, ...) (count(), __c11_atomic_##operation(__VA_ARGS__))
#define atomic_load_explicit(...) COUNTED(load, __VA_ARGS__)
#define atomic_store(...) COUNTED(store, __VA_ARGS__, memory_order_seq_cst)
#define atomic_store_explicit(...) COUNTED(store, __VA_ARGS__)
#define atomic_fetch_add_explicit(...) COUNTED(fetch_add, __VA_ARGS__)
#define atomic_exchange(...) COUNTED(exchange, __VA_ARGS__, memory_order_seq_cst)
#define atomic_exchange_explicit(...) COUNTED(exchange, __VA_ARGS__)
#define atomic_compare_exchange_strong(...)                                                        \
    COUNTED(compare_exchange_strong, __VA_ARGS__, memory_order_seq_cst, memory_order_seq_cst)
#define tki_thread_wake counted_wake
#define tki_threads_for counted_threads_for
#define tki_parallel_for counted_parallel_for
#define tki_disband counted_disband
#define tki_pool_destroy counted_pool_destroy
#include <runtime/pool.c>
#undef tki_thread_wake

typedef struct {
    pthread_barrier_t everyone;
    bool met[MOST_THREADS];
    int runs[MOST_THREADS * TASKS_PER_THREAD];
} tally;

/* Who woke each worker, and how many wake-ups that thread had made by then. */
static struct {
    pthread_t handle, waker;
    tki_thread *thread;
    int place;
} threads_seen[MOST_THREADS];
static _Thread_local int wakes_made;

static void counted_wake(tki_thread *thread) {
    for (int i = 1; i < MOST_THREADS; i++)
        if (threads_seen[i].thread == thread)
            threads_seen[i].waker = pthread_self(), threads_seen[i].place = ++wakes_made;
    tki_thread_wake(thread);
}

/* The wake-ups that come one after another before this worker's is done. */
static int wake_depth(int worker) {
    if (worker == 0) return 0;
    int waker = 0;
    while (!pthread_equal(threads_seen[waker].handle, threads_seen[worker].waker)) waker++;
    return wake_depth(waker) + threads_seen[worker].place;
}

/* Each thread's first task waits for all the others, so that every one takes part. */
static void tally_task(void *job, int64_t task, int worker) {
    tally *t = job;
    if (!t->met[worker]) pthread_barrier_wait(&t->everyone);
    t->met[worker] = true;
    threads_seen[worker].handle = pthread_self();
    wakes_made = 0;
    t->runs[task]++;
}

static void check_job(tki_team *team, int threads, int tasks_per_thread) {
    const int tasks = threads * tasks_per_thread;
    tally t = {0};
    pthread_barrier_init(&t.everyone, NULL, threads);
    __atomic_store_n(&operations, 0, __ATOMIC_RELAXED);
    tki_parallel_for(team, threads, tasks, tally_task, &t);
    const long counted = __atomic_load_n(&operations, __ATOMIC_RELAXED);
    pthread_barrier_destroy(&t.everyone);

    int run_once = 0, deepest = 0;
    for (int i = 0; i < tasks; i++) run_once += t.runs[i] == 1;
    for (int i = 0; i < threads; i++) deepest = (int)tki_max(deepest, wake_depth(i));
    CHECK(run_once == tasks);
    /* Looking at every other thread's run would alone take `threads` operations a thread. */
    check(counted >= tasks && counted <= 4 * tasks + 24 * threads,
          "%ld atomic operations for %d tasks on %d threads", counted, tasks, threads);
    check(deepest >= 1 && deepest <= 2 * log2(threads), "%d wake-ups in a row for %d threads",
          deepest, threads);
}

void check_scaling(int scale) {
    tk_context ctx = {MOST_THREADS};
    alarm(HANG_SECONDS);
    {
        TKI_TEAM(team, &ctx);
        if (!CHECK(tki_threads_for(team, 1e9) == MOST_THREADS)) abort();
        for (int i = 1; i < MOST_THREADS; i++)
            threads_seen[i].thread = team->pool->workers[i]->thread;
        for (int turn = 0; turn < 3 * scale; turn++)
            for (int threads = 2; threads <= MOST_THREADS; threads *= 2) {
                check_job(team, threads, 1);
                check_job(team, threads, TASKS_PER_THREAD);
            }
    }
    memset(threads_seen, 0, sizeof threads_seen);
    tki_pool_destroy(ctx.pool);
    alarm(0);
}
