/* The machine's limits, for one thread: FMA throughput and the speed of reading memory. Built for
 * the CPU that it runs on, with VECTOR_BYTES set to the width that tensorkit uses. */
#include <stdint.h>

typedef float vec __attribute__((vector_size(VECTOR_BYTES), aligned(4)));
enum { CHAINS = 12, STREAMS = 4 };

volatile float sink;

/* Returns the floating-point operations done. */
double multiply_add(int64_t steps) {
    vec sums[CHAINS], factor = (vec){0} + (1 - sink * 0);
    for (int i = 0; i < CHAINS; i++) sums[i] = factor * (float)i;
    for (int64_t step = 0; step < steps; step++)
        for (int i = 0; i < CHAINS; i++) sums[i] = sums[i] * factor + factor;
    for (int i = 0; i < CHAINS; i++) sink = sums[i][0] * 0;
    return 2.0 * (double)steps * CHAINS * (VECTOR_BYTES / 4);
}

/* Several streams at once keep more cache misses in flight, and so may a prefetch `ahead` bytes on.
 * Returns the bytes read. */
double read_memory(const vec *data, int64_t bytes, int64_t repeats, int64_t ahead) {
    const int64_t length = bytes / VECTOR_BYTES / STREAMS;
    vec sums[STREAMS] = {0};
    for (int64_t repeat = 0; repeat < repeats; repeat++)
        for (int64_t at = 0; at < length; at++)
            for (int i = 0; i < STREAMS; i++) {
                if (ahead) __builtin_prefetch((const char *)&data[i * length + at] + ahead, 0, 2);
                sums[i] += data[i * length + at];
            }
    for (int i = 0; i < STREAMS; i++)
        for (int lane = 0; lane < VECTOR_BYTES / 4; lane++) sink = sums[i][lane] * 0;
    return (double)repeats * (double)(length * STREAMS * VECTOR_BYTES);
}
