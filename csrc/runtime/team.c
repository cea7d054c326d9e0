/* Decides how many threads a call takes, and whose. */
#include "team.h"

#include "float_mode.h"
#include "os.h"

/* The work that pays for a thread which is spinning, and for one which has to be woken. */
enum { NANOSECONDS_PER_THREAD = 2500, NANOSECONDS_PER_SLEEPER = 8000 };

static _Thread_local struct {
    int depth, threads;
    tki_host host;
} borrowed;

void tk_private_borrow_threads(int threads, tki_host host) {
    if (borrowed.depth++ == 0) borrowed.threads = threads, borrowed.host = host;
}

void tk_private_return_threads(void) { borrowed.depth--; }

static tk_context *context_of(const tki_team *team) {
    return team->ctx ? team->ctx : &tki_default_context;
}

static void find_threads(tki_team *team) {
    if (team->ctx)
        team->allowed = atomic_load(&team->ctx->num_threads), team->host = team->ctx->host;
    else if (borrowed.depth)
        team->allowed = borrowed.threads, team->host = borrowed.host;
    else
        team->allowed = tk_get_num_threads();
    /* A forked child has none of its host's threads, and OpenMP would wait for them for ever. */
    if (team->host.fork_count != tki_fork_count()) team->host.parallel_for = NULL;
}

/* Whether the last call that could have used threads was a moment ago. The workers are then
 * spinning, or are worth waking for the calls to come. */
static bool is_in_demand(tk_context *ctx) {
    const int64_t now = tki_nanoseconds();
    return now - atomic_exchange_explicit(&ctx->last_wanted, now, memory_order_relaxed) <
           TKI_SPIN_NANOSECONDS;
}

int tki_threads_for(tki_team *team, double nanoseconds) {
    if (nanoseconds < 2 * NANOSECONDS_PER_THREAD) return 1;
    if (!team->allowed) find_threads(team);
    if (team->allowed == 1) return 1;
    const bool is_cheap = team->pool || is_in_demand(context_of(team));
    const double worthwhile =
        nanoseconds / (is_cheap ? NANOSECONDS_PER_THREAD : NANOSECONDS_PER_SLEEPER);
    if (worthwhile < 2) return 1;
    const int threads = worthwhile < team->allowed ? (int)worthwhile : team->allowed;
    if (!team->pool && !(team->pool = tki_pool_acquire(&context_of(team)->pool))) return 1;
    tki_keep_scratch_for(threads);
    return team->host.parallel_for ? threads : tki_pool_grow(team->pool, threads, !team->ctx);
}

void tki_disband(tki_team (*team)[1]) {
    if (!(*team)->pool) return;
    atomic_store_explicit(&context_of(*team)->last_wanted, tki_nanoseconds(), memory_order_relaxed);
    tki_pool_release((*team)->pool);
}

static void take_part(void *argument, int thread) {
    const tki_pass *pass = argument;
    tki_prefetch_job(pass->job);
    tki_take_part(pass, thread);
}

void tki_run_pass(tki_team *team, tki_workers workers, int64_t num_tasks, tki_task *task,
                  void *job) {
    if (workers.threads <= 1 || num_tasks <= 1) {
        for (int64_t index = 0; index < num_tasks; index++)
            task(job, index, tki_callers_scratch(workers));
        return;
    }
    tki_pass pass = {task,
                     job,
                     workers.scratch,
                     workers.bytes,
                     num_tasks,
                     .threads = (int)tki_min(workers.threads, num_tasks),
                     .float_mode = tki_float_mode()};
    tki_pool_lend_runs(team->pool, &pass);
    if (team->host.parallel_for)
        team->host.parallel_for(team->host.data, pass.threads, take_part, &pass);
    else
        tki_pool_run(team->pool, &pass);
}
