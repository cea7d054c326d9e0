/* What a job costs on many threads, which two cores cannot time. This file holds a second copy of
 * the pool, whose atomic operations and wake-ups are counted. */
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "suites.h"

enum { MOST_THREADS = 64, TASKS_PER_THREAD = 16, HANG_SECONDS = 300 };

static long operations;
static _Thread_local long own_operations;

/* Relaxed, so that counting hides no race from TSan. */
static void count(void) {
    __atomic_fetch_add(&operations, 1, __ATOMIC_RELAXED);
    own_operations++;
}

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
#undef atomic_compare_exchange_weak_explicit
#define COUNTED(operation, ...) (count(), __c11_atomic_##operation(__VA_ARGS__))
#define atomic_load_explicit(...) COUNTED(load, __VA_ARGS__)
#define atomic_store(...) COUNTED(store, __VA_ARGS__, memory_order_seq_cst)
#define atomic_store_explicit(...) COUNTED(store, __VA_ARGS__)
#define atomic_fetch_add_explicit(...) COUNTED(fetch_add, __VA_ARGS__)
#define atomic_exchange(...) COUNTED(exchange, __VA_ARGS__, memory_order_seq_cst)
#define atomic_exchange_explicit(...) COUNTED(exchange, __VA_ARGS__)
#define atomic_compare_exchange_strong(...)                                                        \
    COUNTED(compare_exchange_strong, __VA_ARGS__, memory_order_seq_cst, memory_order_seq_cst)
#define atomic_compare_exchange_weak_explicit(...) COUNTED(compare_exchange_weak, __VA_ARGS__)
#define tki_thread_wake counted_wake
#define tki_finish_run counted_finish_run
#define tki_take_part counted_take_part
#define tki_pool_acquire counted_pool_acquire
#define tki_pool_release counted_pool_release
#define tki_pool_grow counted_pool_grow
#define tki_pool_lend_runs counted_pool_lend_runs
#define tki_pool_run counted_pool_run
#define tki_pool_destroy counted_pool_destroy
bool tki_finish_run(const tki_pass *pass, int run, int thread);
#include <runtime/pass.c>
#include <runtime/pool.c>
#undef tki_thread_wake

typedef struct {
    pthread_barrier_t everyone;
    char scratch[MOST_THREADS];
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
static void tally_task(void *job, int64_t task, tki_arena scratch) {
    tally *t = job;
    const int worker = (int)(scratch.memory - t->scratch);
    if (!t->met[worker]) pthread_barrier_wait(&t->everyone);
    t->met[worker] = true;
    threads_seen[worker].handle = pthread_self();
    wakes_made = 0;
    t->runs[task]++;
}

static void check_job(tki_pool *pool, int threads, int tasks_per_thread) {
    const int tasks = threads * tasks_per_thread;
    tally t = {0};
    pthread_barrier_init(&t.everyone, NULL, threads);
    __atomic_store_n(&operations, 0, __ATOMIC_RELAXED);
    tki_pass pass = {
        tally_task, &t, t.scratch, 1, tasks, .threads = threads, .float_mode = tki_float_mode()};
    own_operations = 0;
    tki_pool_lend_runs(pool, &pass);
    tki_pool_run(pool, &pass);
    const long counted = __atomic_load_n(&operations, __ATOMIC_RELAXED);
    pthread_barrier_destroy(&t.everyone);

    int run_once = 0, deepest = 0;
    for (int i = 0; i < tasks; i++) run_once += t.runs[i] == 1;
    for (int i = 0; i < threads; i++) deepest = (int)tki_max(deepest, wake_depth(i));
    CHECK(run_once == tasks);
    /* Looking at every other thread's run would alone take `threads` operations a thread. */
    check(counted >= tasks && counted <= 4 * tasks + 24 * threads,
          "%ld atomic operations for %d tasks on %d threads", counted, tasks, threads);
    /* With a task each there is nothing to help with, so the caller's part must not grow. */
    check(tasks_per_thread > 1 || own_operations <= 32,
          "the caller made %ld atomic operations for %d threads", own_operations, threads);
    check(deepest >= 1 && deepest <= 2 * log2(threads), "%d wake-ups in a row for %d threads",
          deepest, threads);
}

void check_scaling(int scale) {
    _Atomic(tki_pool *) home = NULL;
    tki_pool *pool = must_have(tki_pool_acquire(&home));
    alarm(HANG_SECONDS);
    if (!CHECK(tki_pool_grow(pool, MOST_THREADS, false) == MOST_THREADS)) abort();
    for (int i = 1; i < MOST_THREADS; i++) threads_seen[i].thread = pool->workers[i]->thread;
    for (int turn = 0; turn < 3 * scale; turn++)
        for (int threads = 2; threads <= MOST_THREADS; threads *= 2) {
            check_job(pool, threads, 1);
            check_job(pool, threads, TASKS_PER_THREAD);
        }
    memset(threads_seen, 0, sizeof threads_seen);
    tki_pool_destroy(pool);
    alarm(0);
}
