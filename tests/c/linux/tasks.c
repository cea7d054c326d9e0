/* Large calls must give 64 threads enough tasks, and even ones.
 *
 * The tasks run one at a time, and each is weighed by how much of the output it writes. They are
 * then dealt to 64 imaginary threads, each to the least busy. Nothing is timed. */
#include "suites.h"

enum { CORES = 64, SAMPLES = 1 << 15, MOST_FLOATS = 1 << 24 };

/* The busiest thread may have this much more than an equal share. */
static const double MOST_IMBALANCE = 1.4;

/* Inputs are zeros, so that any result differs from the ones that the output starts with. */
static float *in, *out;
static tk_context *ctx;
static const tk_activation NONE = {TK_IDENTITY, 0};

static struct {
    bool active;
    int64_t num_unwritten, busiest_sum;
    int32_t unwritten[SAMPLES];
    int widest_pass;
} watch;

__attribute__((no_sanitize("address", "undefined"))) static int64_t newly_written(void) {
    const int64_t before = watch.num_unwritten;
    int64_t kept = 0;
    for (int64_t i = 0; i < before; i++)
        if (out[watch.unwritten[i]] == 1) watch.unwritten[kept++] = watch.unwritten[i];
    watch.num_unwritten = kept;
    return before - kept;
}

void __real_tki_run_pass(tki_team *, int, int64_t, tki_task *, void *);
void __wrap_tki_run_pass(tki_team *team, int threads, int64_t num_tasks, tki_task *task,
                         void *job) {
    if (!watch.active) {
        __real_tki_run_pass(team, threads, num_tasks, task, job);
        return;
    }
    int64_t loads[CORES] = {0}, busiest = 0;
    watch.busiest_sum += newly_written(); /* by the caller alone, between passes */
    for (int64_t index = 0; index < num_tasks; index++) {
        int idlest = 0;
        for (int i = 1; i < threads; i++) idlest = loads[i] < loads[idlest] ? i : idlest;
        task(job, index, 0);
        loads[idlest] += newly_written();
        busiest = tki_max(busiest, loads[idlest]);
    }
    watch.busiest_sum += busiest;
    watch.widest_pass = (int)tki_max(watch.widest_pass, tki_min(threads, num_tasks));
}

/* One sample lies at a random place in each equal stretch of the output. */
static void start_watching(int64_t floats) {
    source s = {0};
    memset(&watch, 0, sizeof watch);
    for (int64_t i = 0; floats > 0 && i < SAMPLES; i++) {
        const int64_t at = (i * floats + draw(&s, floats)) / SAMPLES;
        out[watch.unwritten[watch.num_unwritten++] = (int32_t)at] = 1;
    }
    watch.active = true;
}

static void judge(const char *name, tk_status status) {
    const double imbalance = (double)(watch.busiest_sum + newly_written()) * CORES / SAMPLES;
    watch.active = false;
    check(status == TK_OK && watch.num_unwritten == 0 && watch.widest_pass == CORES &&
              imbalance <= MOST_IMBALANCE,
          "%s on %s: status %d, %d threads at most, and the busiest writes %.2f shares", name,
          tk_isa(), status, watch.widest_pass, imbalance);
}

/* `floats` is the size of `out`. With 0, the result is out of sight and only the tasks are counted.
 */
#define CHECK_SPLIT(floats, call) (start_watching(floats), judge(#call, call))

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
    CHECK_SPLIT(1001 * 999, gemm(TK_NO_TRANS, 1001, 999, 64));
    CHECK_SPLIT(50000 * 64, gemm(TK_TRANS, 50000, 64, 32));
    CHECK_SPLIT(8 * 8192, gemm(TK_NO_TRANS, 8, 8192, 512));
    CHECK_SPLIT(4096, gemm(TK_NO_TRANS, 1, 4096, 4096));
    CHECK_SPLIT(4096, gemm(TK_TRANS, 1, 4096, 4096));
    CHECK_SPLIT(4096, gemm(TK_NO_TRANS, 4096, 1, 4096));
    CHECK_SPLIT(0, tk_prepack(ctx, TK_NO_TRANS, 2048, 4096, in, TK_F32, 4096, TK_F32, &b));
    CHECK_SPLIT(4096, dense(b, 1));
    CHECK_SPLIT(16 * 4096, dense(b, 16));
    tk_prepacked_destroy(b);
}

static void check_matrices(int64_t m, int64_t n) {
    const int failed_before = checks_failed();
    CHECK_SPLIT(m * n, tk_activation_2d(ctx, tk_activation_default(TK_TANH), m, n, 1, in, TK_F32, n,
                                        0, out, TK_F32, n));
    CHECK_SPLIT(m * n, tk_elementwise_2d(ctx, TK_ADD, m, n, 1, in, TK_F32, n + 1, 1, in, TK_F16, n,
                                         0, out, TK_F32, n));
    CHECK_SPLIT(m * n, tk_softmax(ctx, m, n, in, TK_F32, n, out, TK_F32, n));
    CHECK_SPLIT(m * n, tk_layer_norm(ctx, m, n, in, TK_F32, n, NULL, TK_F32, NULL, TK_F32, 1, out,
                                     TK_F32, n));
    CHECK_SPLIT(m * n, tk_transpose(ctx, m, n, in, TK_F32, n, out, TK_F32, m));
    CHECK_SPLIT(m * n, tk_broadcast_to(ctx, 4, in, 1, &n, out, 2, (int64_t[]){m, n}));
    CHECK_SPLIT(m * n,
                tk_broadcast_to(ctx, 4, in, 2, (int64_t[]){m, 1}, out, 2, (int64_t[]){m, n}));
    const void **parts = must_have(malloc(m * sizeof *parts));
    for (int64_t i = 0; i < m; i++) parts[i] = in;
    CHECK_SPLIT(m * n, tk_pack(ctx, 4, m, parts, 1, &n, 0, out));
    CHECK_SPLIT(m * n, tk_pack(ctx, 4, m, parts, 1, &n, 1, out));
    free(parts);
    check(checks_failed() == failed_before, "those had m = %d and n = %d", (int)m, (int)n);
}

enum { NODES = 20000, EDGES = 8 * NODES, WIDTH = 16 };

static void check_convolution(tk_aggregation aggregation, const int32_t *nodes,
                              const float *pseudo) {
    const tk_input zeros = {in, TK_F32}, none = {NULL, TK_F32};
    const tk_output result = {out, TK_F32};
    tk_spline_graph *graph = NULL;
    CHECK(tk_spline_graph_create(ctx, NODES, NODES, EDGES, nodes, nodes + EDGES, TK_I32, 2, pseudo,
                                 TK_F32, (int64_t[]){5, 5}, (uint8_t[]){1, 1}, 1, aggregation,
                                 &graph) == TK_OK);
    CHECK_SPLIT(NODES * WIDTH, tk_spline_conv(ctx, graph, WIDTH, 0, WIDTH, zeros, none, zeros, none,
                                              none, NONE, result));
    const tk_spline_conv_grads of_x = {.x_source = result}, of_pseudo = {.pseudo = result},
                               of_weight = {.weight = result};
    CHECK_SPLIT(NODES * WIDTH, tk_spline_conv_backward(ctx, graph, WIDTH, 0, WIDTH, zeros, zeros,
                                                       none, zeros, none, &of_x));
    CHECK_SPLIT(EDGES * 2, tk_spline_conv_backward(ctx, graph, WIDTH, 0, WIDTH, zeros, zeros, none,
                                                   zeros, none, &of_pseudo));
    CHECK_SPLIT(0, tk_spline_conv_backward(ctx, graph, WIDTH, 0, WIDTH, zeros, zeros, none, zeros,
                                           none, &of_weight));
    tk_spline_graph_destroy(graph);
}

static void check_splines(void) {
    static int32_t nodes[2 * EDGES];
    static float pseudo[2 * EDGES];
    const tk_input zeros = {in, TK_F32};
    source s = {0};
    for (int i = 0; i < 2 * EDGES; i++)
        nodes[i] = (int32_t)draw(&s, NODES), pseudo[i] = (float)random_unit(&s);
    CHECK_SPLIT(EDGES * 16,
                tk_spline_basis(ctx, EDGES, 2, pseudo, TK_F32, (int64_t[]){5, 5}, (uint8_t[]){1, 1},
                                3, out, TK_F32, out + EDGES * 16, TK_I32));
    CHECK_SPLIT(EDGES * WIDTH, tk_spline_weighting(ctx, EDGES, 4, 25, WIDTH, WIDTH, zeros, zeros,
                                                   zeros, in, TK_I32, (tk_output){out, TK_F32}));
    check_convolution(TK_AGGR_MEAN, nodes, pseudo);
    check_convolution(TK_AGGR_MAX, nodes, pseudo);
}

void check_tasks(int scale) {
    guarded input = {0}, output = {0}; /* pages that are only read cost nothing */
    (void)scale;
    guarded_reserve(&input, MOST_FLOATS * sizeof(float));
    guarded_reserve(&output, MOST_FLOATS * sizeof(float));
    in = (float *)input.start;
    out = (float *)output.start;
    CHECK(tk_context_create(CORES, &ctx) == TK_OK);
    check_products();
    check_matrices(2500, 2501);
    check_matrices(3, 4000001);
    check_matrices(200001, 31);
    check_splines();
    tk_context_destroy(ctx);
    guarded_free(&input);
    guarded_free(&output);
}
