/* tensorkit: CPU kernels for dense layers and SplineCNN. This is the whole C API, for C99 and C++.
 *
 * Arrays. Matrices are row-major. `ld*` and `stride*` count the elements from one row to the next,
 * and are at least the row's length. An array with no stride argument is packed. A pointer is
 * aligned to its element type, and may be NULL where the array has no elements.
 *
 * Types. Each array has its own tk_dtype. Arithmetic runs in float32, or in float64 if an operand
 * or the result is TK_F64, and is rounded to a half type once, on store. A bias, a graph and the
 * gradient of a graph's pseudo take no part in that choice.
 *
 * Errors. Every function checks its arguments, and writes nothing unless it returns TK_OK:
 *   TK_ERR_SHAPE     a negative size, a stride shorter than a row, a bad rank or axis
 *   TK_ERR_DTYPE     an unknown tk_dtype or tk_index_type
 *   TK_ERR_ARGUMENT  a NULL or misaligned pointer, any other unknown enum value, an array larger
 *                    than the address space, or a bad TENSORKIT_ISA (see tk_isa)
 *   TK_ERR_OVERLAP   an output shares memory with another array of the call. Disjoint column
 *                    blocks of one matrix share none. A function marked "in place" also takes an
 *                    output that is exactly an input: the same pointer, type and stride
 *   TK_ERR_MEMORY    an allocation failed
 * A function's comment lists the errors that it adds to these.
 *
 * Threads. Every function may be called from many threads at once, with one context or several,
 * and in a forked child. The exception: do not destroy an object while another call uses it.
 * On one instruction set, results are the same bits on any number of threads. */
#ifndef TENSORKIT_H
#define TENSORKIT_H

#include <stddef.h>
#include <stdint.h>

#define TENSORKIT_VERSION "0.2.0"
#define TK_MAX_RANK 64

/* The build defines TK_BUILD_SHARED for the shared library itself. Users define nothing. */
#if !defined(TK_BUILD_SHARED)
#define TK_API
#elif defined(_WIN32)
#define TK_API __declspec(dllexport)
#else
#define TK_API __attribute__((visibility("default")))
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Types. Enum values never change; new ones are appended. ---- */

typedef enum {
    TK_OK = 0,
    TK_ERR_SHAPE = 1,
    TK_ERR_DTYPE = 2,
    TK_ERR_ARGUMENT = 3,
    TK_ERR_BOUNDS = 4,
    TK_ERR_OVERLAP = 5,
    TK_ERR_MEMORY = 6
} tk_status;

typedef enum { TK_F32 = 0, TK_F64 = 1, TK_F16 = 2, TK_BF16 = 3 } tk_dtype;
typedef enum { TK_I32 = 0, TK_I64 = 1 } tk_index_type;
typedef enum { TK_NO_TRANS = 0, TK_TRANS = 1 } tk_trans;
typedef enum { TK_ADD = 0, TK_SUB = 1, TK_MUL = 2, TK_DIV = 3, TK_MIN = 4, TK_MAX = 5 } tk_op;
typedef enum { TK_AGGR_MEAN = 0, TK_AGGR_ADD = 1, TK_AGGR_MAX = 2 } tk_aggregation;

typedef enum {
    TK_IDENTITY = 0,
    TK_RELU = 1,
    TK_RELU6 = 2,
    TK_LEAKY_RELU = 3, /* x if x > 0, else parameter * x */
    TK_ELU = 4,        /* x if x > 0, else parameter * (exp(x) - 1) */
    TK_SIGMOID = 5,
    TK_TANH = 6,
    TK_SOFTSIGN = 7,
    TK_SOFTPLUS = 8,
    TK_SILU = 9,
    TK_GELU = 10,
    TK_GELU_TANH = 11
} tk_activation_kind;

/* Kinds with no parameter ignore it. For the others, NaN or infinity is TK_ERR_ARGUMENT. */
typedef struct {
    tk_activation_kind kind;
    double parameter;
} tk_activation;

/* `kind` with its usual parameter: 0.01 for TK_LEAKY_RELU and 1 for TK_ELU. */
static inline tk_activation tk_activation_default(tk_activation_kind kind) {
    tk_activation activation;
    activation.kind = kind;
    activation.parameter = kind == TK_LEAKY_RELU ? 0.01 : kind == TK_ELU ? 1.0 : 0.0;
    return activation;
}

/* ---- Runtime ---- */

/* A pool of threads. A NULL context is the shared default. A pool serves one call at a time: a
 * call that finds it busy, or cannot start threads, runs on the caller's thread. */
typedef struct tk_context tk_context;

/* A context of 1 to 1024 threads, the caller's included; another number is TK_ERR_ARGUMENT.
 * Threads start with the first large call. */
TK_API tk_status tk_context_create(int num_threads, tk_context **ctx);

/* An application's own threads. A tk_parallel_for calls body(argument, index) once for each index
 * below `count`, and returns when all of those calls have. They may run on any threads and in any
 * order, even one after another: none waits for another. */
typedef void tk_thread_body(void *argument, int index);
typedef void tk_parallel_for(void *host, int count, tk_thread_body *body, void *argument);

/* tk_context_create for a context that runs on `parallel_for`, which is given `host` and a count of
 * at most num_threads. Results are the same bits as on a pool. A forked child has none of the
 * application's threads, so there the context starts a pool instead. */
TK_API tk_status tk_context_create_hosted(int num_threads, tk_parallel_for *parallel_for,
                                          void *host, tk_context **ctx);

/* Stops the context's threads and frees it. NULL is ignored. */
TK_API void tk_context_destroy(tk_context *ctx);

/* Sets the default context's threads, 1 to 1024; another number is TK_ERR_ARGUMENT. Calls that
 * are under way keep the number that they started with. */
TK_API tk_status tk_set_num_threads(int num_threads);

/* The default context's threads. Until set: TENSORKIT_NUM_THREADS, else OMP_NUM_THREADS, else the
 * physical cores that the process's affinity mask and cgroup quota allow. */
TK_API int tk_get_num_threads(void);

/* The library's TENSORKIT_VERSION. This and the next two return static strings. */
TK_API const char *tk_version(void);

/* The instruction set in use: "amx", "avx512_bf16", "avx512", "avx2", "neon" or "portable". NULL
 * if TENSORKIT_ISA names one that is unknown or that this CPU lacks; every kernel then gives
 * TK_ERR_ARGUMENT. */
TK_API const char *tk_isa(void);

/* Describes a status, unknown values too. */
TK_API const char *tk_status_string(tk_status status);

/* The calling thread's last failure, such as "tk_gemm: a has a stride of 3, less than its 4
 * columns", or "" if it has had none. A success leaves it as it is. The text lasts until the
 * thread's next failure, or its end. The inline functions of this header do not set it. */
TK_API const char *tk_last_error(void);

/* ---- Matrix products ---- */

/* The least precision that the caller accepts. Sums are float32, and a CPU with no faster way may
 * be more exact. With a float64 operand or result, the bfloat16 values are TK_ERR_ARGUMENT. */
typedef enum {
    TK_COMPUTE_INT8 = 0,       /* for blocks: a is rounded to 8 bits, with a scale for each 32 */
    TK_COMPUTE_FLOAT32 = 1,    /* values are used as they are, on the FMA units */
    TK_COMPUTE_BFLOAT16X6 = 2, /* for floats: three bfloat16 parts, as exact as float32 */
    TK_COMPUTE_BFLOAT16X3 = 3, /* for floats: two parts, and an error of 2^-14 of sum(|a * b|) */
    TK_COMPUTE_BFLOAT16 = 4,   /* values are rounded to bfloat16: 2^-6 of that */
    /* What a function without `compute` does. Blocks take TK_COMPUTE_INT8. Floats keep float32's
     * error, except that subnormals may count as zero where both operands are bfloat16. */
    TK_COMPUTE_DEFAULT = 5
} tk_compute;

/* c = activation(alpha * op(a) @ op(b) + beta * c + bias)
 * op(a) is m x k, op(b) is k x n and c is m x n; with TK_TRANS, a is stored k x m and b is n x k.
 * `bias` is n values of type_c, or NULL. With beta = 0, c is not read. With k = 0 or alpha = 0,
 * a and b are not read. */
TK_API tk_status tk_gemm(tk_context *ctx, tk_trans trans_a, tk_trans trans_b, int64_t m, int64_t n,
                         int64_t k, double alpha, const void *a, tk_dtype type_a, int64_t lda,
                         const void *b, tk_dtype type_b, int64_t ldb, double beta, void *c,
                         tk_dtype type_c, int64_t ldc, const void *bias, tk_activation activation);

/* tk_gemm for each of `batch` products. `batch_stride_*` count the elements from one matrix to the
 * next. An input's is 0 or more, and 0 uses one matrix throughout. The matrices of c are stacked,
 * or side by side in wider rows, as attention heads are; any other stride is TK_ERR_SHAPE. `bias`
 * is n values for all the products, or NULL. */
TK_API tk_status tk_gemm_batched(tk_context *ctx, tk_trans trans_a, tk_trans trans_b, int64_t batch,
                                 int64_t m, int64_t n, int64_t k, double alpha, const void *a,
                                 tk_dtype type_a, int64_t lda, int64_t batch_stride_a,
                                 const void *b, tk_dtype type_b, int64_t ldb,
                                 int64_t batch_stride_b, double beta, void *c, tk_dtype type_c,
                                 int64_t ldc, int64_t batch_stride_c, const void *bias,
                                 tk_dtype type_bias, tk_activation activation);

/* tk_gemm_batched with a precision. */
TK_API tk_status tk_gemm_with(tk_context *ctx, tk_compute compute, tk_trans trans_a,
                              tk_trans trans_b, int64_t batch, int64_t m, int64_t n, int64_t k,
                              double alpha, const void *a, tk_dtype type_a, int64_t lda,
                              int64_t batch_stride_a, const void *b, tk_dtype type_b, int64_t ldb,
                              int64_t batch_stride_b, double beta, void *c, tk_dtype type_c,
                              int64_t ldc, int64_t batch_stride_c, const void *bias,
                              tk_dtype type_bias, tk_activation activation);

/* An immutable k x n matrix in the kernel's layout, for weights that are used many times. */
typedef struct tk_prepacked tk_prepacked;

/* Copies op(b), k x n, into a new tk_prepacked whose elements are of type_packed. */
TK_API tk_status tk_prepack(tk_context *ctx, tk_trans trans_b, int64_t k, int64_t n, const void *b,
                            tk_dtype type_b, int64_t ldb, tk_dtype type_packed,
                            tk_prepacked **packed);

/* tk_prepack with the precision of the products by it. TK_COMPUTE_BFLOAT16 keeps TK_BF16, whatever
 * type_packed is. On AMX, the two others keep six bytes for each float32 weight. */
TK_API tk_status tk_prepack_with(tk_context *ctx, tk_compute compute, tk_trans trans_b, int64_t k,
                                 int64_t n, const void *b, tk_dtype type_b, int64_t ldb,
                                 tk_dtype type_packed, tk_prepacked **packed);

/* Frees a tk_prepacked. NULL is ignored. */
TK_API void tk_prepacked_destroy(tk_prepacked *packed);

/* tk_gemm with a prepacked b, which gives k and n. A row of c is the same bits whatever the other
 * rows of a hold, and however many there are. */
TK_API tk_status tk_gemm_prepacked(tk_context *ctx, tk_trans trans_a, int64_t m, double alpha,
                                   const void *a, tk_dtype type_a, int64_t lda,
                                   const tk_prepacked *b, double beta, void *c, tk_dtype type_c,
                                   int64_t ldc, const void *bias, tk_activation activation);

/* The same with the transpose of b: a is m x n, c is m x k, and `bias` is k values. This takes a
 * gradient back through the very weights that b holds, in float arithmetic and with no copy. */
TK_API tk_status tk_gemm_prepacked_transposed(tk_context *ctx, tk_trans trans_a, int64_t m,
                                              double alpha, const void *a, tk_dtype type_a,
                                              int64_t lda, const tk_prepacked *b, double beta,
                                              void *c, tk_dtype type_c, int64_t ldc,
                                              const void *bias, tk_activation activation);

/* Row i of y, which is count x k, gets column columns[i] of b: a lookup in a packed embedding.
 * TK_ERR_BOUNDS for an index outside [0, n). */
TK_API tk_status tk_prepacked_take(tk_context *ctx, const tk_prepacked *b, int64_t count,
                                   const void *columns, tk_index_type type_index, void *y,
                                   tk_dtype type_y, int64_t stride_y);

/* ---- Quantised weights. Blocks are those of GGUF files, byte for byte. They need no alignment,
 * and `stride_blocks` counts the bytes from one row of them to the next. Any bytes are safe. ----
 */

typedef enum {
    TK_UNQUANTIZED = 0, /* only tk_prepacked_format gives it; as an argument it is an error */
    TK_Q8_0 = 1,
    TK_Q5_0 = 2,
    TK_Q4_0 = 3,
    TK_Q6_K = 4,
    TK_Q4_K = 5,
    TK_Q4_1 = 6,
    TK_Q5_1 = 7,
    TK_Q2_K = 8,
    TK_Q3_K = 9,
    TK_Q5_K = 10,
    TK_IQ4_NL = 11,
    TK_IQ4_XS = 12,
    TK_MXFP4 = 13
} tk_format;

/* The weights and the bytes in one block. 0 for an unknown format. */
TK_API int tk_block_weights(tk_format format);
TK_API int tk_block_bytes(tk_format format);

/* Quantises each row of x, which is m x k. TK_ERR_SHAPE unless k is whole blocks.
 * TK_ERR_ARGUMENT for NaN, infinity, or a value too large for the format's float16 scale. */
TK_API tk_status tk_quantize(tk_context *ctx, tk_format format, int64_t m, int64_t k, const void *x,
                             tk_dtype type_x, int64_t stride_x, void *blocks,
                             int64_t stride_blocks);

/* Fills y, m x k, with the weights of m rows of blocks. TK_ERR_SHAPE unless k is whole blocks. */
TK_API tk_status tk_dequantize(tk_context *ctx, tk_format format, int64_t m, int64_t k,
                               const void *blocks, int64_t stride_blocks, void *y, tk_dtype type_y,
                               int64_t stride_y);

/* A k x n matrix for tk_gemm_prepacked, from n rows of blocks: a dense layer's layout.
 * TK_ERR_SHAPE unless k is whole blocks. */
TK_API tk_status tk_prepack_blocks(tk_context *ctx, tk_format format, tk_compute compute, int64_t k,
                                   int64_t n, const void *blocks, int64_t stride_blocks,
                                   tk_prepacked **packed);

/* tk_prepack that quantises op(b) along k, for any k. Values are refused as by tk_quantize. */
TK_API tk_status tk_prepack_quantized(tk_context *ctx, tk_format format, tk_compute compute,
                                      tk_trans trans_b, int64_t k, int64_t n, const void *b,
                                      tk_dtype type_b, int64_t ldb, tk_prepacked **packed);

/* What any tk_prepacked holds: its k and n; its elements' type, which is TK_F32 if they are
 * quantised; their format; and their bytes, with n padded to whole panels. NULL gives 0. */
TK_API int64_t tk_prepacked_rows(const tk_prepacked *packed);
TK_API int64_t tk_prepacked_columns(const tk_prepacked *packed);
TK_API tk_dtype tk_prepacked_type(const tk_prepacked *packed);
TK_API tk_format tk_prepacked_format(const tk_prepacked *packed);
TK_API int64_t tk_prepacked_bytes(const tk_prepacked *packed);

/* Writes b's blocks as tk_prepack_blocks takes them: n rows, or experts x n for a stack, each of
 * the fewest blocks that hold k weights. TK_ERR_ARGUMENT if b holds floats. */
TK_API tk_status tk_prepacked_to_blocks(tk_context *ctx, const tk_prepacked *b, void *blocks,
                                        int64_t stride_blocks);

/* ---- Stacks of experts. A stack is a tk_prepacked of several k x n matrices. The functions for
 * one matrix refuse it with TK_ERR_ARGUMENT. ---- */

/* Packs `experts` matrices op(b), which are batch_stride_b elements apart. With a format this is
 * tk_prepack_quantized, and ignores type_packed. With TK_UNQUANTIZED it is tk_prepack_with. */
TK_API tk_status tk_prepack_stack(tk_context *ctx, tk_format format, tk_compute compute,
                                  tk_trans trans_b, int64_t experts, int64_t k, int64_t n,
                                  const void *b, tk_dtype type_b, int64_t ldb,
                                  int64_t batch_stride_b, tk_dtype type_packed,
                                  tk_prepacked **packed);

/* tk_prepack_blocks for experts x n rows of blocks. */
TK_API tk_status tk_prepack_stack_blocks(tk_context *ctx, tk_format format, tk_compute compute,
                                         int64_t experts, int64_t k, int64_t n, const void *blocks,
                                         int64_t stride_blocks, tk_prepacked **packed);

/* The matrices in a stack. 0 for any other tk_prepacked, and for NULL. */
TK_API int64_t tk_prepacked_experts(const tk_prepacked *packed);

/* Multiplies each of the m rows of a by `chosen` matrices of the stack b, or by their transposes.
 * `experts` is m x chosen, and row i * chosen + j of c is what matrix experts[i, j] alone gives for
 * row i, to the bit. `bias` is NULL, or a row of type_c for each matrix; a stride_bias of 0 shares
 * one. TK_ERR_BOUNDS for an id outside the stack. */
TK_API tk_status tk_gemm_experts(tk_context *ctx, int64_t m, int64_t chosen, double alpha,
                                 const void *a, tk_dtype type_a, int64_t lda, const tk_prepacked *b,
                                 tk_trans trans_b, const void *experts, tk_index_type type_index,
                                 double beta, void *c, tk_dtype type_c, int64_t ldc,
                                 const void *bias, int64_t stride_bias, tk_activation activation);

/* ---- Pointwise and row functions. Matrices are m x n. With beta = 0 the output is not read. */

/* y = alpha * f(x) + beta * y. In place. */
TK_API tk_status tk_activation_2d(tk_context *ctx, tk_activation activation, int64_t m, int64_t n,
                                  double alpha, const void *x, tk_dtype type_x, int64_t stride_x,
                                  double beta, void *y, tk_dtype type_y, int64_t stride_y);

/* y = alpha * f(x) * gate + beta * y: SwiGLU with TK_SILU, and GeGLU with TK_GELU. In place. */
TK_API tk_status tk_gated_activation(tk_context *ctx, tk_activation activation, int64_t m,
                                     int64_t n, double alpha, const void *x, tk_dtype type_x,
                                     int64_t stride_x, const void *gate, tk_dtype type_gate,
                                     int64_t stride_gate, double beta, void *y, tk_dtype type_y,
                                     int64_t stride_y);

/* dx = alpha * f'(x) * dy + beta * dx. In place.
 * The slope comes from x or, if x is NULL, from the forward result y = f(x); the other is ignored.
 * TK_ERR_ARGUMENT if x is NULL and y does not determine the slope: TK_SILU, TK_GELU, TK_GELU_TANH,
 * and a negative parameter. */
TK_API tk_status tk_deactivation_2d(tk_context *ctx, tk_activation activation, int64_t m, int64_t n,
                                    double alpha, const void *y, tk_dtype type_y, int64_t stride_y,
                                    const void *dy, tk_dtype type_dy, int64_t stride_dy,
                                    const void *x, tk_dtype type_x, int64_t stride_x, double beta,
                                    void *dx, tk_dtype type_dx, int64_t stride_dx);

/* y = op(alpha0 * x0, alpha1 * x1) + beta * y. In place. TK_MIN and TK_MAX pass NaN on. */
TK_API tk_status tk_elementwise_2d(tk_context *ctx, tk_op op, int64_t m, int64_t n, double alpha0,
                                   const void *x0, tk_dtype type_x0, int64_t stride_x0,
                                   double alpha1, const void *x1, tk_dtype type_x1,
                                   int64_t stride_x1, double beta, void *y, tk_dtype type_y,
                                   int64_t stride_y);

/* The softmax of each row. In place. Entries of -infinity give 0, even in a row of nothing else. */
TK_API tk_status tk_softmax(tk_context *ctx, int64_t m, int64_t n, const void *x, tk_dtype type_x,
                            int64_t stride_x, void *y, tk_dtype type_y, int64_t stride_y);

/* y = (x - mean) / sqrt(variance + eps) * weight + bias over each row, with the biased variance.
 * In place. `weight` and `bias` are n values each, or NULL.
 * TK_ERR_ARGUMENT if eps is negative or not finite. */
TK_API tk_status tk_layer_norm(tk_context *ctx, int64_t m, int64_t n, const void *x,
                               tk_dtype type_x, int64_t stride_x, const void *weight,
                               tk_dtype type_weight, const void *bias, tk_dtype type_bias,
                               double eps, void *y, tk_dtype type_y, int64_t stride_y);

/* y = x / sqrt(mean(x^2) + eps) * weight over each row. In place. `weight` is n values, or NULL.
 * TK_ERR_ARGUMENT if eps is negative or not finite. */
TK_API tk_status tk_rms_norm(tk_context *ctx, int64_t m, int64_t n, const void *x, tk_dtype type_x,
                             int64_t stride_x, const void *weight, tk_dtype type_weight, double eps,
                             void *y, tk_dtype type_y, int64_t stride_y);

/* Rotary position embedding. In place. Each of the m rows of x and y holds `heads` heads of d
 * values. A head's first 2 r values are turned in pairs, (a, b) to (a cos - b sin, a sin + b cos),
 * and the rest are copied. Pair i is (i, i + r) if `interleaved` is 0, and (2 i, 2 i + 1) if it
 * is 1. `cosines` and `sines` are m x r, and take no part in the choice of arithmetic.
 * TK_ERR_SHAPE if 2 r is more than d. */
TK_API tk_status tk_rotary(tk_context *ctx, int64_t m, int64_t heads, int64_t d, int64_t r,
                           int interleaved, const void *x, tk_dtype type_x, int64_t stride_x,
                           const void *cosines, tk_dtype type_cosines, const void *sines,
                           tk_dtype type_sines, void *y, tk_dtype type_y, int64_t stride_y);

/* Each row's k largest values if `largest` is 1, or smallest if it is 0, best first. `values`, of
 * type_x, and `indices` are m x k. Ties go to the lower index, and NaN ranks above infinity.
 * TK_ERR_ARGUMENT if k is outside [0, n]. */
TK_API tk_status tk_top_k(tk_context *ctx, int64_t m, int64_t n, int64_t k, int largest,
                          const void *x, tk_dtype type_x, int64_t stride_x, void *values,
                          int64_t *indices);

/* ---- Gradients of the row functions. Matrices are m x n. Sums over the rows have the same bits on
 * any number of threads. ---- */

/* dx = alpha * f'(x) * gate * dy + beta * dx, the gradient of tk_gated_activation's x. In place.
 * That of its gate is tk_gated_activation of x, with dy as the gate. */
TK_API tk_status tk_gated_activation_backward(tk_context *ctx, tk_activation activation, int64_t m,
                                              int64_t n, double alpha, const void *dy,
                                              tk_dtype type_dy, int64_t stride_dy, const void *x,
                                              tk_dtype type_x, int64_t stride_x, const void *gate,
                                              tk_dtype type_gate, int64_t stride_gate, double beta,
                                              void *dx, tk_dtype type_dx, int64_t stride_dx);

/* dx = y * (dy - sum(dy * y)) over each row, where y is the result of tk_softmax. In place. */
TK_API tk_status tk_softmax_backward(tk_context *ctx, int64_t m, int64_t n, const void *dy,
                                     tk_dtype type_dy, int64_t stride_dy, const void *y,
                                     tk_dtype type_y, int64_t stride_y, void *dx, tk_dtype type_dx,
                                     int64_t stride_dx);

/* The gradients of tk_layer_norm, with its errors. In place. `dweight` and `dbias` are n values of
 * type_dx each, or NULL. */
TK_API tk_status tk_layer_norm_backward(tk_context *ctx, int64_t m, int64_t n, const void *dy,
                                        tk_dtype type_dy, int64_t stride_dy, const void *x,
                                        tk_dtype type_x, int64_t stride_x, const void *weight,
                                        tk_dtype type_weight, double eps, void *dx,
                                        tk_dtype type_dx, int64_t stride_dx, void *dweight,
                                        void *dbias);

/* The same for tk_rms_norm. */
TK_API tk_status tk_rms_norm_backward(tk_context *ctx, int64_t m, int64_t n, const void *dy,
                                      tk_dtype type_dy, int64_t stride_dy, const void *x,
                                      tk_dtype type_x, int64_t stride_x, const void *weight,
                                      tk_dtype type_weight, double eps, void *dx, tk_dtype type_dx,
                                      int64_t stride_dx, void *dweight);

/* losses[i] = -log(softmax(row i of logits)[labels[i]]), with no probability rounded on the way.
 * `grad` is NULL, or gets alpha * (softmax - one-hot). In place. A label of -100 gives a loss and a
 * gradient of 0. TK_ERR_BOUNDS for any other outside [0, n). */
TK_API tk_status tk_cross_entropy(tk_context *ctx, int64_t m, int64_t n, const void *logits,
                                  tk_dtype type_logits, int64_t stride_logits, const void *labels,
                                  tk_index_type type_index, void *losses, tk_dtype type_losses,
                                  double alpha, void *grad, tk_dtype type_grad,
                                  int64_t stride_grad);

/* ---- Attention ---- */

/* A batch x heads x rows x columns array. The strides count elements, from one row, head and batch
 * entry to the next. An input's head_stride or batch_stride may be 0, to share what it holds. */
typedef struct {
    const void *data;
    tk_dtype type;
    int64_t stride, head_stride, batch_stride;
} tk_input_heads;

typedef struct {
    void *data;
    tk_dtype type;
    int64_t stride, head_stride, batch_stride;
} tk_output_heads;

typedef enum {
    TK_MASK_NONE = 0,
    TK_MASK_BOOL = 1, /* bytes, of which 0 hides a key; the mask's type is ignored */
    TK_MASK_ADD = 2   /* floats that are added to the scores */
} tk_mask_kind;

/* A field that is 0 is off. */
typedef struct {
    int causal; /* query i sees keys up to i + keys - queries: the last is aligned with the last */
    int64_t window; /* with `causal`, each query sees only its last `window` keys */
    double softcap; /* replaces each scaled score s by softcap * tanh(s / softcap) */
    tk_mask_kind mask_kind;
    tk_input_heads mask; /* batch x heads x queries x keys. Its `stride` may be 0 too */
} tk_attention_options;

/* out = softmax(scale * q @ transpose(k) + mask) @ v. The usual scale is 1 / sqrt(d).
 * q is batch x heads x queries x d, k is batch x kv_heads x keys x d, v is batch x kv_heads x keys
 * x dv, and out is batch x heads x queries x dv. Head h uses key head h / (heads / kv_heads).
 * `options` may be NULL. The mask takes no part in the choice of arithmetic. A query that sees no
 * key gives zeros. A query's bits depend neither on the other queries nor on hidden keys after its
 * last visible one.
 * TK_ERR_SHAPE if heads is no multiple of kv_heads, or if out's heads are neither stacked nor side
 * by side. TK_ERR_ARGUMENT for a scale that is not finite in float32, a softcap that is negative or
 * not finite, and a window that is negative or lacks `causal`. */
TK_API tk_status tk_attention(tk_context *ctx, int64_t batch, int64_t heads, int64_t kv_heads,
                              int64_t queries, int64_t keys, int64_t d, int64_t dv, double scale,
                              tk_input_heads q, tk_input_heads k, tk_input_heads v,
                              const tk_attention_options *options, tk_output_heads out);

/* What attention takes beyond its options. */
typedef struct {
    /* NULL, or a score for each head, which joins the softmax's denominator and has no value. It
     * takes no part in the choice of arithmetic. */
    const void *sinks;
    tk_dtype type_sinks;
    tk_compute
        compute; /* TK_COMPUTE_FLOAT32, or TK_COMPUTE_BFLOAT16, which also rounds the weights */
} tk_attention_extras;

/* tk_attention with extras, which may be NULL. */
TK_API tk_status tk_attention_with(tk_context *ctx, int64_t batch, int64_t heads, int64_t kv_heads,
                                   int64_t queries, int64_t keys, int64_t d, int64_t dv,
                                   double scale, tk_input_heads q, tk_input_heads k,
                                   tk_input_heads v, const tk_attention_options *options,
                                   const tk_attention_extras *extras, tk_output_heads out);

/* The gradients of tk_attention_with, from that of its result, with its shapes and errors. Each
 * has the full shape of its operand, so one that was shared by a stride of 0 is still to be summed.
 * Memory does not grow with queries x keys. A hidden key's k and v reach no gradient. */
TK_API tk_status tk_attention_backward(tk_context *ctx, int64_t batch, int64_t heads,
                                       int64_t kv_heads, int64_t queries, int64_t keys, int64_t d,
                                       int64_t dv, double scale, tk_input_heads grad_out,
                                       tk_input_heads q, tk_input_heads k, tk_input_heads v,
                                       const tk_attention_options *options,
                                       const tk_attention_extras *extras, tk_output_heads grad_q,
                                       tk_output_heads grad_k, tk_output_heads grad_v);

/* ---- Layout. Functions that take an element_size (1 or more, else TK_ERR_ARGUMENT) move bytes,
 * and need no alignment. Shapes are outermost axis first, with 0 to TK_MAX_RANK axes. ---- */

/* y, n x m, is the transpose of x, m x n, converted to type_y. */
TK_API tk_status tk_transpose(tk_context *ctx, int64_t m, int64_t n, const void *x, tk_dtype type_x,
                              int64_t stride_x, void *y, tk_dtype type_y, int64_t stride_y);

/* Repeats x to shape_y by NumPy's rules. TK_ERR_SHAPE if it does not broadcast. */
TK_API tk_status tk_broadcast_to(tk_context *ctx, size_t element_size, const void *x, int rank_x,
                                 const int64_t *shape_x, void *y, int rank_y,
                                 const int64_t *shape_y);

/* Stacks `count` arrays of input_shape: `out` has that shape with `count` inserted at `axis`.
 * A negative axis counts from the end of out's shape. TK_ERR_ARGUMENT if count is 0. */
TK_API tk_status tk_pack(tk_context *ctx, size_t element_size, int64_t count,
                         const void *const *inputs, int rank, const int64_t *input_shape, int axis,
                         void *out);

/* The inverse of tk_pack: x has output_shape with `count` inserted at `axis`. `count` may be 0. */
TK_API tk_status tk_unpack(tk_context *ctx, size_t element_size, int64_t count, const void *x,
                           int rank, const int64_t *output_shape, int axis, void *const *outputs);

/* ---- Splines, in the convention of SplineCNN and PyTorch Geometric. ----
 *
 * `pseudo` is num_edges x num_dims. `kernel_size` and `is_open_spline` have num_dims values. Each
 * edge has S = (degree + 1)^num_dims splines, and there are K = product(kernel_size) weights.
 * TK_ERR_ARGUMENT for: a degree other than 1, 2 or 3; a kernel size below 1, or below the degree
 * when open; K above 2^31 - 1; S above 2^20; NaN or infinity in pseudo; a value in an open
 * dimension that misses [0, 1] by more than max(1e-6, 4 eps of type_pseudo). */

/* Fills `basis` and `weight_index`, both num_edges x S. */
TK_API tk_status tk_spline_basis(tk_context *ctx, int64_t num_edges, int num_dims,
                                 const void *pseudo, tk_dtype type_pseudo,
                                 const int64_t *kernel_size, const uint8_t *is_open_spline,
                                 int degree, void *basis, tk_dtype type_basis, void *weight_index,
                                 tk_index_type type_index);

/* Fills grad_pseudo, num_edges x num_dims, from grad_basis, num_edges x S. It differentiates the
 * columns that tk_spline_basis gives when type_basis is type_grad_basis. */
TK_API tk_status tk_spline_basis_backward(tk_context *ctx, int64_t num_edges, int num_dims,
                                          const void *grad_basis, tk_dtype type_grad_basis,
                                          const void *pseudo, tk_dtype type_pseudo,
                                          const int64_t *kernel_size, const uint8_t *is_open_spline,
                                          int degree, void *grad_pseudo, tk_dtype type_grad_pseudo);

/* A packed array and its type, for the functions that take many. Where an array is optional,
 * NULL data leaves it out. */
typedef struct {
    const void *data;
    tk_dtype type;
} tk_input;

typedef struct {
    void *data;
    tk_dtype type;
} tk_output;

/* out[e] = sum over s of basis[e, s] * x[e] @ weight[weight_index[e, s]]
 * x is num_edges x in_channels, weight is num_weights x in_channels x out_channels, basis and
 * weight_index are num_edges x num_splines, and out is num_edges x out_channels.
 * TK_ERR_BOUNDS for an index outside [0, num_weights). TK_ERR_ARGUMENT for more than 2^31 - 1
 * weights or 2^20 splines. */
TK_API tk_status tk_spline_weighting(tk_context *ctx, int64_t num_edges, int64_t num_splines,
                                     int64_t num_weights, int64_t in_channels, int64_t out_channels,
                                     tk_input x, tk_input weight, tk_input basis,
                                     const void *weight_index, tk_index_type type_index,
                                     tk_output out);

/* The gradients of tk_spline_weighting, with its shapes and errors. Each output is optional. */
TK_API tk_status tk_spline_weighting_backward(tk_context *ctx, int64_t num_edges,
                                              int64_t num_splines, int64_t num_weights,
                                              int64_t in_channels, int64_t out_channels,
                                              tk_input grad_out, tk_input x, tk_input weight,
                                              tk_input basis, const void *weight_index,
                                              tk_index_type type_index, tk_output grad_x,
                                              tk_output grad_weight, tk_output grad_basis);

/* An immutable graph with its basis, sorted for convolution. It keeps none of its arguments. */
typedef struct tk_spline_graph tk_spline_graph;

/* Edge e runs from node sources[e] to node targets[e], in any order.
 * TK_ERR_BOUNDS for a node outside [0, num_sources) or [0, num_targets). TK_ERR_ARGUMENT for more
 * than 2^31 - 1 nodes on a side. */
TK_API tk_status tk_spline_graph_create(tk_context *ctx, int64_t num_sources, int64_t num_targets,
                                        int64_t num_edges, const void *sources, const void *targets,
                                        tk_index_type type_index, int num_dims, const void *pseudo,
                                        tk_dtype type_pseudo, const int64_t *kernel_size,
                                        const uint8_t *is_open_spline, int degree,
                                        tk_aggregation aggregation, tk_spline_graph **graph);

/* Frees a graph. NULL is ignored. */
TK_API void tk_spline_graph_destroy(tk_spline_graph *graph);

/* out[i] = activation(aggregate over edges j -> i of the spline weighting of x_source[j]
 *                     + x_target[i] @ root_weight + bias)
 * x_source is num_sources x in_channels, and weight is K x in_channels x out_channels.
 * Optional: root_weight, root_channels x out_channels, with x_target, num_targets x root_channels
 * (x_source again, unless the graph is bipartite); and bias, out_channels values.
 * out is num_targets x out_channels. A node with no incoming edge aggregates to 0. */
TK_API tk_status tk_spline_conv(tk_context *ctx, const tk_spline_graph *graph, int64_t in_channels,
                                int64_t root_channels, int64_t out_channels, tk_input x_source,
                                tk_input x_target, tk_input weight, tk_input root_weight,
                                tk_input bias, tk_activation activation, tk_output out);

/* Where tk_spline_conv_backward writes. Each is optional, and has the shape of what it is the
 * gradient of. For one x on both sides, give x_source and x_target the same array: it gets the
 * sum. */
typedef struct {
    tk_output x_source, x_target, weight, root_weight, bias, pseudo;
} tk_spline_conv_grads;

/* The gradients of tk_spline_conv, from that of its result before the activation. Ties under
 * TK_AGGR_MAX share the gradient evenly. At pseudo = 1 in an open dimension, the slope is the one
 * from inside the range. TK_ERR_ARGUMENT if grads asks for x_target or root_weight and there is no
 * root_weight. */
TK_API tk_status tk_spline_conv_backward(tk_context *ctx, const tk_spline_graph *graph,
                                         int64_t in_channels, int64_t root_channels,
                                         int64_t out_channels, tk_input grad_preactivation,
                                         tk_input x_source, tk_input x_target, tk_input weight,
                                         tk_input root_weight, const tk_spline_conv_grads *grads);

/* ---- Dims: sizes and strides, innermost axis first, strides in elements. Needs no library. ----
 *
 * A NULL pointer, or a result past 2^63 - 1, is TK_ERR_ARGUMENT. A negative size or stride, or a
 * rank outside [0, TK_MAX_RANK], is TK_ERR_SHAPE. The functions keep no state. */

typedef struct {
    int rank;
    int64_t sizes[TK_MAX_RANK];
    int64_t strides[TK_MAX_RANK];
} tk_dims;

/* Private: a * b + c for a, b >= 0. It gives -1 past 2^63 - 1, and passes on a -1 in b or c. */
static inline int64_t tki_multiply_add(int64_t a, int64_t b, int64_t c) {
    if (c < 0 || a == 0) return c;
    return b < 0 || b > (INT64_MAX - c) / a ? -1 : a * b + c;
}

/* Private: checks a list of sizes or strides. */
static inline tk_status tki_check_sizes(int rank, const int64_t *sizes) {
    if (rank < 0 || rank > TK_MAX_RANK) return TK_ERR_SHAPE;
    if (rank > 0 && !sizes) return TK_ERR_ARGUMENT;
    for (int axis = 0; axis < rank; axis++)
        if (sizes[axis] < 0) return TK_ERR_SHAPE;
    return TK_OK;
}

/* Private: checks a tk_dims, which its owner may have filled by hand, and a result pointer. */
static inline tk_status tki_check_dims(const tk_dims *dims, const void *result) {
    if (!dims || !result) return TK_ERR_ARGUMENT;
    tk_status status = tki_check_sizes(dims->rank, dims->sizes);
    return status != TK_OK ? status : tki_check_sizes(dims->rank, dims->strides);
}

/* Private: stores a result of tki_multiply_add, unless it overflowed. */
static inline tk_status tki_store_size(int64_t value, int64_t *result) {
    if (value < 0) return TK_ERR_ARGUMENT;
    *result = value;
    return TK_OK;
}

/* From `rank` sizes and strides. NULL strides are packed ones. */
static inline tk_status tk_dims_init(int rank, const int64_t *sizes, const int64_t *strides,
                                     tk_dims *dims) {
    tk_dims made = {0, {0}, {0}};
    int64_t packed = 1;
    tk_status status = dims ? tki_check_sizes(rank, sizes) : TK_ERR_ARGUMENT;
    if (status == TK_OK && strides) status = tki_check_sizes(rank, strides);
    if (status != TK_OK) return status;
    made.rank = rank;
    for (int axis = 0; axis < rank; axis++) {
        if (!strides && packed < 0) return TK_ERR_ARGUMENT;
        made.sizes[axis] = sizes[axis];
        made.strides[axis] = strides ? strides[axis] : packed;
        packed = tki_multiply_add(sizes[axis], packed, 0);
    }
    *dims = made;
    return TK_OK;
}

/* From a shape, outermost axis first: reversed, padded with 1 to `rank` axes, and packed.
 * TK_ERR_SHAPE if the shape has more axes than `rank`. */
static inline tk_status tk_dims_from_shape(int shape_rank, const int64_t *shape, int rank,
                                           tk_dims *dims) {
    int64_t sizes[TK_MAX_RANK] = {0};
    tk_status status = tki_check_sizes(shape_rank, shape);
    if (status != TK_OK) return status;
    if (rank < shape_rank || rank > TK_MAX_RANK) return TK_ERR_SHAPE;
    for (int axis = 0; axis < rank; axis++)
        sizes[axis] = axis < shape_rank ? shape[shape_rank - 1 - axis] : 1;
    return tk_dims_init(rank, sizes, NULL, dims);
}

/* The sum of index * stride, with one index an axis. TK_ERR_BOUNDS for one outside [0, size). */
static inline tk_status tk_dims_offset(const tk_dims *dims, const int64_t *index, int64_t *offset) {
    int64_t sum = 0;
    tk_status status = tki_check_dims(dims, offset);
    if (status != TK_OK) return status;
    if (dims->rank > 0 && !index) return TK_ERR_ARGUMENT;
    for (int axis = 0; axis < dims->rank; axis++) {
        if (index[axis] < 0 || index[axis] >= dims->sizes[axis]) return TK_ERR_BOUNDS;
        sum = tki_multiply_add(index[axis], dims->strides[axis], sum);
    }
    return tki_store_size(sum, offset);
}

/* The size of one axis. TK_ERR_BOUNDS for an axis outside [0, rank). */
static inline tk_status tk_dims_array_size(const tk_dims *dims, int axis, int64_t *size) {
    tk_status status = tki_check_dims(dims, size);
    if (status != TK_OK) return status;
    if (axis < 0 || axis >= dims->rank) return TK_ERR_BOUNDS;
    return tki_store_size(dims->sizes[axis], size);
}

/* The product of the sizes. */
static inline tk_status tk_dims_flat_size(const tk_dims *dims, int64_t *size) {
    int64_t product = 1;
    tk_status status = tki_check_dims(dims, size);
    if (status != TK_OK) return status;
    for (int axis = 0; axis < dims->rank; axis++)
        product = tki_multiply_add(dims->sizes[axis], product, 0);
    return tki_store_size(product, size);
}

/* The flat size, if each of `count` others has the same sizes; else TK_ERR_SHAPE. */
static inline tk_status tk_dims_matching_flat_size(const tk_dims *dims, int64_t count,
                                                   const tk_dims *const *others, int64_t *size) {
    tk_status status = tki_check_dims(dims, size);
    if (status != TK_OK) return status;
    if (count < 0) return TK_ERR_SHAPE;
    for (int64_t other = 0; other < count; other++) {
        if (!others || !others[other]) return TK_ERR_ARGUMENT;
        if (others[other]->rank != dims->rank) return TK_ERR_SHAPE;
        for (int axis = 0; axis < dims->rank; axis++)
            if (others[other]->sizes[axis] != dims->sizes[axis]) return TK_ERR_SHAPE;
    }
    return tk_dims_flat_size(dims, size);
}

/* The elements that a buffer needs: 1 + the sum of (size - 1) * stride, or 0 if a size is 0. */
static inline tk_status tk_dims_required_buffer_size(const tk_dims *dims, int64_t *size) {
    int64_t sum = 1;
    tk_status status = tki_check_dims(dims, size);
    if (status != TK_OK) return status;
    for (int axis = 0; axis < dims->rank; axis++) {
        if (dims->sizes[axis] == 0) return tki_store_size(0, size);
        sum = tki_multiply_add(dims->sizes[axis] - 1, dims->strides[axis], sum);
    }
    return tki_store_size(sum, size);
}

/* Sets *packed to 1 if each stride is the product of the sizes inside it, else to 0. */
static inline tk_status tk_dims_is_packed_without_strides(const tk_dims *dims, int *packed) {
    int64_t product = 1;
    int axis = 0;
    tk_status status = tki_check_dims(dims, packed);
    if (status != TK_OK) return status;
    for (; axis < dims->rank && dims->strides[axis] == product; axis++)
        product = tki_multiply_add(dims->sizes[axis], product, 0);
    *packed = axis == dims->rank;
    return TK_OK;
}

/* ---- Pack enumerator: a pack's index mapping, row-major over the output. Needs no library. ----
 *
 *     for (tk_pack_enumerator_start(&walk); tk_pack_enumerator_valid(&walk);
 *          tk_pack_enumerator_advance(&walk)) {
 *         tk_pack_enumerator_read(&walk, &input, &from, &to);
 *         out[to] = inputs[input][from];
 *     }
 *
 * Errors are those of Dims. One thread uses an enumerator at a time. Its fields are private. */

typedef struct {
    int64_t num_inputs, run_length, total;
    int64_t input, run_start, in_run, position;
} tk_pack_enumerator;

/* Rewinds. */
static inline tk_status tk_pack_enumerator_start(tk_pack_enumerator *walk) {
    if (!walk) return TK_ERR_ARGUMENT;
    walk->input = walk->run_start = walk->in_run = walk->position = 0;
    return TK_OK;
}

/* Makes a started enumerator. TK_ERR_SHAPE unless output_shape is input_shape with one axis
 * inserted at `axis`. A negative axis counts from the end of output_shape. */
static inline tk_status tk_pack_enumerator_init(int input_rank, const int64_t *input_shape,
                                                int output_rank, const int64_t *output_shape,
                                                int axis, tk_pack_enumerator *walk) {
    int64_t total = 1, run_length = 1;
    tk_status status = walk ? tki_check_sizes(input_rank, input_shape) : TK_ERR_ARGUMENT;
    if (status == TK_OK) status = tki_check_sizes(output_rank, output_shape);
    if (status != TK_OK) return status;
    if (output_rank != input_rank + 1 || axis < -output_rank || axis >= output_rank)
        return TK_ERR_SHAPE;
    if (axis < 0) axis += output_rank;
    for (int i = 0; i < output_rank; i++) {
        if (i != axis && output_shape[i] != input_shape[i - (i > axis)]) return TK_ERR_SHAPE;
        if (i > axis) run_length = tki_multiply_add(output_shape[i], run_length, 0);
        total = tki_multiply_add(output_shape[i], total, 0);
    }
    if (total < 0) return TK_ERR_ARGUMENT;
    walk->num_inputs = output_shape[axis];
    walk->run_length = run_length;
    walk->total = total;
    return tk_pack_enumerator_start(walk);
}

/* 1 while there is an element to read, else 0. */
static inline int tk_pack_enumerator_valid(const tk_pack_enumerator *walk) {
    return walk && walk->position < walk->total;
}

/* The current input, and the flat indices in it and in the output. TK_ERR_BOUNDS if not valid. */
static inline tk_status tk_pack_enumerator_read(const tk_pack_enumerator *walk, int64_t *inp_num,
                                                int64_t *inp_element, int64_t *out_element) {
    if (!walk || !inp_num || !inp_element || !out_element) return TK_ERR_ARGUMENT;
    if (!tk_pack_enumerator_valid(walk)) return TK_ERR_BOUNDS;
    *inp_num = walk->input;
    *inp_element = walk->run_start + walk->in_run;
    *out_element = walk->position;
    return TK_OK;
}

/* Moves to the next output element. TK_ERR_BOUNDS if not valid. */
static inline tk_status tk_pack_enumerator_advance(tk_pack_enumerator *walk) {
    if (!walk) return TK_ERR_ARGUMENT;
    if (!tk_pack_enumerator_valid(walk)) return TK_ERR_BOUNDS;
    walk->position++;
    if (++walk->in_run < walk->run_length) return TK_OK;
    walk->in_run = 0;
    if (++walk->input < walk->num_inputs) return TK_OK;
    walk->input = 0;
    walk->run_start += walk->run_length;
    return TK_OK;
}

#ifdef __cplusplus
}
#endif
#endif
