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

static tk_status create(const char *function, int num_threads, tki_host host, tk_context **ctx) {
    if (!ctx) return tki_fail(TK_ERR_ARGUMENT, function, "ctx is NULL");
    if (!is_thread_count(num_threads)) return refuse_thread_count(function, num_threads);
    tk_context *made = calloc(1, sizeof *made);
    if (!made) return tki_fail(TK_ERR_MEMORY, function, "out of memory");
    atomic_store(&made->num_threads, num_threads);
    made->host = host;
    *ctx = made;
    return TK_OK;
}

tk_status tk_context_create(int num_threads, tk_context **ctx) {
    return create(__func__, num_threads, (tki_host){NULL}, ctx);
}

tk_status tk_context_create_hosted(int num_threads, tk_parallel_for *parallel_for, void *host,
                                   tk_context **ctx) {
    if (!parallel_for) return tki_fail(TK_ERR_ARGUMENT, __func__, "parallel_for is NULL");
    return create(__func__, num_threads, (tki_host){parallel_for, host, tki_fork_count()}, ctx);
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

/* Read at first use. Negative if it was chosen for this library, so that one word holds both. */
static int threads_of_surroundings(void) {
    static atomic_int kept;
    int found = atomic_load(&kept);
    if (found) return found;
    const long chosen = threads_in_variable("TENSORKIT_NUM_THREADS");
    long count = chosen ? chosen : threads_in_variable("OMP_NUM_THREADS");
    count = tki_min(count ? count : tki_allowed_cores(), TKI_MAX_THREADS);
    atomic_compare_exchange_strong(&kept, &found, (int)(chosen ? -count : count));
    return atomic_load(&kept);
}

int tki_chosen_threads(void) {
    const int set = atomic_load(&tki_default_context.num_threads);
    return set ? set : (int)tki_max(-threads_of_surroundings(), 0);
}

int tk_get_num_threads(void) {
    const int chosen = tki_chosen_threads();
    return chosen ? chosen : threads_of_surroundings();
}

void tk_private_limit_threads(int num_threads) {
    const int count = (int)tki_clamp(num_threads, 1, TKI_MAX_THREADS);
    atomic_store(&tki_default_context.num_threads, count == threads_of_surroundings() ? 0 : count);
}
