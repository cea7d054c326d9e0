/* Prepacked matrices: into gemm's panels, and back out of them. */
#include "methods.h"

/* Equal slabs, so that k = 385 does not end in a slab of 1. */
int64_t tki_slab_depth(const tki_kernels *kernels, int64_t k, bool of_dots) {
    const int64_t most = of_dots ? 4096 / kernels->size : kernels->gemm->slab_depth;
    if (k <= most) return tki_max(k, 1);
    return tki_round_up(tki_ceil_div(k, tki_ceil_div(k, most)), TKI_SPAN);
}

/* A row of a costs the tile k steps. Dot products take fewer, but each ends in a sum of lanes. */
bool tki_is_narrow(const tki_kernels *kernels, int64_t k, int64_t n) {
    if (k <= TKI_SHORT_DEPTH || n >= kernels->lanes) return false;
    const int64_t depth = tki_min(k, 1024);
    return 6 * n * (depth + 5 * kernels->lanes) < 5 * depth * kernels->lanes;
}

void tki_fill_panels(const tki_kernels *kernels, int64_t depth, int64_t columns, tki_matrix b,
                     int64_t width, tk_dtype type, char *panels) {
    const bool transposes = depth >= kernels->lanes && tki_has_contiguous_rows(tki_transposed(b));
    if (type == kernels->type && width == kernels->gemm->tile_columns &&
        (tki_has_contiguous_rows(b) || transposes)) {
        kernels->gemm->fill_panels(depth, columns, &b, panels);
        return;
    }
    const int64_t panel_bytes = depth * width * tki_type_size(type);
    for (int64_t column = 0; column < columns; column += width, panels += panel_bytes) {
        if (columns - column < width) memset(panels, 0, panel_bytes);
        tki_move_matrix(kernels, depth, tki_min(width, columns - column), tki_at(b, 0, column),
                       tki_dense(panels, type, width));
    }
}

static int64_t task_columns(const tk_prepacked *b) { return tki_round_up(128, b->panel_columns); }

typedef struct {
    const tki_kernels *kernels;
    const tk_prepacked *packed;
    tki_matrix plain;
    bool packs;
} prepack_job;

static void move_slab(void *argument, int64_t task, int worker) {
    const prepack_job *job = argument;
    const tk_prepacked *b = job->packed;
    const int64_t across = tki_ceil_div(b->n, task_columns(b)), width = b->panel_columns;
    const int64_t top = task / across * b->slab_depth, left = task % across * task_columns(b);
    const int64_t depth = tki_min(b->slab_depth, b->k - top);
    const int64_t right = tki_min(left + task_columns(b), b->n);
    (void)worker;
    if (b->format) {
        tki_widen_quantized(b, top, left, depth, right - left, tki_at(job->plain, top, left));
        return;
    }
    if (job->packs) {
        tki_fill_panels(job->kernels, depth, right - left, tki_at(job->plain, top, left), width,
                        b->type, tki_prepacked_slab(b, top, depth, left));
        return;
    }
    for (int64_t column = left; column < right; column += width)
        tki_move_matrix(job->kernels, depth, tki_min(width, right - column),
                       tki_dense(tki_prepacked_slab(b, top, depth, column), b->type, width),
                       tki_at(job->plain, top, column));
}

static void move_slabs(tki_team *team, const tk_prepacked *b, const tk_view *plain, bool packs) {
    bool f64 = b->type == TK_F64 || tki_is_f64(plain);
    prepack_job job = {f64 ? b->isa->f64 : b->isa->f32, b, tki_matrix_of(plain), packs};
    int64_t tasks = tki_ceil_div(b->k, b->slab_depth) * tki_ceil_div(b->n, task_columns(b));
    int threads = tki_threads_for(team, 0.1 * (double)tk_prepacked_bytes(b));
    tki_parallel_for(team, threads, tasks, move_slab, &job);
}

tk_prepacked *tki_new_prepacked(tk_prepacked b) {
    const tki_kernels *kernels = b.type == TK_F64 ? b.isa->f64 : b.isa->f32;
    const tki_format *format = tki_format_of(b.isa, b.format);
    const bool narrow = !format && tki_is_narrow(kernels, b.k, b.n);
    b.slab_depth = tki_slab_depth(kernels, b.k, narrow);
    b.panel_columns = format   ? TKI_PANEL_VECTORS * kernels->lanes
                      : narrow ? 1
                               : kernels->gemm->tile_columns;
    b.padded_n = b.k ? tki_round_up(b.n, b.panel_columns) : 0;
    if (__builtin_mul_overflow(format ? tki_ceil_div(b.k, format->weights) : b.k,
                               format ? format->bytes : tki_type_size(b.type), &b.column_bytes))
        return NULL;
    int64_t total = 0;
    tki_reserve(&total, 1, sizeof b);
    const int64_t panels_at = tki_reserve(&total, b.padded_n, b.column_bytes);
    char *memory = tki_allocate(total);
    if (!memory) return NULL;
    b.panels = memory + panels_at;
    return memcpy(memory, &b, sizeof b);
}

tk_status tk_private_prepack(tk_context *ctx, const tk_view *b, tk_dtype type,
                             tk_prepacked **packed) {
    TKI_TEAM(team, ctx);
    tk_prepacked *made = tki_new_prepacked(
        (tk_prepacked){tki_current_isa(), type, .k = b->shape[0], .n = b->shape[1]});
    if (!made) return TK_ERR_MEMORY;
    move_slabs(team, made, b, true);
    *packed = made;
    return TK_OK;
}

void tk_private_unprepack(tk_context *ctx, const tk_prepacked *packed, const tk_view *out) {
    TKI_TEAM(team, ctx);
    move_slabs(team, packed, out, false);
}

int64_t tk_prepacked_rows(const tk_prepacked *b) { return b ? b->k : 0; }
int64_t tk_prepacked_columns(const tk_prepacked *b) { return b ? b->n : 0; }
tk_dtype tk_prepacked_type(const tk_prepacked *b) { return b ? b->type : TK_F32; }
tk_format tk_prepacked_format(const tk_prepacked *b) { return b ? b->format : TK_UNQUANTIZED; }
int64_t tk_prepacked_bytes(const tk_prepacked *b) { return b ? b->padded_n * b->column_bytes : 0; }

void tk_prepacked_destroy(tk_prepacked *packed) { tki_free(packed); }
