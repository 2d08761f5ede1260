#include "upscale/support.h"

#include "base/strings.h"
#include "os/path.h"
#include "os/thread.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_THREADS = 64 };

kiln_pixels up_part(const kiln_pixels *p, int64_t x, int64_t y, int64_t width, int64_t height) {
    return (kiln_pixels){up_row(p, y) + x * up_pixel_bytes(p), width, height, p->channels, p->type, p->row_bytes};
}

kiln_status up_allocate(kiln_pixels *p, kiln_error *err) {
    size_t bytes;
    p->row_bytes = p->width * up_pixel_bytes(p);
    p->data = __builtin_mul_overflow(p->row_bytes, p->height, &bytes) ? NULL : malloc(bytes ? bytes : 1);
    if (p->data) return KILN_OK;
    return kiln_fail(err, KILN_OUT_OF_MEMORY, "out of memory for %" PRId64 "x%" PRId64 " pixels", p->width, p->height);
}

kiln_status up_check_memory(double bytes, kiln_error *err) {
    const double small = 1 << 26, usable = bytes > small ? (double)kiln_usable_memory() : small;
    if (bytes <= usable) return KILN_OK;
    return kiln_fail(err, KILN_OUT_OF_MEMORY, "it needs about %.0f MB of memory, and there are %.0f MB", bytes / 1e6,
                     usable / 1e6);
}

void up_copy(const kiln_pixels *from, const kiln_pixels *to) {
    for (int64_t y = 0; y < from->height; y++)
        memcpy(up_row(to, y), up_row(from, y), (size_t)(from->width * up_pixel_bytes(from)));
}

void up_load_floats(const void *row, kiln_type type, int64_t count, float *to) {
    for (int64_t i = 0; i < count; i++) to[i] = up_sample(row, i, type);
}

void up_store_floats(const float *from, int64_t count, kiln_type type, void *row) {
    if (type == KILN_F32) {
        memcpy(row, from, (size_t)count * sizeof *from);
        return;
    }
    const float white = type == KILN_U8 ? UINT8_MAX : UINT16_MAX;
    for (int64_t i = 0; i < count; i++) {
        const float rounded = from[i] + 0.5F, positive = rounded > 0 ? rounded : 0;
        up_put(row, i, type, (int)(positive < white ? positive : white));
    }
}

bool up_is_among(const char *word, const char *words) {
    for (size_t length; *words; words += length + (words[length] == ' ')) {
        length = strcspn(words, " ");
        if (length == strlen(word) && kiln_starts_with_any_case(words, word)) return true;
    }
    return false;
}

const char *up_name_of(const char *path) { return kiln_path_name(path); }

const char *up_ending_of(const char *path) {
    const char *name = up_name_of(path), *dot = strrchr(name, '.');
    return dot && dot > name ? dot + 1 : name + strlen(name);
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
    kiln_thread others[MOST_THREADS];
    const int64_t wanted = kiln_min(kiln_min(threads, (int64_t)count), MOST_THREADS) - 1;
    int started = 0;
    while (started < wanted && kiln_thread_start(&others[started], take_part, &loop)) started++;
    take_part(&loop);
    while (started) kiln_thread_join(&others[--started]);
}
