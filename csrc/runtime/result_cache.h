/* Memory for the arrays that Python returns. A few freed buffers are kept for the next ones. */
#pragma once

#include "../common.h"

TK_API void *tk_private_result_allocate(size_t bytes);
TK_API size_t tk_private_result_bytes(void *result);
TK_API void tk_private_result_free(void *result);
