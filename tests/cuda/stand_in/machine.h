/* Between the stand-in driver and a kernel that was compiled for the host. Read as C and as C++. */
#pragma once

typedef struct stand_in_index {
    unsigned x, y, z;
} stand_in_index;

typedef struct stand_in_machine {
    stand_in_index thread, block; /* of the thread that is running */
    char *shared;                 /* dynamic shared memory; what lies after it may not be touched */
    unsigned shared_bytes;
    /* Waits for the `size` threads of this one's warp or team, or for its whole block if `size` is 0. Unless NULL,
     * `combine` then runs once, with every thread's `mine`. All must give the same `size` and `combine`. */
    void (*meet)(unsigned size, void *mine, void (*combine)(void **all));
    /* Reports a use of the hardware that is undefined, and ends the process. */
    void (*fault)(const char *what);
} stand_in_machine;

/* A compiled kernel exports one of these, as `stand_in_exports`. */
typedef struct stand_in_kernel {
    void (*run_thread)(stand_in_machine *machine, const void *parameters, void *const *buffers);
    unsigned parameter_bytes, buffer_count;
    char *static_shared, *static_shared_end;
} stand_in_kernel;

/* A binary is this, and then a shared library. */
typedef struct stand_in_image {
    char magic[8];
    unsigned long long size;
} stand_in_image;
#define STAND_IN_MAGIC "standin"
