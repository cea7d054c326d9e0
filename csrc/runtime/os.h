/* What the runtime needs of an operating system. os_posix.c and os_windows.c each provide it. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct tki_thread tki_thread;

/* A thread that runs `body(argument)` with signals blocked, or NULL if there is none to be had. It
 * may run on the CPUs of the process, or else on those of the calling thread. */
tki_thread *tki_thread_start(void (*body)(void *), void *argument, bool serves_process);

/* Waits for the thread to return, and frees it. */
void tki_thread_join(tki_thread *thread);

/* Puts the calling thread, which is `thread`, to sleep for as long as `*word` is `value`. */
void tki_thread_sleep(tki_thread *thread, atomic_uint *word, unsigned value);

/* Wakes the thread after its word has changed. Cheap if it is awake. */
void tki_thread_wake(tki_thread *thread);

void tki_thread_yield(void);
int64_t tki_nanoseconds(void);

/* Makes tki_fork_count work from now on. False if that failed. */
bool tki_watch_forks(void);

/* Differs between a process and its forked child. */
unsigned tki_fork_count(void);

/* The physical cores that this process may use at once, at least 1. */
int tki_allowed_cores(void);

/* The CPUs that the cgroup quota pays for, rounded up, or 0 if there is no quota. Paths are read
 * under `root`, which is "" but in tests. */
int tki_cgroup_cpus(const char *root);
