/* What backend.h and device.h promise, on every device. */
#include "base/math.h"
#include "device/cpu.h"
#include "device/device.h"
#include "os/system.h"
#include "os/thread.h"
#include "support/testing.h"

#include <stdlib.h>
#include <string.h>

extern const char mirror_kernel[];

enum { GROUP = 64, PLACEMENTS = KILN_PLACE_PINNED + 1 };

typedef struct mirror_parameters {
    uint32_t scale, add, groups_x, repeats;
} mirror_parameters;

static const kiln_capabilities *limits(void) { return kiln_device_capabilities(test_device()); }

/* A device may have groups of only one thread. */
static uint32_t group_size(void) {
    return kiln_device_is_cpu(test_device()) || limits()->max_group_size >= GROUP ? GROUP : 1;
}

#define MIRROR_LAYOUT (&(kiln_kernel_layout){group_size(), 2, sizeof(mirror_parameters)})

static void mirror(const mirror_parameters *p, const uint32_t *source, uint32_t *result, size_t count) {
    const size_t size = group_size();
    for (size_t first = 0; first < count; first += size) {
        uint32_t tile[GROUP];
        memcpy(tile, source + first, size * sizeof *tile);
        for (size_t i = 0; i < size; i++) {
            uint32_t x = tile[size - 1 - i];
            for (uint32_t repeat = 0; repeat < p->repeats; repeat++) x = x * p->scale + p->add;
            result[first + i] = x;
        }
    }
}

static void mirror_on_host(const kiln_cpu_arguments *call, size_t task) {
    mirror(call->parameters, (uint32_t *)call->buffers[0] + task * GROUP, (uint32_t *)call->buffers[1] + task * GROUP,
           GROUP);
}

static kiln_status compile(const char *body, kiln_bytes *binary, kiln_error *err) {
    kiln_text source = {0};
    kiln_text_append(&source, "%s\n#define GROUP_SIZE %u\n%s", limits()->prelude, group_size(), body);
    const kiln_status status = kiln_device_compile(test_device(), source.data, MIRROR_LAYOUT, binary, err);
    free(source.data);
    return status;
}

/* Compiled once for each device, since that is the slow part. */
static kiln_bytes mirror_binary(void) {
    static kiln_cpu_function *function = mirror_on_host;
    static kiln_bytes binary;
    static kiln_device_info compiled_for;
    if (kiln_device_is_cpu(test_device())) return (kiln_bytes){&function, sizeof function};
    if (strcmp(compiled_for.id, limits()->info.id) != 0) {
        free(binary.data);
        assert_ok(compile(mirror_kernel, &binary, &err));
        compiled_for = limits()->info;
    }
    return binary;
}

static kiln_kernel *load_mirror(kiln_device *device) {
    const kiln_bytes binary = mirror_binary();
    kiln_kernel *kernel;
    assert_ok(kiln_device_load(device, binary.data, binary.size, MIRROR_LAYOUT, &kernel, &err));
    return kernel;
}

static kiln_launch mirror_launch(kiln_kernel *kernel, const mirror_parameters *p, kiln_range source,
                                 kiln_range result) {
    const uint32_t groups = result.size / sizeof(uint32_t) / group_size();
    const bool flat = kiln_device_is_cpu(test_device());
    return (kiln_launch){.kernel = kernel,
                         .groups = {flat ? groups : p->groups_x, flat ? 1 : groups / p->groups_x, 1},
                         .binding_count = 2,
                         .bindings = {source, result},
                         .parameters = p,
                         .parameter_bytes = sizeof *p};
}

static uint32_t *random_words(size_t count, uint64_t seed) {
    uint32_t *words = malloc(count * sizeof *words);
    assert_non_null(words);
    for (size_t i = 0; i < count; i++) words[i] = (uint32_t)kiln_random(&seed);
    return words;
}

static kiln_range upload(kiln_device *device, const void *data, size_t bytes, kiln_placement where) {
    kiln_range range;
    assert_ok(kiln_device_allocate(device, bytes, where, &range, &err));
    assert_true(range.size >= bytes);
    assert_ok(kiln_device_write(device, range, data, bytes, &err));
    return range;
}

static void expect_contents(kiln_device *device, kiln_range range, const void *expected, size_t bytes) {
    void *found = malloc(bytes + 1);
    assert_ok(kiln_device_read(device, range, found, bytes, &err));
    assert_true(!memcmp(found, expected, bytes));
    free(found);
}

static kiln_range part(kiln_range whole, size_t offset, size_t size) {
    return (kiln_range){whole.buffer, offset, size};
}

static void run_once(kiln_device *device, const kiln_launch *launches, size_t count) {
    kiln_recording *recording;
    assert_ok(kiln_device_record(device, launches, count, &recording, &err));
    assert_ok(kiln_device_replay(device, recording, &err));
    kiln_device_forget(device, recording);
}

/* ---- Memory ---- */

static void capabilities_are_sound(void **state) {
    (void)state;
    const kiln_capabilities *device = limits();
    assert_true(device->info.id[0] && device->info.name[0] && device->info.driver[0] && !device->info.absent[0]);
    assert_true(device->info.memory_bytes && device->info.max_tensor_bytes <= device->max_buffer_bytes);
    assert_true(device->binding_alignment && !(device->binding_alignment & (device->binding_alignment - 1)));
    assert_in_range(device->max_bindings, 4, KILN_MAX_BINDINGS);
    if (kiln_device_is_cpu(test_device())) return;
    if (device->language != KILN_LANGUAGE_OTHER)
        assert_true(device->max_group_size >= 128 && device->max_shared_bytes >= 16 << 10);
    assert_true(device->prelude && device->compiler[0]);
    if (!getenv("KILN_DEVICE_LIMITS")) return;
    assert_false(device->features & ~(uint32_t)KILN_FEATURE_UPDATES);
    assert_true(device->max_bindings == 4 && device->info.max_tensor_bytes == 128 << 20);
}

static void buffers_keep_their_bytes(void **state) {
    (void)state;
    const size_t sizes[] = {0, 1, 3, 4, 17, 4097, (5 << 20) + 2, (17 << 20) + 1};
    uint32_t *data = random_words(5 << 20, 1);
    for (size_t i = 0; i < PLACEMENTS * KILN_COUNT(sizes); i++) {
        kiln_range range = upload(test_device(), data + i, sizes[i / PLACEMENTS], i % PLACEMENTS);
        expect_contents(test_device(), range, data + i, sizes[i / PLACEMENTS]);
        kiln_device_free(test_device(), &range);
        assert_null(range.buffer);
    }
    free(data);
}

static void a_partial_write_keeps_its_neighbours(void **state) {
    (void)state;
    char expected[] = "0123456789abcdefghijklmnopqrstu";
    kiln_range range = upload(test_device(), expected, sizeof expected, KILN_PLACE_FOR_BOTH);
    assert_ok(kiln_device_write(test_device(), part(range, 8, 16), "ABCDEF", 6, &err));
    expect_contents(test_device(), range, "01234567ABCDEFefghijklmnopqrstu", sizeof expected);
    assert_fails(kiln_device_write(test_device(), part(range, 0, 4), expected, 5, &err), KILN_INVALID_ARGUMENT, "fit");
    kiln_device_free(test_device(), &range);
}

/* More than a Vulkan driver need allow allocations, with gaps made and filled again. */
static void thousands_of_buffers_stay_apart(void **state) {
    (void)state;
    enum { BUFFERS = 4200, SAMPLE = 41 };
    uint32_t *data = random_words(BUFFERS + 1024, 2);
    kiln_range *ranges = calloc(BUFFERS, sizeof *ranges);
    for (size_t i = 0; i < BUFFERS; i++)
        assert_ok(kiln_device_allocate(test_device(), 4 + data[i] % 4000, KILN_PLACE_FOR_DEVICE, &ranges[i], &err));
    for (size_t i = 0; i < BUFFERS; i += 3) kiln_device_free(test_device(), &ranges[i]);
    for (size_t i = 0; i < BUFFERS; i += 3)
        assert_ok(kiln_device_allocate(test_device(), 4 + data[i + 1] % 4000, KILN_PLACE_FOR_DEVICE, &ranges[i], &err));
    for (size_t i = 0; i < BUFFERS; i++)
        if (i < 200 || i % SAMPLE == 0)
            assert_ok(kiln_device_write(test_device(), ranges[i], data + i, ranges[i].size, &err));
    for (size_t i = 0; i < BUFFERS; i++) {
        if (i < 200 || i % SAMPLE == 0) expect_contents(test_device(), ranges[i], data + i, ranges[i].size);
        kiln_device_free(test_device(), &ranges[i]);
    }
    free(ranges);
    free(data);
}

static void many_ranges_are_mapped_at_once(void **state) {
    (void)state;
    enum { PARTS = 40, WORDS = 37 };
    uint32_t *data = random_words(PARTS * WORDS, 3), *host[PARTS];
    kiln_range range = upload(test_device(), data, PARTS * WORDS * 4, KILN_PLACE_FOR_BOTH);
    for (int i = 0; i < PARTS; i++) {
        const kiln_access access = 1 + i % 3;
        assert_ok(
            kiln_device_map(test_device(), part(range, i * WORDS * 4, WORDS * 4), access, (void **)&host[i], &err));
    }
    for (int i = 0; i < PARTS; i++) {
        const kiln_access access = 1 + i % 3;
        if (access & KILN_READ) assert_memory_equal(host[i], data + i * WORDS, WORDS * 4);
        for (int word = 0; word < WORDS && access & KILN_WRITE; word++) host[i][word] = ++data[i * WORDS + word];
    }
    for (int turn = 0; turn < PARTS; turn++) {
        const int i = turn * 7 % PARTS;
        assert_ok(kiln_device_unmap(test_device(), part(range, i * WORDS * 4, WORDS * 4), 1 + i % 3, host[i], &err));
    }
    expect_contents(test_device(), range, data, PARTS * WORDS * 4);
    kiln_device_free(test_device(), &range);
    free(data);
}

static void copies_run_in_order(void **state) {
    (void)state;
    enum { HOPS = 50, BYTES = 260 };
    uint32_t *data = random_words(BYTES / 4, 4);
    kiln_range source = upload(test_device(), data, BYTES, KILN_PLACE_FOR_BOTH), chain;
    assert_ok(kiln_device_allocate(test_device(), HOPS * BYTES, KILN_PLACE_FOR_DEVICE, &chain, &err));
    assert_ok(kiln_device_copy(test_device(), part(source, 0, BYTES), chain, &err));
    kiln_device_free(test_device(), &source); /* the copy may still be reading it */
    for (int i = 1; i < HOPS; i++)
        assert_ok(
            kiln_device_copy(test_device(), part(chain, (i - 1) * BYTES, BYTES), part(chain, i * BYTES, BYTES), &err));
    expect_contents(test_device(), part(chain, (HOPS - 1) * BYTES, BYTES), data, BYTES);
    assert_fails(kiln_device_copy(test_device(), part(chain, 0, 8), part(chain, 4, 8), &err), KILN_INVALID_ARGUMENT,
                 "overlap");
    kiln_device_free(test_device(), &chain);
    free(data);
}

static void too_much_memory_is_refused(void **state) {
    (void)state;
    kiln_range range;
    assert_fails(kiln_device_allocate(test_device(), SIZE_MAX - 3, KILN_PLACE_FOR_DEVICE, &range, &err),
                 KILN_OUT_OF_MEMORY, "memory");
    assert_null(range.buffer);
}

static void tensors_map_and_outlive_their_device(void **state) {
    (void)state;
    kiln_device *device;
    kiln_tensor *tensor, *empty;
    assert_ok(kiln_device_open(limits()->info.id, &device, &err));
    assert_ok(kiln_tensor_create_pinned(device, KILN_U8, 2, (int64_t[]){3, 5}, &tensor, &err));
    assert_ok(kiln_tensor_create(device, KILN_F32, 1, (int64_t[]){0}, &empty, &err));
    kiln_device_release(device);
    void *data, *nothing;
    assert_ok(kiln_tensor_map(tensor, KILN_WRITE, &data, &err));
    assert_ok(kiln_tensor_map(empty, KILN_READ_WRITE, &nothing, &err));
    memcpy(data, "fifteen letter", 15);
    assert_ok(kiln_tensor_unmap(tensor, &err));
    if (!kiln_device_is_cpu(test_device())) {
        assert_fails(kiln_tensor_unmap(tensor, &err), KILN_INVALID_ARGUMENT, "not mapped");
        assert_fails(kiln_tensor_map(empty, KILN_READ, &nothing, &err), KILN_INVALID_ARGUMENT, "already mapped");
    }
    assert_ok(kiln_tensor_map(tensor, KILN_READ, &data, &err));
    assert_string_equal(data, "fifteen letter");
    kiln_tensor_release(tensor); /* while mapped */
    kiln_tensor_release(empty);
}

/* ---- Kernels ---- */

static void bad_kernels_are_refused(void **state) {
    (void)state;
    if (kiln_device_is_cpu(test_device())) return;
    kiln_bytes binary;
    assert_fails(compile("FUNCTION i32 broken() { return no_such_name; }", &binary, &err), KILN_DEVICE_ERROR,
                 "no_such_name");
    assert_null(binary.data);
    kiln_kernel *kernel;
    const char junk[256] = "not a kernel";
    assert_fails(kiln_device_load(test_device(), junk, sizeof junk, MIRROR_LAYOUT, &kernel, &err), KILN_DEVICE_ERROR,
                 "loading a kernel");
    const kiln_kernel_layout wide = {limits()->max_group_size + 1, 2, 16};
    assert_fails(kiln_device_compile(test_device(), "", &wide, &binary, &err), KILN_UNSUPPORTED, "threads");
}

static void bad_launches_are_refused(void **state) {
    (void)state;
    if (kiln_device_is_cpu(test_device())) return;
    kiln_kernel *kernel = load_mirror(test_device());
    kiln_range range;
    assert_ok(kiln_device_allocate(test_device(), 4096, KILN_PLACE_FOR_DEVICE, &range, &err));
    const mirror_parameters p = {1, 0, 1, 1};
    const kiln_launch good = mirror_launch(kernel, &p, range, range);
    kiln_launch bad[] = {good, good, good};
    bad[0].bindings[1] = part(range, 4, 256);
    bad[1].groups[1] = UINT32_MAX;
    bad[2].binding_count = 1;
    kiln_recording *recording;
    assert_fails(kiln_device_record(test_device(), &bad[0], 1, &recording, &err), KILN_INVALID_ARGUMENT, "offset");
    assert_fails(kiln_device_record(test_device(), &bad[1], 1, &recording, &err), KILN_UNSUPPORTED, "axis 1");
    assert_fails(kiln_device_record(test_device(), &bad[2], 1, &recording, &err), KILN_INVALID_ARGUMENT, "1 buffers");
    assert_null(recording);
    run_once(test_device(), &good, 1); /* the device is none the worse */
    kiln_device_free(test_device(), &range);
    kiln_device_unload(test_device(), kernel);
}

/* A chain through parts of one buffer, some steps in place, some heavy enough to be submitted in parts. */
static void launches_see_what_earlier_ones_wrote(void **state) {
    (void)state;
    enum { STEPS = 24, SLOTS = 3, WORDS = GROUP * 7 * 5, REPLAYS = 3 };
    const size_t stride = kiln_round_up(WORDS * 4 + 4, limits()->binding_alignment), total = (SLOTS + 1) * stride;
    uint32_t *expected = random_words(total / 4, 5);
    kiln_range range = upload(test_device(), expected, total, KILN_PLACE_FOR_DEVICE);
    kiln_kernel *kernel = load_mirror(test_device());
    mirror_parameters parameters[STEPS];
    kiln_launch launches[STEPS + 1];
    for (uint32_t i = 0, slot = 0; i < STEPS; i++) {
        const uint32_t next = (slot + (i % 4 != 3)) % SLOTS;
        parameters[i] = (mirror_parameters){2 * i + 3, i, i % 2 ? 7 : 5, 1};
        launches[i] = mirror_launch(kernel, &parameters[i], part(range, (slot + 1) * stride, WORDS * 4),
                                    part(range, (next + 1) * stride, WORDS * 4));
        launches[i].flops = (uint64_t)i * i * i * i * 1000;
        slot = next;
    }
    launches[STEPS] = launches[0];
    launches[STEPS].groups[0] = 0;
    kiln_recording *recording;
    assert_ok(kiln_device_record(test_device(), launches, STEPS + 1, &recording, &err));
    for (int i = 0; i < REPLAYS * STEPS; i++)
        mirror(&parameters[i % STEPS], expected + launches[i % STEPS].bindings[0].offset / 4,
               expected + launches[i % STEPS].bindings[1].offset / 4, WORDS);
    memset(parameters, 0, sizeof parameters); /* the recording has its own copy */
    for (int i = 0; i < REPLAYS; i++) assert_ok(kiln_device_replay(test_device(), recording, &err));
    expect_contents(test_device(), range, expected, total);
    kiln_device_forget(test_device(), recording);
    kiln_device_unload(test_device(), kernel);
    kiln_device_free(test_device(), &range);
    free(expected);
}

/* Writes, replays, copies and reads, with no wait but those that they imply. Returns whether all came out right. */
static bool mixed_work_is_ordered(kiln_device *device, kiln_kernel *kernel, uint32_t seed) {
    enum { WORDS = GROUP * 12, BYTES = WORDS * 4 };
    kiln_range ranges[3] = {0};
    kiln_recording *recording = NULL;
    bool right = true;
    for (int i = 0; i < 3; i++)
        right = right && !kiln_device_allocate(device, BYTES, (seed + i) % PLACEMENTS, &ranges[i], NULL);
    const mirror_parameters p = {2 * seed + 1, seed, 4, 3};
    const kiln_launch launch = mirror_launch(kernel, &p, ranges[0], ranges[1]);
    right = right && !kiln_device_record(device, &launch, 1, &recording, NULL);
    for (uint32_t round = 0; round < 10 && right; round++) {
        uint32_t data[WORDS], found[WORDS];
        for (uint32_t i = 0; i < WORDS; i++) data[i] = i * seed + round;
        right = !kiln_device_write(device, ranges[0], data, BYTES, NULL) &&
                !kiln_device_replay(device, recording, NULL) && !kiln_device_copy(device, ranges[1], ranges[0], NULL) &&
                !kiln_device_replay(device, recording, NULL) && !kiln_device_copy(device, ranges[1], ranges[2], NULL) &&
                !kiln_device_read(device, ranges[2], found, BYTES, NULL);
        for (int pass = 0; pass < 2; pass++) mirror(&p, data, data, WORDS);
        right = right && !memcmp(found, data, BYTES);
    }
    kiln_device_forget(device, recording);
    for (int i = 0; i < 3; i++) kiln_device_free(device, &ranges[i]);
    return right;
}

static void a_binary_serves_another_context(void **state) {
    (void)state;
    kiln_device *other;
    assert_ok(kiln_device_open(limits()->info.id, &other, &err));
    kiln_kernel *kernel = load_mirror(other);
    assert_true(mixed_work_is_ordered(other, kernel, 6));
    kiln_device_unload(other, kernel);
    kiln_device_release(other);
}

typedef struct worker {
    kiln_thread thread;
    kiln_bytes binary; /* with none, it compiles its own */
    uint32_t seed;
    bool right;
} worker;

static void *work(void *argument) {
    worker *self = argument;
    kiln_bytes own = {0};
    if (!self->binary.data && !compile(mirror_kernel, &own, NULL)) self->binary = own;
    kiln_kernel *kernel = NULL;
    self->right =
        self->binary.data &&
        !kiln_device_load(test_device(), self->binary.data, self->binary.size, MIRROR_LAYOUT, &kernel, NULL) &&
        mixed_work_is_ordered(test_device(), kernel, self->seed);
    kiln_device_unload(test_device(), kernel);
    free(own.data);
    return NULL;
}

static void threads_share_a_device(void **state) {
    (void)state;
    worker workers[4] = {0};
    const kiln_bytes binary = mirror_binary();
    for (uint32_t i = 0; i < KILN_COUNT(workers); i++) {
        workers[i].seed = 7 + i;
        if (i >= 2 || kiln_device_is_cpu(test_device())) workers[i].binary = binary;
        assert_true(kiln_thread_start(&workers[i].thread, work, &workers[i]));
    }
    for (size_t i = 0; i < KILN_COUNT(workers); i++) kiln_thread_join(&workers[i].thread);
    for (size_t i = 0; i < KILN_COUNT(workers); i++) assert_true(workers[i].right);
}

/* Speed is not judged: only that the device's time for heavy work fits inside the host's, and is not next to none. */
static void timers_measure_the_replay(void **state) {
    (void)state;
    enum { WORDS = GROUP * 64 };
    uint32_t *data = random_words(WORDS, 8);
    kiln_range range = upload(test_device(), data, WORDS * 4, KILN_PLACE_FOR_DEVICE);
    kiln_kernel *kernel = load_mirror(test_device());
    const mirror_parameters p = {3, 1, 8, 4000};
    const kiln_launch launches[] = {mirror_launch(kernel, &p, range, range), mirror_launch(kernel, &p, range, range)};
    for (size_t count = 0; count <= KILN_COUNT(launches); count++) {
        kiln_recording *recording;
        assert_ok(kiln_device_record(test_device(), launches, count, &recording, &err));
        double seconds = -1;
        const double started = kiln_seconds();
        assert_ok(kiln_device_time(test_device(), recording, &seconds, &err));
        assert_true(seconds >= (double)count * p.repeats * 1e-10 && seconds <= kiln_seconds() - started + 1e-3);
        kiln_device_forget(test_device(), recording);
    }
    assert_ok(kiln_device_finish(test_device(), &err));
    kiln_device_unload(test_device(), kernel);
    kiln_device_free(test_device(), &range);
    free(data);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(capabilities_are_sound),
        cmocka_unit_test(buffers_keep_their_bytes),
        cmocka_unit_test(a_partial_write_keeps_its_neighbours),
        cmocka_unit_test(thousands_of_buffers_stay_apart),
        cmocka_unit_test(many_ranges_are_mapped_at_once),
        cmocka_unit_test(copies_run_in_order),
        cmocka_unit_test(too_much_memory_is_refused),
        cmocka_unit_test(tensors_map_and_outlive_their_device),
        cmocka_unit_test(bad_kernels_are_refused),
        cmocka_unit_test(bad_launches_are_refused),
        cmocka_unit_test(launches_see_what_earlier_ones_wrote),
        cmocka_unit_test(a_binary_serves_another_context),
        cmocka_unit_test(threads_share_a_device),
        cmocka_unit_test(timers_measure_the_replay),
    };
    return test_run_on_devices(tests, KILN_COUNT(tests));
}
