/* os.h for Linux, macOS and other POSIX systems. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include "os.h"

#ifndef _WIN32
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>
#ifdef __APPLE__
#include <sys/sysctl.h>
#endif

#include "affinity.h"

/* Tasks keep their buffers in scratch memory, and the default 8 MB counts against address caps.
 * But one unoptimised kernel has a frame of nearly 1 MB. */
#ifdef __OPTIMIZE__
enum { STACK_BYTES = 1 << 20 };
#else
enum { STACK_BYTES = 8 << 20 };
#endif

struct tki_thread {
    pthread_t handle;
    pthread_mutex_t mutex;
    pthread_cond_t woken;
    atomic_bool asleep;
    tki_detour detour; /* under the mutex */
    void (*body)(void *);
    void *argument;
};

static void *run_body(void *argument) {
    tki_thread *thread = argument;
    pthread_mutex_lock(&thread->mutex);
    tki_end_detour(&thread->detour);
    pthread_mutex_unlock(&thread->mutex);
    thread->body(thread->argument);
    return NULL;
}

/* A new thread inherits its creator's mask, and signals are for the application's threads. Faults
 * stay open, since they go to the thread that caused them, and crash reporters want them. */
static bool create_without_signals(tki_thread *thread) {
    pthread_attr_t attributes;
    sigset_t blocked, previous;
    if (pthread_attr_init(&attributes) != 0) return false;
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    sigdelset(&blocked, SIGFPE);
    sigdelset(&blocked, SIGILL);
    sigdelset(&blocked, SIGSYS);
    sigdelset(&blocked, SIGTRAP);
    pthread_sigmask(SIG_SETMASK, &blocked, &previous);
    bool created = pthread_create(&thread->handle, &attributes, run_body, thread) == 0;
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    pthread_attr_destroy(&attributes);
    return created;
}

static bool create_on_another_cpu(tki_thread *thread, bool serves_process) {
    pthread_mutex_lock(&thread->mutex);
    const bool created = create_without_signals(thread);
    if (created) {
        tki_place_worker(thread->handle, serves_process);
        tki_start_detour(&thread->detour, thread->handle);
    }
    pthread_mutex_unlock(&thread->mutex);
    return created;
}

tki_thread *tki_thread_start(void (*body)(void *), void *argument, bool serves_process) {
    tki_thread *thread = calloc(1, sizeof *thread);
    if (!thread) return NULL;
    thread->body = body;
    thread->argument = argument;
    if (pthread_mutex_init(&thread->mutex, NULL) == 0) {
        if (pthread_cond_init(&thread->woken, NULL) == 0) {
            if (create_on_another_cpu(thread, serves_process)) return thread;
            pthread_cond_destroy(&thread->woken);
        }
        pthread_mutex_destroy(&thread->mutex);
    }
    free(thread);
    return NULL;
}

void tki_thread_join(tki_thread *thread) {
    pthread_join(thread->handle, NULL);
    pthread_cond_destroy(&thread->woken);
    pthread_mutex_destroy(&thread->mutex);
    free(thread);
}

/* The sleeper writes `asleep` and then reads the word; the waker writes the word and then reads
 * `asleep`. All four are sequentially consistent, so one of the two sees the other. */
void tki_thread_sleep(tki_thread *thread, atomic_uint *word, unsigned value) {
    pthread_mutex_lock(&thread->mutex);
    for (atomic_store(&thread->asleep, true); atomic_load(word) == value;
         atomic_store(&thread->asleep, true)) {
        pthread_cond_wait(&thread->woken, &thread->mutex);
        tki_end_detour(&thread->detour);
    }
    atomic_store(&thread->asleep, false);
    pthread_mutex_unlock(&thread->mutex);
}

void tki_thread_wake(tki_thread *thread) {
    if (!atomic_load(&thread->asleep)) return;
    pthread_mutex_lock(&thread->mutex);
    /* Cleared here, so that calls made while it wakes do not wake it again. */
    if (atomic_exchange(&thread->asleep, false)) tki_start_detour(&thread->detour, thread->handle);
    pthread_mutex_unlock(&thread->mutex);
    pthread_cond_signal(&thread->woken);
}

void tki_thread_yield(void) { sched_yield(); }

int64_t tki_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static atomic_uint fork_count;

/* The child of a threaded process may do only async-signal-safe work here. */
static void count_fork(void) { atomic_fetch_add(&fork_count, 1); }

/* Racing threads may each register, which only counts a fork twice. A once-lock could instead be
 * held at the moment of a fork, and never be released in the child. */
bool tki_watch_forks(void) {
    static atomic_bool watching;
    if (!atomic_load(&watching) && pthread_atfork(NULL, NULL, count_fork) == 0)
        atomic_store(&watching, true);
    return atomic_load(&watching);
}

/* A fork that is already under way skips newly registered handlers (glibc 2.36 and later), so the
 * first threaded call is too late to register. */
__attribute__((constructor)) static void watch_forks_from_load(void) { tki_watch_forks(); }

unsigned tki_fork_count(void) { return atomic_load(&fork_count); }

int tki_allowed_cores(void) {
    int cores = 0;
#ifdef __linux__
    cores = tki_count_cores("");
#elif defined(__APPLE__)
    sysctlbyname("hw.physicalcpu", &cores, &(size_t){sizeof cores}, NULL, 0);
#endif
    if (cores == 0) cores = (int)sysconf(_SC_NPROCESSORS_ONLN);
#ifdef __linux__
    int quota = tki_cgroup_cpus("");
    if (quota > 0 && quota < cores) cores = quota;
#endif
    return cores < 1 ? 1 : cores;
}
#endif
