/* The machine and the process: clocks, cores, memory and settings. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A clock that only goes forward. */
uint64_t kiln_nanoseconds(void);
double kiln_seconds(void);
void kiln_sleep(double seconds);

/* The cores that this process may run on, without a phone's little ones, and within a container's CPU quota. */
int kiln_core_count(void);
/* Keeps the calling thread, which is one of `threads`, off the little cores if all those threads fit on the others. */
void kiln_keep_to_big_cores(int threads);
/* Linux's AT_HWCAP, and AT_HWCAP2 in the upper half, in which an Arm processor's extensions are listed. */
uint64_t kiln_hardware_capabilities(void);

/* The bytes of memory and swap space, or what the container allows if that is less. */
uint64_t kiln_usable_memory(void);
/* The most memory that this process has had resident. */
uint64_t kiln_peak_resident_bytes(void);
/* Released with kiln_system_free(). */
void *kiln_system_allocate(size_t bytes, size_t alignment);
void kiln_system_free(void *block);
/* Asks for huge pages behind a block that is aligned to them. The system may decline. */
void kiln_advise_huge_pages(void *block, size_t bytes);

/* False if the system shows no GPU hardware, which it tells far sooner than a driver loads. */
bool kiln_system_may_have_gpu(void);

/* An environment variable; NULL if it is unset or empty, or if the program runs with raised privileges. */
const char *kiln_setting(const char *name);

typedef enum kiln_folder_use { KILN_FOR_CACHES, KILN_FOR_DATA } kiln_folder_use;
/* Where this user's programs keep such files: the folder that is given, followed by `*below`. NULL if none is set. */
const char *kiln_user_folder(kiln_folder_use use, const char **below);

int64_t kiln_process_id(void);
bool kiln_process_exists(int64_t id);
