/* A result that is fed back and appended to grows in place, and no caller can tell. */
#include "runtime/fixture.h"
#include "tensor/growing.h"

enum { HEADS = 3, WIDTH = 64, TOKENS = 150 /* past two doublings */, PROMPT = 6 };

static void cache_and_sums(kiln_editor *e) {
    const int past = test_input(e, "past", "1 3 old 64"), fresh = test_input(e, "fresh", "1 3 1 64");
    const int present = KILN_EDIT_OP(e, "Concat", past, fresh);
    kiln_edit_int(e, "axis", 2);
    kiln_edit_output(e, present);
    kiln_edit_output(e, KILN_EDIT_OP(e, "ReduceSum", present, test_ints(e, TEST_SHAPE(2))));
}

static float *elements(kiln_tensor *tensor) {
    void *data = NULL;
    assert_ok(kiln_tensor_map(tensor, KILN_READ_WRITE, &data, &err));
    assert_ok(kiln_tensor_unmap(tensor, &err));
    return data;
}

/* Each element is its head's number plus `value`. */
static kiln_tensor *tokens(int64_t count, float value) {
    kiln_tensor *tensor = test_ramp(0, TEST_SHAPE(1, HEADS, count, WIDTH));
    for (int head = 0; head < HEADS; head++)
        for (int64_t i = 0; i < count * WIDTH; i++) elements(tensor)[head * count * WIDTH + i] = (float)head + value;
    return tensor;
}

static kiln_tensor *append(kiln_session *session, kiln_tensor *past, float value, float expected_sum) {
    kiln_tensor *inputs[] = {past, tokens(1, value)}, *outputs[2] = {0};
    assert_ok(kiln_session_run(session, inputs, 2, outputs, 2, &err));
    assert_true(elements(outputs[1])[(HEADS - 1) * WIDTH] ==
                expected_sum + (float)((HEADS - 1) * outputs[0]->shape[2]));
    kiln_tensor_release(inputs[1]);
    kiln_tensor_release(outputs[1]);
    return outputs[0];
}

/* The prompt's tokens are 0, and the others 1 but for the last. */
static void expect_cache(kiln_tensor *cache, float last) {
    const int64_t count = cache->shape[2];
    const float *data = elements(cache);
    for (int64_t i = 0; i < HEADS * count * WIDTH; i++) {
        const int64_t head = i / (count * WIDTH), token = i / WIDTH % count;
        assert_true(data[i] == (float)head + (token == count - 1 ? last : (float)(token >= PROMPT)));
    }
}

TEST(kept_results_never_change) {
    const fixture f = set_up(cache_and_sums, (kiln_session_options){0}, tokens(PROMPT, 0));
    kiln_tensor *kept[TOKENS];
    for (int i = 0; i < TOKENS; i++) kept[i] = append(f.session, i ? kept[i - 1] : f.input, 1, (float)i + 1);
    if (on_cpu()) assert_null(kept[TOKENS - 1]->data); /* it lies in the shared buffer */

    kiln_tensor *other = append(f.session, kept[TOKENS - 2], 5, TOKENS + 4); /* fed twice */
    memset(elements(kept[TOKENS - 3]), 0, kiln_tensor_bytes(kept[TOKENS - 3]));
    kiln_tensor *inputs[] = {kept[TOKENS - 3], tokens(1, 0)}, *outputs[2] = {0};
    assert_ok(kiln_session_run(f.session, inputs, 2, outputs, 2, &err));
    assert_true(elements(outputs[1])[WIDTH] == 1);

    expect_cache(other, 5);
    for (int i = 0; i < TOKENS; i++) {
        if (i != TOKENS - 3) expect_cache(kept[i], 1);
        kiln_tensor_release(kept[i]);
    }
    kiln_tensor *rest[] = {other, outputs[0], outputs[1], inputs[1]};
    for (size_t i = 0; i < KILN_COUNT(rest); i++) kiln_tensor_release(rest[i]);
    tear_down(f);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(kept_results_never_change)};
    return test_run_on_devices(tests, KILN_COUNT(tests));
}
