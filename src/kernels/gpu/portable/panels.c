#include "kernels/gpu/portable/panels.h"
#include "kernels/gpu/portable/sources.h"

#include <string.h>

/* What a pack's layout holds. */
enum { GROUPS, WIDTH, PADDED_K, TYPE, PRIMITIVE, K_GROUP, SLICE, ORDER, WINOGRAD_TILE = GROUPS };
enum { TAPS_BY_COLUMN = 1 << 8 }; /* a flag in its ORDER */
/* The axes of weights_view(). */
enum { COLUMNS = 2, FIRST_TAP_AXIS, CHANNELS = 6, RANK };

/* Input 1 as [batch, batch, columns, D, H, W, channels], without the batch axes that it repeats along. */
static kiln_view weights_view(const kiln_step *step, int64_t groups) {
    const kiln_view *in = &step->inputs[1];
    const int64_t *shape = in->shape, *stride = in->stride;
    if (step->primitive == KILN_CONV) {
        const int64_t columns = shape[0] / groups;
        return (kiln_view){in->block,
                           in->type,
                           RANK,
                           in->offset,
                           {1, groups, columns, shape[1], shape[2], shape[3], shape[4]},
                           {0, columns * stride[0], stride[0], stride[1], stride[2], stride[3], stride[4]}};
    }
    return (kiln_view){in->block,
                       in->type,
                       RANK,
                       in->offset,
                       {stride[0] ? shape[0] : 1, stride[1] ? shape[1] : 1, shape[3], 1, 1, 1, shape[2]},
                       {stride[0], stride[1], stride[3], 0, 0, 0, stride[2]}};
}

static int64_t tap_count(const kiln_view *weights) {
    return weights->shape[FIRST_TAP_AXIS] * weights->shape[FIRST_TAP_AXIS + 1] * weights->shape[FIRST_TAP_AXIS + 2];
}

static float load(const void *block, kiln_type type, int64_t at) {
    return type == KILN_F16 ? kiln_half_to_float(((const uint16_t *)block)[at]) : ((const float *)block)[at];
}

static void store(void *block, kiln_type type, int64_t at, float value) {
    if (type == KILN_F16)
        ((uint16_t *)block)[at] = kiln_float_to_half(value);
    else
        ((float *)block)[at] = value;
}

/* Zeroes panel number `index`, and returns it. */
static void *clear_panel(void *packed, const int32_t *layout, int64_t index) {
    const size_t bytes = (size_t)layout[PADDED_K] * (size_t)layout[WIDTH] * kiln_type_size(layout[TYPE]);
    return memset((char *)packed + (size_t)index * bytes, 0, bytes);
}

/* The output channel that a panel has in this column. */
static int64_t channel_in(int64_t column, kiln_gpu_column_order order) {
    const int64_t first = column / 16 * 16, half = column / 8 % 2, eighth = column % 8;
    if (order == KILN_GPU_COLUMNS_FOR_A) return first + eighth * 2 + half;
    return order == KILN_GPU_COLUMNS_FOR_B ? first + eighth / 2 * 4 + half * 2 + eighth % 2 : column;
}

/* A part is one panel. */
static void fill_panel(const kiln_step *step, const int32_t *layout, const void *const *blocks, size_t part,
                       void *packed) {
    const kiln_view weights = weights_view(step, layout[GROUPS]);
    const int64_t columns = weights.shape[COLUMNS], channels = weights.shape[CHANNELS], taps = tap_count(&weights);
    const int64_t width = layout[WIDTH], panel_count = kiln_ceil_div(columns, width);
    const int64_t batch = (int64_t)part / panel_count, first = (int64_t)part % panel_count * width;
    const int64_t slice = layout[SLICE] ? layout[SLICE] : channels, group = layout[K_GROUP];
    const int64_t across = weights.shape[FIRST_TAP_AXIS + 2];
    void *panel = clear_panel(packed, layout, (int64_t)part);
    for (int64_t tap = 0; tap < taps; tap++) {
        const int64_t origin = kiln_view_locate(&weights, ((batch * columns + first) * taps + tap) * channels);
        const int64_t place = layout[ORDER] & TAPS_BY_COLUMN ? tap % across * (taps / across) + tap / across : tap;
        for (int64_t c = 0; c < channels; c++) {
            const int64_t k = (c / slice * taps + place) * slice + c % slice,
                          row = k / group * group * width + k % group;
            for (int64_t i = 0; i < width; i++) {
                const int64_t channel = channel_in(i, layout[ORDER] & ~TAPS_BY_COLUMN);
                const int64_t at = origin + channel * weights.stride[COLUMNS] + c * weights.stride[CHANNELS];
                if (first + channel < columns)
                    store(panel, layout[TYPE], row + i * group, load(blocks[1], weights.type, at));
            }
        }
    }
}

static void launch_packing(kiln_gpu_writer *w, const kiln_view *weights, const kiln_gpu_panels *panels) {
    w->views[1] = *weights;
    kiln_gpu_bind(w, 1, 1);
    kiln_gpu_bind_array(w, "panels", panels->array, 4, true);
    kiln_gpu_add_indexer(w, "batch", 1U << 1, kiln_gpu_bits(0, COLUMNS), KILN_GPU_ROW_MAJOR);
    kiln_gpu_add_indexer(w, "k", 1U << 1, kiln_gpu_bits(FIRST_TAP_AXIS, RANK), KILN_GPU_ROW_MAJOR);
    kiln_gpu_stride(w, 1, COLUMNS, "column");
    kiln_gpu_int(w, weights->shape[COLUMNS], "columns");
    kiln_gpu_int(w, panels->panel_count, "panel_count");
    kiln_gpu_int(w, panels->padded_k, "padded_k");
    kiln_gpu_int(w, panels->width / 4, "panel_vectors");
    kiln_gpu_launch(w, kiln_source_pack, panels->array.count / 4, (kiln_gpu_work){.arithmetic = 80, .accesses = 5});
}

static int64_t element_count(const kiln_gpu_panels *panels) {
    return panels->batches * panels->panel_count * panels->padded_k * panels->width;
}

kiln_gpu_panels kiln_gpu_make_panels(kiln_gpu_writer *w, kiln_gpu_packing packing) {
    const int64_t groups = kiln_max(packing.groups, 1), width = packing.width;
    const kiln_view weights = weights_view(w->step, groups);
    const int64_t k_size = tap_count(&weights) * kiln_round_up(weights.shape[CHANNELS], kiln_max(packing.slice, 1));
    kiln_gpu_panels panels = {.batches = weights.shape[0] * weights.shape[1],
                              .panel_count = kiln_ceil_div(weights.shape[COLUMNS], width),
                              .padded_k = kiln_round_up(k_size, kiln_max(packing.k_multiple, 1)),
                              .width = width};
    if (w->step->constant_inputs & 1U << 1) {
        const kiln_type type = w->views[0].type == KILN_F16 ? KILN_F16 : weights.type;
        const kiln_pack pack = {
            .inputs = 1U << 1,
            .parts = (size_t)(panels.batches * panels.panel_count),
            .fill = fill_panel,
            .layout = {[GROUPS] = (int32_t)groups,
                       [WIDTH] = (int32_t)width,
                       [PADDED_K] = (int32_t)panels.padded_k,
                       [TYPE] = (int32_t)type,
                       [PRIMITIVE] = (int32_t)w->step->primitive,
                       [K_GROUP] = packing.k_group ? packing.k_group : 1,
                       [SLICE] = packing.slice,
                       [ORDER] = (int32_t)packing.order | (packing.taps_by_column ? TAPS_BY_COLUMN : 0)}};
        panels.array = kiln_gpu_pack(w, type, element_count(&panels), pack);
    } else {
        panels.array = kiln_gpu_scratch(w, weights.type, element_count(&panels));
        kiln_gpu_require(w, !packing.slice && !packing.order);
        kiln_gpu_define(w, "K_MAJOR", packing.k_group != 0);
        launch_packing(w, &weights, &panels);
    }
    return panels;
}

/* Evaluates three taps, as a polynomial, at 0, 1, -1, (2, -2,) and infinity, scaled to suit winograd.kernel. */
static void transform_taps(int tile, const double *taps, size_t step, double *points) {
    static const double two[4][3] = {{1, 0, 0}, {0.5, 0.5, 0.5}, {0.5, -0.5, 0.5}, {0, 0, 1}};
    static const double four[6][3] = {{1 / 4.0, 0, 0},
                                      {-1 / 6.0, -1 / 6.0, -1 / 6.0},
                                      {-1 / 6.0, 1 / 6.0, -1 / 6.0},
                                      {1 / 24.0, 1 / 12.0, 1 / 6.0},
                                      {1 / 24.0, -1 / 12.0, 1 / 6.0},
                                      {0, 0, 1}};
    for (int i = 0; i < tile + 2; i++) {
        const double *row = tile == 2 ? two[i] : four[i];
        points[(size_t)i * step] = row[0] * taps[0] + row[1] * taps[step] + row[2] * taps[2 * step];
    }
}

/* A part is one panel of each point. */
static void fill_winograd_panels(const kiln_step *step, const int32_t *layout, const void *const *blocks, size_t part,
                                 void *packed) {
    enum { MAX_SIDE = 6 };
    const kiln_view *weights = &step->inputs[1];
    const int tile = layout[WINOGRAD_TILE], side = tile + 2;
    const int64_t width = layout[WIDTH], first = (int64_t)part * width;
    void *panels[MAX_SIDE * MAX_SIDE];
    for (int i = 0; i < side * side; i++)
        panels[i] = clear_panel(packed, layout, i * kiln_ceil_div(weights->shape[0], width) + (int64_t)part);

    for (int64_t c = 0; c < weights->shape[4]; c++)
        for (int64_t i = 0; i < kiln_min(width, weights->shape[0] - first); i++) {
            const int64_t origin = weights->offset + (first + i) * weights->stride[0] + c * weights->stride[4];
            double taps[9], columns[MAX_SIDE * 3], points[MAX_SIDE];
            for (int t = 0; t < 9; t++)
                taps[t] =
                    load(blocks[1], weights->type, origin + t / 3 * weights->stride[2] + t % 3 * weights->stride[3]);
            for (int x = 0; x < 3; x++) transform_taps(tile, taps + x, 3, columns + x);
            for (int y = 0; y < side; y++) {
                transform_taps(tile, columns + y * 3, 1, points);
                for (int x = 0; x < side; x++)
                    store(panels[y * side + x], layout[TYPE], c * width + i, (float)points[x]);
            }
        }
}

kiln_gpu_panels kiln_gpu_make_winograd_panels(kiln_gpu_writer *w, int tile, kiln_type type, int64_t width,
                                              int64_t k_multiple) {
    const kiln_view *weights = &w->step->inputs[1];
    kiln_gpu_panels panels = {(tile + 2) * (tile + 2), kiln_ceil_div(weights->shape[0], width),
                              kiln_round_up(weights->shape[4], k_multiple), width};
    const kiln_pack pack = {.inputs = 1U << 1,
                            .parts = (size_t)panels.panel_count,
                            .fill = fill_winograd_panels,
                            .layout = {[WIDTH] = (int32_t)width,
                                       [PADDED_K] = (int32_t)panels.padded_k,
                                       [TYPE] = (int32_t)type,
                                       [WINOGRAD_TILE] = tile}};
    panels.array = kiln_gpu_pack(w, type, element_count(&panels), pack);
    return panels;
}
