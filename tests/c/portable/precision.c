/* What the matrix units must get right beyond their bounds on ordinary values. */
#include <kernels/formats/list.h>
#include <targets/dispatch.h>

#include "../harness/call.h"
#include "fixed_cases.h"

enum { M = 39, N = 40, K = 800, ROW = 17, COLUMN = 35, STEP = 33 };

static float a[M][K], b[K][N], c[M][N], other[M][N];

static void fill_operands(void) {
    source s = {0};
    for (int p = 0; p < K; p++) {
        for (int i = 0; i < M; i++) a[i][p] = (float)(random_bits(&s) % 2001) / 999 - 1;
        for (int j = 0; j < N; j++) b[p][j] = (float)(random_bits(&s) % 2001) / 999 - 1;
    }
}

static void multiply(tk_format format, tk_compute compute, int64_t k, float out[M][N]) {
    tk_prepacked *packed = NULL;
    CHECK((format ? tk_prepack_quantized(NULL, format, compute, TK_NO_TRANS, k, N, b, TK_F32, N,
                                         &packed)
                  : tk_prepack_with(NULL, compute, TK_NO_TRANS, k, N, b, TK_F32, N, TK_F32,
                                    &packed)) == TK_OK);
    CHECK(tk_gemm_prepacked(NULL, TK_NO_TRANS, M, 1, a, TK_F32, K, packed, 0, out, TK_F32, N, NULL,
                            tk_activation_default(TK_IDENTITY)) == TK_OK);
    tk_prepacked_destroy(packed);
}

/* One row has x and nothing else, and meets y. The row after it must not notice. */
static void check_one_product(tk_compute compute, float x, float y) {
    const double bound = compute == TK_COMPUTE_BFLOAT16     ? 0x1p-6
                         : compute == TK_COMPUTE_BFLOAT16X3 ? 0x1p-14
                                                            : 0x1p-22;
    memset(a[ROW], 0, sizeof a[ROW]);
    b[STEP][COLUMN] = y;
    multiply(TK_UNQUANTIZED, compute, 70, other);
    a[ROW][STEP] = x;
    multiply(TK_UNQUANTIZED, compute, 70, c);
    const double want = (double)x * y, got = c[ROW][COLUMN];
    CHECK(isinf(want) ? got == want : fabs(got - want) <= bound * fabs(want) + 0x1p-149);
    CHECK(memcmp(c[ROW + 1], other[ROW + 1], sizeof *c) == 0);
}

static void check_ends_of_the_range(void) {
    static const float ends[][2] = {
        {INFINITY, 1}, {3.4e38f, 1}, {1e-36f, 1e30f}, {1.2345678e-33f, 1e30f}, {1e-20f, 1e-20f}};
    for (tk_compute compute = TK_COMPUTE_BFLOAT16X6; compute <= TK_COMPUTE_BFLOAT16; compute++)
        for (int i = 0; i < 2 * COUNT_OF(ends); i++)
            check_one_product(compute, ends[i / 2][i % 2], ends[i / 2][!(i % 2)]);
}

/* On AMX against VNNI, and with i8mm against the dot product. */
static void check_int8_keeps_its_bits(const char *isa) {
    fill_operands();
    for (tk_format format = 1; format < (tk_format)TKI_NUM_FORMATS; format++) {
        tk_private_select_isa(isa);
        multiply(format, TK_COMPUTE_INT8, K, c);
        if (!tk_private_drop_feature()) return;
        multiply(format, TK_COMPUTE_INT8, K, other);
        CHECK(memcmp(c, other, sizeof c) == 0);
    }
}

static void check_float64_is_refused(void) {
    double x = 1;
    tk_prepacked *packed = NULL;
    CHECK(tk_prepack_with(NULL, TK_COMPUTE_BFLOAT16, TK_NO_TRANS, 1, 1, &x, TK_F64, 1, TK_F32,
                          &packed) == TK_ERR_ARGUMENT);
    CHECK(tk_prepack_with(NULL, TK_COMPUTE_BFLOAT16X3, TK_NO_TRANS, 1, 1, b, TK_F32, 1, TK_F32,
                          &packed) == TK_OK);
    CHECK(tk_gemm_prepacked(NULL, TK_NO_TRANS, 1, 1, a, TK_F32, 1, packed, 0, &x, TK_F64, 1, NULL,
                            tk_activation_default(TK_IDENTITY)) == TK_ERR_ARGUMENT);
    CHECK(x == 1 && strstr(tk_last_error(), "c is float64"));
    tk_prepacked_destroy(packed);
}

void check_precision(void) {
    const char *isa;
    for (int index = 0; (isa = tk_private_available_isa(index)); index++) {
        tk_private_select_isa(isa);
        fill_operands();
        check_ends_of_the_range();
        check_int8_keeps_its_bits(isa);
    }
    check_float64_is_refused();
}
