/* What the methods of a product share. Each plans its part of a tki_gemm, and runs one that has its
 * data and scratch. */
#pragma once

#include "plan.h"

typedef struct {
    tki_matrix a, b, c;
} tki_item;

static inline tki_item tki_item_at(const tki_gemm *g, int64_t item) {
    tki_item found = {g->a, g->b, g->c};
    for (const tki_batch_axis *axis = g->batch; item > 0; axis++) {
        const int64_t index = item < axis->size ? item : item % axis->size;
        item = item < axis->size ? 0 : item / axis->size;
        if (found.a.data) found.a.data += index * axis->a_stride;
        if (found.b.data) found.b.data += index * axis->b_stride;
        found.c.data += index * axis->c_stride;
    }
    return found;
}

static inline int tki_longest_axis(const tki_gemm *g) {
    int longest = 0;
    for (int axis = 1; axis < g->batch_rank; axis++)
        if (g->batch[axis].size > g->batch[longest].size) longest = axis;
    return longest;
}

static inline void tki_make_innermost(tki_gemm *g, int axis) {
    const tki_batch_axis chosen = g->batch[axis];
    g->batch[axis] = g->batch[0];
    g->batch[0] = chosen;
}

/* Whether b is prepacked in one plain panel, and then that panel. */
static inline bool tki_is_one_panel(const tk_prepacked *b) {
    return b->kernel.plain_panels && b->num_panels == 1;
}

static inline tki_matrix tki_only_panel(const tk_prepacked *b) {
    return tki_dense(b->kernel.plain_panels(b, 0, 0), b->type, b->kernel.panel_columns);
}

static inline bool tki_reads_plain_panels(const tki_gemm *g) {
    return g->prepacked && g->prepacked->kernel.plain_panels && g->method != TKI_B_TRANSPOSED;
}

static inline bool tki_reads_paired_panels(const tki_gemm *g) {
    return g->method == TKI_B_PREPACKED && g->prepacked->kernel.paired_panels;
}

/* A stride for staged rows, up to 31 more than their length: an odd number of cache lines spreads
 * the rows over the cache's sets. */
static inline int64_t tki_spread(int64_t length) { return tki_round_up(length, 16) | 16; }

void tki_plan_prepared(tki_gemm *g, tki_team *team);
void tki_run_prepared(const tki_gemm *g, tki_team *team);

/* Makes each of a prepared product's sums that is NaN again, in float32 from the operands. */
typedef struct {
    float *a, *b, *sums;
    bool *is_in_doubt;
} tki_redo_buffers;

tki_redo_buffers tki_take_redo_buffers(tki_arena *arena, int64_t rows);
void tki_redo_doubts(const tki_gemm *g, tki_range rows, tki_range columns, tki_rows sums,
                     const tki_redo_buffers *buffers);

/* `has_rival` says that tki_suits_small too. */
bool tki_suits_across(const tki_gemm *g, bool has_rival);
void tki_plan_across(tki_gemm *g, tki_team *team);
void tki_run_across(const tki_gemm *g, tki_team *team);

bool tki_suits_small(const tki_gemm *g);
void tki_plan_small(tki_gemm *g, tki_team *team);
void tki_run_small(const tki_gemm *g, tki_team *team);

bool tki_suits_lone_dots(const tki_gemm *g);
void tki_plan_lone_dots(tki_gemm *g, tki_team *team);
void tki_run_lone_dots(const tki_gemm *g, tki_team *team);

/* Not a method: it takes a plan, and runs others in its place. */
bool tki_gains_by_gathering(const tki_gemm *g);
tk_status tki_run_gathered(const tki_gemm *g, tki_team *team, const tki_packed_operand *packed_b,
                           const tk_view *bias);

/* Nor is this. It packs b for the matrix units, a part at a time, and runs products by that. The
 * plan is false where that would not pay. */
bool tki_plan_packing_first(tk_prepacked *part, tk_compute compute, const tk_view *a,
                            const tk_view *b, double alpha, const tk_view *out);
tk_status tki_run_packing_first(tki_team *team, tk_prepacked part, const tk_view *a,
                                const tk_view *b, const tk_view *bias, tk_activation activation,
                                double alpha, double beta, const tk_view *out);

/* Every other method works on pieces. */
void tki_plan_pieces(tki_gemm *g, tki_team *team);
void tki_run_pieces(const tki_gemm *g, tki_team *team);

typedef struct {
    char *a, *b, *c, *bias, *sums;
} tki_piece_buffers;

static inline tki_piece_buffers tki_take_piece_buffers(tki_arena *arena, const tki_gemm *g) {
    tki_piece_buffers taken = {tki_take(arena, g->sizes.a, g->kernels->size)};
    taken.b = tki_take(arena, g->sizes.b, g->kernels->size);
    taken.c = tki_take(arena, g->sizes.c, g->kernels->size);
    taken.bias = tki_take(arena, g->sizes.bias, g->kernels->size);
    taken.sums = tki_take(arena, g->sizes.sums, g->kernels->size);
    return taken;
}

/* A rectangle of one item's output, with its rows of a and its columns of b. c is ready. */
typedef struct {
    int64_t rows, columns, first_column;
    tki_matrix a, b, c;
    tki_piece_buffers buffers;
} tki_piece;

/* c = epilogue(a @ b), for the piece's slab of depth from `top` on. */
typedef void tki_slab_method(const tki_gemm *g, const tki_piece *p, int64_t top, int64_t depth,
                             const tki_epilogue *epilogue);
tki_slab_method tki_multiply_tiles, tki_multiply_streamed, tki_multiply_dots;

/* Rows of b that are read side by side where they lie: about what the CPU can prefetch. */
enum { TKI_SLICE_DEPTH = 16 };

/* The slab of a product of one row. It decides bits. */
enum { TKI_STREAMED_DEPTH = 2048 };

/* How many rows of a the dot products stage at a time. */
enum { TKI_DOT_ROWS = 32 };
