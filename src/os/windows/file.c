#include "os/file.h"

#include "os/windows/native.h"

#include <fcntl.h>
#include <io.h>
#include <wchar.h>

enum { MOST_BYTES_AT_ONCE = 1 << 30 };

/* ---- Descriptions ---- */

static int64_t nanoseconds(LARGE_INTEGER time) {
    return (int64_t)(((uint64_t)time.QuadPart - KILN_TICKS_UNTIL_1970) * 100);
}

/* Symbolic links and junctions. Other reparse points, such as a cloud's placeholders, are files in their own right. */
static bool is_link(HANDLE handle) {
    FILE_ATTRIBUTE_TAG_INFO tag;
    return GetFileInformationByHandleEx(handle, FileAttributeTagInfo, &tag, sizeof tag) &&
           tag.FileAttributes & FILE_ATTRIBUTE_REPARSE_POINT && IsReparseTagNameSurrogate(tag.ReparseTag);
}

static bool describe(HANDLE handle, kiln_file_info *out) {
    const DWORD type = GetFileType(handle);
    if (type == FILE_TYPE_UNKNOWN) return kiln_windows_fail();
    *out = (kiln_file_info){.kind = KILN_SPECIAL_FILE};
    if (type != FILE_TYPE_DISK) return true;
    BY_HANDLE_FILE_INFORMATION native;
    FILE_BASIC_INFO times;
    if (!GetFileInformationByHandle(handle, &native) ||
        !GetFileInformationByHandleEx(handle, FileBasicInfo, &times, sizeof times))
        return kiln_windows_fail();
    *out = (kiln_file_info){
        .kind = native.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY ? KILN_FOLDER : KILN_REGULAR_FILE,
        .size = (uint64_t)native.nFileSizeHigh << 32 | native.nFileSizeLow,
        .volume = native.dwVolumeSerialNumber,
        .number = (uint64_t)native.nFileIndexHigh << 32 | native.nFileIndexLow,
        .modified = nanoseconds(times.LastWriteTime),
        .changed = nanoseconds(times.ChangeTime.QuadPart ? times.ChangeTime : times.LastWriteTime), /* FAT has none */
        .permissions = native.dwFileAttributes & FILE_ATTRIBUTE_READONLY ? 0400 : 0600,
    };
    return true;
}

bool kiln_is_own_file(const kiln_file_info *info) {
    (void)info;
    return true;
}

/* ---- By path ---- */

static bool describe_path(const char *path, DWORD flags, kiln_file_info *out) {
    const HANDLE handle = kiln_open_handle(path, FILE_READ_ATTRIBUTES, OPEN_EXISTING, flags);
    if (handle == INVALID_HANDLE_VALUE) return false;
    const bool described = describe(handle, out);
    if (described && flags & FILE_FLAG_OPEN_REPARSE_POINT && is_link(handle)) out->kind = KILN_SYMBOLIC_LINK;
    CloseHandle(handle);
    return described;
}

bool kiln_path_info(const char *path, kiln_file_info *out) { return describe_path(path, 0, out); }

bool kiln_link_info(const char *path, kiln_file_info *out) {
    return describe_path(path, FILE_FLAG_OPEN_REPARSE_POINT, out);
}

bool kiln_path_exists(const char *path) { return kiln_path_info(path, &(kiln_file_info){0}); }

bool kiln_path_is(const char *path, kiln_file_kind kind) {
    kiln_file_info info;
    return kiln_path_info(path, &info) && info.kind == kind;
}

char *kiln_path_resolve(const char *path) {
    const HANDLE handle = kiln_open_handle(path, FILE_READ_ATTRIBUTES, OPEN_EXISTING, 0);
    if (handle == INVALID_HANDLE_VALUE) return NULL;
    /* Some drivers, such as those of RAM disks, do not know their files' final names. */
    const DWORD room = GetFinalPathNameByHandleW(handle, NULL, 0, 0);
    wchar_t *wide = room ? calloc(room + 1, sizeof *wide) : kiln_wide_path(path);
    if (room && wide) GetFinalPathNameByHandleW(handle, wide, room + 1, 0);
    CloseHandle(handle);
    char *resolved = wide ? kiln_narrow_path(wide) : NULL;
    free(wide);
    return resolved;
}

static bool set_writable(const wchar_t *path, bool writable) {
    const DWORD attributes = GetFileAttributesW(path), flag = FILE_ATTRIBUTE_READONLY;
    return kiln_windows_check(attributes != INVALID_FILE_ATTRIBUTES &&
                              SetFileAttributesW(path, writable ? attributes & ~flag : attributes | flag));
}

bool kiln_path_set_permissions(const char *path, unsigned permissions) {
    wchar_t *wide = kiln_wide_path(path);
    const bool set = wide && set_writable(wide, permissions & 0200);
    free(wide);
    return set;
}

/* Replaces even a file that is open or read-only. Only NTFS and ReFS can, from Windows 10 of 2018 on. */
static bool rename_like_posix(const wchar_t *from, const wchar_t *to) {
    enum { RENAME_INFO_EX = 22, REPLACE = 1, POSIX_SEMANTICS = 2, IGNORE_READ_ONLY = 0x40 };
    const size_t name_bytes = wcslen(to) * sizeof *to, size = sizeof(FILE_RENAME_INFO) + name_bytes;
    const HANDLE handle = CreateFileW(from, DELETE, KILN_SHARE_ALL, NULL, OPEN_EXISTING,
                                      FILE_FLAG_BACKUP_SEMANTICS | FILE_FLAG_OPEN_REPARSE_POINT, NULL);
    if (handle == INVALID_HANDLE_VALUE) return false;
    FILE_RENAME_INFO *request = calloc(1, size);
    if (request) {
        request->ReplaceIfExists = REPLACE | POSIX_SEMANTICS | IGNORE_READ_ONLY; /* in this request, the flags */
        request->FileNameLength = (DWORD)name_bytes;
        memcpy((char *)request + offsetof(FILE_RENAME_INFO, FileName), to, name_bytes);
    }
    const bool renamed = request && SetFileInformationByHandle(handle, (int)RENAME_INFO_EX, request, (DWORD)size);
    free(request);
    CloseHandle(handle);
    return renamed;
}

/* Virus scanners and indexers hold a new file for a moment. */
static bool rename_patiently(const wchar_t *from, const wchar_t *to) {
    enum { LONGEST_PAUSE_MS = 256 };
    for (DWORD pause = 1;; pause *= 4) {
        if (rename_like_posix(from, to) || kiln_windows_check(MoveFileExW(from, to, MOVEFILE_REPLACE_EXISTING)))
            return true;
        if (pause > LONGEST_PAUSE_MS || (errno != EACCES && errno != EBUSY)) return false;
        Sleep(pause);
    }
}

bool kiln_path_rename(const char *from, const char *to) {
    wchar_t *wide_from = kiln_wide_path(from), *wide_to = wide_from ? kiln_wide_path(to) : NULL;
    const bool renamed = wide_to && rename_patiently(wide_from, wide_to);
    free(wide_from);
    free(wide_to);
    return renamed;
}

static bool remove_wide(const wchar_t *path) {
    const DWORD attributes = GetFileAttributesW(path);
    if (attributes == INVALID_FILE_ATTRIBUTES) return kiln_windows_fail();
    const bool unlocked = attributes & FILE_ATTRIBUTE_READONLY && set_writable(path, true);
    if (attributes & FILE_ATTRIBUTE_DIRECTORY ? RemoveDirectoryW(path) : DeleteFileW(path)) return true;
    kiln_windows_fail();
    if (unlocked) SetFileAttributesW(path, attributes);
    return false;
}

bool kiln_path_remove(const char *path) {
    wchar_t *wide = kiln_wide_path(path);
    const bool removed = wide && remove_wide(wide);
    free(wide);
    return removed;
}

/* ---- By descriptor ---- */

/* A private file needs nothing: it inherits the access list of the user's folder. */
int kiln_file_open(const char *path, unsigned flags) {
    const DWORD access = flags & KILN_OPEN_WRITE ? GENERIC_READ | GENERIC_WRITE : GENERIC_READ;
    DWORD disposition = OPEN_EXISTING;
    if (flags & KILN_OPEN_CREATE) disposition = flags & KILN_OPEN_EXCLUSIVE ? CREATE_NEW : OPEN_ALWAYS;
    const bool avoids_links = flags & (KILN_OPEN_NO_LINK | KILN_OPEN_EXCLUSIVE);
    const HANDLE handle = kiln_open_handle(path, access, disposition, avoids_links ? FILE_FLAG_OPEN_REPARSE_POINT : 0);
    if (handle == INVALID_HANDLE_VALUE || !avoids_links || !is_link(handle)) return kiln_descriptor_of(handle, 0);
    CloseHandle(handle);
    errno = ELOOP;
    return -1;
}

bool kiln_file_close(int descriptor) { return !_close(descriptor); }
bool kiln_file_get_info(int descriptor, kiln_file_info *out) { return describe(kiln_handle_of(descriptor), out); }

static OVERLAPPED at(uint64_t offset) { return (OVERLAPPED){.Offset = (DWORD)offset, .OffsetHigh = offset >> 32}; }
static DWORD portion(size_t size) { return size < MOST_BYTES_AT_ONCE ? (DWORD)size : MOST_BYTES_AT_ONCE; }

int64_t kiln_file_read_at(int descriptor, void *bytes, size_t size, uint64_t offset) {
    size_t done = 0;
    for (DWORD count = 1; count && done < size; done += count) {
        OVERLAPPED place = at(offset + done);
        if (ReadFile(kiln_handle_of(descriptor), (char *)bytes + done, portion(size - done), &count, &place)) continue;
        if (GetLastError() == ERROR_HANDLE_EOF) break;
        kiln_windows_fail();
        return -1;
    }
    return (int64_t)done;
}

bool kiln_file_write_at(int descriptor, const void *bytes, size_t size, uint64_t offset) {
    DWORD count;
    for (size_t done = 0; done < size; done += count) {
        OVERLAPPED place = at(offset + done);
        if (!WriteFile(kiln_handle_of(descriptor), (const char *)bytes + done, portion(size - done), &count, &place))
            return kiln_windows_fail();
    }
    return true;
}

bool kiln_file_truncate(int descriptor, uint64_t size) {
    FILE_END_OF_FILE_INFO end = {.EndOfFile.QuadPart = (int64_t)size};
    return kiln_windows_check(
        SetFileInformationByHandle(kiln_handle_of(descriptor), FileEndOfFileInfo, &end, sizeof end));
}

bool kiln_file_sync(int descriptor) { return kiln_windows_check(FlushFileBuffers(kiln_handle_of(descriptor))); }

/* Windows' locks bar others from the bytes that they cover, so this one is on a byte that no file has. */
#define LOCKED_BYTE (UINT64_C(1) << 62)

bool kiln_file_lock(int descriptor, bool wait) {
    OVERLAPPED place = at(LOCKED_BYTE);
    const DWORD flags = LOCKFILE_EXCLUSIVE_LOCK | (wait ? 0 : LOCKFILE_FAIL_IMMEDIATELY);
    return kiln_windows_check(LockFileEx(kiln_handle_of(descriptor), flags, 0, 1, 0, &place));
}

void kiln_file_unlock(int descriptor) {
    OVERLAPPED place = at(LOCKED_BYTE);
    UnlockFileEx(kiln_handle_of(descriptor), 0, 1, 0, &place);
}

/* A duplicated handle would share the caller's position, which reading at an offset moves. */
int kiln_file_duplicate(int descriptor) {
    const HANDLE own = kiln_handle_of(descriptor);
    if (!own) return -1;
    const HANDLE handle = ReOpenFile(own, GENERIC_READ, KILN_SHARE_ALL, 0);
    return kiln_windows_check(handle != INVALID_HANDLE_VALUE) ? kiln_descriptor_of(handle, _O_RDONLY) : -1;
}

/* ---- Mappings ---- */

const void *kiln_map_pages(int descriptor, size_t size) {
    const HANDLE mapping = CreateFileMappingW(kiln_handle_of(descriptor), NULL, PAGE_READONLY, 0, 0, NULL);
    const void *start = mapping ? MapViewOfFile(mapping, FILE_MAP_READ, 0, 0, size) : NULL;
    if (!start) kiln_windows_fail();
    if (mapping) CloseHandle(mapping);
    return start;
}

void kiln_unmap_pages(const void *start, size_t size) {
    (void)size;
    UnmapViewOfFile(start);
}

/* Pages that were not locked leave the working set. */
void kiln_evict_pages(const void *start, size_t size) { VirtualUnlock((void *)start, size); }
