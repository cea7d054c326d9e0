/* Part of a panel with nothing left to decode, for when many strips read it. It is a format of its
 * own: a unit is one span's codes, a byte each, and then two floats. Those are the scales of its
 * groups, or a scale and a min. */
#pragma once

#include "../formats/unit.h"

/* So many spans stay in L1, and are whole units of every format. */
enum { DECODED_SPANS = 16, CODE_WORDS = TKI_SPAN / 4, DECODED_WORDS = CODE_WORDS + 2 };

static inline words decoded_codes(columns at, int64_t group, int step) {
    return load_word(at, 4 * group + step);
}

static inline vec decoded_scale(columns at, int64_t group) {
    return (vec)load_word(at, CODE_WORDS + group);
}

static inline vec decoded_min(columns at, IGNORED int64_t group) {
    return (vec)load_word(at, CODE_WORDS + 1);
}

INLINE decoder decoded_form(decoder f) {
    return (decoder){TKI_SPAN, 4 * DECODED_WORDS, f.group,       f.bits,
                     f.offset, decoded_codes,     decoded_scale, f.min ? decoded_min : NULL};
}

INLINE void decode_spans(decoder f, const char *units, int spans, char *decoded) {
    const int parts = TKI_SPAN / f.group, steps = f.group / 4, in_unit = f.weights / TKI_SPAN;
    NO_UNROLL for (int span = 0; span < spans; span++) {
        NO_UNROLL for (int v = 0; v < TKI_PANEL_VECTORS; v++) {
            const columns from = {(char *)units + span / in_unit * f.bytes * PANEL_COLUMNS, v};
            const columns to = {decoded + span * DECODED_WORDS * WORD_ROW, v};
            UNROLL for (int part = 0; part < parts; part++) {
                const int group = span % in_unit * parts + part;
                UNROLL for (int step = 0; step < steps; step++) {
                    store_word(to, part * steps + step, f.codes(from, group, step));
                }
                store_word(to, CODE_WORDS + part, (words)f.scale(from, group));
                if (f.min) store_word(to, CODE_WORDS + 1, (words)f.min(from, group));
            }
        }
    }
}
