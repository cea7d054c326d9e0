#include "openmp.h"

typedef struct {
    const tki_openmp *runtime;
    int count;
    tk_thread_body *body;
    void *argument;
} region;

/* The team may be smaller than was asked, as it is inside another region. */
static void run_region(void *data) {
    const region *r = data;
    const int size = r->runtime->team_size();
    for (int index = r->runtime->thread_number(); index < r->count; index += size)
        r->body(r->argument, index);
}

/* Always with the runtime's whole team: libgomp ends the threads that a region leaves out. */
static void parallel_for(void *host, int count, tk_thread_body *body, void *argument) {
    const tki_openmp *runtime = host;
    runtime->parallel(run_region, &(region){runtime, count, body, argument}, 0, 0);
}

void tk_private_borrow_openmp(const tki_openmp *runtime, int threads) {
    const int chosen = tki_chosen_threads();
    /* Only the process that loaded this library is known to have the runtime's threads. */
    const tki_host host = {runtime && chosen <= threads ? parallel_for : NULL, (void *)runtime,
                           .fork_count = 0};
    tk_private_borrow_threads(chosen ? chosen : (int)tki_clamp(threads, 1, TKI_MAX_THREADS), host);
}
