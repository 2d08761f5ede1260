/* The plain kernels: any type and any strides, a row of the result at a time. Floats are summed as doubles. */
#include "kernels/cpu/families.h"

#include <math.h>
#include <string.h>

/* A value in any compute type. The plain kernels hold f32 as f64. */
typedef union number {
    double f64;
    int32_t i32;
    int64_t i64;
} number;

typedef struct plain_plan plain_plan;

/* Writes one row of the result, which for a reduction is one element. */
typedef void row_function(const plain_plan *p, void *const *blocks, int64_t row, void *out, double *spare);

struct plain_plan {
    const kiln_step *step;
    kiln_type type; /* of the first input */
    row_function *compute;
    kiln_expression expression;
    kiln_partition split;
};

static bool is_real(kiln_type type) { return type == KILN_F32 || type == KILN_F64; }

static double load_real(const void *data, kiln_type type, int64_t index) {
    return type == KILN_F32 ? ((const float *)data)[index] : ((const double *)data)[index];
}

static number load(const void *data, kiln_type type, int64_t index) {
    if (is_real(type)) return (number){.f64 = load_real(data, type, index)};
    if (type == KILN_I32 || type == KILN_U32) return (number){.i32 = ((const int32_t *)data)[index]};
    return (number){.i64 = ((const int64_t *)data)[index]};
}

static void store(void *data, kiln_type type, int64_t index, number value) {
    switch (type) {
    case KILN_F32: ((float *)data)[index] = (float)value.f64; break;
    case KILN_F64: ((double *)data)[index] = value.f64; break;
    case KILN_I32:
    case KILN_U32: ((int32_t *)data)[index] = value.i32; break;
    default: ((int64_t *)data)[index] = value.i64; break;
    }
}

static void store_real(void *data, kiln_type type, int64_t index, double value) {
    store(data, type, index, (number){.f64 = value});
}

static number identity_of(kiln_reduction reduction, kiln_type type) {
    const bool highest = reduction == KILN_MINIMUM, extreme = highest || reduction == KILN_MAXIMUM;
    const int neutral = reduction == KILN_PRODUCT;
    switch (type) {
    case KILN_I32: return (number){.i32 = !extreme ? neutral : highest ? INT32_MAX : INT32_MIN};
    case KILN_I64: return (number){.i64 = !extreme ? neutral : highest ? INT64_MAX : INT64_MIN};
    case KILN_U32: return (number){.i32 = highest ? -1 : neutral};
    case KILN_U64: return (number){.i64 = highest ? -1 : neutral};
    default: return (number){.f64 = !extreme ? neutral : highest ? HUGE_VAL : -HUGE_VAL};
    }
}

static kiln_loop *combiner_of(kiln_reduction reduction, kiln_type type) {
    return kiln_loop_find(kiln_reduction_op(reduction), is_real(type) ? KILN_F64 : type);
}

/* Elements of a block, one stride apart. */
typedef struct line {
    const void *block;
    int64_t start, stride;
} line;

#define ADD_PRODUCTS(sum, wide, element)                                                                               \
    for (int64_t i = 0; i < count; i++)                                                                                \
    (sum) +=                                                                                                           \
        (wide)((const element *)a.block)[a.start + i * a.stride] * ((const element *)b.block)[b.start + i * b.stride]

static number add_products(number total, kiln_type type, line a, line b, int64_t count) {
    if (is_real(type)) {
        double sum = total.f64;
        if (type == KILN_F32)
            ADD_PRODUCTS(sum, double, float);
        else
            ADD_PRODUCTS(sum, double, double);
        return (number){.f64 = sum};
    }
    if (type == KILN_I32 || type == KILN_U32) {
        uint32_t sum = (uint32_t)total.i32;
        ADD_PRODUCTS(sum, uint32_t, uint32_t);
        return (number){.i32 = (int32_t)sum};
    }
    uint64_t sum = (uint64_t)total.i64;
    ADD_PRODUCTS(sum, uint64_t, uint64_t);
    return (number){.i64 = (int64_t)sum};
}

/* The `row`-th line along an input's last axis. */
static line line_of(const plain_plan *p, void *const *blocks, int input, int64_t row) {
    const kiln_view *x = &p->step->inputs[input];
    return (line){blocks[input], x->offset + kiln_axes_offset(x, 0, x->rank - 1, row), x->stride[x->rank - 1]};
}

static int32_t best_position(line x, kiln_type type, int64_t count, bool largest) {
    kiln_loop *less = kiln_loop_find(KILN_OP_LESS, is_real(type) ? KILN_F64 : type);
    int64_t best = 0;
    for (int64_t i = 0; i < count; i++) {
        const number peak = load(x.block, type, x.start + best * x.stride);
        const number next = load(x.block, type, x.start + i * x.stride);
        if (is_real(type) && isnan(next.f64)) return (int32_t)i;
        int32_t better;
        less(&better, largest ? &peak : &next, largest ? &next : &peak, &next, 1);
        if (better) best = i;
    }
    return (int32_t)best;
}

static void reduce_row(const plain_plan *p, void *const *blocks, int64_t row, void *out, double *spare) {
    (void)spare;
    const kiln_view *x = &p->step->inputs[0];
    const kiln_reduction reduction = p->step->reduction;
    const int64_t length = x->shape[x->rank - 1], lines = kiln_axes_count(x, p->step->output.rank, x->rank - 1);
    if (reduction == KILN_ARG_MAXIMUM || reduction == KILN_ARG_MINIMUM) {
        *(int32_t *)out = best_position(line_of(p, blocks, 0, row), p->type, length, reduction == KILN_ARG_MAXIMUM);
        return;
    }
    kiln_loop *combine = combiner_of(reduction, p->type);
    number total = identity_of(reduction, p->type);
    for (int64_t l = 0; l < lines; l++) {
        const line in = line_of(p, blocks, 0, row * lines + l);
        for (int64_t i = 0; i < length; i++) {
            const number next = load(in.block, p->type, in.start + i * in.stride);
            combine(&total, &total, &next, &next, 1);
        }
    }
    if (reduction == KILN_MEAN) total.f64 /= (double)(lines * length);
    store(out, p->type, 0, total);
}

static void softmax(const plain_plan *p, double *x, int64_t count, bool logarithm) {
    double peak = -HUGE_VAL, sum = 0;
    for (int64_t i = 0; i < count; i++) peak = x[i] > peak ? x[i] : peak;
    for (int64_t i = 0; i < count; i++) x[i] -= peak;
    if (!logarithm) p->expression.isa->find_loop(KILN_OP_EXP, KILN_F64)(x, x, x, x, count);
    for (int64_t i = 0; i < count; i++) sum += logarithm ? exp(x[i]) : x[i];
    const double log_sum = log(sum), scale = 1 / sum;
    for (int64_t i = 0; i < count; i++) x[i] = logarithm ? x[i] - log_sum : x[i] * scale;
}

static void standardize(double *x, int64_t count, bool centre, double epsilon) {
    double mean = 0, squares = 0;
    for (int64_t i = 0; centre && i < count; i++) mean += x[i];
    mean /= (double)count;
    for (int64_t i = 0; i < count; i++) squares += (x[i] - mean) * (x[i] - mean);
    const double deviation = sqrt(squares / (double)count + epsilon);
    for (int64_t i = 0; i < count; i++) x[i] = (x[i] - mean) / deviation;
}

static void normalize_row(const plain_plan *p, void *const *blocks, int64_t row, void *out, double *spare) {
    const line in = line_of(p, blocks, 0, row);
    const kiln_normalization kind = p->step->normalize.kind;
    const int64_t count = p->expression.columns;
    for (int64_t i = 0; i < count; i++) spare[i] = load_real(in.block, p->type, in.start + i * in.stride);
    if (kind == KILN_SOFTMAX || kind == KILN_LOG_SOFTMAX)
        softmax(p, spare, count, kind == KILN_LOG_SOFTMAX);
    else
        standardize(spare, count, kind == KILN_STANDARDIZE, p->step->normalize.epsilon);
    for (int64_t i = 0; i < count; i++) store_real(out, p->type, i, spare[i]);
}

static void resample_row(const plain_plan *p, void *const *blocks, int64_t row, void *out, double *spare) {
    (void)spare;
    const kiln_view *x = &p->step->inputs[0], *y = &p->step->output;
    const kiln_view *positions = &p->step->inputs[1], *weights = &p->step->inputs[2];
    const int axis = p->step->resample.axis, last = y->rank - 1;
    const int64_t taps = kiln_view_count(positions) / y->shape[axis];
    int64_t start = x->offset, output = 0;
    for (int i = last - 1; i >= 0; row /= y->shape[i--]) {
        if (i == axis)
            output = row % y->shape[i];
        else
            start += row % y->shape[i] * x->stride[i];
    }
    for (int64_t c = 0; c < y->shape[last]; c++) {
        const int64_t from = axis == last ? start : start + c * x->stride[last];
        const int64_t first_tap = (axis == last ? c : output) * taps;
        double sum = 0;
        for (int64_t t = first_tap; t < first_tap + taps; t++) {
            const int64_t position = ((const int32_t *)blocks[1])[positions->offset + t];
            sum += load_real(blocks[2], p->type, weights->offset + t) *
                   load_real(blocks[0], p->type, from + position * x->stride[axis]);
        }
        store_real(out, p->type, c, sum);
    }
}

/* The window of one output pixel, cut to the input. */
typedef struct window {
    int64_t at[3];
    kiln_span taps[3];
    int64_t start; /* of the picture */
} window;

static window window_of(const kiln_step *step, const kiln_taps *taps, int64_t pixel) {
    const kiln_view *x = &step->inputs[0];
    window w;
    for (int axis = 2; axis >= 0; axis--) {
        w.at[axis] = pixel % step->output.shape[axis + 1];
        pixel /= step->output.shape[axis + 1];
        w.taps[axis] = kiln_taps_within(taps, axis, w.at[axis], 0, x->shape[axis + 1]);
    }
    w.start = x->offset + pixel * x->stride[0];
    return w;
}

static int64_t tap_offset(const kiln_view *x, const kiln_taps *taps, const window *w, const int64_t *tap) {
    int64_t offset = w->start;
    for (int axis = 0; axis < 3; axis++)
        offset += kiln_tap_position(taps, axis, w->at[axis], tap[axis]) * x->stride[axis + 1];
    return offset;
}

#define EACH_TAP(tap, w)                                                                                               \
    for ((tap)[0] = (w).taps[0].first; (tap)[0] < (w).taps[0].end; (tap)[0]++)                                         \
        for ((tap)[1] = (w).taps[1].first; (tap)[1] < (w).taps[1].end; (tap)[1]++)                                     \
            for ((tap)[2] = (w).taps[2].first; (tap)[2] < (w).taps[2].end; (tap)[2]++)

static void window_row(const plain_plan *p, void *const *blocks, int64_t row, void *out, double *spare) {
    (void)spare;
    const kiln_step *step = p->step;
    const kiln_taps *taps = &step->window.taps;
    const window w = window_of(step, taps, row);
    kiln_loop *combine = combiner_of(step->window.reduction, p->type);
    int64_t divisor = 1, tap[3];
    for (int axis = 0; axis < 3 && step->window.reduction == KILN_MEAN; axis++) {
        const kiln_span counted =
            kiln_taps_within(taps, axis, w.at[axis], step->window.count_begin[axis], step->window.count_end[axis]);
        divisor *= counted.end - counted.first;
    }
    for (int64_t c = 0; c < p->expression.columns; c++) {
        number total = identity_of(step->window.reduction, p->type);
        EACH_TAP(tap, w) {
            const number next = load(blocks[0], p->type, tap_offset(&step->inputs[0], taps, &w, tap) + c);
            combine(&total, &total, &next, &next, 1);
        }
        store_real(out, p->type, c, total.f64 / (double)divisor);
    }
}

static void conv_row(const plain_plan *p, void *const *blocks, int64_t row, void *out, double *spare) {
    const kiln_step *step = p->step;
    const kiln_view *x = &step->inputs[0], *weights = &step->inputs[1];
    const int64_t outputs = weights->shape[0], depth = weights->shape[4], per_group = outputs / step->conv.groups;
    const window w = window_of(step, &step->conv.taps, row);
    number *sums = (number *)spare;
    int64_t tap[3];
    for (int64_t m = 0; m < outputs; m++) sums[m] = identity_of(KILN_SUM, p->type);
    EACH_TAP(tap, w) {
        line in = {blocks[0], tap_offset(x, &step->conv.taps, &w, tap), 1};
        line filter = {blocks[1], weights->offset, weights->stride[4]};
        for (int axis = 0; axis < 3; axis++) filter.start += tap[axis] * weights->stride[axis + 1];
        for (int64_t m = 0; m < outputs; in.start += depth)
            for (int64_t i = 0; i < per_group; i++, m++, filter.start += weights->stride[0])
                sums[m] = add_products(sums[m], p->type, in, filter, depth);
    }
    for (int64_t m = 0; m < outputs; m++) store(out, p->type, m, sums[m]);
}

/* A row of the first input times a line of the second: its `index`-th along `axis`, in the row's batch. */
static number row_product(const plain_plan *p, void *const *blocks, line a, int64_t batch_start, int axis,
                          int64_t index) {
    const kiln_view *b = &p->step->inputs[1];
    const line other = {blocks[1], batch_start + index * b->stride[axis], b->stride[axis == 2 ? 3 : 2]};
    return add_products(identity_of(KILN_SUM, p->type), p->type, a, other, p->step->inputs[0].shape[3]);
}

static int64_t batch_start_of(const plain_plan *p, int input, int64_t row) {
    const kiln_view *x = &p->step->inputs[input];
    return x->offset + kiln_axes_offset(x, 0, 2, row / p->step->inputs[0].shape[2]);
}

static void matmul_row(const plain_plan *p, void *const *blocks, int64_t row, void *out, double *spare) {
    (void)spare;
    const line a = line_of(p, blocks, 0, row);
    const int64_t start = batch_start_of(p, 1, row);
    for (int64_t n = 0; n < p->expression.columns; n++) store(out, p->type, n, row_product(p, blocks, a, start, 3, n));
}

static void attention_row(const plain_plan *p, void *const *blocks, int64_t row, void *out, double *scores) {
    const kiln_view *values = &p->step->inputs[2];
    const line query = line_of(p, blocks, 0, row);
    const int64_t keys = values->shape[2], keys_start = batch_start_of(p, 1, row), start = batch_start_of(p, 2, row);
    for (int64_t n = 0; n < keys; n++)
        scores[n] = p->step->attention.scale * row_product(p, blocks, query, keys_start, 2, n).f64;
    if (p->step->operand_count > 3) {
        const line mask = line_of(p, blocks, 3, row);
        for (int64_t n = 0; n < keys; n++) {
            const double bias = load_real(mask.block, p->type, mask.start + n * mask.stride);
            scores[n] = p->step->attention.mask_selects && bias <= KILN_MASKED_OUT ? bias : scores[n] + bias;
        }
    }
    softmax(p, scores, keys, false);
    if (p->step->attention.zero_nan_rows && keys && isnan(scores[0])) memset(scores, 0, (size_t)keys * sizeof *scores);
    for (int64_t e = 0; e < values->shape[3]; e++) {
        double sum = 0;
        for (int64_t n = 0; n < keys; n++)
            sum += scores[n] * load_real(blocks[2], p->type, start + n * values->stride[2] + e * values->stride[3]);
        store_real(out, p->type, e, sum);
    }
}

static void run_plain(const kiln_cpu_arguments *call, size_t task) {
    const plain_plan *p = call->parameters;
    const int64_t columns = p->expression.columns;
    void *result = (char *)call->workspace + p->expression.workspace_bytes;
    const kiln_span rows = kiln_partition_span(p->split, task);
    for (int64_t row = rows.first; row < rows.end; row++) {
        p->compute(p, call->buffers, row, result, (double *)result + columns);
        kiln_expression_run(&p->expression, call, (kiln_rectangle){row, 1, 0, columns}, result, columns);
    }
}

static int64_t result_columns(const kiln_step *step) {
    switch (step->primitive) {
    case KILN_REDUCE: return 1;
    case KILN_NORMALIZE: return step->inputs[0].shape[step->inputs[0].rank - 1];
    case KILN_CONV: return step->inputs[1].shape[0];
    case KILN_MATMUL: return step->inputs[1].shape[3];
    default: return step->output.shape[step->output.rank - 1];
    }
}

static kiln_status prepare_plain(const kiln_candidate *candidate, const kiln_step *step,
                                 const kiln_capabilities *device, kiln_arena *arena, kiln_recipe *recipe,
                                 kiln_error *err) {
    (void)candidate;
    static row_function *const functions[KILN_PRIMITIVE_COUNT] = {
        [KILN_REDUCE] = reduce_row,       [KILN_NORMALIZE] = normalize_row, [KILN_WINDOW] = window_row,
        [KILN_RESAMPLE] = resample_row,   [KILN_CONV] = conv_row,           [KILN_MATMUL] = matmul_row,
        [KILN_ATTENTION] = attention_row,
    };
    plain_plan p = {step, step->inputs[0].type, functions[step->primitive]};
    const int64_t columns = result_columns(step);
    KILN_TRY(kiln_expression_prepare(step, columns, kiln_isa_of(device), arena, &p.expression, err));
    p.split = kiln_partition_items(p.expression.rows, kiln_plain_seconds(step), device);
    const int64_t spare = step->primitive == KILN_ATTENTION ? step->inputs[1].shape[2] : columns;
    const size_t workspace = p.expression.workspace_bytes + (size_t)(columns + spare) * sizeof(number);
    return kiln_add_launch(step, run_plain, p.split.tasks, &p, sizeof p, workspace, arena, recipe, err);
}

#define PLAIN_FAMILY(name, primitive)                                                                                  \
    { name "_plain", primitive, .plain = true, .propose = kiln_propose_plain, .prepare = prepare_plain }
const kiln_family kiln_cpu_reduce_plain = PLAIN_FAMILY("reduce", KILN_REDUCE);
const kiln_family kiln_cpu_normalize_plain = PLAIN_FAMILY("normalize", KILN_NORMALIZE);
const kiln_family kiln_cpu_window_plain = PLAIN_FAMILY("window", KILN_WINDOW);
const kiln_family kiln_cpu_resample_plain = PLAIN_FAMILY("resample", KILN_RESAMPLE);
const kiln_family kiln_cpu_conv_plain = PLAIN_FAMILY("conv", KILN_CONV);
const kiln_family kiln_cpu_matmul_plain = PLAIN_FAMILY("matmul", KILN_MATMUL);
const kiln_family kiln_cpu_attention_plain = PLAIN_FAMILY("attention", KILN_ATTENTION);
