/* Arrays that are made from positions, or at random. */
#include "ops/cpu_fallback.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <time.h>

static void lower_constant_of_shape(kiln_builder *b) {
    const kiln_attribute *given = kiln_attr(b, "value", KILN_ATTRIBUTE_TENSOR);
    const kiln_view value = given ? kiln_constant_tensor(b, given->tensor) : kiln_scalar(b, KILN_F32, 0);
    kiln_output(b, 0, kiln_broadcast(b, kiln_single(b, value, "value"), kiln_read_ints(b, kiln_input(b, 0))));
}

/* In unsigned arithmetic, since the distance between two int64 may not fit one. */
static double integer_steps(int64_t start, int64_t limit, int64_t delta) {
    if (delta > 0 ? limit <= start : limit >= start) return 0;
    const uint64_t distance = (uint64_t)kiln_max(start, limit) - (uint64_t)kiln_min(start, limit);
    const uint64_t count = (distance - 1) / (delta > 0 ? (uint64_t)delta : 0 - (uint64_t)delta) + 1;
    return (double)count;
}

static void lower_range(kiln_builder *b) {
    const kiln_view start = kiln_single(b, kiln_input(b, 0), "start"),
                    limit = kiln_single(b, kiln_input(b, 1), "limit");
    const kiln_view delta = kiln_single(b, kiln_input(b, 2), "delta");
    kiln_require(b, limit.type == start.type && delta.type == start.type, "start, limit and delta differ in type");
    const double step = kiln_read_double(b, delta);
    kiln_require(b, step != 0, "delta is 0");
    const double count = kiln_type_is_float(start.type)
                             ? ceil((kiln_read_double(b, limit) - kiln_read_double(b, start)) / step)
                             : integer_steps(kiln_read_int(b, start), kiln_read_int(b, limit), kiln_read_int(b, delta));
    kiln_require(b, count <= (double)KILN_MAX_ELEMENTS, "the range would have %g elements", count);
    const kiln_view steps = kiln_iota(b, kiln_type_compute(start.type), (int64_t)fmax(count, 0));
    const kiln_view y = kiln_add(b, kiln_mul(b, steps, kiln_widen(b, delta)), kiln_widen(b, start));
    kiln_output(b, 0, kiln_cast(b, y, start.type));
}

/* Compares each column's number with that of the column where diagonal `k` crosses the row. */
static kiln_view against_diagonal(kiln_builder *b, kiln_scalar_op comparison, kiln_view x, int64_t k) {
    kiln_require(b, x.rank >= 2, "the input must hold matrices, but has shape %s", KILN_SHAPE_TEXT(x));
    const int64_t bound = x.shape[x.rank - 2] + x.shape[x.rank - 1];
    const kiln_type type = kiln_index_type(2 * bound);
    const kiln_view crossing =
        kiln_plus(b, kiln_positions(b, type, x, x.rank - 2), (double)kiln_clamp(k, -bound, bound));
    return kiln_binary(b, comparison, kiln_positions(b, type, x, x.rank - 1), crossing);
}

static void lower_eye_like(kiln_builder *b) {
    const kiln_view x = kiln_input(b, 0);
    kiln_require_rank(b, x, 2, "the input");
    const kiln_view diagonal = against_diagonal(b, KILN_OP_EQUAL, x, kiln_attr_int(b, "k", 0));
    kiln_output(b, 0, kiln_cast(b, diagonal, kiln_attr_type(b, "dtype", x.type)));
}

static void lower_trilu(kiln_builder *b) {
    const kiln_view x = kiln_input(b, 0), zero = kiln_number(b, x, 0);
    const int64_t k = kiln_has_input(b, 1) ? kiln_read_int(b, kiln_input(b, 1)) : 0;
    kiln_output(b, 0,
                kiln_attr_int(b, "upper", 1) ? kiln_select(b, against_diagonal(b, KILN_OP_LESS, x, k), zero, x)
                                             : kiln_select(b, against_diagonal(b, KILN_OP_LESS_EQUAL, x, k), x, zero));
}

static void lower_one_hot(kiln_builder *b) {
    const kiln_view given = kiln_input(b, 0), values = kiln_input(b, 2);
    const int64_t depth = kiln_read_int(b, kiln_input(b, 1));
    kiln_require(b, depth > 0, "depth is %" PRId64, depth);
    kiln_require_shape(b, values, KILN_INTS(2), "values");
    const int axis = kiln_axis(b, kiln_attr_int(b, "axis", -1), given.rank + 1);
    const kiln_view classes = kiln_along(b, kiln_iota(b, KILN_I64, depth), axis, given.rank + 1);
    kiln_view indices = kiln_cast(b, kiln_unsqueeze(b, given, axis), KILN_I64);
    if (kiln_opset(b) >= 11)
        indices = kiln_select(b, kiln_below(b, indices, 0), kiln_plus(b, indices, (double)depth), indices);
    const kiln_view hot = kiln_binary(b, KILN_OP_EQUAL, indices, classes);
    kiln_output(b, 0, kiln_select(b, hot, kiln_pick(b, values, 0, 1), kiln_pick(b, values, 0, 0)));
}

/* ---- Random numbers. A node with a seed draws the same sequence in every session. ---- */

typedef struct seeded_generator {
    uint64_t *state;
} seeded_generator;

static const void *seed_generator(kiln_builder *b) {
    const double seed = kiln_attr_float(b, "seed", 0);
    seeded_generator *seeded = kiln_scratch(b, 1, sizeof *seeded);
    seeded->state = memcpy(kiln_scratch(b, 1, sizeof(uint64_t)), &seed, sizeof seed);
    return seeded;
}

static uint64_t first_state(kiln_builder *b) {
    if (kiln_has_attr(b, "seed")) {
        const seeded_generator *seeded = kiln_prepared(b, seed_generator);
        return kiln_random(seeded->state);
    }
    static atomic_uint draws;
    struct timespec now;
    timespec_get(&now, TIME_UTC);
    uint64_t state = ((uint64_t)now.tv_sec << 30) + now.tv_nsec + ((uint64_t)draws++ << 44);
    return kiln_random(&state);
}

enum { KEY_WORDS = 2 /* for a stream of bits */, STREAMS = 4, STREAM_BITS = 24 };

static kiln_view draw_key(kiln_builder *b) {
    uint64_t state = first_state(b);
    uint32_t words[STREAMS * KEY_WORDS];
    for (size_t i = 0; i < KILN_COUNT(words); i++) words[i] = (uint32_t)kiln_random(&state);
    return kiln_constant(b, KILN_U32, KILN_INTS(STREAMS, KEY_WORDS), words);
}

static void lower_key(kiln_builder *b) { kiln_output(b, 0, draw_key(b)); }

/* A counter-based generator: each number is a hash of its position and the key, so all devices draw the same ones. */
typedef struct generator {
    kiln_view key;
    int streams_used;
    kiln_type type; /* f32 or f64 */
    kiln_ints shape;
} generator;

static generator start_generator(kiln_builder *b, kiln_type result, kiln_ints shape) {
    const kiln_view key = kiln_prologue_result(b);
    return (generator){
        .key = key.block ? key : draw_key(b), .type = result == KILN_F64 ? KILN_F64 : KILN_F32, .shape = shape};
}

static kiln_view xorshift(kiln_builder *b, kiln_view x, int bits) {
    return kiln_binary(b, KILN_OP_XOR, x, kiln_binary_scalar(b, KILN_OP_SHIFT_RIGHT, x, bits));
}

/* Each word of the key enters before the rounds of Wellons's hash, lowbias32. */
static const struct {
    int shift;
    uint32_t factor;
} rounds[] = {{16, 0x7FEB352D}, {15, 0x846CA68B}};

static kiln_view hash_in_steps(kiln_builder *b, kiln_view words, int64_t count) {
    kiln_view x = kiln_iota(b, KILN_U32, count);
    for (int i = 0; i < KEY_WORDS; i++) {
        x = kiln_add(b, x, kiln_pick(b, words, 0, i));
        for (size_t r = 0; r < KILN_COUNT(rounds); r++)
            x = kiln_times(b, xorshift(b, x, rounds[r].shift), rounds[r].factor);
    }
    return kiln_cast(b, kiln_binary_scalar(b, KILN_OP_SHIFT_RIGHT, x, 32 - STREAM_BITS), KILN_F32);
}

/* The same numbers. Folding those steps one by one would take several times as long. */
static kiln_view hash_at_once(kiln_builder *b, const uint32_t *words, int64_t count) {
    kiln_view result;
    float *numbers = kiln_new_constant(b, KILN_F32, KILN_INTS(count), &result);
    for (int64_t position = 0; position < count; position++) {
        uint32_t x = (uint32_t)position;
        for (int i = 0; i < KEY_WORDS; i++) {
            x += words[i];
            for (size_t r = 0; r < KILN_COUNT(rounds); r++) x = (x ^ x >> rounds[r].shift) * rounds[r].factor;
        }
        numbers[position] = (float)(x >> (32 - STREAM_BITS));
    }
    return result;
}

/* Multiples of 2^-STREAM_BITS in [0, 1). */
static kiln_view draw_stream(kiln_builder *b, generator *g) {
    const int64_t count = kiln_elements(kiln_filled(b, KILN_U32, g->shape, 0));
    if (count > UINT32_MAX) kiln_unsupported(b, "it draws over 2^32 numbers");
    const kiln_view words = kiln_pick(b, g->key, 0, g->streams_used++);
    const kiln_view bits =
        kiln_is_constant(b, words) ? hash_at_once(b, kiln_read(b, words), count) : hash_in_steps(b, words, count);
    return kiln_reshape(b, kiln_times(b, kiln_cast(b, bits, g->type), ldexp(1, -STREAM_BITS)), g->shape);
}

static kiln_view draw_uniform(kiln_builder *b, generator *g) {
    const kiln_view high = draw_stream(b, g);
    return g->type == KILN_F32 ? high : kiln_add(b, high, kiln_times(b, draw_stream(b, g), ldexp(1, -STREAM_BITS)));
}

/* Box and Muller's transform. */
static kiln_view draw_normal(kiln_builder *b, generator *g) {
    const kiln_view u = draw_uniform(b, g), angle = kiln_times(b, draw_uniform(b, g), 2 * M_PI);
    const kiln_view square = kiln_times(b, kiln_unary(b, KILN_OP_LOG, kiln_sub(b, kiln_number(b, u, 1), u)), -2);
    return kiln_mul(b, kiln_unary(b, KILN_OP_SQRT, square), kiln_unary(b, KILN_OP_COS, angle));
}

enum { UNIFORM, NORMAL, BERNOULLI };

static kiln_view draw(kiln_builder *b, generator g) {
    if (kiln_variant(b) == NORMAL) {
        const kiln_view spread = kiln_times(b, draw_normal(b, &g), kiln_attr_float(b, "scale", 1));
        return kiln_plus(b, spread, kiln_attr_float(b, "mean", 0));
    }
    const kiln_view u = draw_uniform(b, &g);
    if (kiln_variant(b) == BERNOULLI) return kiln_binary(b, KILN_OP_LESS, u, kiln_cast(b, kiln_input(b, 0), g.type));
    const double low = kiln_attr_float(b, "low", 0);
    return kiln_plus(b, kiln_times(b, u, kiln_attr_float(b, "high", 1) - low), low);
}

static void lower_random(kiln_builder *b) {
    const kiln_view like = kiln_current_node(b)->row->max_inputs ? kiln_input(b, 0) : (kiln_view){0};
    if (!like.block) kiln_required_attr(b, "shape", KILN_ATTRIBUTE_INTS);
    const kiln_type type = kiln_attr_type(b, "dtype", like.block ? like.type : KILN_F32);
    const kiln_ints shape = like.block ? KILN_SHAPE_OF(like) : kiln_attr_ints(b, "shape");
    kiln_output(b, 0, kiln_cast(b, draw(b, start_generator(b, type, shape)), type));
}

/* A sample's class is the number of cumulative probabilities that do not exceed it. */
static void lower_multinomial(kiln_builder *b) {
    const kiln_view x = kiln_widen(b, kiln_float_input(b, 0));
    kiln_require(b, x.rank == 2 && x.shape[1] > 0, "the input must be batch x classes, not %s", KILN_SHAPE_TEXT(x));
    generator g = start_generator(b, x.type, KILN_INTS(x.shape[0], kiln_attr_int(b, "sample_size", 1), 1));
    const kiln_view cumulative =
        kiln_unsqueeze(b, kiln_scan(b, KILN_SUM, kiln_normalize(b, KILN_SOFTMAX, x, 1, 2, 0), 1), 1);
    /* Rounding leaves the total a little off 1, which must not give a chance to classes that have none. */
    const kiln_view u = kiln_mul(b, draw_uniform(b, &g), kiln_slice(b, cumulative, 2, x.shape[1] - 1, 1));
    const kiln_view bounds = kiln_slice(b, cumulative, 2, 0, x.shape[1] - 1);
    const kiln_view passed = kiln_cast(b, kiln_binary(b, KILN_OP_LESS_EQUAL, bounds, u), KILN_I32);
    const kiln_view classes = kiln_pick(b, kiln_reduce(b, KILN_SUM, passed, 1U << 2), 2, 0);
    kiln_output(b, 0, kiln_cast(b, classes, kiln_attr_type(b, "dtype", KILN_I32)));
}

#define DRAWN .place = KILN_ON_HOST_ALWAYS, .lower_prologue = lower_key

static const kiln_op rows[] = {
    {"Bernoulli", 15, 1, 1, lower_random, .variant = BERNOULLI, DRAWN},
    {"ConstantOfShape", 9, 1, 1, lower_constant_of_shape},
    {"EyeLike", 9, 1, 1, lower_eye_like},
    {"Multinomial", 7, 1, 1, lower_multinomial, DRAWN},
    {"OneHot", 9, 3, 3, lower_one_hot},
    {"RandomNormal", 1, 0, 0, lower_random, .variant = NORMAL, DRAWN},
    {"RandomNormalLike", 1, 1, 1, lower_random, .variant = NORMAL, DRAWN},
    {"RandomUniform", 1, 0, 0, lower_random, .variant = UNIFORM, DRAWN},
    {"RandomUniformLike", 1, 1, 1, lower_random, .variant = UNIFORM, DRAWN},
    {"Range", 11, 3, 3, lower_range},
    {"Trilu", 14, 1, 2, lower_trilu},
};
KILN_OP_FAMILY(kiln_generation_ops, "", rows);
