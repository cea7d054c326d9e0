/* The one list of the quantised formats, from which every table follows. */
#pragma once

#include "../../common.h"

#define TKI_LARGEST_HALF 65504.0f

/* Each has a header of its name here. After its tk_format come the weights and the bytes in a
 * block, its largest scale, and its lowest and highest weight in units of that. */
#define TKI_EACH_FORMAT(X)                                                                         \
    X(q8_0, TK_Q8_0, 32, 34, TKI_LARGEST_HALF, -128, 128)                                          \
    X(q5_0, TK_Q5_0, 32, 22, TKI_LARGEST_HALF, -16, 16)                                            \
    X(q4_0, TK_Q4_0, 32, 18, TKI_LARGEST_HALF, -8, 8)                                              \
    X(q6_k, TK_Q6_K, 256, 210, TKI_LARGEST_HALF, -32 * 128, 32 * 128)                              \
    X(q4_k, TK_Q4_K, 256, 144, TKI_LARGEST_HALF, -63, 63 * 14)                                     \
    X(q4_1, TK_Q4_1, 32, 20, TKI_LARGEST_HALF, -1, 14)                                             \
    X(q5_1, TK_Q5_1, 32, 24, TKI_LARGEST_HALF, -1, 30)                                             \
    X(q2_k, TK_Q2_K, 256, 84, TKI_LARGEST_HALF, -15, 15 * 2)                                       \
    X(q3_k, TK_Q3_K, 256, 110, TKI_LARGEST_HALF, -4 * 32, 4 * 32)                                  \
    X(q5_k, TK_Q5_K, 256, 176, TKI_LARGEST_HALF, -63, 63 * 30)                                     \
    X(iq4_nl, TK_IQ4_NL, 32, 18, TKI_LARGEST_HALF, -127, 127)                                      \
    X(iq4_xs, TK_IQ4_XS, 256, 136, TKI_LARGEST_HALF, -127 * 32, 127 * 32)                          \
    X(mxfp4, TK_MXFP4, 32, 17, 0x1p124f, -12, 12)

/* Tables are indexed by tk_format, so they also have a place for TK_UNQUANTIZED. */
#define TKI_PLUS_ONE(...) +1
enum { TKI_NUM_FORMATS = 1 TKI_EACH_FORMAT(TKI_PLUS_ONE) };
