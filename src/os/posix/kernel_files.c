#include "os/posix/kernel_files.h"

#include "os/file.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

/* The text is empty if the file cannot be read. */
static void read_text(const char *path, char *text, size_t size) {
    const int descriptor = kiln_file_open(path, KILN_OPEN_READ);
    const int64_t length = descriptor < 0 ? 0 : kiln_file_read_at(descriptor, text, size - 1, 0);
    if (descriptor >= 0) kiln_file_close(descriptor);
    text[length > 0 ? length : 0] = '\0';
}

/* "max" and -1, which mean no limit, give UINT64_MAX. `second` gets the number that follows, or 0. */
static uint64_t read_numbers(const char *path, uint64_t *second) {
    char text[64], *end;
    read_text(path, text, sizeof text);
    const uint64_t first = strtoull(text, &end, 10);
    if (second) *second = strtoull(end, NULL, 10);
    return end == text ? UINT64_MAX : first;
}

static uint64_t lower(uint64_t a, uint64_t b) { return a < b ? a : b; }

uint64_t kiln_number_in_file(const char *path, uint64_t most) { return lower(read_numbers(path, NULL), most); }

static bool lists_controller(const char *list, const char *controller) {
    for (const size_t length = strlen(controller);; list++) {
        if (strcspn(list, ",:") == length && !strncmp(list, controller, length)) return true;
        list += strcspn(list, ",:");
        if (*list != ',') return false;
    }
}

/* The process's group in a hierarchy, from lines such as "4:cpu,cpuacct:/docker/1f2e". */
static const char *find_group(char *lines, const char *controller) {
    for (char *line; (line = strsep(&lines, "\n"));) {
        const char *list = strchr(line, ':'), *group = list ? strchr(++list, ':') : NULL;
        if (group && lists_controller(list, controller)) return group + 1;
    }
    return "";
}

typedef uint64_t limit_reader(const char *folder, const char *setting);

/* A container may see its own group at the hierarchy's root, under another name: the walk ends there too. */
static uint64_t lowest_limit(const char *controller, limit_reader *read_limit, const char *setting, uint64_t most) {
    char lines[PATH_MAX], folder[PATH_MAX];
    read_text("/proc/self/cgroup", lines, sizeof lines);
    const int root = snprintf(folder, sizeof folder, "/sys/fs/cgroup%s%s", *controller ? "/" : "", controller);
    snprintf(folder + root, sizeof folder - (size_t)root, "%s/", find_group(lines, controller));
    for (char *slash; (slash = strrchr(folder + root, '/'));) {
        *slash = '\0';
        if (slash[-1] != '/') most = lower(most, read_limit(folder, setting));
    }
    return most;
}

static uint64_t read_setting(const char *folder, const char *setting, uint64_t *second) {
    char path[PATH_MAX + NAME_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, setting);
    return read_numbers(path, second);
}

static uint64_t read_number(const char *folder, const char *setting) { return read_setting(folder, setting, NULL); }

/* Version 2 has the period after the quota, and version 1 in a file of its own. */
static uint64_t read_cores(const char *folder, const char *setting) {
    uint64_t period;
    const uint64_t quota = read_setting(folder, setting, &period);
    if (quota == UINT64_MAX || !quota) return UINT64_MAX;
    if (!period) period = read_number(folder, "cpu.cfs_period_us");
    return period && period != UINT64_MAX ? (quota - 1) / period + 1 : UINT64_MAX;
}

uint64_t kiln_cgroup_limit(const char *controller, const char *setting, uint64_t most) {
    return lowest_limit(controller, read_number, setting, most);
}

uint64_t kiln_cgroup_cores(uint64_t most) {
    return lowest_limit("", read_cores, "cpu.max", lowest_limit("cpu", read_cores, "cpu.cfs_quota_us", most));
}
