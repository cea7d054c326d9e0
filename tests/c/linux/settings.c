/* What the library reads from its surroundings at first use. */
#define _GNU_SOURCE
#include <sched.h>

#include "suites.h"

static void check_unknown_isa(void) {
    workspace space = {0};
    source s = {0};
    setenv("TENSORKIT_ISA", "avx9000", 1);
    CHECK(tk_isa() == NULL);
    for (int i = 0; i < NUM_OPERATIONS; i++) {
        call *c = draw_call(OPERATIONS[i], &s, FULL);
        place_arrays(c, &space, ~0u);
        check_call(c, c->operation->run(c, NULL) == TK_ERR_ARGUMENT, "ran with no instruction set");
        check_untouched(c, &space, "a bad TENSORKIT_ISA");
        free_call(c);
    }
    unsetenv("TENSORKIT_ISA");
    CHECK(strcmp(tk_isa(), tk_private_available_isa(0)) == 0);
    free_workspace(&space);
}

/* The compiler's own reading of CPUID and XCR0 is a second opinion. */
static void check_best_isa(void) {
#ifdef __x86_64__
    const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    const bool avx512 = __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
                        __builtin_cpu_supports("avx512dq");
    int best = strcmp(tk_private_available_isa(0), "amx") == 0; /* which compilers cannot ask for */
    if (avx512 && __builtin_cpu_supports("avx512bf16"))
        CHECK(strcmp(tk_private_available_isa(best++), "avx512_bf16") == 0);
    CHECK(strcmp(tk_private_available_isa(best), avx512 ? "avx512"
                                                 : avx2 ? "avx2"
                                                        : "portable") == 0);
#endif
}

static void check_affinity(void) {
    cpu_set_t all, one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    CHECK(sched_getaffinity(0, sizeof all, &all) == 0 && tki_allowed_cores() <= CPU_COUNT(&all));
    CHECK(sched_setaffinity(0, sizeof one, &one) == 0 && tki_allowed_cores() == 1);
    CHECK(sched_setaffinity(0, sizeof all, &all) == 0);
}

void check_settings(int scale) {
    (void)scale;
    check_unknown_isa();
    check_best_isa();
    check_affinity();
}
