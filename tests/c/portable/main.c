/* Tests the public C API on every instruction set that the CPU has, with all its features
 * for the integer kernels in every other call.
 *
 *     cc -O2 -ffp-contract=off -Icsrc SOURCES -lm -pthread -o portable
 *     ./portable [SCALE [OPERATION]]
 *
 * SOURCES are the C files of tests/c/portable and tests/c/harness, and the library or its sources.
 * The work grows with SCALE, which is 10 unless given. 1 suits an emulator. */
#include <ops/ops.h>
#include <stdio.h>

#include "../harness/call.h"
#include "fixed_cases.h"

static const int THREADS[] = {1, 2, 7};
static tk_context *contexts[COUNT_OF(THREADS)];
static workspace space;

static void check_drawn_calls(const operation *op, call_shape shape, int count) {
    source s = {.state = (uint64_t)shape};
    for (const char *letter = op->name; *letter; letter++) s.state = s.state * 131 + *letter;
    for (int i = 0; i < count; i++) {
        call *c = draw_call(op, &s, shape);
        if (!c) continue;
        /* What a call draws later must not change the calls after it. */
        source own = {.state = random_bits(&s)};
        c->source = &own;
        const char *isa;
        for (int index = 0; (isa = tk_private_available_isa(index)); index++) {
            CHECK(tk_private_select_isa(isa) == TK_OK && strcmp(tk_isa(), isa) == 0);
            for (int dropped = 0; i % 2 && dropped <= i / 2 % 2; dropped++)
                tk_private_drop_feature();
            if (shape == FULL)
                check_mistakes(c, &space);
            else
                check_on_contexts(c, &space, contexts, COUNT_OF(contexts));
        }
        free_call(c);
    }
}

int main(int argc, char **argv) {
    const int scale = argc > 1 ? atoi(argv[1]) : 10;
    if (scale < 1 || argc > 3) return puts("usage: portable [SCALE [OPERATION]]"), 2;
    printf("instruction sets:");
    for (int index = 0; tk_private_available_isa(index); index++)
        printf(" %s", tk_private_available_isa(index));
    printf("\nfeature: %s\n", tk_private_feature(0) ? tk_private_feature(0) : "none");
    fflush(stdout);
    for (int i = 0; i < COUNT_OF(THREADS); i++)
        CHECK(tk_context_create(THREADS[i], &contexts[i]) == TK_OK);

    for (int i = 0; i < NUM_OPERATIONS; i++) {
        if (argc > 2 && strcmp(argv[2], OPERATIONS[i]->name) != 0) continue;
        check_drawn_calls(OPERATIONS[i], SMALL, 30 * scale);
        check_drawn_calls(OPERATIONS[i], LARGE, (scale + 1) / 2);
        check_drawn_calls(OPERATIONS[i], FULL, 2 * scale);
        check_drawn_calls(OPERATIONS[i], VACUOUS, 4 * scale);
    }
    source s = {0};
    for (int i = 0; i < 300 * scale; i++) {
        check_drawn_overlap(&s);
        check_drawn_dims(&s);
        check_drawn_enumerator(&s);
    }
    check_fixed_cases();
    check_messages();
    check_small_stack();

    for (int i = 0; i < COUNT_OF(THREADS); i++) tk_context_destroy(contexts[i]);
    free_workspace(&space);
    return finish_checks();
}
