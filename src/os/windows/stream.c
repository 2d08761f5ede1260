#include "os/stream.h"

#include "os/windows/native.h"

#include <fcntl.h>
#include <io.h>

static FILE *open_stream(const char *path, DWORD access, DWORD disposition, DWORD flags, const char *mode) {
    const HANDLE handle = kiln_open_handle(path, access, disposition, flags);
    const int descriptor = kiln_descriptor_of(handle, *mode == 'a' ? _O_APPEND : 0);
    FILE *stream = descriptor < 0 ? NULL : _fdopen(descriptor, mode);
    if (!stream && descriptor >= 0) _close(descriptor);
    return stream;
}

FILE *kiln_stream_open(const char *path) { return open_stream(path, GENERIC_READ, OPEN_EXISTING, 0, "rb"); }

FILE *kiln_stream_create(const char *path, kiln_if_taken choice) {
    if (choice == KILN_EMPTY_IF_TAKEN) return open_stream(path, GENERIC_WRITE, CREATE_ALWAYS, 0, "wb");
    if (choice == KILN_APPEND_IF_TAKEN) return open_stream(path, GENERIC_WRITE, OPEN_ALWAYS, 0, "ab");
    return open_stream(path, GENERIC_WRITE, CREATE_NEW, FILE_FLAG_OPEN_REPARSE_POINT, "wb");
}

FILE *kiln_stream_from_descriptor(int descriptor) { return _fdopen(descriptor, "w+b"); }
int kiln_stream_descriptor(FILE *stream) { return _fileno(stream); }

/* _isatty() takes NUL for a terminal too. */
bool kiln_stream_is_terminal(FILE *stream) { return GetConsoleMode(kiln_handle_of(_fileno(stream)), &(DWORD){0}); }

int64_t kiln_stream_seek(FILE *stream, int64_t offset, int from) {
    return _fseeki64(stream, offset, from) ? -1 : _ftelli64(stream);
}

bool kiln_stream_flush(FILE *stream) { return !fflush(stream); }

bool kiln_stream_set_modified(FILE *stream, int64_t modified) {
    const uint64_t ticks = (uint64_t)(modified / 100 + KILN_TICKS_UNTIL_1970);
    const FILETIME time = {(DWORD)ticks, ticks >> 32};
    return kiln_windows_check(SetFileTime(kiln_handle_of(_fileno(stream)), NULL, NULL, &time));
}
