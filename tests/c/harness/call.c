/* Puts a drawn call's arrays against guard pages, makes the call, and judges what it did. */
#include <stdio.h>

#include "call.h"

/* Fills the gaps between rows, and a margin on the side that has no guard. It reads as NaN. */
enum { FILLER = 0xff, MARGIN = 256 };

const operation *const OPERATIONS[NUM_OPERATIONS] = {
    &GEMM,
    &GEMM_BATCHED,
    &GEMM_PREPACKED,
    &QUANTIZE,
    &DEQUANTIZE,
    &GEMM_BLOCKS,
    &GEMM_QUANTIZED,
    &ACTIVATION,
    &DEACTIVATION,
    &ELEMENTWISE,
    &SOFTMAX,
    &LAYER_NORM,
    &ATTENTION,
    &TRANSPOSE,
    &BROADCAST_TO,
    &PACK,
    &UNPACK,
    &SPLINE_BASIS,
    &SPLINE_BASIS_BACKWARD,
    &SPLINE_WEIGHTING,
    &SPLINE_WEIGHTING_BACKWARD,
    &SPLINE_CONV,
    &SPLINE_CONV_BACKWARD,
    &GATED_ACTIVATION,
    &RMS_NORM,
    &ROTARY,
    &TOP_K,
    &GATED_BACKWARD,
    &SOFTMAX_BACKWARD,
    &RMS_NORM_BACKWARD,
    &LAYER_NORM_BACKWARD,
    &CROSS_ENTROPY,
    &ATTENTION_BACKWARD,
    &GEMM_EXPERTS,
    &GEMM_TRANSPOSED,
    &TAKE,
    &GEMM_WITH,
    &GEMM_PREPACKED_WITH,
    &GEMM_BLOCKS_BFLOAT16,
    &ATTENTION_BFLOAT16,
};

static int64_t offset_of(const array *a, int64_t row, int64_t column) {
    return (row * a->stride + column) * size_of(a->element);
}

static void make_image(array *a) {
    a->bytes = a->count ? offset_of(a, a->rows - 1, a->columns) : 0;
    a->image = memset(must_have(malloc(a->bytes + 1)), FILLER, a->bytes);
    for (int64_t row = 0, i = 0; i < a->count; row++)
        for (int64_t column = 0; column < a->columns; column++)
            encode(a->element, a->values[i++], a->image + offset_of(a, row, column));
}

call *draw_call(const operation *op, source *s, call_shape shape) {
    static const int usual_types[] = {F32, F32, F32, F64, F16, BF16, -1, -1, -1};
    call *c = must_have(calloc(1, sizeof *c));
    c->operation = op;
    c->source = s;
    c->seed = s->state;
    c->shape = shape;
    c->specials = one_in(s, 4);
    c->usual_type = DRAW_FROM(s, usual_types);
    op->draw(c);
    if (c->too_large) {
        free_call(c);
        return NULL;
    }
    bool has_results = false;
    for (int i = 0; i < MAX_ARRAYS; i++)
        has_results |= c->arrays[i].flags & OUTPUT && c->arrays[i].count > 0;
    if (has_results) op->predict(c);
    for (int i = 0; i < MAX_ARRAYS; i++) make_image(&c->arrays[i]);
    return c;
}

void free_call(call *c) {
    for (int i = 0; i < MAX_ARRAYS; i++) free(c->arrays[i].values), free(c->arrays[i].image);
    free(c);
}

void free_workspace(workspace *w) {
    for (int i = 0; i < MAX_ARRAYS; i++) guarded_free(&w->regions[i]);
}

static unsigned char *margin_of(const array *a, const guarded *region) {
    return a->data == region->start ? region->start + a->bytes : (unsigned char *)a->data - MARGIN;
}

void place_arrays(call *c, workspace *w, unsigned at_end) {
    for (int i = 0; i < MAX_ARRAYS; i++) {
        array *a = &c->arrays[i];
        guarded *region = &w->regions[i];
        if (!a->name || a->same_as || (a->count == 0 && a->null_if_empty)) continue;
        guarded_reserve(region, a->bytes + MARGIN);
        a->data = region->start + (at_end >> i & 1 ? region->bytes - a->bytes : 0);
        memcpy(a->data, a->image, a->bytes);
        memset(margin_of(a, region), FILLER, MARGIN);
    }
    for (array *a = c->arrays; a < c->arrays + MAX_ARRAYS; a++)
        if (a->same_as) a->data = a->same_as->data;
}

bool check_call(const call *c, bool passed, const char *what) {
    if (passed) return check(true, "");
    static const char *const types[] = {"f32", "f64", "f16", "bf16", "i32", "i64", "bytes"};
    char text[MAX_INTEGERS * 24 + MAX_ARRAYS * 128], *at = text;
    for (int i = 0; i < MAX_INTEGERS; i++) at += sprintf(at, " %.0f", (double)c->integers[i]);
    for (const array *a = c->arrays; a < c->arrays + MAX_ARRAYS; a++)
        if (a->name)
            at += sprintf(at, "; %s %.0fx%.0f/%.0f %s%s", a->name, (double)a->rows,
                          (double)a->columns, (double)a->stride, types[a->element],
                          a->same_as ? " (shared)" : "");
    return check(false,
                 "%s on %s: %s\n    seed %08x%08x, shape %d, activation %d (%g), alpha %g %g, "
                 "beta %g, integers%s",
                 c->operation->name, tk_isa(), what, (unsigned)(c->seed >> 32), (unsigned)c->seed,
                 c->shape, (int)c->kind, c->parameter, c->alpha, c->second_alpha, c->beta, text);
}

static bool is_filler(const unsigned char *bytes, int64_t count) {
    return count == 0 || (bytes[0] == FILLER && memcmp(bytes, bytes + 1, count - 1) == 0);
}

/* Whether all is as it was, apart from an output's elements if those may be written. */
static bool is_intact(const call *c, const workspace *w, bool outputs_written) {
    for (int i = 0; i < MAX_ARRAYS; i++) {
        const array *a = &c->arrays[i];
        if (!a->data || a->same_as) continue;
        if (!is_filler(margin_of(a, &w->regions[i]), MARGIN)) return false;
        if (!(outputs_written && a->flags & OUTPUT) && memcmp(a->data, a->image, a->bytes) != 0)
            return false;
        for (int64_t row = 1; a->count && a->stride > a->columns && row < a->rows; row++) {
            int64_t gap = offset_of(a, row - 1, a->columns);
            if (!is_filler((unsigned char *)a->data + gap, offset_of(a, row, 0) - gap))
                return false;
        }
    }
    return true;
}

bool check_untouched(const call *c, const workspace *w, const char *what) {
    char text[200];
    snprintf(text, sizeof text, "wrote something after %s", what);
    return check_call(c, is_intact(c, w, false), text);
}

/* A result is right if something within the tolerance rounds to it, so a tolerance of 0 demands
 * correct rounding. */
static bool is_right(element type, double found, double expected, double tolerance) {
    if (found == expected || isnan(expected)) return !isnan(found) == !isnan(expected);
    return isfinite(expected) && found >= round_to(type, expected - tolerance) &&
           found <= round_to(type, expected + tolerance);
}

static bool check_output(const call *c, const array *a) {
    for (int64_t row = 0, i = 0; i < a->count; row++)
        for (int64_t column = 0; column < a->columns; column++, i++) {
            double found = decode(a->element, (char *)a->data + offset_of(a, row, column));
            if (is_right(a->element, found, a->expected[i], a->tolerance[i])) continue;
            char text[200];
            snprintf(text, sizeof text, "%s[%d, %d] is %.17g, not %.17g within %.3g", a->name,
                     (int)row, (int)column, found, a->expected[i], a->tolerance[i]);
            return check_call(c, false, text);
        }
    return true;
}

bool check_results(const call *c, const workspace *w) {
    for (const array *a = c->arrays; a < c->arrays + MAX_ARRAYS; a++)
        if (a->flags & OUTPUT && !a->same_as && !check_output(c, a)) return false;
    return check_call(c, is_intact(c, w, true), "wrote outside its outputs");
}

/* Which NaN comes out of two is the compiler's choice, so all NaNs count as the same. */
static bool has_bits(const array *a, const unsigned char *bits) {
    const unsigned char *found = a->data;
    const int size = size_of(a->element);
    if (memcmp(found, bits, a->bytes) == 0) return true;
    for (int64_t at = 0; at < a->bytes; at += size)
        if (memcmp(found + at, bits + at, size) != 0 &&
            !(isnan(decode(a->element, found + at)) && isnan(decode(a->element, bits + at))))
            return false;
    return true;
}

void check_on_contexts(call *c, workspace *w, tk_context *const *contexts, int count) {
    unsigned char *first[MAX_ARRAYS] = {0};
    for (int turn = 0; turn < count; turn++) {
        place_arrays(c, w, turn == 0 ? ~0u : turn == 1 ? 0 : (unsigned)(c->seed >> 32));
        c->splits_rows = turn == 2;
        tk_status status = c->operation->run(c, contexts[turn]);
        if (!check_call(c, status == TK_OK, tk_status_string(status))) break;
        if (turn == 0 && !check_results(c, w)) break;
        bool same = true;
        for (int i = 0; i < MAX_ARRAYS; i++) {
            const array *a = &c->arrays[i];
            if (!(a->flags & OUTPUT) || a->count == 0) continue;
            if (turn == 0) first[i] = memcpy(must_have(malloc(a->bytes)), a->data, a->bytes);
            same &= has_bits(a, first[i]);
        }
        if (turn == 0) continue;
        check_call(c, same, "the bits changed with the threads, the addresses or the other rows");
        check_call(c, is_intact(c, w, true), "wrote outside its outputs");
    }
    c->splits_rows = false;
    for (int i = 0; i < MAX_ARRAYS; i++) free(first[i]);
}
