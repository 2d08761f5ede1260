/* What C's FILE lacks. Failures are as in file.h. */
#pragma once

#include "os/file.h"

/* Opens a file or a pipe for reading. Child processes do not inherit it. */
FILE *kiln_stream_open(const char *path);
typedef enum kiln_if_taken { KILN_FAIL_IF_TAKEN, KILN_EMPTY_IF_TAKEN, KILN_APPEND_IF_TAKEN } kiln_if_taken;
/* The same for writing. The first choice never goes through a link. */
FILE *kiln_stream_create(const char *path, kiln_if_taken choice);
/* For reading and writing. On success the stream owns the descriptor. */
FILE *kiln_stream_from_descriptor(int descriptor);
/* fseek() for files of any size. Yields the new position. */
int64_t kiln_stream_seek(FILE *stream, int64_t offset, int from);
/* fflush(), and the errors that network file systems report only at a close. The stream stays open and locked. */
bool kiln_stream_flush(FILE *stream);
/* In nanoseconds since 1970. */
bool kiln_stream_set_modified(FILE *stream, int64_t modified);
