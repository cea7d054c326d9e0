/* The text behind tk_last_error. */
#pragma once

#include <inttypes.h>

#include "../common.h"

/* Keeps "function: message" as the calling thread's last failure, and returns `status`. */
__attribute__((cold, format(printf, 3, 4))) tk_status tki_fail(tk_status status,
                                                               const char *function,
                                                               const char *format, ...);
