#include "tensor/growing.h"

#include "os/fork.h"
#include "os/thread.h"

#include <stdlib.h>
#include <string.h>

typedef struct buffer {
    atomic_int references;
    kiln_tensor *memory;
    int64_t rows, pitch;
    _Atomic int64_t longest_row;
} buffer;

/* An array's owner. */
typedef struct growth {
    buffer *shared;     /* until the array settles */
    kiln_tensor *dense; /* what its `data` points into */
    atomic_bool seen;
} growth;

/* Over each growth's `shared` and `dense`, since threads may share an array that they only read. */
static kiln_mutex lock;
static void take_lock(void) { kiln_mutex_lock(&lock); }
static void release_lock(void) { kiln_mutex_unlock(&lock); }
static void set_up(void) { kiln_on_fork(take_lock, release_lock); }

static void release_buffer(buffer *shared) {
    if (!shared || --shared->references) return;
    kiln_tensor_release(shared->memory);
    free(shared);
}

static void release_growth(void *owner) {
    growth *g = owner;
    release_buffer(g->shared);
    kiln_tensor_release(g->dense);
    free(g);
}

static growth *growth_of(const kiln_tensor *array) {
    return array->release_owner == release_growth ? array->owner : NULL;
}

static kiln_status create(kiln_type type, int rank, const int64_t *shape, kiln_tensor **out, kiln_error *err) {
    static kiln_once once;
    kiln_call_once(&once, set_up);
    KILN_TRY(kiln_tensor_describe(type, rank, shape, out, err));
    if (!((*out)->owner = calloc(1, sizeof(growth)))) return kiln_tensor_abandon(out, kiln_out_of_memory(err));
    (*out)->release_owner = release_growth;
    return KILN_OK;
}

int64_t kiln_growing_pitch(int64_t row) {
    enum { SHORTEST = 4096, STAGGER = 64 /* keeps rows from falling on the same cache sets */ };
    int64_t pitch = SHORTEST;
    while (pitch < row) pitch *= 2;
    return pitch + STAGGER;
}

kiln_status kiln_tensor_watch(kiln_tensor **result, kiln_error *err) {
    kiln_tensor *dense = *result, *wrapper = NULL;
    if (!dense->data || growth_of(dense) || !kiln_type_is_plain(dense->type)) return KILN_OK;
    KILN_TRY(create(dense->type, dense->rank, dense->shape, &wrapper, err));
    growth_of(wrapper)->dense = dense;
    wrapper->data = dense->data;
    *result = wrapper;
    return KILN_OK;
}

bool kiln_tensor_is_unseen(const kiln_tensor *array) { return growth_of(array) && !growth_of(array)->seen; }

static void copy_rows(const kiln_tensor *array, int64_t rows, void *to, int64_t to_pitch, const void *from,
                      int64_t from_pitch) {
    const size_t size = kiln_type_size(array->type), bytes = kiln_tensor_bytes(array) / (size_t)rows;
    for (int64_t row = 0; row < rows; row++)
        memcpy((char *)to + (size_t)(row * to_pitch) * size, (const char *)from + (size_t)(row * from_pitch) * size,
               bytes);
}

/* A reference to the buffer that the array lies in; NULL if it has `data`. */
static buffer *find_buffer(const kiln_tensor *array) {
    const growth *g = growth_of(array);
    if (!g) return NULL;
    take_lock();
    buffer *shared = g->shared;
    if (shared) shared->references++;
    release_lock();
    return shared;
}

kiln_status kiln_tensor_settle(kiln_tensor *array, kiln_error *err) {
    growth *g = growth_of(array);
    if (g) g->seen = true;
    buffer *shared = find_buffer(array);
    if (!shared) return KILN_OK;
    kiln_tensor *dense = NULL;
    const kiln_status status = kiln_tensor_allocate(array->type, array->rank, array->shape, &dense, err);
    if (!status)
        copy_rows(array, shared->rows, dense->data, (int64_t)array->count / shared->rows, shared->memory->data,
                  shared->pitch);
    take_lock();
    if (!status && g->shared) { /* unless another thread was first */
        g->shared->references--;
        g->shared = NULL;
        g->dense = kiln_tensor_retain(dense);
        array->data = dense->data;
    }
    release_lock();
    kiln_tensor_release(dense);
    release_buffer(shared);
    return status;
}

static kiln_status create_buffer(kiln_type type, int64_t rows, int64_t row, buffer **out, kiln_error *err) {
    if (!(*out = malloc(sizeof **out))) return kiln_out_of_memory(err);
    **out = (buffer){.references = 1, .rows = rows, .pitch = kiln_growing_pitch(row), .longest_row = row};
    return kiln_tensor_allocate(type, 2, (int64_t[]){rows, (*out)->pitch}, &(*out)->memory, err);
}

kiln_status kiln_tensor_extend(kiln_tensor *array, int64_t rows, const int64_t *shape, kiln_tensor **out, void **first,
                               kiln_error *err) {
    KILN_TRY(create(array->type, array->rank, shape, out, err));
    const int64_t old_row = (int64_t)array->count / rows, row = (int64_t)(*out)->count / rows;
    buffer *old = find_buffer(array), **shared = &growth_of(*out)->shared;
    kiln_status status = KILN_OK;
    if (old && old->rows == rows && old->pitch == kiln_growing_pitch(row) &&
        atomic_compare_exchange_strong(&old->longest_row, &(int64_t){old_row}, row)) {
        *shared = old;
        old = NULL;
    } else if (!(status = create_buffer(array->type, rows, row, shared, err))) {
        const bool in_rows = old && old->rows == rows;
        if (!in_rows && old) status = kiln_tensor_settle(array, err);
        if (!status)
            copy_rows(array, rows, (*shared)->memory->data, (*shared)->pitch, in_rows ? old->memory->data : array->data,
                      in_rows ? old->pitch : old_row);
    }
    release_buffer(old); /* NOLINT(clang-analyzer-unix.Malloc): find_buffer() gave this function a reference */
    if (status) return kiln_tensor_abandon(out, status);
    *first = (*shared)->memory->data;
    return KILN_OK;
}
