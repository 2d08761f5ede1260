/* A back end that passes its calls to a real one, but breaks chosen kernels. Its device is a discrete "Test GPU".
 *
 * FAULTY_BACKEND   the real module's path
 * FAULT_<name>     what a broken kernel does: "wrong" (it skips its work), "crash", "hang" or "lose" (the device)
 * FAULTY_SOURCE    kernels whose source holds this text are broken; by default all
 * FAULTY_ONCE      a file that does not exist yet: only the kernel that gets to create it is broken */
#include <fcntl.h>
#include <kiln/backend.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MOST_BROKEN = 256 };

static const kiln_core *core;
static const kiln_backend *real;
static const void *broken[MOST_BROKEN]; /* kernels and recordings */
static bool lost;

static const void **slot_of(const void *object) {
    for (int i = 0; i < MOST_BROKEN; i++)
        if (broken[i] == object) return &broken[i];
    return NULL;
}

static bool fault_is(const char *name) {
    const char *fault = getenv("FAULT_" FAULTY_NAME);
    return fault && !strcmp(fault, name);
}

static kiln_status disguise(kiln_status status, kiln_capabilities *device) {
    snprintf(device->info.name, sizeof device->info.name, "Test GPU");
    snprintf(device->info.driver, sizeof device->info.driver, "1");
    snprintf(device->compiler, sizeof device->compiler, "1");
    return status;
}

/* Only "auto" asks this, so kernels are still chosen as for the real device. */
static kiln_status describe(int index, kiln_capabilities *device, kiln_error *err) {
    const kiln_status status = disguise(real->describe(index, device, err), device);
    device->info.software = false;
    device->discrete = true;
    return status;
}

static kiln_status open_device(int index, kiln_capabilities *device, kiln_context **out, kiln_error *err) {
    return disguise(real->open(index, device, out, err), device);
}

static bool is_to_break(const char *source) {
    const char *text = getenv("FAULTY_SOURCE"), *once = getenv("FAULTY_ONCE");
    if (!getenv("FAULT_" FAULTY_NAME) || (text && !strstr(source, text))) return false;
    return !once || !close(open(once, O_CREAT | O_EXCL | O_WRONLY, 0600));
}

/* A last byte tells whether the kernel is broken. */
static kiln_status compile(kiln_context *context, const char *source, const kiln_kernel_layout *layout,
                           kiln_bytes *binary, kiln_error *err) {
    const kiln_status status = real->compile(context, source, layout, binary, err);
    if (status) return status;
    char *data = realloc(binary->data, binary->size + 1);
    if (!data) abort();
    data[binary->size++] = (char)is_to_break(source);
    binary->data = data;
    return KILN_OK;
}

static kiln_status load(kiln_context *context, const void *binary, size_t size, const kiln_kernel_layout *layout,
                        kiln_kernel **out, kiln_error *err) {
    const kiln_status status = real->kernel_load(context, binary, size - 1, layout, out, err);
    if (status) return status;
    if (slot_of(*out)) *slot_of(*out) = NULL; /* an earlier object had this address */
    if (((const char *)binary)[size - 1]) *slot_of(NULL) = *out;
    return KILN_OK;
}

static kiln_status record(kiln_context *context, const kiln_launch *launches, size_t count, kiln_recording **out,
                          kiln_error *err) {
    kiln_launch *sound = calloc(count + 1, sizeof *sound);
    if (!sound) abort();
    size_t kept = 0;
    for (size_t i = 0; i < count; i++)
        if (!slot_of(launches[i].kernel)) sound[kept++] = launches[i];
    const kiln_status status = real->record(context, sound, kept, out, err);
    free(sound);
    if (status) return status;
    if (slot_of(*out)) *slot_of(*out) = NULL;
    if (kept < count) *slot_of(NULL) = *out;
    return KILN_OK;
}

static kiln_status update(kiln_context *context, kiln_recording *recording, size_t index, const kiln_launch *launch,
                          kiln_error *err) {
    if (slot_of(recording)) return core->fail(err, KILN_UNSUPPORTED, "it lacks some launches");
    return real->recording_update(context, recording, index, launch, err);
}

static kiln_status replay(kiln_context *context, kiln_recording *recording, kiln_error *err) {
    if (slot_of(recording) && fault_is("crash")) raise(SIGKILL);
    while (slot_of(recording) && fault_is("hang")) sleep(1);
    lost |= slot_of(recording) && fault_is("lose");
    return real->replay(context, recording, err);
}

/* As with CUDA, the error arrives late, and then stays for the whole process. */
static kiln_status finish(kiln_context *context, uint64_t *nanoseconds, kiln_error *err) {
    const kiln_status status = real->finish(context, nanoseconds, err);
    return lost ? core->fail(err, KILN_DEVICE_ERROR, "an illegal memory access") : status;
}

static kiln_status map(kiln_context *context, kiln_range range, kiln_access access, void **host, kiln_error *err) {
    return lost ? finish(context, NULL, err) : real->map(context, range, access, host, err);
}

const kiln_backend *kiln_backend_entry(const kiln_core *given) {
    static kiln_backend own;
    if (real) return &own;
    core = given;
    void *module;
    const kiln_backend *(*entry)(const kiln_core *);
    if (!getenv("FAULTY_BACKEND") || core->library_open(getenv("FAULTY_BACKEND"), &module, NULL) ||
        core->library_find(module, "kiln_backend_entry", &entry, NULL))
        return NULL;
    own = *(real = entry(core));
    own.describe = describe;
    own.open = open_device;
    own.compile = compile;
    own.kernel_load = load;
    own.record = record;
    own.recording_update = update;
    own.replay = replay;
    own.finish = finish;
    own.map = map;
    return &own;
}
