#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include "cpu.h"

#if TKI_X86 && defined(__linux__)
#include <sys/syscall.h>
#include <unistd.h>

enum { MAY_USE_TILES = true };

bool tki_ask_for_tiles(void) {
    enum { ARCH_REQ_XCOMP_PERM = 0x1023, XFEATURE_XTILEDATA = 18 };
    return TKI_EMULATED_MATRIX_UNITS ||
           syscall(SYS_arch_prctl, ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA) == 0;
}
#else
enum { MAY_USE_TILES = false };

bool tki_ask_for_tiles(void) { return false; }
#endif

#if TKI_X86
typedef struct {
    uint32_t eax, ebx, ecx, edx;
} cpuid_result;

static cpuid_result cpuid(uint32_t leaf, uint32_t subleaf) {
    cpuid_result r;
    __asm__ volatile("cpuid"
                     : "=a"(r.eax), "=b"(r.ebx), "=c"(r.ecx), "=d"(r.edx)
                     : "a"(leaf), "c"(subleaf));
    return r;
}

/* XCR0: the registers that the OS saves when it switches threads. Needs OSXSAVE. */
static uint32_t saved_registers(void) {
    uint32_t low, high;
    __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    return low;
}

static bool has_all(uint32_t bits, uint32_t wanted) { return (bits & wanted) == wanted; }

/* macOS turns the AVX-512 registers on at first use, so there XCR0 tells only what ran before. */
#ifdef __APPLE__
enum { MAY_USE_AVX512 = false };
#else
enum { MAY_USE_AVX512 = true };
#endif

/* Of a CPU with AVX-512. A kernel that is too old for tiles does not save them. */
static unsigned detect_matrix_units(cpuid_result extended, uint32_t saved) {
    const uint32_t avx512_bf16 = 1u << 5, amx_bf16_tile_int8 = 1u << 22 | 3u << 24;
    const uint32_t tile_state = 3u << 17;
    if (!TKI_HAS_MATRIX_UNITS) return 0;
    if (TKI_EMULATED_MATRIX_UNITS) return TKI_AVX512_BF16 | TKI_AMX;
    if (extended.eax < 1 || !has_all(cpuid(7, 1).eax, avx512_bf16)) return 0;
    const bool has_tiles = has_all(extended.edx, amx_bf16_tile_int8) && has_all(saved, tile_state);
    return TKI_AVX512_BF16 | (MAY_USE_TILES && has_tiles ? TKI_AMX : 0);
}

static unsigned detect_features(void) {
    const uint32_t fma = 1u << 12, osxsave = 1u << 27, avx = 1u << 28, f16c = 1u << 29;
    const uint32_t avx2 = 1u << 5, avx512_f_dq_bw_vl = 3u << 16 | 3u << 30;
    const uint32_t avx512_vnni = 1u << 11, avx_vnni = 1u << 4, xmm_ymm = 0x06, opmask_zmm = 0xe0;
    if (cpuid(0, 0).eax < 7 || !has_all(cpuid(1, 0).ecx, fma | osxsave | avx | f16c)) return 0;
    const cpuid_result extended = cpuid(7, 0);
    const uint32_t saved = saved_registers();
    if (!has_all(extended.ebx, avx2) || !has_all(saved, xmm_ymm)) return 0;
    unsigned features = TKI_AVX2;
    if (TKI_ASSEMBLES_AVX_VNNI && extended.eax >= 1 && has_all(cpuid(7, 1).eax, avx_vnni))
        features |= TKI_AVX_VNNI;
    const unsigned with_avx512 = features | TKI_AVX512 | detect_matrix_units(extended, saved);
    if (TKI_EMULATED_AVX512) return with_avx512 | TKI_AVX512_VNNI;
    if (!MAY_USE_AVX512 || !has_all(extended.ebx, avx512_f_dq_bw_vl) || !has_all(saved, opmask_zmm))
        return features;
    return with_avx512 | (has_all(extended.ecx, avx512_vnni) ? TKI_AVX512_VNNI : 0);
}

/* Intel lists its caches in leaf 4. AMD leaves that empty, and gives KiB in two extended leaves. */
static int64_t cache_bytes(uint32_t level) {
    const uint32_t none = 0, instructions = 2;
    for (uint32_t index = 0; index < 8 && cpuid(0, 0).eax >= 4; index++) {
        const cpuid_result cache = cpuid(4, index);
        if ((cache.eax & 31) == none) break;
        if ((cache.eax & 31) == instructions || (cache.eax >> 5 & 7) != level) continue;
        const int64_t ways = (cache.ebx >> 22) + 1, line = (cache.ebx & 0xfff) + 1;
        return ways * line * ((int64_t)cache.ecx + 1);
    }
    if (cpuid(0x80000000, 0).eax < 0x80000006) return 0;
    return (level == 1 ? cpuid(0x80000005, 0).ecx >> 24 : cpuid(0x80000006, 0).ecx >> 16) << 10;
}

#elif defined(__APPLE__)
#include <sys/sysctl.h>

static int64_t system_value(const char *name) {
    int64_t value = 0; /* little-endian, so a 32-bit answer reads the same */
    size_t size = sizeof value;
    return sysctlbyname(name, &value, &size, NULL, 0) == 0 ? value : 0;
}

static unsigned detect_features(void) {
    return TKI_NEON | (system_value("hw.optional.arm.FEAT_DotProd") ? TKI_DOT_PRODUCT : 0) |
           (TKI_HAS_I8MM && system_value("hw.optional.arm.FEAT_I8MM") ? TKI_I8MM : 0);
}

/* The plain names tell of the efficiency cores, and are all that macOS 11 has. */
static int64_t cache_bytes(int level) {
    const int64_t of_fast_cores =
        system_value(level == 1 ? "hw.perflevel0.l1dcachesize" : "hw.perflevel0.l2cachesize");
    return of_fast_cores ? of_fast_cores
                         : system_value(level == 1 ? "hw.l1dcachesize" : "hw.l2cachesize");
}

#else
#if TKI_ARM64 && defined(__linux__)
#include <sys/auxv.h>

static bool has_dot_product(void) { return getauxval(AT_HWCAP) >> 20 & 1; /* HWCAP_ASIMDDP */ }
static bool has_i8mm(void) { return getauxval(AT_HWCAP2) >> 13 & 1; /* HWCAP2_I8MM */ }
#elif TKI_ARM64 && defined(_WIN32)
#include <windows.h>

static bool has_dot_product(void) { return IsProcessorFeaturePresent(43); /* ARM_V82_DP */ }
static bool has_i8mm(void) { return false; }
#else
static bool has_dot_product(void) { return false; }
static bool has_i8mm(void) { return false; }
#endif

/* NEON is part of every arm64 ABI. */
static unsigned detect_features(void) {
    return (TKI_ARM64 ? TKI_NEON : 0) | (has_dot_product() ? TKI_DOT_PRODUCT : 0) |
           (TKI_HAS_I8MM && has_i8mm() ? TKI_I8MM : 0);
}

#ifdef __linux__
#include <stdio.h>

/* Arm's own registers for this are closed to programs. The kernel lists L1's data cache first,
 * and L2 third. */
static int64_t cache_bytes(int level) {
    FILE *file = fopen(level == 1 ? "/sys/devices/system/cpu/cpu0/cache/index0/size"
                                  : "/sys/devices/system/cpu/cpu0/cache/index2/size",
                       "re");
    int kibibytes = 0;
    if (file && fscanf(file, "%8dK", &kibibytes) != 1) kibibytes = 0;
    if (file) fclose(file);
    return (int64_t)kibibytes << 10;
}
#else
static int64_t cache_bytes(int level) { return 0 * level; }
#endif
#endif

/* Hypervisors can report nonsense, and a very large L2 is shared between cores. */
static int32_t plausible(int64_t bytes, int64_t usual, int64_t most) {
    return (int32_t)(bytes < usual / 2 ? usual : tki_min(bytes, most));
}

tki_cpu tki_detect_cpu(void) {
    return (tki_cpu){detect_features(), plausible(cache_bytes(1), 32 << 10, 128 << 10),
                     plausible(cache_bytes(2), 512 << 10, 2 << 20)};
}
