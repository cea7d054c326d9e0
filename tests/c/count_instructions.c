/* Counts the instructions of the integer kernels in an installed library, by single steps. That
 * needs x86-64 Linux, but no hardware counter, and the count is the same on a busy machine.
 *
 * Each line is: instruction set, feature, format, rows, and instructions for each 1000 products. */
#include <packed/quantize.h>
#include <signal.h>
#include <stdio.h>

enum { COLUMNS = 32, DEPTH = 256, MOST_ROWS = 24 };

static volatile long steps;

static void count_step(int signal) { steps += signal == SIGTRAP; }

/* Below the red zone, which the compiler may be using. */
#define FLIP_TRAP_FLAG()                                                                           \
    __asm__ volatile("lea -128(%%rsp), %%rsp; pushfq; xorq $0x100, (%%rsp); popfq;"                \
                     "lea 128(%%rsp), %%rsp"                                                       \
                     :                                                                             \
                     :                                                                             \
                     : "memory", "cc")

static long steps_of_product(tk_format format, int rows, int columns) {
    static float a[MOST_ROWS * DEPTH], b[DEPTH * 2 * COLUMNS], c[MOST_ROWS * 2 * COLUMNS];
    tk_prepacked *packed = NULL;
    tk_status status = tk_prepack_quantized(NULL, format, TK_COMPUTE_INT8, TK_NO_TRANS, DEPTH,
                                            columns, b, TK_F32, columns, &packed);
    for (int counts = 0; counts < 2; counts++) { /* the first call allocates */
        steps = 0;
        if (counts) FLIP_TRAP_FLAG();
        status |= tk_gemm_prepacked(NULL, TK_NO_TRANS, rows, 1, a, TK_F32, DEPTH, packed, 0, c,
                                    TK_F32, columns, NULL, tk_activation_default(TK_IDENTITY));
        if (counts) FLIP_TRAP_FLAG();
    }
    tk_prepacked_destroy(packed);
    return status == TK_OK ? steps : 0;
}

/* The difference between two widths leaves out the checks, the plan and the rounding of a. */
static void report(tk_format format, int rows) {
    const long extra =
        steps_of_product(format, rows, 2 * COLUMNS) - steps_of_product(format, rows, COLUMNS);
    printf("%s %s %s %d %ld\n", tk_isa(), tk_private_feature(0) ? tk_private_feature(0) : "plain",
           tk_private_format(format)->name, rows, extra * 1000 / (rows * DEPTH * COLUMNS));
}

int main(void) {
    sigaction(SIGTRAP, &(struct sigaction){.sa_handler = count_step}, NULL);
    tk_set_num_threads(1);
    for (int index = 0; tk_private_available_isa(index); index++) {
        tk_private_select_isa(tk_private_available_isa(index));
        /* These two add no vector kernel for integers, and a step would save all the tiles. */
        if (strcmp(tk_isa(), "amx") == 0 || strcmp(tk_isa(), "avx512_bf16") == 0) continue;
        do {
            for (tk_format format = 1; tk_private_format(format); format++) {
                report(format, 1);
                /* Steps are slow, and with many rows the other formats run as q4_0 does. */
                if (strcmp(tk_isa(), "portable") != 0 && (format == TK_Q8_0 || format == TK_Q4_0))
                    report(format, MOST_ROWS);
            }
        } while (tk_private_drop_feature());
    }
    return 0;
}
