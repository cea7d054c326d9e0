/* The libFuzzer target: its bytes choose a function, the arguments and an instruction set. */
#include <ops/ops.h>

#include "../harness/call.h"

/* Threads for the smallest calls, which the fuzzer makes most of. */
int __real_tki_threads_for(tki_team *team, double nanoseconds);
int __wrap_tki_threads_for(tki_team *team, double nanoseconds) {
    return __real_tki_threads_for(team, 1e6 + nanoseconds);
}

static void check_drawn_call(const operation *op, source *s) {
    static workspace space;
    static tk_context *contexts[3];
    for (int i = 0; i < COUNT_OF(contexts); i++)
        if (!contexts[i]) CHECK(tk_context_create(1 + i, &contexts[i]) == TK_OK);
    const int64_t choice = draw(s, 256);
    const call_shape shape = choice == 77   ? LARGE
                             : choice < 224 ? SMALL
                             : choice < 244 ? FULL
                                            : VACUOUS;
    call *c = draw_call(op, s, shape);
    if (!c) return;
    if (shape == FULL)
        check_mistakes(c, &space);
    else
        check_on_contexts(c, &space, contexts, COUNT_OF(contexts));
    free_call(c);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t num_bytes) {
    static void (*const others[])(source *) = {check_drawn_overlap, check_drawn_dims,
                                               check_drawn_enumerator};
    source s = {0, bytes, num_bytes};
    const int64_t target = draw(&s, NUM_OPERATIONS + COUNT_OF(others));
    /* An index past the last gives NULL, which selects the best. */
    const int kernels = (int)draw(&s, 6);
    tk_private_select_isa(tk_private_available_isa(kernels % 3));
    if (kernels >= 3) tk_private_drop_feature();
    s.state = (uint64_t)draw(&s, 65536);
    if (target < NUM_OPERATIONS)
        check_drawn_call(OPERATIONS[target], &s);
    else
        others[target - NUM_OPERATIONS](&s);
    if (checks_failed()) abort();
    return 0;
}
