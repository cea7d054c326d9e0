/* Lists the instruction sets, and picks one that the CPU has. */
#include "dispatch.h"

#include <stdatomic.h>
#include <stdlib.h>

extern const tki_kernels tki_avx512_f32, tki_avx512_f64, tki_avx2_f32, tki_avx2_f64;
extern const tki_kernels tki_neon_f32, tki_neon_f64, tki_portable_f32, tki_portable_f64;
extern const tki_integer_kernels tki_avx512_vnni_int8, tki_avx512_int8, tki_avx2_vnni_int8,
    tki_avx2_int8;
extern const tki_integer_kernels tki_neon_dotprod_int8, tki_neon_int8, tki_portable_int8;

/* An entry with a feature comes just before the one without. */
static const tki_isa BEST_FIRST[] = {
#if TKI_X86
    {"avx512", TKI_AVX512 | TKI_AVX512_VNNI, &tki_avx512_f32, &tki_avx512_f64,
     &tki_avx512_vnni_int8},
    {"avx512", TKI_AVX512, &tki_avx512_f32, &tki_avx512_f64, &tki_avx512_int8},
    {"avx2", TKI_AVX2 | TKI_AVX_VNNI, &tki_avx2_f32, &tki_avx2_f64, &tki_avx2_vnni_int8},
    {"avx2", TKI_AVX2, &tki_avx2_f32, &tki_avx2_f64, &tki_avx2_int8},
#elif TKI_ARM64
    {"neon", TKI_NEON | TKI_DOT_PRODUCT, &tki_neon_f32, &tki_neon_f64, &tki_neon_dotprod_int8},
    {"neon", TKI_NEON, &tki_neon_f32, &tki_neon_f64, &tki_neon_int8},
#endif
    {"portable", 0, &tki_portable_f32, &tki_portable_f64, &tki_portable_int8},
};

/* Racing threads store the same values, and the last of them is never 0. */
tki_cpu tki_this_cpu(void) {
    static atomic_uint features;
    static atomic_int l1_bytes, l2_bytes;
    if (!l2_bytes) {
        const tki_cpu cpu = tki_detect_cpu();
        features = cpu.features;
        l1_bytes = cpu.l1_bytes;
        l2_bytes = cpu.l2_bytes;
    }
    return (tki_cpu){features, l1_bytes, l2_bytes};
}

static const tki_isa *available_isa(int index) {
    const unsigned features = tki_this_cpu().features;
    for (size_t i = 0; i < sizeof BEST_FIRST / sizeof *BEST_FIRST; i++) {
        if (BEST_FIRST[i].features & ~features) continue;
        if (index-- == 0) return &BEST_FIRST[i];
        if (BEST_FIRST[i].integer->feature) i++;
    }
    return NULL;
}

/* No name, or an empty one, means the best. */
static const tki_isa *named_isa(const char *name) {
    const tki_isa *isa;
    for (int index = 0; (isa = available_isa(index)); index++)
        if (!name || !*name || strcmp(name, isa->name) == 0) break;
    return isa;
}

static _Atomic(const tki_isa *) current;

const tki_isa *tki_current_isa(void) {
    const tki_isa *isa = atomic_load(&current);
    if (!isa) atomic_store(&current, isa = named_isa(getenv("TENSORKIT_ISA")));
    return isa;
}

static const char *name_of(const tki_isa *isa) { return isa ? isa->name : NULL; }

const char *tk_isa(void) { return name_of(tki_current_isa()); }
const char *tk_private_available_isa(int index) { return name_of(available_isa(index)); }

tk_status tk_private_select_isa(const char *name) {
    const tki_isa *isa = named_isa(name);
    if (isa) atomic_store(&current, isa);
    return isa ? TK_OK : TK_ERR_ARGUMENT;
}

const char *tk_private_feature(void) { return tki_current_isa()->integer->feature; }

bool tk_private_drop_feature(void) {
    const tki_isa *isa = tki_current_isa();
    if (isa->integer->feature) atomic_store(&current, isa + 1);
    return isa->integer->feature != NULL;
}
