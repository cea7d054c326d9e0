/* Lists the kernels for prepacked matrices, and picks one. */
#include "../kernels/integer/contract.h"
#include "prepacked.h"

extern const tki_integer_kernels tki_avx512_vnni_int8, tki_avx512_int8, tki_avx2_vnni_int8,
    tki_avx2_int8, tki_neon_dotprod_int8, tki_neon_int8, tki_portable_int8;

static const struct {
    unsigned needs;
    tki_units units;
    tki_describer *describe;
    const void *loops;
} BEST_FIRST[] = {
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

tki_product_kernel tki_choose_kernel(const tk_prepacked *b) {
    const unsigned usable = tki_usable_features(b->isa);
    for (int i = 0;; i++) {
        tki_product_kernel kernel;
        if (BEST_FIRST[i].needs & ~usable ||
            !BEST_FIRST[i].describe(b, BEST_FIRST[i].loops, &kernel))
            continue;
        kernel.units = BEST_FIRST[i].units;
        return kernel;
    }
}
