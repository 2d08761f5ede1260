#include "kernels/cpu/conv/winograd_weights.h"

#include "kernels/cpu/layers.h"

#include <math.h>

enum { ARCHITECTURE, FORM, FROM_PANELS, HALFWAY, PAIRED }; /* a pack's layout */
enum {
    PACK_ROWS = 100, /* of a panel, transformed at a time */
    MAX_POINTS = 64,
    MAX_TAPS = 25,
    ROUNDED_CHANNELS = 8, /* transformed and rounded at a time */
};
#define LEAST_GAIN 1e-12F

kiln_winograd_weights kiln_winograd_weights_of(const kiln_step *step, const kiln_isa *isa,
                                               const kiln_winograd_transforms *form, const kiln_half_isa *half,
                                               bool paired) {
    const int64_t channels = step->inputs[1].shape[4],
                  depth = half ? 1 + paired + kiln_half_words(half, channels) : channels;
    const int64_t floats = kiln_packed_count(isa, depth, step->inputs[1].shape[0]);
    return (kiln_winograd_weights){
        isa, form, half, false, depth, kiln_round_up(floats, KILN_MAX_LANES) | KILN_MAX_LANES, paired};
}

static int64_t side_of(const kiln_winograd_transforms *form) { return form->side + form->taps - 1; }

/* Copies `count` channels of a panel, for one tap after another. */
static void gather_taps(const kiln_isa *isa, const kiln_view *w, const float *block, kiln_panel panel, int64_t channel,
                        int64_t count, float *to) {
    float *from = (float *)block + w->offset + channel * w->stride[4];
    for (int64_t tap = 0; tap < kiln_axes_count(w, 2, 4); tap++, to += count * panel.padded_width)
        kiln_panel_fill(isa, panel, to, panel.padded_width,
                        (kiln_grid){from + kiln_axes_offset(w, 2, 4, tap), w->stride[4], w->stride[0]}, count);
}

static int64_t channels_in_part(const kiln_view *weights) {
    return kiln_min(PACK_ROWS / kiln_axes_count(weights, 2, 4) & -4, 16);
}

/* A part is a few channels of one panel. */
static void transform_part(const kiln_step *step, const int32_t *layout, const void *const *blocks, size_t part,
                           void *packed) {
    const kiln_isa *isa = kiln_isa_at((uint32_t)layout[ARCHITECTURE]);
    const kiln_winograd_weights all = kiln_winograd_weights_of(step, isa, &isa->winograd[layout[FORM]], NULL, false);
    const kiln_view *w = &step->inputs[1];
    const int64_t channels = w->shape[4], at_once = channels_in_part(w), runs = kiln_ceil_div(channels, at_once);
    const kiln_panel panel = kiln_panel_at(isa, channels, w->shape[0], (int64_t)part / runs * isa->panel_width);
    const int64_t channel = (int64_t)part % runs * at_once, count = kiln_min(at_once, channels - channel);
    float copy[PACK_ROWS * KILN_MAX_PANEL_WIDTH];
    const float *taps = copy;
    int64_t tap_stride = count * panel.padded_width;
    if (layout[FROM_PANELS]) {
        taps = (const float *)blocks[1] + kiln_axes_count(w, 2, 4) * panel.offset + channel * panel.padded_width;
        tap_stride = channels * panel.padded_width;
    } else {
        gather_taps(isa, w, blocks[1], panel, channel, count, copy);
    }
    all.form->weights(taps, tap_stride, count * panel.padded_width,
                      (float *)packed + panel.offset + channel * panel.padded_width, all.matrix_stride,
                      layout[HALFWAY]);
}

/* Each channel's share of the filters, every one of which counts alike. The gains are at most 1. */
static void find_gains(const kiln_view *w, const float *block, float *gains) {
    const int64_t channels = w->shape[4];
    double shares[KILN_HALF_MAX_DEPTH] = {0}, own[KILN_HALF_MAX_DEPTH];
    for (int64_t filter = 0; filter < w->shape[0]; filter++) {
        double total = 0;
        for (int64_t c = 0; c < channels; total += own[c++]) {
            const float *taps = block + w->offset + filter * w->stride[0] + c * w->stride[4];
            own[c] = 0;
            for (int64_t y = 0; y < w->shape[2]; y++) {
                for (int64_t x = 0; x < w->shape[3]; x++) {
                    float weight;
                    memcpy(&weight, (const char *)(taps + y * w->stride[2] + x * w->stride[3]), sizeof weight);
                    own[c] += (double)weight * weight;
                }
            }
        }
        const double unit = 1 / (total * (double)w->shape[0]);
        for (int64_t c = 0; c < channels && total > 0 && isfinite(total); c++) shares[c] += own[c] * unit;
    }
    for (int64_t c = 0; c < kiln_round_up(channels, KILN_MAX_LANES); c++)
        gains[c] = fmaxf((float)sqrt(shares[c]), LEAST_GAIN);
}

static void keep_largest_squares(const float *values, int64_t rows, int64_t lanes, float *largest) {
    for (const float *row = values; row < values + rows * lanes; row += lanes)
        for (int64_t i = 0; i < lanes; i++) largest[i] = row[i] * row[i] > largest[i] ? row[i] * row[i] : largest[i];
}

/* The output transform magnifies rounding errors, so filters get every bit that there is room for. */
static void use_headroom(const kiln_winograd_weights *w, const float *largest_squares, float *energies) {
    for (int i = 0; i < KILN_MAX_LANES; i++) {
        const float by_norm = energies[i] / (w->half->headroom * w->half->headroom);
        const float by_element = largest_squares[i] * (w->paired ? KILN_PAIRED_ENERGY_PER_SQUARE : 1.0F);
        energies[i] = by_element > by_norm ? by_element : by_norm;
    }
}

/* A vector of filters. Their scales depend on every channel, so they are transformed twice. */
static void round_filters(const kiln_view *w, kiln_winograd_weights all, const float *block, const float *gains,
                          int64_t filter, float *packed) {
    const kiln_isa *isa = all.isa;
    const kiln_half_isa *half = all.half;
    const int64_t lanes = isa->lanes, side = side_of(all.form);
    const kiln_panel panel = kiln_panel_at(isa, all.packed_depth, w->shape[0], filter - filter % isa->panel_width);
    const kiln_panel own = {filter, kiln_min(w->shape[0] - filter, lanes), lanes};
    _Alignas(KILN_ALIGNMENT) float taps[MAX_TAPS * ROUNDED_CHANNELS * KILN_MAX_LANES];
    _Alignas(KILN_ALIGNMENT) float points[MAX_POINTS][ROUNDED_CHANNELS * KILN_MAX_LANES];
    float energies[MAX_POINTS][KILN_MAX_LANES] = {0}, largest[MAX_POINTS][KILN_MAX_LANES] = {0};
    for (int pass = 0; pass < 2; pass++) {
        for (int64_t point = 0; pass && point < side * side; point++)
            use_headroom(&all, largest[point], energies[point]);
        for (int64_t channel = 0; channel < w->shape[4]; channel += ROUNDED_CHANNELS) {
            const int64_t count = kiln_min(ROUNDED_CHANNELS, w->shape[4] - channel);
            gather_taps(isa, w, block, own, channel, count, taps);
            float factors[ROUNDED_CHANNELS * KILN_MAX_LANES];
            for (int64_t i = 0; i < count; i++)
                for (int64_t lane = 0; lane < lanes; lane++) factors[i * lanes + lane] = 1 / gains[channel + i];
            for (float *tap = taps; tap < taps + kiln_axes_count(w, 2, 4) * count * lanes; tap += count * lanes)
                kiln_multiply_by(isa, tap, factors, 1, tap, count * lanes);
            all.form->weights(taps, count * lanes, count * lanes, (float *)points, KILN_COUNT(points[0]), false);
            for (int64_t point = 0; point < side * side; point++) {
                float *scales = packed + point * all.matrix_stride + panel.offset + filter - panel.column;
                float *rounded = scales + (1 + all.paired) * panel.padded_width;
                if (pass) {
                    half->round_columns(points[point], lanes, count, lanes, energies[point],
                                        rounded + channel / 2 * panel.padded_width, panel.padded_width, scales);
                    if (all.paired && channel + count == w->shape[4])
                        half->correct_columns(rounded, kiln_half_words(half, w->shape[4]), panel.padded_width);
                } else {
                    half->add_energies(points[point], lanes, count, lanes, energies[point]);
                    keep_largest_squares(points[point], count, lanes, largest[point]);
                }
            }
        }
    }
}

/* There is one part, since the gains depend on every filter. */
static void round_all(const kiln_step *step, const int32_t *layout, const void *const *blocks, size_t part,
                      void *packed) {
    (void)part;
    const kiln_isa *isa = kiln_isa_at((uint32_t)layout[ARCHITECTURE]);
    const kiln_half_isa *half = kiln_half_isa_for(step->multiplication, (uint32_t)layout[ARCHITECTURE], false);
    const kiln_winograd_weights all =
        kiln_winograd_weights_of(step, isa, &isa->winograd[layout[FORM]], half, layout[PAIRED]);
    if (!half) __builtin_unreachable(); /* kiln_winograd_pack() found one */
    float *gains = (float *)packed + side_of(all.form) * side_of(all.form) * all.matrix_stride;
    find_gains(&step->inputs[1], blocks[1], gains);
    for (int64_t filter = 0; filter < step->inputs[1].shape[0]; filter += isa->lanes)
        round_filters(&step->inputs[1], all, blocks[1], gains, filter, packed);
}

kiln_pack kiln_winograd_pack(const kiln_step *step, const kiln_winograd_weights *w, bool from_panels,
                             uint32_t architecture) {
    const kiln_view *own = &step->inputs[1];
    const int64_t side = side_of(w->form), runs = kiln_ceil_div(own->shape[4], channels_in_part(own));
    const int64_t gains = w->half ? kiln_round_up(own->shape[4], KILN_MAX_LANES) : 0;
    return (kiln_pack){
        .bytes = (size_t)((w->halfway ? 3 : side) * side * w->matrix_stride + gains) * sizeof(float),
        .parts = (size_t)(w->half ? 1 : kiln_ceil_div(own->shape[0], w->isa->panel_width) * runs),
        .fill = w->half ? round_all : transform_part,
        .any_alignment = true,
        .layout = {w->half ? (int32_t)architecture : w->isa->architecture, (int32_t)(w->form - w->isa->winograd),
                   from_panels, w->halfway, w->paired},
    };
}
