/* The interface between kiln and a device back end. A back end knows buffers, compilation and launches, and no
 * operator. It is a module named kiln_<name>.so or .dll that exports kiln_backend_entry() and links nothing of libkiln.
 *
 * kiln checks arguments first, and makes one call at a time on a context, except that `compile` may be called from
 * several threads at once. Work on a context runs in the order in which it was submitted. */
#ifndef KILN_BACKEND_H
#define KILN_BACKEND_H

#include <kiln/kiln.h>

#ifdef __cplusplus
extern "C" {
#endif

#define KILN_BACKEND_ABI 1
#define KILN_MAX_BINDINGS 16
#define KILN_MAX_PARAMETER_BYTES 768 /* on a GPU */

/* Each back end defines these for itself. */
typedef struct kiln_context kiln_context; /* an open device */
typedef struct kiln_buffer kiln_buffer;
typedef struct kiln_kernel kiln_kernel;
typedef struct kiln_recording kiln_recording;

typedef enum kiln_language {
    KILN_LANGUAGE_HOST,
    KILN_LANGUAGE_GLSL,
    KILN_LANGUAGE_OPENCL,
    KILN_LANGUAGE_CUDA,
    KILN_LANGUAGE_OTHER,
} kiln_language;

/* What kernels may use beyond 32-bit floats and integers. */
enum {
    KILN_FEATURE_STORAGE_8 = 1 << 0,
    KILN_FEATURE_STORAGE_16 = 1 << 1,
    KILN_FEATURE_F16_ARITHMETIC = 1 << 2,
    KILN_FEATURE_I64 = 1 << 3,
    KILN_FEATURE_F64 = 1 << 4,
    KILN_FEATURE_IMAGES = 1 << 5,        /* OpenCL's: see kiln_kernel_layout */
    KILN_FEATURE_SPILL_REPORTS = 1 << 6, /* the back end has kernel_spills() */
    KILN_FEATURE_UPDATES = 1 << 7,       /* it has recording_update() */
    KILN_FEATURE_CUDA_INTEROP = 1 << 8,  /* it has buffer_import() and the three functions after that */
};

/* The makers of GPUs, by their PCI ids. */
enum {
    KILN_VENDOR_AMD = 0x1002,
    KILN_VENDOR_ARM = 0x13B5,
    KILN_VENDOR_INTEL = 0x8086,
    KILN_VENDOR_NVIDIA = 0x10DE,
    KILN_VENDOR_QUALCOMM = 0x5143,
};

typedef struct kiln_capabilities {
    kiln_device_info info; /* kiln fills in `id`; max_tensor_bytes is the most that one binding may span */
    char compiler[128];    /* its name, version and options, found without loading it: part of the cache's keys */
    kiln_language language;
    const char *prelude; /* defines the portable dialect in `language` */
    uint32_t features;
    uint32_t architecture;  /* CUDA's compute capability, such as 90; else 0 */
    uint32_t compute_units; /* 0 if unknown */
    uint32_t subgroup_size; /* 0 if unknown */
    /* M, N and K of Vulkan's cooperative f16 x f16 + f32 product, by a full subgroup of subgroup_size; else zeros */
    uint32_t matrix_shape[3];
    uint32_t max_bindings;
    uint32_t max_group_size;
    uint32_t max_shared_bytes;
    uint32_t max_workspace_bytes; /* CUDA's shared memory, static and dynamic together; else 0 */
    uint32_t max_groups[3];
    uint32_t binding_alignment; /* of a range's offset; a power of two */
    uint64_t max_buffer_bytes;
    bool discrete; /* it has memory of its own */
    /* compile() always fails. Nothing is timed, and kernel_load() gets binaries of any version of driver or compiler.
     */
    bool cache_only;
    uint32_t max_texels; /* of an image, with KILN_FEATURE_IMAGES */

    /* The rest only guides the choice of devices and kernels, and may be left 0. A unit is one of compute_units. */
    uint32_t vendor;            /* its PCI id, such as KILN_VENDOR_AMD */
    uint32_t unit_registers;    /* of 32 bits, shared by the threads that a unit holds */
    uint32_t unit_shared_bytes; /* shared by the groups that a unit holds */
    uint32_t unit_threads;      /* the most that a unit holds */
    uint64_t cache_bytes;       /* of the largest cache before device memory */
    bool emulated_matrices;     /* matrix_shape is offered, but is no faster than ordinary arithmetic */
    bool non_conformant;        /* the driver says that it has not passed its API's conformance tests */
} kiln_capabilities;

/* Where a buffer should lie. Kernels, copies and mappings work with all of them. */
typedef enum kiln_placement {
    KILN_PLACE_FOR_DEVICE,
    KILN_PLACE_FOR_BOTH, /* fast for kernels, but it will be mapped on every run */
    KILN_PLACE_PINNED,   /* in page-locked host memory: mapping copies nothing, and a copy to or from it is a DMA */
} kiln_placement;

/* On a GPU, a range's size is a multiple of 4 and never 0. */
typedef struct kiln_range {
    kiln_buffer *buffer;
    size_t offset, size;
} kiln_range;

/* A kernel has one-dimensional groups, a block of parameters and `binding_count` buffers.
 *   GLSL: `main`, with the parameters as the uniform block at binding 0, and the buffers from binding 1, in set 0.
 *   OpenCL and CUDA: `kiln_main`, with the parameters as a struct by value, and then a pointer for each buffer.
 * Two bindings may cover the same range, but may not overlap in part. */
typedef struct kiln_kernel_layout {
    uint32_t group_size;
    uint32_t binding_count;
    uint32_t parameter_bytes; /* a multiple of 16, and never 0 */
    /* Bit i: binding i is a read-only image1d_buffer_t, of four floats or four halves to a texel. */
    uint16_t float_images, half_images;
} kiln_kernel_layout;

typedef struct kiln_launch {
    kiln_kernel *kernel;
    uint32_t groups[3];
    uint32_t binding_count;
    kiln_range bindings[KILN_MAX_BINDINGS];
    const void *parameters;
    size_t parameter_bytes;
    size_t workspace_bytes; /* memory for each worker: the CPU's scratch, or CUDA's dynamic shared memory */
    uint64_t flops;         /* a measure of its duration, for keeping submissions short */
} kiln_launch;

/* Bytes from malloc(), which the receiver frees. */
typedef struct kiln_bytes {
    void *data;
    size_t size;
} kiln_bytes;

typedef struct kiln_backend {
    uint32_t abi; /* KILN_BACKEND_ABI */

    /* With no driver or no device: KILN_UNAVAILABLE, and the reason. */
    kiln_status (*count)(int *count, kiln_error *err);
    /* These two receive zeroed capabilities. describe() is quick, and need only fill in `info`, `discrete`, `vendor`
     * and `non_conformant`. */
    kiln_status (*describe)(int index, kiln_capabilities *capabilities, kiln_error *err);
    kiln_status (*open)(int index, kiln_capabilities *capabilities, kiln_context **out, kiln_error *err);
    void (*close)(kiln_context *);

    kiln_status (*buffer_create)(kiln_context *, size_t bytes, kiln_placement where, kiln_buffer **out, kiln_error *);
    void (*buffer_destroy)(kiln_context *, kiln_buffer *); /* submitted work may still be using it */
    /* Waits for submitted work. Any number of ranges that do not overlap may be mapped at once. */
    kiln_status (*map)(kiln_context *, kiln_range, kiln_access, void **host, kiln_error *);
    kiln_status (*unmap)(kiln_context *, kiln_range, kiln_access, void *host, kiln_error *);
    kiln_status (*copy)(kiln_context *, kiln_range from, kiln_range to, kiln_error *); /* may return early */

    /* `source` begins with the prelude. The binary is all that kernel_load() needs in a later process. */
    kiln_status (*compile)(kiln_context *, const char *source, const kiln_kernel_layout *, kiln_bytes *binary,
                           kiln_error *);
    kiln_status (*kernel_load)(kiln_context *, const void *binary, size_t size, const kiln_kernel_layout *,
                               kiln_kernel **out, kiln_error *);
    void (*kernel_destroy)(kiln_context *, kiln_kernel *);

    /* Copies what it needs of `launches`. Each launch sees all that the earlier ones wrote. */
    kiln_status (*record)(kiln_context *, const kiln_launch *launches, size_t count, kiln_recording **out,
                          kiln_error *);
    void (*recording_destroy)(kiln_context *, kiln_recording *);
    kiln_status (*replay)(kiln_context *, kiln_recording *, kiln_error *); /* may return early */
    /* Waits for all submitted work. `nanoseconds`, unless NULL, receives the device's time for the latest replay. */
    kiln_status (*finish)(kiln_context *, uint64_t *nanoseconds, kiln_error *);

    /* Read only with KILN_FEATURE_SPILL_REPORTS. About how many bytes of each thread's registers the driver's compiler
     * moved to memory; 0 if none, or if it does not say. */
    uint32_t (*kernel_spills)(kiln_context *, const kiln_kernel *);

    /* Read only with KILN_FEATURE_UPDATES. Gives launch `index` other parameters, groups and bindings for later
     * replays; its kernel stays. After a failure the recording is only destroyed, and after KILN_UNSUPPORTED made anew.
     */
    kiln_status (*recording_update)(kiln_context *, kiln_recording *, size_t index, const kiln_launch *, kiln_error *);

    /* Read only with KILN_FEATURE_CUDA_INTEROP. A buffer over memory of the caller's. Ranges may reach up to 15 bytes
     * past its end, where copies and mappings must touch nothing. */
    kiln_status (*buffer_import)(kiln_context *, uint64_t address, size_t bytes, kiln_buffer **out, kiln_error *);
    uint64_t (*buffer_address)(const kiln_buffer *);
    void *(*stream)(kiln_context *); /* the CUstream that it works on */
    /* Makes work that is given to `later` from now on wait for what `earlier` has been given. */
    kiln_status (*order_streams)(kiln_context *, void *earlier, void *later, kiln_error *);
} kiln_backend;

/* What kiln does for a back end. */
typedef struct kiln_core {
    uint32_t abi;
    /* Fills in `err`, which may be NULL, and returns `status`. */
    kiln_status (*fail)(kiln_error *err, kiln_status status, const char *format, ...)
#ifndef _WIN32
        __attribute__((format(printf, 3, 4)))
#endif
        ;
    /* Loads a shared library for good: from where modules are kept, or else from where the system looks. */
    kiln_status (*library_open)(const char *file_name, void **library, kiln_error *err);
    bool (*library_exists)(const char *file_name); /* without loading it */
    /* Stores a function's address in `*function`, which is a function pointer. */
    kiln_status (*library_find)(void *library, const char *name, void *function, kiln_error *err);
    /* Whether tests have asked that devices act as the least capable would: stage transfers, for example. */
    bool (*minimum_limits)(void);
} kiln_core;

KILN_API const kiln_backend *kiln_backend_entry(const kiln_core *core);

#ifdef __cplusplus
}
#endif
#endif
