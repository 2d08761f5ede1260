/* What a call costs through ONNX Runtime's C API, beside kiln's own: wrapping the input, running, reading the output
 * and releasing both. The model takes one float tensor of a fixed shape, and should be tiny.
 *
 *   bench_onnxruntime_call MODEL LIBRARY...    where each library is kiln's libonnxruntime.so or a real one */
#include "os/library.h"
#include "os/system.h"
#include "types.h"

#include <kiln/kiln.h>
#include <stdio.h>
#include <stdlib.h>

#define SLOTS_VERSION 24
/* NOLINTNEXTLINE(bugprone-macro-parentheses): a declaration */
#define FUNCTION(result, name, ...) result (*name)(__VA_ARGS__);
#define STATUS(name, ...) FUNCTION(OrtStatus *, name, __VA_ARGS__)
#define NO_EFFECT(name) FUNCTION(void, name, void)
#define ACCEPTED(name) NO_EFFECT(name)
#define REFUSED(name, reason) NO_EFFECT(name)
#define NONE(result, name) NO_EFFECT(name)
struct OrtApi {
#include "slots.h"
};

enum { ROUNDS = 200, CALLS = 500, MOST_RUNNERS = 8, MOST_ELEMENTS = 1 << 16 };

/* kiln's own API if `api` is NULL. */
typedef struct runner {
    const char *name;
    const OrtApi *api;
    void *session;
    OrtMemoryInfo *memory;
    double best_seconds;
} runner;

static struct {
    const char *input_name, *output_name;
    int rank;
    int64_t shape[KILN_MAX_RANK];
    float elements[MOST_ELEMENTS];
} feed;

static void require(bool done, const char *what) {
    if (done) return;
    fprintf(stderr, "%s failed\n", what);
    exit(1);
}

static void call_kiln(const runner *r) {
    kiln_tensor *input = NULL, *output = NULL;
    void *result = NULL;
    require(!kiln_tensor_wrap(feed.elements, KILN_F32, feed.rank, feed.shape, &input, NULL) &&
                !kiln_session_run(r->session, &input, 1, &output, 1, NULL) &&
                !kiln_tensor_map(output, KILN_READ, &result, NULL) && !kiln_tensor_unmap(output, NULL),
            r->name);
    kiln_tensor_release(input);
    kiln_tensor_release(output);
}

static void call_library(const runner *r) {
    const OrtApi *api = r->api;
    OrtValue *input = NULL, *output = NULL;
    void *result = NULL;
    require(!api->CreateTensorWithDataAsOrtValue(r->memory, feed.elements, sizeof feed.elements, feed.shape,
                                                 (size_t)feed.rank, (ONNXTensorElementDataType)KILN_F32, &input) &&
                !api->Run(r->session, NULL, &feed.input_name, (const OrtValue *const *)&input, 1, &feed.output_name, 1,
                          &output) &&
                !api->GetTensorMutableData(output, &result),
            r->name);
    api->ReleaseValue(input);
    api->ReleaseValue(output);
}

static runner open_kiln(const char *path) {
    kiln_model *model = NULL;
    kiln_device *cpu = NULL;
    kiln_session *session = NULL;
    require(!kiln_model_load(path, &model, NULL) && !kiln_device_open("cpu", &cpu, NULL) &&
                !kiln_session_create(model, cpu, &(kiln_session_options){.threads = 1}, &session, NULL),
            path);
    const kiln_port *input = kiln_model_input(model, 0);
    feed.input_name = input->name;
    feed.output_name = kiln_model_output_name(model, 0);
    feed.rank = input->rank;
    int64_t count = 1;
    for (int i = 0; i < input->rank; i++) count *= feed.shape[i] = input->dimensions[i].size;
    require(count > 0 && count <= MOST_ELEMENTS, "finding a small, fixed input");
    return (runner){.name = "kiln's own API", .session = session};
}

static runner open_library(const char *library_path, const char *path) {
    const char *reason = "";
    void *library = kiln_shared_library_load(library_path, &reason);
    require(library, reason);
    const OrtApiBase *(*get_base)(void) = kiln_shared_library_symbol(library, "OrtGetApiBase");
    const OrtApi *api = get_base ? get_base()->GetApi(SLOTS_VERSION) : NULL;
    OrtEnv *env = NULL;
    OrtSessionOptions *options = NULL;
    OrtSession *session = NULL;
    OrtMemoryInfo *memory = NULL;
    require(api && !api->CreateEnv(ORT_LOGGING_LEVEL_WARNING, "", &env) && !api->CreateSessionOptions(&options) &&
                !api->SetIntraOpNumThreads(options, 1) && !api->CreateSession(env, path, options, &session) &&
                !api->CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &memory),
            library_path);
    return (runner){.name = library_path, .api = api, .session = session, .memory = memory};
}

int main(int argc, char **argv) {
    require(argc > 1 && argc <= MOST_RUNNERS, "reading MODEL LIBRARY...");
    runner runners[MOST_RUNNERS] = {open_kiln(argv[1])};
    const int count = argc - 1;
    for (int i = 1; i < count; i++) runners[i] = open_library(argv[i + 1], argv[1]);
    for (int round = 0; round < ROUNDS; round++) {
        for (runner *r = runners; r < runners + count; r++) {
            void (*call)(const runner *) = r->api ? call_library : call_kiln;
            const double began = kiln_seconds();
            for (int i = 0; i < CALLS; i++) call(r);
            const double seconds = (kiln_seconds() - began) / CALLS;
            if (!round || seconds < r->best_seconds) r->best_seconds = seconds;
        }
    }
    for (int i = 0; i < count; i++) printf("%6.2f us  %s\n", runners[i].best_seconds * 1e6, runners[i].name);
    return 0;
}
