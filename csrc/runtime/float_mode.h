/* A thread's rounding and flushing, which workers take from their caller. fegetenv and fesetenv
 * would do, but on x86 they also move the x87 state, which costs more than handing over a job. */
#pragma once

#include "../common.h"

#if TKI_X86
static inline unsigned tki_float_mode(void) {
    enum { EXCEPTION_FLAGS = 0x3f };
    unsigned mode;
    __asm__ volatile("stmxcsr %0" : "=m"(mode));
    return mode & ~EXCEPTION_FLAGS;
}

static inline void tki_set_float_mode(unsigned mode) {
    __asm__ volatile("ldmxcsr %0" : : "m"(mode) : "memory");
}
#elif TKI_ARM64
static inline unsigned tki_float_mode(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return (unsigned)mode;
}

static inline void tki_set_float_mode(unsigned mode) {
    __asm__ volatile("msr fpcr, %0" : : "r"((uint64_t)mode) : "memory");
}
#else
#include <fenv.h>

static inline unsigned tki_float_mode(void) { return (unsigned)fegetround(); }
static inline void tki_set_float_mode(unsigned mode) { fesetround((int)mode); }
#endif
