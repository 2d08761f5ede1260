/* The reference for each primitive. */
#include "kernels/reference.h"

#include "support/testing.h"

#include <math.h>
#include <stdlib.h>

typedef struct job {
    const kiln_step *step;
    void *const *blocks;
    const kiln_view *in;
    kiln_type type; /* that the primitive computes in */
    double unit;    /* the error allowed in a sum, as a share of its terms' magnitudes */
    test_number *results;
    int64_t count;
} job;

/* An input's `index`-th element, in row-major order. */
static test_number element(const job *j, int input, int64_t index) {
    return test_load(j->blocks[input], j->in[input].type, kiln_view_locate(&j->in[input], index));
}

/* A whole input, in row-major order. */
static test_number *unpack(const job *j, int input) {
    const int64_t count = kiln_view_count(&j->in[input]);
    test_number *numbers = calloc((size_t)count + 1, sizeof *numbers);
    assert_non_null(numbers);
    for (int64_t i = 0; i < count; i++) numbers[i] = element(j, input, i);
    return numbers;
}

static bool is_less(kiln_type type, test_number a, test_number b) {
    if (kiln_type_is_float(type)) return a.real < b.real;
    return kiln_type_is_signed(type) ? a.integer < b.integer : (uint64_t)a.integer < (uint64_t)b.integer;
}

static test_number identity(kiln_type type, kiln_reduction reduction) {
    const int64_t highest = (int64_t)(UINT64_MAX >> (64 - 8 * kiln_type_size(type) + kiln_type_is_signed(type)));
    switch (reduction) {
    case KILN_PRODUCT: return (test_number){.real = 1, .integer = 1};
    case KILN_MAXIMUM: return (test_number){.real = -INFINITY, .integer = kiln_type_is_signed(type) ? -highest - 1 : 0};
    case KILN_MINIMUM: return (test_number){.real = INFINITY, .integer = highest};
    default: return (test_number){0};
    }
}

static test_number combine(const job *j, kiln_reduction reduction, test_number a, test_number b) {
    const uint64_t x = (uint64_t)a.integer, y = (uint64_t)b.integer;
    switch (reduction) {
    case KILN_SUM:
    case KILN_MEAN: return (test_number){a.real + b.real, a.error + j->unit / 10 * fabs(b.real), (int64_t)(x + y)};
    case KILN_PRODUCT: return (test_number){a.real * b.real, j->unit * fabs(a.real * b.real), (int64_t)(x * y)};
    case KILN_MAXIMUM: return isnan(b.real) || is_less(j->type, a, b) ? b : a;
    case KILN_MINIMUM: return isnan(b.real) || is_less(j->type, b, a) ? b : a;
    default: return b;
    }
}

static test_number mean_of(test_number sum, int64_t count) {
    return (test_number){sum.real / (double)count, sum.error / (double)count};
}

static void reduce(const job *j) {
    const kiln_reduction reduction = j->step->reduction;
    const int64_t n = kiln_view_count(j->in) / j->count;
    for (int64_t i = 0; i < j->count; i++) {
        test_number total = identity(j->type, reduction);
        int64_t best = 0;
        for (int64_t k = 0; k < n; k++) {
            const test_number x = element(j, 0, i * n + k), leader = element(j, 0, i * n + best);
            total = combine(j, reduction, total, x);
            if (isnan(leader.real)) continue; /* the first NaN wins */
            if (isnan(x.real) ||
                (reduction == KILN_ARG_MAXIMUM ? is_less(j->type, leader, x) : is_less(j->type, x, leader)))
                best = k;
        }
        if (reduction == KILN_MEAN) total = mean_of(total, n);
        j->results[i] = reduction >= KILN_ARG_MAXIMUM ? (test_number){.integer = best} : total;
    }
}

static void softmax(test_number *row, int64_t n, bool logarithm, double unit) {
    double largest = -INFINITY, sum = 0;
    for (int64_t k = 0; k < n; k++) largest = fmax(largest, row[k].real);
    for (int64_t k = 0; k < n; k++) sum += exp(row[k].real - largest);
    for (int64_t k = 0; k < n; k++) {
        const double value = logarithm ? row[k].real - largest - log(sum) : exp(row[k].real - largest) / sum;
        row[k] = (test_number){value, logarithm ? unit * (1 + fabs(value)) : unit * (5 * value + 1e-3)};
    }
}

static void standardize(test_number *row, int64_t n, bool centre, double epsilon, double unit) {
    double mean = 0, squares = 0;
    for (int64_t k = 0; k < n && centre; k++) mean += row[k].real / (double)n;
    for (int64_t k = 0; k < n; k++) squares += pow(row[k].real - mean, 2) / (double)n;
    const double deviation = sqrt(squares + epsilon);
    for (int64_t k = 0; k < n; k++) {
        const double value = (row[k].real - mean) / deviation;
        row[k] = (test_number){value, unit * (1 + fabs(value) + fabs(mean) / deviation / 10)};
    }
}

static void normalize(const job *j) {
    const kiln_normalization kind = j->step->normalize.kind;
    const int64_t n = j->in->shape[j->in->rank - 1];
    for (int64_t i = 0; i < j->count; i++) j->results[i] = element(j, 0, i);
    for (int64_t i = 0; i < j->count; i += n) {
        if (kind == KILN_SOFTMAX || kind == KILN_LOG_SOFTMAX)
            softmax(&j->results[i], n, kind == KILN_LOG_SOFTMAX, j->unit);
        else
            standardize(&j->results[i], n, kind == KILN_STANDARDIZE, j->step->normalize.epsilon, j->unit);
    }
}

static void scan(const job *j) {
    const kiln_reduction reduction = j->step->reduction;
    const int64_t n = j->in->shape[j->in->rank - 1];
    for (int64_t i = 0; i < j->count; i++)
        j->results[i] =
            combine(j, reduction, i % n ? j->results[i - 1] : identity(j->type, reduction), element(j, 0, i));
}

static bool comes_before(const job *j, test_number a, test_number b) {
    const test_number low = j->step->sort.descending ? b : a, high = j->step->sort.descending ? a : b;
    return is_less(j->type, low, high) || (isnan(high.real) && !isnan(low.real));
}

static void sort(const job *j) {
    const int64_t n = j->in->shape[j->in->rank - 1], kept = j->step->output.shape[j->in->rank - 1];
    test_number *all = unpack(j, 0);
    for (int64_t row = 0; row < j->count / kept; row++) {
        const test_number *x = all + row * n;
        for (int64_t i = 0; i < n; i++) {
            int64_t place = 0;
            for (int64_t k = 0; k < n && place < kept; k++)
                place += k < i ? !comes_before(j, x[i], x[k]) : comes_before(j, x[k], x[i]);
            if (place < kept) j->results[row * kept + place].integer = i;
        }
    }
    free(all);
}

/* Where a tap reads along D, H and W, for the `pixel`-th of the output's N x D x H x W. */
static void tap_position(const job *j, const kiln_taps *taps, int64_t pixel, int64_t tap, int64_t *position) {
    for (int axis = 2; axis >= 0; axis--) {
        const int64_t size = j->step->output.shape[1 + axis];
        position[axis] =
            pixel % size * taps->stride[axis] + tap % taps->size[axis] * taps->dilation[axis] - taps->pad[axis];
        pixel /= size;
        tap /= taps->size[axis];
    }
}

/* The number of the input's pixel that a tap reads, or -1. */
static int64_t tap_pixel(const job *j, const kiln_taps *taps, int64_t pixel, int64_t tap) {
    const int64_t *out = j->step->output.shape;
    int64_t position[3], found = pixel / (out[1] * out[2] * out[3]);
    tap_position(j, taps, pixel, tap, position);
    for (int axis = 0; axis < 3; axis++) {
        if (position[axis] < 0 || position[axis] >= j->in->shape[1 + axis]) return -1;
        found = found * j->in->shape[1 + axis] + position[axis];
    }
    return found;
}

static void window(const job *j) {
    const kiln_taps *taps = &j->step->window.taps;
    const kiln_reduction reduction = j->step->window.reduction;
    const int64_t channels = j->in->shape[4];
    for (int64_t i = 0; i < j->count; i++) {
        test_number total = identity(j->type, reduction);
        int64_t counted = 0;
        for (int64_t tap = 0; tap < taps->size[0] * taps->size[1] * taps->size[2]; tap++) {
            const int64_t pixel = tap_pixel(j, taps, i / channels, tap);
            if (pixel >= 0) total = combine(j, reduction, total, element(j, 0, pixel * channels + i % channels));
            int64_t position[3];
            tap_position(j, taps, i / channels, tap, position);
            bool counts = true;
            for (int axis = 0; axis < 3; axis++)
                counts &= position[axis] >= j->step->window.count_begin[axis] &&
                          position[axis] < j->step->window.count_end[axis];
            counted += counts;
        }
        j->results[i] = reduction == KILN_MEAN ? mean_of(total, counted) : total;
    }
}

static void add_product(const job *j, test_number *sum, test_number a, test_number b) {
    sum->real += a.real * b.real;
    sum->error += j->unit * fabs(a.real * b.real);
    sum->integer = (int64_t)((uint64_t)sum->integer + (uint64_t)a.integer * (uint64_t)b.integer);
}

static void resample(const job *j) {
    const int axis = j->step->resample.axis;
    const int64_t outputs = j->in[1].shape[0], taps = j->in[1].shape[1];
    int64_t inner = 1;
    for (int a = axis + 1; a < j->in->rank; a++) inner *= j->in->shape[a];
    for (int64_t i = 0; i < j->count; i++) {
        const int64_t o = i / inner % outputs, outer = i / inner / outputs;
        for (int64_t t = 0; t < taps; t++) {
            const int64_t from = outer * j->in->shape[axis] + element(j, 1, o * taps + t).integer;
            add_product(j, &j->results[i], element(j, 2, o * taps + t), element(j, 0, from * inner + i % inner));
        }
    }
}

static void convolve(const job *j) {
    const kiln_taps *taps = &j->step->conv.taps;
    const int64_t filters = j->in[1].shape[0], depth = j->in[1].shape[4], per_group = filters / j->step->conv.groups;
    const int64_t tap_count = taps->size[0] * taps->size[1] * taps->size[2];
    test_number *input = unpack(j, 0), *weights = unpack(j, 1);
    double error = 0;
    for (int64_t i = 0; i < j->count; i++) {
        for (int64_t tap = 0, m = i % filters; tap < tap_count; tap++) {
            const int64_t pixel = tap_pixel(j, taps, i / filters, tap);
            for (int64_t c = 0; c < depth && pixel >= 0; c++)
                add_product(j, &j->results[i], input[pixel * j->in->shape[4] + m / per_group * depth + c],
                            weights[(m * tap_count + tap) * depth + c]);
        }
        error = fmax(error, j->results[i].error);
    }
    /* Winograd's error at one pixel comes from its whole tile. */
    for (int64_t i = 0; i < j->count; i++) j->results[i].error = error;
    free(input);
    free(weights);
}

static void multiply(const job *j) {
    const int64_t rows = j->in[0].shape[2], depth = j->in[0].shape[3], columns = j->in[1].shape[3];
    test_number *a = unpack(j, 0), *b = unpack(j, 1);
    for (int64_t i = 0; i < j->count; i++)
        for (int64_t k = 0, batch = i / columns / rows; k < depth; k++)
            add_product(j, &j->results[i], a[i / columns * depth + k], b[(batch * depth + k) * columns + i % columns]);
    free(a);
    free(b);
}

static void multiply_packed(const job *j) {
    const int64_t depth = j->in[0].shape[1], columns = j->in[1].shape[0], blocks = j->in[2].shape[1];
    const bool has_halves = j->in[1].shape[1] < depth;
    for (int64_t i = 0; i < j->count; i++) {
        for (int64_t k = 0; k < depth; k++) {
            const int64_t at = i % columns * depth + k, block = at / (depth / blocks);
            const int64_t byte = element(j, 1, has_halves ? at / 2 : at).integer;
            double weight = (double)(has_halves ? (k % 2 ? byte / 16 : byte % 16) : byte);
            if (j->step->input_count == 3)
                weight -= has_halves ? 8 : 128;
            else
                weight -= j->in[3].type == KILN_U8 ? (double)element(j, 3, block).integer : element(j, 3, block).real;
            add_product(j, &j->results[i], element(j, 0, i / columns * depth + k),
                        (test_number){.real = weight * element(j, 2, block).real});
        }
    }
}

static void attend(const job *j) {
    const int64_t queries = j->in[0].shape[2], depth = j->in[0].shape[3];
    const int64_t keys = j->in[1].shape[2], width = j->in[2].shape[3];
    test_number *q = unpack(j, 0), *k = unpack(j, 1), *v = unpack(j, 2), *scores = calloc((size_t)keys, sizeof *scores);
    assert_non_null(scores);
    for (int64_t row = 0; row < j->count / width; row++) {
        const int64_t first_key = row / queries * keys;
        for (int64_t n = 0; n < keys; n++) {
            scores[n] = (test_number){0};
            for (int64_t d = 0; d < depth; d++)
                add_product(j, &scores[n], q[row * depth + d], k[(first_key + n) * depth + d]);
            scores[n].real *= j->step->attention.scale;
            const double bias = j->step->operand_count == 4 ? element(j, 3, row * keys + n).real : 0;
            if (j->step->attention.mask_selects && bias <= KILN_MASKED_OUT) scores[n] = (test_number){0};
            scores[n].real += bias;
        }
        softmax(scores, keys, false, j->unit);
        for (int64_t e = 0; e < width; e++) {
            test_number *result = &j->results[row * width + e];
            for (int64_t n = 0; n < keys; n++) add_product(j, result, scores[n], v[(first_key + n) * width + e]);
            result->error = 5 * j->unit;
            if (j->step->attention.zero_nan_rows && isnan(scores->real)) *result = (test_number){0};
        }
    }
    free(q);
    free(k);
    free(v);
    free(scores);
}

/* Widens the expectation to hold `value`, as the output stores it. */
static void allow(test_expectation *expected, kiln_type type, test_number value) {
    if (isinf(value.error) && !isinf(value.real)) expected->kind = TEST_ANYTHING;
    const double error = isfinite(value.real) ? value.error : 0;
    const test_number low = test_narrow((test_number){value.real - error, 0, value.integer}, type);
    const test_number high = test_narrow((test_number){value.real + error, 0, value.integer}, type);
    if (expected->kind == TEST_UNTOUCHED) *expected = (test_expectation){TEST_BETWEEN, low, high};
    if (is_less(type, low, expected->low)) expected->low = low;
    if (is_less(type, expected->high, high)) expected->high = high;
}

/* Whether the epilogue may fall as well as rise: at a corner, or as x * f(x) does. */
static bool can_turn(const kiln_step *step) {
    uint64_t derived = 0; /* bit i: instruction i depends on the result */
    for (int i = 0; i < step->instruction_count; i++) {
        const kiln_instruction *in = &step->instructions[i];
        int count = 0;
        for (int a = 0; a < kiln_scalar_arity(in->op); a++) count += (int)(derived >> in->arguments[a] & 1);
        if (in->op == KILN_OP_PRELU || in->op == KILN_OP_ABS || (in->op == KILN_OP_MUL && count == 2)) return true;
        derived |= (uint64_t)(count || in->op == KILN_OP_RESULT) << i;
    }
    return false;
}

/* The epilogue is applied to the middle and both ends of each result's interval. One that can turn between
 * them may overshoot them by up to half of the larger change. */
static void finish(const job *j, bool on_gpu, test_expectation *expected) {
    const kiln_view *output = &j->step->output;
    for (int64_t i = 0; i < j->count; i++) {
        const test_number result = j->results[i];
        const int sides = isfinite(result.real) && result.error > 0;
        test_number values[3] = {0};
        for (int side = -sides; side <= sides; side++) {
            test_number moved = {side ? result.real + side * result.error : result.real, 0, result.integer};
            if (j->step->instruction_count) moved = test_narrow(moved, j->type);
            values[1 + side] = test_evaluate(j->step, j->blocks, on_gpu, i, moved);
        }
        const double change = fmax(fabs(values[0].real - values[1].real), fabs(values[2].real - values[1].real));
        for (int side = -sides; side <= sides; side++) {
            if (sides && can_turn(j->step)) values[1 + side].error += change / 2;
            allow(&expected[kiln_view_locate(output, i)], output->type, values[1 + side]);
        }
    }
}

/* Gather and scatter. A scatter's running values are kept in `low`. */
static bool move_indexed(const job *j, test_expectation *expected) {
    const kiln_step *step = j->step;
    const kiln_type type = step->output.type;
    bool fault = false;
    for (int64_t i = 0; i < j->count; i++) {
        const int64_t index = element(j, 1, i).integer, limit = step->indexing.limit;
        fault |= index < -limit || index >= limit;
        if (index < -limit || index >= limit) continue;
        const int64_t shift = (index < 0 ? index + limit : index) * step->indexing.stride;
        int64_t to = kiln_view_locate(&step->output, i);
        if (step->primitive == KILN_GATHER) {
            allow(&expected[to], type, test_load(j->blocks[0], j->in->type, kiln_view_locate(j->in, i) + shift));
            continue;
        }
        to += shift;
        const test_number old = expected[to].kind ? expected[to].low : test_load(j->blocks[2], type, to);
        test_number value = combine(j, step->indexing.reduction, old, element(j, 0, i));
        if (step->indexing.reduction <= KILN_PRODUCT) /* each update may be rounded as it is stored */
            value.error = old.error * 1.25 + (type == KILN_F16 ? 1e-3 : j->unit) * fabs(value.real);
        expected[to] = (test_expectation){TEST_BETWEEN, value};
    }
    for (int64_t i = 0; step->primitive == KILN_SCATTER && i < kiln_step_reach(step, 2); i++) {
        const test_expectation running = expected[i];
        expected[i].kind = TEST_UNTOUCHED;
        if (running.kind) allow(&expected[i], type, running.low);
    }
    return fault;
}

bool test_reference(const kiln_step *step, void *const *blocks, bool on_gpu, bool half_arithmetic,
                    test_expectation *expected) {
    static void (*const primitives[KILN_PRIMITIVE_COUNT])(const job *) = {
        [KILN_REDUCE] = reduce,    [KILN_NORMALIZE] = normalize, [KILN_SCAN] = scan,     [KILN_SORT] = sort,
        [KILN_WINDOW] = window,    [KILN_RESAMPLE] = resample,   [KILN_CONV] = convolve, [KILN_MATMUL] = multiply,
        [KILN_ATTENTION] = attend, [KILN_CALL] = multiply_packed};
    const kiln_type type = kiln_type_compute(kiln_step_view(step, 0)->type);
    const double unit = half_arithmetic ? 0x1p-9 : type == KILN_F64 ? 1e-13 : 2e-5;
    job j = {step, blocks, step->inputs, type, unit, NULL, kiln_view_count(&step->output)};
    if (step->primitive == KILN_GATHER || step->primitive == KILN_SCATTER) return move_indexed(&j, expected);
    j.results = calloc((size_t)j.count, sizeof *j.results);
    assert_non_null(j.results);
    if (primitives[step->primitive]) primitives[step->primitive](&j);
    finish(&j, on_gpu, expected);
    free(j.results);
    return false;
}
