#include "os/system.h"

#include "os/path.h"
#include "os/thread.h"
#include "os/windows/native.h"

#include <malloc.h>
#include <psapi.h>
#include <wchar.h>

uint64_t kiln_nanoseconds(void) {
    const int64_t second = 1000000000;
    LARGE_INTEGER now, rate;
    QueryPerformanceCounter(&now);
    QueryPerformanceFrequency(&rate);
    return (uint64_t)(now.QuadPart / rate.QuadPart * second + now.QuadPart % rate.QuadPart * second / rate.QuadPart);
}

double kiln_seconds(void) { return (double)kiln_nanoseconds() * 1e-9; }
void kiln_sleep(double seconds) { Sleep((DWORD)(seconds * 1e3 + 0.999)); }

/* ---- Settings ---- */

/* Each value that was ever asked for, as UTF-8, since callers keep them. */
static const char *keep_value(const wchar_t *wide) {
    static kiln_mutex lock;
    static struct value {
        struct value *next;
        char *text;
    } * values;
    char *text = kiln_narrow_text(wide);
    if (!text) return NULL;
    kiln_mutex_lock(&lock);
    struct value *value = values;
    while (value && strcmp(value->text, text) != 0) value = value->next;
    if (!value && (value = malloc(sizeof *value))) {
        *value = (struct value){values, text};
        values = value;
        text = NULL;
    }
    kiln_mutex_unlock(&lock);
    free(text);
    return value ? value->text : NULL;
}

const char *kiln_setting(const char *name) {
    wchar_t *wide_name = kiln_wide_text(name);
    const DWORD room = wide_name ? GetEnvironmentVariableW(wide_name, NULL, 0) : 0;
    wchar_t *wide = room ? calloc(room, sizeof *wide) : NULL;
    if (wide) GetEnvironmentVariableW(wide_name, wide, room);
    const char *value = wide && *wide ? keep_value(wide) : NULL;
    free(wide);
    free(wide_name);
    return value;
}

const char *kiln_user_folder(kiln_folder_use use, const char **below) {
    (void)use;
    *below = "";
    const char *folder = kiln_setting("LOCALAPPDATA");
    return folder && kiln_path_is_absolute(folder) ? folder : NULL;
}

/* ---- Processes ---- */

int64_t kiln_process_id(void) { return GetCurrentProcessId(); }

bool kiln_process_exists(int64_t id) {
    if (id <= 0 || id > UINT32_MAX) return false;
    const HANDLE process = OpenProcess(SYNCHRONIZE, FALSE, (DWORD)id);
    if (!process) return GetLastError() == ERROR_ACCESS_DENIED;
    const bool runs = WaitForSingleObject(process, 0) == WAIT_TIMEOUT;
    CloseHandle(process);
    return runs;
}

/* A machine that runs Windows nearly always has one. */
bool kiln_system_may_have_gpu(void) { return true; }

/* ---- Memory ---- */

uint64_t kiln_usable_memory(void) {
    MEMORYSTATUSEX status = {.dwLength = sizeof status};
    GlobalMemoryStatusEx(&status);
    return status.ullTotalPageFile > status.ullTotalPhys ? status.ullTotalPageFile : status.ullTotalPhys;
}

uint64_t kiln_peak_resident_bytes(void) {
    PROCESS_MEMORY_COUNTERS counters = {0};
    K32GetProcessMemoryInfo(GetCurrentProcess(), &counters, sizeof counters);
    return counters.PeakWorkingSetSize;
}

void *kiln_system_allocate(size_t bytes, size_t alignment) { return _aligned_malloc(bytes, alignment); }
void kiln_system_free(void *block) { _aligned_free(block); }

/* Large pages need a privilege that users lack. */
void kiln_advise_huge_pages(void *block, size_t bytes) { (void)block, (void)bytes; }

/* ---- Cores ---- */

/* The mask describes one group of up to 64 cores, and is empty for a process that spans several. */
int kiln_core_count(void) {
    DWORD_PTR own = 0, all = 0;
    GetProcessAffinityMask(GetCurrentProcess(), &own, &all);
    return own ? __builtin_popcountll(own) : (int)GetActiveProcessorCount(ALL_PROCESSOR_GROUPS);
}

void kiln_keep_to_big_cores(int threads) { (void)threads; }
uint64_t kiln_hardware_capabilities(void) { return 0; }
