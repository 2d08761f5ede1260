/* kiln: loads a model and runs it on a CPU or GPU. docs/c-api.md has examples.
 *
 * Every call that can fail returns a status and, if `err` is not NULL, writes the cause there. On failure, handles
 * that the call would have returned are NULL. Handles keep alive what they need, so they may be released in any
 * order, and every release function accepts NULL. Strings that a handle returns live as long as it does.
 *
 * Structs of options begin as zeros, which are the defaults: `kiln_session_options options = {.threads = 2}`. They keep
 * their size. A later version takes its new fields from `reserved`, with 0 meaning what happened before, so a program
 * runs with any later library. An earlier library refuses a field that it does not know. */
#ifndef KILN_KILN_H
#define KILN_KILN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#ifdef _WIN32
#define KILN_API __declspec(dllexport) /* which has no effect on a function that is only called */
#else
#define KILN_API __attribute__((visibility("default")))
#endif

#define KILN_MAX_RANK 10

/** The version of this header: `#if KILN_VERSION_NUMBER >= KILN_MAKE_VERSION(0, 1, 0)`. */
#define KILN_VERSION_MAJOR 0
#define KILN_VERSION_MINOR 2
#define KILN_VERSION_PATCH 0
#define KILN_MAKE_VERSION(major, minor, patch) (1000000 * (major) + 1000 * (minor) + (patch))
#define KILN_VERSION_NUMBER KILN_MAKE_VERSION(KILN_VERSION_MAJOR, KILN_VERSION_MINOR, KILN_VERSION_PATCH)

/** The version of the library that is running, such as "0.1.0". */
KILN_API const char *kiln_version(void);

/* ---- Errors and logging ---- */

typedef enum kiln_status {
    KILN_OK,
    KILN_INVALID_ARGUMENT, /**< the call's arguments, or a run's inputs, are wrong */
    KILN_INVALID_FILE,     /**< a model or picture is damaged or contradicts itself */
    KILN_UNSUPPORTED,      /**< valid, but beyond what kiln or this device does */
    KILN_UNAVAILABLE,      /**< the device, its driver or its module is absent */
    KILN_OUT_OF_MEMORY,    /**< on the host or the device */
    KILN_IO_ERROR,
    KILN_DEVICE_ERROR, /**< a driver call or a kernel's compilation failed */
    KILN_CANCELLED,
    KILN_NOT_READY, /**< an earlier step, such as a resize, is still needed */
} kiln_status;

typedef struct kiln_error {
    kiln_status status;
    char message[4092];
} kiln_error;

typedef enum kiln_log_level { KILN_LOG_WARNING, KILN_LOG_INFO, KILN_LOG_DEBUG } kiln_log_level;

/** Where messages go; with no `write`, nowhere. `write` may be called from any thread. */
typedef struct kiln_logger {
    void (*write)(void *user, kiln_log_level level, const char *message);
    void *user;
    kiln_log_level level; /**< the most detailed level that is wanted */
    const char *name;     /**< if not NULL, it begins each message; it outlives whatever uses the logger */
} kiln_logger;

/* ---- Element types ---- */

/** Numbered as in ONNX. Types of under 8 bits take a byte for each element, sign-extended where they are signed.
 *  A KILN_STRING element is a `const char *`. */
typedef enum kiln_type {
    KILN_NO_TYPE,
    KILN_F32,
    KILN_U8,
    KILN_I8,
    KILN_U16,
    KILN_I16,
    KILN_I32,
    KILN_I64,
    KILN_STRING,
    KILN_BOOL,
    KILN_F16,
    KILN_F64,
    KILN_U32,
    KILN_U64,
    KILN_BF16 = 16,
    KILN_F8E4M3FN,
    KILN_F8E4M3FNUZ,
    KILN_F8E5M2,
    KILN_F8E5M2FNUZ,
    KILN_U4,
    KILN_I4,
    KILN_F4E2M1,
    KILN_F8E8M0,
    KILN_U2,
    KILN_I2,
    /* These two are for users' own tensors: no model holds them. */
    KILN_BLOB = 64, /**< a kiln_blob */
    KILN_DIMENSION, /**< a kiln_dimension */
} kiln_type;

typedef struct kiln_blob {
    const void *bytes;
    size_t size;
} kiln_blob;

typedef struct kiln_dimension {
    int64_t size;     /**< -1 unless fixed */
    const char *name; /**< "batch" or "4*height"; NULL if the dimension is fixed or unknown */
} kiln_dimension;

/** "float32", "uint8" and so on; "unknown" for a number that is no type. */
KILN_API const char *kiln_type_name(kiln_type type);
/** Bytes for each element; 0 for a number that is no type. */
KILN_API size_t kiln_type_size(kiln_type type);
KILN_API size_t kiln_type_alignment(kiln_type type);
/** The smallest type that holds every value of each of these exactly; KILN_NO_TYPE if there is none. */
KILN_API kiln_type kiln_type_common(const kiln_type *types, size_t count);

/* ---- Devices ---- */

typedef struct kiln_device kiln_device;

typedef struct kiln_device_info {
    char id[48];      /**< "cpu" or "vulkan:0"; for an absent back end, its name alone */
    char name[256];   /**< the product's name */
    char driver[128]; /**< the driver's name and version; for the CPU, the instruction set in use */
    char absent[512]; /**< why the back end has no device; empty for a usable device */
    bool software;    /**< a GPU interface that runs on the CPU, which "auto" never takes */
    bool fast_fp16;   /**< KILN_PRECISION_FP16 is expected to be faster here */
    uint64_t memory_bytes;
    uint64_t max_tensor_bytes;
} kiln_device_info;

/** Calls `visit` for each device, and once for each back end that has none. */
KILN_API void kiln_devices_visit(void (*visit)(void *user, const kiln_device_info *info), void *user);

/** Opens "auto" (or NULL), "cpu", or a back end's name with an optional ":index". Threads may share a device. */
KILN_API kiln_status kiln_device_open(const char *id, kiln_device **out, kiln_error *err);
KILN_API const kiln_device_info *kiln_device_describe(const kiln_device *device);
KILN_API void kiln_device_release(kiln_device *device);
/** The CUstream that a CUDA device works on; NULL for any other device. */
KILN_API void *kiln_device_stream(const kiln_device *device);
/** Makes a CUDA device's later work wait for what `stream` has been given so far, such as new contents for a tensor. */
KILN_API kiln_status kiln_device_wait_for_stream(kiln_device *device, void *stream, kiln_error *err);

/* ---- Tensors ---- */

/** An array, which is dense and row-major unless it is a view; or, for the few models that use them, a sequence of
 * arrays or an absent optional. */
typedef struct kiln_tensor kiln_tensor;

typedef enum kiln_kind { KILN_ARRAY, KILN_SEQUENCE, KILN_ABSENT } kiln_kind;
typedef enum kiln_layout { KILN_NCHW, KILN_NHWC } kiln_layout;
typedef enum kiln_access { KILN_READ = 1, KILN_WRITE = 2, KILN_READ_WRITE = 3 } kiln_access;

/** An array in `device`'s memory, or the host's if that is NULL. Its numbers are undefined until written. */
KILN_API kiln_status kiln_tensor_create(kiln_device *device, kiln_type type, int rank, const int64_t *shape,
                                        kiln_tensor **out, kiln_error *err);
/** The same, but in page-locked host memory: mapping it copies nothing, and `device` reads and writes it by DMA. */
KILN_API kiln_status kiln_tensor_create_pinned(kiln_device *device, kiln_type type, int rank, const int64_t *shape,
                                               kiln_tensor **out, kiln_error *err);
/** An array over the caller's memory, which is aligned for `type` and outlives the tensor. */
KILN_API kiln_status kiln_tensor_wrap(void *data, kiln_type type, int rank, const int64_t *shape, kiln_tensor **out,
                                      kiln_error *err);
/** A host array that holds a copy of `elements`, and of the text or bytes that they point to. */
KILN_API kiln_status kiln_tensor_create_from(const void *elements, kiln_type type, int rank, const int64_t *shape,
                                             kiln_tensor **out, kiln_error *err);
/** Some of an array's memory, seen as `type` with another shape; nothing is copied. `offset` and `strides` count
 * elements of `type`, from the array's first. NULL `strides` are row-major. Sessions take views wherever they take
 * arrays. */
KILN_API kiln_status kiln_tensor_view(kiln_tensor *array, kiln_type type, int64_t offset, int rank,
                                      const int64_t *shape, const int64_t *strides, kiln_tensor **out, kiln_error *err);
/** A sequence that retains `count` arrays of `type`. */
KILN_API kiln_status kiln_tensor_create_sequence(kiln_type type, kiln_tensor *const *items, size_t count,
                                                 kiln_tensor **out, kiln_error *err);
KILN_API kiln_status kiln_tensor_create_absent(kiln_tensor **out, kiln_error *err);
/** Reads a serialised ONNX value, as in `test_data_set_N/input_0.pb`. `kind` and `optional` say which message the
 *  file holds: take them from the model's port. */
KILN_API kiln_status kiln_tensor_load_onnx(const char *path, kiln_kind kind, bool optional, kiln_tensor **out,
                                           kiln_error *err);
/** A host copy of an array, converted to `type`. Floats are rounded to the nearest even value for a float type, and
 *  truncated for an integer one. Numbers convert to and from strings ("1.5", "INF", "-INF", "NaN"), and integers to and
 *  from dimensions; text that is no number, or a dimension with no size, is an error. */
KILN_API kiln_status kiln_tensor_cast(kiln_tensor *tensor, kiln_type type, kiln_tensor **out, kiln_error *err);

/* DLPack, for host memory, with nothing copied. The receiver of a DLManagedTensor calls its deleter when it is done:
 * kiln does so after a successful kiln_tensor_from_dlpack(), and the caller after kiln_tensor_to_dlpack(). */
struct DLManagedTensor;
KILN_API kiln_status kiln_tensor_from_dlpack(struct DLManagedTensor *managed, kiln_tensor **out, kiln_error *err);
KILN_API kiln_status kiln_tensor_to_dlpack(kiln_tensor *array, struct DLManagedTensor **out, kiln_error *err);
/** The same for CUDA's memory on `device`. The device's later work waits for what `stream`, a CUstream or
 *  cudaStream_t, has been given so far; NULL is CUDA's default stream. The host does not wait. */
KILN_API kiln_status kiln_tensor_from_dlpack_cuda(kiln_device *device, struct DLManagedTensor *managed, void *stream,
                                                  kiln_tensor **out, kiln_error *err);
/** The reverse: `stream` waits for what the array's device has been given so far. */
KILN_API kiln_status kiln_tensor_to_dlpack_cuda(kiln_tensor *array, void *stream, struct DLManagedTensor **out,
                                                kiln_error *err);

KILN_API kiln_tensor *kiln_tensor_retain(kiln_tensor *tensor);
KILN_API void kiln_tensor_release(kiln_tensor *tensor);

KILN_API kiln_kind kiln_tensor_kind(const kiln_tensor *tensor);
KILN_API kiln_type kiln_tensor_type(const kiln_tensor *tensor);
KILN_API int kiln_tensor_rank(const kiln_tensor *tensor);
KILN_API const int64_t *kiln_tensor_shape(const kiln_tensor *tensor);
/** The GPU whose memory holds an array, borrowed; NULL for the host's memory, pinned or not. */
KILN_API kiln_device *kiln_tensor_device(const kiln_tensor *tensor);
/** In elements. */
KILN_API const int64_t *kiln_tensor_strides(const kiln_tensor *tensor);
/** The elements of an array, or the items of a sequence. */
KILN_API size_t kiln_tensor_count(const kiln_tensor *tensor);
/** A sequence's item, borrowed; NULL past the end. */
KILN_API kiln_tensor *kiln_tensor_item(const kiln_tensor *sequence, size_t index);

/** Gives the host a pointer to an array's elements in row-major order, once the device has finished with them. With
 * KILN_WRITE alone, the old contents may be lost. Any number of tensors may be mapped at once; a device tensor, by one
 * caller at a time. */
KILN_API kiln_status kiln_tensor_map(kiln_tensor *tensor, kiln_access access, void **data, kiln_error *err);
/** The same, in a layout. For KILN_NHWC the array's second axis is moved last, in a copy unless it already lies so. */
KILN_API kiln_status kiln_tensor_map_as(kiln_tensor *tensor, kiln_access access, kiln_layout layout, void **data,
                                        kiln_error *err);
/** The same, with the elements where kiln_tensor_strides() puts them, so that a view is never copied. */
KILN_API kiln_status kiln_tensor_map_strided(kiln_tensor *tensor, kiln_access access, void **data, kiln_error *err);
/** Ends a mapping and commits what was written. */
KILN_API kiln_status kiln_tensor_unmap(kiln_tensor *tensor, kiln_error *err);

/* ---- Models ---- */

/** Immutable once loaded: any number of threads and sessions may share one. */
typedef struct kiln_model kiln_model;

/** An input or output of a model. */
typedef struct kiln_port {
    const char *name;
    kiln_kind kind;
    bool optional;  /**< may be KILN_ABSENT */
    kiln_type type; /**< of the elements; KILN_NO_TYPE if unknown */
    int rank;       /**< -1 if unknown */
    const kiln_dimension *dimensions;
} kiln_port;

/** Loads an ONNX or MNN file, or an ncnn `.param`, with any files of weights beside it. A model with operators that
 * kiln lacks is refused with KILN_UNSUPPORTED, and the message lists them all. */
KILN_API kiln_status kiln_model_load(const char *path, kiln_model **out, kiln_error *err);

/** The contents of a file of external weights, under the name that the model gives it. */
typedef struct kiln_external_file {
    const char *location;
    const void *bytes;
    size_t size;
} kiln_external_file;

/** The same for an ONNX or MNN file in memory, with its external files if it has any; an MNN model has at most one.
 *  No bytes are needed afterwards. */
KILN_API kiln_status kiln_model_load_memory(const void *bytes, size_t size, const kiln_external_file *files,
                                            size_t file_count, kiln_model **out, kiln_error *err);
/** The same, but large weights stay where they are: all the bytes must outlive the model and its sessions, unchanged.
 */
KILN_API kiln_status kiln_model_load_borrowed(const void *bytes, size_t size, const kiln_external_file *files,
                                              size_t file_count, kiln_model **out, kiln_error *err);
/** Maps an ONNX or MNN model that is `size` bytes of an open file, from `offset`, as an Android asset is. The caller
 *  may close the descriptor afterwards. */
KILN_API kiln_status kiln_model_load_descriptor(int descriptor, uint64_t offset, uint64_t size, kiln_model **out,
                                                kiln_error *err);
KILN_API void kiln_model_release(kiln_model *model);

KILN_API size_t kiln_model_input_count(const kiln_model *model);
KILN_API size_t kiln_model_output_count(const kiln_model *model);
/** NULL past the end. */
KILN_API const kiln_port *kiln_model_input(const kiln_model *model, size_t index);
/** NULL past the end. Dimensions are given in terms of the inputs' names where they follow from them. */
KILN_API const kiln_port *kiln_model_output(const kiln_model *model, size_t index);
/** The name alone, which spares the milliseconds that the dimensions take to work out. NULL past the end. */
KILN_API const char *kiln_model_output_name(const kiln_model *model, size_t index);
/** The index of a port; the error for an unknown name lists the known ones. */
KILN_API kiln_status kiln_model_find_input(const kiln_model *model, const char *name, size_t *index, kiln_error *err);
KILN_API kiln_status kiln_model_find_output(const kiln_model *model, const char *name, size_t *index, kiln_error *err);
/** The file's metadata, a pair at a time; false past the end. */
KILN_API bool kiln_model_metadata(const kiln_model *model, size_t index, const char **key, const char **value);

/** The inputs that have a default, which ONNX calls overridable initializers; NULL past the end. They are constants,
 * and are not among kiln_model_input()'s. */
KILN_API const kiln_port *kiln_model_default(const kiln_model *model, size_t index);
/** A model in which the named defaults are inputs, after the others and in this order. It shares the weights, and lists
 *  no defaults of its own. */
KILN_API kiln_status kiln_model_override(const kiln_model *model, const char *const *names, size_t count,
                                         kiln_model **out, kiln_error *err);

/** The part of a model that lies between named tensors, which may be any of the main graph's. A NULL list stands
 *  for the model's own, so naming inner tensors as `outputs` alone shows them. Parts share their weights with the
 * whole. Each may have a session on a device of its own, and take another's output as its input. */
KILN_API kiln_status kiln_model_slice(const kiln_model *model, const char *const *inputs, size_t input_count,
                                      const char *const *outputs, size_t output_count, kiln_model **out,
                                      kiln_error *err);

/** One operator, and how often a model uses it. */
typedef struct kiln_operator_use {
    const char *domain, *name; /**< the default domain is "" */
    int opset;
    size_t count;
    const char *first_node;
    bool supported;
} kiln_operator_use;

/** Loads a model to describe it, even if it has unsupported operators; a session for such a model is refused. */
KILN_API kiln_status kiln_model_inspect(const char *path, kiln_model **out, kiln_error *err);
/** The operators in use, subgraphs included, by name; NULL past the end. */
KILN_API const kiln_operator_use *kiln_model_operator(const kiln_model *model, size_t index);
/** The number of elements in the model's weights. */
KILN_API uint64_t kiln_model_parameter_count(const kiln_model *model);
/** A hash of the model's operators and weights, which is the same in every process. It is 0 if the model's file has
 *  been written over. */
KILN_API void kiln_model_fingerprint(const kiln_model *model, uint64_t fingerprint[2]);

/** What a picture-to-picture model does. Sizes are in pixels, and pairs are height and width. */
typedef struct kiln_picture_geometry {
    int channels; /**< 1 or 3 */
    kiln_layout layout;
    int scale;
    int64_t crop[2];    /**< n pixels give scale * n - crop */
    int64_t minimum[2]; /**< the sizes that it takes are minimum + k * multiple */
    int multiple;       /**< 0 if it takes one size only */
    int alignment;      /**< moving the input by a multiple of this only moves the output */
    int radius;         /**< how far away an input pixel can matter; -1 if the whole picture may */
    /* For each input pixel, in fp32: */
    double memory_bytes, largest_tensor_bytes, flops;
} kiln_picture_geometry;

/** Finds the geometry from the graph. If the model does not map a picture to one of the same or a whole multiple of
 *  the size, the result is KILN_UNSUPPORTED with the reason. */
KILN_API kiln_status kiln_model_picture_geometry(const kiln_model *model, kiln_picture_geometry *out, kiln_error *err);

typedef struct kiln_pixel_conversion {
    kiln_type input, output; /**< KILN_U8, KILN_U16, or KILN_F32 from 0 to 1, which is not clipped */
    float white;             /**< the model's own number for white: 1 or 255 */
    bool add_input;          /**< the model gives a residual, to which the enlarged input is added */
} kiln_pixel_conversion;

/** A model that takes and gives height x width x channels pixels, and converts them on the device. Its second output
 *  has a float for each row of the first, which is not finite if some result in that row was not. */
KILN_API kiln_status kiln_model_for_pixels(const kiln_model *model, const kiln_picture_geometry *geometry,
                                           const kiln_pixel_conversion *conversion, kiln_model **out, kiln_error *err);

/* ---- Sessions ---- */

/** A model prepared for a device. Any number of threads may make dynamic runs, cancel, and read figures at once. While
 *  any other function is being called, no other thread may use the session but to cancel. Sessions of one model on one
 *  device share its weights. */
typedef struct kiln_session kiln_session;

typedef enum kiln_precision {
    KILN_PRECISION_MODEL, /**< the model's own types: fp32 means fp32 */
    KILN_PRECISION_FP16,  /**< a GPU stores fp16, and sums in fp32; the CPU may multiply in 16 bits */
} kiln_precision;

typedef enum kiln_tuning {
    KILN_TUNE_FAST, /**< times the likeliest kernels, within a budget set by the job */
    KILN_TUNE_OFF,  /**< heuristics, and what the cache has */
    KILN_TUNE_FULL, /**< times every candidate */
} kiln_tuning;

typedef enum kiln_optimization {
    KILN_OPTIMIZE_ALL,
    KILN_OPTIMIZE_NO_FUSION, /**< removes copies, but generates no fused kernels */
    KILN_OPTIMIZE_NONE,
} kiln_optimization;

typedef enum kiln_step_placement {
    KILN_DEVICE_FIRST,   /**< what the device cannot run goes to the host, and is counted in `host_steps` */
    KILN_DEVICE_ONLY,    /**< such a step is an error */
    KILN_FASTEST_DEVICE, /**< each plan is timed on the device and on the CPU, and stays on the faster */
} kiln_step_placement;

/** On the CPU, all three are the host's memory. */
typedef enum kiln_memory { KILN_HOST_MEMORY, KILN_PINNED_MEMORY, KILN_DEVICE_MEMORY } kiln_memory;

/** It outlives the session, and the tensors that the session made. */
typedef struct kiln_allocator {
    void *(*allocate)(void *user, size_t bytes, size_t alignment); /**< NULL if it cannot */
    void (*release)(void *user, void *block);
    void *user;
} kiln_allocator;

/** All zeros gives the defaults. */
typedef struct kiln_session_options {
    kiln_precision precision;
    kiln_tuning tuning;
    kiln_optimization optimization;
    kiln_step_placement placement;
    int threads;           /**< 0: the cores that the process may use */
    bool debug;            /**< runs one operator at a time, for kiln_session_observe() */
    kiln_memory io_memory; /**< where the inputs and outputs that the session makes are */
    /** Activations are allocated for each run and freed after it, rather than kept in an arena. */
    bool plain_allocation;
    kiln_allocator allocator; /**< if set, gives the host memory for activations, inputs and outputs */
    /** A file, or "none". NULL: $KILN_CACHE, else a file under $XDG_CACHE_HOME/kiln. */
    const char *cache;
    /** A cache that is only read, such as one shipped with an app: a file, or bytes that outlive the session. */
    const char *shipped_cache;
    const void *shipped_cache_bytes;
    size_t shipped_cache_size;
    /** How often the caller expects to run each shape; KILN_TUNE_FAST sets its budget by it. 0: unknown, so many. */
    uint64_t expected_runs;
    /** Called while tuning, with the share that is done, from 0 to 1. */
    void (*tuning_progress)(void *user, double done);
    void *tuning_progress_user;
    kiln_logger logger;
    /** If a GPU that "auto" chose fails, the run fails too. Otherwise the session moves to the next best device. */
    bool keep_device;
    uint64_t reserved[8];
} kiln_session_options;

/** A NULL `device` opens "auto", and NULL `options` are the defaults. Kernels are chosen and compiled when the input
 *  shapes are known: by kiln_session_prepare(), or else by the first run. */
KILN_API kiln_status kiln_session_create(const kiln_model *model, kiln_device *device,
                                         const kiln_session_options *options, kiln_session **out, kiln_error *err);
/** May take some seconds now and then, when the runs of all processes together have paid for a search for faster
 *  kernels. It never does under KILN_TUNE_OFF, or after a cancelled run. */
KILN_API void kiln_session_release(kiln_session *session);
/** The device that the session runs on now, borrowed. */
KILN_API kiln_device *kiln_session_device(const kiln_session *session);

/** Writes what has been tuned and compiled to the cache file, as also happens after planning and on release. A cache's
 *  faults never fail a call; they go to the logger. */
KILN_API void kiln_session_save_cache(kiln_session *session);

/* ---- Dynamic runs: tensors are passed on each call, and kiln sizes the results ---- */

/** Runs the model on its inputs, given in its order, and returns when the outputs are complete.
 *  Where `outputs[i]` is NULL it receives a new tensor, which the caller releases; otherwise the result is written
 *  into that tensor, whose type and shape must match. It may be an input too, as a key-value cache is. On failure no
 * new tensor is returned. */
KILN_API kiln_status kiln_session_run(kiln_session *session, kiln_tensor *const *inputs, size_t input_count,
                                      kiln_tensor **outputs, size_t output_count, kiln_error *err);
/** The same for some of the outputs: `outputs[i]` is the model's output `wanted[i]`. Only the operators that those need
 *  are run. */
KILN_API kiln_status kiln_session_run_some(kiln_session *session, kiln_tensor *const *inputs, size_t input_count,
                                           const size_t *wanted, kiln_tensor **outputs, size_t output_count,
                                           kiln_error *err);

/** A request to stop, for the runs that are given it. Any thread may use it. */
typedef struct kiln_cancellation kiln_cancellation;

KILN_API kiln_status kiln_cancellation_create(kiln_cancellation **out, kiln_error *err);
/** While it is set, its runs end soon with KILN_CANCELLED, and so do any that begin. */
KILN_API void kiln_cancellation_set(kiln_cancellation *cancellation, bool cancelled);
KILN_API void kiln_cancellation_release(kiln_cancellation *cancellation); /**< after its runs have ended */

struct kiln_step_profile;

typedef struct kiln_run_options {
    const size_t *wanted;            /**< as for kiln_session_run_some(); NULL for all outputs */
    kiln_cancellation *cancellation; /**< stops this run, and none of the session's others */
    /** If set, the run times each step alone and calls this for each, as kiln_session_profile() does. */
    void (*profile)(void *user, const struct kiln_step_profile *step);
    void *profile_user;
    uint64_t reserved[6];
} kiln_run_options;

/** kiln_session_run() with options, which may be NULL. */
KILN_API kiln_status kiln_session_run_with(kiln_session *session, const kiln_run_options *options,
                                           kiln_tensor *const *inputs, size_t input_count, kiln_tensor **outputs,
                                           size_t output_count, kiln_error *err);

/** Does ahead of time what the first run on inputs of these shapes would: plans, tunes and compiles. A model whose
 *  shapes depend on its data is prepared up to that point. */
KILN_API kiln_status kiln_session_prepare(kiln_session *session, kiln_tensor *const *inputs, size_t input_count,
                                          kiln_error *err);

/* ---- Bound runs: tensors are attached once, and a run allocates nothing ---- */

typedef enum kiln_session_state {
    KILN_READY,
    KILN_NEEDS_MEMORY, /**< it is planned; kiln_session_resize() will allocate */
    KILN_NEEDS_RESIZE, /**< it is new, or an input's shape has changed */
} kiln_session_state;

enum {
    KILN_RESIZE_PLAN_ONLY = 1,  /**< leave the memory for a later call */
    KILN_RESIZE_REALLOCATE = 2, /**< release the arena first; otherwise it is kept, and only grows */
};

/** Gives an input a tensor of the session's own, of zeros, unless its tensor has this shape already. */
KILN_API kiln_status kiln_session_set_input_shape(kiln_session *session, size_t index, int rank, const int64_t *shape,
                                                  kiln_error *err);
/** Attaches a tensor of the caller's, and retains it. */
KILN_API kiln_status kiln_session_bind_input(kiln_session *session, size_t index, kiln_tensor *tensor, kiln_error *err);
/** The same for an output. With NULL, the session lets go of the present tensor, which whoever retained it may keep,
 * and makes a new one. */
KILN_API kiln_status kiln_session_bind_output(kiln_session *session, size_t index, kiln_tensor *tensor,
                                              kiln_error *err);
/** Plans for the inputs' shapes and allocates. An input whose values decide shapes must be written first. */
KILN_API kiln_status kiln_session_resize(kiln_session *session, unsigned flags, kiln_error *err);
/** Frees the arena, and keeps the plans. */
KILN_API void kiln_session_release_memory(kiln_session *session);
KILN_API kiln_session_state kiln_session_get_state(const kiln_session *session);

/** The attached tensor, borrowed. KILN_NOT_READY while its shape is unknown: for an input with open dimensions, until
 * it is set; for an output, until a resize, or until a run if it depends on data. A run replaces an output of the
 *  session's own whose shape has changed. */
KILN_API kiln_status kiln_session_input(kiln_session *session, size_t index, kiln_tensor **out, kiln_error *err);
KILN_API kiln_status kiln_session_output(kiln_session *session, size_t index, kiln_tensor **out, kiln_error *err);

/** KILN_NOT_READY unless the state is KILN_READY. */
KILN_API kiln_status kiln_session_run_bound(kiln_session *session, kiln_error *err);
/** Begins a bound run on another thread. Until kiln_session_wait() has given its result, the session may only be
 *  cancelled or released, and the attached tensors are not the caller's to touch. */
KILN_API kiln_status kiln_session_start(kiln_session *session, kiln_error *err);
KILN_API kiln_status kiln_session_wait(kiln_session *session, kiln_error *err);
/** From any thread: each run or preparation that is under way, tuning included, ends soon with KILN_CANCELLED. */
KILN_API void kiln_session_cancel(kiln_session *session);

/* ---- Looking inside ---- */

/** It and its tensors are valid during the callback. */
typedef struct kiln_operator_call {
    const char *name, *op;
    uint64_t flops;
    size_t input_count, output_count;
    kiln_tensor *const *inputs;  /**< NULL where one is left out. Weights must not be written. */
    kiln_tensor *const *outputs; /**< NULL before the operator, and where nothing uses one */
} kiln_operator_call;

typedef struct kiln_observer {
    /** False skips the operator: its outputs are zeros, which `after` may write over. */
    bool (*before)(void *user, const kiln_operator_call *call);
    /** False ends the run with KILN_CANCELLED. */
    bool (*after)(void *user, const kiln_operator_call *call);
    void *user;
    /** Wait for the device before each callback, so that they can time operators. Mapping a tensor waits anyway. */
    bool synchronize;
} kiln_observer;

/** Sets a debug session's callbacks; NULL removes them. */
KILN_API kiln_status kiln_session_observe(kiln_session *session, const kiln_observer *observer, kiln_error *err);

typedef struct kiln_session_figures {
    /* Of the latest run or preparation: */
    uint64_t flops;        /**< counted as for direct convolution */
    uint64_t memory_bytes; /**< activations, scratch and weights */
    uint64_t steps;
    uint64_t host_steps; /**< steps that a GPU session ran on the host */
    /* Since the session was created: */
    uint64_t steps_planned;    /**< given a kernel; a step that a resize leaves as it was keeps its own */
    uint64_t kernels_compiled; /**< from source */
    uint64_t tuning_trials;
    uint64_t cache_hits;
    uint64_t cache_misses;
    uint64_t kernels_checked; /**< against the CPU, before their first use */
} kiln_session_figures;

KILN_API kiln_session_figures kiln_session_get_figures(const kiln_session *session);

typedef struct kiln_step_profile {
    const char *node;   /**< the first source node's name */
    const char *op;     /**< and its operator */
    const char *kernel; /**< the variant that runs it, with its parameters */
    const char *shape;  /**< of its result */
    bool on_host;
    uint64_t flops;
    double milliseconds;
} kiln_step_profile;

/** Runs the model once, timing each step alone, and calls `visit` for each. The profile is valid during that call. */
KILN_API kiln_status kiln_session_profile(kiln_session *session, kiln_tensor *const *inputs, size_t input_count,
                                          void (*visit)(void *user, const kiln_step_profile *step), void *user,
                                          kiln_error *err);

#ifdef __cplusplus
}
#endif
#endif
