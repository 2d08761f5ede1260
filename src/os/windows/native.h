/* What the files of this folder share: UTF-16, handles and error codes. Failures are as in os/file.h. */
#pragma once

#define WIN32_LEAN_AND_MEAN
#include <windows.h>

#include <errno.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* As on POSIX, an open file keeps nobody from writing, renaming or removing it. */
#define KILN_SHARE_ALL (FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE)

/* Times of files count in steps of 100 ns from 1601. */
#define KILN_TICKS_UNTIL_1970 INT64_C(116444736000000000)

/* Sets errno from GetLastError(), and gives false. */
bool kiln_windows_fail(void);
static inline bool kiln_windows_check(BOOL succeeded) { return succeeded || kiln_windows_fail(); }

/* These are released with free(). */
wchar_t *kiln_wide_text(const char *text);
char *kiln_narrow_text(const wchar_t *text);
/* Absolute, and in the "\\?\" form if it is long. */
wchar_t *kiln_wide_path(const char *path);
/* Not in that form, and with "/" between its names. */
char *kiln_narrow_path(const wchar_t *path);
/* The file of a loaded library, or with NULL of the program. */
char *kiln_module_file(HMODULE module);

/* Opens a file or a folder. Gives INVALID_HANDLE_VALUE on failure. */
HANDLE kiln_open_handle(const char *path, DWORD access, DWORD disposition, DWORD flags);
/* NULL if the descriptor is not open. */
HANDLE kiln_handle_of(int descriptor);
/* A binary descriptor that owns the handle, which is closed on failure and may be invalid. */
int kiln_descriptor_of(HANDLE handle, int flags);
