/* The vector types, and all that GNU vector extensions give on any CPU.
 *
 * An instruction set's header defines VECTOR_BYTES, includes this one, and then provides:
 *   TILE_ROWS, TILE_VECTORS   the gemm register tile
 *   vec_fma(a, b, c)          a * b + c, fused if the CPU can
 *   vec_at_least(x, low), vec_at_most(x, high)   NaN in x stays NaN
 *   vec_floor(x)
 *   vec_sum(x)                adds the upper half of the lanes to the lower, until one is left
 *   vec_largest(x)            the largest lane, or any lane if one is NaN
 *   vec_load_first(p, count), vec_store_first(p, x, count)   0 < count < LANES; the rest load as 0
 *   SIMD_CONVERTS_HALVES      1 if it has vec_from_f16, vec_to_f16 and vec_from_bf16
 *   SIMD_END                  ends its target pragma
 * and, if it has a copy kernel of its own, the byte vectors that bytes16.h describes. */
#if REAL_BITS == 32
typedef float real;
typedef int32_t real_int;
typedef uint32_t real_uint;
#define REAL_TYPE TK_F32
#define BY_PRECISION(single, double_) (single)
#else
typedef double real;
typedef int64_t real_int;
typedef uint64_t real_uint;
#define REAL_TYPE TK_F64
#define BY_PRECISION(single, double_) (double_)
#endif

#define LANES (VECTOR_BYTES * 8 / REAL_BITS)
#define REAL_INFINITY ((real)__builtin_inf())

/* For code that is specialised by constant arguments. */
#define INLINE static inline __attribute__((always_inline))
#define NOINLINE static __attribute__((noinline, unused))
#ifdef __clang__
#define UNROLL _Pragma("clang loop unroll(full)")
#else
#define UNROLL _Pragma("GCC unroll 32")
#endif

#define NO_UNROLL _Pragma("GCC unroll 1")

typedef real vec __attribute__((vector_size(VECTOR_BYTES)));
typedef real_int vec_mask __attribute__((vector_size(VECTOR_BYTES)));
typedef real_uint vec_bits __attribute__((vector_size(VECTOR_BYTES)));

/* Narrower types with the same number of lanes. */
typedef float floats __attribute__((vector_size(LANES * 4)));
typedef int32_t ints __attribute__((vector_size(LANES * 4)));
typedef uint32_t words __attribute__((vector_size(LANES * 4)));
typedef uint16_t halves __attribute__((vector_size(LANES * 2)));

typedef real unaligned_vec __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(real))));

INLINE vec vec_load(const real *p) { return *(const unaligned_vec *)p; }
INLINE void vec_store(real *p, vec x) { *(unaligned_vec *)p = x; }

/* Subtracting +0 changes no value, not even -0, so it compiles to a bare broadcast. */
INLINE vec vec_splat(real x) { return x - (vec){0}; }

/* On 32-bit lanes whatever the precision: SSE2 has no 64-bit select, and GCC 12 crashes on one. */
INLINE vec vec_select(vec_mask where, vec yes, vec no) {
    typedef uint32_t pieces __attribute__((vector_size(VECTOR_BYTES)));
    return (vec)(((pieces)where & (pieces)yes) | (~(pieces)where & (pieces)no));
}

INLINE vec_bits vec_sign(vec x) { return (vec_bits)x & ((real_uint)1 << (REAL_BITS - 1)); }
INLINE vec vec_abs(vec x) { return (vec)((vec_bits)x & (~(real_uint)0 >> 1)); }

/* Into L1, and into L2. The address may be anywhere, since a prefetch cannot fault. */
INLINE void prefetch(const void *base, int64_t offset) {
    __builtin_prefetch((const void *)((uintptr_t)base + offset), 0, 3);
}

INLINE void prefetch_far(const void *base, int64_t offset) {
    __builtin_prefetch((const void *)((uintptr_t)base + offset), 0, 2);
}

/* For a loop that reads or writes in order, at its vector number `index` from `base`. A CPU's own
 * prefetcher stops at each page, and does little for stores. */
INLINE void prefetch_stream(const void *base, int index) {
    if (index * VECTOR_BYTES % TKI_CACHE_LINE == 0) prefetch(base, 2048 + index * VECTOR_BYTES);
}

/* True in the first `count` lanes. */
INLINE vec_mask first_lanes(int count) {
    static const real_int numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    vec_mask lanes;
    memcpy(&lanes, numbers, sizeof lanes);
    return lanes < (real_int)count;
}
