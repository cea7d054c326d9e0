/* The one list of the quantised formats, from which every table follows. */
#pragma once

#include "../../common.h"

/* Each has a header of its name here. After its tk_format come the weights and the bytes in a
 * block, and its lowest and highest weight, in units of the largest float16. */
#define TKI_EACH_FORMAT(X)                                                                         \
    X(q8_0, TK_Q8_0, 32, 34, -128, 128)                                                            \
    X(q5_0, TK_Q5_0, 32, 22, -16, 16)                                                              \
    X(q4_0, TK_Q4_0, 32, 18, -8, 8)                                                                \
    X(q6_k, TK_Q6_K, 256, 210, -32 * 128, 32 * 128)                                                \
    X(q4_k, TK_Q4_K, 256, 144, -63, 63 * 14)

/* Tables are indexed by tk_format, so they also have a place for TK_UNQUANTIZED. */
#define TKI_PLUS_ONE(...) +1
enum { TKI_NUM_FORMATS = 1 TKI_EACH_FORMAT(TKI_PLUS_ONE) };
