#include "pass.h"

#include "float_mode.h"

/* A thread stops helping once it has found this many runs empty. */
enum { EMPTY_RUNS = 4 };

/* Looks before it writes, since a read leaves the line shared. */
bool tki_finish_run(const tki_pass *pass, int run, int thread) {
    tki_range tasks = tki_part(pass->num_tasks, pass->threads, run);
    tasks.first += run == 0;
    if (tasks.first == tasks.end) return false;
    _Atomic int64_t *counter = &pass->runs[run].taken;
    bool worked = false;
    for (;;) {
        int64_t seen = atomic_load_explicit(counter, memory_order_relaxed);
        const int64_t taken = tki_max(seen - pass->base, 0);
        if (taken >= tki_length(tasks)) return worked;
        if (!atomic_compare_exchange_weak_explicit(counter, &seen, pass->base + taken + 1,
                                                   memory_order_relaxed, memory_order_relaxed))
            continue;
        tki_run_task(pass, tasks.first + taken, thread);
        worked = true;
    }
}

/* A step that visits every run, and soon leaves the neighbours, who tend to be late together. */
static int helping_step(int threads) {
    for (int step = threads * 3 / 8 + 1;; step++) {
        int divisor = threads;
        for (int rest = step, next; rest; divisor = rest, rest = next) next = divisor % rest;
        if (divisor == 1) return step;
    }
}

void tki_take_part(const tki_pass *pass, int thread) {
    const unsigned own_mode = tki_float_mode();
    if (own_mode != pass->float_mode) tki_set_float_mode(pass->float_mode);
    /* Thread 0 never fails to come, so its first task need not wait for a counter's cache line. */
    if (thread == 0) tki_run_task(pass, 0, 0);
    tki_finish_run(pass, thread, thread);
    const int threads = pass->threads, step = helping_step(threads);
    for (int run = (thread + step) % threads, empty = 0; run != thread && empty < EMPTY_RUNS;
         run = (run + step) % threads)
        empty += !tki_finish_run(pass, run, thread);
    if (own_mode != pass->float_mode) tki_set_float_mode(own_mode);
}
