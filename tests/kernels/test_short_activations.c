/* Lines that are stored in 16 bits come back with 11 bits of every value, on each instruction set. */
#include "base/math.h"
#include "kernels/cpu/isa.h"
#include "support/testing.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { POISON = 0xA5, GUARD = 32 };

static struct row {
    const char *name;
    float size, outlier; /* the second takes the place of every 2,003rd value */
    bool halved;         /* whether everything fits f16 */
} rows[] = {
    {"usual", 1, 0, true},
    {"huge", 1e37F, 0, true},
    {"tiny", 1e-25F, 0, true},
    {"zeros", 0, -0.0F, true},
    {"large_outlier", 1, 3e4F, true},
    {"vast_outlier", 1, -1e30F},
    {"faint_outlier", 1, 1e-12F},
    {"nan", 1, NAN},
    {"infinity", 1, -INFINITY},
    {"largest", 1e38F, FLT_MAX},
    {"subnormal", 1e-39F, 0},
    {"least_scale", 1e-29F, 1e-37F},
};

static void check_line(const struct row *r, const kiln_isa *isa, size_t width, size_t offset) {
    const size_t line_bytes = (width + KILN_NARROW_SPARE) * sizeof(float), all_bytes = offset + line_bytes + GUARD;
    float *in = test_malloc(width * sizeof *in), *out = test_malloc(width * sizeof *out);
    uint8_t *room = memset(test_malloc(all_bytes), POISON, all_bytes);
    uint64_t seed = width;
    for (size_t i = 0; i < width; i++) {
        const float value = r->size * (float)(0.01 + kiln_random_unit(&seed)) * (kiln_random(&seed) & 1 ? 1.0F : -1.0F);
        in[i] = i % 2003 == 5 ? r->outlier : value;
    }
    memset(out, POISON, width * sizeof *out);
    isa->narrow_line(in, (int64_t)width, room + offset);
    const size_t end = offset + line_bytes - (r->halved ? width * 2 : 0);
    for (size_t i = 0; i < all_bytes; i++)
        if (i < offset || i >= end) assert_int_equal(room[i], POISON);
    isa->widen_line(room + offset, (int64_t)width, out);
    for (size_t i = 0; i < width; i++) {
        const bool close = isfinite(in[i]) && fabs((double)out[i] - in[i]) <= 0x1p-11 * fabs((double)in[i]);
        if (!close && out[i] != in[i] && !(isnan(in[i]) && isnan(out[i])))
            fail_msg("%s: element %zu of %zu is %.9g, not %.9g", isa->name, i, width, out[i], in[i]);
    }
    test_free(in);
    test_free(out);
    test_free(room);
}

static void comes_back(void **state) {
    static const size_t widths[] = {1, 7, 511, 512, 531, 6007, 140001};
    uint32_t best;
    assert_ok(kiln_isa_choose(&best, &err));
    for (uint32_t architecture = 0; architecture <= best; architecture++)
        for (size_t i = 0; i < KILN_COUNT(widths); i++)
            check_line(*state, kiln_isa_at(architecture), widths[i], 4 * (i * 5 % 16));
}

int main(void) {
    struct CMUnitTest tests[KILN_COUNT(rows)];
    for (size_t i = 0; i < KILN_COUNT(rows); i++)
        tests[i] = (struct CMUnitTest){.name = rows[i].name, .test_func = comes_back, .initial_state = &rows[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
