/* The thread pool.
 *
 * Handing over a pass costs what it takes to move cache lines between cores. So threads form a
 * tree: each invites a few children, and joins them when it is done. No thread touches more than a
 * few others' lines, and the time to reach them all grows logarithmically. A parent takes back an
 * invitation that was not accepted, so it never waits for a late worker. */
#include "pool.h"

#include "os.h"

/* The usual spin bridges the gap between two layers. A worker spins for this long if that would
 * have bridged its last wait. */
enum { LONG_SPIN_NANOSECONDS = 1000000 };

enum { CHILDREN = 4 };

/* A worker's ticket is the number of a pass times PHASES, plus one of these. */
enum { OVER, INVITED, ACCEPTED, DISMISSED, PHASES };

/* The parent fills the first line. */
typedef struct {
    _Alignas(TKI_CACHE_LINE) atomic_uint ticket;
    _Atomic(const tki_pass *) pass;
    _Atomic(void *) job;

    _Alignas(TKI_CACHE_LINE) _Atomic(tki_thread *) thread;
    tki_pool *pool;
    int index;
} worker;

struct tki_pool {
    unsigned fork_count;
    int num_threads; /* the caller is thread 0, and has no worker */
    worker *workers[TKI_MAX_THREADS];

    _Alignas(TKI_CACHE_LINE) atomic_bool busy;
    unsigned last_ticket;
    int used_runs;
    int64_t past_tasks;
    tki_run runs[TKI_MAX_THREADS];
};

static void hand_ticket(worker *w, unsigned ticket) {
    atomic_store(&w->ticket, ticket);
    tki_thread_wake(atomic_load(&w->thread));
}

static void relax(void) {
#if TKI_X86
    __asm__ volatile("pause");
#elif TKI_ARM64
    __asm__ volatile("yield");
#endif
}

/* Spins for some microseconds, then lets a thread that shares this CPU run. */
static void spin(unsigned turn) {
    if (turn % 512 == 511) tki_thread_yield();
    relax();
}

/* Waits for a worker that accepted, and returns true; or takes the invitation back. */
static bool join(worker *w, unsigned invitation) {
    const unsigned over = invitation - INVITED + OVER;
    unsigned ticket = atomic_load(&w->ticket);
    if (ticket == invitation && atomic_compare_exchange_strong(&w->ticket, &ticket, over))
        return false;
    for (unsigned turn = 0; ticket != over; turn++) {
        spin(turn);
        ticket = atomic_load(&w->ticket);
    }
    return true;
}

static tki_range children_of(const tki_pass *pass, int parent) {
    return (tki_range){CHILDREN * parent + 1, tki_min(CHILDREN * (parent + 1) + 1, pass->threads)};
}

/* Does the work of a thread that never came, and of those that it would have invited. */
static void stand_in(const tki_pass *pass, int absent, int thread) {
    tki_finish_run(pass, absent, thread);
    TKI_FOR (child, children_of(pass, absent)) stand_in(pass, (int)child, thread);
}

/* When this returns, the runs of the thread and of all below it are done. */
static void lead(tki_pool *p, const tki_pass *pass, int thread, unsigned invitation) {
    TKI_FOR (child, children_of(pass, thread)) {
        worker *w = p->workers[child];
        atomic_store_explicit(&w->pass, pass, memory_order_relaxed);
        atomic_store_explicit(&w->job, pass->job, memory_order_relaxed);
        hand_ticket(w, invitation);
    }
    tki_take_part(pass, thread);
    TKI_FOR (child, children_of(pass, thread)) {
        if (!join(p->workers[child], invitation)) stand_in(pass, (int)child, thread);
    }
}

static unsigned await_ticket(worker *w, unsigned seen, int64_t *patience) {
    int64_t start = 0;
    unsigned ticket;
    for (unsigned turn = 1; (ticket = atomic_load(&w->ticket)) == seen; turn++) {
        spin(turn);
        if (turn % 256) continue;
        tki_thread *self = atomic_load(&w->thread);
        if (!start) start = tki_nanoseconds();
        if (!self || tki_nanoseconds() - start < *patience) continue;
        tki_thread_sleep(self, &w->ticket, seen);
        const bool was_brief = tki_nanoseconds() - start < LONG_SPIN_NANOSECONDS;
        *patience = was_brief ? LONG_SPIN_NANOSECONDS : TKI_SPIN_NANOSECONDS;
    }
    return ticket;
}

/* Unless it is told of the CPU, a compiler for x86 fetches the line only to read it. */
static void prefetch_to_write(const tki_run *run) {
#if TKI_X86
    __asm__ volatile("prefetchw %0" : : "m"(*(const char *)run));
#else
    __builtin_prefetch(run, 1);
#endif
}

/* All at once, so that their delays overlap. The invitation may be stale, but no prefetch faults.
 */
static void prefetch_pass(worker *w) {
    __builtin_prefetch(atomic_load(&w->pass));
    prefetch_to_write(&w->pool->runs[w->index]);
    tki_prefetch_job(atomic_load(&w->job));
}

static void work(void *argument) {
    worker *w = argument;
    int64_t patience = TKI_SPIN_NANOSECONDS;
    for (unsigned ticket = OVER; ticket != DISMISSED;) {
        ticket = await_ticket(w, ticket, &patience);
        if (ticket % PHASES != INVITED) continue;
        prefetch_pass(w);
        const unsigned invitation = ticket;
        unsigned found = invitation;
        if (!atomic_compare_exchange_strong(&w->ticket, &found, invitation - INVITED + ACCEPTED))
            continue;
        lead(w->pool, atomic_load(&w->pass), w->index, invitation);
        ticket = invitation - INVITED + OVER;
        atomic_store_explicit(&w->ticket, ticket, memory_order_release);
    }
}

static bool add_worker(tki_pool *p, bool serves_process) {
    worker *w = (worker *)tki_allocate(sizeof *w);
    if (!w) return false;
    memset(w, 0, sizeof *w);
    w->pool = p;
    w->index = p->num_threads;
    tki_thread *thread = tki_thread_start(work, w, serves_process);
    if (!thread) {
        tki_free(w);
        return false;
    }
    atomic_store(&w->thread, thread);
    p->workers[p->num_threads++] = w;
    return true;
}

int tki_pool_grow(tki_pool *p, int threads, bool serves_process) {
    while (p->num_threads < threads)
        if (!add_worker(p, serves_process)) return p->num_threads;
    return threads;
}

static bool is_live(const tki_pool *p) { return p && p->fork_count == tki_fork_count(); }

/* A forked child has none of its parent's workers, and their locks may be held for ever. It
 * abandons that pool and makes its own, so fork has nothing to wait for or to repair. */
static tki_pool *pool_in(_Atomic(tki_pool *) *home) {
    tki_pool *old = atomic_load(home);
    if (is_live(old)) return old;
    tki_pool *p = tki_watch_forks() ? (tki_pool *)tki_allocate(sizeof *p) : NULL;
    if (!p) return NULL;
    memset(p, 0, offsetof(tki_pool, runs));
    p->fork_count = tki_fork_count();
    p->num_threads = 1;
    if (atomic_compare_exchange_strong(home, &old, p)) return p;
    tki_free(p);
    return old;
}

tki_pool *tki_pool_acquire(_Atomic(tki_pool *) *home) {
    tki_pool *p = pool_in(home);
    return !p || atomic_load(&p->busy) || atomic_exchange(&p->busy, true) ? NULL : p;
}

void tki_pool_release(tki_pool *p) { atomic_store_explicit(&p->busy, false, memory_order_release); }

void tki_pool_lend_runs(tki_pool *p, tki_pass *pass) {
    while (p->used_runs < pass->threads) atomic_init(&p->runs[p->used_runs++].taken, 0);
    pass->runs = p->runs;
    pass->base = p->past_tasks;
    p->past_tasks += pass->num_tasks;
}

void tki_pool_run(tki_pool *p, const tki_pass *pass) {
    lead(p, pass, 0, (p->last_ticket += PHASES) + INVITED);
}

void tki_pool_destroy(tki_pool *p) {
    if (!is_live(p)) return;
    for (int i = 1; i < p->num_threads; i++) {
        hand_ticket(p->workers[i], DISMISSED);
        tki_thread_join(atomic_load(&p->workers[i]->thread));
        tki_free(p->workers[i]);
    }
    tki_free(p);
}
