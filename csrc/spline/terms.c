/* Sorting terms by weight, and applying them. */
#include "terms.h"

enum { DIGIT_BITS = 10, DIGITS = 1 << DIGIT_BITS, TILE_BYTES = 16 << 10, MIN_TILE_ROWS = 30 };

tki_terms tki_take_terms(tki_arena *arena, int64_t groups, int64_t rows, int64_t terms, bool merges,
                         tk_dtype coefficient_type) {
    tki_terms taken = {groups, rows, terms, .coefficient_type = coefficient_type};
    taken.groups = tki_take(arena, groups, sizeof(tki_group));
    taken.owners = tki_take(arena, rows, sizeof(uint16_t));
    if (merges) taken.lengths = tki_take(arena, rows, sizeof(uint16_t));
    taken.sources = tki_take(arena, terms, sizeof(int32_t));
    taken.coefficients = tki_take(arena, terms, tki_type_size(coefficient_type));
    return taken;
}

tki_batch tki_take_batch(tki_arena *arena, int64_t edges, int64_t splines, int64_t num_weights,
                         tk_dtype basis_type) {
    tki_batch batch = {.splines = splines, .num_weights = num_weights, .basis_type = basis_type};
    batch.owners = tki_take(arena, edges, sizeof(uint16_t));
    batch.sources = tki_take(arena, edges, sizeof(int32_t));
    batch.basis = tki_take(arena, edges * splines, tki_type_size(basis_type));
    batch.weight_index = tki_take(arena, edges * splines, sizeof(int32_t));
    batch.positions = tki_take(arena, edges * splines, sizeof(int32_t));
    batch.spare = tki_take(arena, edges * splines, sizeof(int32_t));
    return batch;
}

/* A radix sort, so that its cost does not grow with the number of weights. */
static void sort_by_weight(tki_batch *batch, int32_t count) {
    const int32_t *keys = batch->weight_index;
    for (int shift = 0; (batch->num_weights - 1) >> shift > 0; shift += DIGIT_BITS) {
        const int64_t digits = tki_min(((batch->num_weights - 1) >> shift) + 1, DIGITS);
        int32_t starts[DIGITS], *from = batch->positions, *to = batch->spare;
        memset(starts, 0, digits * sizeof *starts);
        for (int32_t i = 0; i < count; i++) starts[keys[from[i]] >> shift & (DIGITS - 1)]++;
        for (int32_t digit = 0, total = 0; digit < digits; digit++) {
            total += starts[digit];
            starts[digit] = total - starts[digit];
        }
        for (int32_t i = 0; i < count; i++)
            to[starts[keys[from[i]] >> shift & (DIGITS - 1)]++] = from[i];
        batch->positions = to;
        batch->spare = from;
    }
}

static int32_t list_positions(tki_batch *batch, bool skips_zeros) {
    const int32_t total = (int32_t)(batch->edges * batch->splines);
    const bool f64 = batch->basis_type == TK_F64;
    const void *basis = batch->basis;
    int32_t count = 0, *positions = batch->positions;
    for (int32_t at = 0; at < total; at++) {
        positions[count] = at;
        bool zero = f64 ? ((const double *)basis)[at] == 0 : ((const float *)basis)[at] == 0;
        count += !(zero & skips_zeros);
    }
    return count;
}

/* Lists the rows of one group, given each term's owner. There are no branches on the data, since
 * whether a row goes on is a coin toss. */
static int32_t merge_rows(int32_t count, const int32_t *term_owners, uint16_t *owners,
                          uint16_t *lengths) {
    int32_t rows = 0, length = 0, last = -1;
    for (int32_t i = 0; i < count; i++) {
        const int32_t goes_on = (term_owners[i] == last) & (i % TKI_MAX_ROW_TERMS != 0);
        rows += 1 - goes_on;
        length = (length & -goes_on) + 1;
        owners[rows - 1] = (uint16_t)(last = term_owners[i]);
        lengths[rows - 1] = (uint16_t)length;
    }
    return rows;
}

/* Copies out the sorted terms' sources and coefficients, and leaves their owners in `spare`. */
static void copy_terms(const tki_batch *batch, int32_t count, int32_t *sources,
                       void *coefficients) {
    /* Positions are below 2^21, so this division by multiplication is exact. */
    const uint64_t reciprocal = ((uint64_t)1 << 42) / tki_max(batch->splines, 1) + 1;
    const tki_batch b = *batch;
    for (int32_t i = 0; i < count; i++) {
        const uint64_t at = b.positions[i], edge = at * reciprocal >> 42;
        b.spare[i] = b.owners[edge];
        sources[i] = b.sources[edge];
        if (b.basis_type == TK_F64)
            ((double *)coefficients)[i] = ((const double *)b.basis)[at];
        else
            ((float *)coefficients)[i] = ((const float *)b.basis)[at];
    }
}

void tki_list_terms(tki_batch *batch, bool skips_zeros, tki_terms *t) {
    const int32_t count = list_positions(batch, skips_zeros);
    sort_by_weight(batch, count);
    copy_terms(batch, count, t->sources, t->coefficients);
    t->num_groups = t->num_rows = 0;
    const int32_t *keys = batch->weight_index, *positions = batch->positions,
                  *owners = batch->spare;
    for (int32_t first = 0, end = 0; first < count; first = end) {
        const int32_t weight = keys[positions[first]];
        while (end < count && keys[positions[end]] == weight) end++;
        int32_t rows = end - first;
        if (t->lengths)
            rows =
                merge_rows(rows, owners + first, t->owners + t->num_rows, t->lengths + t->num_rows);
        else
            for (int32_t i = 0; i < rows; i++)
                t->owners[t->num_rows + i] = (uint16_t)owners[first + i];
        t->groups[t->num_groups++] = (tki_group){weight, rows, first};
        t->num_rows += rows;
    }
    t->num_terms = count;
}

bool tki_next_slice(tki_slice *s) {
    const tki_terms *terms = s->terms;
    if (s->left_in_group > 0) {
        for (int64_t row = s->first_row; row < s->first_row + s->rows; row++)
            s->first_term += terms->lengths ? terms->lengths[row] : 1;
    } else {
        if (s->next_group == terms->num_groups) return false;
        const tki_group *group = &terms->groups[s->next_group++];
        s->weight = group->weight;
        s->left_in_group = group->rows;
        s->first_term = group->first_term;
    }
    s->first_row += s->rows;
    s->rows = tki_min(s->left_in_group, s->most_rows);
    s->left_in_group -= s->rows;
    return true;
}

tki_row_sums tki_slice_sums(const tki_slice *s, tki_matrix x, int64_t columns, tki_rows out) {
    const tki_terms *terms = s->terms;
    return (tki_row_sums){
        .rows = s->rows,
        .columns = columns,
        .lengths = terms->lengths ? terms->lengths + s->first_row : NULL,
        .sources = terms->sources + s->first_term,
        .coefficients =
            terms->coefficients + s->first_term * tki_type_size(terms->coefficient_type),
        .coefficient_type = terms->coefficient_type,
        .x = x,
        .out = out,
    };
}

void tki_gather_owners(const tki_kernels *kernels, const tki_slice *s, tki_matrix x,
                       int64_t columns, tki_rows out) {
    int32_t owners[TKI_MAX_TILE_ROWS];
    for (int64_t row = 0; row < s->rows; row++) owners[row] = s->terms->owners[s->first_row + row];
    kernels->spline->sum_rows(
        &(tki_row_sums){s->rows, columns, .sources = owners, .x = x, .out = out});
}

int64_t tki_rows_to_gather(const tki_kernels *kernels, int64_t columns) {
    int64_t fitting = TILE_BYTES / kernels->size / tki_max(columns, 1);
    return tki_whole_strips(kernels, tki_clamp(fitting, MIN_TILE_ROWS, TKI_MAX_TILE_ROWS));
}

tki_rows tki_take_rows(tki_arena *arena, const tki_kernels *kernels, int64_t rows,
                       int64_t columns) {
    int64_t width = tki_padded(kernels, columns);
    return (tki_rows){tki_take(arena, width, rows * kernels->size), width};
}

void tki_apply_terms(const tki_terms *terms, tki_matrix x, const void *source_scales,
                     const tki_weights *weights, int64_t tile_rows, tki_rows tile, tki_rows out) {
    const tki_kernels *kernels = weights->kernels;
    for (tki_slice slice = {terms, tile_rows}; tki_next_slice(&slice);) {
        tki_row_sums sums = tki_slice_sums(&slice, x, weights->depth, tile);
        sums.source_scales = source_scales;
        kernels->spline->sum_rows(&sums);
        tki_product product = tki_weights_product(weights, slice.weight, slice.rows, tile, out);
        product.c_rows = terms->owners + slice.first_row;
        if (slice.next_group < terms->num_groups) {
            int64_t next = terms->groups[slice.next_group].weight;
            product.upcoming = tki_weights_product(weights, next, 0, tile, out).b;
            product.upcoming_bytes = weights->depth * weights->width * kernels->size;
        }
        kernels->gemm->multiply(&product);
    }
}
