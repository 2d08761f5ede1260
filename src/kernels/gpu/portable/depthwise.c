/* Convolutions with a group for each channel. */
#include "kernels/gpu/portable/panels.h"
#include "kernels/gpu/portable/sources.h"

/* A variant is the number of pixels for each thread. */
static const int32_t pixel_counts[] = {1, 4};

enum { MAX_SPAN = 32 }; /* vectors that a thread holds of one line */

static void write_depthwise(kiln_gpu_writer *w) {
    const kiln_step *step = w->step;
    const kiln_taps *taps = &step->conv.taps;
    const int64_t *y = step->output.shape, channels = step->conv.groups, pixels = kiln_gpu_variant_or(w, 1);
    const int64_t span = (pixels - 1) * taps->stride[2] + (taps->size[2] - 1) * taps->dilation[2] + 1;
    if (!kiln_gpu_require(w, w->views[0].shape[4] == channels && w->views[1].shape[0] == channels &&
                                 kiln_gpu_has_vectors(&w->views[0], 4) && kiln_view_count(&w->views[1]) > 0 &&
                                 span <= MAX_SPAN && pixels <= y[3]))
        return;

    const kiln_gpu_panels panels = kiln_gpu_make_panels(w, (kiln_gpu_packing){.width = channels});
    const int64_t runs = kiln_ceil_div(y[3], pixels);
    kiln_gpu_bind(w, 0, 4);
    kiln_gpu_bind_array(w, "panels", panels.array, 4, false);
    kiln_gpu_define(w, "PIXELS", pixels);
    kiln_gpu_define(w, "TAPS", taps->size[2]);
    kiln_gpu_define(w, "STRIDE", pixels > 1 ? taps->stride[2] : 1);
    kiln_gpu_define(w, "DILATION", taps->dilation[2]);
    kiln_gpu_int(w, runs, "runs");
    kiln_gpu_add_epilogue(w, 4, 4);
    const double count = (double)kiln_gpu_add_taps(w, taps), lines = count / (double)taps->size[2];
    const kiln_gpu_work work = {.arithmetic = 100 + (double)pixels * (4 * count + 30) + 30 * lines,
                                .accesses = count + lines * (double)kiln_min(span, pixels * taps->size[2]) +
                                            2.0 * (double)pixels,
                                .iterations = lines,
                                .registers = (int)(4 * (pixels + span) + 24)};
    kiln_gpu_launch(w, kiln_source_depthwise, y[0] * y[1] * y[2] * runs * channels / 4, work);
}

KILN_GPU_FAST(conv_depthwise, KILN_CONV, write_depthwise, pixel_counts);
