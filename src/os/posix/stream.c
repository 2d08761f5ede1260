#include "os/stream.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

FILE *kiln_stream_open(const char *path) { return fopen(path, "rbe"); }

FILE *kiln_stream_create(const char *path, kiln_if_taken choice) {
    return fopen(path, choice == KILN_FAIL_IF_TAKEN ? "wbxe" : choice == KILN_EMPTY_IF_TAKEN ? "wbe" : "abe");
}

FILE *kiln_stream_from_descriptor(int descriptor) { return fdopen(descriptor, "w+b"); }

int64_t kiln_stream_seek(FILE *stream, int64_t offset, int from) {
    return fseeko(stream, (off_t)offset, from) ? -1 : ftello(stream);
}

bool kiln_stream_flush(FILE *stream) {
    if (fflush(stream)) return false;
    const int duplicate = fcntl(fileno(stream), F_DUPFD_CLOEXEC, 0);
    return duplicate >= 0 && !close(duplicate);
}

bool kiln_stream_set_modified(FILE *stream, int64_t modified) {
    const int64_t second = 1000000000, fraction = (modified % second + second) % second;
    const struct timespec times[] = {{.tv_nsec = UTIME_OMIT}, {(time_t)((modified - fraction) / second), fraction}};
    return !futimens(fileno(stream), times);
}
