/* Attention. */
#include "kernels/gpu/portable/attention.h"
#include "kernels/gpu/portable/sources.h"

enum { QUERIES, KEYS, VALUES, MASK };
enum { PLAIN_COLUMNS = 8, LANES = 8, GROUP = 128, KEYS_AT_ONCE = LANES * 4 };

enum { SHORTEST_PART = 2 * KEYS_AT_ONCE, MAX_PARTS = 64 };

typedef struct attention_variant {
    int32_t rows;  /* queries for each line of threads */
    int32_t split; /* the keys are divided between groups */
} attention_variant;

static const attention_variant row_counts[] = {{.rows = 1}, {.rows = 2}, {.rows = 4}, {.rows = 1, .split = true}};

static const attention_variant *variant_of(const kiln_gpu_writer *w) { return w->variant; }

kiln_gpu_attention_sizes kiln_gpu_write_matrices(kiln_gpu_writer *w, int width) {
    const int64_t *queries = w->views[QUERIES].shape, *values = w->views[VALUES].shape;
    const uint32_t views = kiln_gpu_bits(0, w->output + 1);
    const kiln_gpu_attention_sizes size = {
        kiln_gpu_add_indexer(w, "batch", views, kiln_gpu_bits(0, 2), KILN_GPU_ROW_MAJOR), queries[2], queries[3],
        values[2], values[3]};
    for (int v = 0; v <= w->output; v++) {
        const char *name = w->names[v];
        kiln_gpu_bind(w, v, v == MASK && v != w->output ? 1 : width);
        kiln_gpu_stride(w, v, 2, "row");
        kiln_gpu_stride(w, v, 3, "column");
        KILN_GPU_EMIT(
            w, macros,
            "#define %s_at(batch, i, j) (p.%s_offset + %s_batch(batch) + (i) * p.%s_row + (j) * p.%s_column)\n", name,
            name, name, name, name);
    }
    kiln_gpu_define(w, "WIDTH", width);
    kiln_gpu_number(w, "scale", w->views[QUERIES].type, w->step->attention.scale, 0);
    if (w->step->attention.mask_selects) kiln_gpu_define(w, "MASK_SELECTS", 1);
    kiln_gpu_int(w, w->step->attention.zero_nan_rows, "zero_nan_rows");
    kiln_gpu_int(w, size.rows, "rows");
    kiln_gpu_int(w, size.head_size, "head_size");
    kiln_gpu_int(w, size.keys, "key_count");
    kiln_gpu_int(w, size.columns, "columns");
    kiln_gpu_define_type(w, "SCORE", w->views[QUERIES].type);
    kiln_gpu_include(w, kiln_source_scores);
    return size;
}

static void write_plain(kiln_gpu_writer *w) {
    const kiln_gpu_attention_sizes size = kiln_gpu_write_matrices(w, 1);
    const int64_t slices = kiln_ceil_div(size.columns, PLAIN_COLUMNS);
    const double keys = (double)size.keys, head_size = (double)size.head_size;
    kiln_gpu_function(w, "exponential", KILN_OP_EXP, w->views[QUERIES].type);
    kiln_gpu_define(w, "COLUMNS", PLAIN_COLUMNS);
    kiln_gpu_int(w, slices, "slices");
    kiln_gpu_launch(w, kiln_source_attention, size.batches * size.rows * slices,
                    (kiln_gpu_work){.arithmetic = keys * (4 * head_size + 60),
                                    .accesses = keys * (2 * head_size + PLAIN_COLUMNS),
                                    .iterations = keys * (head_size + 2)});
}

bool kiln_gpu_attends_vectors(const kiln_gpu_writer *w) {
    for (int v = QUERIES; v <= VALUES; v++)
        if (!kiln_gpu_has_vectors(&w->views[v], 3)) return false;
    return kiln_gpu_has_vectors(&w->step->output, 3);
}

/* The keys that one group takes. */
static int64_t choose_part_size(kiln_gpu_writer *w, int64_t keys, int64_t groups) {
    if (!variant_of(w)->split) return keys;
    const int64_t parts = kiln_min(kiln_gpu_busy_threads(&w->hardware) / (groups * GROUP), keys / SHORTEST_PART);
    kiln_gpu_require(w, parts > 1);
    return kiln_round_up(kiln_ceil_div(keys, kiln_clamp(parts, 1, MAX_PARTS)), KEYS_AT_ONCE);
}

static void launch_merge(kiln_gpu_writer *w, kiln_gpu_array partials, int64_t parts, int64_t part_pitch) {
    kiln_gpu_write_matrices(w, 1);
    w->builder.bytes = 0; /* it reads none of those */
    kiln_gpu_bind_array(w, "partials", partials, 1, false);
    kiln_gpu_int(w, parts, "parts");
    kiln_gpu_int(w, part_pitch, "part_pitch");
    const double iterations = (double)parts;
    kiln_gpu_launch(
        w, kiln_source_attention_merge, kiln_view_count(&w->step->output),
        (kiln_gpu_work){.arithmetic = 60 + 20 * iterations, .accesses = 4 * iterations, .iterations = iterations});
}

static void write_tiled(kiln_gpu_writer *w) {
    const bool vectors = kiln_gpu_attends_vectors(w);
    const kiln_gpu_attention_sizes size = kiln_gpu_write_matrices(w, vectors ? 4 : 1);
    const int64_t rows = variant_of(w)->rows, tile_rows = GROUP / LANES * rows,
                  siterations = kiln_ceil_div(size.rows, tile_rows);
    const int64_t head_vectors = kiln_ceil_div(size.head_size, 4), value_vectors = kiln_ceil_div(size.columns, 4);
    const int64_t pitch = kiln_max(head_vectors, value_vectors) | 1; /* odd, to spread lines over the banks */
    const int64_t shared_bytes = (tile_rows + KEYS_AT_ONCE) * pitch * 16 + tile_rows * ((LANES + 1) * 16 + LANES * 4);
    kiln_gpu_require(w, kiln_gpu_is_single(w->views[QUERIES].type) && size.keys > 0 && size.head_size > 0 &&
                            (rows == 1 || tile_rows < 2 * size.rows));
    kiln_gpu_require_shared(w, shared_bytes);
    if (w->refused) return;
    const int64_t part_size = choose_part_size(w, size.keys, size.batches * siterations);
    const int64_t parts = kiln_ceil_div(size.keys, part_size), part_pitch = (value_vectors + 1) * 4;
    kiln_gpu_array partials = {0};
    if (variant_of(w)->split) {
        partials = kiln_gpu_scratch(w, KILN_F32, size.batches * size.rows * parts * part_pitch);
        kiln_gpu_bind_array(w, "partials", partials, 4, true);
    }
    kiln_gpu_define(w, "SPLIT", variant_of(w)->split);
    kiln_gpu_int(w, parts, "parts");
    kiln_gpu_int(w, part_size, "part_size");
    kiln_gpu_define(w, "ROWS", rows);
    kiln_gpu_define(w, "LANES", LANES);
    kiln_gpu_define(w, "HEAD_VECTORS", head_vectors);
    kiln_gpu_define(w, "VALUE_VECTORS", value_vectors);
    kiln_gpu_define(w, "PITCH", pitch);
    kiln_gpu_int(w, siterations, "siterations");

    const double steps = (double)kiln_ceil_div(part_size, KEYS_AT_ONCE), both = (double)(head_vectors + value_vectors);
    const double loads = both * KEYS_AT_ONCE / GROUP;
    const kiln_gpu_work work = {.arithmetic = steps * (double)rows * (16 * both + 100),
                                .accesses = steps * loads * (vectors ? 1 : 4),
                                .shared_accesses = steps * (4 * both + (double)(rows * (head_vectors + 2 * LANES))),
                                .barriers = 4 * steps,
                                .iterations = steps * ((double)head_vectors + LANES + loads + 6),
                                .registers = (int)(rows * (22 + 4 * kiln_ceil_div(value_vectors, LANES)) + 24)};
    kiln_gpu_launch_groups(w, kiln_source_attention_tiled, size.batches * parts * siterations, GROUP, work);
    if (variant_of(w)->split) launch_merge(w, partials, parts, part_pitch);
}

KILN_GPU_PLAIN(attention, KILN_ATTENTION, write_plain);
KILN_GPU_FAST(attention_tiled, KILN_ATTENTION, write_tiled, row_counts);
