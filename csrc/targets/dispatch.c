/* Lists the instruction sets, and picks one that the CPU has. */
#include "dispatch.h"

#include <stdatomic.h>
#include <stdlib.h>

extern const tki_kernels tki_avx512_f32, tki_avx512_f64, tki_avx2_f32, tki_avx2_f64;
extern const tki_kernels tki_neon_f32, tki_neon_f64, tki_portable_f32, tki_portable_f64;

static const tki_isa BEST_FIRST[] = {
#if TKI_X86
    {"amx", TKI_AVX512 | TKI_AVX512_BF16 | TKI_AMX, TKI_AVX512_VNNI, &tki_avx512_f32,
     &tki_avx512_f64},
    {"avx512_bf16", TKI_AVX512 | TKI_AVX512_BF16, TKI_AVX512_VNNI, &tki_avx512_f32,
     &tki_avx512_f64},
    {"avx512", TKI_AVX512, TKI_AVX512_VNNI, &tki_avx512_f32, &tki_avx512_f64},
    {"avx2", TKI_AVX2, TKI_AVX_VNNI, &tki_avx2_f32, &tki_avx2_f64},
#elif TKI_ARM64
    {"neon", TKI_NEON, TKI_DOT_PRODUCT | TKI_I8MM, &tki_neon_f32, &tki_neon_f64},
#endif
    {"portable", 0, 0, &tki_portable_f32, &tki_portable_f64},
};

typedef struct {
    const char *name;
    unsigned bit;
} feature;

static const feature FEATURES[] = {
    {"vnni", TKI_AVX512_VNNI},
    {"vnni", TKI_AVX_VNNI},
    {"i8mm", TKI_I8MM},
    {"dotprod", TKI_DOT_PRODUCT},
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
    for (size_t i = 0; i < sizeof BEST_FIRST / sizeof *BEST_FIRST; i++)
        if (!(BEST_FIRST[i].needs & ~features) && index-- == 0) return &BEST_FIRST[i];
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
static atomic_uint dropped_features;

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
    if (!isa) return TK_ERR_ARGUMENT;
    atomic_store(&current, isa);
    atomic_store(&dropped_features, 0);
    return TK_OK;
}

unsigned tki_usable_features(const tki_isa *isa) {
    return isa->needs | (isa->may_use & tki_this_cpu().features & ~atomic_load(&dropped_features));
}

bool tki_is_granted(unsigned features) {
    enum { NOT_ASKED, GRANTED, REFUSED };
    static atomic_int tiles;
    if (!(features & TKI_AMX)) return true;
    int unanswered = NOT_ASKED;
    if (tiles == NOT_ASKED)
        atomic_compare_exchange_strong(&tiles, &unanswered,
                                       tki_ask_for_tiles() ? GRANTED : REFUSED);
    return tiles == GRANTED;
}

const tki_bfloat16_kernels *tki_best_bfloat16_kernels(void) {
#if TKI_HAS_MATRIX_UNITS
    extern const tki_bfloat16_kernels tki_amx_bf16, tki_avx512_bf16;
    const unsigned usable = tki_usable_features(tki_current_isa());
    if (usable & TKI_AMX && tki_is_granted(TKI_AMX)) return &tki_amx_bf16;
    if (usable & TKI_AVX512_BF16) return &tki_avx512_bf16;
#endif
    return NULL;
}

static const feature *usable_feature(int index) {
    const unsigned usable = tki_usable_features(tki_current_isa());
    for (size_t i = 0; i < sizeof FEATURES / sizeof *FEATURES; i++)
        if (FEATURES[i].bit & usable && index-- == 0) return &FEATURES[i];
    return NULL;
}

const char *tk_private_feature(int index) {
    return usable_feature(index) ? usable_feature(index)->name : NULL;
}

bool tk_private_drop_feature(void) {
    const feature *best = usable_feature(0);
    if (best) atomic_fetch_or(&dropped_features, best->bit);
    return best != NULL;
}
