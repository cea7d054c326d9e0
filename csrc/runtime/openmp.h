/* The threads of an OpenMP runtime that another library has loaded, such as torch's. */
#pragma once

#include "team.h"

/* Its GOMP_parallel, omp_get_thread_num and omp_get_num_threads. */
typedef struct {
    void (*parallel)(void (*region)(void *), void *data, unsigned threads, unsigned flags);
    int (*thread_number)(void);
    int (*team_size)(void);
} tki_openmp;

/* tk_private_borrow_threads, for a runtime that is set to `threads`. With none, our own pool takes
 * its count. A count that was chosen for this library holds either way. */
TK_API void tk_private_borrow_openmp(const tki_openmp *runtime, int threads);
