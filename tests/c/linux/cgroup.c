/* The CPU quota and the count of cores, read from made-up /proc and /sys trees. */
#define _GNU_SOURCE
#include <ftw.h>
#include <runtime/affinity.h>
#include <stdio.h>
#include <sys/stat.h>

#include "suites.h"

#define OTHER_MOUNT "22 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw\n"
#define V2_AT(top, point)                                                                          \
    "30 22 0:26 " top " " point " rw,nosuid shared:4 master:2 - cgroup2 cgroup2 rw,nsdelegate\n"
#define V1_AT(top, point, controllers)                                                             \
    "31 22 0:27 " top " " point " rw - cgroup cgroup rw," controllers "\n"
#define V2 OTHER_MOUNT V2_AT("/", "/cg")
#define V1 OTHER_MOUNT V1_AT("/", "/set", "cpuset") V1_AT("/", "/cg", "cpu,cpuacct")
#define V2_QUOTA(directory, cpus) {directory "/cpu.max", #cpus "00000 100000\n"}
#define V1_QUOTA(directory, quota)                                                                 \
    {directory "/cpu.cfs_quota_us", #quota "\n"}, {directory "/cpu.cfs_period_us", "100000\n"}

typedef struct {
    const char *name;
    int cpus;
    const char *mountinfo, *groups, *files[6][2];
} tree;

static const tree TREES[] = {
    {"no /proc", 0},
    {"no cgroup mount", 0, OTHER_MOUNT, "0::/\n", {V2_QUOTA("cg", 2)}},
    {"v2 at the root, which has no cpu.max", 0, V2, "0::/\n"},
    {"v2 with no limit", 0, V2, "0::/a\n", {{"cg/a/cpu.max", "max 100000\n"}}},
    {"v2 in a container's namespace", 2, V2, "0::/\n", {V2_QUOTA("cg", 2)}},
    {"one and a half CPUs", 2, V2, "0::/\n", {{"cg/cpu.max", "75000 50000\n"}}},
    {"a hundredth of a CPU", 1, V2, "0::/\n", {{"cg/cpu.max", "1000 100000\n"}}},
    {"a tighter parent",
     3,
     V2,
     "0::/a/b/c\n",
     {V2_QUOTA("cg/a", 3), {"cg/a/b/cpu.max", "max 100000\n"}, V2_QUOTA("cg/a/b/c", 8)}},
    {"a tighter child",
     2,
     V2,
     "0::/a/b\n",
     {V2_QUOTA("cg/a", 6), V2_QUOTA("cg/a/b", 2), V2_QUOTA("cg/a/sibling", 1)}},
    {"a child without the controller", 4, V2, "0::/a/b\n", {V2_QUOTA("cg/a", 4)}},
    {"a colon in the path", 2, V2, "0::/pod.slice:cri:1\n", {V2_QUOTA("cg/pod.slice:cri:1", 2)}},
    {"a name that starts with two dots", 2, V2, "0::/..a\n", {V2_QUOTA("cg/..a", 2)}},
    {"outside the namespace", 0, V2, "0::/../a\n", {V2_QUOTA("cg", 2), V2_QUOTA("a", 1)}},
    {"a space in the mount point", 2, V2_AT("/", "/c\\040g"), "0::/a\n", {V2_QUOTA("c g/a", 2)}},
    {"a mount of a subtree",
     2,
     V2_AT("/pod", "/cg"),
     "0::/pod/a\n",
     {V2_QUOTA("cg/a", 2), V2_QUOTA("cg/pod/a", 1)}},
    {"a mount of another subtree",
     0,
     V2_AT("/pod", "/cg"),
     "0::/pod2\n",
     {V2_QUOTA("cg", 2), V2_QUOTA("cg2", 2)}},
    {"a period of 0", 0, V2, "0::/\n", {{"cg/cpu.max", "200000 0\n"}}},
    {"an empty cpu.max", 0, V2, "0::/\n", {{"cg/cpu.max", ""}}},
    {"cut lines",
     0,
     " - \n1 2 - cgroup2 none rw\n1 2 3 / /cg - cgroup2\n",
     "0\n",
     {V2_QUOTA("cg", 2)}},
    {"v1 with no limit", 0, V1, "4:cpu,cpuacct:/\n", {V1_QUOTA("cg", -1)}},
    {"v1 beside cpuset",
     2,
     V1,
     "5:cpuset:/b\n4:cpuacct,cpu:/a\n",
     {V1_QUOTA("cg/a", 200000), V1_QUOTA("cg/b", 100000), V1_QUOTA("set/a", 100000)}},
    {"v1 with a tighter parent",
     3,
     V1,
     "4:cpu:/a/b\n",
     {V1_QUOTA("cg/a", 250000), V1_QUOTA("cg/a/b", -1)}},
    {"v1 in a container",
     2,
     V1_AT("/docker/1f", "/cg", "cpu"),
     "4:cpu:/docker/1f\n",
     {V1_QUOTA("cg", 200000)}},
    {"v1 and v2 together",
     2,
     V2_AT("/", "/unified") V1,
     "1:name=systemd:/b\n4:cpu:/a\n0::/b\n",
     {V1_QUOTA("cg/a", 200000)}},
};

static void write_file(const char *root, const char *name, const char *text) {
    char path[256];
    if (!text) return;
    snprintf(path, sizeof path, "%s/%s", root, name);
    for (char *slash = path + strlen(root); (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = 0;
        mkdir(path, 0700);
    }
    FILE *file = must_have(fopen(path, "w"));
    fputs(text, file);
    fclose(file);
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *walk) {
    (void)facts, (void)kind, (void)walk;
    return remove(path);
}

static void check_tree(const tree *t) {
    char root[] = "/tmp/tensorkit-cgroup-XXXXXX";
    must_have(mkdtemp(root));
    write_file(root, "proc/self/mountinfo", t->mountinfo);
    write_file(root, "proc/self/cgroup", t->groups);
    for (int i = 0; i < COUNT_OF(t->files); i++) write_file(root, t->files[i][0], t->files[i][1]);
    const int cpus = tki_cgroup_cpus(root);
    check(cpus == t->cpus, "cgroup, %s: %d CPUs, not %d", t->name, cpus, t->cpus);
    nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

/* With no topology each allowed CPU counts, and siblings count once. */
static void check_cores(void) {
    char root[] = "/tmp/tensorkit-cores-XXXXXX", name[100];
    cpu_set_t allowed;
    must_have(mkdtemp(root));
    CHECK(sched_getaffinity(0, sizeof allowed, &allowed) == 0);
    CHECK(tki_count_cores(root) == CPU_COUNT(&allowed));
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        snprintf(name, sizeof name, "sys/devices/system/cpu/cpu%d/topology/thread_siblings_list",
                 cpu);
        if (CPU_ISSET(cpu, &allowed)) write_file(root, name, cpu % 2 ? "0-1023\n" : "0,1023\n");
    }
    CHECK(tki_count_cores(root) == 1);
    nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

void check_cgroup(int scale) {
    (void)scale;
    check_cores();
    for (int i = 0; i < COUNT_OF(TREES); i++) check_tree(&TREES[i]);

    /* An overlay with many layers has a line longer than any path. */
    static char mounts[10000];
    snprintf(mounts, sizeof mounts, "1 0 0:1 / / rw - overlay overlay lowerdir=%09000d\n" V2, 0);
    check_tree(&(tree){"a long line", 2, mounts, "0::/\n", {V2_QUOTA("cg", 2)}});
}
