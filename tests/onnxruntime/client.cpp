// A program on ONNX Runtime's own C++ header. It runs in a folder with the models of test_onnxruntime_library.py.
// All but the last few cases pass on ONNX Runtime too, which shows that they ask for its behaviour.
#include <onnxruntime_cxx_api.h>

#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <future>
#include <thread>

using Floats = std::vector<float>;
using Integers = std::vector<int64_t>;
using Strings = std::vector<std::string>;
using Values = std::vector<Ort::Value>;
using Names = std::vector<const char *>;

#define CHECK(...)                                                                                                     \
    do {                                                                                                               \
        if (!(__VA_ARGS__)) throw std::logic_error("line " + std::to_string(__LINE__) + ": " #__VA_ARGS__);            \
    } while (0)

struct Failure {
    OrtErrorCode code = ORT_OK;
    std::string message;
    bool says(const char *text) const { return code != ORT_OK && message.find(text) != std::string::npos; }
};

template <typename Call> static Failure failure_of(Call call) {
    try {
        call();
        return {};
    } catch (const Ort::Exception &error) {
        return {error.GetOrtErrorCode(), error.what()};
    }
}

static Ort::Env *env;
static Ort::AllocatorWithDefaultOptions allocator;

static Ort::MemoryInfo cpu() { return Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault); }

static Ort::Session load(const char *path, const Ort::SessionOptions &options = {}) { return {*env, path, options}; }

template <typename T> static Ort::Value over(std::vector<T> &elements, Integers shape) {
    return Ort::Value::CreateTensor(cpu(), elements.data(), elements.size(), shape.data(), shape.size());
}

template <typename T> static Ort::Value tensor(std::vector<T> elements, Integers shape) {
    Ort::Value value = Ort::Value::CreateTensor<T>(allocator, shape.data(), shape.size());
    std::copy(elements.begin(), elements.end(), value.GetTensorMutableData<T>());
    return value;
}

static Ort::Value texts(Names elements) {
    const int64_t count = elements.size();
    Ort::Value value = Ort::Value::CreateTensor(allocator, &count, 1, ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING);
    value.FillStringTensor(elements.data(), elements.size());
    return value;
}

template <typename T> static std::vector<T> elements(const Ort::Value &value) {
    const T *data = value.GetTensorData<T>();
    return {data, data + value.GetTensorTypeAndShapeInfo().GetElementCount()};
}

static Strings strings(const Ort::Value &value) {
    Strings result(value.GetTensorTypeAndShapeInfo().GetElementCount());
    for (size_t i = 0; i < result.size(); i++) result[i] = value.GetStringTensorElement(i);
    return result;
}

template <typename... Each> static Values list(Each... each) {
    Values values;
    (values.push_back(std::move(each)), ...);
    return values;
}

static Values run(Ort::Session &session, Names names, const Values &inputs, Names outputs,
                  const Ort::RunOptions &options = {}) {
    return session.Run(options, names.data(), inputs.data(), inputs.size(), outputs.data(), outputs.size());
}

// sums.onnx: sum = a + b, and y = Relu(sum).
static Values run_sums(Ort::Session &session, float first = 1) {
    return run(session, {"a", "b"}, list(tensor<float>({first, -5}, {1, 2}), tensor<float>({2, 3}, {1, 2})),
               {"y", "sum"});
}

static std::string read_file(const std::string &path) {
    std::ifstream file(path, std::ios::binary);
    return {std::istreambuf_iterator<char>(file), {}};
}

// ---- Sessions and runs ----

static void runs_by_name() {
    const std::string bytes = read_file("sums.onnx");
    Ort::Session session(*env, bytes.data(), bytes.size(), {});
    Values first = run_sums(session);
    CHECK(elements<float>(first[0]) == Floats{3, 0} && elements<float>(first[1]) == Floats{3, -2});
    // Results are fed back in another order, one of them after a change.
    first[0].At<float>({0, 1}) = 10;
    const Values second = run(session, {"b", "a"}, first, {"sum"});
    CHECK(elements<float>(second[0]) == Floats{6, 8} && elements<float>(first[1]) == Floats{3, -2});
    const Values none = run(session, {"a", "b"}, list(tensor<float>({}, {0, 2}), tensor<float>({}, {0, 2})), {"y"});
    CHECK(none[0].GetTensorTypeAndShapeInfo().GetShape() == Integers{0, 2});
}

static void uses_the_callers_memory() {
    Ort::Session session = load("sums.onnx");
    Floats a{1, 2}, b{3, -4}, y(2), narrow(1);
    const Values inputs = list(over(a, {1, 2}), over(b, {1, 2}));
    Values outputs = list(over(y, {1, 2}), Ort::Value(nullptr));
    const Names input_names{"a", "b"}, output_names{"y", "sum"};
    a[0] = 5;
    session.Run({}, input_names.data(), inputs.data(), 2, output_names.data(), outputs.data(), 2);
    CHECK(y == Floats{8, 0} && outputs[0].GetTensorData<float>() == y.data());
    CHECK(elements<float>(outputs[1]) == Floats{8, -2});
    Ort::Value wrong = over(narrow, {1, 1});
    CHECK(failure_of([&] {
              session.Run({}, input_names.data(), inputs.data(), 2, output_names.data(), &wrong, 1);
          }).code != ORT_OK);
}

static void names_what_is_wrong() {
    Ort::Session session = load("sums.onnx");
    const Values two = list(tensor<float>({1, 2}, {1, 2}), tensor<float>({1, 2}, {1, 2}));
    CHECK(failure_of([&] { run(session, {"a", "nonsense"}, two, {"y"}); }).says("nonsense"));
    CHECK(failure_of([&] { run(session, {"a", "b"}, two, {"nonsense"}); }).code == ORT_INVALID_ARGUMENT);
    CHECK(failure_of([&] { run(session, {"a"}, list(tensor<float>({1, 2}, {1, 2})), {"y"}); }).says("b"));
    const Values mistyped = list(tensor<double>({1, 2}, {1, 2}), tensor<float>({1, 2}, {1, 2}));
    CHECK(failure_of([&] { run(session, {"a", "b"}, mistyped, {"y"}); }).code == ORT_INVALID_ARGUMENT);
    CHECK(failure_of([] { load("absent.onnx"); }).code == ORT_NO_SUCHFILE);
    CHECK(failure_of([] { Ort::Session(*env, "not a model", 11, {}); }).code == ORT_INVALID_PROTOBUF);
    Floats few(3);
    CHECK(failure_of([&] { over(few, {2, 2}); }).code == ORT_INVALID_ARGUMENT);
    CHECK(failure_of([&] { over(few, {-1}); }).code == ORT_INVALID_ARGUMENT);
    CHECK(failure_of([&] { over(few, {int64_t(1) << 62, int64_t(1) << 62}); }).code != ORT_OK);
}

static void threads_share_a_session() {
    Ort::Session session = load("sums.onnx");
    std::vector<std::future<void>> threads;
    for (int thread = 0; thread < 4; thread++)
        threads.push_back(std::async(std::launch::async, [&session, thread] {
            for (float x = thread * 100; x < thread * 100 + 50; x++)
                CHECK(elements<float>(run_sums(session, x)[0]) == Floats{x + 2, 0});
        }));
    for (auto &thread : threads) thread.get();
}

// loop.onnx counts up to its input, with a large matrix product in each iteration.
static void cancels_only_its_own_runs() {
    Ort::Session session = load("loop.onnx");
    Ort::RunOptions options;
    const auto count = [&](float times, const Ort::RunOptions &with) {
        return elements<float>(run(session, {"times"}, list(tensor<float>({times}, {})), {"count"}, with)[0]);
    };
    auto endless = std::async(std::launch::async, [&] { return failure_of([&] { count(90000, options); }); });
    auto other = std::async(std::launch::async, [&] { return count(5, {}); });
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    options.SetTerminate();
    CHECK(endless.get().code == ORT_FAIL && other.get() == Floats{5});
    CHECK(failure_of([&] { count(3, options); }).code == ORT_FAIL);
    options.UnsetTerminate();
    CHECK(count(3, options) == Floats{3});
}

static void runs_asynchronously() {
    Ort::SessionOptions options;
    options.SetIntraOpNumThreads(2);
    Ort::Session session = load("sums.onnx", options);
    const Values inputs = list(tensor<float>({1, 2}, {1, 2}), tensor<float>({3, 4}, {1, 2}));
    const Names input_names{"a", "b"}, output_names{"y"};
    Ort::Value output(nullptr);
    const Ort::RunOptions run_options;
    static std::promise<bool> succeeded;
    const auto done = [](void *user, OrtValue **, size_t count, OrtStatus *status) {
        static_cast<std::promise<bool> *>(user)->set_value(Ort::Status(status).IsOK() && count == 1);
    };
    session.RunAsync(run_options, input_names.data(), inputs.data(), 2, output_names.data(), &output, 1, done,
                     &succeeded);
    CHECK(succeeded.get_future().get() && elements<float>(output) == Floats{4, 6});
}

static void binds() {
    Ort::Session session = load("sums.onnx");
    Ort::IoBinding binding(session);
    Floats a{1, 2}, y(2);
    binding.BindInput("a", over(a, {1, 2}));
    binding.BindInput("b", tensor<float>({3, -4}, {1, 2}));
    binding.BindOutput("sum", cpu());
    binding.BindOutput("y", over(y, {1, 2}));
    session.Run({}, binding);
    a[1] = 7;
    session.Run({}, binding);
    CHECK(binding.GetOutputNames() == Strings{"sum", "y"} && y == Floats{4, 3});
    const Values outputs = binding.GetOutputValues();
    binding.ClearBoundOutputs();
    CHECK(elements<float>(outputs[0]) == Floats{4, 3} && binding.GetOutputValues().empty());
}

// defaults.onnx: y = x * scale + shift, where the last two have the defaults 2 and 1.
static void replaces_defaults() {
    Ort::Session session = load("defaults.onnx");
    CHECK(session.GetInputCount() == 1 && session.GetOverridableInitializerCount() == 2);
    CHECK(session.GetOverridableInitializerNameAllocated(1, allocator).get() == std::string("shift"));
    const auto one = [](float x) { return tensor<float>({x}, {1}); };
    CHECK(elements<float>(run(session, {"shift", "x"}, list(one(5), one(3)), {"y"})[0]) == Floats{11});
    CHECK(elements<float>(run(session, {"shift", "x", "scale"}, list(one(5), one(3), one(4)), {"y"})[0]) == Floats{17});
    CHECK(elements<float>(run(session, {"x"}, list(one(3)), {"y"})[0]) == Floats{7});
}

// ---- Values ----

static void passes_strings() {
    Ort::Session session = load("strings.onnx");
    Values inputs = list(texts({"kiln", "", "?"}));
    std::memcpy(inputs[0].GetResizedStringTensorElementBuffer(2, 3), "ねこ", 3);
    Ort::Value output = texts({"", "", "", "", "", "old"});
    const char *in = "x", *out = "twice";
    session.Run({}, &in, inputs.data(), 1, &out, &output, 1);
    CHECK(strings(output) == Strings{"kiln", "", "ね", "kiln", "", "ね"});
    const Values made = run(session, {in}, inputs, {out});
    std::string joined(made[0].GetStringTensorDataLength(), '\0');
    std::vector<size_t> offsets(6);
    made[0].GetStringTensorContent(joined.data(), joined.size(), offsets.data(), offsets.size());
    CHECK(joined == "kilnねkilnね" && offsets == std::vector<size_t>{0, 4, 4, 7, 11, 11});
    CHECK(failure_of([&] { made[0].GetStringTensorContent(joined.data(), 3, offsets.data(), 6); }).code != ORT_OK);
}

// int4.onnx casts its input to floats, and their negatives back.
static void packs_four_bit_integers() {
    Ort::Session session = load("int4.onnx");
    uint8_t packed[] = {0xE1, 0x07}; // 1, -2, 7
    const int64_t count = 3;
    const Values outputs = run(
        session, {"x"}, list(Ort::Value::CreateTensor(cpu(), packed, 2, &count, 1, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT4)),
        {"wide", "negated"});
    const auto *negated = outputs[1].GetTensorData<uint8_t>();
    CHECK(elements<float>(outputs[0]) == Floats{1, -2, 7} && outputs[1].GetTensorSizeInBytes() == 2);
    CHECK(negated[0] == 0x2F && (negated[1] & 0xF) == 0x9);
}

static void creates_every_type() {
    const size_t bits[] = {0, 32, 8, 8, 16, 16, 32, 64, 0, 8, 16, 64, 32, 64, 0, 0, 16, 8, 8, 8, 8, 4, 4};
    const int64_t shape[] = {3, 8};
    for (size_t number = 0; number < std::size(bits); number++) {
        if (!bits[number]) continue;
        const auto type = static_cast<ONNXTensorElementDataType>(number);
        const Ort::Value value = Ort::Value::CreateTensor(allocator, shape, 2, type);
        CHECK(value.GetTensorSizeInBytes() == 3 * bits[number]);
        CHECK(value.GetTypeInfo().GetTensorTypeAndShapeInfo().GetElementType() == type);
    }
}

// sequence.onnx appends a tensor to a sequence, and tells whether an optional input is there.
static void passes_sequences_and_optionals() {
    Ort::Session session = load("sequence.onnx");
    const Ort::TypeInfo items = session.GetInputTypeInfo(0).GetSequenceTypeInfo().GetSequenceElementType();
    CHECK(items.GetTensorTypeAndShapeInfo().GetElementType() == ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT);
    CHECK(session.GetInputTypeInfo(2).GetOptionalTypeInfo().GetOptionalElementType().GetONNXType() == ONNX_TYPE_TENSOR);
    Values inputs = list(Ort::Value::CreateSequence(list(tensor<float>({1, 2}, {2}))), tensor<float>({3}, {1}));
    const Values outputs = run(session, {"items", "last"}, inputs, {"longer", "present"});
    CHECK(outputs[0].GetCount() == 2 && elements<float>(outputs[0].GetValue(1, allocator)) == Floats{3});
    CHECK(outputs[0].GetTypeInfo().GetONNXType() == ONNX_TYPE_SEQUENCE && !*outputs[1].GetTensorData<bool>());
    inputs.push_back(tensor<float>({0}, {1}));
    CHECK(*run(session, {"items", "last", "maybe"}, inputs, {"present"})[0].GetTensorData<bool>());
}

static void zips_maps() {
    Ort::Session session = load("zipmap.onnx");
    const Ort::TypeInfo map = session.GetOutputTypeInfo(0).GetSequenceTypeInfo().GetSequenceElementType();
    CHECK(map.GetMapTypeInfo().GetMapKeyType() == ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING);
    const Values outputs = run(session, {"x"}, list(tensor<float>({1, 2, 3, 4, 5, 6}, {2, 3})), {"maps"});
    const Ort::Value second = outputs[0].GetValue(1, allocator);
    CHECK(outputs[0].GetCount() == 2 && second.GetTypeInfo().GetONNXType() == ONNX_TYPE_MAP);
    CHECK(strings(second.GetValue(0, allocator)) == Strings{"ant", "cat", "dog"}); // the labels are dog, ant, cat
    CHECK(elements<float>(second.GetValue(1, allocator)) == Floats{5, 6, 4});

    const Ort::Value own = Ort::Value::CreateMap(tensor<int64_t>({9, -1, 9}, {3}), texts({"first", "least", "again"}));
    CHECK(elements<int64_t>(own.GetValue(0, allocator)) == Integers{-1, 9});
    CHECK(strings(own.GetValue(1, allocator)) == Strings{"least", "first"});
}

// ---- Descriptions ----

static Integers shape_of(const Ort::TypeInfo &type) { return type.GetTensorTypeAndShapeInfo().GetShape(); }

static void describes_the_model() {
    Ort::ModelMetadata metadata(nullptr);
    {
        const Ort::Session session = load("sums.onnx");
        CHECK(session.GetInputNames() == Strings{"a", "b"} && session.GetOutputNames() == Strings{"y", "sum"});
        const Ort::TypeInfo y = session.GetOutputTypeInfo(0);
        CHECK(shape_of(y) == Integers{-1, 2}); // the file leaves its second size open
        CHECK(y.GetTensorTypeAndShapeInfo().GetSymbolicDimensions()[0] == std::string("rows"));
        CHECK(failure_of([&] { session.GetInputTypeInfo(2); }).code != ORT_OK);
        metadata = session.GetModelMetadata();
    }
    const auto is = [](const Ort::AllocatedStringPtr &text, const char *wanted) { return !strcmp(text.get(), wanted); };
    CHECK(is(metadata.GetProducerNameAllocated(allocator), "a test") && metadata.GetVersion() == 7);
    CHECK(is(metadata.GetDomainAllocated(allocator), "org.example") &&
          is(metadata.GetGraphNameAllocated(allocator), "sums"));
    CHECK(is(metadata.GetDescriptionAllocated(allocator), "It adds."));
    CHECK(is(metadata.GetGraphDescriptionAllocated(allocator), "Two nodes."));
    CHECK(is(metadata.GetCustomMetadataMapKeysAllocated(allocator).at(0), "rate"));
    CHECK(is(metadata.LookupCustomMetadataMapAllocated("rate", allocator), "16000"));
    CHECK(!metadata.LookupCustomMetadataMapAllocated("absent", allocator));
}

static void fixes_free_dimensions() {
    Ort::SessionOptions by_name, by_denotation;
    by_name.AddFreeDimensionOverrideByName("rows", 3);
    Ort::ThrowOnError(Ort::GetApi().AddFreeDimensionOverride(by_denotation, "data_batch", 3));
    for (const Ort::SessionOptions *options : {&by_name, &by_denotation}) {
        Ort::Session session = load("sums.onnx", options->Clone());
        CHECK(shape_of(session.GetInputTypeInfo(0)) == Integers{3, 2});
        CHECK(failure_of([&] { run_sums(session); }).code == ORT_INVALID_ARGUMENT);
    }
}

// ---- Options ----

static void profiles() {
    Ort::SessionOptions options;
    options.EnableProfiling("profile");
    Ort::Session session = load("sums.onnx", options);
    CHECK(elements<float>(run_sums(session)[0]) == Floats{3, 0});
    const std::string trace = read_file(session.EndProfilingAllocated(allocator).get());
    CHECK(trace.find("model_run") != std::string::npos && trace.find("_kernel_time") != std::string::npos);
}

static void saves_a_model_that_loads() {
    Ort::SessionOptions options;
    options.SetOptimizedModelFilePath("saved.onnx").SetGraphOptimizationLevel(ORT_ENABLE_BASIC);
    load("sums.onnx", options);
    Ort::Session session = load("saved.onnx");
    CHECK(elements<float>(run_sums(session)[0]) == Floats{3, 0});
}

static void takes_external_weights_from_memory() {
    std::string weights = read_file("elsewhere/weights.bin");
    Ort::SessionOptions options;
    options.AddExternalInitializersFromFilesInMemory({"weights.bin"}, {weights.data()}, {weights.size()});
    const std::string bytes = read_file("elsewhere/external.onnx");
    Ort::Session session(*env, bytes.data(), bytes.size(), options);
    CHECK(elements<float>(run(session, {"x"}, list(tensor<float>({2}, {1})), {"y"})[0]).at(63) == 126);
}

struct CountingAllocator : OrtAllocator {
    Ort::MemoryInfo memory = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
    std::atomic<int> allocated{0}, freed{0};
    CountingAllocator() : OrtAllocator{} {
        version = ORT_API_VERSION;
        Alloc = [](OrtAllocator *self, size_t bytes) {
            static_cast<CountingAllocator *>(self)->allocated++;
            return malloc(bytes);
        };
        Free = [](OrtAllocator *self, void *block) {
            static_cast<CountingAllocator *>(self)->freed++;
            free(block);
        };
        Info = [](const OrtAllocator *self) -> const OrtMemoryInfo * {
            return static_cast<const CountingAllocator *>(self)->memory;
        };
    }
};

static void uses_the_callers_allocator() {
    CountingAllocator counting;
    const int64_t count = 4;
    Ort::Value::CreateTensor<float>(&counting, &count, 1);
    CHECK(counting.allocated == 1 && counting.freed == 1);
    env->RegisterAllocator(&counting);
    {
        Ort::SessionOptions options;
        options.AddConfigEntry("session.use_env_allocators", "1");
        Ort::Session session = load("sums.onnx", options);
        CHECK(elements<float>(run_sums(session)[0]) == Floats{3, 0});
        const Ort::Allocator own(session, cpu());
        CHECK(own.GetInfo().GetAllocatorName() == "Cpu");
    }
    env->UnregisterAllocator(counting.memory);
    CHECK(counting.allocated > 1 && counting.freed == counting.allocated);
}

static void accepts_what_only_tunes() {
    Ort::SessionOptions options;
    options.DisableCpuMemArena().DisableMemPattern().SetInterOpNumThreads(2).SetExecutionMode(ORT_PARALLEL);
    options.SetDeterministicCompute(true).AddConfigEntry("session.intra_op.allow_spinning", "0");
    CHECK(options.GetConfigEntry("session.intra_op.allow_spinning") == "0" && !options.HasConfigEntry("absent"));
    Ort::Session session = load("sums.onnx", options);
    CHECK(elements<float>(run_sums(session)[0]) == Floats{3, 0});
    CHECK(Ort::GetAvailableProviders().back() == "CPUExecutionProvider");
    CHECK(failure_of([&] { options.AppendExecutionProvider("Nonsense"); }).code == ORT_INVALID_ARGUMENT);
}

// ---- kiln's own behaviour ----

static void refuses_by_name() {
    Ort::SessionOptions options;
    const Failure custom = failure_of([] { Ort::CustomOpDomain("mine"); });
    CHECK(custom.code == ORT_NOT_IMPLEMENTED && custom.says("CreateCustomOpDomain"));
    CHECK(failure_of([&] { options.AppendExecutionProvider_TensorRT({}); }).says("TensorRT"));
    CHECK(failure_of([&] { options.AddInitializer("w", tensor<float>({1}, {1})); }).says("AddInitializer"));
    CHECK(failure_of([&] { options.AddConfigEntry("session.load_model_format", "ORT"); }).says("load_model_format"));
    // From this folder, the copy would not find its weights.
    options.SetOptimizedModelFilePath("moved.onnx");
    CHECK(failure_of([&] { load("elsewhere/external.onnx", options); }).says("weights.bin"));
    CHECK(!std::filesystem::exists("moved.onnx"));
}

static void reads_misaligned_memory() {
    Ort::Session session = load("sums.onnx");
    alignas(float) char bytes[1 + 2 * sizeof(float)];
    const float a[] = {1, 2};
    std::memcpy(bytes + 1, a, sizeof a);
    const int64_t shape[] = {1, 2};
    const auto odd = [&] {
        return Ort::Value::CreateTensor(cpu(), bytes + 1, sizeof a, shape, 2, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT);
    };
    const Values inputs = list(odd(), odd());
    Ort::Value output = odd();
    const Names input_names{"a", "b"}, output_names{"y"};
    session.Run({}, input_names.data(), inputs.data(), 2, output_names.data(), &output, 1);
    const float doubled[] = {2, 4};
    CHECK(!std::memcmp(bytes + 1, doubled, sizeof doubled));
}

// Prints kiln's messages, which name the device, or why there is no session.
static int show_device(const std::string &provider) {
    const auto print = [](void *, OrtLoggingLevel, const char *, const char *id, const char *, const char *message) {
        std::printf("%s: %s\n", id, message);
    };
    const Failure failure = failure_of([&] {
        Ort::Env logged(ORT_LOGGING_LEVEL_INFO, "client", print, nullptr);
        Ort::SessionOptions options;
        if (provider == "CUDA_V1")
            options.AppendExecutionProvider_CUDA({});
        else if (provider != "none")
            options.AppendExecutionProvider(provider);
        Ort::Session session(logged, "sums.onnx", options);
        CHECK(elements<float>(run_sums(session)[1]) == Floats{3, -2});
    });
    std::puts(failure.message.c_str());
    return failure.code != ORT_OK;
}

int main(int argc, char **argv) {
    if (argc > 1) return show_device(argv[1]);
    Ort::Env environment(ORT_LOGGING_LEVEL_FATAL, "client");
    env = &environment;
#define CASE(name) std::pair<const char *, void (*)()>(#name, name)
    std::vector cases{CASE(runs_by_name),
                      CASE(uses_the_callers_memory),
                      CASE(names_what_is_wrong),
                      CASE(threads_share_a_session),
                      CASE(cancels_only_its_own_runs),
                      CASE(runs_asynchronously),
                      CASE(binds),
                      CASE(replaces_defaults),
                      CASE(passes_strings),
                      CASE(packs_four_bit_integers),
                      CASE(creates_every_type),
                      CASE(passes_sequences_and_optionals),
                      CASE(zips_maps),
                      CASE(describes_the_model),
                      CASE(fixes_free_dimensions),
                      CASE(profiles),
                      CASE(saves_a_model_that_loads),
                      CASE(takes_external_weights_from_memory),
                      CASE(uses_the_callers_allocator),
                      CASE(accepts_what_only_tunes)};
    const bool on_kiln = Ort::GetBuildInfoString().find("kiln") != std::string::npos;
    if (on_kiln) cases.insert(cases.end(), {CASE(refuses_by_name), CASE(reads_misaligned_memory)});
    size_t passed = 0;
    for (const auto &[name, function] : cases) {
        try {
            function();
            passed++;
        } catch (const std::exception &error) {
            std::printf("%s: %s\n", name, error.what());
        }
    }
    std::printf("%zu of %zu passed on %s\n", passed, cases.size(), on_kiln ? "kiln" : "ONNX Runtime");
    return passed != cases.size();
}
