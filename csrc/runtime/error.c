#include "error.h"

#include <stdarg.h>
#include <stdio.h>

static _Thread_local char last_error[256];

tk_status tki_fail(tk_status status, const char *function, const char *format, ...) {
    const int used = snprintf(last_error, sizeof last_error, "%.64s: ", function);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(last_error + used, sizeof last_error - used, format, arguments);
    va_end(arguments);
    return status;
}

const char *tk_last_error(void) { return last_error; }
