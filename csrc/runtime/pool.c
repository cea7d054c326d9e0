/* The thread pool.
 *
 * A job's tasks are cut into one run for each thread. A thread takes from its own run, and then
 * helps with others. So repeated calls find their data in the same core's cache, and a late or
 * missing worker delays nobody: the caller waits only for workers that joined.
 *
 * Each thread invites a few more, as a tree, and helpers are dealt runs in turn rather than search
 * for them. So a job's atomic operations grow linearly with its threads, and the time to reach
 * them all logarithmically. */
#include <fenv.h>

#include "context.h"
#include "memory.h"
#include "os.h"

/* An idle worker spins this long before it sleeps, which bridges the gap between two layers. */
enum { SPIN_NANOSECONDS = 100000 };

/* Handing work to a spinning thread takes about 1 us, and waking a sleeping one several. */
enum { NANOSECONDS_PER_THREAD = 8000 };

/* A run can have this many helpers beside its owner, and a thread invites this many. */
enum { HELPERS_PER_RUN = 4, GUESTS = 4 };

typedef tki_pool pool;

typedef struct {
    _Alignas(TKI_CACHE_LINE) _Atomic int64_t next_task;
    int64_t end_task;
    _Alignas(TKI_CACHE_LINE) atomic_uint invitations;
    _Atomic(tki_thread *) thread;
    pool *pool;
    int index;
} worker;

struct tki_pool {
    unsigned fork_count;
    atomic_bool stopping;
    int num_workers; /* the caller, who is worker 0, included */
    worker *workers[TKI_MAX_THREADS];

    /* The job. Its fields may be read by whoever has joined while it is open. */
    _Alignas(TKI_CACHE_LINE) atomic_bool open;
    int threads;
    tki_task *task;
    void *job;
    fenv_t float_mode;

    /* Words that many threads write each have a cache line. */
    _Alignas(TKI_CACHE_LINE) atomic_bool busy;
    _Alignas(TKI_CACHE_LINE) atomic_int joined;
    _Alignas(TKI_CACHE_LINE) atomic_int runs_left; /* with a task that nobody has taken */
    _Alignas(TKI_CACHE_LINE) atomic_int next_turn;
    worker caller;
};

static void invite(worker *w) {
    atomic_fetch_add(&w->invitations, 1);
    tki_thread_wake(atomic_load(&w->thread));
}

/* Looks before it adds, since a read leaves the line shared. */
static void drain(pool *p, worker *owner, int index) {
    const int64_t end = owner->end_task;
    while (atomic_load_explicit(&owner->next_task, memory_order_relaxed) < end) {
        const int64_t task = atomic_fetch_add(&owner->next_task, 1);
        if (task == end - 1) atomic_fetch_sub(&p->runs_left, 1);
        if (task < end) p->task(p->job, task, index);
    }
}

/* The first round of turns reaches every run, so no task is left when the turns are used up. */
static void take_part(pool *p, int index) {
    const int threads = p->threads;
    for (int i = GUESTS * index + 1; i <= GUESTS * (index + 1) && i < threads; i++)
        invite(p->workers[i]);
    drain(p, p->workers[index], index);
    while (atomic_load(&p->runs_left) > 0) {
        const int turn = atomic_fetch_add(&p->next_turn, 1);
        if (turn >= HELPERS_PER_RUN * threads) return;
        /* The last threads are the last to be woken, and so the first to need help. */
        drain(p, p->workers[threads - 1 - turn % threads], index);
    }
}

static void relax(void) {
#if TKI_X86
    __asm__ volatile("pause");
#elif TKI_ARM64
    __asm__ volatile("yield");
#endif
}

/* Spins for a few microseconds, then lets a thread that shares this CPU run. */
static void spin(unsigned turn) {
    if (turn % 256 == 255) tki_thread_yield();
    relax();
}

static unsigned await_invitation(worker *w, unsigned seen) {
    int64_t deadline = tki_nanoseconds() + SPIN_NANOSECONDS;
    for (unsigned turn = 0; atomic_load(&w->invitations) == seen; turn++) {
        tki_thread *self = atomic_load(&w->thread);
        if (turn % 64 == 0 && self && tki_nanoseconds() > deadline)
            tki_thread_sleep(self, &w->invitations, seen);
        spin(turn);
    }
    return atomic_load(&w->invitations);
}

static void work(void *argument) {
    worker *w = argument;
    pool *p = w->pool;
    for (unsigned seen = 0;;) {
        seen = await_invitation(w, seen);
        if (atomic_load(&p->stopping)) return;
        /* Join, then look. The caller closes, then counts: one of the two sees the other. */
        atomic_fetch_add(&p->joined, 1);
        if (atomic_load(&p->open) && w->index < p->threads) {
            fesetenv(&p->float_mode);
            take_part(p, w->index);
        }
        atomic_fetch_sub(&p->joined, 1);
    }
}

static bool add_worker(pool *p) {
    worker *w = (worker *)tki_allocate(sizeof *w);
    if (!w) return false;
    memset(w, 0, sizeof *w);
    w->pool = p;
    w->index = p->num_workers;
    tki_thread *thread = tki_thread_start(work, w);
    if (!thread) {
        tki_free(w);
        return false;
    }
    atomic_store(&w->thread, thread);
    p->workers[p->num_workers++] = w;
    return true;
}

static bool is_live(const pool *p) { return p && p->fork_count == tki_fork_count(); }

/* A forked child has none of its parent's workers, and their locks may be held for ever. It
 * abandons that pool and makes its own, so fork has nothing to wait for or to repair. */
static pool *pool_of(tk_context *ctx) {
    pool *old = atomic_load(&ctx->pool);
    if (is_live(old)) return old;
    pool *p = tki_watch_forks() ? (pool *)tki_allocate(sizeof *p) : NULL;
    if (!p) return NULL;
    memset(p, 0, sizeof *p);
    p->fork_count = tki_fork_count();
    p->workers[p->num_workers++] = &p->caller;
    if (atomic_compare_exchange_strong(&ctx->pool, &old, p)) return p;
    tki_free(p);
    return old;
}

int tki_threads_for(tki_team *team, double nanoseconds) {
    const double worthwhile = nanoseconds * (1.0 / NANOSECONDS_PER_THREAD);
    if (worthwhile < 2) return 1;
    const int allowed = team->ctx ? atomic_load(&team->ctx->num_threads) : tk_get_num_threads();
    const int threads = worthwhile < allowed ? (int)worthwhile : allowed;
    if (threads == 1) return 1;
    if (!team->pool) {
        pool *p = pool_of(team->ctx ? team->ctx : &tki_default_context);
        if (!p || atomic_load(&p->busy) || atomic_exchange(&p->busy, true)) return 1;
        team->pool = p;
    }
    while (team->pool->num_workers < threads)
        if (!add_worker(team->pool)) return team->pool->num_workers;
    return threads;
}

void tki_disband(tki_team (*team)[1]) {
    if ((*team)->pool) atomic_store_explicit(&(*team)->pool->busy, false, memory_order_release);
}

void tki_parallel_for(tki_team *team, int threads, int64_t num_tasks, tki_task *task, void *job) {
    if (threads > num_tasks) threads = (int)num_tasks;
    if (threads <= 1) {
        for (int64_t index = 0; index < num_tasks; index++) task(job, index, 0);
        return;
    }
    pool *p = team->pool;
    p->threads = threads;
    p->task = task;
    p->job = job;
    fegetenv(&p->float_mode);
    for (int i = 0; i < threads; i++) {
        atomic_store_explicit(&p->workers[i]->next_task, tki_part_start(num_tasks, threads, i),
                              memory_order_relaxed);
        p->workers[i]->end_task = tki_part_start(num_tasks, threads, i + 1);
    }
    atomic_store_explicit(&p->runs_left, threads, memory_order_relaxed);
    atomic_store_explicit(&p->next_turn, 0, memory_order_relaxed);
    atomic_store(&p->open, true);
    take_part(p, 0);
    atomic_store(&p->open, false);
    for (unsigned turn = 0; atomic_load(&p->joined) > 0; turn++) spin(turn);
}

void tki_pool_destroy(pool *p) {
    if (!is_live(p)) return;
    atomic_store(&p->stopping, true);
    for (int i = 1; i < p->num_workers; i++) {
        invite(p->workers[i]);
        tki_thread_join(atomic_load(&p->workers[i]->thread));
        tki_free(p->workers[i]);
    }
    tki_free(p);
}
