#include "upscale/support.h"

#include <inttypes.h>
#include <pthread.h>
#include <sched.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_THREADS = 64 };

void up_set_error(kiln_error *err, kiln_status status, bool wrap, const char *format, ...) {
    if (!err) return;
    kiln_error made = {status};
    va_list arguments;
    va_start(arguments, format);
    const int length = vsnprintf(made.message, sizeof made.message, format, arguments);
    va_end(arguments);
    const int room = (int)sizeof made.message - length;
    if (wrap && length >= 0 && room > 3) snprintf(made.message + length, room, ": %.*s", room - 3, err->message);
    *err = made;
}

void up_log(const kiln_logger *logger, kiln_log_level level, const char *format, ...) {
    if (!logger->write || level > logger->level) return;
    char message[sizeof(kiln_error)];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    logger->write(logger->user, level, message);
}

char *up_format(const char *format, ...) {
    char *text;
    va_list arguments;
    va_start(arguments, format);
    const int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    return length < 0 ? NULL : text;
}

kiln_pixels up_part(const kiln_pixels *p, int64_t x, int64_t y, int64_t width, int64_t height) {
    return (kiln_pixels){up_row(p, y) + x * up_pixel_bytes(p), width, height, p->channels, p->type, p->row_bytes};
}

kiln_status up_allocate(kiln_pixels *p, kiln_error *err) {
    size_t bytes;
    p->row_bytes = p->width * up_pixel_bytes(p);
    p->data = __builtin_mul_overflow(p->row_bytes, p->height, &bytes) ? NULL : malloc(bytes ? bytes : 1);
    if (p->data) return KILN_OK;
    return up_fail(err, KILN_OUT_OF_MEMORY, "out of memory for %" PRId64 "x%" PRId64 " pixels", p->width, p->height);
}

void up_copy(const kiln_pixels *from, const kiln_pixels *to) {
    for (int64_t y = 0; y < from->height; y++)
        memcpy(up_row(to, y), up_row(from, y), (size_t)(from->width * up_pixel_bytes(from)));
}

void up_load_floats(const void *row, kiln_type type, int64_t count, float *to) {
    for (int64_t i = 0; i < count; i++) to[i] = (float)up_get(row, i, type);
}

void up_store_floats(const float *from, int64_t count, kiln_type type, void *row) {
    const float white = type == KILN_U8 ? UINT8_MAX : UINT16_MAX;
    for (int64_t i = 0; i < count; i++) {
        const float rounded = from[i] + 0.5F, positive = rounded > 0 ? rounded : 0;
        up_put(row, i, type, (int)(positive < white ? positive : white));
    }
}

int up_core_count(void) {
    cpu_set_t cores;
    return sched_getaffinity(0, sizeof cores, &cores) ? 1 : CPU_COUNT(&cores);
}

typedef struct shared_loop {
    atomic_size_t next;
    size_t count;
    void (*work)(void *user, size_t index);
    void *user;
} shared_loop;

static void *take_part(void *argument) {
    shared_loop *loop = argument;
    for (size_t i; (i = atomic_fetch_add(&loop->next, 1)) < loop->count;) loop->work(loop->user, i);
    return NULL;
}

void up_parallel(size_t count, int threads, void (*work)(void *user, size_t index), void *user) {
    shared_loop loop = {0, count, work, user};
    pthread_t others[MOST_THREADS];
    const int64_t wanted = up_min(up_min(threads, (int64_t)count), MOST_THREADS) - 1;
    int started = 0;
    while (started < wanted && !pthread_create(&others[started], NULL, take_part, &loop)) started++;
    take_part(&loop);
    while (started) pthread_join(others[--started], NULL);
}
