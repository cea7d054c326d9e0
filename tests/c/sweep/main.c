/* Measures each activation and its slope on every float32, on every instruction set.
 *
 *     ./sweep [STEP]
 *
 * It takes every STEP-th block of 1024 neighbouring floats, and all of them unless STEP is given.
 * Across one block the float64 formula is a cubic to far below a float32 ULP, so a cubic screens
 * it. Only a block that may hold a new worst error is judged value by value. */
#include <float.h>
#include <math.h>
#include <ops/ops.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../harness/check.h"
#include "../harness/formulas.h"

enum { BLOCK = 1024, NUM_BLOCKS = 1 << 22, BATCH = 64, MOST_ISAS = 5 };

/* What the screen may miss, in the units of the bound. */
static const double RESOLUTION = 0.002;

typedef struct {
    tk_activation activation;
    bool slope;
    double bound, uncounted; /* in ULP for values and eps for slopes; and an absolute error */
    double lowest, highest;
} function;

typedef struct {
    double error;
    float input;
} worst_case;

static function function_of(tk_activation_kind kind, bool slope) {
    const bool gelu = !slope && (kind == TK_GELU || kind == TK_GELU_TANH);
    function f = {tk_activation_default(kind),    slope,     gelu ? 8 : 4,
                  gelu ? FLT_EPSILON / 8 : 1e-30, -INFINITY, INFINITY};
    if (!slope && kind <= TK_SOFTPLUS) { /* these never fall, so their limits are their range */
        f.lowest = activation_value(f.activation, -INFINITY);
        f.highest = activation_value(f.activation, INFINITY);
    }
    return f;
}

static double formula(const function *f, double x) {
    return (f->slope ? activation_slope : activation_value)(f->activation, x);
}

static double unit_at(bool slope, double truth) {
    uint64_t bits;
    memcpy(&bits, &truth, sizeof bits);
    bits = slope ? 0x3ffull << 52 : bits & 0x7ffull << 52;
    memcpy(&truth, &bits, sizeof bits);
    return truth * FLT_EPSILON;
}

static void judge(const function *f, const float *x, const float *found, worst_case *worst) {
    for (int i = 0; i < BLOCK; i++) {
        const double truth = formula(f, x[i]), miss = fabs(found[i] - truth);
        if (found[i] == truth || (isnan(truth) && isnan(found[i]))) continue;
        double error = miss <= f->uncounted ? 0 : miss / unit_at(f->slope, truth);
        if (isnan(error) || found[i] < f->lowest || found[i] > f->highest) error = INFINITY;
        if (error > worst->error) *worst = (worst_case){error, x[i]};
    }
}

/* Fills in the cubic through four inner points. False if it misses the formula at either end. */
static bool interpolate(const function *f, const float *x, double *truth) {
    double d[4];
    for (int i = 0; i < 4; i++) d[i] = formula(f, x[1 + 340 * i]);
    for (int order = 1; order < 4; order++)
        for (int i = 3; i >= order; i--) d[i] = (d[i] - d[i - 1]) / (340 * order);
    for (int i = 0; i < BLOCK; i++)
        truth[i] = d[0] + (i - 1) * (d[1] + (i - 341) * (d[2] + (i - 681) * d[3]));
    for (int i = 0; i < BLOCK; i += BLOCK - 1)
        if (!(fabs(truth[i] - formula(f, x[i])) <= 1e-4 * unit_at(f->slope, truth[i]) + 1e-35))
            return false;
    return true;
}

static bool may_be_worse(function f, const double *truth, const float *found, double error) {
    int64_t suspects = 0;
    for (int i = 0; i < BLOCK; i++) {
        const double y = found[i], miss = fabs(y - truth[i]);
        const bool close = (miss <= f.uncounted) | (miss <= error * unit_at(f.slope, truth[i]));
        suspects += !close | (y < f.lowest) | (y > f.highest);
    }
    return suspects > 0;
}

static void evaluate(const function *f, const char *isa, const float *x, float *y) {
    enum { COUNT = BATCH * BLOCK };
    static float ones[COUNT];
    for (int i = 0; ones[COUNT - 1] == 0; i++) ones[i] = 1;
    tk_private_select_isa(isa);
    tk_status status =
        f->slope ? tk_deactivation_2d(NULL, f->activation, 1, COUNT, 1, NULL, TK_F32, 0, ones,
                                      TK_F32, COUNT, x, TK_F32, COUNT, 0, y, TK_F32, COUNT)
                 : tk_activation_2d(NULL, f->activation, 1, COUNT, 1, x, TK_F32, COUNT, 0, y,
                                    TK_F32, COUNT);
    if (status != TK_OK) check(false, "%s", tk_status_string(status));
}

static void sweep(const function *f, const char *const *isas, int num_isas, int64_t step) {
    static float x[BATCH][BLOCK], found[MOST_ISAS][BATCH][BLOCK];
    double truth[BLOCK];
    worst_case worst[MOST_ISAS] = {{0}};
    for (int64_t first = 0; first < NUM_BLOCKS; first += BATCH * step) {
        for (int block = 0; block < BATCH; block++)
            for (uint32_t i = 0, start = (uint32_t)((first + block * step) * BLOCK); i < BLOCK; i++)
                memcpy(&x[block][i], &(uint32_t){start + i}, sizeof(float));
        for (int isa = 0; isa < num_isas; isa++) evaluate(f, isas[isa], *x, *found[isa]);
        for (int block = 0; block < BATCH; block++) {
            const bool smooth = interpolate(f, x[block], truth);
            for (int isa = 0; isa < num_isas; isa++)
                if (!smooth ||
                    may_be_worse(*f, truth, found[isa][block], worst[isa].error + RESOLUTION))
                    judge(f, x[block], found[isa][block], &worst[isa]);
        }
    }
    const char *name = tk_private_activation_name(f->activation.kind);
    printf("%-10s %s", name, f->slope ? "slope (eps)" : "value (ULP)");
    for (int isa = 0; isa < num_isas; isa++)
        printf("   %s %.2f at %-15.9g", isas[isa], worst[isa].error, worst[isa].input);
    puts("");
    fflush(stdout);
    for (int isa = 0; isa < num_isas; isa++)
        check(worst[isa].error + RESOLUTION <= f->bound, "%s on %s is past %g", name, isas[isa],
              f->bound);
}

int main(int argc, char **argv) {
    const int step = argc > 1 ? atoi(argv[1]) : 1;
    if (step < 1 || argc > 2) return puts("usage: sweep [STEP]"), 2;
    const char *isas[MOST_ISAS];
    int num_isas = 0;
    while (num_isas < MOST_ISAS && (isas[num_isas] = tk_private_available_isa(num_isas)))
        num_isas++;
    tk_set_num_threads(1);
    for (int slope = 0; slope < 2; slope++)
        for (int kind = 0; kind < NUM_ACTIVATIONS; kind++) {
            const function f = function_of((tk_activation_kind)kind, slope);
            sweep(&f, isas, num_isas, step);
        }
    return finish_checks();
}
