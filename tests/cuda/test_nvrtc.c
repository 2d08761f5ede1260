/* Compiles the CUDA kernels of tests/kernels' rows with the real NVRTC:  test_cuda_nvrtc [ROW KERNEL [FOLDER]]
 *
 * By default it takes each family's launches once. With KILN_TEST_ALL=1, or words that the row's and the kernel's names
 * must hold, it takes every distinct source. The sources and cubins are left in FOLDER, for cuobjdump. */
#include "backends/cuda/nvrtc.h"
#include "base/math.h"
#include "device/registry.h"
#include "kernels/cases.h"
#include "kernels/kernel.h"
#include "support/testing.h"

#include <kiln/backend_cuda.h>

extern const char cuda_prelude[];
const kiln_core *core = &kiln_registry_core;

static const char *row_filter = "", *kernel_filter = "", *folder;

typedef struct sweep {
    kiln_capabilities device;
    nvrtc_target compiler;
    kiln_table seen;
    int compiled, on_tensor_cores;
} sweep;

static kiln_capabilities describe(uint32_t architecture) {
    return (kiln_capabilities){.info = {.max_tensor_bytes = UINT32_MAX},
                               .language = KILN_LANGUAGE_CUDA,
                               .prelude = cuda_prelude,
                               .features = KILN_FEATURE_STORAGE_8 | KILN_FEATURE_STORAGE_16 |
                                           KILN_FEATURE_F16_ARITHMETIC | KILN_FEATURE_I64 | KILN_FEATURE_F64 |
                                           (architecture == 90 ? KILN_FEATURE_TENSOR_MAPS : 0),
                               .architecture = architecture,
                               .compute_units = 40,
                               .subgroup_size = 32,
                               .max_bindings = KILN_MAX_BINDINGS,
                               .max_group_size = 1024,
                               .max_shared_bytes = 48 << 10,
                               .max_workspace_bytes = (architecture == 90 ? 227 : 64) << 10,
                               .max_groups = {INT32_MAX, 65535, 65535}};
}

static void keep(const char *name, const char *extension, const void *data, size_t size) {
    test_path path;
    snprintf(path.text, sizeof path.text, "%s/%s.%s", folder, name, extension);
    FILE *file = fopen(path.text, "wb");
    assert_true(file && fwrite(data, size, 1, file) == 1 && !fclose(file));
}

static void compile(sweep *s, const test_case *test, const kiln_candidate *candidate, const char *source) {
    char name[256];
    snprintf(name, sizeof name, "sm_%u %s %d", s->device.architecture, kiln_candidate_text(candidate).text,
             s->compiled);
    if (folder) keep(name, "cu", source, strlen(source));
    assert_null(strstr(source, "__restrict")); /* see BUFFER_PARAMETER in the prelude */
    kiln_bytes cubin;
    kiln_error err;
    if (nvrtc_compile(&s->compiler, source, &cubin, &err)) fail_msg("%s, %s: %s", test->name, name, err.message);
    assert_memory_equal(cubin.data, "\177ELF", 4);
    if (folder) keep(name, "cubin", cubin.data, cubin.size);
    free(cubin.data);
    s->compiled++;
    s->on_tensor_cores += strstr(candidate->family->name, "mma") || strstr(candidate->family->name, "tma");
}

static void visit(sweep *s, const test_case *test, const kiln_candidate *candidate) {
    kiln_arena arena = {0};
    kiln_recipe recipe = {0};
    assert_ok(candidate->family->prepare(candidate, &test->step, &s->device, &arena, &recipe, &err));
    for (int i = 0; i < recipe.launch_count; i++) {
        /* A source ends with its kernel's own file, so its tail tells the files apart. */
        const char *source = recipe.launches[i].source;
        const size_t length = strlen(source), taken = test_all() || *kernel_filter ? length : 300;
        kiln_hash key = kiln_hash_bytes(source + length - taken, taken);
        kiln_hash_add_text(&key, candidate->family->name);
        if (kiln_table_find(&s->seen, key)) continue;
        assert_true(kiln_table_put(&s->seen, key, s));
        compile(s, test, candidate, source);
    }
    kiln_arena_free(&arena);
}

static void kernels_compile(void **state) {
    sweep s = {.device = describe(*(const uint32_t *)*state)};
    kiln_error err;
    if (nvrtc_locate(13000, s.device.architecture, &s.compiler, &err)) {
        printf("SKIPPED for want of NVRTC: %s\n", err.message);
        skip();
    }
    test_case test;
    for (size_t position = 0; test_case_next(&position, true, &test);) {
        if (!strstr(test.name, row_filter)) continue;
        kiln_candidates candidates;
        kiln_candidates_find(&test.step, &s.device, &candidates);
        for (int i = 0; i < candidates.count; i++)
            if (strstr(kiln_candidate_text(&candidates.items[i]).text, kernel_filter))
                visit(&s, &test, &candidates.items[i]);
    }
    kiln_table_free(&s.seen);
    printf("%d kernels compiled, %d of them for tensor cores\n", s.compiled, s.on_tensor_cores);
    assert_true(*kernel_filter || s.on_tensor_cores > 0);
}

int main(int count, char **arguments) {
    static uint32_t architectures[] = {75, 90};
    if (count > 2) {
        row_filter = arguments[1];
        kernel_filter = arguments[2];
    }
    if (count > 3) folder = arguments[3];
    const struct CMUnitTest tests[] = {
        {.name = "sm_75", .test_func = kernels_compile, .initial_state = &architectures[0]},
        {.name = "sm_90", .test_func = kernels_compile, .initial_state = &architectures[1]},
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
