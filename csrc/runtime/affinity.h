/* Which CPUs the workers run on. Only Linux needs this. Define _GNU_SOURCE first. */
#pragma once

#include <pthread.h>
#include <stdbool.h>

#ifdef __linux__
#include <sched.h>

/* The calls fail if a mask is shorter than the kernel's, which is at most 8192 CPUs. */
typedef struct {
    cpu_set_t sets[8192 / CPU_SETSIZE];
} tki_cpu_mask;

/* How many physical cores the process's CPUs belong to, or 0 if those are unknown. Paths are read
 * under `root`, which is "" but in tests. */
int tki_count_cores(const char *root);

/* Gives a new thread the CPUs of the process, or else those of the thread that started it. */
void tki_place_worker(pthread_t thread, bool serves_process);

/* The scheduler may queue a thread behind the one that woke it, though another CPU is idle, and
 * leave it there for milliseconds. So the waker takes its own CPU from the thread's mask, and the
 * thread puts it back once it runs. Zeroed, this says that nothing is to be put back. */
typedef struct {
    bool is_taken;
    int cpu;
    tki_cpu_mask left;
} tki_detour;

void tki_start_detour(tki_detour *detour, pthread_t thread);
void tki_end_detour(tki_detour *detour);
#else
typedef char tki_detour;

static inline void tki_place_worker(pthread_t thread, bool serves_process) {
    (void)thread, (void)serves_process;
}
static inline void tki_start_detour(tki_detour *detour, pthread_t thread) {
    (void)detour, (void)thread;
}
static inline void tki_end_detour(tki_detour *detour) { (void)detour; }
#endif
