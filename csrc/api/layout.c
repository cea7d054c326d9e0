/* The public layout functions. */
#include <stdlib.h>

#include "call.h"

tk_status tk_transpose(tk_context *ctx, int64_t m, int64_t n, const void *x, tk_dtype type_x,
                       int64_t stride_x, void *y, tk_dtype type_y, int64_t stride_y) {
    tki_call call;
    tki_begin(&call);
    tki_require_size(&call, m);
    tki_require_size(&call, n);
    tk_view *in = tki_matrix_argument(&call, "x", TKI_READ, x, type_x, m, n, stride_x);
    const tk_view *out = tki_matrix_argument(&call, "y", TKI_WRITE, y, type_y, n, m, stride_y);
    if (!tki_accepts(&call)) return call.status;
    tki_view_of(in, tki_transposed(tki_matrix_of(in)), n, m);
    tk_private_convert(ctx, in, out);
    return TK_OK;
}

tk_status tk_broadcast_to(tk_context *ctx, size_t element_size, const void *x, int rank_x,
                          const int64_t *shape_x, void *y, int rank_y, const int64_t *shape_y) {
    tki_call call;
    tki_begin(&call);
    tki_shape_argument(&call, "shape_x", rank_x, shape_x);
    tki_shape_argument(&call, "shape_y", rank_y, shape_y);
    const tk_view *in = tki_bytes_argument(&call, "x", TKI_READ, x, element_size, rank_x, shape_x);
    const tk_view *out =
        tki_bytes_argument(&call, "y", TKI_WRITE, y, element_size, rank_y, shape_y);
    tki_require(&call, rank_x <= rank_y, TK_ERR_SHAPE, "rank_x is %d, more than rank_y of %d",
                rank_x, rank_y);
    for (int back = 0; tki_is_good(&call) && back < rank_x; back++) {
        int64_t size = tki_size_from_end(in, back);
        tki_require(&call, size == 1 || size == tki_size_from_end(out, back), TK_ERR_SHAPE,
                    "shape_x has %" PRId64 " on axis %d, which does not broadcast to %" PRId64,
                    size, rank_x - 1 - back, tki_size_from_end(out, back));
    }
    if (!tki_accepts(&call)) return call.status;
    tk_private_copy(ctx, (int64_t)element_size, in, out);
    return TK_OK;
}

static int compare_addresses(const void *a, const void *b) {
    uintptr_t left = *(const uintptr_t *)a, right = *(const uintptr_t *)b;
    return (left > right) - (left < right);
}

/* Sorted, any two parts that overlap include two neighbours that do. */
static tk_status check_apart(int64_t count, char *const *parts, int64_t part_bytes) {
    uintptr_t *sorted = (uintptr_t *)tki_scratch_acquire(count * (int64_t)sizeof *sorted);
    if (!sorted) return TK_ERR_MEMORY;
    for (int64_t i = 0; i < count; i++) sorted[i] = (uintptr_t)parts[i];
    qsort(sorted, count, sizeof *sorted, compare_addresses);
    tk_status status = TK_OK;
    for (int64_t i = 1; i < count; i++)
        if (sorted[i] - sorted[i - 1] < (uint64_t)part_bytes) status = TK_ERR_OVERLAP;
    tki_scratch_release((char *)sorted);
    return status;
}

static tk_status move_parts(tk_context *ctx, size_t element_size, int64_t count, char *const *parts,
                            int rank, const int64_t *shape, int axis, char *whole, bool unpack) {
    tki_call call;
    tki_begin_as(&call, unpack ? "tk_unpack" : "tk_pack");
    const char *parts_name = unpack ? "outputs" : "inputs";
    const char *shape_name = unpack ? "output_shape" : "input_shape";
    tki_require_size(&call, count);
    tki_require(&call, rank >= 0 && rank < TK_MAX_RANK, TK_ERR_SHAPE, "rank is %d, not 0 to %d",
                rank, TK_MAX_RANK - 1);
    tki_require(&call, count > 0 || unpack, TK_ERR_ARGUMENT, "count is 0");
    tki_require(&call, count == 0 || parts, TK_ERR_ARGUMENT, "%s is NULL", parts_name);
    tki_shape_argument(&call, shape_name, rank, shape);
    const int64_t elements = tki_count(&call, shape_name, rank, shape);
    tki_require(&call, axis >= -rank - 1 && axis <= rank, TK_ERR_SHAPE, "axis is %d, not %d to %d",
                axis, -rank - 1, rank);
    tki_bytes_argument(&call, unpack ? "x" : "out", unpack ? TKI_READ : TKI_WRITE, whole,
                       element_size, 2, (int64_t[]){count, elements});
    if (!tki_is_good(&call) || elements == 0 || count == 0) return call.status;

    /* The list of pointers is read during the copy, so it too must be clear of what is written. */
    tki_bytes_argument(&call, parts_name, TKI_READ, parts, sizeof *parts, 1, &count);
    const int shared_arrays = call.num_arrays;
    for (int64_t i = 0; tki_is_good(&call) && i < count; i++) {
        call.num_arrays = shared_arrays;
        tki_bytes_argument(&call, unpack ? "one of outputs" : "one of inputs",
                           unpack ? TKI_WRITE : TKI_READ, parts[i], element_size, 1, &elements);
        tki_accepts(&call);
    }
    const int64_t part_bytes = elements * (int64_t)element_size;
    if (unpack && tki_is_good(&call)) {
        const tk_status status = check_apart(count, parts, part_bytes);
        tki_require(&call, status != TK_ERR_OVERLAP, status, "one of outputs overlaps another");
        tki_finish(&call, status);
    }
    const int64_t runs = tki_count(&call, shape_name, axis < 0 ? axis + rank + 1 : axis, shape);
    if (!tki_is_good(&call)) return call.status;
    return tki_finish(&call,
                      tk_private_pack(ctx, count, parts, runs, part_bytes / runs, whole, unpack));
}

tk_status tk_pack(tk_context *ctx, size_t element_size, int64_t count, const void *const *inputs,
                  int rank, const int64_t *input_shape, int axis, void *out) {
    return move_parts(ctx, element_size, count, (char *const *)inputs, rank, input_shape, axis, out,
                      false);
}

tk_status tk_unpack(tk_context *ctx, size_t element_size, int64_t count, const void *x, int rank,
                    const int64_t *output_shape, int axis, void *const *outputs) {
    return move_parts(ctx, element_size, count, (char *const *)outputs, rank, output_shape, axis,
                      (char *)x, true);
}
