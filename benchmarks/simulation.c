/* A host that runs each pass on one thread, and times its tasks. */
#include <time.h>

#include "runtime/team.h"

enum { MOST_PASSES = 1 << 12, MOST_TASKS = 1 << 20 };

/* Tasks that would not fit are run untimed, and so count as serial. */
struct {
    int64_t num_passes, num_tasks;
    int64_t passes[MOST_PASSES][2]; /* threads and tasks */
    int64_t nanoseconds[MOST_TASKS];
} record;

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

/* Every task has the same scratch, as a thread's own would stay in its cache. */
static void run_and_time(void *host, int threads, void (*body)(void *, int), void *argument) {
    const tki_pass *pass = argument;
    const bool fits =
        record.num_passes < MOST_PASSES && record.num_tasks + pass->num_tasks <= MOST_TASKS;
    int64_t before = now();
    for (int64_t task = 0; task < pass->num_tasks; task++) {
        tki_run_task(pass, task, 0);
        const int64_t after = now();
        if (fits) record.nanoseconds[record.num_tasks++] = after - before;
        before = after;
    }
    if (!fits) return;
    record.passes[record.num_passes][0] = threads;
    record.passes[record.num_passes++][1] = pass->num_tasks;
}

void start_recording(int threads) {
    record.num_passes = record.num_tasks = 0;
    tk_private_borrow_threads(threads, (tki_host){run_and_time});
}

void stop_recording(void) { tk_private_return_threads(); }

const int64_t *recorded_passes(int64_t *count) {
    return *count = record.num_passes, *record.passes;
}
const int64_t *recorded_tasks(int64_t *count) {
    return *count = record.num_tasks, record.nanoseconds;
}
