#include "finish.h"

/* A few whole strips. */
static int64_t root_rows(const tki_kernels *kernels) { return tki_whole_strips(kernels, 30); }

void tki_finish_plan(tki_conv_finish *f, const tki_kernels *kernels, const tk_view *x,
                     const tk_view *root, bool transposed, const tk_view *out, int64_t *total) {
    f->kernels = kernels;
    f->has_root = root != NULL;
    f->out = tki_matrix_of(out);
    f->columns = out->shape[1];
    f->bias = NULL;
    f->activation = tk_activation_default(TK_IDENTITY);
    if (!root) return;
    f->x = tki_matrix_of(x);
    tki_weights_plan(&f->root, kernels, root, transposed, TKI_STACKED, total);
}

char *tki_take_finish_buffer(tki_arena *arena, const tki_conv_finish *f) {
    bool stages = f->has_root && !tki_is_ready(f->kernels, f->x);
    return tki_take(arena, stages ? f->root.depth : 0, root_rows(f->kernels) * f->kernels->size);
}

void tki_finish_band(const tki_conv_finish *f, int64_t first, int64_t rows, tki_rows sums,
                     char *buffer) {
    const tki_kernels *kernels = f->kernels;
    for (int64_t top = 0; top < rows; top += root_rows(kernels)) {
        const int64_t count = tki_min(root_rows(kernels), rows - top);
        const tki_matrix part = tki_at(tki_tile_matrix(kernels, sums), top, 0);
        const tki_rows c = {part.data, sums.stride};
        const tki_epilogue epilogue = {1, 1, f->bias, f->activation};
        if (f->has_root) {
            tki_rows x =
                tki_stage(kernels, count, f->root.depth, tki_at(f->x, first + top, 0), buffer);
            tki_product product = tki_weights_product(&f->root, 0, count, x, c);
            product.epilogue = epilogue;
            kernels->gemm->multiply(&product);
        } else {
            kernels->gemm->finish(count, sums.stride, (tki_rows){0}, c, &epilogue);
        }
        tki_move_matrix(kernels, count, f->columns, part, tki_at(f->out, first + top, 0));
    }
}
