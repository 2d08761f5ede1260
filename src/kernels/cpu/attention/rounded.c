#include "kernels/cpu/attention/rounded.h"

#include <float.h>
#include <string.h>

#define MAX_NORM_PRODUCT 512.0F  /* of a scaled query and a key, with which a score is off by about 0.006 */
#define MAX_VALUE_RATIO 65536.0F /* between two values' energies, beyond which one would drown the other */
enum { MAX_KEYS = 16384 };       /* the error of their weighted sum grows with the root of their number */

static int64_t whole_lines(int64_t floats) { return kiln_round_up(floats, KILN_MAX_LANES); }

int64_t kiln_rounded_head_floats(int64_t keys, int64_t depth, int64_t width) {
    return keys * kiln_half_row_stride(depth) + width * kiln_half_row_stride(keys) + whole_lines(keys) +
           whole_lines(width);
}

/* NaN if any is not finite. */
static float largest_of(const float *x, int64_t count) {
    float largest = 0;
    bool finite = true;
    for (int64_t i = 0; i < count; i++) {
        largest = x[i] > largest ? x[i] : largest;
        finite &= x[i] <= FLT_MAX;
    }
    return finite ? largest : __builtin_nanf("");
}

static bool have_like_sizes(const float *energies, int64_t count) {
    const float least = largest_of(energies, count) / MAX_VALUE_RATIO;
    bool alike = least <= FLT_MAX;
    for (int64_t i = 0; i < count; i++) alike &= energies[i] >= least || energies[i] == 0;
    return alike;
}

void kiln_round_head(kiln_rounded_head *h, const float *keys, const float *values, int64_t values_stride, float *room) {
    h->key_scales = room;
    h->value_scales = h->key_scales + whole_lines(h->keys);
    h->key_rows = h->value_scales + whole_lines(h->width);
    h->value_rows = h->key_rows + h->keys * kiln_half_row_stride(h->depth);
    float *energies = memset(h->key_scales, 0, (size_t)whole_lines(h->keys) * sizeof(float));
    h->half->add_energies(values, values_stride, h->width, whole_lines(h->keys), energies);
    h->has_values = h->keys <= MAX_KEYS && have_like_sizes(energies, h->keys);
    if (h->has_values)
        h->half->round_rows(values, values_stride, h->width, h->keys, h->value_rows, kiln_half_row_stride(h->keys),
                            h->value_scales, NULL);
    h->half->round_rows(keys, h->depth, h->keys, h->depth, h->key_rows, kiln_half_row_stride(h->depth), h->key_scales,
                        NULL);
    h->largest_key_scale = largest_of(h->key_scales, h->keys);
}

bool kiln_round_queries(kiln_rounded_head *h, float *panel, int64_t width, kiln_span range, kiln_half_gemm *gemm) {
    float energies[KILN_MAX_PANEL_WIDTH] = {0};
    h->half->add_energies(panel, width, h->depth, width, energies);
    const float key_norm = h->largest_key_scale * h->half->norm;
    if (!(largest_of(energies, width) * key_norm * key_norm <= MAX_NORM_PRODUCT * MAX_NORM_PRODUCT)) return false;
    h->half->round_columns(panel, width, h->depth, width, energies, panel, width, h->panel_scales);
    const int64_t stride = kiln_half_row_stride(h->depth);
    *gemm = (kiln_half_gemm){h->key_rows + range.first * stride,
                             panel,
                             h->key_scales + range.first,
                             h->panel_scales,
                             stride,
                             1,
                             range.end - range.first,
                             kiln_half_words(h->half, h->depth),
                             width};
    return true;
}

bool kiln_round_weights(kiln_rounded_head *h, float *panel, int64_t width, kiln_span range, kiln_half_gemm *gemm) {
    if (!h->has_values) return false;
    const int64_t first = range.first & -h->half->step, keys = range.end - first;
    float energies[KILN_MAX_PANEL_WIDTH] = {0};
    panel = memset(panel + first * width, 0, (size_t)((range.first - first) * width) * sizeof *panel);
    h->half->add_energies(panel, width, keys, width, energies);
    h->half->round_columns(panel, width, keys, width, energies, panel, width, h->panel_scales);
    *gemm = (kiln_half_gemm){h->value_rows + first / 2,
                             panel,
                             h->value_scales,
                             h->panel_scales,
                             kiln_half_row_stride(h->keys),
                             1,
                             h->width,
                             kiln_half_words(h->half, keys),
                             width};
    return true;
}
