/* Two matrices anywhere in one buffer: the overlap check must agree with a map of their bytes. */
#include "call.h"

enum { BUFFER_BYTES = 4096 };

typedef struct {
    int64_t start, rows, columns, stride;
    element type;
} block;

static block draw_block(source *s, int64_t rows, int64_t columns, const block *neighbour) {
    block b = {.rows = rows, .columns = columns};
    const bool alike = neighbour && !one_in(s, 3);
    b.type = alike ? neighbour->type : (element)draw(s, 4);
    b.stride = alike && neighbour->stride >= columns ? neighbour->stride : columns + draw(s, 20);
    b.start = alike && one_in(s, 8) ? neighbour->start : draw(s, 80) * size_of(b.type);
    return b;
}

static char *element_at(char *buffer, const block *b, int64_t row, int64_t column) {
    return buffer + b->start + (row * b->stride + column) * size_of(b->type);
}

/* Counts a use of each of the block's bytes, and returns whether one has two. */
static bool mark(char *uses, const block *b) {
    bool shared = false;
    for (int64_t row = 0; row < b->rows; row++)
        for (char *use = element_at(uses, b, row, 0); use < element_at(uses, b, row, b->columns);
             use++)
            shared |= ++*use > 1;
    return shared;
}

/* The same for batches, whose input matrices may lie on each other. */
static void check_batches(source *s) {
    const int64_t batch = 2 + draw(s, 3), m = 1 + draw(s, 3), n = 1 + draw(s, 3);
    block a = draw_block(s, m, n, NULL), c = draw_block(s, m, n, &a);
    const bool stacked = m == 1 || one_in(s, 2);
    const int64_t step_a = draw(s, 40),
                  step_c = (stacked ? (m - 1) * c.stride : 0) + n + draw(s, 9);
    if (!stacked) c.stride += (batch - 1) * step_c;
    char read[BUFFER_BYTES] = {0}, written[BUFFER_BYTES] = {0};
    for (int64_t item = 0; item < batch; item++) {
        mark(read + item * step_a * size_of(a.type), &a);
        mark(written + item * step_c * size_of(c.type), &c);
    }
    tk_status wanted = TK_OK;
    for (int i = 0; i < BUFFER_BYTES; i++)
        if (read[i] && written[i]) wanted = TK_ERR_OVERLAP;

    static const float b[9];
    char *buffer = must_have(calloc(1, BUFFER_BYTES));
    const tk_status status = tk_gemm_batched(
        NULL, TK_NO_TRANS, TK_NO_TRANS, batch, m, n, n, 1, buffer + a.start, (tk_dtype)a.type,
        a.stride, step_a, b, TK_F32, n, 0, 0, buffer + c.start, (tk_dtype)c.type, c.stride, step_c,
        NULL, TK_F32, tk_activation_default(TK_IDENTITY));
    check(status == wanted, "%d x %d x %d at %d and %d gave %d, not %d", (int)batch, (int)m, (int)n,
          (int)a.start, (int)c.start, status, wanted);
    if (status != TK_OK) CHECK(strcmp(tk_last_error(), "tk_gemm_batched: c overlaps a") == 0);
    free(buffer);
}

void check_drawn_overlap(source *s) {
    check_batches(s);
    const bool transposes = one_in(s, 2);
    const int64_t m = 1 + draw(s, 10), n = 1 + draw(s, 6);
    const block x = draw_block(s, m, n, NULL);
    const block y = draw_block(s, transposes ? n : m, transposes ? m : n, &x);
    char uses[BUFFER_BYTES] = {0};
    mark(uses, &x);
    const bool in_place =
        !transposes && x.start == y.start && x.type == y.type && (x.stride == y.stride || m == 1);
    const tk_status wanted = mark(uses, &y) && !in_place ? TK_ERR_OVERLAP : TK_OK;

    char *found = must_have(calloc(2, BUFFER_BYTES)), *expected = found + BUFFER_BYTES;
    for (int64_t i = 0; i < m * n; i++)
        encode(x.type, (double)i + 1, element_at(found, &x, i / n, i % n));
    memcpy(expected, found, BUFFER_BYTES);
    for (int64_t i = 0; wanted == TK_OK && i < m * n; i++)
        encode(y.type, (double)(transposes ? i + 1 : 2 * i + 2),
               element_at(expected, &y, transposes ? i % n : i / n, transposes ? i / n : i % n));
    const tk_dtype type_x = (tk_dtype)x.type, type_y = (tk_dtype)y.type;
    const tk_status status = transposes ? tk_transpose(NULL, m, n, found + x.start, type_x,
                                                       x.stride, found + y.start, type_y, y.stride)
                                        : tk_activation_2d(NULL, tk_activation_default(TK_RELU), m,
                                                           n, 2, found + x.start, type_x, x.stride,
                                                           0, found + y.start, type_y, y.stride);
    check(status == wanted && memcmp(found, expected, BUFFER_BYTES) == 0,
          "overlap gave %d, not %d: %dx%d, transposed %d, starts %d %d, strides %d %d, types %d %d",
          status, wanted, (int)m, (int)n, transposes, (int)x.start, (int)y.start, (int)x.stride,
          (int)y.stride, x.type, y.type);
    free(found);
}
