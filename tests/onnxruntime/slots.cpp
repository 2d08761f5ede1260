// Compiles only if each slot of bindings/onnxruntime/slots.h has the position and type that ONNX Runtime's header gives
// it.
#include <cstddef>
#include <onnxruntime_c_api.h>
#include <type_traits>

template <typename> struct result_of;
template <typename Result, typename... Parameters> struct result_of<Result (*)(Parameters...) noexcept> {
    using type = Result;
};

#define SLOTS_VERSION ORT_API_VERSION
#define STATUS(name, ...) FUNCTION(OrtStatus *, name, __VA_ARGS__)
#define ACCEPTED(name) NONE(OrtStatus *, name)
#define REFUSED(name, reason) NONE(OrtStatus *, name)
#define NO_EFFECT(name) NONE(void, name)

struct our_positions {
#define FUNCTION(result, name, ...) void *name;
#define NONE(result, name) void *name;
#include "slots.h"
#undef FUNCTION
#undef NONE
};
static_assert(sizeof(our_positions) == sizeof(OrtApi), "the number of slots differs");

// Where the header leaves out noexcept, it is added here.
template <typename Result, typename... Parameters>
auto with_noexcept(Result (*)(Parameters...)) -> Result (*)(Parameters...) noexcept;
#define THEIRS(name) decltype(with_noexcept(OrtApi::name))

#define NONE(result, name)                                                                                             \
    static_assert(offsetof(our_positions, name) == offsetof(OrtApi, name), #name " is out of place");                  \
    static_assert(std::is_same_v<result_of<THEIRS(name)>::type, result>, #name " has another result");
#define FUNCTION(result, name, ...)                                                                                    \
    NONE(result, name)                                                                                                 \
    static_assert(std::is_same_v<THEIRS(name), result (*)(__VA_ARGS__) noexcept>, #name " has other parameters");
#include "slots.h"
