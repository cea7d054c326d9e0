/* Every function runs on a thread with a stack of 64 KiB. Too deep a call is a crash. */
#include "../harness/call.h"
#include "fixed_cases.h"

/* Sanitizers and unoptimised kernels have far larger frames, so only some builds ask for this. */
#ifdef CHECKS_SMALL_STACK
#include <ops/ops.h>
#include <pthread.h>
#include <stdio.h>

static void *run_alone(void *drawn) {
    const call *c = drawn;
    tk_context *alone = NULL; /* so that every task runs on this stack */
    CHECK(tk_context_create(1, &alone) == TK_OK);
    CHECK(c->operation->run(c, alone) == TK_OK);
    tk_context_destroy(alone);
    return NULL;
}

void check_small_stack(void) {
    workspace space = {0};
    source s = {0};
    pthread_attr_t attributes;
    CHECK(pthread_attr_init(&attributes) == 0);
    pthread_attr_setguardsize(&attributes, 1 << 20);
    if (pthread_attr_setstacksize(&attributes, 64 << 10) != 0)
        return (void)puts("no stack may be as small as 64 KiB here");
    for (int turn = 0; turn < 40 * NUM_OPERATIONS; turn++) {
        call *c = draw_call(OPERATIONS[turn % NUM_OPERATIONS], &s, SMALL);
        for (int index = 0; tk_private_available_isa(index); index++) {
            pthread_t thread;
            tk_private_select_isa(tk_private_available_isa(index));
            if (turn / NUM_OPERATIONS % 2) tk_private_drop_feature();
            place_arrays(c, &space, ~0u);
            if (CHECK(pthread_create(&thread, &attributes, run_alone, c) == 0))
                pthread_join(thread, NULL);
        }
        free_call(c);
    }
    pthread_attr_destroy(&attributes);
    free_workspace(&space);
}
#else
void check_small_stack(void) {}
#endif
