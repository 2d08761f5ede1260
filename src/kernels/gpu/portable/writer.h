/* Writes the source and parameters of portable kernels. docs/internals/gpu-kernels.md describes the dialect.
 *
 * A family has one `write` function, which runs twice: without text, to learn whether a variant can run and what it
 * costs, and with text, to prepare it. So nothing here returns a status: what cannot be done sets `refused`. */
#pragma once

#include "base/math.h"
#include "kernels/gpu/portable/estimate.h"
#include "kernels/kernel.h"

#define KILN_GPU_VIEWS (KILN_MAX_INPUTS + 1)

typedef struct kiln_gpu_writer kiln_gpu_writer;

typedef struct kiln_gpu_family {
    kiln_family base;
    void (*write)(kiln_gpu_writer *w);
    /* Structs of up to KILN_VARIANT_PARAMETERS int32_t fields. Caches store those numbers, so their order has to stay.
     */
    const void *variants;
    size_t variant_bytes, variant_count;
} kiln_gpu_family;

kiln_status kiln_gpu_prepare(const kiln_candidate *candidate, const kiln_step *step, const kiln_capabilities *device,
                             kiln_arena *arena, kiln_recipe *recipe, kiln_error *err);
void kiln_gpu_propose(const kiln_family *self, const kiln_step *step, const kiln_capabilities *device,
                      kiln_candidates *out);

#define KILN_GPU_FAMILY(family, of, writer, table, count, ...)                                                         \
    const kiln_gpu_family kiln_gpu_##family = {.base = {.name = #family,                                               \
                                                        .primitive = (of),                                             \
                                                        .propose = kiln_gpu_propose,                                   \
                                                        .prepare = kiln_gpu_prepare,                                   \
                                                        __VA_ARGS__},                                                  \
                                               .write = (writer),                                                      \
                                               .variants = (table),                                                    \
                                               .variant_bytes = sizeof *(table),                                       \
                                               .variant_count = (count)}
/* These define kiln_gpu_<family>. A plain family runs any step of its primitive, in one way. */
#define KILN_GPU_PLAIN(family, of, writer) KILN_GPU_FAMILY(family, of, writer, (const int32_t[]){0}, 1, .plain = true)
/* The plain family's kernel, on vectors of four. */
#define KILN_GPU_VECTOR(family, of, writer) KILN_GPU_FAMILY(family, of, writer, (const int32_t[]){4}, 1, .plain = false)
#define KILN_GPU_FAST(family, of, writer, table)                                                                       \
    KILN_GPU_FAMILY(family, of, writer, table, KILN_COUNT(table), .plain = false)
/* A fast one that rounds to f16 on the way, and so is checked with a wider tolerance. */
#define KILN_GPU_HALF(family, of, writer, table)                                                                       \
    KILN_GPU_FAMILY(family, of, writer, table, KILN_COUNT(table), .half_arithmetic = true)

/* The source, parameters and bindings of the launch that is being written. */
typedef struct kiln_gpu_builder {
    kiln_text macros, fields, buffers, functions, body;
    uint64_t outline;
    uint32_t words[KILN_MAX_PARAMETER_BYTES / 4];
    int word_count, binding_count;
    kiln_binding bindings[KILN_MAX_BINDINGS];
    uint32_t functions_written[KILN_OP_COUNT]; /* a bit for each type */
    bool uses_math, uses_wide;
    size_t shared_bytes;    /* of SHARED arrays */
    size_t workspace_bytes; /* CUDA's dynamic shared memory */
    double bytes;           /* of all that is bound */
} kiln_gpu_builder;

struct kiln_gpu_writer {
    const kiln_step *step;
    const kiln_capabilities *device;
    kiln_gpu_hardware hardware;
    const void *variant; /* one of the family's; all zeros if it has no table */
    uint32_t features;   /* the device's; a family may do without some */
    /* Copies of the step's views, which a family may reshape, and what kernels call them. The output is `y`. */
    kiln_view views[KILN_GPU_VIEWS];
    const char *names[KILN_GPU_VIEWS];
    int output; /* its index */
    bool refused, out_of_memory;
    double seconds;
    kiln_arena *arena; /* NULL while proposing */
    kiln_recipe *recipe;
    kiln_gpu_builder builder;
};

/* Adds to the launch's outline, which is far quicker than formatting its text. */
void kiln_gpu_outline(kiln_gpu_writer *w, const char *format, ...) KILN_PRINTF(2, 3);
/* It evaluates its arguments up to twice. */
#define KILN_GPU_EMIT(w, section, ...)                                                                                 \
    ((w)->arena ? kiln_gpu_outline(w, __VA_ARGS__),                                                                    \
     (w)->recipe->without_source ? (void)0 : kiln_text_append(&(w)->builder.section, __VA_ARGS__) : (void)0)

/* Refuses the variant unless `condition` holds. Returns whether it is still alive. */
static inline bool kiln_gpu_require(kiln_gpu_writer *w, bool condition) {
    w->refused |= !condition;
    return condition && !w->refused;
}

/* For a family with one number in its variants. */
static inline int kiln_gpu_variant_or(const kiln_gpu_writer *w, int otherwise) {
    const int32_t *number = w->variant;
    return *number ? *number : otherwise;
}

/* The elements that each thread of a plain family, or of its KILN_GPU_VECTOR, moves at once. */
static inline int kiln_gpu_width(const kiln_gpu_writer *w) { return kiln_gpu_variant_or(w, 1); }

/* ---- Compile-time and launch-time values ---- */

void kiln_gpu_define(kiln_gpu_writer *w, const char *name, int64_t value);
/* Defines `name` as the type that `type` is computed in. */
void kiln_gpu_define_type(kiln_gpu_writer *w, const char *name, kiln_type type);
/* Adds the i32 parameter p.<name>. */
void kiln_gpu_int(kiln_gpu_writer *w, int64_t value, const char *name_format, ...) KILN_PRINTF(3, 4);
/* Adds p.<view's name>_<axis_name>: the view's stride along that axis. */
void kiln_gpu_stride(kiln_gpu_writer *w, int view, int axis, const char *axis_name);
/* Defines `name` as a number of the type that `type` is computed in, and passes its value at launch. */
void kiln_gpu_number(kiln_gpu_writer *w, const char *name, kiln_type type, double real, int64_t integer);

/* ---- Memory ---- */

/* `count` elements, from element `offset` of what is bound. */
typedef struct kiln_gpu_array {
    kiln_binding binding;
    kiln_type type;
    int64_t offset, count;
    bool halves; /* with a width of 4, f16 is loaded as f16x4 */
} kiln_gpu_array;

/* Defines p.<name>_offset, load_<name>(i) and, if `written`, store_<name>(i, value). With a `width` of 4, which is for
 * f32 and f16, these move an f32x4 and `i` counts those; the offset still counts elements. A width of 8, which is for
 * f16, moves their bits as a Chunk, which OpenCL lacks. */
void kiln_gpu_bind_array(kiln_gpu_writer *w, const char *name, kiln_gpu_array array, int width, bool written);
/* The same for one of the step's views. */
void kiln_gpu_bind(kiln_gpu_writer *w, int view, int width);
kiln_gpu_array kiln_gpu_view_array(kiln_gpu_writer *w, int view);
kiln_gpu_array kiln_gpu_scratch(kiln_gpu_writer *w, kiln_type type, int64_t count);
kiln_gpu_array kiln_gpu_pack(kiln_gpu_writer *w, kiln_type type, int64_t count, kiln_pack pack);

/* If view 0 and the output have one type, makes them plain bits of that size, which any device can move. */
void kiln_gpu_move_bits(kiln_gpu_writer *w);

static inline bool kiln_gpu_is_single(kiln_type type) { return type == KILN_F32 || type == KILN_F16; }
/* Whether the view can be bound with `width`, or with 4, along `axis`. */
bool kiln_gpu_has_vectors_of(const kiln_view *view, int axis, int width);
static inline bool kiln_gpu_has_vectors(const kiln_view *view, int axis) {
    return kiln_gpu_has_vectors_of(view, axis, 4);
}

/* ---- Indexers: from one index over several axes, to a position in each of several views ---- */

typedef struct kiln_gpu_indexer {
    uint32_t views; /* a bit for each */
    int rank;       /* at least 1, with as many axes joined as can be */
    int64_t count;
    int64_t shape[KILN_MAX_RANK];
    int64_t stride[KILN_GPU_VIEWS][KILN_MAX_RANK];
} kiln_gpu_indexer;

enum { KILN_GPU_ROW_MAJOR = -1 };

/* Bits [first, end). */
static inline uint32_t kiln_gpu_bits(int first, int end) { return (1U << end) - (1U << first); }

/* `views` and `axes` have a bit for each. The index follows the memory of view `leader`, or is KILN_GPU_ROW_MAJOR. */
kiln_gpu_indexer kiln_gpu_plan_indexer(const kiln_gpu_writer *w, uint32_t views, uint32_t axes, int leader);
/* Makes `view` step through the indexer's elements `stride` apart. */
void kiln_gpu_make_regular(kiln_gpu_indexer *indexer, int view, int64_t stride);
/* Defines p.<name>_count, and for each view <view>_<name>(i): how far its i-th element is from its first. */
void kiln_gpu_write_indexer(kiln_gpu_writer *w, const char *name, const kiln_gpu_indexer *indexer);
/* Both at once. Returns the count. */
int64_t kiln_gpu_add_indexer(kiln_gpu_writer *w, const char *name, uint32_t views, uint32_t axes, int leader);
/* Whether the view can be bound with a width of 4 along the indexer, if no other axis moves it out of line. */
bool kiln_gpu_indexes_vectors(const kiln_gpu_writer *w, const kiln_gpu_indexer *indexer, int view);

/* ---- Arithmetic ---- */

/* The dialect's name for the type that `type` is computed in: "u32x2" for 64-bit integers that the device lacks. */
const char *kiln_gpu_type(kiln_gpu_writer *w, kiln_type type);
/* Defines `name` as a scalar function of values of `type`. */
void kiln_gpu_function(kiln_gpu_writer *w, const char *name, kiln_scalar_op op, kiln_type type);

/* Defines combine(a, b) and `identity` for a SUM, MEAN, PRODUCT, MAXIMUM or MINIMUM. */
void kiln_gpu_reduction(kiln_gpu_writer *w, kiln_reduction reduction, kiln_type type);
/* Includes order.kernel, for view 0. */
void kiln_gpu_add_order(kiln_gpu_writer *w, bool descending, bool nan_first);

/* The step's element-wise expression, which turns a kernel's result into the output, and stores it. */
typedef struct kiln_gpu_epilogue {
    kiln_gpu_indexer rows, columns; /* of the output and the expression's inputs */
    kiln_type result;
    int staged; /* an input that the kernel hands over as the result; else -1 */
    int width; /* 1 defines epilogue(PASS, row, column, result), 4 epilogue4(PASS, row, column, columns_left, result) */
    /* epilogue_compute(), with epilogue()'s arguments, returns what that would store.
     * With a width of 4: four columns are always all there, and along one axis. That defines REGULAR_EPILOGUE, and
     * epilogue4's two halves: epilogue_compute4(PASS, row, column, result), which loads, and epilogue_store4(PASS, what
     * that gave). */
    bool regular;
} kiln_gpu_epilogue;

/* For a primitive whose result has `row_axes` axes before its last. */
kiln_gpu_epilogue kiln_gpu_plan_epilogue(const kiln_gpu_writer *w, int row_axes, int width);
/* Binds the output and the expression's inputs too. */
void kiln_gpu_write_epilogue(kiln_gpu_writer *w, const kiln_gpu_epilogue *epilogue);
/* Both at once. */
void kiln_gpu_add_epilogue(kiln_gpu_writer *w, int row_axes, int width);

/* ---- Launches ---- */

/* The largest power of two up to `wanted` that a group may be. */
int kiln_gpu_group_size(const kiln_gpu_writer *w, int wanted);
/* Gives each group `bytes` of the kernel's SHARED arrays, or refuses the variant. */
void kiln_gpu_require_shared(kiln_gpu_writer *w, int64_t bytes);
/* Refuses the variant if the device cannot take a thread through so many. A launch does this for its work's own. */
void kiln_gpu_require_iterations(kiln_gpu_writer *w, double iterations);
/* Puts a file of the dialect before the kernel's own. */
void kiln_gpu_include(kiln_gpu_writer *w, const char *source);
/* Ends the launch that is being written, with `source` as its kernel, and starts another. */
void kiln_gpu_launch_groups(kiln_gpu_writer *w, const char *source, int64_t groups, int group_size, kiln_gpu_work work);
/* The same for threads that work alone. Those from p.thread_count up must do nothing. */
void kiln_gpu_launch(kiln_gpu_writer *w, const char *source, int64_t threads, kiln_gpu_work work);

/* Includes taps.kernel, with the geometry of view 0 and of an output whose axes 1 to 3 are D, H and W. Returns the
 * number of taps. */
int64_t kiln_gpu_add_taps(kiln_gpu_writer *w, const kiln_taps *taps);
