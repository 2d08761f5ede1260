/* Matmul with block-quantised weights in integers: the input is rounded to int8, with a scale for each of the weights'
 * blocks. A task rounds its own rows, and streams its panels past them. dot_isa.h has the layouts. */
#include "kernels/cpu/costs.h"
#include "kernels/cpu/dot_isa.h"
#include "kernels/cpu/families.h"

#include <string.h>

enum { INPUT, WEIGHTS, SCALES, ZEROS, OUTPUT };
enum { MAX_TASK_ROWS = 32, MAX_WIDTH = KILN_BLOCK_PANEL_VECTORS * KILN_MAX_LANES };

/* The pack has all the panels, then the lower halves of each one's numbers, and then a byte for each that tells whether
 * any of those is not 0. Weights that came from bf16 have none, and are read a tenth faster. */
typedef struct pack_layout {
    int64_t lanes, width, panels;
    int64_t blocks, runs, planes; /* runs are of a block, and count each plane */
    bool has_zeros;
    int64_t panel_bytes, lower_bytes;
} pack_layout;

static pack_layout layout_of(const kiln_step *step, int64_t lanes) {
    const kiln_view *weights = &step->inputs[WEIGHTS];
    pack_layout l = {.lanes = lanes,
                     .width = KILN_BLOCK_PANEL_VECTORS * lanes,
                     .blocks = step->inputs[SCALES].shape[1],
                     .planes = 2 * weights->shape[1] / step->inputs[INPUT].shape[1],
                     .has_zeros = step->inputs[ZEROS].rank > 0};
    l.panels = kiln_ceil_div(weights->shape[0], l.width);
    l.runs = 2 * weights->shape[1] / l.blocks / KILN_INT4_RUN;
    l.lower_bytes = l.blocks * (1 + l.has_zeros) * l.width * 2;
    l.panel_bytes = l.lower_bytes + l.width * weights->shape[1];
    return l;
}

/* Puts each of the first two bytes' halves in a byte of its own. */
static uint32_t spread(uint32_t pairs) {
    pairs = (pairs & 0xFF) | (pairs & 0xFF00) << 8;
    return (pairs | pairs << 4) & 0x0F0F0F0F;
}

/* One column's part of a block. `to` is its lane of the first vector. */
static void pack_column(const pack_layout *l, const uint8_t *from, uint32_t *to) {
    enum { RUN_WORDS = KILN_INT4_RUN / 8 };
    for (int64_t i = 0; i < l->runs / l->planes * RUN_WORDS; i++) {
        uint32_t words[2];
        memcpy(words, from + i * l->planes * 4, l->planes == 1 ? 4 : 8);
        if (l->planes == 1) {
            to[i * l->width] = spread(words[0]) | spread(words[0] >> 16) << 4;
            continue;
        }
        const int64_t low = i / RUN_WORDS * 2 * RUN_WORDS + i % RUN_WORDS;
        to[low * l->width] = (words[0] & 0x0F0F0F0F) | (words[1] & 0x0F0F0F0F) << 4;
        to[(low + RUN_WORDS) * l->width] = (words[0] >> 4 & 0x0F0F0F0F) | (words[1] & 0xF0F0F0F0);
    }
}

static void pack_panel(const kiln_step *step, const int32_t *layout, const void *const *blocks, size_t part,
                       void *packed) {
    const pack_layout l = layout_of(step, layout[0]);
    const int64_t panel = (int64_t)part, column_bytes = step->inputs[WEIGHTS].shape[1], numbers = 1 + l.has_zeros;
    const int64_t columns = kiln_min(l.width, step->inputs[WEIGHTS].shape[0] - panel * l.width);
    uint8_t *upper = (uint8_t *)packed + panel * l.panel_bytes;
    uint8_t *lower = (uint8_t *)packed + l.panels * l.panel_bytes + panel * l.lower_bytes;
    if (columns < l.width) {
        memset(upper, 0, (size_t)l.panel_bytes);
        memset(lower, 0, (size_t)l.lower_bytes);
    }
    uint32_t any_lower = 0;
    for (int64_t block = 0; block < l.blocks;
         block++, upper += l.panel_bytes / l.blocks, lower += numbers * l.width * 2) {
        for (int64_t c = 0; c < columns; c++) {
            const int64_t column = panel * l.width + c, place = 2 * (c < l.lanes ? 2 * c : 2 * (c - l.lanes) + 1);
            for (int64_t i = 0; i < numbers; i++) {
                const int64_t index = step->inputs[SCALES + i].offset + column * l.blocks + block;
                uint16_t halves[2];
                memcpy(halves, (const char *)blocks[SCALES + i] + index * (int64_t)sizeof(float), sizeof halves);
                memcpy(upper + i * l.width * 2 + place, &halves[1], sizeof *halves);
                memcpy(lower + i * l.width * 2 + place, &halves[0], sizeof *halves);
                any_lower |= halves[0];
            }
            const uint8_t *from =
                (const uint8_t *)blocks[WEIGHTS] + step->inputs[WEIGHTS].offset + column * column_bytes;
            pack_column(&l, from + block * (column_bytes / l.blocks), (uint32_t *)(upper + numbers * l.width * 2) + c);
        }
    }
    ((uint8_t *)packed)[l.panels * (l.panel_bytes + l.lower_bytes) + panel] = any_lower != 0;
}

typedef struct blocks_plan {
    const kiln_step *step;
    const kiln_dot_isa *isa;
    pack_layout layout;
    int64_t task_rows;
    kiln_partition panels; /* for each group of rows */
} blocks_plan;

static void run_blocks(const kiln_cpu_arguments *call, size_t task) {
    const blocks_plan *p = call->parameters;
    const pack_layout *l = &p->layout;
    const int64_t k = p->step->inputs[INPUT].shape[1], columns = p->step->output.shape[1];
    const int64_t first_row = (int64_t)task / p->panels.tasks * p->task_rows;
    const kiln_span panels = kiln_partition_span(p->panels, task % (size_t)p->panels.tasks);
    const uint8_t *packed = call->buffers[WEIGHTS], *lower_halves = packed + l->panels * l->panel_bytes;
    const uint8_t *has_lower_halves = lower_halves + l->panels * l->lower_bytes;
    float *out = (float *)kiln_view_data(call, p->step, OUTPUT) + first_row * columns;
    kiln_block_matmul m = {.x = call->workspace,
                           .rows = kiln_min(p->task_rows, p->step->output.shape[0] - first_row),
                           .blocks = l->blocks,
                           .runs = l->runs,
                           .has_zeros = l->has_zeros,
                           .zero = l->planes == 1 ? 8 : 128};
    p->isa->quantize_blocks((const float *)kiln_view_data(call, p->step, INPUT) + first_row * k, m.rows * l->blocks,
                            k / l->blocks, call->workspace, (int)l->planes);
    for (int64_t panel = panels.first; panel < panels.end; panel++) {
        float edge[MAX_TASK_ROWS * MAX_WIDTH];
        const int64_t first = panel * l->width, width = kiln_min(l->width, columns - first);
        m.panel = packed + panel * l->panel_bytes;
        m.lower_halves = has_lower_halves[panel] ? lower_halves + panel * l->lower_bytes : NULL;
        m.out = width < l->width ? edge : out + first;
        m.out_stride = width < l->width ? l->width : columns;
        p->isa->multiply_blocks(&m);
        for (int64_t row = 0; width < l->width && row < m.rows; row++)
            memcpy(out + row * columns + first, edge + row * l->width, (size_t)width * sizeof *out);
    }
}

static kiln_status prepare_blocks(const kiln_candidate *candidate, const kiln_step *step,
                                  const kiln_capabilities *device, kiln_arena *arena, kiln_recipe *recipe,
                                  kiln_error *err) {
    (void)candidate;
    blocks_plan p = {.step = step, .isa = kiln_dot_isa_at(device->architecture)};
    const pack_layout l = p.layout = layout_of(step, p.isa->lanes);
    const int64_t rows = step->output.shape[0], threads = kiln_max(device->compute_units, 1);
    p.task_rows = kiln_round_up(kiln_ceil_div(rows, kiln_ceil_div(rows, MAX_TASK_ROWS)), 4);
    const int64_t groups = kiln_ceil_div(rows, p.task_rows);
    /* Each task rounds its rows and starts a new stream of weights, so there are as few as share out evenly. */
    const double seconds =
        (double)(l.panels * l.panel_bytes) * KILN_COST_DRAM_WEIGHT / sizeof(float) * (double)kiln_min(rows, 8);
    p.panels = kiln_partition_items(l.panels, seconds, device);
    p.panels.tasks = kiln_min(p.panels.tasks, groups % threads ? threads : 1);
    const size_t workspace = (size_t)(MAX_TASK_ROWS * l.blocks * l.runs) * sizeof(kiln_int8_run);
    KILN_TRY(kiln_add_launch(step, run_blocks, groups * p.panels.tasks, &p, sizeof p, workspace, arena, recipe, err));
    recipe->packs[recipe->pack_count++] = (kiln_pack){
        .inputs = 1U << WEIGHTS | 1U << SCALES | (uint32_t)l.has_zeros << ZEROS,
        .bytes = (size_t)(l.panels * (l.panel_bytes + l.lower_bytes + 1)),
        .parts = (size_t)l.panels,
        .fill = pack_panel,
        .layout = {(int32_t)l.lanes, (int32_t)l.planes},
        .any_alignment = true,
    };
    for (int i = WEIGHTS; i <= ZEROS; i++) recipe->launches[0].bindings[i] = (kiln_binding){KILN_BIND_PACK, 0};
    return KILN_OK;
}

const kiln_family kiln_cpu_matmul_blocks = {"matmul_blocks_int8", KILN_CALL, .plain = true, .prepare = prepare_blocks};
