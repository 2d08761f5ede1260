#include "os/windows/native.h"

#include <fcntl.h>
#include <io.h>
#include <wchar.h>

bool kiln_windows_fail(void) {
    static const struct {
        int number;
        DWORD codes[6];
    } rows[] = {
        {ENOENT,
         {ERROR_FILE_NOT_FOUND, ERROR_PATH_NOT_FOUND, ERROR_INVALID_DRIVE, ERROR_BAD_NETPATH, ERROR_BAD_NET_NAME,
          ERROR_DELETE_PENDING}},
        {EACCES, {ERROR_ACCESS_DENIED, ERROR_PRIVILEGE_NOT_HELD, ERROR_CANT_ACCESS_FILE}},
        {EBUSY, {ERROR_SHARING_VIOLATION, ERROR_USER_MAPPED_FILE, ERROR_PIPE_BUSY}},
        {EEXIST, {ERROR_FILE_EXISTS, ERROR_ALREADY_EXISTS}},
        {EINVAL, {ERROR_INVALID_PARAMETER, ERROR_INVALID_NAME, ERROR_BAD_PATHNAME}},
        {ENOMEM, {ERROR_NOT_ENOUGH_MEMORY, ERROR_OUTOFMEMORY, ERROR_COMMITMENT_LIMIT}},
        {ENOSPC, {ERROR_DISK_FULL, ERROR_HANDLE_DISK_FULL}},
        {EPIPE, {ERROR_BROKEN_PIPE, ERROR_NO_DATA, ERROR_PIPE_NOT_CONNECTED}},
        {ENOEXEC, {ERROR_BAD_EXE_FORMAT, ERROR_EXE_MACHINE_TYPE_MISMATCH}},
        {EBADF, {ERROR_INVALID_HANDLE}},
        {EFBIG, {ERROR_FILE_TOO_LARGE}},
        {EILSEQ, {ERROR_NO_UNICODE_TRANSLATION}},
        {ELOOP, {ERROR_CANT_RESOLVE_FILENAME}},
        {EMFILE, {ERROR_TOO_MANY_OPEN_FILES}},
        {ENAMETOOLONG, {ERROR_FILENAME_EXCED_RANGE}},
        {ENOTDIR, {ERROR_DIRECTORY}},
        {ENOTEMPTY, {ERROR_DIR_NOT_EMPTY}},
        {EROFS, {ERROR_WRITE_PROTECT}},
        {EWOULDBLOCK, {ERROR_LOCK_VIOLATION}},
        {EXDEV, {ERROR_NOT_SAME_DEVICE}},
    };
    const DWORD code = GetLastError();
    errno = EIO;
    for (size_t i = 0; code && i < ARRAYSIZE(rows); i++)
        for (size_t k = 0; k < ARRAYSIZE(rows[i].codes); k++)
            if (rows[i].codes[k] == code) errno = rows[i].number;
    return false;
}

wchar_t *kiln_wide_text(const char *text) {
    const int count = MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, text, -1, NULL, 0);
    wchar_t *wide = kiln_windows_check(count) ? malloc((size_t)count * sizeof *wide) : NULL;
    if (wide) MultiByteToWideChar(CP_UTF8, 0, text, -1, wide, count);
    return wide;
}

char *kiln_narrow_text(const wchar_t *text) {
    const int count = WideCharToMultiByte(CP_UTF8, 0, text, -1, NULL, 0, NULL, NULL);
    char *narrow = kiln_windows_check(count) ? malloc((size_t)count) : NULL;
    if (narrow) WideCharToMultiByte(CP_UTF8, 0, text, -1, narrow, count, NULL, NULL);
    return narrow;
}

static const wchar_t LONG_FORM[] = L"\\\\?\\", LONG_NETWORK_FORM[] = L"\\\\?\\UNC";

/* `full` has room for either prefix. */
static void take_long_form(wchar_t *full) {
    const bool is_network = full[0] == '\\';
    if (is_network && (full[2] == '?' || full[2] == '.')) return;
    const wchar_t *prefix = is_network ? LONG_NETWORK_FORM : LONG_FORM, *rest = full + is_network;
    wmemmove(full + wcslen(prefix), rest, wcslen(rest) + 1);
    wmemcpy(full, prefix, wcslen(prefix));
}

wchar_t *kiln_wide_path(const char *path) {
    enum { SHORT_ENOUGH = 240 }; /* folders end at 248, and SQLite adds "-journal" */
    errno = ENOENT;
    wchar_t *given = *path ? kiln_wide_text(path) : NULL;
    if (!given) return NULL;
    const DWORD room = GetFullPathNameW(given, 0, NULL, NULL);
    wchar_t *full = kiln_windows_check(room != 0) ? calloc(room + ARRAYSIZE(LONG_NETWORK_FORM), sizeof *full) : NULL;
    if (full && GetFullPathNameW(given, room, full, NULL) >= SHORT_ENOUGH) take_long_form(full);
    free(given);
    return full;
}

char *kiln_narrow_path(const wchar_t *path) {
    const bool is_long = !wcsncmp(path, LONG_FORM, wcslen(LONG_FORM));
    const bool is_network = is_long && !wcsncmp(path + wcslen(LONG_FORM), L"UNC\\", 4);
    if (is_network)
        path += wcslen(LONG_NETWORK_FORM) - 1;
    else if (is_long && path[wcslen(LONG_FORM) + 1] == ':')
        path += wcslen(LONG_FORM);
    char *narrow = kiln_narrow_text(path);
    if (narrow && is_network) *narrow = '/';
    for (char *at = narrow; at && (at = strchr(at, '\\'));) *at = '/';
    return narrow;
}

char *kiln_module_file(HMODULE module) {
    enum { LONGEST_PATH = 32768 };
    wchar_t *wide = malloc(LONGEST_PATH * sizeof *wide);
    const bool found = wide && kiln_windows_check(GetModuleFileNameW(module, wide, LONGEST_PATH) != 0);
    char *path = found ? kiln_narrow_path(wide) : NULL;
    free(wide);
    return path;
}

HANDLE kiln_open_handle(const char *path, DWORD access, DWORD disposition, DWORD flags) {
    wchar_t *wide = kiln_wide_path(path);
    if (!wide) return INVALID_HANDLE_VALUE;
    if (disposition == OPEN_EXISTING && !(access & GENERIC_WRITE)) flags |= FILE_FLAG_BACKUP_SEMANTICS;
    const HANDLE handle = CreateFileW(wide, access, KILN_SHARE_ALL, NULL, disposition, flags, NULL);
    if (!kiln_windows_check(handle != INVALID_HANDLE_VALUE) && errno == EACCES && access & GENERIC_WRITE) {
        const DWORD attributes = GetFileAttributesW(wide);
        const bool is_folder = attributes != INVALID_FILE_ATTRIBUTES && attributes & FILE_ATTRIBUTE_DIRECTORY;
        if (is_folder) errno = disposition == CREATE_NEW ? EEXIST : EISDIR;
    }
    free(wide);
    return handle;
}

/* MinGW-w64 10 does not declare it. NOLINTNEXTLINE(bugprone-reserved-identifier) */
_CRTIMP _invalid_parameter_handler _set_thread_local_invalid_parameter_handler(_invalid_parameter_handler handler);

static void carry_on(const wchar_t *expression, const wchar_t *function, const wchar_t *file, unsigned line,
                     uintptr_t reserved) {
    (void)expression, (void)function, (void)file, (void)line, (void)reserved;
}

/* By default the C library ends the process over a descriptor that is not open. */
HANDLE kiln_handle_of(int descriptor) {
    const _invalid_parameter_handler previous = _set_thread_local_invalid_parameter_handler(carry_on);
    const intptr_t handle = _get_osfhandle(descriptor);
    _set_thread_local_invalid_parameter_handler(previous);
    if (handle == -1) errno = EBADF;
    return handle == -1 ? NULL : (HANDLE)handle;
}

int kiln_descriptor_of(HANDLE handle, int flags) {
    if (handle == INVALID_HANDLE_VALUE) return -1;
    const int descriptor = _open_osfhandle((intptr_t)handle, flags | _O_BINARY | _O_NOINHERIT);
    if (descriptor < 0) CloseHandle(handle);
    return descriptor;
}
