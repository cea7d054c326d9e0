/* Tests that reach inside the library, through its private headers and the linker's --wrap. */
#ifndef TESTS_SUITES_H
#define TESTS_SUITES_H

#include <ops/ops.h>
#include <runtime/os.h>

#include "../harness/call.h"

/* While set, the smallest calls use all of their context's threads. */
extern bool threads_are_eager;

void check_settings(int scale);
void check_faults(int scale);
void check_pool(int scale);
void check_scaling(int scale);
void check_fork(int scale);
void check_callers(int scale);
void check_hosted(int scale);
void check_tasks(int scale);
void check_cgroup(int scale);

#endif
