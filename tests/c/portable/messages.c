/* The words of tk_last_error, for one failure of each kind. */
#include "../harness/call.h"
#include "fixed_cases.h"

static void says(tk_status status, const char *wanted) {
    check(status != TK_OK && strcmp(tk_last_error(), wanted) == 0, "said '%s', not '%s'",
          tk_last_error(), wanted);
}

static tk_status multiply(int64_t m, const void *a, int64_t lda, int type_b, void *c) {
    static const float b[16];
    return tk_gemm(NULL, TK_NO_TRANS, TK_NO_TRANS, m, 4, 4, 1, a, TK_F32, lda, b, (tk_dtype)type_b,
                   4, 0, c, TK_F32, 4, NULL, tk_activation_default(TK_RELU));
}

void check_messages(void) {
    float x[16] = {2}, y[16];
    says(multiply(-1, x, 4, TK_F32, y), "tk_gemm: m is negative: -1");
    says(multiply(4, NULL, 4, TK_F32, y), "tk_gemm: a is NULL");
    says(multiply(4, x, 3, TK_F32, y), "tk_gemm: a has a stride of 3, less than its 4 columns");
    says(multiply(4, x, INT64_MAX, TK_F32, y), "tk_gemm: a is larger than the address space");
    says(multiply(1, x, 4, TK_F32, (char *)y + 1),
         "tk_gemm: c is not aligned to its elements of 4 bytes");
    says(multiply(4, x, 4, 9, y), "tk_gemm: b has an unknown tk_dtype: 9");
    says(multiply(4, x, 4, TK_F32, x), "tk_gemm: c overlaps a");
    CHECK(multiply(4, x, 4, TK_F32, y) == TK_OK);
    CHECK(strcmp(tk_last_error(), "tk_gemm: c overlaps a") == 0);

    says(tk_set_num_threads(0), "tk_set_num_threads: num_threads is 0, not 1 to 1024");
    says(tk_layer_norm(NULL, 1, 4, x, TK_F32, 4, NULL, TK_F32, NULL, TK_F32, -1, y, TK_F32, 4),
         "tk_layer_norm: eps is negative or not finite: -1");
    says(tk_broadcast_to(NULL, 4, x, 1, (int64_t[]){3}, y, 2, (int64_t[]){2, 4}),
         "tk_broadcast_to: shape_x has 3 on axis 0, which does not broadcast to 4");
    says(tk_unpack(NULL, 4, 2, x, 1, (int64_t[]){4}, 0, (void *[]){y, y + 3}),
         "tk_unpack: one of outputs overlaps another");
    int32_t index[2];
    says(tk_spline_basis(NULL, 1, 1, x, TK_F32, (int64_t[]){3}, (uint8_t[]){1}, 1, y, TK_F32, index,
                         TK_I32),
         "tk_spline_basis: pseudo has a value that is not finite, or is outside [0, 1] in an open "
         "dimension");
}
