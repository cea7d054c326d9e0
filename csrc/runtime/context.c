/* Contexts, and the default number of threads. */
#include "context.h"

#include <stdlib.h>

#include "error.h"
#include "os.h"

tk_context tki_default_context;

static bool is_thread_count(int count) { return count >= 1 && count <= TKI_MAX_THREADS; }

static tk_status refuse_thread_count(const char *function, int count) {
    return tki_fail(TK_ERR_ARGUMENT, function, "num_threads is %d, not 1 to %d", count,
                    TKI_MAX_THREADS);
}

tk_status tk_context_create(int num_threads, tk_context **ctx) {
    if (!ctx) return tki_fail(TK_ERR_ARGUMENT, __func__, "ctx is NULL");
    if (!is_thread_count(num_threads)) return refuse_thread_count(__func__, num_threads);
    tk_context *made = calloc(1, sizeof *made);
    if (!made) return tki_fail(TK_ERR_MEMORY, __func__, "out of memory");
    atomic_store(&made->num_threads, num_threads);
    *ctx = made;
    return TK_OK;
}

void tk_context_destroy(tk_context *ctx) {
    if (ctx) tki_pool_destroy(atomic_load(&ctx->pool));
    free(ctx);
}

tk_status tk_set_num_threads(int num_threads) {
    if (!is_thread_count(num_threads)) return refuse_thread_count(__func__, num_threads);
    atomic_store(&tki_default_context.num_threads, num_threads);
    return TK_OK;
}

/* The variable's first number (OpenMP allows a list), or 0 if it holds no positive one. */
static long threads_in_variable(const char *name) {
    const char *text = getenv(name);
    char *end;
    long count = text ? strtol(text, &end, 10) : 0;
    if (count < 1) return 0;
    end += strspn(end, " \t");
    return *end == 0 || *end == ',' ? count : 0;
}

int tk_get_num_threads(void) {
    int current = atomic_load(&tki_default_context.num_threads);
    if (current) return current;
    long count = threads_in_variable("TENSORKIT_NUM_THREADS");
    if (!count) count = threads_in_variable("OMP_NUM_THREADS");
    if (!count) count = tki_allowed_cpus();
    atomic_compare_exchange_strong(&tki_default_context.num_threads, &current,
                                   (int)tki_min(count, TKI_MAX_THREADS));
    return atomic_load(&tki_default_context.num_threads);
}
