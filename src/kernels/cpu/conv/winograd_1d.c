/* Winograd convolution along one axis, for the 3 to 7 taps of audio and text models and of 5x5 layers. Eight GEMMs give
 * 9 - taps outputs. The taps along the other axis stay in those GEMMs' K.
 *
 * A longer filter is cut into chunks of 6 taps, which also join K. A tile then has 3 outputs, so each chunk reads the
 * transformed input of the tile two further on. */
#include "kernels/cpu/conv/outliers.h"
#include "kernels/cpu/costs.h"
#include "kernels/cpu/families.h"
#include "kernels/cpu/gemm/panels.h"

#include <math.h>

enum { POINTS = 8, MIN_TAPS = 3, MAX_TAPS = 36, MIN_CHANNELS = 8, MAX_DEPTH = 2048, MAX_DILATION = 32 };
enum { MIN_ROWS = 48, MAX_ROWS = 96, CACHED_FLOATS = 128 * 1024 };   /* of a block's GEMMs, and its points */
enum { CHUNK_TAPS = 6, TILES_IN_CHUNK = 2, MAX_CHUNKED_ROWS = 288 }; /* more rows share the wider borders */
enum { ARCHITECTURE, AXIS };                                         /* a pack's layout */

/* Each row is a weighted sum. */
typedef struct transforms {
    float input[POINTS][POINTS], weights[POINTS][POINTS], output[POINTS][POINTS];
} transforms;

typedef struct winograd_1d_plan {
    const kiln_step *step;
    const kiln_isa *isa;
    int axis;                 /* of the taps; the lines are along the one before */
    int64_t all_taps, chunks; /* `taps` and `depth` are those of one chunk */
    int64_t taps, side, dilation, line_taps, channels, depth, columns;
    int64_t length, lines, tiles; /* of the output */
    int64_t block_tiles, block_lines, blocks_along, blocks_down;
    kiln_partition panels, split;
    int64_t point_stride, sum_stride;
    const int32_t *starts; /* of a whole block's rows, tile by tile */
    transforms by;
    kiln_expression epilogue;
    kiln_direct_gemm fallback; /* for blocks with outliers */
} winograd_1d_plan;

static const int32_t in_order[POINTS] = {0, 1, 2, 3, 4, 5, 6, 7};

/* The Toom-Cook construction, from seven points and infinity. */
static transforms transforms_for(int64_t taps) {
    static const double roots[POINTS - 1] = {0, 1, -1, 2, -2, 0.5, -0.5};
    transforms t = {0};
    for (int j = 0; j < POINTS; j++) {
        double product[POINTS] = {1}, value = 1, power = 1; /* of x - root, over the other roots */
        for (int other = 0; other < POINTS - 1; other++) {
            if (other == j) continue;
            for (int i = POINTS - 1; i >= 0; i--) product[i] = (i ? product[i - 1] : 0) - roots[other] * product[i];
            if (j < POINTS - 1) value *= roots[j] - roots[other];
        }
        for (int i = 0; i < POINTS; i++) t.input[j][i] = (float)product[i];
        for (int i = 0; i < POINTS && j < POINTS - 1; power *= roots[j], i++) {
            t.weights[j][i] = (float)(power / value);
            t.output[i][j] = (float)power;
        }
    }
    t.weights[POINTS - 1][taps - 1] = t.output[POINTS - taps][POINTS - 1] = 1;
    return t;
}

static winograd_1d_plan shape_of(const kiln_step *step, const kiln_isa *isa, int axis) {
    const int64_t *w = step->inputs[1].shape;
    winograd_1d_plan p = {.step = step, .isa = isa, .axis = axis, .all_taps = w[axis + 1]};
    p.taps = p.all_taps < POINTS ? p.all_taps : CHUNK_TAPS;
    p.chunks = kiln_ceil_div(p.all_taps, p.taps);
    p.side = POINTS + 1 - p.taps;
    p.dilation = step->conv.taps.dilation[axis];
    p.line_taps = w[axis];
    p.channels = w[4];
    p.depth = p.line_taps * p.channels;
    p.columns = w[0];
    p.length = step->output.shape[axis + 1];
    p.lines = step->output.shape[axis];
    return p;
}

/* The K of one point's GEMM. */
static int64_t point_depth(const winograd_1d_plan *p) { return p->chunks * p->depth; }
/* The tiles after a block's own that its later chunks read. */
static int64_t extra_tiles(const winograd_1d_plan *p) { return (p->chunks - 1) * TILES_IN_CHUNK; }

/* A part is one panel, which holds one point after another. */
static void fill_points(const kiln_step *step, const int32_t *layout, const void *const *blocks, size_t part,
                        void *packed) {
    enum { AT_ONCE = 8, TAP_FLOATS = AT_ONCE * KILN_MAX_PANEL_WIDTH };
    const winograd_1d_plan p = shape_of(step, kiln_isa_at((uint32_t)layout[ARCHITECTURE]), layout[AXIS]);
    const transforms by = transforms_for(p.taps);
    const kiln_view *w = &step->inputs[1];
    const kiln_panel panel =
        kiln_panel_at(p.isa, POINTS * point_depth(&p), p.columns, (int64_t)part * p.isa->panel_width);
    float taps[POINTS - 1][TAP_FLOATS];
    for (int64_t k = 0, rows; k < point_depth(&p); k += rows) {
        const int64_t first_tap = k / p.depth * p.taps, count = kiln_min(p.taps, p.all_taps - first_tap);
        rows = kiln_min(AT_ONCE, p.channels - k % p.channels);
        float *first = (float *)blocks[1] + w->offset + first_tap * w->stride[p.axis + 1] +
                       k % p.depth / p.channels * w->stride[p.axis] + k % p.channels * w->stride[4];
        for (int tap = 0; tap < count; tap++)
            kiln_panel_fill(p.isa, panel, taps[tap], panel.padded_width,
                            (kiln_grid){first + tap * w->stride[p.axis + 1], w->stride[4], w->stride[0]}, rows);
        for (int j = 0; j < POINTS; j++)
            p.isa->blend(taps[0], TAP_FLOATS, in_order, by.weights[j], count,
                         (float *)packed + panel.offset + (j * point_depth(&p) + k) * panel.padded_width,
                         rows * panel.padded_width);
    }
}

/* ---- Running ---- */

typedef struct block {
    int64_t sample, line, lines, tile, tiles;
} block;

/* A tile's first output. Dilated tiles are interleaved. */
static int64_t tile_start(const winograd_1d_plan *p, int64_t tile) {
    return tile / p->dilation * p->dilation * p->side + tile % p->dilation;
}

static int64_t input_pixels(const winograd_1d_plan *p, int64_t tiles) {
    return tiles * p->side + (p->chunks * p->taps - 1) * p->dilation;
}

/* Fills a row of `energies` for each input line of the block. False if they are too alike to hide an outlier. */
static bool measure_input(const winograd_1d_plan *p, const kiln_cpu_arguments *call, block b, float *energies) {
    const kiln_view *x = &p->step->inputs[0];
    const int64_t *pad = p->step->conv.taps.pad, pitch = input_pixels(p, b.tiles), lines = b.lines + p->line_taps - 1;
    const int64_t start = tile_start(p, b.tile) - pad[p->axis], first = kiln_max(start, 0);
    const int64_t count = kiln_min(start + pitch, x->shape[p->axis + 1]) - first;
    const float *pixels = (float *)call->buffers[0] + x->offset + b.sample * x->stride[0];
    memset(energies, 0, (size_t)(lines * pitch) * sizeof *energies);
    float least = INFINITY, most = 0;
    for (int64_t i = 0, line = b.line - pad[p->axis - 1]; i < lines; i++, line++) {
        if (line < 0 || line >= x->shape[p->axis] || count <= 0) continue;
        float *row = energies + i * pitch + first - start, low, high;
        p->isa->row_energies(pixels + line * x->stride[p->axis] + first * x->stride[p->axis + 1],
                             x->stride[p->axis + 1], count, p->channels, row);
        p->isa->find_range(row, count, &low, &high);
        if (!isfinite(high * (float)(POINTS * p->line_taps))) return true;
        least = low < least ? low : least;
        most = high > most ? high : most;
    }
    return most * (float)(POINTS * p->line_taps) > KILN_OUTLIER_RATIO * least;
}

static bool has_outlier(const winograd_1d_plan *p, const kiln_cpu_arguments *call, block b, float *energies) {
    if (!measure_input(p, call, b, energies)) return false;
    /* All of an output line's windows hold the same input lines, so those are summed once. */
    const int64_t pitch = input_pixels(p, b.tiles);
    for (float *row = energies; row < energies + b.lines * pitch; row += pitch)
        for (const float *below = row + pitch; below < row + p->line_taps * pitch; below += pitch)
            for (int64_t x = 0; x < pitch; x++) row[x] += below[x];
    const int64_t inputs = POINTS + (p->chunks - 1) * p->taps;
    kiln_line_energies one = {.stride = p->dilation, .taps = p->all_taps};
    for (int64_t tile = 0; tile < b.tiles; tile++) {
        const int64_t left = kiln_max(p->length - tile_start(p, b.tile + tile), 0);
        one.outputs = kiln_min(p->side, kiln_ceil_div(left, p->dilation));
        for (int64_t line = 0; line < b.lines; line++) {
            one.data = energies + line * pitch + tile_start(p, tile);
            if (kiln_has_outlier(one, kiln_sum_energies(one.data, one.stride, inputs), KILN_OUTLIER_RATIO)) return true;
        }
    }
    return false;
}

static void compute_directly(const winograd_1d_plan *p, const kiln_cpu_arguments *call, block b, kiln_span panels) {
    const int64_t start = tile_start(p, b.tile), count = kiln_min(b.tiles * p->side, p->length - start);
    kiln_span runs[MAX_CHUNKED_ROWS];
    for (int64_t line = 0; line < b.lines; line++) {
        const int64_t first = (b.sample * p->lines + b.line + line) * p->length + start;
        runs[line] = (kiln_span){first, first + count};
    }
    const int64_t width = p->isa->panel_width;
    kiln_direct_gemm_run(&p->fallback, call, 0, runs, b.lines,
                         (kiln_span){panels.first * width, kiln_min(panels.end * width, p->columns)});
}

/* Points are laid out by tile and then by line, so that the lines under a filter are one row of a GEMM's A. */
static void transform_input(const winograd_1d_plan *p, const kiln_cpu_arguments *call, block b, float *points) {
    const kiln_view *x = &p->step->inputs[0];
    const int64_t *pad = p->step->conv.taps.pad, height = p->block_lines + p->line_taps - 1;
    const float *sample = (float *)call->buffers[0] + x->offset + b.sample * x->stride[0];
    for (int64_t tile = 0; tile < b.tiles + extra_tiles(p); tile++) {
        const int64_t start = tile_start(p, b.tile + tile) - pad[p->axis];
        for (int j = 0; j < POINTS; j++) {
            int32_t positions[POINTS];
            float weights[POINTS];
            int64_t terms = 0;
            for (int64_t i = 0, at = start; i < POINTS; i++, at += p->dilation) {
                positions[terms] = (int32_t)at;
                weights[terms] = p->by.input[j][i];
                terms += weights[terms] != 0 && at >= 0 && at < x->shape[p->axis + 1];
            }
            for (int64_t i = 0, line = b.line - pad[p->axis - 1]; i < b.lines + p->line_taps - 1; i++, line++) {
                const bool inside = line >= 0 && line < x->shape[p->axis];
                p->isa->blend(sample + (inside ? line : 0) * x->stride[p->axis], x->stride[p->axis + 1], positions,
                              weights, inside ? terms : 0,
                              points + j * p->point_stride + (tile * height + i) * p->channels, p->channels);
            }
        }
    }
}

static void multiply_points(const winograd_1d_plan *p, const kiln_cpu_arguments *call, block b, kiln_panel panel,
                            const float *points, float *sums) {
    const float *weights = (float *)call->buffers[1] + panel.offset;
    for (int j = 0; j < POINTS; j++, weights += point_depth(p) * panel.padded_width) {
        const kiln_gemm gemm = {.a = points + j * p->point_stride,
                                .b = weights,
                                .a_stride = TILES_IN_CHUNK * (p->block_lines + p->line_taps - 1) * p->channels,
                                .rows = b.tiles * p->block_lines,
                                .depth = p->depth,
                                .width = panel.padded_width,
                                .next = weights + point_depth(p) * panel.padded_width,
                                .starts = p->starts,
                                .runs = p->chunks};
        p->isa->multiply(&gemm,
                         &(kiln_tile_epilogue){.out = sums + j * p->sum_stride, .row_stride = panel.padded_width});
    }
}

static void transform_output(const winograd_1d_plan *p, const kiln_cpu_arguments *call, block b, kiln_panel panel,
                             const float *sums, float *results) {
    const int64_t floats = p->block_lines * panel.padded_width, first = tile_start(p, b.tile);
    for (int64_t tile = 0; tile < b.tiles; tile++)
        for (int64_t i = 0, at = tile_start(p, tile); i < p->side; i++, at += p->dilation)
            p->isa->blend(sums + tile * floats, p->sum_stride, in_order, p->by.output[i], POINTS - (i + 1 < p->side),
                          results + at * floats, floats);
    kiln_rectangle r = {(b.sample * p->lines + b.line) * p->length + first,
                        kiln_min(b.tiles * p->side, p->length - first), panel.column, panel.width};
    for (int64_t line = 0; line < b.lines; line++, r.row += p->length)
        kiln_expression_run(&p->epilogue, call, r, results + line * panel.padded_width, floats);
}

static void run_winograd_1d(const kiln_cpu_arguments *call, size_t task) {
    const winograd_1d_plan *p = call->parameters;
    float *points = (float *)((char *)call->workspace + p->epilogue.workspace_bytes);
    float *sums = points + POINTS * p->point_stride, *results = sums + POINTS * p->sum_stride;
    const kiln_span items = kiln_partition_span(p->split, task);
    for (int64_t item = items.first; item < items.end; item++) {
        const int64_t index = item / p->panels.tasks, band = index / p->blocks_along;
        block b = {band / p->blocks_down, band % p->blocks_down * p->block_lines,
                   .tile = index % p->blocks_along * p->block_tiles};
        b.lines = kiln_min(p->block_lines, p->lines - b.line);
        b.tiles = kiln_min(p->block_tiles, p->tiles - b.tile);
        const kiln_span panels = kiln_partition_span(p->panels, (size_t)(item % p->panels.tasks));
        if (has_outlier(p, call, b, points)) {
            compute_directly(p, call, b, panels);
            continue;
        }
        if (b.lines < p->block_lines) memset(points, 0, (size_t)(POINTS * p->point_stride) * sizeof *points);
        transform_input(p, call, b, points);
        for (int64_t i = panels.first; i < panels.end; i++) {
            const kiln_panel panel =
                kiln_panel_at(p->isa, POINTS * point_depth(p), p->columns, i * p->isa->panel_width);
            multiply_points(p, call, b, panel, points, sums);
            transform_output(p, call, b, panel, sums, results);
        }
    }
}

/* ---- Preparing ---- */

/* The last axis that is more than one pixel, if the step suits; else 0. */
static int find_axis(const kiln_step *step) {
    const kiln_taps *taps = &step->conv.taps;
    const int64_t *in = step->inputs[0].shape, *out = step->output.shape;
    if (!kiln_has_f32_operands(step) || step->exact || step->conv.groups != 1 || !kiln_has_constant_weights(step))
        return 0;
    const int axis = in[3] * out[3] * taps->size[2] == 1 && !taps->pad[2] ? 1 : 2;
    if (axis == 2 && (in[1] * out[1] * taps->size[0] != 1 || taps->pad[0])) return 0;
    const bool dense = taps->stride[axis] == 1 && taps->stride[axis - 1] == 1 && taps->dilation[axis - 1] == 1;
    const bool long_enough = taps->size[axis] >= MIN_TAPS + (taps->size[axis - 1] == 3) &&
                             (taps->size[axis] < POINTS || (taps->size[axis] <= MAX_TAPS && taps->dilation[axis] == 1));
    return dense && long_enough && taps->dilation[axis] <= MAX_DILATION && in[4] >= MIN_CHANNELS &&
                   step->inputs[1].shape[0] > KILN_MAX_NARROW && in[4] * taps->size[axis - 1] <= MAX_DEPTH &&
                   in[axis + 1] < INT32_MAX
               ? axis
               : 0;
}

/* Returns the seconds that all of the work takes. */
static double divide(winograd_1d_plan *p, const kiln_capabilities *device) {
    const int64_t rows = kiln_clamp(CACHED_FLOATS / POINTS / p->channels, MIN_ROWS,
                                    p->chunks > 1 ? MAX_CHUNKED_ROWS : MAX_ROWS),
                  threads = device->compute_units;
    const int64_t groups = kiln_ceil_div(p->length, p->side * p->dilation); /* of interleaved tiles */
    const int64_t along = kiln_max(rows / kiln_min(p->lines, 2 * p->line_taps - 1) / p->dilation, 1);
    p->tiles = groups * p->dilation;
    p->blocks_along = kiln_ceil_div(groups, along);
    p->block_tiles = kiln_ceil_div(groups, p->blocks_along) * p->dilation;
    p->blocks_down = kiln_ceil_div(p->lines, kiln_max(rows / p->block_tiles, 1));
    p->block_lines = kiln_ceil_div(p->lines, p->blocks_down);
    const int64_t blocks = p->step->output.shape[0] * p->blocks_down * p->blocks_along;
    p->panels.items = kiln_ceil_div(p->columns, p->isa->panel_width);
    p->panels.tasks = blocks % threads && blocks < 4 * threads ? kiln_min(threads, p->panels.items) : 1;
    p->split.items = blocks * p->panels.tasks;

    const double weights = (double)kiln_packed_count(p->isa, POINTS * point_depth(p), p->columns);
    const double tiles = (double)p->block_tiles, lines = (double)p->block_lines;
    const double input = (double)(p->panels.tasks * POINTS) * (tiles + (double)extra_tiles(p)) *
                         (lines + (double)p->line_taps - 1) *
                         (KILN_COST_BLEND_CALL + (double)p->channels * KILN_COST_BLEND_ELEMENT);
    const double output =
        (double)p->side * tiles *
        ((double)p->panels.items * KILN_COST_BLEND_CALL + lines * (double)p->columns * 3 * KILN_COST_BLEND_ELEMENT);
    return (double)blocks *
           (weights * (tiles * lines * p->isa->seconds_per_multiply + KILN_COST_GEMM_WEIGHT) + input + output);
}

/* Transformed weights are up to 2.7 times as large. A short signal gains nothing that makes up for reading and keeping
 * them. */
static bool is_mostly_weights(const kiln_step *step, int axis) {
    enum { LEAST_GROWTH = 256 * 1024, FOR_EACH_ACTIVATION = 6 };
    const int64_t taps = kiln_min(step->conv.taps.size[axis], POINTS);
    const int64_t growth = kiln_view_count(&step->inputs[1]) / taps * (POINTS - taps);
    return growth > LEAST_GROWTH &&
           growth > FOR_EACH_ACTIVATION * (kiln_view_count(step->inputs) + kiln_view_count(&step->output));
}

static void propose_winograd_1d(const kiln_family *self, const kiln_step *step, const kiln_capabilities *device,
                                kiln_candidates *out) {
    const int axis = find_axis(step);
    if (!axis || is_mostly_weights(step, axis)) return;
    winograd_1d_plan p = shape_of(step, kiln_isa_for(device, step->inputs[1].shape[0]), axis);
    const double seconds = divide(&p, device);
    kiln_candidates_offer(
        out,
        (kiln_candidate){self, .seconds = (float)(seconds / (double)kiln_min(p.split.items, device->compute_units))});
}

static kiln_status prepare_winograd_1d(const kiln_candidate *candidate, const kiln_step *step,
                                       const kiln_capabilities *device, kiln_arena *arena, kiln_recipe *recipe,
                                       kiln_error *err) {
    (void)candidate;
    winograd_1d_plan p = shape_of(step, kiln_isa_for(device, step->inputs[1].shape[0]), find_axis(step));
    const double seconds = divide(&p, device);
    p.split = kiln_partition_items(p.split.items, seconds, device);
    p.by = transforms_for(p.taps);
    KILN_TRY(kiln_expression_prepare(step, p.columns, p.isa, arena, &p.epilogue, err));
    KILN_TRY(kiln_direct_gemm_prepare(step, p.isa, arena, &p.fallback, err));
    const int64_t rows = p.block_tiles * p.block_lines, height = p.block_lines + p.line_taps - 1;
    int32_t *starts = kiln_arena_allocate(arena, (size_t)rows, sizeof *starts);
    if (!(p.starts = starts)) return kiln_out_of_memory(err);
    for (int64_t r = 0; r < rows; r++)
        starts[r] = (int32_t)((r / p.block_lines * height + r % p.block_lines) * p.channels);
    /* An odd number of cache lines. */
    p.point_stride =
        kiln_round_up((p.block_tiles + extra_tiles(&p)) * height * p.channels, KILN_MAX_LANES) | KILN_MAX_LANES;
    p.sum_stride = kiln_round_up(rows * p.isa->panel_width, KILN_MAX_LANES) | KILN_MAX_LANES;
    const int64_t floats = POINTS * p.point_stride + (POINTS + p.side) * p.sum_stride;
    KILN_TRY(kiln_add_launch(step, run_winograd_1d, p.split.tasks, &p, sizeof p,
                             p.epilogue.workspace_bytes + (size_t)floats * sizeof(float), arena, recipe, err));
    const kiln_pack pack = {.bytes =
                                (size_t)kiln_packed_count(p.isa, POINTS * point_depth(&p), p.columns) * sizeof(float),
                            .parts = (size_t)p.panels.items,
                            .fill = fill_points,
                            .layout = {[ARCHITECTURE] = p.isa->architecture, [AXIS] = p.axis}};
    kiln_direct_gemm_bind(&p.fallback, recipe);
    return kiln_bind_packed(step, pack, device, arena, recipe, err);
}

const kiln_family kiln_cpu_conv_winograd_1d = {"conv_long_taps", KILN_CONV, .propose = propose_winograd_1d,
                                               .prepare = prepare_winograd_1d};
