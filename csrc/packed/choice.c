/* Lists the kernels for prepacked matrices, and picks one. */
#include "../kernels/bfloat16/contract.h"
#include "../kernels/integer/contract.h"
#include "prepacked.h"

extern const tki_bfloat16_kernels tki_amx_bf16, tki_avx512_bf16;
extern const tki_integer_kernels tki_amx_int8, tki_neon_i8mm_int8, tki_avx512_vnni_int8,
    tki_avx512_int8, tki_avx2_vnni_int8, tki_avx2_int8, tki_neon_dotprod_int8, tki_neon_int8,
    tki_portable_int8;

static const struct {
    unsigned needs;
    tki_units units;
    tki_describer *describe;
    const void *loops;
} BEST_FIRST[] = {
#if TKI_HAS_MATRIX_UNITS
    {TKI_AMX, TKI_BF16_TILES, tki_describe_bfloat16_kernel, &tki_amx_bf16},
    {TKI_AVX512_BF16, TKI_BF16_DOT_UNITS, tki_describe_bfloat16_kernel, &tki_avx512_bf16},
    {TKI_AMX | TKI_AVX512_VNNI, TKI_INT8_TILES, tki_describe_integer_kernel, &tki_amx_int8},
#elif TKI_HAS_I8MM
    {TKI_I8MM | TKI_DOT_PRODUCT, TKI_I8MM_UNITS, tki_describe_integer_kernel, &tki_neon_i8mm_int8},
#endif
#if TKI_X86
    {TKI_AVX512_VNNI, TKI_VNNI_UNITS, tki_describe_integer_kernel, &tki_avx512_vnni_int8},
    {TKI_AVX512, TKI_BYTE_PAIR_UNITS, tki_describe_integer_kernel, &tki_avx512_int8},
    {TKI_AVX_VNNI, TKI_VNNI_UNITS, tki_describe_integer_kernel, &tki_avx2_vnni_int8},
    {TKI_AVX2, TKI_BYTE_PAIR_UNITS, tki_describe_integer_kernel, &tki_avx2_int8},
#elif TKI_ARM64
    {TKI_DOT_PRODUCT, TKI_DOTPROD_UNITS, tki_describe_integer_kernel, &tki_neon_dotprod_int8},
    {TKI_NEON, TKI_BYTE_PAIR_UNITS, tki_describe_integer_kernel, &tki_neon_int8},
#endif
    {0, TKI_BYTE_PAIR_UNITS, tki_describe_integer_kernel, &tki_portable_int8},
    /* Between them, these two take every matrix. */
    {0, TKI_FMA_UNITS, tki_describe_quantized_panels},
    {0, TKI_FMA_UNITS, tki_describe_float_panels},
};

static tki_product_kernel choose_kernel(const tk_prepacked *b) {
    const unsigned usable = tki_usable_features(b->isa);
    for (int i = 0;; i++) {
        tki_product_kernel kernel;
        if (BEST_FIRST[i].needs & ~usable ||
            !BEST_FIRST[i].describe(b, BEST_FIRST[i].loops, &kernel) ||
            !tki_is_granted(BEST_FIRST[i].needs))
            continue;
        kernel.units = BEST_FIRST[i].units;
        return kernel;
    }
}

tk_prepacked tki_plan_matrix(tk_dtype type, tk_format format, tk_compute compute, int64_t k,
                             int64_t n) {
    if (format && compute == TK_COMPUTE_DEFAULT) compute = TK_COMPUTE_INT8;
    if (!format && compute == TK_COMPUTE_BFLOAT16) type = TK_BF16;
    tk_prepacked b = {tki_current_isa(), type, format, compute, k, n, .count = 1};
    b.kernel = choose_kernel(&b);
    b.num_panels = k ? tki_ceil_div(n, b.kernel.panel_columns) : 0;
    return b;
}
