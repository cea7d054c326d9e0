/* Attention and its gradients. Each array is one matrix here, whose heads are stacked or side by
 * side. */
#include "call.h"

enum { QUERIES, KEYS, D, DV, BATCH, HEADS, KV_HEADS, CAUSAL, WINDOW, MASK_KIND, LAYOUT };
enum { Q, K, V, MASK, OUT, SINKS, DQ, DK, DVALUES };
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

static void draw_inputs(call *c, int flags) {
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
    add_heads(c, Q, "q", flags, n[HEADS], n[QUERIES], n[D]);
    add_heads(c, K, "k", flags, n[KV_HEADS], n[KEYS], n[D]);
    add_heads(c, V, "v", 0, n[KV_HEADS], n[KEYS], n[DV]);
    if (draw_enum(c, MASK_KIND, 3, TK_ERR_ARGUMENT) != TK_MASK_NONE) draw_mask(c);
    if (one_in(c->source, 2)) add_floats(c, SINKS, "sinks", OPTIONAL_ARRAY, 1, n[HEADS]);
}

static void draw_attention(call *c) {
    const int64_t *n = c->integers;
    draw_inputs(c, SPECIALS);
    add_heads(c, OUT, "out", OUTPUT, n[HEADS], n[QUERIES], n[DV]);
}

static void draw_bfloat16(call *c) { c->is_narrow = true, draw_attention(c); }

static tk_compute compute_of(const call *c) {
    return c->is_narrow ? TK_COMPUTE_BFLOAT16 : TK_COMPUTE_FLOAT32;
}

static void draw_backward(call *c) {
    const int64_t *n = c->integers;
    draw_inputs(c, 0);
    add_heads(c, OUT, "grad_out", 0, n[HEADS], n[QUERIES], n[DV]);
    add_heads(c, DQ, "grad_q", OUTPUT, n[HEADS], n[QUERIES], n[D]);
    add_heads(c, DK, "grad_k", OUTPUT, n[KV_HEADS], n[KEYS], n[D]);
    add_heads(c, DVALUES, "grad_v", OUTPUT, n[KV_HEADS], n[KEYS], n[DV]);
}

/* Wraps, since a spoiled size or stride may be anything. */
static int64_t times(int64_t a, int64_t b) {
    return (int64_t)((uint64_t)a * (uint64_t)b & INT64_MAX);
}

static tk_input_heads heads_of(const call *c, int index, int64_t stride) {
    const int64_t *n = c->integers;
    const int like = index >= DQ ? index - DQ : index;
    const bool of_keys = like == K || like == V;
    const int64_t heads = n[of_keys ? KV_HEADS : HEADS], rows = n[of_keys ? KEYS : QUERIES];
    const int64_t matrix = times(rows, stride);
    const array *a = &c->arrays[index];
    if (has(c, SIDE_BY_SIDE))
        return (tk_input_heads){PACKED(*a), stride, n[like <= K ? D : DV], matrix};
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

/* Leaves the softmax's weights in `scores`, and the softcap's slopes after them. Returns the size
 * of the largest score's terms. */
static double weigh_row(call *c, int64_t batch, int64_t head, int64_t query, double *scores) {
    const int64_t *n = c->integers, key_head = head / (n[HEADS] / n[KV_HEADS]);
    array *a = c->arrays;
    const double *q = a[Q].values + row_at(c, Q, batch, head, query);
    const double sink = a[SINKS].name ? a[SINKS].values[head] : -INFINITY;
    double top = fmax(sink, -1e300), reach = a[SINKS].name ? fabs(sink) : 0;
    for (int64_t key = 0; key < n[KEYS]; key++) {
        const double *k = a[K].values + row_at(c, K, batch, key_head, key);
        double score = 0, size = 0, added = 0;
        for (int64_t i = 0; i < n[D]; i++)
            score += c->alpha * q[i] * k[i], size += fabs(c->alpha * q[i] * k[i]);
        if (c->parameter) score = c->parameter * tanh(score / c->parameter);
        scores[n[KEYS] + key] = c->parameter ? 1 - pow(score / c->parameter, 2) : 1;
        if (a[MASK].name) added = a[MASK].values[row_at(c, MASK, batch, head, query) + key];
        if (n[MASK_KIND] == TK_MASK_BOOL) added = added ? 0 : -INFINITY;
        const int64_t behind = query + n[KEYS] - n[QUERIES] - key;
        const bool hidden = (n[CAUSAL] && behind < 0) || (n[WINDOW] && behind >= n[WINDOW]);
        scores[key] = hidden || added == -INFINITY ? -INFINITY : score + added;
        top = fmax(top, scores[key]);
        if (isfinite(size) && isfinite(added)) reach = fmax(reach, size + fabs(added));
    }
    double total = exp(sink - top);
    for (int64_t key = 0; key < n[KEYS]; key++) total += scores[key] = exp(scores[key] - top);
    for (int64_t key = 0; total != 0 && key < n[KEYS]; key++) scores[key] /= total;
    return reach;
}

static void predict_row(call *c, int64_t batch, int64_t head, int64_t query, double *scores) {
    const int64_t *n = c->integers, key_head = head / (n[HEADS] / n[KV_HEADS]);
    const int64_t out = row_at(c, OUT, batch, head, query);
    const double reach = weigh_row(c, batch, head, query, scores);
    array *a = c->arrays;
    for (int64_t key = 0; key < n[KEYS]; key++) {
        const double *v = a[V].values + row_at(c, V, batch, key_head, key);
        for (int64_t i = 0; i < n[DV]; i++) {
            const double term = scores[key] * v[i];
            add_term(&a[OUT], out + i, term, fabs(term) * (1 + reach) + 1e-18 * fabs(v[i]));
        }
    }
}

/* The gradient of one key's weight. The size of its terms is added to `size`. */
static double weight_gradient(const call *c, int64_t dy, int64_t v, double *size) {
    double sum = 0;
    for (int64_t i = 0; i < c->integers[DV]; i++) {
        const double term = c->arrays[OUT].values[dy + i] * c->arrays[V].values[v + i];
        sum += term, *size += fabs(term);
    }
    return sum;
}

static void predict_row_gradients(call *c, int64_t batch, int64_t head, int64_t query,
                                  double *weights) {
    const int64_t *n = c->integers, key_head = head / (n[HEADS] / n[KV_HEADS]);
    const int64_t q = row_at(c, Q, batch, head, query), dy = row_at(c, OUT, batch, head, query);
    const double reach = 1 + weigh_row(c, batch, head, query, weights);
    array *a = c->arrays;
    double mean = 0, mean_size = 0;
    for (int64_t key = 0; key < n[KEYS]; key++) {
        double size = 0;
        mean += weights[key] * weight_gradient(c, dy, row_at(c, V, batch, key_head, key), &size);
        mean_size += (weights[key] + 1e-10) * size;
    }
    for (int64_t key = 0; key < n[KEYS]; key++) {
        const int64_t k = row_at(c, K, batch, key_head, key),
                      v = row_at(c, V, batch, key_head, key);
        const double bound = weights[key] * reach + 1e-10; /* tiny weights count as 0 */
        double size = mean_size;
        const double grad = c->alpha * weights[key] * weights[n[KEYS] + key] *
                            (weight_gradient(c, dy, v, &size) - mean);
        size *= fabs(c->alpha) * bound;
        for (int64_t i = 0; i < n[D]; i++) {
            add_term(&a[DQ], q + i, grad * a[K].values[k + i], size * fabs(a[K].values[k + i]));
            add_term(&a[DK], k + i, grad * a[Q].values[q + i], size * fabs(a[Q].values[q + i]));
        }
        for (int64_t i = 0; i < n[DV]; i++)
            add_term(&a[DVALUES], v + i, weights[key] * a[OUT].values[dy + i],
                     bound * fabs(a[OUT].values[dy + i]));
    }
}

static void predict_rows(call *c, void (*predict)(call *, int64_t, int64_t, int64_t, double *)) {
    const int64_t *n = c->integers;
    if (c->arrays[OUT].count == 0) return;
    double *scores = must_have(malloc((2 * n[KEYS] + 1) * sizeof *scores));
    for (int64_t batch = 0; batch < n[BATCH]; batch++)
        for (int64_t head = 0; head < n[HEADS]; head++)
            for (int64_t query = 0; query < n[QUERIES]; query++)
                predict(c, batch, head, query, scores);
    free(scores);
    for (int i = OUT; i <= DVALUES; i++)
        if (c->arrays[i].flags & OUTPUT)
            bound_rounded_sums(&c->arrays[i], epsilon_of(c, ~(1u << MASK | 1u << SINKS)), 64,
                               compute_of(c));
}

static void predict_attention(call *c) { predict_rows(c, predict_row); }
static void predict_backward(call *c) { predict_rows(c, predict_row_gradients); }

static tk_input_heads input(const call *c, int index) {
    return heads_of(c, index, c->arrays[index].stride);
}

static tk_output_heads output(const call *c, int index) {
    const tk_input_heads heads = input(c, index);
    return (tk_output_heads){PACKED(c->arrays[index]), heads.stride, heads.head_stride,
                             heads.batch_stride};
}

#define SIZES(n) n[BATCH], n[HEADS], n[KV_HEADS], n[QUERIES], n[KEYS], n[D], n[DV]

static tk_status run_attention(const call *c, tk_context *ctx) {
    const int64_t *n = c->integers;
    const tk_attention_options all = {(int)n[CAUSAL], n[WINDOW], c->parameter,
                                      (tk_mask_kind)n[MASK_KIND], mask_of(c)};
    const tk_attention_options *options =
        n[CAUSAL] || n[WINDOW] || c->parameter || n[MASK_KIND] ? &all : NULL;
    const tk_attention_extras extras = {PACKED(c->arrays[SINKS]), compute_of(c)};
    if (c->arrays[DQ].name)
        return tk_attention_backward(
            ctx, SIZES(n), c->alpha, input(c, OUT), input(c, Q), input(c, K), input(c, V), options,
            extras.sinks ? &extras : NULL, output(c, DQ), output(c, DK), output(c, DVALUES));
    if (c->arrays[SINKS].name || c->is_narrow)
        return tk_attention_with(ctx, SIZES(n), c->alpha, input(c, Q), input(c, K), input(c, V),
                                 options, &extras, output(c, OUT));
    return tk_attention(ctx, SIZES(n), c->alpha, input(c, Q), input(c, K), input(c, V), options,
                        output(c, OUT));
}

const operation ATTENTION = {"attention", draw_attention, predict_attention, run_attention};
const operation ATTENTION_BACKWARD = {"attention_backward", draw_backward, predict_backward,
                                      run_attention};
const operation ATTENTION_BFLOAT16 = {"attention_bfloat16", draw_bfloat16, predict_attention,
                                      run_attention};
