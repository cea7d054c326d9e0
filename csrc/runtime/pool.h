/* Our own threads. A pool serves one call at a time. */
#pragma once

#include "pass.h"

/* An idle worker spins for at least this long before it sleeps. */
enum { TKI_SPIN_NANOSECONDS = 100000 };

typedef struct tki_pool tki_pool;

/* Takes the pool that is kept in `home`, and makes it first if need be. NULL if another call has
 * it, or there is no memory. */
tki_pool *tki_pool_acquire(_Atomic(tki_pool *) *home);
void tki_pool_release(tki_pool *pool);

/* Starts workers until there are `threads`, the caller included. Returns how many of those it has.
 * They may run where the process may, or else only where the caller may. */
int tki_pool_grow(tki_pool *pool, int threads, bool serves_process);

/* Gives a pass its runs. It needs those on an application's threads too. */
void tki_pool_lend_runs(tki_pool *pool, tki_pass *pass);

void tki_pool_run(tki_pool *pool, const tki_pass *pass);

/* Stops the pool's threads, and frees it. NULL is ignored. */
void tki_pool_destroy(tki_pool *pool);
