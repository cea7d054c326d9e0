/* Stands in for runtime/cpu.c in a build that has only the portable kernels. */
#include <runtime/cpu.h>

tki_cpu tki_detect_cpu(void) { return (tki_cpu){.l1_bytes = 32 << 10, .l2_bytes = 512 << 10}; }

bool tki_ask_for_tiles(void) { return false; }
