/* os.h for Windows. */
#include "os.h"

#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#include <process.h>
#include <stdlib.h>
#include <windows.h>

struct tki_thread {
    HANDLE handle;
    SRWLOCK lock;
    CONDITION_VARIABLE woken;
    void (*body)(void *);
    void *argument;
};

static unsigned __stdcall run_body(void *argument) {
    tki_thread *thread = argument;
    thread->body(thread->argument);
    return 0;
}

tki_thread *tki_thread_start(void (*body)(void *), void *argument, bool serves_process) {
    (void)serves_process; /* a new thread always gets the process's mask */
    /* FreeLibrary must not unmap the code under a waiting worker. */
    HMODULE module;
    GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN,
                       (LPCWSTR)(uintptr_t)run_body, &module);
    tki_thread *thread = calloc(1, sizeof *thread);
    if (!thread) return NULL;
    thread->body = body;
    thread->argument = argument;
    InitializeSRWLock(&thread->lock);
    InitializeConditionVariable(&thread->woken);
    thread->handle = (HANDLE)_beginthreadex(NULL, 0, run_body, thread, 0, NULL);
    if (thread->handle) return thread;
    free(thread);
    return NULL;
}

void tki_thread_join(tki_thread *thread) {
    WaitForSingleObject(thread->handle, INFINITE);
    CloseHandle(thread->handle);
    free(thread);
}

void tki_thread_sleep(tki_thread *thread, atomic_uint *word, unsigned value) {
    AcquireSRWLockExclusive(&thread->lock);
    while (atomic_load(word) == value)
        SleepConditionVariableSRW(&thread->woken, &thread->lock, INFINITE, 0);
    ReleaseSRWLockExclusive(&thread->lock);
}

void tki_thread_wake(tki_thread *thread) {
    AcquireSRWLockExclusive(&thread->lock);
    ReleaseSRWLockExclusive(&thread->lock);
    WakeConditionVariable(&thread->woken);
}

void tki_thread_yield(void) { SwitchToThread(); }

int64_t tki_nanoseconds(void) {
    LARGE_INTEGER ticks, frequency;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&frequency);
    return (int64_t)((double)ticks.QuadPart * 1e9 / (double)frequency.QuadPart);
}

bool tki_watch_forks(void) { return true; }
unsigned tki_fork_count(void) { return 0; }

/* These calls tell of one processor group, which is all that a process's threads use before
 * Windows 11. A process that spans several has a mask of 0. */
int tki_allowed_cores(void) {
    DWORD_PTR process = 0, system;
    if (!GetProcessAffinityMask(GetCurrentProcess(), &process, &system) || !process)
        process = ~(DWORD_PTR)0;
    DWORD bytes = 0;
    GetLogicalProcessorInformation(NULL, &bytes);
    SYSTEM_LOGICAL_PROCESSOR_INFORMATION *parts = malloc(bytes);
    int cores = 0;
    if (parts && GetLogicalProcessorInformation(parts, &bytes))
        for (size_t i = 0; i < bytes / sizeof *parts; i++)
            cores +=
                parts[i].Relationship == RelationProcessorCore && parts[i].ProcessorMask & process;
    free(parts);
    return cores < 1 ? 1 : cores;
}
#endif
