/* Between floats and blocks. ops/view.h says what these trust.
 *
 * Views are matrices. Blocks are rows of contiguous bytes, whatever their view's type says. */
#pragma once

#include "../ops/view.h"
#include "../runtime/team.h"

typedef struct {
    const char *name;
    int weights, bytes;    /* in a block */
    float lowest, highest; /* the values that its scales reach */
} tki_format;

/* NULL for an unknown format. */
TK_API const tki_format *tk_private_format(tk_format format);

/* Whether every value is in the format's range, which NaN is not. */
bool tki_format_holds(tki_team *team, tk_format format, const tk_view *x);

/* A value out of range is TK_ERR_ARGUMENT. */
TK_API tk_status tk_private_quantize(tk_context *ctx, tk_format format, const tk_view *x,
                                     const tk_view *blocks);
TK_API tk_status tk_private_dequantize(tk_context *ctx, tk_format format, const tk_view *blocks,
                                       const tk_view *out);
