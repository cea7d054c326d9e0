/* The thread pool: what its workers inherit, and a fork in the middle of a job. */
#define _GNU_SOURCE
#include <fenv.h>
#include <float.h>
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "suites.h"

enum { THREADS = 4, HANG_SECONDS = 300 };

/* Each task waits for all the others, so each runs on the thread of its own number. */
typedef struct {
    pthread_barrier_t barrier;
    tk_context *ctx;
    float sum[THREADS], tiny[THREADS];
    sigset_t blocked[THREADS];
    cpu_set_t cpus[THREADS];
} meeting;

static void meet(void *job, int64_t worker, tki_arena scratch) {
    meeting *m = job;
    volatile float one = 1, least = FLT_MIN;
    (void)scratch;
    pthread_barrier_wait(&m->barrier);
    m->sum[worker] = one + least;
    m->tiny[worker] = least / 2;
    pthread_sigmask(SIG_SETMASK, NULL, &m->blocked[worker]);
    sched_getaffinity(0, sizeof(cpu_set_t), &m->cpus[worker]);
    pthread_barrier_wait(&m->barrier);
}

static void run_on(tk_context *ctx, int threads, int64_t num_tasks, tki_task *task, void *job) {
    TKI_TEAM(team, ctx);
    CHECK(tki_threads_for(team, 1e9) >= threads);
    tki_run_pass(team, tki_without_scratch(threads), num_tasks, task, job);
}

static void *hold_meeting(void *job) {
    run_on(((meeting *)job)->ctx, THREADS, THREADS, meet, job);
    return NULL;
}

static void flush_subnormals(void) {
#if TKI_X86
    __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 1u << 15);
#elif TKI_ARM64
    __asm__ volatile("mrs x9, fpcr; orr x9, x9, #(1 << 24); msr fpcr, x9" : : : "x9");
#endif
}

static void check_workers_inherit(meeting *m, bool unusual_mode) {
    fenv_t usual;
    fegetenv(&usual);
    if (unusual_mode) fesetround(FE_UPWARD), flush_subnormals();
    hold_meeting(m);
    CHECK(fegetround() == (unusual_mode ? FE_UPWARD : FE_TONEAREST));
    fesetenv(&usual);
    for (int i = 0; i < THREADS; i++) {
        CHECK((m->sum[i] > 1) == unusual_mode);
        CHECK((m->tiny[i] == 0) == (unusual_mode && (TKI_X86 || TKI_ARM64)));
        CHECK(sigismember(&m->blocked[i], SIGINT) == (i > 0));
        CHECK(!sigismember(&m->blocked[i], SIGSEGV) && !sigismember(&m->blocked[i], SIGSYS));
    }
}

static void count_run(void *job, int64_t task, tki_arena scratch) {
    (void)scratch;
    ((int *)job)[task]++;
}

/* A worker is kept off its waker's CPU only until it runs. */
static void check_sleepers_get_their_cpus_back(meeting *m) {
    for (int turn = 0; turn < 5; turn++) {
        usleep(20000);
        hold_meeting(m);
        for (int i = 1; i < THREADS; i++) CHECK(CPU_EQUAL(&m->cpus[i], &m->cpus[0]));
    }
}

static void *plan_and_run(void *ctx) {
    TKI_TEAM(team, ctx);
    int runs[8] = {0};
    const int threads = tki_threads_for(team, 1e9);
    tki_run_pass(team, tki_without_scratch(threads), COUNT_OF(runs), count_run, runs);
    for (int i = 0; i < COUNT_OF(runs); i++) CHECK(runs[i] == 1);
    return (void *)(intptr_t)threads;
}

static int threads_of_another_caller(tk_context *ctx) {
    pthread_t caller;
    void *threads = NULL;
    if (CHECK(pthread_create(&caller, NULL, plan_and_run, ctx) == 0))
        pthread_join(caller, &threads);
    return (int)(intptr_t)threads;
}

/* The pool is one call's from its first plan to its end, so no plan is for threads that never come.
 */
static void check_callers_plan_for_what_they_get(meeting *m) {
    {
        TKI_TEAM(team, m->ctx);
        CHECK(tki_threads_for(team, 10) == 1);
        CHECK(threads_of_another_caller(m->ctx) == THREADS);
        CHECK(tki_threads_for(team, 1e9) == THREADS);
        for (int pass = 0; pass < 2; pass++) {
            CHECK(threads_of_another_caller(m->ctx) == 1);
            tki_run_pass(team, tki_without_scratch(THREADS), THREADS, meet, m);
        }
    }
    CHECK(threads_of_another_caller(m->ctx) == THREADS);
}

void check_pool(int scale) {
    meeting m = {0};
    source s = {0};
    alarm(HANG_SECONDS);
    CHECK(tk_context_create(THREADS, &m.ctx) == TK_OK);
    pthread_barrier_init(&m.barrier, NULL, THREADS);
    for (int turn = 0; turn < 4; turn++) check_workers_inherit(&m, turn % 2);
    check_sleepers_get_their_cpus_back(&m);
    check_callers_plan_for_what_they_get(&m);
    pthread_barrier_destroy(&m.barrier);

    /* The pauses let workers be caught spinning, falling asleep and asleep. */
    for (int turn = 0; turn < 2000 * scale; turn++) {
        int runs[40] = {0}, tasks = (int)draw(&s, COUNT_OF(runs)), right = 0;
        run_on(m.ctx, 1 + (int)draw(&s, THREADS), tasks, count_run, runs);
        for (int i = 0; i < COUNT_OF(runs); i++) right += runs[i] == (i < tasks);
        CHECK(right == COUNT_OF(runs));
        if (one_in(&s, 8)) usleep((unsigned)draw(&s, one_in(&s, 8) ? 2000 : 200));
    }
    tk_context_destroy(m.ctx);
    alarm(0);
}

static bool child_succeeds(tk_context *ctx, int generations);

/* The meeting ends only if the child gets threads of its own. */
static void live_as_child(tk_context *ctx, int generations) {
    meeting m = {.ctx = ctx};
    workspace space = {0};
    source s = {0};
    alarm(HANG_SECONDS);
    pthread_barrier_init(&m.barrier, NULL, THREADS);
    hold_meeting(&m);
    check_on_contexts(draw_call(&GEMM, &s, LARGE), &space, &ctx, 1);
    if (generations > 1) CHECK(child_succeeds(ctx, generations - 1));
    tk_context_destroy(ctx);
}

static bool child_succeeds(tk_context *ctx, int generations) {
    const int failed_before = checks_failed();
    const pid_t child = fork();
    if (child == 0) {
        live_as_child(ctx, generations);
        _exit(checks_failed() > failed_before);
    }
    int status;
    return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

/* This thread joins the meeting, and forks while the others are held inside their tasks. */
static void check_fork_during_job(tk_context *ctx) {
    meeting m = {.ctx = ctx};
    pthread_t caller;
    pthread_barrier_init(&m.barrier, NULL, THREADS + 1);
    if (!CHECK(pthread_create(&caller, NULL, hold_meeting, &m) == 0)) return;
    pthread_barrier_wait(&m.barrier);
    CHECK(child_succeeds(ctx, 2));
    pthread_barrier_wait(&m.barrier);
    pthread_join(caller, NULL);
    pthread_barrier_destroy(&m.barrier);
    CHECK(child_succeeds(ctx, 1));
}

static meeting late_meeting;

static void meet_during_fork(void) {
    if (late_meeting.ctx) hold_meeting(&late_meeting);
}

/* Another library's fork handler can take long enough for the process's first threaded call to
 * come and go. This handler makes that call itself. */
static void check_first_job_during_fork(tk_context *ctx) {
    late_meeting.ctx = ctx;
    pthread_barrier_init(&late_meeting.barrier, NULL, THREADS);
    pthread_atfork(meet_during_fork, NULL, NULL);
    CHECK(child_succeeds(ctx, 1));
    late_meeting.ctx = NULL;
}

void check_fork(int scale) {
    tk_context *ctx = NULL;
    (void)scale;
    CHECK(tk_context_create(THREADS, &ctx) == TK_OK && tk_set_num_threads(THREADS) == TK_OK);
    check_first_job_during_fork(ctx);
    check_fork_during_job(ctx);
    check_fork_during_job(NULL);
    tk_context_destroy(ctx);
}
