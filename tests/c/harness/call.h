/* One drawn call of a public function, with the result that a plain reference expects.
 *
 * An operation says how to draw, predict and make its call. The seeded tests, the fuzzer and the
 * fault injector all go through that one description. */
#ifndef TESTS_CALL_H
#define TESTS_CALL_H

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "elements.h"
#include "formulas.h"
#include "guarded.h"
#include "source.h"

enum { MAX_ARRAYS = 20, MAX_INTEGERS = 12, MAX_MISTAKES = 200 };

typedef enum {
    SMALL,   /* sizes around the tile edges, 0 included */
    LARGE,   /* enough work for several threads */
    FULL,    /* no size below 2 and nothing left out, so that any one mistake is an error */
    VACUOUS, /* one enormous size beside zeros */
} call_shape;

enum {
    OUTPUT = 1,
    STRIDED = 2,
    OPTIONAL_ARRAY = 4,
    IN_PLACE = 8,    /* may be exactly another array */
    COPIED = 16,     /* read only by the call that makes a tk_prepacked or a graph */
    FIXED_TYPE = 32, /* has no type argument of its own */
    SPECIALS = 64,   /* may hold NaN and infinities */
};

typedef struct array {
    const char *name; /* NULL if the array is left out */
    int flags;
    element element;
    int64_t rows, columns, count;
    double *values; /* packed; an output's are what it holds before the call */
    double *expected, *tolerance;
    struct array *same_as;
    bool null_if_empty;

    /* Values that no element may have. */
    double bad_values[6];
    int num_bad_values;
    tk_status bad_value_status;

    /* The bytes before the call, the gaps between rows included. */
    unsigned char *image;
    int64_t bytes;

    /* The arguments. */
    void *data;
    int64_t type, stride;
} array;

/* Eight bytes that, put in place of an argument, must give `status`. TK_OK stands for any error. */
typedef struct {
    const char *name;
    void *argument;
    int64_t bits;
    tk_status status;
} mistake;

typedef struct call call;

typedef struct {
    const char *name;
    void (*draw)(call *c);
    void (*predict)(call *c);
    tk_status (*run)(const call *c, tk_context *ctx);
} operation;

struct call {
    const operation *operation;
    source *source;
    uint64_t seed;
    call_shape shape;
    bool specials, too_large;
    int64_t usual_type; /* most calls have one type throughout; -1 mixes them */
    bool is_narrow;     /* no array is float64 */
    bool splits_rows;   /* asks for the same result from several calls, where that is promised */

    int64_t integers[MAX_INTEGERS], kind;
    double parameter, alpha, second_alpha, beta;
    array arrays[MAX_ARRAYS];
    mistake mistakes[MAX_MISTAKES];
    int num_mistakes;
};

extern const operation GEMM, GEMM_BATCHED, GEMM_PREPACKED, ACTIVATION, DEACTIVATION, ELEMENTWISE,
    SOFTMAX, LAYER_NORM, ATTENTION, TRANSPOSE, BROADCAST_TO, PACK, UNPACK, SPLINE_BASIS,
    SPLINE_BASIS_BACKWARD, SPLINE_WEIGHTING, SPLINE_WEIGHTING_BACKWARD, SPLINE_CONV,
    SPLINE_CONV_BACKWARD;
extern const operation GATED_ACTIVATION, RMS_NORM, ROTARY, TOP_K;
extern const operation QUANTIZE, DEQUANTIZE, GEMM_BLOCKS, GEMM_QUANTIZED;

extern const operation GATED_BACKWARD, SOFTMAX_BACKWARD, RMS_NORM_BACKWARD, LAYER_NORM_BACKWARD,
    CROSS_ENTROPY, ATTENTION_BACKWARD, GEMM_EXPERTS, GEMM_TRANSPOSED, TAKE;

extern const operation GEMM_WITH, GEMM_PREPACKED_WITH, GEMM_BLOCKS_BFLOAT16, ATTENTION_BFLOAT16;

enum { NUM_OPERATIONS = 40 };
extern const operation *const OPERATIONS[NUM_OPERATIONS];

/* ---- drawing.c: the parts that operations are drawn from ---- */

void refuse_integer(call *c, const char *name, int64_t *argument, int64_t value, tk_status status);
void refuse_real(call *c, const char *name, double *argument, double value);
void refuse_elements(array *a, tk_status status, int count, const double *values);

/* Fills `count` integers from `first` on with sizes whose product is within the shape's budget. */
void draw_sizes(call *c, int first, int count, int64_t small_budget, int64_t large_budget);
int64_t draw_enum(call *c, int index, int count, tk_status status);
void draw_activation(call *c);
double draw_scale(call *c);
element draw_type(call *c);

/* Floats are filled with random values, and an output's with NaN unless beta is to read them. */
array *add_array(call *c, int index, const char *name, int flags, element type, int64_t rows,
                 int64_t columns);

static inline array *add_floats(call *c, int index, const char *name, int flags, int64_t rows,
                                int64_t columns) {
    return add_array(c, index, name, flags, draw_type(c), rows, columns);
}

/* Makes `a` the very memory of `output`, which has its shape. */
void share_memory(array *a, array *output);

/* ---- Predicting ---- */

static inline tk_activation activation_of(const call *c) {
    return (tk_activation){(tk_activation_kind)c->kind, c->parameter};
}

/* The epsilon of the arithmetic: float64's if one of the arrays in the bit set is float64. */
double epsilon_of(const call *c, unsigned arrays);

/* A sum's tolerance is first the sum of its terms' sizes, and bound_sums then scales it. */
static inline void add_term(array *out, int64_t at, double term, double size) {
    if (out->count == 0) return;
    out->expected[at] += term;
    out->tolerance[at] += size;
}

static inline void add_product(array *out, int64_t at, double term) {
    add_term(out, at, term, fabs(term));
}

void bound_sums(array *out, double epsilon, int64_t terms);
/* The same with what a `compute` may add, as a share of the terms' sizes. */
void bound_rounded_sums(array *out, double epsilon, int64_t terms, tk_compute compute);
void add_previous(const call *c, array *out);
void apply_activation(const call *c, array *out, double epsilon);

/* ---- call.c: making the call and judging it ---- */

/* Where arrays are put. One thread uses it at a time. */
typedef struct {
    guarded regions[MAX_ARRAYS];
} workspace;

void free_workspace(workspace *w);

/* NULL if the shape is VACUOUS and leaves some array enormous. */
call *draw_call(const operation *op, source *s, call_shape shape);
void free_call(call *c);

/* Copies each array against the guard page after it, if its bit is set, or the one before it. */
void place_arrays(call *c, workspace *w, unsigned at_end);

/* Like check, and describes the call. */
bool check_call(const call *c, bool passed, const char *what);

/* After a call that succeeded: the outputs are as predicted, and nothing else has changed. */
bool check_results(const call *c, const workspace *w);
bool check_untouched(const call *c, const workspace *w, const char *what);

/* Runs the call with each context, checks the first result, and wants the same bits of the rest. */
void check_on_contexts(call *c, workspace *w, tk_context *const *contexts, int count);

/* ---- mistakes.c ---- */

/* Spoils a FULL call in every way, one at a time. Each must give its status and write nothing. */
void check_mistakes(call *c, workspace *w);

/* ---- overlap.c and dims.c: cases with no arrays of their own ---- */

void check_drawn_overlap(source *s);
void check_drawn_dims(source *s);
void check_drawn_enumerator(source *s);

#define MATRIX(a) (a).data, (tk_dtype)(a).type, (a).stride
#define PACKED(a) (a).data, (tk_dtype)(a).type
#define INDICES(a) (a).data, (tk_index_type)(a).type
#define AS_INPUT(a) ((tk_input){PACKED(a)})
#define AS_OUTPUT(a) ((tk_output){PACKED(a)})

#endif
