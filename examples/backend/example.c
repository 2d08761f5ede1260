/* A whole back end. Its "device" is one thread of the host, and its compiler is the system's c++. It knows no operator:
 * given a prelude for the portable dialect, kiln writes every kernel. */
#include <kiln/backend.h>

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define TEMPORARY P_tmpdir "/kiln-example-XXXXXX"

typedef void kernel_function(const void *parameters, void *const *buffers, int group_x, int group_y);

struct kiln_context {
    uint64_t replay_nanoseconds;
};

struct kiln_kernel {
    void *library;
    kernel_function *function;
    uint32_t binding_count;
};

struct kiln_recording {
    size_t count;
    struct step {
        kernel_function *function;
        uint32_t groups[2];
        void *buffers[KILN_MAX_BINDINGS];
        _Alignas(16) char parameters[KILN_MAX_PARAMETER_BYTES];
    } steps[];
};

static const kiln_core *core;

static kiln_status check_memory(const void *allocated, kiln_error *err) {
    return allocated ? KILN_OK : core->fail(err, KILN_OUT_OF_MEMORY, "out of memory");
}

/* ---- The device ---- */

static kiln_status count_devices(int *count, kiln_error *err) {
    (void)err;
    *count = 1;
    return KILN_OK;
}

static kiln_status describe(int index, kiln_capabilities *out, kiln_error *err) {
    (void)index, (void)err;
    *out = (kiln_capabilities){
        .info = {.name = "Example",
                 .driver = "1",
                 .software = true,
                 .memory_bytes = 1U << 31,
                 .max_tensor_bytes = 1U << 30},
        .compiler = "c++ -O2, prelude 1",
        .language = KILN_LANGUAGE_OTHER,
        .prelude = "#include \"" PRELUDE_PATH "\"", /* a back end that is shipped embeds the text */
        .features = KILN_FEATURE_STORAGE_8 | KILN_FEATURE_STORAGE_16 | KILN_FEATURE_I64 | KILN_FEATURE_F64,
        .compute_units = 1,
        .max_bindings = KILN_MAX_BINDINGS,
        .max_group_size = 1, /* so barriers mean nothing, and kiln offers only kernels that need no larger group */
        .max_groups = {INT32_MAX, 65535, 1},
        .binding_alignment = 16,
        .max_buffer_bytes = 1U << 30,
    };
    return KILN_OK;
}

static kiln_status open_device(int index, kiln_capabilities *capabilities, kiln_context **out, kiln_error *err) {
    describe(index, capabilities, err);
    return check_memory(*out = calloc(1, sizeof **out), err);
}

static void close_device(kiln_context *context) { free(context); }

/* ---- Memory: a buffer is just its address ---- */

static char *address(kiln_range range) { return (char *)range.buffer + range.offset; }

static kiln_status buffer_create(kiln_context *context, size_t bytes, kiln_placement where, kiln_buffer **out,
                                 kiln_error *err) {
    (void)context, (void)where;
    return check_memory(*out = malloc(bytes), err);
}

static void buffer_destroy(kiln_context *context, kiln_buffer *buffer) {
    (void)context;
    free(buffer);
}

static kiln_status map(kiln_context *context, kiln_range range, kiln_access access, void **host, kiln_error *err) {
    (void)context, (void)access, (void)err;
    *host = address(range);
    return KILN_OK;
}

static kiln_status unmap(kiln_context *context, kiln_range range, kiln_access access, void *host, kiln_error *err) {
    (void)context, (void)range, (void)access, (void)host, (void)err;
    return KILN_OK;
}

static kiln_status copy(kiln_context *context, kiln_range from, kiln_range to, kiln_error *err) {
    (void)context, (void)err;
    memcpy(address(to), address(from), from.size);
    return KILN_OK;
}

/* ---- Kernels: a binary is a shared library ---- */

static bool write_temporary(char *path, const void *data, size_t size) {
    const int file = mkstemp(path);
    if (file < 0) return false;
    const bool written = write(file, data, size) == (ssize_t)size;
    return !close(file) && written;
}

static kiln_status read_file(const char *path, kiln_bytes *out, kiln_error *err) {
    FILE *file = fopen(path, "rb");
    const long size = file && !fseek(file, 0, SEEK_END) ? ftell(file) : -1;
    void *data = size > 0 && !fseek(file, 0, SEEK_SET) ? malloc((size_t)size) : NULL;
    const bool whole = data && fread(data, (size_t)size, 1, file) == 1;
    if (file) fclose(file);
    if (whole)
        *out = (kiln_bytes){data, (size_t)size};
    else
        free(data);
    return whole ? KILN_OK : core->fail(err, KILN_IO_ERROR, "cannot read %s", path);
}

static kiln_status run_compiler(const char *input, const char *output, kiln_error *err) {
    char command[256], log[2048] = "";
    snprintf(command, sizeof command, "c++ -std=c++17 -O2 -fwrapv -w -shared -fPIC -x c++ %s -o %s 2>&1", input,
             output);
    FILE *compiler = popen(command, "r");
    if (!compiler) return core->fail(err, KILN_DEVICE_ERROR, "cannot start c++");
    log[fread(log, 1, sizeof log - 1, compiler)] = 0;
    return pclose(compiler) ? core->fail(err, KILN_DEVICE_ERROR, "%s", log) : KILN_OK;
}

static kiln_status compile(kiln_context *context, const char *source, const kiln_kernel_layout *layout,
                           kiln_bytes *binary, kiln_error *err) {
    (void)context, (void)layout;
    char input[] = TEMPORARY, output[] = TEMPORARY;
    kiln_status status = write_temporary(input, source, strlen(source)) && write_temporary(output, "", 0)
                             ? run_compiler(input, output, err)
                             : core->fail(err, KILN_IO_ERROR, "cannot write to " P_tmpdir);
    if (!status) status = read_file(output, binary, err);
    unlink(input);
    unlink(output);
    return status;
}

static void kernel_destroy(kiln_context *context, kiln_kernel *kernel) {
    (void)context;
    if (kernel->library) dlclose(kernel->library);
    free(kernel);
}

static kiln_status kernel_load(kiln_context *context, const void *binary, size_t size, const kiln_kernel_layout *layout,
                               kiln_kernel **out, kiln_error *err) {
    kiln_kernel *kernel = calloc(1, sizeof *kernel);
    if (!kernel) return check_memory(kernel, err);
    char path[] = TEMPORARY;
    if (write_temporary(path, binary, size)) kernel->library = dlopen(path, RTLD_NOW);
    unlink(path);
    if (!kernel->library || core->library_find(kernel->library, "kiln_main", &kernel->function, err)) {
        kernel_destroy(context, kernel);
        return core->fail(err, KILN_DEVICE_ERROR, "the binary does not load");
    }
    kernel->binding_count = layout->binding_count;
    *out = kernel;
    return KILN_OK;
}

/* ---- Recordings: a replay does all its work before it returns ---- */

static kiln_status record(kiln_context *context, const kiln_launch *launches, size_t count, kiln_recording **out,
                          kiln_error *err) {
    (void)context;
    for (size_t i = 0; i < count; i++)
        if (launches[i].binding_count != launches[i].kernel->binding_count)
            return core->fail(err, KILN_INVALID_ARGUMENT, "%u buffers do not suit the kernel",
                              launches[i].binding_count);
    kiln_recording *recording = *out = calloc(1, sizeof *recording + count * sizeof(struct step));
    for (const kiln_launch *launch = launches; recording && launch < launches + count; launch++) {
        struct step *step = &recording->steps[recording->count++];
        *step = (struct step){.function = launch->kernel->function, .groups = {launch->groups[0], launch->groups[1]}};
        memcpy(step->parameters, launch->parameters, launch->parameter_bytes);
        for (uint32_t i = 0; i < launch->binding_count; i++) step->buffers[i] = address(launch->bindings[i]);
    }
    return check_memory(recording, err);
}

static void recording_destroy(kiln_context *context, kiln_recording *recording) {
    (void)context;
    free(recording);
}

static uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

static kiln_status replay(kiln_context *context, kiln_recording *recording, kiln_error *err) {
    (void)err;
    const uint64_t started = now();
    for (const struct step *step = recording->steps; step < recording->steps + recording->count; step++)
        for (uint32_t y = 0; y < step->groups[1]; y++)
            for (uint32_t x = 0; x < step->groups[0]; x++)
                step->function(step->parameters, step->buffers, (int)x, (int)y);
    context->replay_nanoseconds = now() - started;
    return KILN_OK;
}

static kiln_status finish(kiln_context *context, uint64_t *nanoseconds, kiln_error *err) {
    (void)err;
    if (nanoseconds) *nanoseconds = context->replay_nanoseconds;
    return KILN_OK;
}

const kiln_backend *kiln_backend_entry(const kiln_core *given) {
    static const kiln_backend backend = {
        .abi = KILN_BACKEND_ABI,
        .count = count_devices,
        .describe = describe,
        .open = open_device,
        .close = close_device,
        .buffer_create = buffer_create,
        .buffer_destroy = buffer_destroy,
        .map = map,
        .unmap = unmap,
        .copy = copy,
        .compile = compile,
        .kernel_load = kernel_load,
        .kernel_destroy = kernel_destroy,
        .record = record,
        .recording_destroy = recording_destroy,
        .replay = replay,
        .finish = finish,
    };
    core = given;
    return &backend;
}
