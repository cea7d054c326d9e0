/* Contexts on an application's threads, however few of them it gives and in whatever order. */
#include <fenv.h>
#include <pthread.h>
#include <runtime/float_mode.h>
#include <sys/wait.h>
#include <unistd.h>

#include "suites.h"

enum { THREADS = 5 };

typedef struct {
    int threads; /* that it really has; with 0 the caller runs the indices backwards */
    int passes, most_asked;
} host;

typedef struct {
    int first, step, count;
    tk_thread_body *body;
    void *argument;
} share;

static void *run_share(void *data) {
    const share *s = data;
    const unsigned mode = tki_float_mode();
    for (int index = s->first; index < s->count; index += s->step) s->body(s->argument, index);
    CHECK(tki_float_mode() == mode);
    return NULL;
}

static void parallel_for(void *data, int count, tk_thread_body *body, void *argument) {
    host *h = data;
    pthread_t threads[THREADS];
    share shares[THREADS];
    h->passes++, h->most_asked = (int)tki_max(h->most_asked, count);
    for (int index = count - 1; h->threads == 0 && index >= 0; index--) body(argument, index);
    /* New threads take the rounding of this one, which the library must not lean on. */
    const int rounding = fegetround();
    fesetround(FE_DOWNWARD);
    for (int i = 0; i < h->threads; i++) {
        shares[i] = (share){i, h->threads, count, body, argument};
        if (pthread_create(&threads[i], NULL, run_share, &shares[i]) != 0) abort();
    }
    fesetround(rounding);
    for (int i = 0; i < h->threads; i++) pthread_join(threads[i], NULL);
}

static void check_calls(tk_context *const *contexts, int count, int turns) {
    workspace space = {0};
    source s = {0};
    for (int turn = 0; turn < turns; turn++) {
        call *c = draw_call(OPERATIONS[turn % NUM_OPERATIONS], &s, SMALL);
        check_on_contexts(c, &space, contexts, count);
        free_call(c);
    }
    free_workspace(&space);
}

static void check_child_leaves_the_host_alone(tk_context *ctx, const host *h) {
    const int failed_before = checks_failed(), passes = h->passes;
    const pid_t child = fork();
    if (child == 0) {
        check_calls(&ctx, 1, NUM_OPERATIONS);
        _exit(checks_failed() > failed_before || h->passes != passes);
    }
    int status;
    CHECK(child > 0 && waitpid(child, &status, 0) == child && status == 0);
}

void check_hosted(int scale) {
    host hosts[] = {{0}, {2}, {THREADS}};
    tk_context *contexts[1 + COUNT_OF(hosts)], *untouched = NULL;
    CHECK(tk_context_create_hosted(2, NULL, NULL, &untouched) == TK_ERR_ARGUMENT);
    CHECK(tk_context_create_hosted(0, parallel_for, NULL, &untouched) == TK_ERR_ARGUMENT &&
          !untouched);
    CHECK(tk_context_create(1, &contexts[0]) == TK_OK);
    for (int i = 0; i < COUNT_OF(hosts); i++)
        CHECK(tk_context_create_hosted(THREADS, parallel_for, &hosts[i], &contexts[1 + i]) ==
              TK_OK);
    check_calls(contexts, COUNT_OF(contexts), 3 * NUM_OPERATIONS * scale);
    for (int i = 0; i < COUNT_OF(hosts); i++) CHECK(hosts[i].most_asked == THREADS);
#if !__has_feature(thread_sanitizer) /* which cannot follow threads that start after a fork */
    check_child_leaves_the_host_alone(contexts[1], &hosts[0]);
#else
    (void)check_child_leaves_the_host_alone;
#endif
    for (int i = 0; i < COUNT_OF(contexts); i++) tk_context_destroy(contexts[i]);
}
