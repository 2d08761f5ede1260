#include "os/system.h"

#include "os/file.h"
#include "os/posix/kernel_files.h"
#include "os/thread.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>
#include <time.h>
#include <unistd.h>

uint64_t kiln_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

double kiln_seconds(void) { return (double)kiln_nanoseconds() * 1e-9; }

void kiln_sleep(double seconds) {
    const time_t whole = (time_t)seconds;
    nanosleep(&(struct timespec){.tv_sec = whole, .tv_nsec = (long)((seconds - (double)whole) * 1e9)}, NULL);
}

const char *kiln_setting(const char *name) {
    const char *value = getauxval(AT_SECURE) ? NULL : getenv(name);
    return value && *value ? value : NULL;
}

const char *kiln_user_folder(kiln_folder_use use, const char **below) {
    const char *chosen = kiln_setting(use == KILN_FOR_CACHES ? "XDG_CACHE_HOME" : "XDG_DATA_HOME");
    *below = "";
    if (chosen && *chosen == '/') return chosen;
    *below = use == KILN_FOR_CACHES ? "/.cache" : "/.local/share";
    return kiln_setting("HOME");
}

int64_t kiln_process_id(void) { return getpid(); }
bool kiln_process_exists(int64_t id) { return id > 0 && id <= INT32_MAX && (!kill((pid_t)id, 0) || errno == EPERM); }

static void note_match(void *found, const char *file_name) {
    (void)file_name;
    *(bool *)found = true;
}

bool kiln_system_may_have_gpu(void) {
    /* DRM, NVIDIA, AMD's compute driver, WSL, and the vendors' drivers of phones and boards. */
    static const char *const nodes[] = {"dri", "nv[igh]*", "kfd", "dxg", "mali*", "kgsl*", "galcore", "pvr*"};
    bool found = access("/dev", R_OK) != 0; /* Android's apps may not look */
    for (size_t i = 0; i < sizeof nodes / sizeof *nodes && !found; i++)
        kiln_list_folder("/dev", nodes[i], note_match, &found);
    return found;
}

/* ---- Memory ---- */

uint64_t kiln_usable_memory(void) {
    struct sysinfo facts;
    const uint64_t swap = sysinfo(&facts) ? 0 : (uint64_t)facts.totalswap * facts.mem_unit;
    const uint64_t physical = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    const uint64_t memory = kiln_cgroup_limit("memory", "memory.limit_in_bytes", physical);
    return kiln_cgroup_limit("", "memory.max", memory) + kiln_cgroup_limit("", "memory.swap.max", swap);
}

/* getrusage() would count the memory of the process that started this one. */
uint64_t kiln_peak_resident_bytes(void) {
    FILE *status = fopen("/proc/self/status", "re");
    uint64_t kibibytes = 0;
    for (char line[256]; status && fgets(line, sizeof line, status);)
        if (!strncmp(line, "VmHWM:", 6)) kibibytes = strtoull(line + 6, NULL, 10);
    if (status) fclose(status);
    return kibibytes * 1024;
}

void *kiln_system_allocate(size_t bytes, size_t alignment) {
    void *block = NULL;
    return posix_memalign(&block, alignment, bytes) ? NULL : block;
}

void kiln_system_free(void *block) { free(block); }

void kiln_advise_huge_pages(void *block, size_t bytes) { madvise(block, bytes, MADV_HUGEPAGE); }

/* ---- Cores ---- */

uint64_t kiln_hardware_capabilities(void) {
    return (uint32_t)getauxval(AT_HWCAP) | (uint64_t)getauxval(AT_HWCAP2) << 32;
}

static cpu_set_t little_cores;

/* The slowest kind is little if it has under 60% of the fastest's capacity: a step would only wait for it. */
static void find_little_cores(void) {
    enum { FULL_CAPACITY = 1024 };
    uint64_t least = FULL_CAPACITY * 6 / 10;
    for (long core = 0, count = sysconf(_SC_NPROCESSORS_CONF); core < count && core < CPU_SETSIZE; core++) {
        char path[80];
        snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu%ld/cpu_capacity", core);
        const uint64_t capacity = kiln_number_in_file(path, FULL_CAPACITY);
        if (capacity > least) continue;
        if (capacity < least) CPU_ZERO(&little_cores);
        CPU_SET(core, &little_cores);
        least = capacity;
    }
}

/* The thread's cores, without the little ones unless that leaves fewer than two. */
static bool find_big_cores(cpu_set_t *cores) {
    static kiln_once once;
    kiln_call_once(&once, find_little_cores);
    if (sched_getaffinity(0, sizeof *cores, cores)) return false;
    cpu_set_t little;
    CPU_AND(&little, cores, &little_cores);
    if (CPU_COUNT(cores) - CPU_COUNT(&little) >= 2) CPU_XOR(cores, cores, &little);
    return true;
}

static int quota_cores;
static void find_quota(void) { quota_cores = (int)kiln_cgroup_cores(INT32_MAX); }

int kiln_core_count(void) {
    static kiln_once once;
    kiln_call_once(&once, find_quota);
    cpu_set_t cores;
    const int count = find_big_cores(&cores) ? CPU_COUNT(&cores) : (int)sysconf(_SC_NPROCESSORS_ONLN);
    return count < quota_cores ? count : quota_cores;
}

void kiln_keep_to_big_cores(int threads) {
    cpu_set_t cores;
    if (find_big_cores(&cores) && CPU_COUNT(&little_cores) && threads <= CPU_COUNT(&cores))
        sched_setaffinity(0, sizeof cores, &cores);
}
