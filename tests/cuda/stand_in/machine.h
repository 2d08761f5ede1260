/* Between the stand-in driver and a kernel that was compiled for the host. Read as C and as C++. */
#pragma once

typedef struct stand_in_index {
    unsigned x, y, z;
} stand_in_index;

typedef struct stand_in_machine {
    stand_in_index thread, block; /* of the thread that is running */
    char *shared;                 /* dynamic shared memory; what lies after it may not be touched */
    unsigned shared_bytes, threads;
    int early; /* the launch may start before the one before it has ended */
    /* Waits for the `size` threads of this one's warp or warpgroup, or for its whole block if `size` is 0. Unless NULL,
     * `combine` then runs once, with every thread's `mine`. All must give the same `size` and `combine`. */
    void (*meet)(unsigned size, void *mine, void (*combine)(void **all));
    /* Waits until `ready`, which any thread may come to ask. */
    void (*await)(int (*ready)(void *user), void *user);
    /* Reports a use of the hardware that is undefined, and ends the process. */
    void (*fault)(const char *what);
} stand_in_machine;

/* What a CUtensorMap holds here. Its elements are halves, and its strides are in bytes. */
typedef struct stand_in_map {
    const char *first;
    unsigned long long sizes[4], strides[4];
    unsigned box[4];
} stand_in_map;

/* A compiled kernel exports one of these, as `stand_in_exports`. Its arguments lie one after another, with no gaps. */
typedef struct stand_in_kernel {
    void (*run_thread)(stand_in_machine *machine, const char *arguments);
    unsigned argument_bytes[32]; /* 0 after the last */
    char *static_shared, *static_shared_end;
} stand_in_kernel;

/* A binary is this, and then a shared library. */
typedef struct stand_in_image {
    char magic[8];
    unsigned long long size;
} stand_in_image;
#define STAND_IN_MAGIC "standin"
