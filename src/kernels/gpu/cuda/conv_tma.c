/* Convolutions of stride 1 on Hopper's wgmma; cuda/wgmma_tile.cuh explains the method. */
#include "kernels/gpu/cuda/pipeline.h"
#include "kernels/gpu/portable/panels.h"

typedef struct wgmma_variant {
    int32_t columns;     /* output channels in a panel */
    int32_t tile_h;      /* pixels */
    int32_t step;        /* input channels in a stage */
    int32_t resident;    /* all of a panel's weights stay in shared memory */
    int32_t ping_pong;   /* the warpgroups take tiles in turn even so, and each streams the weights for itself */
    int32_t tma_store;   /* results leave through stmatrix and TMA */
    int32_t stacks_taps; /* the three of a column share a wgmma */
    int32_t planar;      /* pixels are not swizzled: see cuda/conv_tma.cu */
} wgmma_variant;

static const wgmma_variant variants[] = {
    {.columns = 64, .tile_h = 32, .step = 64, .resident = true, .tma_store = true},
    {.columns = 64, .tile_h = 32, .step = 16, .resident = true, .tma_store = true},
    {.columns = 64, .tile_h = 32, .step = 64, .resident = true},
    {.columns = 64, .tile_h = 32, .step = 32, .resident = true},
    {.columns = 64, .tile_h = 32, .step = 16, .resident = true},
    {.columns = 64, .tile_h = 16, .step = 64, .resident = true},
    {.columns = 64, .tile_h = 32, .step = 32},
    {.columns = 64, .tile_h = 32, .step = 16},
    {.columns = 64, .tile_h = 16, .step = 32},
    {.columns = 64, .tile_h = 32, .step = 32, .ping_pong = true},
    {.columns = 64, .tile_h = 32, .step = 16, .ping_pong = true},
    {.columns = 32, .tile_h = 30, .step = 32, .resident = true, .stacks_taps = true},
    {.columns = 32, .tile_h = 30, .step = 16, .resident = true, .stacks_taps = true},
    {.columns = 32, .tile_h = 22, .step = 32, .resident = true, .stacks_taps = true},
    {.columns = 32, .tile_h = 32, .step = 64, .resident = true},
    {.columns = 32, .tile_h = 32, .step = 32, .resident = true},
    {.columns = 32, .tile_h = 32, .step = 16, .resident = true},
    {.columns = 32, .tile_h = 32, .step = 16},
    {.columns = 64, .tile_h = 32, .step = 16, .resident = true, .planar = true},
    {.columns = 64, .tile_h = 32, .step = 16, .ping_pong = true, .planar = true},
    {.columns = 32, .tile_h = 30, .step = 16, .resident = true, .stacks_taps = true, .planar = true},
};

static const wgmma_variant *variant_of(const kiln_gpu_writer *w) { return w->variant; }

enum {
    CONSUMER_THREADS = 256,
    WARPGROUP = 128,
    SLICE = 16, /* the input channels of one wgmma */
    MOST_TAPS = 25,
    MOST_DILATION = 8,
    BOX_ALIGNMENT = 8, /* chunks, of where TMA puts one */
    STACKED_TAPS = 3,
    PASSED_CHUNKS = 4 * WARPGROUP, /* of sums, between the warps that stack taps */
    STORED_SIDE = 8,               /* pixels, of a box that TMA stores */
};

static bool suits(const kiln_gpu_writer *w) {
    const kiln_step *step = w->step;
    const kiln_taps *taps = &step->conv.taps;
    const int64_t *weights = step->inputs[1].shape, *y = step->output.shape, tap_count = taps->size[1] * taps->size[2];
    const bool flat = w->views[0].shape[1] == 1 && y[1] == 1 && taps->size[0] == 1 && !taps->pad[0];
    const bool near = taps->stride[1] == 1 && taps->stride[2] == 1 && tap_count > 0 && tap_count <= MOST_TAPS &&
                      kiln_max(taps->dilation[1], taps->dilation[2]) <= MOST_DILATION;
    const bool fills_tile = (variant_of(w)->columns == 32) == (weights[0] <= 32) && variant_of(w)->tile_h < 4 * y[2] &&
                            (variant_of(w)->step == SLICE || weights[4] % variant_of(w)->step == 0);
    const bool may_stack = taps->size[1] == STACKED_TAPS && taps->dilation[1] == 1;
    return w->device->architecture == 90 && (may_stack || !variant_of(w)->stacks_taps) && step->conv.groups == 1 &&
           step->constant_inputs & 1U << 1 && flat && near && fills_tile && kiln_view_count(&w->views[0]) > 0 &&
           kiln_cuda_has_chunks(&w->views[0]);
}

typedef struct plan {
    int64_t consumers, halo_h, halo_w, tap_count, steps, panels;
    int64_t weight_chunks;                    /* of a step */
    int64_t streamed_chunks, resident_chunks; /* of the weights, in each stage and beside the stages */
    int64_t groups, group_tiles;
} plan;

static kiln_gpu_column_order column_order(const wgmma_variant *variant) {
    if (variant->tma_store) return KILN_GPU_COLUMNS_IN_ORDER;
    return variant->columns == 64 ? KILN_GPU_COLUMNS_FOR_A : KILN_GPU_COLUMNS_FOR_B;
}

static void write_operands(kiln_gpu_writer *w, const plan *p) {
    const kiln_taps *taps = &w->step->conv.taps;
    const kiln_gpu_packing packing = {.width = variant_of(w)->columns,
                                      .k_group = KILN_CUDA_CHUNK,
                                      .k_multiple = p->tap_count * SLICE,
                                      .slice = variant_of(w)->stacks_taps ? KILN_CUDA_CHUNK : SLICE,
                                      .taps_by_column = variant_of(w)->stacks_taps,
                                      .order = column_order(variant_of(w))};
    kiln_gpu_bind(w, 0, 4);
    kiln_gpu_bind_array(w, "panels", kiln_gpu_make_panels(w, packing).array, 4, false);
    kiln_gpu_add_taps(w, taps);
    kiln_gpu_add_epilogue(w, 4, variant_of(w)->tma_store ? 1 : 4);
    kiln_gpu_define(w, "TMA_STORE", variant_of(w)->tma_store);
    kiln_gpu_define(w, "STACKS_TAPS", variant_of(w)->stacks_taps);
    kiln_gpu_define(w, "COLUMNS", variant_of(w)->columns);
    kiln_gpu_define(w, "TILE_H", variant_of(w)->tile_h);
    kiln_gpu_define(w, "STEP", variant_of(w)->step);
    kiln_gpu_define(w, "RESIDENT", variant_of(w)->resident);
    kiln_gpu_define(w, "EPILOGUE_BATCH", kiln_cuda_has_light_epilogue(w) ? 16 : 4);
    kiln_gpu_define(w, "CONSUMERS", p->consumers);
    kiln_gpu_define(w, "TALL", w->step->output.shape[2] >= variant_of(w)->tile_h);
    kiln_gpu_define(w, "TAPS_H", taps->size[1]);
    kiln_gpu_define(w, "TAPS_W", taps->size[2]);
    kiln_gpu_define(w, "DILATION_H", taps->dilation[1]);
    kiln_gpu_define(w, "DILATION_W", taps->dilation[2]);
    kiln_gpu_int(w, w->views[1].shape[4], "channels");
    kiln_gpu_int(w, w->views[1].shape[0], "columns");
    kiln_gpu_int(w, p->steps, "steps");
    kiln_gpu_int(w, p->panels, "panel_count");
}

static plan write_tiles(kiln_gpu_writer *w) {
    const kiln_taps *taps = &w->step->conv.taps;
    const int64_t *weights = w->views[1].shape, *y = w->step->output.shape,
                  consumers = variant_of(w)->resident || variant_of(w)->ping_pong ? 2 : 1, tile_w = 16 / consumers;
    plan p = {.consumers = consumers,
              .halo_h = variant_of(w)->tile_h + (taps->size[1] - 1) * taps->dilation[1],
              .halo_w = tile_w + (taps->size[2] - 1) * taps->dilation[2],
              .tap_count = taps->size[1] * taps->size[2],
              .steps = kiln_ceil_div(weights[4], variant_of(w)->step),
              .panels = kiln_ceil_div(weights[0], variant_of(w)->columns)};
    p.weight_chunks = p.tap_count * variant_of(w)->step / KILN_CUDA_CHUNK * variant_of(w)->columns;
    p.streamed_chunks = variant_of(w)->resident ? 0 : p.weight_chunks;
    p.resident_chunks = variant_of(w)->resident ? p.steps * p.weight_chunks : 0;
    write_operands(w, &p);

    const int64_t down = kiln_ceil_div(y[2], variant_of(w)->tile_h), across = kiln_ceil_div(y[3], tile_w);
    const int64_t tile_count = y[0] * down * across;
    const int64_t per_panel = kiln_clamp(w->device->compute_units / p.panels, 1, tile_count);
    p.groups = per_panel * p.panels;
    p.group_tiles = kiln_ceil_div(tile_count, per_panel);
    kiln_gpu_int(w, down, "tiles_h");
    kiln_gpu_int(w, across, "tiles_w");
    kiln_gpu_int(w, tile_count, "tile_count");
    kiln_gpu_int(w, per_panel, "panel_groups");
    return p;
}

/* A consumer's work, spread over all the threads. TMA's loads cost a fraction of a thread's own. */
static kiln_gpu_work estimate_work(const kiln_gpu_writer *w, const plan *p) {
    const double consumer_size = CONSUMER_THREADS / (double)p->consumers,
                 tiles = (double)p->group_tiles / (double)p->consumers, steps = tiles * (double)p->steps;
    const double accumulators = variant_of(w)->columns * variant_of(w)->tile_h * 8.0 / WARPGROUP;
    /* Shared memory holds the narrow form back. Stacked taps multiply the halo's rows too. */
    const double narrow_cost = variant_of(w)->stacks_taps ? (double)p->halo_h / variant_of(w)->tile_h : 1.5;
    const double gain = w->hardware.wgmma_gain / (variant_of(w)->columns == 64 ? 1 : narrow_cost);
    const double pixel_loads = (double)(p->halo_h * p->halo_w) * variant_of(w)->step / KILN_CUDA_CHUNK / consumer_size *
                               (variant_of(w)->planar ? 2 : 1);
    const double weight_loads =
        ((double)p->resident_chunks + steps * (double)(p->consumers * p->streamed_chunks)) / CONSUMER_THREADS;
    const double epilogue = tiles * accumulators * 12 / (double)p->consumers;
    return (kiln_gpu_work){
        .arithmetic = (steps * accumulators * variant_of(w)->step * (double)p->tap_count / gain + epilogue) *
                      CONSUMER_THREADS / KILN_CUDA_PIPELINE_THREADS,
        .accesses =
            (steps * pixel_loads + weight_loads + tiles * accumulators / (variant_of(w)->tma_store ? 8 : 4)) / 6,
        .barriers = steps / 3,
        .iterations = steps / 2 + 4,
        .uses_matrices = true};
}

static kiln_cuda_array map_picture(const kiln_gpu_writer *w, int view, int64_t channels, int64_t width,
                                   int64_t height) {
    const kiln_view *picture = &w->views[view];
    return (kiln_cuda_array){.binding = {KILN_BIND_VIEW, view},
                             .offset = picture->offset,
                             .size = {picture->shape[4], picture->shape[3], picture->shape[2], picture->shape[0]},
                             .stride = {picture->stride[3], picture->stride[2], picture->stride[0]},
                             .box = {channels, width, height, 1}};
}

static void write_variant(kiln_gpu_writer *w) {
    if (!kiln_cuda_require_mma(w) || !kiln_gpu_require(w, suits(w))) return;
    const wgmma_variant *variant = w->variant;
    const kiln_view *y = &w->step->output;
    if (variant->tma_store &&
        !kiln_gpu_require(w, y->rank == 5 && kiln_cuda_has_chunks(y) && kiln_cuda_has_light_epilogue(w)))
        return;
    const plan p = write_tiles(w);
    const kiln_cuda_array pictures[] = {
        map_picture(w, 0, variant->planar ? KILN_CUDA_CHUNK : variant->step, p.halo_w, p.halo_h),
        map_picture(w, w->output, variant->columns, STORED_SIDE, STORED_SIDE)};
    const int64_t plane_pitch = kiln_round_up(p.halo_h * p.halo_w, variant->planar ? BOX_ALIGNMENT : 1);
    const int64_t pixels = kiln_round_up(plane_pitch * variant->step / KILN_CUDA_CHUNK, KILN_CUDA_SWIZZLE_CHUNKS);
    const int64_t store_chunks = variant->tma_store ? STORED_SIDE * STORED_SIDE * variant->columns / KILN_CUDA_CHUNK
                                                    : variant->stacks_taps * PASSED_CHUNKS;
    kiln_cuda_begin_pipeline(w, pictures, 1 + variant->tma_store, pixels + p.streamed_chunks,
                             p.resident_chunks + 2 * store_chunks);
    kiln_gpu_define(w, "STORE_CHUNKS", store_chunks);
    kiln_gpu_define(w, "PLANE_PITCH", variant->planar ? plane_pitch : 0);
    kiln_gpu_define(w, "PIXEL_CHUNKS", pixels);
    kiln_gpu_include(w, kiln_source_wgmma_tile);
    kiln_gpu_launch_groups(w, kiln_source_conv_tma, p.groups, KILN_CUDA_PIPELINE_THREADS, estimate_work(w, &p));
}

KILN_GPU_FAST(conv_tma, KILN_CONV, write_variant, variants);
