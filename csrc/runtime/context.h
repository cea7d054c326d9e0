/* A context: a number of threads, and the pool that holds them. */
#pragma once

#include <stdatomic.h>

#include "pool.h"

struct tk_context {
    atomic_int num_threads; /* 0 until the default is known */
    _Atomic(tki_pool *) pool;
    _Atomic int64_t last_wanted; /* when a call last could have used threads */
};

extern tk_context tki_default_context;

/* Stops the pool's threads, and frees it. NULL is ignored. */
void tki_pool_destroy(tki_pool *pool);
