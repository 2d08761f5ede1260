/* Made-up containers: the linker's --wrap gives the engine these files in place of the kernel's. */
#include "base/math.h"
#include "os/posix/kernel_files.h"
#include "support/testing.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

enum { MACHINE_CORES = 64, MACHINE_BYTES = 1 << 30 };

static struct container {
    const char *name;
    uint64_t cores, bytes;
    const char *groups;
    struct {
        const char *path, *text;
    } files[4];
} containers[] = {
    {"no_cgroups", MACHINE_CORES, MACHINE_BYTES, ""},
    {"no_limits", MACHINE_CORES, MACHINE_BYTES, "0::/\n", {{"cpu.max", "max 100000\n"}, {"memory.max", "max\n"}}},
    {"docker", 2, 4096, "0::/\n", {{"cpu.max", "150000 100000\n"}, {"memory.max", "4096\n"}}},
    {"a_tenth_of_a_core", 1, MACHINE_BYTES, "0::/\n", {{"cpu.max", "10000 100000\n"}}},
    {"a_parent_is_stricter",
     3,
     8192,
     "0::/pod/app\n",
     {{"pod/app/cpu.max", "800000 100000\n"}, {"pod/cpu.max", "150000 50000\n"}, {"pod/app/memory.max", "8192\n"}}},
    {"version_1",
     4,
     MACHINE_BYTES,
     "5:cpuset:/other\n4:cpuacct,cpu:/job\n",
     {{"cpu/job/cpu.cfs_quota_us", "400000\n"},
      {"cpu/job/cpu.cfs_period_us", "100000\n"},
      {"cpu/cpu.cfs_quota_us", "-1\n"},
      {"cpu/cpu.cfs_period_us", "100000\n"}}},
    {"version_1_with_its_group_at_the_root",
     2,
     MACHINE_BYTES,
     "4:cpu,cpuacct:/docker/1f2e\n",
     {{"cpu/cpu.cfs_quota_us", "200000\n"}, {"cpu/cpu.cfs_period_us", "100000\n"}}},
};
static const struct container *container;

static const char *contents(const char *path) {
    static const char root[] = "/sys/fs/cgroup/";
    if (!strcmp(path, "/proc/self/cgroup")) return container->groups;
    for (size_t i = 0; i < KILN_COUNT(container->files) && container->files[i].path; i++)
        if (!strncmp(path, root, strlen(root)) && !strcmp(path + strlen(root), container->files[i].path))
            return container->files[i].text;
    return NULL;
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's name */
int __wrap_open(const char *path, int flags, ...);
int __wrap_open(const char *path, int flags, ...) {
    (void)flags;
    const char *text = container ? contents(path) : NULL;
    const int file = text ? memfd_create("setting", 0) : -1;
    if (text) dprintf(file, "%s", text);
    return file;
}
/* NOLINTEND(bugprone-reserved-identifier) */

static void limits_are_found(void **state) {
    container = *state;
    assert_int_equal(kiln_cgroup_cores(MACHINE_CORES), container->cores);
    assert_int_equal(kiln_cgroup_limit("", "memory.max", MACHINE_BYTES), container->bytes);
}

int main(void) {
    struct CMUnitTest tests[KILN_COUNT(containers)];
    for (size_t i = 0; i < KILN_COUNT(containers); i++)
        tests[i] = (struct CMUnitTest){
            .name = containers[i].name, .test_func = limits_are_found, .initial_state = &containers[i]};
    return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
