/* Part of a panel with nothing left to decode, for when many strips read it. It is a format of its
 * own: a unit is one span's codes, a byte each, and then its scales and its mins, as floats. */
#pragma once

#include "../formats/unit.h"
#include "contract.h"

/* So many spans stay in L1, and are whole units of every format. */
enum { DECODED_SPANS = 16, CODE_WORDS = TKI_SPAN / 4, MOST_DECODED_WORDS = CODE_WORDS + 3 };

typedef struct {
    _Alignas(vec) char bytes[DECODED_SPANS * MOST_DECODED_WORDS * WORD_ROW];
} decoded_spans;

static inline words decoded_codes(columns at, int64_t group, int step) {
    return load_word(at, 4 * group + step);
}

static inline vec decoded_scale(columns at, int64_t group) {
    return (vec)load_word(at, CODE_WORDS + group);
}

static inline vec decoded_min(columns at, int64_t part) {
    return (vec)load_word(at, CODE_WORDS + 1 + part);
}

INLINE int decoded_words(int group, int mins) { return CODE_WORDS + TKI_SPAN / group + mins; }

/* For every format with such groups and mins, and codes of no more than `bits`. A product needs to
 * know only whether codes have an offset, since the spans of `a` hold its effect. */
INLINE decoder decoded_form(int group, int bits, int mins) {
    return (decoder){TKI_SPAN,      4 * decoded_words(group, mins),
                     group,         bits,
                     mins ? 0 : 1,  decoded_codes,
                     decoded_scale, mins,
                     decoded_min};
}

INLINE void decode_spans(decoder f, const char *units, int spans, char *restrict decoded) {
    const int parts = TKI_SPAN / f.group, steps = f.group / 4, in_unit = f.weights / TKI_SPAN;
    NO_UNROLL for (int first = 0; first < spans;
                   first += in_unit, units += f.bytes * PANEL_COLUMNS) {
        NO_UNROLL for (int v = 0; v < TKI_PANEL_VECTORS; v++) {
            const columns from = {(char *)units, v};
            /* Spans past the last are decoded too, since a unit is whole. */
            NO_UNROLL for (int64_t span = 0; span < in_unit; span++) {
                const columns to = {
                    decoded + (first + span) * decoded_words(f.group, f.mins) * WORD_ROW, v};
                UNROLL for (int part = 0; part < parts; part++) {
                    UNROLL for (int step = 0; step < steps; step++) {
                        store_word(to, part * steps + step,
                                   f.codes(from, span * parts + part, step));
                    }
                    store_word(to, CODE_WORDS + part, (words)f.scale(from, span * parts + part));
                }
                UNROLL for (int part = 0; part < f.mins; part++) {
                    store_word(to, CODE_WORDS + 1 + part, (words)f.min(from, span * f.mins + part));
                }
            }
        }
    }
}

/* Clang learns a decoder's functions only after its inlining, so it needs a second level. */
#define DEFINE_DECODE(name)                                                                        \
    INLINE void name##_decode_inline(const char *units, int spans, char *restrict decoded) {       \
        decode_spans(name##_DECODER, units, spans, decoded);                                       \
    }                                                                                              \
    __attribute__((flatten)) static void name##_decode(const char *units, int spans,               \
                                                       char *restrict decoded) {                   \
        name##_decode_inline(units, spans, decoded);                                               \
    }

/* A format, for the loops that are compiled once for all. */
typedef struct {
    void (*decode_spans)(const char *units, int spans, char *restrict decoded);
    int span_bytes, offset, mins;
} panel_decoder;

/* Returns how many spans it decoded, from `first` on. */
INLINE int decode_from(const panel_decoder *f, const tki_integer_product *p, int64_t panel,
                       int64_t first, decoded_spans *decoded) {
    const int spans = (int)tki_min(p->spans - first, DECODED_SPANS);
    f->decode_spans(p->b + panel * p->panel_bytes + first * f->span_bytes, spans, decoded->bytes);
    return spans;
}
