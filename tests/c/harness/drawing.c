/* The parts that operations are drawn and predicted from. */
#include <float.h>

#include "call.h"

void refuse_integer(call *c, const char *name, int64_t *argument, int64_t value, tk_status status) {
    if (c->num_mistakes == MAX_MISTAKES) abort();
    c->mistakes[c->num_mistakes++] = (mistake){name, argument, value, status};
}

void refuse_real(call *c, const char *name, double *argument, double value) {
    int64_t bits;
    memcpy(&bits, &value, sizeof bits);
    refuse_integer(c, name, (void *)argument, bits, TK_ERR_ARGUMENT);
}

void refuse_elements(array *a, tk_status status, int count, const double *values) {
    memcpy(a->bad_values, values, count * sizeof *values);
    a->num_bad_values = count;
    a->bad_value_status = status;
}

static int64_t draw_size(source *s, int64_t least, int64_t most) {
    static const int edges[] = {2,  4,   6,   8,   12,  16,  24,   32,   48,   64,
                                96, 128, 192, 256, 384, 512, 1024, 2048, 4096, 8192};
    int reachable = 1;
    while (reachable < COUNT_OF(edges) && edges[reachable] < most) reachable++;
    int64_t size;
    switch (draw(s, 8)) {
    case 0: size = draw(s, 3); break;
    case 1: size = 1 + draw(s, 9); break;
    case 2: size = 1 + draw(s, 70); break;
    case 3: size = 1 + draw(s, most < 1 ? 1 : most); break;
    default: size = edges[draw(s, reachable)] - 1; size += draw(s, 3);
    }
    if (size > most) size = most;
    return size < least ? least : size;
}

void draw_sizes(call *c, int first, int count, int64_t small_budget, int64_t large_budget) {
    const int64_t least = c->shape == FULL ? 2 : c->shape == LARGE, start = draw(c->source, count);
    int64_t budget = c->shape == LARGE ? large_budget : c->shape == FULL ? 64 : small_budget;
    for (int turn = 0; turn < count; turn++) {
        int64_t *size = &c->integers[first + (start + turn) % count];
        /* Mostly, the first sizes leave room for the others. */
        int64_t share = (int64_t)(3 * pow((double)budget, 1.0 / (count - turn)));
        *size =
            draw_size(c->source, least, share > budget || one_in(c->source, 4) ? budget : share);
        if (c->shape == LARGE && turn == count - 1)
            *size = budget - draw(c->source, budget / 2 + 1);
        if (*size > 1) budget /= *size;
        if (c->shape == VACUOUS) *size = turn ? 0 : ((int64_t)1 << (31 + draw(c->source, 12))) + 1;
        refuse_integer(c, "size -1", size, -1, TK_ERR_SHAPE);
        refuse_integer(c, "the lowest size", size, INT64_MIN, TK_ERR_SHAPE);
        refuse_integer(c, "the highest size", size, INT64_MAX, TK_OK);
        refuse_integer(c, "a size whose bytes wrap to 0", size, (int64_t)1 << 62, TK_OK);
    }
}

static void refuse_unknown(call *c, int64_t *argument, int count, tk_status status) {
    refuse_integer(c, "an enum value past the last", argument, count, status);
    refuse_integer(c, "a negative enum value", argument, -1, status);
}

int64_t draw_enum(call *c, int index, int count, tk_status status) {
    refuse_unknown(c, &c->integers[index], count, status);
    return c->integers[index] = draw(c->source, count);
}

void draw_activation(call *c) {
    static const double parameters[] = {0.25, 1, 0, 1.5, -0.5};
    c->kind = one_in(c->source, 4) ? TK_IDENTITY : draw(c->source, NUM_ACTIVATIONS);
    refuse_unknown(c, &c->kind, NUM_ACTIVATIONS, TK_ERR_ARGUMENT);
    c->parameter = NAN; /* ignored by the kinds that have none */
    if (c->kind != TK_LEAKY_RELU && c->kind != TK_ELU) return;
    c->parameter = DRAW_FROM(c->source, parameters);
    refuse_real(c, "a NaN parameter", &c->parameter, NAN);
    refuse_real(c, "an infinite parameter", &c->parameter, INFINITY);
}

double draw_scale(call *c) {
    static const double scales[] = {1, 1, 1, 1, -1, 0.375, -2.625, 0};
    return DRAW_FROM(c->source, scales);
}

element draw_type(call *c) {
    const element type = (element)(c->usual_type >= 0 ? c->usual_type : draw(c->source, 4));
    return c->is_narrow && type == F64 ? F32 : type;
}

static void fill_floats(call *c, array *a) {
    static const double specials[] = {NAN, INFINITY, -INFINITY, 0, -0.0, 6, 100, -100, 0x1p-20};
    const double spread = one_in(c->source, 4) ? 24 : 3;
    const uint32_t rarity = c->specials && a->flags & SPECIALS ? 4 + (uint32_t)a->count / 8 : 0;
    for (int64_t i = 0; i < a->count; i++) {
        double value = (random_unit(c->source) - 0.5) * spread;
        if (rarity && random_bits(c->source) % rarity == 0)
            value = specials[random_bits(c->source) % COUNT_OF(specials)];
        a->values[i] = a->flags & OUTPUT && c->beta == 0 ? NAN : round_to(a->element, value);
    }
}

static int64_t draw_stride(source *s, const array *a) {
    int64_t power_of_two = 16;
    while (power_of_two < a->columns) power_of_two *= 2;
    if (a->rows <= 1 && one_in(s, 8)) return INT64_MAX; /* never stepped over */
    switch (draw(s, 4)) {
    case 2: return a->columns + 1 + draw(s, 9);
    case 3: return a->rows <= 64 && a->columns <= 1024 && one_in(s, 2) ? 1024 : power_of_two;
    default: return a->columns;
    }
}

array *add_array(call *c, int index, const char *name, int flags, element type, int64_t rows,
                 int64_t columns) {
    array *a = &c->arrays[index];
    if (flags & OPTIONAL_ARRAY && c->shape != FULL && one_in(c->source, 3)) return a;
    *a = (array){name, flags, type, rows, columns};
    if (c->shape == VACUOUS && (double)rows * (double)columns > 1e6)
        c->too_large = true;
    else
        a->count = rows * columns;
    a->null_if_empty = !(flags & OPTIONAL_ARRAY) && one_in(c->source, 2);
    a->type = type < I32 ? type : type - I32;
    a->stride = flags & STRIDED ? draw_stride(c->source, a) : columns;
    a->values = must_have(calloc((flags & OUTPUT ? 3 : 1) * a->count + 1, sizeof(double)));
    if (flags & OUTPUT) a->expected = a->values + a->count, a->tolerance = a->expected + a->count;
    if (type < I32) fill_floats(c, a);
    for (int64_t i = 0; type >= I32 && i < a->count; i++)
        a->values[i] = random_bits(c->source) >> 24;

    if (type != BYTE && !(flags & FIXED_TYPE))
        refuse_unknown(c, &a->type, type < I32 ? 4 : 2, TK_ERR_DTYPE);
    if (flags & STRIDED && type != BYTE) {
        refuse_integer(c, "a short stride", &a->stride, columns - 1, TK_ERR_SHAPE);
        refuse_integer(c, "a negative stride", &a->stride, -columns, TK_ERR_SHAPE);
        refuse_integer(c, "a stride past all memory", &a->stride, INT64_MAX, TK_ERR_ARGUMENT);
    }
    return a;
}

void share_memory(array *a, array *output) {
    a->same_as = output;
    output->element = a->element;
    output->type = a->type;
    output->stride = a->stride;
    memcpy(output->values, a->values, a->count * sizeof *a->values);
}

double epsilon_of(const call *c, unsigned arrays) {
    for (int i = 0; i < MAX_ARRAYS; i++)
        if (arrays >> i & 1 && c->arrays[i].name && c->arrays[i].element == F64) return DBL_EPSILON;
    return FLT_EPSILON;
}

/* Rounding errors have random signs, so they grow as the root of the number of terms. */
void bound_rounded_sums(array *out, double epsilon, int64_t terms, tk_compute compute) {
    const double rounding = compute == TK_COMPUTE_BFLOAT16     ? 0x1p-6
                            : compute == TK_COMPUTE_BFLOAT16X3 ? 0x1p-14
                                                               : 0;
    const double scale = epsilon * (4 + sqrt((double)terms)) + rounding;
    for (int64_t i = 0; i < out->count; i++) out->tolerance[i] = out->tolerance[i] * scale + 1e-30;
}

void bound_sums(array *out, double epsilon, int64_t terms) {
    bound_rounded_sums(out, epsilon, terms, TK_COMPUTE_FLOAT32);
}

void add_previous(const call *c, array *out) {
    for (int64_t i = 0; c->beta != 0 && i < out->count; i++)
        add_product(out, i, c->beta * out->values[i]);
}

/* No activation that is drawn has a slope above 1.5. */
void apply_activation(const call *c, array *out, double epsilon) {
    for (int64_t i = 0; c->kind != TK_IDENTITY && i < out->count; i++) {
        double carried = isfinite(out->expected[i]) ? 1.5 * out->tolerance[i] : 0;
        out->expected[i] = activation_value(activation_of(c), out->expected[i]);
        out->tolerance[i] = carried + epsilon * (10 * fabs(out->expected[i]) + 0.25);
    }
}
