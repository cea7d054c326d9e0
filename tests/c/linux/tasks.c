/* Large calls must give 64 threads enough tasks, and even ones, in every pass that matters.
 *
 * The tasks run one at a time, and each is weighed by how often its kernels touch memory, which
 * ASan lets us count. They are then dealt to 64 imaginary threads, each to the least busy. Work
 * outside any pass counts in full. Nothing is timed. */

#include "suites.h"

enum { CORES = 64, MOST_FLOATS = 1 << 24 };

/* All the work, over that on the critical path. */
static const double LEAST_SPEED_UP = 32;

static float *in, *out;
static tk_context *ctx;
static const tk_activation NONE = {TK_IDENTITY, 0};

static _Thread_local int64_t accesses;
static int64_t saved_by_threads;

#if __has_feature(address_sanitizer)
#define COUNTED(name, parameters, arguments, count)                                                \
    void *__real___asan_##name parameters;                                                         \
    __attribute__((no_sanitize("address", "undefined"))) void *__wrap___asan_##name parameters {   \
        accesses += count;                                                                         \
        return __real___asan_##name arguments;                                                     \
    }
COUNTED(load4, (void *at), (at), 1)
COUNTED(load16, (void *at), (at), 1)
COUNTED(store16, (void *at), (at), 1)
COUNTED(loadN, (void *at, size_t size), (at, size), 1)
COUNTED(storeN, (void *at, size_t size), (at, size), 1)
COUNTED(memcpy, (void *to, const void *from, size_t size), (to, from, size), 1 + size / 32)
#endif

static void run_and_weigh(void *host, int threads, void (*body)(void *, int), void *argument) {
    const tki_pass *pass = argument;
    const int64_t at_start = accesses;
    int64_t loads[CORES] = {0}, busiest = 0;
    (void)host, (void)body;
    for (int64_t task = 0; task < pass->num_tasks; task++) {
        const int64_t before = accesses;
        int idlest = 0;
        for (int i = 1; i < threads; i++) idlest = loads[i] < loads[idlest] ? i : idlest;
        tki_run_task(pass, task, 0);
        loads[idlest] += accesses - before;
        busiest = tki_max(busiest, loads[idlest]);
    }
    saved_by_threads += accesses - at_start - busiest;
}

static void judge(const char *name, tk_status status) {
    const double speed_up = (double)accesses / (double)(accesses - saved_by_threads);
    check(status == TK_OK && speed_up >= LEAST_SPEED_UP, "%s on %s: status %d, speed-up %.1f", name,
          tk_isa(), status, speed_up);
}

#define CHECK_SPLIT(call) (accesses = saved_by_threads = 0, judge(#call, call))

static tk_status gemm(tk_trans trans_b, int64_t m, int64_t n, int64_t k) {
    return tk_gemm(ctx, TK_NO_TRANS, trans_b, m, n, k, 1, in, TK_F32, k, in, TK_F32,
                   trans_b ? k : n, 0, out, TK_F32, n, NULL, NONE);
}

static tk_status dense(const tk_prepacked *b, int64_t m) {
    return tk_gemm_prepacked(ctx, TK_NO_TRANS, m, 1, in, TK_F32, 2048, b, 0, out, TK_F32, 4096,
                             NULL, NONE);
}

static void check_products(void) {
    tk_prepacked *b = NULL;
    CHECK_SPLIT(gemm(TK_NO_TRANS, 1001, 999, 64));
    CHECK_SPLIT(gemm(TK_TRANS, 50000, 64, 32));
    CHECK_SPLIT(gemm(TK_NO_TRANS, 8, 8192, 512));
    CHECK_SPLIT(gemm(TK_NO_TRANS, 1, 4096, 4096));
    CHECK_SPLIT(gemm(TK_TRANS, 1, 4096, 4096));
    CHECK_SPLIT(gemm(TK_NO_TRANS, 4096, 1, 4096));
    CHECK_SPLIT(tk_prepack(ctx, TK_NO_TRANS, 2048, 4096, in, TK_F32, 4096, TK_F32, &b));
    CHECK_SPLIT(dense(b, 1));
    CHECK_SPLIT(dense(b, 16));
    tk_prepacked_destroy(b);
    CHECK_SPLIT(tk_prepack_quantized(ctx, TK_Q4_0, TK_COMPUTE_INT8, TK_TRANS, 2048, 4096, in,
                                     TK_F32, 2048, &b));
    CHECK_SPLIT(dense(b, 1));
    CHECK_SPLIT(dense(b, 48));
    tk_prepacked_destroy(b);
}

static tk_status attend(int64_t heads, int64_t kv_heads, int64_t queries, int64_t keys,
                        bool backward) {
    enum { D = 32 };
    const tk_input_heads q = {in, TK_F32, D, queries * D}, k = {in, TK_F32, D, keys * D};
    const tk_output_heads of_q = {out, TK_F32, D, queries * D};
    const tk_output_heads of_k = {out + MOST_FLOATS / 3, TK_F32, D, keys * D};
    const tk_output_heads of_v = {out + MOST_FLOATS / 3 * 2, TK_F32, D, keys * D};
    const tk_attention_options causal = {.causal = 1};
    if (!backward)
        return tk_attention(ctx, 1, heads, kv_heads, queries, keys, D, D, 1, q, k, k, &causal,
                            of_q);
    return tk_attention_backward(ctx, 1, heads, kv_heads, queries, keys, D, D, 1, q, q, k, k,
                                 &causal, NULL, of_q, of_k, of_v);
}

static void check_attention(void) {
    CHECK_SPLIT(attend(6, 2, 1536, 1536, false));
    CHECK_SPLIT(attend(32, 8, 1, 16384, false));
    CHECK_SPLIT(attend(64, 64, 128, 128, true));
}

static void check_matrices(int64_t m, int64_t n) {
    const int failed_before = checks_failed();
    CHECK_SPLIT(tk_activation_2d(ctx, tk_activation_default(TK_TANH), m, n, 1, in, TK_F32, n, 0,
                                 out, TK_F32, n));
    CHECK_SPLIT(tk_elementwise_2d(ctx, TK_ADD, m, n, 1, in, TK_F32, n + 1, 1, in, TK_F16, n, 0, out,
                                  TK_F32, n));
    CHECK_SPLIT(tk_softmax(ctx, m, n, in, TK_F32, n, out, TK_F32, n));
    CHECK_SPLIT(
        tk_layer_norm(ctx, m, n, in, TK_F32, n, NULL, TK_F32, NULL, TK_F32, 1, out, TK_F32, n));
    CHECK_SPLIT(tk_transpose(ctx, m, n, in, TK_F32, n, out, TK_F32, m));
    CHECK_SPLIT(tk_broadcast_to(ctx, 4, in, 1, &n, out, 2, (int64_t[]){m, n}));
    CHECK_SPLIT(tk_broadcast_to(ctx, 4, in, 2, (int64_t[]){m, 1}, out, 2, (int64_t[]){m, n}));
    const void **parts = must_have(malloc(m * sizeof *parts));
    for (int64_t i = 0; i < m; i++) parts[i] = in;
    CHECK_SPLIT(tk_pack(ctx, 4, m, parts, 1, &n, 0, out));
    CHECK_SPLIT(tk_pack(ctx, 4, m, parts, 1, &n, 1, out));
    free(parts);
    check(checks_failed() == failed_before, "those had m = %d and n = %d", (int)m, (int)n);
}

enum { NODES = 20000, DEGREE = 8, EDGES = DEGREE * NODES, WIDTH = 16 };

static void check_convolution(tk_aggregation aggregation, int64_t count, int64_t width,
                              const float *pseudo) {
    static int32_t nodes[2 * EDGES];
    const int failed_before = checks_failed();
    source s = {0};
    for (int i = 0; i < 2 * EDGES; i++) nodes[i] = (int32_t)draw(&s, count);
    const tk_input zeros = {in, TK_F32}, none = {NULL, TK_F32};
    const tk_output result = {out, TK_F32};
    tk_spline_graph *graph = NULL;
    CHECK(tk_spline_graph_create(ctx, count, count, DEGREE * count, nodes, nodes + EDGES, TK_I32, 2,
                                 pseudo, TK_F32, (int64_t[]){5, 5}, (uint8_t[]){1, 1}, 1,
                                 aggregation, &graph) == TK_OK);
    CHECK_SPLIT(
        tk_spline_conv(ctx, graph, width, 0, width, zeros, none, zeros, none, none, NONE, result));
    const tk_spline_conv_grads of_x = {.x_source = result}, of_pseudo = {.pseudo = result},
                               of_weight = {.weight = result};
    CHECK_SPLIT(tk_spline_conv_backward(ctx, graph, width, 0, width, zeros, zeros, none, zeros,
                                        none, &of_x));
    CHECK_SPLIT(tk_spline_conv_backward(ctx, graph, width, 0, width, zeros, zeros, none, zeros,
                                        none, &of_pseudo));
    CHECK_SPLIT(tk_spline_conv_backward(ctx, graph, width, 0, width, zeros, zeros, none, zeros,
                                        none, &of_weight));
    tk_spline_graph_destroy(graph);
    check(checks_failed() == failed_before, "those had aggregation %d and width %d", aggregation,
          (int)width);
}

static void check_splines(void) {
    static float pseudo[2 * EDGES];
    const tk_input zeros = {in, TK_F32};
    source s = {0};
    for (int i = 0; i < 2 * EDGES; i++) pseudo[i] = (float)random_unit(&s);
    /* With fewer edges, checking them would be too little work for all the threads. */
    CHECK_SPLIT(tk_spline_basis(ctx, MOST_FLOATS / 8, 2, in, TK_F32, (int64_t[]){5, 5},
                                (uint8_t[]){1, 1}, 1, out, TK_F32, out + MOST_FLOATS / 2, TK_I32));
    CHECK_SPLIT(tk_spline_weighting(ctx, EDGES, 4, 25, WIDTH, WIDTH, zeros, zeros, zeros, in,
                                    TK_I32, (tk_output){out, TK_F32}));
    check_convolution(TK_AGGR_MEAN, NODES, WIDTH, pseudo);
    check_convolution(TK_AGGR_MAX, NODES, WIDTH, pseudo);
    check_convolution(TK_AGGR_MAX, 160, 512, pseudo); /* wide, and so by pairs */
}

void check_tasks(int scale) {
    guarded input = {0}, output = {0}; /* pages that are only read cost nothing */
    (void)scale;
    guarded_reserve(&input, MOST_FLOATS * sizeof(float));
    guarded_reserve(&output, MOST_FLOATS * sizeof(float));
    in = (float *)input.start;
    out = (float *)output.start;
    CHECK(tk_context_create_hosted(CORES, run_and_weigh, NULL, &ctx) == TK_OK);
    check_products();
    check_matrices(2500, 2501);
    check_matrices(3, 4000001);
    check_matrices(200001, 31);
    check_attention();
    check_splines();

    tk_context_destroy(ctx);
    guarded_free(&input);
    guarded_free(&output);
}
