/* Compiles the integer kernels of one kind of matrix unit, and fills their table. The target's file
 * defines what table.h asks for, and DOT4_TARGET, whose kernels round a and take the rows that are
 * too few for the units. */
#include "../formats/all.h"
#include "overflow.h"

#if TKI_X86
#include "amx_strip.h"
#else
#include "i8mm_strip.h"
#endif

extern const tki_integer_kernels DOT4_TARGET;

/* The units take signed codes, so the sums need no start. */
static void prepare_codes(const panel_decoder *f, int spans, char *decoded) {
    typedef uint8_t bytes __attribute__((vector_size(VECTOR_BYTES)));
    const words offset = (words){0} + each_byte(f->offset);
    for (; spans > 0; spans--, decoded += decoded_words(TKI_SPAN, f->mins) * WORD_ROW)
        UNROLL for (int step = 0; step < CODE_WORDS * TKI_PANEL_VECTORS; step += 2) {
            const columns at = {decoded, step / CODE_WORDS};
            words first = (words)((bytes)load_word(at, step % CODE_WORDS) - (bytes)offset);
            words second = (words)((bytes)load_word(at, step % CODE_WORDS + 1) - (bytes)offset);
            arrange_codes(&first, &second);
            store_word(at, step % CODE_WORDS, first);
            store_word(at, step % CODE_WORDS + 1, second);
        }
}

#define DEFINE_STRIP(mins)                                                                         \
    NOINLINE void strip_with_##mins##_mins(int64_t rows, int spans, const tki_span *a,             \
                                           char *decoded, tki_rows out, bool resumes) {            \
        multiply_strip(mins, rows, spans, a, decoded, out, resumes);                               \
    }
DEFINE_STRIP(0)
DEFINE_STRIP(1)
DEFINE_STRIP(2)

static __typeof__(strip_with_0_mins) *const STRIP_BY_MINS[] = {strip_with_0_mins, strip_with_1_mins,
                                                               strip_with_2_mins};

/* The strips share out the fetching of what is decoded next, which follows in memory. */
NOINLINE void multiply_on_units(const panel_decoder *f, const tki_integer_product *p) {
    const int64_t strips = tki_ceil_div(p->rows, INTEGER_TILE_ROWS);
    const int64_t share = tki_ceil_div(DECODED_SPANS * f->span_bytes, strips);
    decoded_spans decoded;
    begin_units();
    for (int64_t panel = 0; panel < p->panels; panel++)
        for (int64_t first = 0; first < p->spans; first += DECODED_SPANS) {
            const int spans = decode_from(f, p, panel, first, &decoded);
            int64_t ahead = panel * p->panel_bytes + (first + spans) * f->span_bytes;
            prepare_codes(f, spans, decoded.bytes);
            for (int64_t top = 0; top < p->rows; top += INTEGER_TILE_ROWS, ahead += share) {
                const int64_t rows = tki_min(INTEGER_TILE_ROWS, p->rows - top);
                for (int64_t at = 0; at < share; at += TKI_CACHE_LINE)
                    prefetch_far(p->b, ahead + at);
                STRIP_BY_MINS[f->mins](rows, spans, p->a + top * p->spans + first * rows,
                                       decoded.bytes, sums_at(p, top, panel), first > 0);
            }
        }
    end_units();
}

/* A strip that is no taller than DOT4_TARGET's lies as that expects it. */
static void multiply_rest(tk_format format, const tki_integer_product *p, int64_t first_row) {
    const int64_t step = p->rows - first_row > INTEGER_TILE_ROWS ? 1 : p->panels;
    for (int64_t panel = 0; panel < p->panels; panel += step)
        for (int64_t top = first_row; top < p->rows; top += INTEGER_TILE_ROWS)
            DOT4_TARGET.formats[format].multiply(&(tki_integer_product){
                tki_min(INTEGER_TILE_ROWS, p->rows - top), step, p->spans, p->a + top * p->spans,
                p->b + panel * p->panel_bytes, p->panel_bytes, sums_at(p, top, panel)});
}

NOINLINE void multiply(tk_format format, const panel_decoder *f, bool can_overflow,
                       const tki_integer_product *p) {
    tki_integer_product most = *p;
    most.rows = rows_for_units(p->rows);
    if (most.rows) multiply_on_units(f, &most);
    if (can_overflow) redo_overflows(f, &most);
    multiply_rest(format, p, most.rows);
}

/* Scaling sums twice in a span would take as long as the units save, so such formats stay out. */
#define DEFINE_LOOPS(name, number, ...)                                                            \
    static int name##_slots(void) { return name##_DECODER.group == TKI_SPAN; }                     \
    static void name##_round_row(int64_t count, const float *x, tki_span *spans, int64_t stride) { \
        DOT4_TARGET.formats[number].round_row(count, x, spans, stride);                            \
    }                                                                                              \
    DEFINE_DECODE(name)                                                                            \
    static void name##_multiply(const tki_integer_product *p) {                                    \
        const decoder f = name##_DECODER;                                                          \
        multiply(number, &(panel_decoder){name##_decode, span_bytes(f), f.offset, f.mins},         \
                 can_overflow_early(f), p);                                                        \
    }
TKI_EACH_FORMAT(DEFINE_LOOPS)

SIMD_END

#define LIST_LOOPS(name, number, ...) [number] = {name##_slots, name##_round_row, name##_multiply},
const tki_integer_kernels TARGET = {INTEGER_TILE_ROWS, {TKI_EACH_FORMAT(LIST_LOOPS)}};
