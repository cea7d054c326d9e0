/* The thread pool.
 *
 * A job's tasks are cut into one run for each thread. A thread takes from its own run, and then
 * helps with others. So repeated calls find their data in the same core's cache, and a late or
 * missing worker delays nobody: the caller waits only for workers that accepted its invitation.
 *
 * Handing over a job costs what it takes to move cache lines between cores. So all that a worker
 * needs is in one line of its own, and no word is written by every thread. Each thread invites a
 * few more, as a tree, and gives up helping after a few runs that are empty. So a job's atomic
 * operations grow linearly with its threads, and the time to reach them all logarithmically. */
#include "context.h"
#include "float_mode.h"
#include "memory.h"
#include "os.h"

/* An idle worker spins for the short time before it sleeps, which bridges the gap between two
 * layers. It spins for the long time if that would have bridged its last wait. */
enum { SHORT_SPIN_NANOSECONDS = 100000, LONG_SPIN_NANOSECONDS = 1000000 };

/* The work that pays for a thread which is spinning, and for one which has to be woken. */
enum { NANOSECONDS_PER_THREAD = 2500, NANOSECONDS_PER_SLEEPER = 8000 };

/* A thread invites this many others, and stops helping after this many empty runs. */
enum { GUESTS = 4, EMPTY_RUNS = 4 };

/* How much of a job's own description a worker fetches while it accepts. */
enum { JOB_PREFETCH_BYTES = 4 * TKI_CACHE_LINE };

/* A worker's ticket is the number of a job times PHASES, plus one of these. */
enum { OVER, INVITED, ACCEPTED, DISMISSED, PHASES };

typedef tki_pool pool;

/* The caller fills the first line. Others may read it once they have accepted. */
typedef struct {
    _Alignas(TKI_CACHE_LINE) atomic_uint ticket;
    unsigned float_mode;
    int threads, step;
    _Atomic int64_t next_task;
    int64_t end_task;
    tki_task *task;
    _Atomic(char *) job;

    _Alignas(TKI_CACHE_LINE) _Atomic(tki_thread *) thread;
    pool *pool;
    int index;
} worker;

struct tki_pool {
    unsigned fork_count;
    int num_workers; /* the caller, who is worker 0, included */
    worker *workers[TKI_MAX_THREADS];
    _Alignas(TKI_CACHE_LINE) atomic_bool busy;
    unsigned last_ticket;
    worker caller;
};

static void hand_ticket(worker *w, unsigned ticket) {
    atomic_store(&w->ticket, ticket);
    tki_thread_wake(atomic_load(&w->thread));
}

/* Whether it got a task. Looks before it adds, since a read leaves the line shared. */
static bool drain(worker *owner, int index) {
    bool worked = false;
    while (atomic_load_explicit(&owner->next_task, memory_order_relaxed) < owner->end_task) {
        const int64_t task = atomic_fetch_add_explicit(&owner->next_task, 1, memory_order_relaxed);
        if (task >= owner->end_task) break;
        owner->task(atomic_load_explicit(&owner->job, memory_order_relaxed), task, index);
        worked = true;
    }
    return worked;
}

static void take_part(pool *p, worker *w, unsigned invitation, int most_empty_runs) {
    const int index = w->index, threads = w->threads, step = w->step;
    for (int i = GUESTS * index + 1; i <= GUESTS * (index + 1) && i < threads; i++)
        hand_ticket(p->workers[i], invitation);
    drain(w, index);
    for (int i = (index + step) % threads; i != index && most_empty_runs > 0;
         i = (i + step) % threads)
        most_empty_runs -= !drain(p->workers[i], index);
}

/* A step that visits every run, and soon leaves the neighbours, who tend to be late together. */
static int helping_step(int threads) {
    for (int step = threads * 3 / 8 + 1;; step++) {
        int divisor = threads;
        for (int rest = step, next; rest; divisor = rest, rest = next) next = divisor % rest;
        if (divisor == 1) return step;
    }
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
        *patience = was_brief ? LONG_SPIN_NANOSECONDS : SHORT_SPIN_NANOSECONDS;
    }
    return ticket;
}

static void work(void *argument) {
    worker *w = argument;
    int64_t patience = SHORT_SPIN_NANOSECONDS;
    for (unsigned ticket = OVER; ticket != DISMISSED;) {
        ticket = await_ticket(w, ticket, &patience);
        if (ticket % PHASES != INVITED) continue;
        const uintptr_t job = (uintptr_t)atomic_load_explicit(&w->job, memory_order_relaxed);
        for (int at = 0; at < JOB_PREFETCH_BYTES; at += TKI_CACHE_LINE)
            __builtin_prefetch((const void *)(job + at));
        const unsigned invitation = ticket;
        unsigned found = invitation;
        if (!atomic_compare_exchange_strong(&w->ticket, &found, invitation - INVITED + ACCEPTED))
            continue;
        if (tki_float_mode() != w->float_mode) tki_set_float_mode(w->float_mode);
        take_part(w->pool, w, invitation, EMPTY_RUNS);
        ticket = invitation - INVITED + OVER;
        atomic_store_explicit(&w->ticket, ticket, memory_order_release);
    }
}

/* Takes back the invitation, or waits for the worker that accepted it. */
static void see_off(worker *w, unsigned invitation) {
    const unsigned over = invitation - INVITED + OVER;
    unsigned ticket = atomic_load(&w->ticket);
    if (ticket == invitation && atomic_compare_exchange_strong(&w->ticket, &ticket, over)) return;
    for (unsigned turn = 0; ticket % PHASES == ACCEPTED; turn++) {
        spin(turn);
        ticket = atomic_load(&w->ticket);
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

static tk_context *context_of(const tki_team *team) {
    return team->ctx ? team->ctx : &tki_default_context;
}

/* Whether the last call that could have used threads was a moment ago. The workers are then
 * spinning, or are worth waking for the calls to come. */
static bool is_in_demand(tk_context *ctx) {
    const int64_t now = tki_nanoseconds();
    return now - atomic_exchange_explicit(&ctx->last_wanted, now, memory_order_relaxed) <
           SHORT_SPIN_NANOSECONDS;
}

int tki_threads_for(tki_team *team, double nanoseconds) {
    if (nanoseconds < 2 * NANOSECONDS_PER_THREAD) return 1;
    const int allowed = team->ctx ? atomic_load(&team->ctx->num_threads) : tk_get_num_threads();
    if (allowed == 1) return 1;
    const bool is_cheap = team->pool || is_in_demand(context_of(team));
    const double worthwhile =
        nanoseconds / (is_cheap ? NANOSECONDS_PER_THREAD : NANOSECONDS_PER_SLEEPER);
    if (worthwhile < 2) return 1;
    const int threads = worthwhile < allowed ? (int)worthwhile : allowed;
    if (!team->pool) {
        pool *p = pool_of(context_of(team));
        if (!p || atomic_load(&p->busy) || atomic_exchange(&p->busy, true)) return 1;
        team->pool = p;
    }
    while (team->pool->num_workers < threads)
        if (!add_worker(team->pool)) return team->pool->num_workers;
    return threads;
}

void tki_disband(tki_team (*team)[1]) {
    if (!(*team)->pool) return;
    atomic_store_explicit(&context_of(*team)->last_wanted, tki_nanoseconds(), memory_order_relaxed);
    atomic_store_explicit(&(*team)->pool->busy, false, memory_order_release);
}

void tki_parallel_for(tki_team *team, int threads, int64_t num_tasks, tki_task *task, void *job) {
    if (threads > num_tasks) threads = (int)num_tasks;
    if (threads <= 1) {
        for (int64_t index = 0; index < num_tasks; index++) task(job, index, 0);
        return;
    }
    pool *p = team->pool;
    const unsigned invitation = (p->last_ticket += PHASES) + INVITED, float_mode = tki_float_mode();
    const int step = helping_step(threads);
    for (int i = 0; i < threads; i++) {
        const int64_t first = tki_part_start(num_tasks, threads, i);
        const int64_t end = tki_part_start(num_tasks, threads, i + 1);
        worker *w = p->workers[i];
        w->float_mode = float_mode, w->threads = threads, w->step = step;
        w->end_task = end, w->task = task;
        atomic_store_explicit(&w->next_task, first, memory_order_relaxed);
        atomic_store_explicit(&w->job, job, memory_order_relaxed);
    }
    /* The caller looks at every run, so no task is left. */
    take_part(p, &p->caller, invitation, threads);
    /* A host comes before its guests, so nobody is invited after being seen off. */
    for (int i = 1; i < threads; i++) see_off(p->workers[i], invitation);
}

void tki_pool_destroy(pool *p) {
    if (!is_live(p)) return;
    for (int i = 1; i < p->num_workers; i++) {
        hand_ticket(p->workers[i], DISMISSED);
        tki_thread_join(atomic_load(&p->workers[i]->thread));
        tki_free(p->workers[i]);
    }
    tki_free(p);
}
