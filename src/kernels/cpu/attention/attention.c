/* Fused attention, a panel of queries at a time, so that the scores never leave the cache. Everything is transposed:
 * with a query in each lane, softmax needs no horizontal operations, and the scores are already packed for the second
 * GEMM. Queries that are too few to fill a vector, as in decoding, read the keys and values in place instead. */
#include "kernels/cpu/attention/rounded.h"
#include "kernels/cpu/families.h"
#include "kernels/cpu/gemm/panels.h"
#include "kernels/cpu/layers.h"

#include <math.h>

enum { QUERIES, KEYS, VALUES, MASK, OUTPUT, VIEW_COUNT };
enum { ARCHITECTURE, GROUPED }; /* a pack's layout */
enum {
    RANGE_FLOATS = KILN_MAX_LANES, /* the room for a kiln_span before a panel of the mask */
    FAR_KEYS = 32 * 1024,          /* with this many floats of keys, the operands no longer come from L2 */
    UPCOMING = 4,
    PREFETCH_INTERVAL = 384, /* keys times K, between two rounds of prefetching */
    CACHED_FLOATS = 4096,    /* of keys or values, while one query after another reads them */
};
/* A key whose mask is HIDDEN or less has no weight beside one whose mask is above VISIBLE. */
#define HIDDEN KILN_MASKED_OUT
#define VISIBLE (-1e20F)

typedef struct matrices {
    int binding;
    int64_t offset, stride[4];
} matrices;

typedef struct attention_plan {
    const kiln_step *step;
    const kiln_isa *isa;
    matrices views[VIEW_COUNT];
    int64_t batch[2], queries, keys, depth, width;
    int64_t panels, values_stride;
    int64_t chunk_rows; /* of keys between two rounds of prefetching, or 0 for none */
    bool masked, mask_is_packed;
    int64_t mask_shape[3], mask_stride;                /* how many panels differ along each axis, and their width */
    int64_t values_at, scores_at, mask_at, staging_at; /* in the workspace, after the keys */
    int64_t parts;                                     /* that a few queries' keys are split into */
    const kiln_half_isa *half;                         /* for panels, or NULL */
    int64_t rounded_at;
    float scale;
    kiln_partition split;
} attention_plan;

/* With `grouped`, the single queries of heads that share keys and values become one head's queries. */
static attention_plan shape_of(const kiln_step *step, const kiln_isa *isa, bool grouped) {
    const int64_t *q = step->inputs[QUERIES].shape, *v = step->inputs[VALUES].shape;
    attention_plan p = {step, isa, .batch = {q[0], grouped ? 1 : q[1]}, q[grouped ? 1 : 2], v[2], q[3], v[3]};
    p.masked = step->operand_count > MASK;
    for (int i = 0; i < VIEW_COUNT; i++) {
        matrices *m = &p.views[i];
        const kiln_view *view = kiln_step_view(step, m->binding = (int)kiln_min(i, step->input_count));
        m->offset = view->offset;
        for (int axis = 0; axis < 4; axis++) m->stride[axis] = view->shape[axis] > 1 ? view->stride[axis] : axis == 3;
        if (grouped && i != KEYS && i != VALUES) m->stride[2] = m->stride[1];
    }
    p.panels = kiln_ceil_div(p.queries, isa->panel_width);
    for (int axis = 0; axis < 3; axis++)
        p.mask_shape[axis] = !p.views[MASK].stride[axis] ? 1 : axis < 2 ? p.batch[axis] : p.panels;
    p.mask_stride = kiln_panel_at(isa, 0, p.queries, 0).padded_width;
    return p;
}

static kiln_grid matrix_of(const attention_plan *p, const void *const *blocks, int index, int64_t head) {
    const matrices *m = &p->views[index];
    const int64_t offset = m->offset + head / p->batch[1] * m->stride[0] + head % p->batch[1] * m->stride[1];
    return (kiln_grid){(float *)blocks[m->binding] + offset, m->stride[2], m->stride[3]};
}

static kiln_grid transposed(kiln_grid matrix) {
    return (kiln_grid){matrix.data, matrix.column_stride, matrix.row_stride};
}

static kiln_grid from_element(kiln_grid matrix, int64_t row, int64_t column) {
    matrix.data = (float *)matrix.data + row * matrix.row_stride + column * matrix.column_stride;
    return matrix;
}

static void copy_matrix(const attention_plan *p, kiln_grid to, kiln_grid from, int64_t rows, int64_t width) {
    p->isa->move(&to, &from, rows, width, sizeof(float));
}

/* ---- Masks ---- */

static bool all_at_most(const float *x, int64_t stride, int64_t count, float bound) {
    int64_t i = 0;
    while (i < count && x[i * stride] <= bound) i++;
    return i == count;
}

/* The range of keys that can have any weight, under a mask of [keys, queries]. */
static kiln_span keys_in_sight(kiln_grid mask, int64_t keys, int64_t queries) {
    const float *x = mask.data;
    const int64_t down = mask.row_stride, across = mask.column_stride;
    kiln_span range = {0, keys};
    while (range.end > 1 && all_at_most(x + (range.end - 1) * down, across, queries, HIDDEN)) range.end--;
    while (range.first + 1 < range.end && all_at_most(x + range.first * down, across, queries, HIDDEN)) range.first++;
    for (int64_t query = 0; query < queries && range.end - range.first < keys; query++)
        if (all_at_most(x + range.first * down + query * across, down, range.end - range.first, VISIBLE))
            return (kiln_span){0, keys};
    return range;
}

static int64_t mask_panel_floats(const attention_plan *p) { return RANGE_FLOATS + p->keys * p->mask_stride; }

/* Writes the range of unmasked keys, and after it the panel, in rows `stride` apart. */
static void lay_out_mask(const attention_plan *p, kiln_grid mask, kiln_panel panel, float *to, int64_t stride) {
    kiln_panel_fill(p->isa, panel, to + RANGE_FLOATS, stride, transposed(mask), p->keys);
    const kiln_span range = keys_in_sight(kiln_grid_rows(to + RANGE_FLOATS, stride), p->keys, panel.width);
    memcpy(to, &range, sizeof range);
}

/* A part is one of the panels that differ. */
static void fill_mask(const kiln_step *step, const int32_t *layout, const void *const *blocks, size_t part,
                      void *packed) {
    const attention_plan p = shape_of(step, kiln_isa_at((uint32_t)layout[ARCHITECTURE]), layout[GROUPED]);
    const int64_t index = (int64_t)part, matrix = index / p.mask_shape[2];
    const int64_t head = matrix / p.mask_shape[1] * p.batch[1] + matrix % p.mask_shape[1];
    const kiln_panel panel = kiln_panel_at(p.isa, 0, p.queries, index % p.mask_shape[2] * p.isa->panel_width);
    lay_out_mask(&p, matrix_of(&p, blocks, MASK, head), panel, (float *)packed + index * mask_panel_floats(&p),
                 p.mask_stride);
}

/* The epilogue operation that adds a panel of the mask, from the first key in `range` on. */
static kiln_epilogue_op find_mask(const attention_plan *p, const void *const *blocks, int64_t head, kiln_panel panel,
                                  float *room, kiln_span *range) {
    const int64_t *shape = p->mask_shape, stride = p->mask_is_packed ? p->mask_stride : panel.padded_width;
    const float *found = room - RANGE_FLOATS;
    if (p->mask_is_packed) {
        const int64_t matrix = head / p->batch[1] % shape[0] * shape[1] + head % shape[1];
        found = (const float *)blocks[MASK] +
                (matrix * shape[2] + panel.column / p->isa->panel_width % shape[2]) * mask_panel_floats(p);
    } else {
        lay_out_mask(p, matrix_of(p, blocks, MASK, head), panel, room - RANGE_FLOATS, stride);
    }
    memcpy(range, found, sizeof *range);
    return (kiln_epilogue_op){KILN_EPILOGUE_ADD_MATRIX, found + RANGE_FLOATS + range->first * stride, stride, 1};
}

/* ---- Panels of queries ---- */

/* Rows to prefetch. They lie too far apart for the hardware prefetcher. */
typedef struct upcoming {
    kiln_grid matrix;
    int64_t rows, width;
} upcoming;

/* This panel's part of the output, the next one's queries, and a share of the next head's keys and values. */
static void list_upcoming(const attention_plan *p, const void *const *blocks, int64_t head, kiln_panel panel,
                          upcoming *list) {
    const int64_t next_head = kiln_min(head + 1, p->batch[0] * p->batch[1] - 1), end = panel.column + panel.width;
    const int64_t key = p->keys * panel.column / p->queries,
                  keys = next_head > head ? p->keys * end / p->queries - key : 0;
    const int64_t query = end < p->queries ? end : 0;
    list[0] = (upcoming){from_element(matrix_of(p, blocks, OUTPUT, head), panel.column, 0), panel.width, p->width};
    list[1] = (upcoming){from_element(matrix_of(p, blocks, QUERIES, query ? head : next_head), query, 0),
                         kiln_min(p->isa->panel_width, p->queries - query), p->depth};
    list[2] = (upcoming){from_element(matrix_of(p, blocks, KEYS, next_head), key, 0), keys, p->depth};
    list[3] = (upcoming){from_element(matrix_of(p, blocks, VALUES, next_head), key, 0), keys, p->width};
}

/* In 16 bits, unless `rounded` is NULL. */
static void multiply(const attention_plan *p, const kiln_gemm *gemm, const kiln_half_gemm *rounded,
                     const kiln_tile_epilogue *post) {
    if (rounded)
        p->half->multiply(rounded, post);
    else
        p->isa->multiply(gemm, post);
}

/* Multiplies a few rows at a time, and in between prefetches no more cache lines than can be in flight at once. */
static void multiply_and_fetch(const attention_plan *p, kiln_gemm gemm, kiln_half_gemm *rounded,
                               kiln_tile_epilogue *post, upcoming *list) {
    const int64_t rows = gemm.rows, chunks = kiln_max(rows / p->chunk_rows, 1);
    int64_t each[UPCOMING];
    for (int i = 0; i < UPCOMING; i++)
        each[i] = list[i].matrix.column_stride == 1 ? kiln_ceil_div(list[i].rows, chunks) : 0;
    for (int64_t chunk = 0; chunk < chunks; chunk++) {
        for (int i = 0; i < UPCOMING; i++)
            for (int64_t r = chunk * each[i]; r < kiln_min((chunk + 1) * each[i], list[i].rows); r++)
                for (int64_t c = 0; c < list[i].width; c += KILN_ALIGNMENT / sizeof(float))
                    __builtin_prefetch(from_element(list[i].matrix, r, c).data, 0, 2);
        gemm.rows = chunk + 1 < chunks ? p->chunk_rows : rows - chunk * p->chunk_rows;
        if (rounded) rounded->rows = gemm.rows;
        multiply(p, &gemm, rounded, post);
        if (chunk + 1 == chunks) return;
        if (rounded) rounded->a += gemm.rows * rounded->a_stride, rounded->row_scales += gemm.rows;
        gemm.a += gemm.rows * gemm.a_stride;
        post->out += gemm.rows * post->row_stride;
        if (p->masked) post->ops->data += gemm.rows * post->ops->row_stride;
    }
}

static void select_masked(const kiln_isa *isa, float *scores, int64_t stride, kiln_epilogue_op mask, int64_t keys) {
    const int64_t together = mask.row_stride == stride ? keys : 1;
    for (int64_t key = 0; key < keys; key += together)
        isa->select_masked(scores + key * stride, mask.data + key * mask.row_stride, together * stride);
}

static void attend_panel(const attention_plan *p, const void *const *blocks, float *workspace, int64_t head,
                         kiln_rounded_head *rounded_head, kiln_panel panel) {
    const kiln_isa *isa = p->isa;
    const int64_t stride = panel.padded_width;
    float *staging = workspace + p->staging_at, *scores = workspace + p->scores_at, scales[KILN_MAX_PANEL_WIDTH];
    kiln_panel_fill(isa, panel, staging, stride, transposed(matrix_of(p, blocks, QUERIES, head)), p->depth);
    kiln_multiply_by(isa, staging, &p->scale, 0, staging, p->depth * stride);
    kiln_span range = {0, p->keys};
    kiln_tile_epilogue post = {.row_stride = stride, .op_count = p->masked};
    if (p->masked) post.ops[0] = find_mask(p, blocks, head, panel, workspace + p->mask_at, &range);
    const kiln_epilogue_op mask = post.ops[0];
    const int64_t keys = range.end - range.first;
    post.out = scores += range.first * stride;
    const kiln_gemm gemm = {workspace + range.first * p->depth, staging, p->depth, keys, p->depth, stride};
    kiln_half_gemm half_gemm;
    kiln_half_gemm *rounded =
        p->half && kiln_round_queries(rounded_head, staging, stride, range, &half_gemm) ? &half_gemm : NULL;
    if (p->chunk_rows) {
        upcoming list[UPCOMING];
        list_upcoming(p, blocks, head, panel, list);
        multiply_and_fetch(p, gemm, rounded, &post, list);
    } else {
        multiply(p, &gemm, rounded, &post);
    }
    if (p->step->attention.mask_selects) select_masked(isa, scores, stride, mask, keys);

    isa->softmax_panel(scores, keys, stride, scales);
    post.out = staging;
    post.op_count = 1;
    post.ops[0] = (kiln_epilogue_op){KILN_EPILOGUE_MUL, scales, 0, 1};
    const float *values = workspace + p->values_at + range.first;
    rounded = p->half && kiln_round_weights(rounded_head, workspace + p->scores_at, stride, range, &half_gemm)
                  ? &half_gemm
                  : NULL;
    multiply(p, &(kiln_gemm){values, scores, p->values_stride, p->width, keys, stride}, rounded, &post);
    for (int64_t query = 0; query < panel.width && p->step->attention.zero_nan_rows; query++)
        for (int64_t e = 0; isnan(scales[query]) && e < p->width; e++) staging[e * stride + query] = 0;
    copy_matrix(p, from_element(matrix_of(p, blocks, OUTPUT, head), panel.column, 0), (kiln_grid){staging, 1, stride},
                panel.width, p->width);
}

static void run_panels(const kiln_cpu_arguments *call, size_t task) {
    const attention_plan *p = call->parameters;
    const void *const *blocks = (const void *const *)call->buffers;
    float *workspace = call->workspace;
    const kiln_span panels = kiln_partition_span(p->split, task);
    kiln_rounded_head rounded = {p->half, p->keys, p->depth, p->width};
    for (int64_t i = panels.first; i < panels.end; i++) {
        const int64_t head = i / p->panels;
        const kiln_panel panel = kiln_panel_at(p->isa, 0, p->queries, i % p->panels * p->isa->panel_width);
        if (i == panels.first || !panel.column) {
            copy_matrix(p, kiln_grid_rows(workspace, p->depth), matrix_of(p, blocks, KEYS, head), p->keys, p->depth);
            copy_matrix(p, kiln_grid_rows(workspace + p->values_at, p->values_stride),
                        transposed(matrix_of(p, blocks, VALUES, head)), p->width, p->keys);
            if (p->half)
                kiln_round_head(&rounded, workspace, workspace + p->values_at, p->values_stride,
                                workspace + p->rounded_at);
        }
        attend_panel(p, blocks, workspace, head, &rounded, panel);
    }
}

static kiln_status prepare_panels(attention_plan p, bool grouped, const kiln_capabilities *device, kiln_arena *arena,
                                  kiln_recipe *recipe, kiln_error *err) {
    const kiln_step *step = p.step;
    p.values_stride = kiln_round_up(p.keys, KILN_MAX_LANES) | KILN_MAX_LANES; /* an odd number of cache lines */
    const bool scattered = p.views[KEYS].stride[2] > p.depth && p.depth >= KILN_MAX_LANES;
    if (scattered && kiln_view_count(&step->inputs[KEYS]) >= FAR_KEYS)
        p.chunk_rows = kiln_round_up(kiln_ceil_div(PREFETCH_INTERVAL, p.depth), KILN_TILE_ROWS);
    p.values_at = kiln_round_up(p.keys * p.depth, KILN_MAX_LANES);
    p.scores_at = p.values_at + p.width * p.values_stride + RANGE_FLOATS;
    const int64_t score_floats = kiln_round_up(p.keys * p.mask_stride, KILN_MAX_LANES);
    /* The scores overwrite the mask, unless that is read again. */
    p.mask_at = p.scores_at + (step->attention.mask_selects ? score_floats + RANGE_FLOATS : 0);
    p.staging_at = p.mask_at + score_floats;
    const int64_t heads = p.batch[0] * p.batch[1], threads = device->compute_units;
    p.rounded_at = p.staging_at + kiln_round_up(kiln_max(p.depth, p.width) * p.mask_stride, KILN_MAX_LANES);
    const int64_t floats = p.rounded_at + (p.half ? kiln_rounded_head_floats(p.keys, p.depth, p.width) : 0);
    p.split = kiln_partition_items(heads * p.panels, kiln_vector_seconds(step) / 4, device);
    /* A head that one task has to itself is copied only once. */
    if (heads >= 2 * threads) p.split.tasks = kiln_min(p.split.tasks, kiln_round_up(heads, threads));
    const int64_t parts = p.mask_shape[0] * p.mask_shape[1] * p.mask_shape[2];
    p.mask_is_packed = p.masked && (step->constant_inputs >> MASK & 1 || parts < heads * p.panels);
    KILN_TRY(kiln_add_launch(step, run_panels, p.split.tasks, &p, sizeof p, (size_t)floats * sizeof(float), arena,
                             recipe, err));
    if (!p.mask_is_packed) return KILN_OK;
    const kiln_pack pack = {1U << MASK,
                            (size_t)(parts * mask_panel_floats(&p)) * sizeof(float),
                            (size_t)parts,
                            fill_mask,
                            {[ARCHITECTURE] = p.isa->architecture, [GROUPED] = grouped}};
    return kiln_bind_packed(step, pack, device, arena, recipe, err);
}

/* ---- A few queries ---- */

/* Turns the mask in `scores`, a row for each query, into the scores of the keys in `range`. */
static void score_keys(const attention_plan *p, kiln_grid keys, kiln_span range, const float *queries, float *scores) {
    const int64_t block = p->queries > 1 && keys.column_stride == 1 ? (CACHED_FLOATS / p->depth | 3) + 1 : p->keys;
    for (int64_t key = range.first; key < range.end; key += block) {
        const kiln_grid part = from_element(keys, key, 0);
        for (int64_t q = 0; q < p->queries; q++)
            p->isa->layers->add_matrix_vector(&part, kiln_min(block, range.end - key), p->depth, queries + q * p->depth,
                                              scores + q * p->keys + key);
    }
    if (p->step->attention.mask_selects) p->isa->select_masked(scores, scores + p->mask_at, p->queries * p->keys);
}

static void sum_values(const attention_plan *p, kiln_grid values, kiln_span range, const float *weights, float *sums) {
    const int64_t block = values.column_stride == 1 ? CACHED_FLOATS / p->width + 1 : p->keys;
    memset(sums, 0, (size_t)(p->queries * p->width) * sizeof *sums);
    for (int64_t key = range.first; key < range.end; key += block) {
        const kiln_grid part = transposed(from_element(values, key, 0));
        for (int64_t q = 0; q < p->queries; q++) {
            const float *row = weights + q * p->keys;
            if (p->step->attention.zero_nan_rows && isnan(row[range.first])) continue;
            p->isa->layers->add_matrix_vector(&part, p->width, kiln_min(block, range.end - key), row + key,
                                              sums + q * p->width);
        }
    }
}

/* What one part of the keys leaves for each query, before its result as if it were all the keys. */
typedef struct partial_softmax {
    float highest; /* score, or NaN if any is */
    float sum;     /* of exp(score - highest) */
} partial_softmax;

static size_t part_bytes(const attention_plan *p) {
    return (size_t)kiln_round_up(p->queries * (int64_t)(sizeof(partial_softmax) + (size_t)p->width * sizeof(float)),
                                 KILN_ALIGNMENT);
}

static partial_softmax *part_at(const attention_plan *p, const kiln_cpu_arguments *call, int64_t index) {
    return (partial_softmax *)((char *)call->buffers[p->step->input_count + 1] + (size_t)index * part_bytes(p));
}

static void attend_part(const attention_plan *p, const kiln_cpu_arguments *call, int64_t index) {
    const void *const *blocks = (const void *const *)call->buffers;
    const int64_t head = index / p->parts;
    float *scores = call->workspace, *staging = scores + p->staging_at;
    copy_matrix(p, kiln_grid_rows(staging, p->depth), matrix_of(p, blocks, QUERIES, head), p->queries, p->depth);
    kiln_multiply_by(p->isa, staging, &p->scale, 0, staging, p->queries * p->depth);
    kiln_span range = {0, p->keys};
    if (p->masked) {
        copy_matrix(p, kiln_grid_rows(scores, p->keys), matrix_of(p, blocks, MASK, head), p->queries, p->keys);
        range = keys_in_sight((kiln_grid){scores, 1, p->keys}, p->keys, p->queries);
        if (p->mask_at) memcpy(scores + p->mask_at, scores, (size_t)(p->queries * p->keys) * sizeof *scores);
    } else {
        memset(scores, 0, (size_t)(p->queries * p->keys) * sizeof *scores);
    }
    const kiln_span own =
        kiln_partition_span((kiln_partition){range.end - range.first, p->parts}, (size_t)(index % p->parts));
    range = (kiln_span){range.first + own.first, range.first + own.end};
    const int64_t count = range.end - range.first;
    score_keys(p, matrix_of(p, blocks, KEYS, head), range, staging, scores);

    partial_softmax *partials = p->parts > 1 ? part_at(p, call, index) : NULL;
    float *weights = scores + range.first, lowest;
    for (int64_t q = 0; partials && q < p->queries; q++) {
        partials[q].highest = -INFINITY;
        if (count) p->isa->find_range(weights + q * p->keys, count, &lowest, &partials[q].highest);
    }
    if (!count) return;
    p->isa->normalize(KILN_SOFTMAX, 0, weights, p->keys, p->queries, count,
                      &(kiln_tile_epilogue){.out = weights, .row_stride = p->keys});
    for (int64_t q = 0; partials && q < p->queries; q++) { /* the highest score's weight is 1 / sum */
        p->isa->find_range(weights + q * p->keys, count, &lowest, &partials[q].sum);
        partials[q].sum = 1 / partials[q].sum;
    }
    float *sums = partials ? (float *)(partials + p->queries) : staging;
    sum_values(p, matrix_of(p, blocks, VALUES, head), range, scores, sums);
    if (!partials)
        copy_matrix(p, matrix_of(p, blocks, OUTPUT, head), kiln_grid_rows(sums, p->width), p->queries, p->width);
}

static void run_few(const kiln_cpu_arguments *call, size_t task) {
    const attention_plan *p = call->parameters;
    const kiln_span parts = kiln_partition_span(p->split, task);
    for (int64_t index = parts.first; index < parts.end; index++) attend_part(p, call, index);
}

/* Weighs the parts' results by their shares of the whole softmax. */
static void merge_query(const attention_plan *p, const kiln_cpu_arguments *call, int64_t head, int64_t q, float *row) {
    float highest = -INFINITY, total = 0;
    for (int64_t i = head * p->parts; i < (head + 1) * p->parts; i++)
        highest = fmaxf(highest, part_at(p, call, i)[q].highest);
    memset(row, 0, (size_t)p->width * sizeof *row);
    for (int64_t i = head * p->parts; i < (head + 1) * p->parts; i++) {
        const partial_softmax *partials = part_at(p, call, i);
        if (partials[q].highest == -INFINITY) continue;
        const float share = expf(partials[q].highest - highest) * partials[q].sum;
        const float *result = (const float *)(partials + p->queries) + q * p->width;
        for (int64_t e = 0; e < p->width; e++) row[e] += share * result[e];
        total += share;
    }
    const bool zeroed = p->step->attention.zero_nan_rows && !(total > 0);
    for (int64_t e = 0; e < p->width; e++) row[e] = zeroed ? 0 : row[e] / total;
}

static void run_merge(const kiln_cpu_arguments *call, size_t task) {
    (void)task;
    const attention_plan *p = call->parameters;
    float *rows = call->workspace;
    for (int64_t head = 0; head < p->batch[0] * p->batch[1]; head++) {
        for (int64_t q = 0; q < p->queries; q++) merge_query(p, call, head, q, rows + q * p->width);
        copy_matrix(p, matrix_of(p, (const void *const *)call->buffers, OUTPUT, head), kiln_grid_rows(rows, p->width),
                    p->queries, p->width);
    }
}

/* Decoders have few heads of keys. Where those cannot be dealt out evenly to the threads, the keys are split too. */
static int64_t count_parts(const attention_plan *p, int64_t threads) {
    enum { LEAST_KEYS = 64, EVEN_ENOUGH = 4 /* heads for each thread */ };
    const int64_t heads = p->batch[0] * p->batch[1];
    int64_t parts = 1;
    while (heads < EVEN_ENOUGH * threads && heads * parts % threads && p->keys >= (parts + 1) * LEAST_KEYS) parts++;
    return parts;
}

static bool has_few_queries(const attention_plan *p) {
    for (int i = KEYS; i <= VALUES; i++)
        if (p->views[i].stride[2] != 1 && p->views[i].stride[3] != 1) return false;
    return p->queries <= 2 || (p->queries <= 8 && p->depth >= 8 * p->queries);
}

/* Rounding pays only if each key and value is used often enough, and each score stands for enough multiplications. */
static void propose_half(const kiln_family *self, const kiln_step *step, const kiln_capabilities *device,
                         kiln_candidates *out) {
    enum { LEAST_QUERIES = 16, LEAST_DEPTH = 16 };
    const int64_t *q = step->inputs[QUERIES].shape;
    if (!kiln_half_isa_for(step->multiplication, device->architecture, false) || !kiln_has_f32_operands(step) ||
        q[2] < LEAST_QUERIES || q[3] < LEAST_DEPTH)
        return;
    const double share = 0.6 + 8.0 / (double)q[2] + 6.0 / (double)q[3]; /* of the time in f32 */
    kiln_candidates_offer(
        out, (kiln_candidate){self, .seconds = (float)(share * kiln_vector_seconds(step) / device->compute_units)});
}

static kiln_status prepare_attention(const kiln_candidate *candidate, const kiln_step *step,
                                     const kiln_capabilities *device, kiln_arena *arena, kiln_recipe *recipe,
                                     kiln_error *err) {
    const int64_t *q = step->inputs[QUERIES].shape;
    const bool grouped = q[2] == 1 && !step->inputs[KEYS].stride[1] && !step->inputs[VALUES].stride[1];
    const bool half = candidate->family->half_arithmetic;
    attention_plan p = shape_of(step, half ? kiln_isa_of(device) : kiln_isa_for(device, q[grouped ? 1 : 2]), grouped);
    if (half) p.half = kiln_half_isa_for(step->multiplication, device->architecture, false);
    p.scale = (float)step->attention.scale;
    if (!has_few_queries(&p)) return prepare_panels(p, grouped, device, arena, recipe, err);
    p.isa = kiln_isa_for(device, p.depth);
    const int64_t score_floats = kiln_round_up(p.queries * p.keys, KILN_MAX_LANES);
    p.mask_at = step->attention.mask_selects ? score_floats : 0;
    p.staging_at = p.mask_at + score_floats;
    p.parts = count_parts(&p, kiln_max(device->compute_units, 1));
    p.split = kiln_partition_items(p.batch[0] * p.batch[1] * p.parts, kiln_vector_seconds(step), device);
    const size_t bytes = (size_t)(p.staging_at + p.queries * kiln_max(p.depth, p.width)) * sizeof(float);
    KILN_TRY(kiln_add_launch(step, run_few, p.split.tasks, &p, sizeof p, bytes, arena, recipe, err));
    if (p.parts == 1) return KILN_OK;
    KILN_TRY(kiln_add_launch(step, run_merge, 1, &p, sizeof p, bytes, arena, recipe, err));
    for (kiln_recipe_launch *launch = recipe->launches; launch < recipe->launches + 2; launch++)
        launch->bindings[launch->binding_count++] = (kiln_binding){.kind = KILN_BIND_SCRATCH};
    recipe->scratch_bytes = (size_t)p.split.items * part_bytes(&p);
    return KILN_OK;
}

const kiln_family kiln_cpu_attention_fused = {"attention_fused", KILN_ATTENTION, .propose = kiln_propose_vector,
                                              .prepare = prepare_attention};
const kiln_family kiln_cpu_attention_half = {"attention_half", KILN_ATTENTION, .half_arithmetic = true,
                                             .propose = propose_half, .prepare = prepare_attention};
