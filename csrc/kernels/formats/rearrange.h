/* Moves the bits of codes from a block's order to one that decodes with no variable shift. Each of
 * these also undoes itself. A "run" is 32 codes. */
#pragma once

#include "unit.h"

/* Among `count` words from `first` on, swaps the bits `mask` of each word with those `distance`
 * higher in the word that is `apart` before it. */
NOINLINE void swap_between(columns at, int first, int count, int apart, uint32_t mask,
                           int distance) {
    for (int start = first; start < first + count; start += 2 * apart)
        NO_UNROLL for (int word = start; word < start + apart; word++) {
            const words high = load_word(at, word), low = load_word(at, word + apart);
            const words differ = (high >> distance ^ low) & mask;
            store_word(at, word, high ^ differ << distance);
            store_word(at, word + apart, low ^ differ);
        }
}

/* Of 32 words, each eight hold one run in their low nibbles, and another in their high ones. This
 * gives each run four words in q4_0's order. */
INLINE void separate_nibbles(columns at, int first) {
    swap_between(at, first, 32, 4, each_byte(15), 4);
}

/* Of 16 words, each four hold 16 pairs of bits from each of four runs. This gives each run one of
 * those words, in which a step's pairs are at twice its number. */
INLINE void separate_pairs(columns at, int first) {
    swap_between(at, first, 16, 2, each_byte(15), 4);
    swap_between(at, first, 16, 1, each_byte(0x33), 2);
}

/* Which of those 16 words then holds the first or the second `part` of a run. */
INLINE int64_t pairs_word(int64_t run, int64_t part) {
    return (run & 4) * 2 + 4 * part + (run & 3);
}

/* Each byte of eight words holds one bit from each of eight runs. This gives each run a word, in
 * which a step's bits are at its number. */
INLINE void separate_bits(columns at, int first) {
    swap_between(at, first, 8, 4, each_byte(15), 4);
    swap_between(at, first, 8, 2, each_byte(0x33), 2);
    swap_between(at, first, 8, 1, each_byte(0x55), 1);
}
