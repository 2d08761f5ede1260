/* The table of functions, and the library's entry point. */
#include "api.h"

#define TEXT(number) #number
#define VERSION_TEXT(minor) "1." TEXT(minor) ".0"

/* The reasons for refusing a slot. */
static const char GRAPHS[] = ", which does not expose a model's graph";
static const char OPERATORS[] = ", which has no custom operators";
static const char PROVIDERS[] = ", whose only execution providers are CPU, CUDA, Vulkan and OpenCL";
static const char SPARSE[] = ", which has no sparse tensors";
static const char THREADS[] = ", which starts and schedules its own threads";
static const char OTHER[] = "";

static OrtStatus *refuse(const char *name, const char *reason) {
    return ort_fail(ORT_NOT_IMPLEMENTED, "%s is not implemented by kiln%s", name, reason);
}

static OrtStatus *succeed(void) { return NULL; }
static void do_nothing(void) {}

#define FUNCTION(result, name, ...)
#define ACCEPTED(name)
#define REFUSED(name, reason)                                                                                          \
    static OrtStatus *refuse_##name(void) { return refuse(#name, reason); }
#define NO_EFFECT(name)
#define NONE(result, name)                                                                                             \
    static result none_##name(void) { return 0; }
#include "slots.h"
#undef FUNCTION
#undef ACCEPTED
#undef REFUSED
#undef NO_EFFECT
#undef NONE

/* To its callers, this array is a struct of pointers to functions. Each version's is a prefix of the next one's. */
typedef void (*slot)(void);
static const slot slots[] = {
#define FUNCTION(result, name, ...) (slot) ort_##name,
#define ACCEPTED(name) (slot) succeed,
#define REFUSED(name, reason) (slot) refuse_##name,
#define NO_EFFECT(name) do_nothing,
#define NONE(result, name) (slot) none_##name,
#include "slots.h"
};

static OrtStatus *refuse_compiling(void) { return refuse("OrtCompileApi", OTHER); }

/* ONNX Runtime never gives NULL for this table, as it may for the others, so bindings read it without looking. */
const OrtCompileApi *ort_GetCompileApi(void) {
#define FOUR(x) x, x, x, x
    static const slot table[] = {do_nothing /* releases the options */, FOUR(FOUR(FOUR((slot)refuse_compiling)))};
    return (const OrtCompileApi *)table;
}

const char *ort_GetBuildInfoString(void) { return "ORT Build Info: kiln " KILN_VERSION; }

static const OrtApi *get_api(uint32_t version) {
    return version >= 1 && version <= ORT_NEWEST_VERSION ? (const OrtApi *)slots : NULL;
}

/* Bindings compare it with the version that they were built for. */
static const char *get_version(void) { return VERSION_TEXT(ORT_NEWEST_VERSION); }

KILN_API const OrtApiBase *OrtGetApiBase(void);
const OrtApiBase *OrtGetApiBase(void) {
    static const OrtApiBase base = {get_api, get_version};
    return &base;
}
