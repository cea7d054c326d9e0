/* A context: a number of threads, and whose they are. */
#pragma once

#include "pool.h"

/* The threads of an application. */
typedef struct {
    tk_parallel_for *parallel_for; /* NULL for our own */
    void *data;
    unsigned fork_count; /* of the process that has them */
} tki_host;

struct tk_context {
    atomic_int num_threads; /* 0 in the default context, until it is set */
    tki_host host;
    _Atomic(tki_pool *) pool;
    _Atomic int64_t last_wanted; /* when a call last could have used threads */
};

extern tk_context tki_default_context;

/* What tk_set_num_threads or TENSORKIT_NUM_THREADS has set, or 0. */
int tki_chosen_threads(void);

/* tk_set_num_threads for a limit that is lifted again: the usual number counts as not set. */
TK_API void tk_private_limit_threads(int num_threads);
