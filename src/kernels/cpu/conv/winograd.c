/* Winograd convolution, for 3x3 and 5x5 filters. A batch of a few tiles goes through the input transform, one GEMM for
 * each point of the transform, and the output transform, so that nothing between them leaves the cache. In 16 bits,
 * each tile is rounded as soon as it is transformed.
 *
 * The variant's parameter is the width of an output tile. */
#include "kernels/cpu/conv/outliers.h"
#include "kernels/cpu/conv/winograd_weights.h"
#include "kernels/cpu/costs.h"
#include "kernels/cpu/families.h"

#include <math.h>

enum {
    MIN_CHANNELS = 8,
    MAX_SIDE = 8,
    CORRECTIONS = 3 * KILN_MAX_LANES,                 /* follow the scales of a tile's 36 points at most */
    SCALES_STRIDE = 2 * CORRECTIONS + KILN_MAX_LANES, /* from one tile's to the next */
    BATCH_TILES = 4 * KILN_TILE_ROWS,
    LONGEST_BATCH = 11 * KILN_TILE_ROWS,
    LARGE_WEIGHTS = 512 * 1024, /* floats, for which a batch is made twice as long */
    /* Transformed weights take up to seven times the memory. With this many tiles to use them, making them anew on each
     * run adds only a few per cent to the time. */
    MANY_TILES = 300,
    /* With this many tiles for each thread, the same holds for the transform's second axis, redone for each batch. That
     * is chosen for weights that would not stay in the cache anyway. */
    SOME_TILES = 40,
    UNCACHED_WEIGHTS = 256 * 1024,
    WIDE_TILE_CHANNELS = 512, /* the most for six points in 16 bits, whose error grows with the channels */
};

typedef struct tiling {
    const kiln_isa *isa;
    const kiln_winograd_transforms *form, *input_form; /* the second has the lanes that suit the channels */
    int64_t width;                                     /* of an output tile */
    int64_t side, points;                              /* of the transform: along one axis, and in all */
    int64_t channels, filters;
    int64_t across;                 /* tiles in a line of them */
    int64_t group;                  /* of tiles: the rows of a GEMM's register tile */
    kiln_partition batches, panels; /* of those groups; and of filters */
    int64_t tiles, max_tiles, max_width;
    int64_t tile_stride, point_stride, floats;
    kiln_winograd_weights weights;
} tiling;

typedef struct winograd_plan {
    const kiln_step *step;
    tiling t;
    kiln_direct_gemm fallback; /* for tiles with outliers; its epilogue serves the others too */
} winograd_plan;

/* NULL if there is none for the step's window and tiles of this width. */
static const kiln_winograd_transforms *find_form(const kiln_isa *isa, const kiln_step *step, int width) {
    for (const kiln_winograd_transforms *form = isa->winograd; form < isa->winograd + KILN_WINOGRAD_FORMS; form++)
        if (form->input && form->side == width && form->taps == step->conv.taps.size[2]) return form;
    return NULL;
}

/* Its `form` is NULL if there is no such tiling. */
static tiling tiling_of(const kiln_step *step, const kiln_capabilities *device, int width, const kiln_family *family) {
    const bool half = family->half_arithmetic, paired = family->unpaired != NULL;
    const kiln_isa *isa = half ? kiln_isa_of(device) : kiln_isa_for(device, step->inputs[1].shape[0]);
    const int64_t *shape = step->output.shape, threads = device->compute_units;
    tiling t = {isa, find_form(isa, step, width), .width = width, .group = kiln_tile_rows(paired)};
    if (!t.form) return t;
    t.side = width + t.form->taps - 1;
    t.points = t.side * t.side;
    t.channels = step->inputs[1].shape[4];
    t.filters = step->inputs[1].shape[0];
    t.input_form = find_form(kiln_isa_for(device, t.channels), step, width);
    t.across = kiln_ceil_div(shape[3], width);
    t.tiles = shape[0] * shape[1] * kiln_ceil_div(shape[2], width) * t.across;
    const int64_t all_weights = t.points * t.channels * t.filters;
    t.weights = kiln_winograd_weights_of(
        step, isa, t.form, half ? kiln_half_isa_for(step->multiplication, device->architecture, false) : NULL, paired);
    t.weights.halfway = !half && t.form->complete_weights && all_weights >= UNCACHED_WEIGHTS &&
                        kiln_has_constant_weights(step) && t.tiles >= SOME_TILES * threads && t.tiles < MANY_TILES;
    const int64_t batch_tiles = t.weights.halfway ? LONGEST_BATCH : BATCH_TILES * (all_weights > LARGE_WEIGHTS ? 2 : 1);
    t.batches = (kiln_partition){kiln_ceil_div(t.tiles, t.group), kiln_ceil_div(t.tiles, batch_tiles)};
    t.panels = (kiln_partition){kiln_ceil_div(t.filters, isa->panel_width), 1};
    /* With too few batches for the threads, each thread takes some of the filters, and transforms the input for
     * itself. */
    if (t.batches.tasks < threads) t.panels.tasks = kiln_min(threads / t.batches.tasks, t.panels.items);
    if (t.panels.tasks == 1) t.batches.tasks = kiln_min(kiln_round_up(t.batches.tasks, threads), t.batches.items);
    t.max_tiles = kiln_min(kiln_ceil_div(t.batches.items, t.batches.tasks) * t.group, t.tiles);
    t.max_width = kiln_min(kiln_ceil_div(t.panels.items, t.panels.tasks) * isa->panel_width, t.filters);
    t.point_stride = kiln_round_up(kiln_max(t.channels, t.max_width), KILN_MAX_LANES);
    t.tile_stride = (t.points + 1) * t.point_stride | KILN_MAX_LANES; /* an odd number of cache lines */
    t.floats = t.max_tiles * t.tile_stride;
    return t;
}

static double tiling_seconds(const tiling *t, int64_t threads) {
    const double tiles = (double)t->tiles / (double)t->batches.tasks, points = (double)t->points;
    const kiln_half_isa *half = t->weights.half;
    const double weights = points * (double)kiln_packed_count(t->isa, t->weights.packed_depth, t->max_width);
    const double multiply =
        half ? 2 * kiln_half_multiply_seconds(half, t->weights.paired) : t->isa->seconds_per_multiply;
    const double rounding = half ? points * kiln_half_rounding_seconds(t->channels, t->weights.paired) : 0;
    const double gemms = weights * (tiles * multiply + KILN_COST_WINOGRAD_WEIGHT) + tiles * rounding;
    const double transforms = tiles * points * (double)(t->channels + t->max_width) * KILN_COST_WINOGRAD_POINT;
    const double turns = (double)kiln_ceil_div(t->batches.tasks * t->panels.tasks, threads);
    return turns * (gemms + transforms) + fmax(weights * KILN_COST_DRAM_WEIGHT - gemms, 0);
}

/* The same lines of some pictures, cut into tiles. */
typedef struct region {
    int64_t picture;
    kiln_span lines;
} region;

typedef struct tile_place {
    int64_t picture, y, x; /* of its first output pixel */
    int64_t lines;         /* of it that are in the region */
} tile_place;

static tile_place place_of(const tiling *t, region r, int64_t tile) {
    const int64_t down = kiln_ceil_div(r.lines.end - r.lines.first, t->width), row = tile / t->across;
    const int64_t y = r.lines.first + row % down * t->width;
    return (tile_place){r.picture + row / down, y, tile % t->across * t->width, kiln_min(t->width, r.lines.end - y)};
}

/* Lines of MAX_SIDE energies. */
static void sum_lines(const float *restrict lines, int64_t count, float *restrict sums) {
    memcpy(sums, lines, MAX_SIDE * sizeof *sums);
    for (int64_t y = 1; y < count; y++)
        for (int x = 0; x < MAX_SIDE; x++) sums[x] += lines[y * MAX_SIDE + x];
}

static bool has_outlier(const winograd_plan *p, const kiln_winograd_tile *tile, tile_place at) {
    float energies[MAX_SIDE][MAX_SIDE] = {0};
    for (int y = tile->top; y < tile->bottom; y++)
        p->t.isa->row_energies(tile->pixels + (y - tile->top) * tile->line_stride, tile->pixel_stride,
                               tile->right - tile->left, tile->channels, &energies[y][tile->left]);
    float columns[MAX_SIDE];
    sum_lines((const float *)energies, MAX_SIDE, columns);
    const float all = kiln_sum_energies(columns, 1, MAX_SIDE);
    const kiln_line_energies line = {.data = columns,
                                     .stride = 1,
                                     .outputs = kiln_min(p->t.width, p->step->output.shape[3] - at.x),
                                     .taps = p->t.form->taps};
    for (int64_t y = 0; y < at.lines; y++) {
        sum_lines((const float *)energies + y * MAX_SIDE, line.taps, columns);
        if (kiln_has_outlier(line, all, tile->outlier_ratio)) return true;
    }
    return false;
}

/* The output pixels of a batch that must be computed directly. */
typedef struct pixel_runs {
    int64_t count;
    kiln_span items[LONGEST_BATCH * (MAX_SIDE - 2)];
} pixel_runs;

static void add_runs(const winograd_plan *p, tile_place at, pixel_runs *runs) {
    const int64_t *shape = p->step->output.shape, pixels = kiln_min(p->t.width, shape[3] - at.x);
    for (int64_t y = at.y; y < at.y + at.lines; y++) {
        const int64_t first = (at.picture * shape[2] + y) * shape[3] + at.x;
        runs->items[runs->count++] = (kiln_span){first, first + pixels};
    }
}

/* After the batch's points come, in 16 bits, their scales and room for one tile before it is rounded. */
static void transform_inputs(const winograd_plan *p, const kiln_cpu_arguments *call, region r, kiln_span tiles,
                             float *points, pixel_runs *spoiled) {
    const kiln_view *x = &p->step->inputs[0];
    const int64_t *pad = p->step->conv.taps.pad, side = p->t.side, lines_below = p->t.form->taps - 1;
    const kiln_half_isa *half = p->t.weights.half;
    float *scales = points + p->t.floats, *unrounded = scales + p->t.max_tiles * SCALES_STRIDE;
    kiln_winograd_tile tile = {unrounded,
                               half ? kiln_round_up(p->t.channels, KILN_MAX_LANES) : p->t.point_stride,
                               p->t.channels,
                               .line_stride = x->stride[2],
                               .pixel_stride = x->stride[3],
                               .outlier_ratio = half ? KILN_HALF_OUTLIER_RATIO : KILN_OUTLIER_RATIO};
    if (half) tile.gains = (const float *)call->buffers[1] + p->t.points * p->t.weights.matrix_stride;
    for (int64_t i = tiles.first; i < tiles.end; i++, scales += SCALES_STRIDE) {
        const tile_place at = place_of(&p->t, r, i);
        float *own = points + (i - tiles.first) * p->t.tile_stride + p->t.point_stride;
        if (!half) tile.points = own;
        const int64_t top = at.y - pad[1], left = at.x - pad[2];
        tile.top = (int)kiln_clamp(-top, 0, side);
        tile.bottom = (int)kiln_clamp(x->shape[2] - top, 0, at.lines + lines_below);
        tile.left = (int)kiln_clamp(-left, 0, side);
        tile.right = (int)kiln_clamp(x->shape[3] - left, 0, side);
        tile.pixels = (const float *)call->buffers[0] + x->offset + kiln_axes_offset(x, 0, 2, at.picture) +
                      kiln_clamp(top, 0, x->shape[2] - 1) * x->stride[2] +
                      kiln_clamp(left, 0, x->shape[3] - 1) * x->stride[3];
        if (p->t.input_form->input(&tile) && has_outlier(p, &tile, at)) add_runs(p, at, spoiled);
        if (!half) continue;
        half->round_rows(unrounded, tile.point_stride, p->t.points, tile.channels, own, p->t.point_stride, scales,
                         p->t.weights.paired ? (uint32_t *)scales + CORRECTIONS : NULL);
    }
}

/* A point's packed weights, and those to prefetch, or NULL. */
typedef struct point_weights {
    const float *own, *next;
} point_weights;

/* Weights that were transformed along one axis are completed two points at a time, in `pair`. */
static point_weights weights_at(const tiling *t, const float *weights, int64_t point, float *pair) {
    const int64_t matrix = t->weights.matrix_stride, side = t->side;
    if (!t->weights.halfway)
        return (point_weights){weights + point * matrix, weights + (point + 1) % t->points * matrix};
    const int64_t line = point / side, y = point % side;
    const float *rows = weights + 3 * line * matrix, *next_rows = weights + 3 * ((line + 1) % side) * matrix;
    const float *next = y >= side - 3 ? next_rows + (side - 1 - y) * matrix : NULL;
    if (!y || y == side - 1) return (point_weights){rows + (y ? 2 * matrix : 0), next};
    if (y % 2)
        t->form->complete_weights(rows, matrix, kiln_packed_count(t->isa, t->channels, t->filters), (int)y / 2, pair);
    return (point_weights){pair + (y % 2 ? 0 : matrix), next};
}

/* Each point's results take the place of the previous point's inputs. */
static void multiply_points(const winograd_plan *p, const float *weights, int64_t tiles, kiln_span filters,
                            float *points) {
    const tiling *t = &p->t;
    kiln_gemm gemm = {.a_stride = t->tile_stride, .rows = tiles, .depth = t->channels};
    kiln_tile_epilogue post;
    post.row_stride = t->tile_stride;
    post.op_count = 0;
    for (int64_t point = 0; point < t->points; point++) {
        const point_weights b = weights_at(t, weights, point, points + t->floats);
        post.out = points + point * t->point_stride;
        gemm.a = post.out + t->point_stride;
        for (int64_t filter = filters.first; filter < filters.end; filter += gemm.width) {
            const kiln_panel panel = kiln_panel_at(t->isa, t->channels, t->filters, filter);
            gemm.b = b.own + panel.offset;
            gemm.width = panel.padded_width;
            gemm.column = filter - filters.first;
            gemm.next = b.next ? b.next + panel.offset : NULL;
            t->isa->multiply(&gemm, &post);
        }
    }
}

/* The same in 16 bits. */
static void multiply_rounded_points(const winograd_plan *p, const float *weights, int64_t tiles, kiln_span filters,
                                    float *points) {
    const tiling *t = &p->t;
    const kiln_half_isa *half = t->weights.half;
    const int64_t matrix = t->weights.matrix_stride;
    kiln_half_gemm gemm = {.a_stride = t->tile_stride,
                           .scale_stride = SCALES_STRIDE,
                           .rows = tiles,
                           .words = kiln_half_words(half, t->channels)};
    kiln_tile_epilogue post;
    post.row_stride = t->tile_stride;
    post.op_count = 0;
    for (int64_t point = 0; point < t->points; point++) {
        post.out = points + point * t->point_stride;
        gemm.a = post.out + t->point_stride;
        gemm.row_scales = points + t->floats + point;
        if (t->weights.paired) gemm.row_corrections = (const uint32_t *)gemm.row_scales + CORRECTIONS;
        const float *own = weights + point * matrix, *next = point + 1 < t->points ? own + matrix : weights;
        for (int64_t filter = filters.first; filter < filters.end; filter += gemm.width) {
            const kiln_panel panel = kiln_panel_at(t->isa, t->weights.packed_depth, t->filters, filter);
            gemm.column_scales = own + panel.offset;
            gemm.b = gemm.column_scales + (1 + t->weights.paired) * panel.padded_width;
            gemm.width = panel.padded_width;
            gemm.column = filter - filters.first;
            gemm.next = next + panel.offset;
            half->multiply(&gemm, &post);
        }
    }
}

/* Tiles side by side. If the evaluator has part of the epilogue to do, they are first collected in `lines`. */
static void transform_outputs(const winograd_plan *p, const kiln_cpu_arguments *call, tile_place at, int64_t tiles,
                              kiln_span filters, float *points, float *lines) {
    const int64_t height = p->step->output.shape[2], width = p->step->output.shape[3], side = p->t.width;
    kiln_rectangle r = {(at.picture * height + at.y) * width + at.x, kiln_min(tiles * side, width - at.x),
                        filters.first, filters.end - filters.first};
    kiln_tile_epilogue post;
    kiln_epilogue_begin(&p->fallback.epilogue, call, r, lines, &post);
    kiln_winograd_tile tile = {points,
                               p->t.point_stride,
                               r.width,
                               .bottom = (int)at.lines,
                               .line_rows = width,
                               .out_line_stride = (p->fallback.epilogue.direct ? width : r.rows) * post.row_stride};
    for (; tile.row < r.rows; tile.row += side, tile.points += p->t.tile_stride) {
        tile.right = (int)kiln_min(side, r.rows - tile.row);
        p->t.form->output(&tile, &post);
    }
    for (int y = 0; y < tile.bottom && !p->fallback.epilogue.direct; y++, r.row += width)
        kiln_epilogue_end(&p->fallback.epilogue, call, r, lines + y * tile.out_line_stride);
}

static void run_batch(const winograd_plan *p, const kiln_cpu_arguments *call, region r, kiln_span tiles,
                      kiln_span filters) {
    const tiling *t = &p->t;
    float *points = kiln_epilogue_spare(&p->fallback.epilogue, call), *lines = points + t->floats;
    pixel_runs spoiled;
    spoiled.count = 0;
    transform_inputs(p, call, r, tiles, points, &spoiled);
    if (t->weights.half)
        multiply_rounded_points(p, call->buffers[1], tiles.end - tiles.first, filters, points);
    else
        multiply_points(p, call->buffers[1], tiles.end - tiles.first, filters, points);
    for (int64_t tile = tiles.first, run; tile < tiles.end; tile += run) {
        run = kiln_min(kiln_min(tiles.end - tile, t->across - tile % t->across), KILN_TILE_ROWS);
        transform_outputs(p, call, place_of(t, r, tile), run, filters, points + (tile - tiles.first) * t->tile_stride,
                          lines);
    }
    if (spoiled.count) kiln_direct_gemm_run(&p->fallback, call, 0, spoiled.items, spoiled.count, filters);
}

/* The `task`-th part of `count` items, which `split` divides in groups of `size`. */
static kiln_span part_of(kiln_partition split, int64_t task, int64_t size, int64_t count) {
    const kiln_span groups = kiln_partition_span(split, (size_t)task);
    return (kiln_span){groups.first * size, kiln_min(groups.end * size, count)};
}

static void run_winograd(const kiln_cpu_arguments *call, size_t task) {
    const winograd_plan *p = call->parameters;
    const tiling *t = &p->t;
    run_batch(p, call, (region){0, {0, p->step->output.shape[2]}},
              part_of(t->batches, (int64_t)task % t->batches.tasks, t->group, t->tiles),
              part_of(t->panels, (int64_t)task / t->batches.tasks, t->isa->panel_width, t->filters));
}

static void run_lines(const kiln_cpu_arguments *call, int64_t first, int64_t end) {
    const winograd_plan *p = call->parameters;
    const tiling *t = &p->t;
    const int64_t height = p->step->output.shape[2];
    for (int64_t picture = first / height; picture * height < end; picture++) {
        const region r = {picture, {kiln_max(first - picture * height, 0), kiln_min(end - picture * height, height)}};
        const int64_t tiles = kiln_ceil_div(r.lines.end - r.lines.first, t->width) * t->across;
        const kiln_partition batches = {kiln_ceil_div(tiles, t->group), kiln_ceil_div(tiles, t->max_tiles)};
        for (int64_t batch = 0; batch < batches.tasks; batch++)
            run_batch(p, call, r, part_of(batches, batch, t->group, tiles), (kiln_span){0, t->filters});
    }
}

static bool suits(const kiln_step *step) {
    const kiln_taps *taps = &step->conv.taps;
    for (int axis = 1; axis < 3; axis++)
        if (taps->size[axis] != taps->size[1] || taps->stride[axis] != 1 || taps->dilation[axis] != 1) return false;
    const bool flat = taps->size[0] == 1 && taps->stride[0] == 1 && !taps->pad[0] &&
                      step->output.shape[1] == step->inputs[0].shape[1];
    return flat && kiln_has_f32_operands(step) && step->conv.groups == 1 && step->inputs[1].shape[4] >= MIN_CHANNELS;
}

static int widest_half_tile(const kiln_step *step, const kiln_capabilities *device) {
    const kiln_half_isa *half = kiln_half_isa_for(step->multiplication, device->architecture, false);
    const int64_t channels = step->inputs[1].shape[4];
    if (!half || !kiln_has_constant_weights(step) || channels > KILN_HALF_MAX_DEPTH) return 0;
    const int side = (int)kiln_min(half->largest_tile + 2, channels > WIDE_TILE_CHANNELS ? 4 : MAX_SIDE);
    return side + 1 - (int)step->conv.taps.size[1];
}

static void propose_winograd(const kiln_family *self, const kiln_step *step, const kiln_capabilities *device,
                             kiln_candidates *out) {
    if (!suits(step) || step->exact) return;
    const int widest = self->half_arithmetic ? widest_half_tile(step, device) : 6;
    for (int width = 2; width <= widest; width += 2) {
        const tiling t = tiling_of(step, device, width, self);
        if (!t.form || (t.weights.paired && !kiln_half_can_pair(t.weights.half, t.filters))) continue;
        double seconds = tiling_seconds(&t, device->compute_units);
        if (!kiln_has_constant_weights(step))
            seconds += (double)(t.points * t.channels * t.filters) * 2 * KILN_COST_DRAM_WEIGHT / device->compute_units;
        kiln_candidates_offer(out, (kiln_candidate){self, {width}, (float)seconds});
    }
}

static kiln_status bind_weights(const winograd_plan *p, const kiln_capabilities *device, kiln_arena *arena,
                                kiln_recipe *recipe, kiln_error *err) {
    const kiln_step *step = p->step;
    const bool on_each_run = p->fallback.packed && !p->t.weights.half;
    const kiln_pack pack = kiln_winograd_pack(step, &p->t.weights, on_each_run, device->architecture);
    if (on_each_run) KILN_TRY(kiln_pack_on_each_run(step, pack, device, arena, recipe, err));
    if (p->fallback.packed)
        KILN_TRY(kiln_bind_packed(step, kiln_weights_pack(p->fallback.shape.weights), device, arena, recipe, err));
    return on_each_run ? KILN_OK : kiln_bind_packed(step, pack, device, arena, recipe, err);
}

static kiln_status prepare_winograd(const kiln_candidate *candidate, const kiln_step *step,
                                    const kiln_capabilities *device, kiln_arena *arena, kiln_recipe *recipe,
                                    kiln_error *err) {
    const tiling t = tiling_of(step, device, candidate->parameters[0], candidate->family);
    winograd_plan p = {step, t};
    KILN_TRY(kiln_direct_gemm_prepare(step, t.isa, arena, &p.fallback, err));
    p.fallback.packed = kiln_has_constant_weights(step) && t.tiles >= MANY_TILES && t.form->complete_weights;
    const int64_t matrix = t.weights.matrix_stride;
    const int64_t rounded =
        t.weights.half ? t.max_tiles * SCALES_STRIDE + t.points * kiln_round_up(t.channels, KILN_MAX_LANES) : 0;
    const int64_t lines = p.fallback.epilogue.direct ? 0 : KILN_TILE_ROWS * t.width * t.width * t.max_width;
    const size_t workspace = kiln_epilogue_workspace(
        &p.fallback.epilogue, t.floats + kiln_max(lines, t.weights.halfway ? 2 * matrix : rounded));
    KILN_TRY(kiln_add_launch(step, run_winograd, t.batches.tasks * t.panels.tasks, &p, sizeof p, workspace, arena,
                             recipe, err));
    if (t.panels.tasks == 1 && !t.weights.halfway)
        recipe->lines =
            (kiln_lines){run_lines, t.width, tiling_seconds(&t, 1), (double)(t.points * matrix) * sizeof(float)};
    KILN_TRY(bind_weights(&p, device, arena, recipe, err));
    kiln_direct_gemm_bind(&p.fallback, recipe);
    return KILN_OK;
}

const kiln_family kiln_cpu_conv_winograd = {"conv_winograd", KILN_CONV, .propose = propose_winograd,
                                            .prepare = prepare_winograd};
const kiln_family kiln_cpu_conv_winograd_half = {"conv_winograd_half", KILN_CONV, .half_arithmetic = true,
                                                 .propose = propose_winograd, .prepare = prepare_winograd};
const kiln_family kiln_cpu_conv_winograd_paired = {
    "conv_winograd_half_paired", KILN_CONV,
    .half_arithmetic = true,     .propose = propose_winograd,
    .prepare = prepare_winograd, .unpaired = &kiln_cpu_conv_winograd_half};
