/* tk_attention. Each array is one matrix here, whose heads are stacked or side by side. */
#include "call.h"

enum { QUERIES, KEYS, D, DV, BATCH, HEADS, KV_HEADS, CAUSAL, WINDOW, MASK_KIND, LAYOUT };
enum { Q, K, V, MASK, OUT };
enum { SIDE_BY_SIDE = 1, ONE_MASK_ROW = 2 };

static bool has(const call *c, int layout) { return c->integers[LAYOUT] & layout; }

static void add_heads(call *c, int index, const char *name, int flags, int64_t heads, int64_t rows,
                      int64_t columns) {
    const int64_t across = has(c, SIDE_BY_SIDE) ? heads : 1;
    add_floats(c, index, name, flags | STRIDED, c->integers[BATCH] * heads / across * rows,
               across * columns);
}

static void draw_mask(call *c) {
    const int64_t *n = c->integers;
    const int64_t rows = n[BATCH] * (has(c, ONE_MASK_ROW) ? 1 : n[HEADS] * n[QUERIES]);
    const bool is_bool = n[MASK_KIND] == TK_MASK_BOOL;
    array *mask = add_array(c, MASK, "mask", 0, is_bool ? BYTE : draw_type(c), rows, n[KEYS]);
    const int64_t run = 1 + draw(c->source, 150);
    bool hides = false;
    for (int64_t i = 0; i < mask->count; i++) {
        if (i % run == 0) hides = random_bits(c->source) >> 30 == 0;
        if (hides) mask->values[i] = is_bool ? 0 : -INFINITY;
    }
}

static void draw_attention(call *c) {
    static const double scales[] = {0.125, 0.125, -0.25, 0};
    int64_t *n = c->integers;
    const bool is_full = c->shape == FULL;
    draw_sizes(c, QUERIES, 3, 12000, 200000);
    if (c->shape == LARGE && one_in(c->source, 2)) /* decoding */
        n[KEYS] = 300 + draw(c->source, 900), n[QUERIES] = 1, n[D] = 16 << draw(c->source, 4);
    n[DV] = n[D];
    if (c->shape != VACUOUS && one_in(c->source, 2)) n[DV] = 2 + draw(c->source, 40);
    n[BATCH] = is_full ? 2 : 1 + one_in(c->source, 4);
    n[KV_HEADS] = is_full ? 2 : 1 + one_in(c->source, 3);
    n[HEADS] = n[KV_HEADS] * (1 + draw(c->source, 3));
    for (int i = DV; i <= KV_HEADS; i++) refuse_integer(c, "size -1", &n[i], -1, TK_ERR_SHAPE);
    refuse_integer(c, "heads that do not group", &n[HEADS], 3, TK_ERR_SHAPE);
    refuse_integer(c, "no key head", &n[KV_HEADS], 0, TK_ERR_SHAPE);
    n[CAUSAL] = draw(c->source, 2);
    n[WINDOW] = n[CAUSAL] && one_in(c->source, 2) ? 1 + draw(c->source, 200) : 0;
    refuse_integer(c, "a bad window", &n[WINDOW], n[CAUSAL] ? -1 : 1, TK_ERR_ARGUMENT);
    /* Side by side, a stride could be too short for the matrix and still suit one head. */
    n[LAYOUT] = draw(c->source, 4) & (is_full ? ONE_MASK_ROW : ~0);
    c->alpha = DRAW_FROM(c->source, scales);
    c->parameter = one_in(c->source, 4) ? 2.5 : 0;
    refuse_real(c, "a NaN scale", &c->alpha, NAN);
    refuse_real(c, "a scale beyond float32", &c->alpha, 1e300);
    refuse_real(c, "a negative softcap", &c->parameter, -1);
    refuse_real(c, "an infinite softcap", &c->parameter, INFINITY);
    add_heads(c, Q, "q", SPECIALS, n[HEADS], n[QUERIES], n[D]);
    add_heads(c, K, "k", SPECIALS, n[KV_HEADS], n[KEYS], n[D]);
    add_heads(c, V, "v", 0, n[KV_HEADS], n[KEYS], n[DV]);
    add_heads(c, OUT, "out", OUTPUT, n[HEADS], n[QUERIES], n[DV]);
    if (draw_enum(c, MASK_KIND, 3, TK_ERR_ARGUMENT) != TK_MASK_NONE) draw_mask(c);
}

/* Wraps, since a spoiled size or stride may be anything. */
static int64_t times(int64_t a, int64_t b) {
    return (int64_t)((uint64_t)a * (uint64_t)b & INT64_MAX);
}

static tk_input_heads heads_of(const call *c, int index, int64_t stride) {
    const int64_t *n = c->integers;
    const bool of_keys = index == K || index == V;
    const int64_t heads = n[of_keys ? KV_HEADS : HEADS], rows = n[of_keys ? KEYS : QUERIES];
    const int64_t matrix = times(rows, stride);
    const array *a = &c->arrays[index];
    if (has(c, SIDE_BY_SIDE))
        return (tk_input_heads){PACKED(*a), stride, n[index <= K ? D : DV], matrix};
    return (tk_input_heads){PACKED(*a), stride, matrix, times(heads, matrix)};
}

static tk_input_heads mask_of(const call *c) {
    const int64_t *n = c->integers, matrix = times(n[QUERIES], n[KEYS]);
    if (has(c, ONE_MASK_ROW)) return (tk_input_heads){PACKED(c->arrays[MASK]), 0, 0, n[KEYS]};
    return (tk_input_heads){PACKED(c->arrays[MASK]), n[KEYS], matrix, times(n[HEADS], matrix)};
}

/* Where a row starts among an array's packed values. */
static int64_t row_at(const call *c, int index, int64_t batch, int64_t head, int64_t row) {
    const tk_input_heads a =
        index == MASK ? mask_of(c) : heads_of(c, index, c->arrays[index].columns);
    return batch * a.batch_stride + head * a.head_stride + row * a.stride;
}

static void predict_row(call *c, int64_t batch, int64_t head, int64_t query, double *scores) {
    const int64_t *n = c->integers, key_head = head / (n[HEADS] / n[KV_HEADS]);
    array *a = c->arrays;
    const double *q = a[Q].values + row_at(c, Q, batch, head, query);
    double top = -1e300, total = 0, reach = 0;
    for (int64_t key = 0; key < n[KEYS]; key++) {
        const double *k = a[K].values + row_at(c, K, batch, key_head, key);
        double score = 0, size = 0, added = 0;
        for (int64_t i = 0; i < n[D]; i++)
            score += c->alpha * q[i] * k[i], size += fabs(c->alpha * q[i] * k[i]);
        if (c->parameter) score = c->parameter * tanh(score / c->parameter);
        if (a[MASK].name) added = a[MASK].values[row_at(c, MASK, batch, head, query) + key];
        if (n[MASK_KIND] == TK_MASK_BOOL) added = added ? 0 : -INFINITY;
        const int64_t behind = query + n[KEYS] - n[QUERIES] - key;
        const bool hidden = (n[CAUSAL] && behind < 0) || (n[WINDOW] && behind >= n[WINDOW]);
        scores[key] = hidden || added == -INFINITY ? -INFINITY : score + added;
        top = fmax(top, scores[key]);
        if (isfinite(size) && isfinite(added)) reach = fmax(reach, size + fabs(added));
    }
    for (int64_t key = 0; key < n[KEYS]; key++) total += scores[key] = exp(scores[key] - top);
    const int64_t out = row_at(c, OUT, batch, head, query);
    for (int64_t key = 0; total != 0 && key < n[KEYS]; key++) {
        const double *v = a[V].values + row_at(c, V, batch, key_head, key);
        for (int64_t i = 0; i < n[DV]; i++) {
            const double term = scores[key] / total * v[i];
            add_term(&a[OUT], out + i, term, fabs(term) * (1 + reach));
        }
    }
}

static void predict_attention(call *c) {
    const int64_t *n = c->integers;
    if (c->arrays[OUT].count == 0) return;
    double *scores = must_have(malloc((n[KEYS] + 1) * sizeof *scores));
    for (int64_t batch = 0; batch < n[BATCH]; batch++)
        for (int64_t head = 0; head < n[HEADS]; head++)
            for (int64_t query = 0; query < n[QUERIES]; query++)
                predict_row(c, batch, head, query, scores);
    free(scores);
    bound_sums(&c->arrays[OUT], epsilon_of(c, ~(1u << MASK)), 64);
}

static tk_status run_attention(const call *c, tk_context *ctx) {
    const int64_t *n = c->integers;
    const array *a = c->arrays;
    const tk_attention_options options = {(int)n[CAUSAL], n[WINDOW], c->parameter,
                                          (tk_mask_kind)n[MASK_KIND], mask_of(c)};
    const bool has_options = n[CAUSAL] || n[WINDOW] || c->parameter || n[MASK_KIND];
    const tk_input_heads out = heads_of(c, OUT, a[OUT].stride);
    return tk_attention(
        ctx, n[BATCH], n[HEADS], n[KV_HEADS], n[QUERIES], n[KEYS], n[D], n[DV], c->alpha,
        heads_of(c, Q, a[Q].stride), heads_of(c, K, a[K].stride), heads_of(c, V, a[V].stride),
        has_options ? &options : NULL,
        (tk_output_heads){PACKED(a[OUT]), out.stride, out.head_stride, out.batch_stride});
}

const operation ATTENTION = {"attention", draw_attention, predict_attention, run_attention};
