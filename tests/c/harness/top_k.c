/* The best k of each row, against a sort. */
#include "call.h"

enum { M, N, K, LARGEST };
enum { VALUES, PLACES, X };

static void draw_top_k(call *c) {
    static const int64_t reaches[] = {1, 4, 20, 300, 5000};
    int64_t *sizes = c->integers;
    draw_sizes(c, M, 2, 12000, 400000);
    const int64_t reach = DRAW_FROM(c->source, reaches),
                  k = draw(c->source, reach + 1) + (c->shape != SMALL);
    sizes[K] = k < sizes[N] ? k : sizes[N];
    refuse_integer(c, "k -1", &sizes[K], -1, TK_ERR_ARGUMENT);
    refuse_integer(c, "k past n", &sizes[K], sizes[N] + 1, TK_ERR_ARGUMENT);
    draw_enum(c, LARGEST, 2, TK_ERR_ARGUMENT);
    array *x = add_floats(c, X, "x", STRIDED | SPECIALS, sizes[M], sizes[N]);
    add_array(c, VALUES, "values", OUTPUT | FIXED_TYPE, x->element, sizes[M], sizes[K]);
    add_array(c, PLACES, "indices", OUTPUT | FIXED_TYPE, I64, sizes[M], sizes[K]);
    /* Many ties, and rows that keep rising or falling. */
    const double slope = (double)(draw(c->source, 3) - 1) / 16;
    if (!one_in(c->source, 2)) return;
    for (int64_t i = 0; i < x->count; i++)
        x->values[i] = round_to(x->element, floor(x->values[i] + slope * (double)(i % x->columns)));
}

typedef struct {
    double value;
    int64_t index, direction;
} entry;

static int better_first(const void *first, const void *second) {
    const entry *a = first, *b = second;
    int order = !!isnan(b->value) - !!isnan(a->value);
    if (!order) order = (b->value > a->value) - (b->value < a->value);
    return order ? order * (int)a->direction : (a->index > b->index) - (a->index < b->index);
}

static void predict_top_k(call *c) {
    const int64_t n = c->integers[N], k = c->integers[K];
    entry *entries = must_have(malloc(n * sizeof *entries));
    for (int64_t row = 0; row < c->integers[M]; row++) {
        for (int64_t i = 0; i < n; i++)
            entries[i] =
                (entry){c->arrays[X].values[row * n + i], i, c->integers[LARGEST] ? 1 : -1};
        qsort(entries, n, sizeof *entries, better_first);
        for (int64_t i = 0; i < k; i++) {
            c->arrays[VALUES].expected[row * k + i] = entries[i].value;
            c->arrays[PLACES].expected[row * k + i] = (double)entries[i].index;
        }
    }
    free(entries);
}

static tk_status run_top_k(const call *c, tk_context *ctx) {
    const int64_t *sizes = c->integers;
    return tk_top_k(ctx, sizes[M], sizes[N], sizes[K], (int)sizes[LARGEST], MATRIX(c->arrays[X]),
                    c->arrays[VALUES].data, c->arrays[PLACES].data);
}

const operation TOP_K = {"top_k", draw_top_k, predict_top_k, run_top_k};
