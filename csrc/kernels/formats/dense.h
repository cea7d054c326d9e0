/* The order in which a unit keeps codes of 2 to 6 bits, for formats whose blocks have a slower one.
 *
 * A "run" is 32 codes, so eight steps, and has a word for each bit of a code. Each byte holds as
 * many whole codes as fit, which a shift and a mask decode. The other codes lie end to end in the
 * bits that are left over. A block instead splits every code of 3, 5 or 6 bits in two. */
#pragma once

#include "../../simd/dot4.h"
#include "unit.h"

enum { RUN_STEPS = TKI_SPAN / 4, MOST_RUNS = 8, MOST_FIELDS = 3 };

/* `width` bits from bit `at` of each byte of a word, which are a code's from bit `to` on. */
typedef struct {
    int64_t word;
    int at, width, to;
} field;

/* Where the four codes of a step lie. Fields that are not needed have no width. */
typedef struct {
    field fields[MOST_FIELDS];
} code_place;

INLINE words load_codes(columns at, code_place place) {
    words codes = {0};
    UNROLL for (int i = 0; i < MOST_FIELDS; i++) {
        const field f = place.fields[i];
        if (f.width <= 0) continue;
        codes |= masked(shifted(load_word(at, f.word), f.at, f.to),
                        each_byte(((1 << f.width) - 1) << f.to));
    }
    return codes;
}

/* Into words that were cleared. */
INLINE void add_codes(columns at, code_place place, words codes) {
    UNROLL for (int i = 0; i < MOST_FIELDS; i++) {
        const field f = place.fields[i];
        if (f.width <= 0) continue;
        const words bits = shifted(codes, f.to, f.at) & each_byte(((1 << f.width) - 1) << f.at);
        store_word(at, f.word, load_word(at, f.word) | bits);
    }
}

INLINE void clear_words(columns at, int64_t first, int count) {
    UNROLL for (int word = 0; word < count; word++) store_word(at, first + word, (words){0});
}

/* In the run that starts at word `first`. */
INLINE code_place dense_place(int64_t first, int bits, int step) {
    /* With an even number of bits, the pattern repeats within a run. */
    const int repeats = bits & -bits, count = bits / repeats, steps = RUN_STEPS / repeats;
    const int whole = 8 / bits, spare = 8 % bits;
    first += step / steps * count, step %= steps;
    if (step < count * whole)
        return (code_place){{{first + step / whole, step % whole * bits, bits}}};
    code_place place;
    const int start = (step - count * whole) * bits;
    UNROLL for (int i = 0; i < MOST_FIELDS; i++) {
        const int word = start / spare + i, from = i ? word * spare : start;
        const int end = (int)tki_min(start + bits, (word + 1) * spare);
        place.fields[i] = (field){first + word, 8 - spare + from % spare, end - from, from - start};
    }
    return place;
}

INLINE words dense_codes(columns at, int64_t first, int bits, int step) {
    return load_codes(at, dense_place(first, bits, step));
}

INLINE void store_dense(columns at, int first, int bits, int runs, const words *steps) {
    NO_UNROLL for (int run = 0; run < runs; run++, first += bits, steps += RUN_STEPS) {
        clear_words(at, first, bits);
        UNROLL for (int step = 0; step < RUN_STEPS; step++)
            add_codes(at, dense_place(first, bits, step), steps[step]);
    }
}

/* Moves codes between their places in a block and this order, within the words from `first` on. */
INLINE void rearrange_codes(columns at, int first, int bits, int runs,
                            code_place (*in_block)(int run, int step), bool into_unit) {
    words steps[MOST_RUNS * RUN_STEPS];
    NO_UNROLL for (int run = 0; run < runs; run++) {
        UNROLL for (int step = 0; step < RUN_STEPS; step++) {
            steps[run * RUN_STEPS + step] = into_unit
                                                ? load_codes(at, in_block(run, step))
                                                : dense_codes(at, first + run * bits, bits, step);
        }
    }
    if (into_unit) {
        store_dense(at, first, bits, runs, steps);
        return;
    }
    NO_UNROLL for (int run = 0; run < runs; run++) clear_words(at, first + run * bits, bits);
    NO_UNROLL for (int run = 0; run < runs; run++) {
        UNROLL for (int step = 0; step < RUN_STEPS; step++)
            add_codes(at, in_block(run, step), steps[run * RUN_STEPS + step]);
    }
}
