/* A strip of four rows by a decoded panel, on Arm's i8mm. A vector holds a square of two rows by
 * two columns. Each sum is scaled in the order of tile.h, so the bits are the same. */
#pragma once

#include "decoded.h"
#include "tile.h"

enum { ROW_PAIRS = INTEGER_TILE_ROWS / 2, COLUMN_PAIRS = PANEL_COLUMNS / 2 };

/* With fewer strips, arranging the codes costs more than it saves. */
INLINE int64_t rows_for_units(int64_t rows) {
    return rows < 3 * INTEGER_TILE_ROWS ? 0 : rows - rows % INTEGER_TILE_ROWS;
}

INLINE void begin_units(void) {}
INLINE void end_units(void) {}

/* From two steps of four columns to eight codes for each of two columns, twice. */
INLINE void arrange_codes(words *first, words *second) {
    const uint32x4_t x = (uint32x4_t)*first, y = (uint32x4_t)*second;
    *first = (words)vzip1q_u32(x, y), *second = (words)vzip2q_u32(x, y);
}

/* The low halves of x and y if `which` is 0, else the high ones. */
INLINE vec halves_of(vec x, vec y, int which) {
    const uint64x2_t a = (uint64x2_t)x, b = (uint64x2_t)y;
    return (vec)(which ? vzip2q_u64(a, b) : vzip1q_u64(a, b));
}

INLINE vec for_rows(float upper, float lower) { return (vec){upper, upper, lower, lower}; }

INLINE vec for_columns(const char *unit, int word, int pair) {
    uint64_t two;
    memcpy(&two, unit + word * WORD_ROW + pair * sizeof two, sizeof two);
    return (vec)vdupq_n_u64(two);
}

INLINE vec take_off_min(const char *unit, const tki_span *a, int pair, int part, vec total) {
    return vec_accumulate(total, -for_columns(unit, CODE_WORDS + 1 + part, pair),
                          for_rows(a[0].sums[part], a[1].sums[part]));
}

INLINE void add_squares(int mins, const tki_span *a, char *unit,
                        vec totals[ROW_PAIRS][COLUMN_PAIRS]) {
    ints sums[ROW_PAIRS][COLUMN_PAIRS] = {0};
    UNROLL for (int step = 0; step < TKI_SPAN / 8; step++) {
        vec rows[ROW_PAIRS];
        UNROLL for (int r = 0; r < ROW_PAIRS; r++) {
            rows[r] = halves_of((vec)vld1q_s8(a[2 * r].codes + step / 2 * 16),
                                (vec)vld1q_s8(a[2 * r + 1].codes + step / 2 * 16), step % 2);
        }
        UNROLL for (int c = 0; c < COLUMN_PAIRS; c++) {
            const words codes = load_word((columns){unit, c / 2}, 2 * step + c % 2);
            UNROLL for (int r = 0; r < ROW_PAIRS; r++) {
                __asm__("smmla %0.4s, %1.16b, %2.16b"
                        : "+w"(sums[r][c])
                        : "w"(rows[r]), "w"(codes));
            }
        }
    }
    UNROLL for (int r = 0; r < ROW_PAIRS; r++) {
        UNROLL for (int c = 0; c < COLUMN_PAIRS; c++) {
            vec total = totals[r][c];
            if (mins == 2) total = take_off_min(unit, a + 2 * r, c, 0, total);
            if (mins == 2) total = take_off_min(unit, a + 2 * r, c, 1, total);
            total = vec_fma(from_ints((words)sums[r][c]) * for_columns(unit, CODE_WORDS, c),
                            for_rows(a[2 * r].scale, a[2 * r + 1].scale), total);
            totals[r][c] = mins == 1 ? take_off_min(unit, a + 2 * r, c, 0, total) : total;
        }
    }
}

INLINE void multiply_strip(int mins, IGNORED int64_t rows, int spans, const tki_span *a,
                           char *decoded, tki_rows out, bool resumes) {
    vec totals[ROW_PAIRS][COLUMN_PAIRS] = {0};
    if (resumes) {
        UNROLL for (int r = 0; r < ROW_PAIRS; r++) {
            UNROLL for (int c = 0; c < COLUMN_PAIRS; c++) {
                totals[r][c] = halves_of(vec_load(row_of(out, 2 * r) + c / 2 * LANES),
                                         vec_load(row_of(out, 2 * r + 1) + c / 2 * LANES), c % 2);
            }
        }
    }
    NO_UNROLL for (; spans > 0; spans--, a += INTEGER_TILE_ROWS) {
        add_squares(mins, a, decoded, totals);
        decoded += decoded_words(TKI_SPAN, mins) * WORD_ROW;
    }
    FOR_TILE(INTEGER_TILE_ROWS) {
        vec_store(row_of(out, r) + v * LANES,
                  halves_of(totals[r / 2][2 * v], totals[r / 2][2 * v + 1], r % 2));
    }
}
