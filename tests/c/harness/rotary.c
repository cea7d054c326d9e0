/* Rotary position embedding. */
#include "call.h"

enum { M, HEADS, D, R, INTERLEAVED };
enum { OUT, X, COS, SIN };

static void draw_rotary(call *c) {
    int64_t *sizes = c->integers;
    draw_sizes(c, M, 3, 12000, 400000);
    const int64_t most = sizes[D] / 2, n = sizes[HEADS] * sizes[D];
    sizes[R] = c->shape == FULL || !one_in(c->source, 3)
                   ? most
                   : draw(c->source, (most < 9999 ? most : 9999) + 1);
    refuse_integer(c, "r -1", &sizes[R], -1, TK_ERR_SHAPE);
    refuse_integer(c, "more pairs than values", &sizes[R], most + 1, TK_ERR_SHAPE);
    draw_enum(c, INTERLEAVED, 2, TK_ERR_ARGUMENT);
    array *out = add_floats(c, OUT, "out", OUTPUT | STRIDED | IN_PLACE, sizes[M], n);
    array *x = add_floats(c, X, "x", STRIDED | SPECIALS, sizes[M], n);
    add_floats(c, COS, "cosines", 0, sizes[M], sizes[R]);
    add_floats(c, SIN, "sines", 0, sizes[M], sizes[R]);
    if (c->shape != FULL && one_in(c->source, 4)) share_memory(x, out);
}

static void predict_rotary(call *c) {
    const int64_t d = c->integers[D], r = c->integers[R];
    const double *x = c->arrays[X].values;
    array *out = &c->arrays[OUT];
    for (int64_t start = 0; start < out->count; start += d) {
        for (int64_t i = 0; i < r; i++) {
            const int64_t angle = start / out->columns * r + i;
            const double cosine = c->arrays[COS].values[angle], sine = c->arrays[SIN].values[angle];
            const int64_t a = start + (c->integers[INTERLEAVED] ? 2 * i : i);
            const int64_t b = a + (c->integers[INTERLEAVED] ? 1 : r);
            add_product(out, a, x[a] * cosine), add_product(out, a, -x[b] * sine);
            add_product(out, b, x[a] * sine), add_product(out, b, x[b] * cosine);
        }
        for (int64_t i = start + 2 * r; i < start + d; i++) add_term(out, i, x[i], 0);
    }
    bound_sums(out, epsilon_of(c, 1 << OUT | 1 << X), 0);
}

static tk_status run_rotary(const call *c, tk_context *ctx) {
    const int64_t *sizes = c->integers;
    const array *a = c->arrays;
    return tk_rotary(ctx, sizes[M], sizes[HEADS], sizes[D], sizes[R], (int)sizes[INTERLEAVED],
                     MATRIX(a[X]), PACKED(a[COS]), PACKED(a[SIN]), MATRIX(a[OUT]));
}

const operation ROTARY = {"rotary", draw_rotary, predict_rotary, run_rotary};
