#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include "../common.h"

#ifdef __linux__
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "affinity.h"

/* Before glibc 2.34 these are in libdl, which nobody should have to link for this. */
#pragma weak dlsym
#pragma weak dlclose

enum { MASK_BYTES = sizeof(tki_cpu_mask), MOST_CPUS = 8 * MASK_BYTES };

static bool is_same(const tki_cpu_mask *a, const tki_cpu_mask *b) {
    return memcmp(a, b, MASK_BYTES) == 0;
}

typedef struct {
    int skipped;
    char path[4096];
} runtime_search;

/* Wheels rename their copies, as in libgomp-a34b3233.so.1. */
static int find_openmp(struct dl_phdr_info *library, size_t size, void *argument) {
    runtime_search *search = argument;
    const char *path = library->dlpi_name ? library->dlpi_name : "";
    (void)size;
    if (!strstr(path, "libgomp") && !strstr(path, "libomp") && !strstr(path, "libiomp")) return 0;
    return search->skipped-- == 0 && snprintf(search->path, sizeof search->path, "%s", path) > 0;
}

/* If `own` is one of the runtime's first `candidates` places, adds all of them to `cpus`. */
static void add_places(void *runtime, const tki_cpu_mask *own, int candidates, tki_cpu_mask *cpus) {
    int (*num_places)(void) = (int (*)(void))dlsym(runtime, "omp_get_num_places");
    int (*num_cpus)(int) = (int (*)(int))dlsym(runtime, "omp_get_place_num_procs");
    void (*get_cpus)(int, int *) = (void (*)(int, int *))dlsym(runtime, "omp_get_place_proc_ids");
    int *numbers = num_places && num_cpus && get_cpus ? malloc(MOST_CPUS * sizeof *numbers) : NULL;
    tki_cpu_mask all = {0};
    bool is_a_place = false;
    for (int place = 0; numbers && place < num_places() && num_cpus(place) <= MOST_CPUS; place++) {
        tki_cpu_mask found = {0};
        get_cpus(place, numbers);
        for (int i = 0; i < num_cpus(place); i++) CPU_SET_S(numbers[i], MASK_BYTES, found.sets);
        is_a_place |= place < candidates && is_same(&found, own);
        CPU_OR_S(MASK_BYTES, all.sets, all.sets, found.sets);
    }
    if (is_a_place) CPU_OR_S(MASK_BYTES, cpus->sets, cpus->sets, all.sets);
    free(numbers);
}

/* Told to bind its threads, an OpenMP runtime confines the main thread to its first place, perhaps
 * before this library is loaded, and its others to any. Its places are then the one record of what
 * the process was given. Any other mask is the user's own, and stands. */
static void add_openmp_places(const tki_cpu_mask *own, bool is_main, tki_cpu_mask *cpus) {
    const bool binds = getenv("OMP_PROC_BIND") || getenv("OMP_PLACES") ||
                       getenv("GOMP_CPU_AFFINITY") || getenv("KMP_AFFINITY");
    if (!binds || !dlsym || !dlclose) return;
    /* Looked up, since glibc warns of any static program that names it. */
    void *(*open_library)(const char *, int) =
        (void *(*)(const char *, int))dlsym(RTLD_DEFAULT, "dlopen");
    runtime_search search;
    for (int index = 0; open_library; index++) {
        search.skipped = index;
        if (!dl_iterate_phdr(find_openmp, &search)) return;
        void *runtime = open_library(search.path, RTLD_LAZY | RTLD_NOLOAD);
        if (!runtime) continue;
        add_places(runtime, own, is_main ? 1 : MOST_CPUS, cpus);
        dlclose(runtime);
    }
}

/* The process's mask is its main thread's. */
static bool find_cpus(bool of_process, tki_cpu_mask *cpus) {
    tki_cpu_mask given, before, after;
    if (sched_getaffinity(of_process ? getpid() : 0, MASK_BYTES, given.sets) != 0 ||
        sched_getaffinity(0, MASK_BYTES, before.sets) != 0)
        return false;
    *cpus = given;
    if (CPU_COUNT_S(MASK_BYTES, given.sets) >= sysconf(_SC_NPROCESSORS_CONF)) return true;
    add_openmp_places(&given, of_process || syscall(SYS_gettid) == getpid(), cpus);
    /* LLVM's runtime starts when it is first asked, and then binds whoever asked. */
    if (sched_getaffinity(0, MASK_BYTES, after.sets) == 0 && !is_same(&before, &after))
        sched_setaffinity(0, MASK_BYTES, before.sets);
    return true;
}

/* The lowest CPU of the same core, which starts the list of its siblings. */
static int core_of(const char *root, int cpu) {
    char path[512];
    snprintf(path, sizeof path, "%s/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list",
             root, cpu);
    FILE *file = fopen(path, "re");
    int first = cpu;
    if (file && fscanf(file, "%4d", &first) != 1) first = cpu;
    if (file) fclose(file);
    return first;
}

int tki_count_cores(const char *root) {
    tki_cpu_mask cpus, cores = {0};
    if (!find_cpus(true, &cpus)) return 0;
    for (int cpu = 0; cpu < MOST_CPUS; cpu++)
        if (CPU_ISSET_S(cpu, MASK_BYTES, cpus.sets))
            CPU_SET_S(core_of(root, cpu), MASK_BYTES, cores.sets);
    return CPU_COUNT_S(MASK_BYTES, cores.sets);
}

void tki_place_worker(pthread_t thread, bool serves_process) {
    tki_cpu_mask cpus, inherited;
    if (find_cpus(serves_process, &cpus) && sched_getaffinity(0, MASK_BYTES, inherited.sets) == 0 &&
        !is_same(&cpus, &inherited))
        pthread_setaffinity_np(thread, MASK_BYTES, cpus.sets);
}

void tki_start_detour(tki_detour *detour, pthread_t thread) {
    if (detour->is_taken) return;
    cpu_set_t *sets = detour->left.sets;
    detour->cpu = sched_getcpu();
    if (detour->cpu < 0 || pthread_getaffinity_np(thread, MASK_BYTES, sets) != 0 ||
        !CPU_ISSET_S(detour->cpu, MASK_BYTES, sets))
        return;
    CPU_CLR_S(detour->cpu, MASK_BYTES, sets);
    detour->is_taken =
        CPU_COUNT_S(MASK_BYTES, sets) > 0 && pthread_setaffinity_np(thread, MASK_BYTES, sets) == 0;
}

/* A mask that somebody else has set in the meantime stands. */
void tki_end_detour(tki_detour *detour) {
    tki_cpu_mask now;
    if (detour->is_taken && sched_getaffinity(0, MASK_BYTES, now.sets) == 0 &&
        is_same(&now, &detour->left)) {
        CPU_SET_S(detour->cpu, MASK_BYTES, now.sets);
        sched_setaffinity(0, MASK_BYTES, now.sets);
    }
    detour->is_taken = false;
}
#endif
