/* A program as MSVC would build it, but with no C library, since Microsoft's is not at hand. It runs the built-in
 * model's file through ONNX Runtime's API and calls each of kiln's libraries. Its exit status is the line that failed,
 * or 0. */
#include "types.h"

#include <kiln/checkpoint.h>
#include <kiln/pull.h>
#include <kiln/upscale.h>

#define SLOTS_VERSION 24
#define FUNCTION(result, name, ...) result (*name)(__VA_ARGS__);
#define STATUS(name, ...) FUNCTION(OrtStatus *, name, __VA_ARGS__)
#define NO_EFFECT(name) FUNCTION(void, name, void)
#define ACCEPTED(name) NO_EFFECT(name)
#define REFUSED(name, reason) NO_EFFECT(name)
#define NONE(result, name) NO_EFFECT(name)
struct OrtApi {
#include "slots.h"
};

#define REQUIRE(condition)                                                                                             \
    if (!(condition)) return __LINE__

const OrtApiBase *OrtGetApiBase(void);
__declspec(dllimport) void ExitProcess(unsigned status);
int _fltused;

static int use_onnxruntime(void) {
    const OrtApi *api = OrtGetApiBase()->GetApi(SLOTS_VERSION);
    OrtEnv *env;
    OrtSession *session;
    OrtMemoryInfo *memory;
    OrtAllocator *allocator;
    OrtValue *input, *output = NULL;
    char *names[2];
    float *result;
    static float grey[3 * 8 * 8];
    static const int64_t shape[] = {1, 3, 8, 8};
    for (int i = 0; i < 3 * 8 * 8; i++) grey[i] = 0.5F;
    REQUIRE(!api->CreateEnv(2, "client", &env) && !api->CreateSession(env, L"\u6a21\u578b.onnx", NULL, &session));
    REQUIRE(!api->GetAllocatorWithDefaultOptions(&allocator) && !api->CreateCpuMemoryInfo(0, 0, &memory));
    REQUIRE(!api->SessionGetInputName(session, 0, allocator, &names[0]));
    REQUIRE(!api->SessionGetOutputName(session, 0, allocator, &names[1]));
    REQUIRE(!api->CreateTensorWithDataAsOrtValue(memory, grey, sizeof grey, shape, 4, 1, &input));
    const char *const *listed = (const char *const *)names;
    REQUIRE(!api->Run(session, NULL, listed, (const OrtValue *const *)&input, 1, listed + 1, 1, &output));
    REQUIRE(!api->GetTensorMutableData(output, (void **)&result));
    REQUIRE(result[16 * 32 + 16] > 0.45F && result[16 * 32 + 16] < 0.55F);
    REQUIRE(!api->AllocatorFree(allocator, names[0]));
    api->ReleaseValue(output);
    api->ReleaseSession(session);
    return 0;
}

static int use_kiln(void) {
    static kiln_error err;
    kiln_model *model;
    kiln_upscaler *upscaler;
    REQUIRE(kiln_model_load_any("gone.onnx", &model, &err) == KILN_IO_ERROR && err.status == KILN_IO_ERROR);
    REQUIRE(!kiln_model_load(u8"\u6a21\u578b.onnx", &model, &err) && kiln_model_input(model, 0)->rank == 4);
    REQUIRE(kiln_pull_is_source("hf://a/b/c"));
    REQUIRE(!kiln_upscaler_create(model, NULL, &upscaler, &err));
    /* A struct that is returned by value. */
    REQUIRE(kiln_upscaler_get_figures(upscaler).kernels_compiled == 0);
    static const kiln_upscale_job job = {.input = "in.png", .output = "out.png"};
    REQUIRE(!kiln_upscale_files(upscaler, &job, &err));
    kiln_upscaler_release(upscaler);
    kiln_model_release(model);
    return 0;
}

void start(void) {
    const int line = use_kiln();
    ExitProcess((unsigned)(line ? line : use_onnxruntime()));
}
