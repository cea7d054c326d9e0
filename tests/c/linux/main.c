/* Runs the named suites: linux SCALE SUITE... "settings" and "fork" test first use, so they lead.
 */
#include <stdio.h>

#include "suites.h"

bool threads_are_eager;

int __real_tki_threads_for(tki_team *team, double nanoseconds);
int __wrap_tki_threads_for(tki_team *team, double nanoseconds) {
    return __real_tki_threads_for(team, threads_are_eager ? 1e6 + nanoseconds : nanoseconds);
}

static const struct {
    const char *name;
    void (*check)(int scale);
    bool eager;
} SUITES[] = {
    {"settings", check_settings},   {"faults", check_faults, true},   {"pool", check_pool},
    {"fork", check_fork, true},     {"callers", check_callers, true}, {"tasks", check_tasks},
    {"hosted", check_hosted, true}, {"cgroup", check_cgroup},         {"scaling", check_scaling},
};

int main(int argc, char **argv) {
    const int scale = argc > 2 ? atoi(argv[1]) : 0;
    if (scale < 1) return puts("usage: linux SCALE SUITE..."), 2;
    for (char **name = argv + 2; *name; name++) {
        int i = 0;
        while (i < COUNT_OF(SUITES) && strcmp(SUITES[i].name, *name) != 0) i++;
        if (!check(i < COUNT_OF(SUITES), "there is no suite named %s", *name)) continue;
        threads_are_eager = SUITES[i].eager;
        SUITES[i].check(scale);
    }
    return finish_checks();
}
