/* Finds the best k of a row. One vector comparison against a threshold rejects nearly every value.
 * The others become candidates, which are thinned to k whenever their buffer fills.
 *
 * Candidates stay in the order of their indices until the last, stable, sort: that settles ties.
 * No step's time depends on luck, so sorted or constant rows take linear time too. */
#pragma once

#include "../../simd/lanes.h"
#include "../kernel.h"
#include "contract.h"

/* A key is an integer that is larger for a better value: the magnitude's bits, with a sign. */
static const real_int WORST_KEY = BY_PRECISION(-0x7f800001, -0x7ff0000000000001);
static const real_int MAGNITUDE_BITS = ~(real_uint)0 >> 1;

/* Up to this many are sorted by counting, for each one, those that beat it. */
enum { FEW_CANDIDATES = LANES * REAL_BITS / 2 };

INLINE vec_mask load_keys(const real_int *keys) {
    vec_mask loaded;
    memcpy(&loaded, keys, sizeof loaded);
    return loaded;
}

INLINE void store_keys(real_int *keys, vec_mask x) { memcpy(keys, &x, sizeof x); }

/* `flip` is all ones to reverse the order, else 0. */
INLINE vec_mask keys_of(vec x, real_int flip) {
    const vec_mask negative = (vec_mask)x >> (REAL_BITS - 1);
    const vec_mask key = ((vec_mask)vec_abs(x) ^ negative) - negative;
    return ((vec_mask)vec_select(x != x, (vec)((vec_mask){0} - WORST_KEY), (vec)key) ^ flip) - flip;
}

INLINE real_int key_of(real x, real_int flip) {
    real_int bits;
    memcpy(&bits, &x, sizeof bits);
    const real_int negative = bits >> (REAL_BITS - 1);
    return ((x != x ? -WORST_KEY : ((bits & MAGNITUDE_BITS) ^ negative) - negative) ^ flip) - flip;
}

INLINE real value_of_key(real_int key) {
    const real_int bits = key < 0 ? -key | ~MAGNITUDE_BITS : key;
    real value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

INLINE real_int flip_of(const tki_selection *s) { return s->largest ? 0 : -1; }

/* Negated if the smallest are wanted, so that larger is better. */
INLINE vec oriented(vec x, real_int flip) { return (vec)((vec_mask)x ^ (flip & ~MAGNITUDE_BITS)); }

/* Lets whole vectors be read, by ending the keys with some that beat nothing. */
INLINE void pad_keys(real_int *keys, int64_t count) {
    store_keys(keys + count, (vec_mask){0} + (WORST_KEY - 1));
}

INLINE int64_t count_above(const real_int *keys, int64_t count, real_int limit) {
    int64_t above = 0;
    for (int64_t at = 0; at < count; at += LANES)
        above += __builtin_popcount(lane_bits(load_keys(keys + at) > limit));
    return above;
}

/* A key that at least k reach and at most k pass, by bisection. The keys are padded. */
static real_int dividing_key(const real_int *keys, int64_t count, int64_t k) {
    real_int low = keys[0], high = keys[0];
    for (int64_t i = 0; i < count; i++) {
        low = keys[i] < low ? keys[i] : low;
        high = keys[i] > high ? keys[i] : high;
    }
    while (low < high) {
        const real_int middle = low + (real_int)(((real_uint)high - (real_uint)low) / 2);
        const int64_t above = count_above(keys, count, middle);
        if (above == k) return middle + 1;
        low = above > k ? middle + 1 : low;
        high = above > k ? high : middle;
    }
    return low;
}

static void keep_best(tki_selection *s) {
    real_int *keys = s->keys;
    int64_t *indices = s->indices;
    const int64_t count = s->count;
    if (count <= s->k) return;
    pad_keys(keys, count);
    const real_int divide = dividing_key(keys, count, s->k);
    int64_t ties = s->k - count_above(keys, count, divide), kept = 0;
    for (int64_t i = 0; i < count; i++) {
        const real_int key = keys[i];
        keys[kept] = key, indices[kept] = indices[i];
        kept += (key > divide) | ((key == divide) & (ties > 0));
        ties -= key == divide;
    }
    s->count = kept;
    if (value_of_key(divide) < s->threshold) return;
    s->threshold = value_of_key(divide);
    s->admits_ties = false;
}

/* The k-th best of some groups' best values is no better than the k-th best of all. With twice as
 * many groups as k, it is nearly as good. */
static void raise_threshold(tki_selection *s, int64_t count, const real *x) {
    const int64_t groups = tki_round_up(2 * s->k, LANES);
    const real_int flip = flip_of(s);
    real_int *keys = s->spare_keys;
    if (count < 2 * groups) return;
    for (int64_t group = 0; group < groups; group += LANES) {
        vec best[2] = {vec_splat(-REAL_INFINITY), vec_splat(-REAL_INFINITY)};
        for (int64_t at = group; at + groups + LANES <= count; at += 2 * groups) {
            UNROLL for (int i = 0; i < 2; i++) {
                best[i] = vec_at_least(best[i], oriented(vec_load(x + at + i * groups), flip));
            }
        }
        const vec both = vec_at_least(best[0], best[1]);
        store_keys(keys + group,
                   keys_of(vec_select(both != both, vec_splat(-REAL_INFINITY), both), 0));
    }
    const real bound = value_of_key(dividing_key(keys, groups, s->k));
    if (bound <= s->threshold) return;
    s->threshold = bound;
    s->admits_ties = true;
}

/* The lanes that fail. NaN on either side fails nothing. */
INLINE vec_mask rejected(vec x, real_int flip, vec threshold, bool admits_ties) {
    return admits_ties ? oriented(x, flip) < threshold : oriented(x, flip) <= threshold;
}

/* Returns how many it added. */
INLINE int64_t add_lanes(tki_selection *s, int64_t count, vec x, unsigned lanes, int64_t index) {
    real_int keys[LANES];
    const int64_t before = count;
    store_keys(keys, keys_of(x, flip_of(s)));
    for (; lanes; lanes &= lanes - 1, count++) {
        ((real_int *)s->keys)[count] = keys[__builtin_ctz(lanes)];
        s->indices[count] = index + __builtin_ctz(lanes);
    }
    return count - before;
}

/* Scans from `at` until the end, or until the buffer is full. Returns where it stopped. */
INLINE int64_t scan(tki_selection *s, int64_t at, int64_t count, const real *x, int64_t first_index,
                    bool admits_ties) {
    const unsigned all = (1u << LANES) - 1;
    const real_int flip = flip_of(s);
    const vec threshold = vec_splat((real)s->threshold);
    const int64_t full = s->capacity - TKI_SELECTION_SLACK;
    int64_t held = s->count;
    for (; at + CHAINS * LANES <= count && held <= full; at += CHAINS * LANES) {
        uint64_t failed = 0;
        UNROLL for (int i = 0; i < CHAINS; i++) {
            const vec_mask fails =
                rejected(vec_load(x + at + i * LANES), flip, threshold, admits_ties);
            failed |= (uint64_t)lane_bits(fails) << i * LANES;
        }
        for (uint64_t passed = ~failed & (~0ull >> (64 - CHAINS * LANES)); passed;
             passed &= passed - 1) {
            const int64_t place = at + __builtin_ctzll(passed);
            ((real_int *)s->keys)[held] = key_of(x[place], flip);
            s->indices[held++] = first_index + place;
        }
    }
    for (; at < count && held <= full; at += LANES) {
        const vec values = vec_load_some(x + at, count - at);
        const unsigned present = all >> (LANES - tki_min(count - at, LANES));
        const unsigned failed = lane_bits(rejected(values, flip, threshold, admits_ties));
        held += add_lanes(s, held, values, present & ~failed, first_index + at);
    }
    s->count = held;
    return at;
}

static void offer(tki_selection *s, int64_t count, const void *values, int64_t first_index) {
    const real *x = values;
    if (s->is_crowded) raise_threshold(s, count, x);
    int thinnings = 0;
    for (int64_t at = 0; at < count;) {
        if (s->count > s->capacity - TKI_SELECTION_SLACK) keep_best(s), thinnings++;
        at = s->admits_ties ? scan(s, at, count, x, first_index, true)
                            : scan(s, at, count, x, first_index, false);
    }
    /* A row that keeps rising would make a candidate of every value. */
    s->is_crowded = thinnings > 1 || (s->is_crowded && first_index > 0 && thinnings > 0);
}

static void sort_by_counting(const tki_selection *s) {
    real_int *keys = s->keys;
    const int count = (int)s->count;
    pad_keys(keys, count);
    for (int first = 0; first < count; first += LANES) {
        const vec_mask own = load_keys(keys + first), places = lane_numbers() + first;
        const int end = (int)tki_min(first + LANES, count);
        vec_mask ranks = {0};
        for (int i = 0; i < first; i++) ranks -= keys[i] >= own;
        for (int i = first; i < end; i++) ranks -= keys[i] > own + (i < places);
        for (int i = end; i < count; i++) ranks -= keys[i] > own;
        for (int i = first; i < end; i++) s->spare_indices[ranks[i - first]] = s->indices[i];
    }
}

/* Equal digits in a row are the worst case for sorting by them, and keys in order have many. */
static int64_t *take_if_in_order(const tki_selection *s) {
    const real_int *keys = s->keys;
    const int64_t count = s->count;
    int64_t rises = 0;
    for (int64_t i = 1; i < count; i++) rises += keys[i] > keys[i - 1];
    if (rises == 0) return s->indices;
    if (rises < count - 1) return NULL;
    for (int64_t i = 0; i < count; i++) s->spare_indices[i] = s->indices[count - 1 - i];
    return s->spare_indices;
}

static int64_t *sort_by_digits(const tki_selection *s) {
    real_uint *keys[2] = {s->keys, s->spare_keys};
    int64_t *indices[2] = {s->indices, s->spare_indices};
    const int64_t count = s->count;
    int from = 0;
    for (int shift = 0; shift < REAL_BITS; shift += 8) {
        /* Best first, and the sign bit counts the other way. */
        const unsigned order = shift == REAL_BITS - 8 ? 0x7f : 0xff;
        const real_uint *source = keys[from];
        int64_t starts[256] = {0};
        for (int64_t i = 0; i < count; i++) starts[source[i] >> shift & 0xff]++;
        if (starts[source[0] >> shift & 0xff] == count) continue;
        for (int64_t digit = 0, total = 0; digit < 256; digit++) {
            const int64_t size = starts[digit ^ order];
            starts[digit ^ order] = total, total += size;
        }
        for (int64_t i = 0; i < count; i++) {
            const int64_t place = starts[source[i] >> shift & 0xff]++;
            keys[1 - from][place] = source[i], indices[1 - from][place] = indices[from][i];
        }
        from = 1 - from;
    }
    return indices[from];
}

static int64_t *best_indices(tki_selection *s) {
    if (s->count > tki_min(FEW_CANDIDATES, s->k + 3 * LANES)) keep_best(s);
    if (s->count > FEW_CANDIDATES) {
        int64_t *in_order = take_if_in_order(s);
        return in_order ? in_order : sort_by_digits(s);
    }
    sort_by_counting(s);
    return s->spare_indices;
}

/* Puts each lane's key among that lane's `count` best, behind its equals. One falls off the end. */
INLINE void insert(vec_mask *keys, vec_mask *places, int count, vec_mask key, vec_mask place) {
    for (int i = count - 1; i >= 0; i--) {
        const vec_mask beats = key > keys[i];
        keys[i + 1] = (vec_mask)vec_select(beats, (vec)keys[i], (vec)keys[i + 1]);
        places[i + 1] = (vec_mask)vec_select(beats, (vec)places[i], (vec)places[i + 1]);
        keys[i] = (vec_mask)vec_select(beats, (vec)key, (vec)keys[i]);
        places[i] = (vec_mask)vec_select(beats, (vec)place, (vec)places[i]);
    }
}

static void best_across(int64_t rows, int64_t columns, tki_rows x, int64_t k, bool largest,
                        int64_t *best) {
    for (int64_t top = 0; top < rows; top += LANES) {
        vec_mask keys[TKI_FEW_BEST + 1], places[TKI_FEW_BEST + 1];
        for (int64_t column = 0; column < columns; column++) {
            const vec_mask key =
                keys_of(vec_load_some(row_of(x, column) + top, rows - top), largest ? 0 : -1);
            const vec_mask place = (vec_mask){0} + (real_int)column;
            const int count = (int)tki_min(column, k);
            keys[count] = key, places[count] = place;
            insert(keys, places, count, key, place);
        }
        for (int64_t i = 0; i < k; i++)
            for (int lane = 0; lane < tki_min(LANES, rows - top); lane++)
                best[i * rows + top + lane] = places[i][lane];
    }
}
