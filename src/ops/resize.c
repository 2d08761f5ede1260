/* Resize and Upsample: an axis at a time, from tables that are made while planning. */
#include "ops/expression.h"

#include <float.h>
#include <math.h>

enum { RESIZE, UPSAMPLE };

typedef enum interpolation { NEAREST, LINEAR, CUBIC } interpolation;
typedef enum rounding { PREFER_FLOOR, PREFER_CEIL, FLOOR, CEIL, FLOOR_UNLESS_SHRINKING } rounding;
typedef enum transformation {
    HALF_PIXEL,
    HALF_PIXEL_SYMMETRIC,
    PYTORCH_HALF_PIXEL,
    ALIGN_CORNERS,
    ASYMMETRIC,
    HALF_PIXEL_FOR_NEAREST,
    CROP,
} transformation;

typedef struct method {
    interpolation mode;
    rounding rounding;
    transformation transformation;
    bool antialias, exclude_outside;
    double cubic_a;
} method;

typedef struct resized_axis {
    int64_t from, to; /* sizes */
    double scale;
    double start, end; /* the region of interest, as fractions */
} resized_axis;

static method read_method(kiln_builder *b) {
    method m = {.mode = kiln_attr_choice(b, "mode", KILN_CHOICES("nearest", "linear", "cubic")),
                .rounding = FLOOR_UNLESS_SHRINKING,
                .transformation = ASYMMETRIC};
    if (kiln_opset(b) < 11 || kiln_variant(b) == UPSAMPLE) return m;
    m.rounding =
        kiln_attr_choice(b, "nearest_mode", KILN_CHOICES("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"));
    m.transformation =
        kiln_attr_choice(b, "coordinate_transformation_mode",
                         KILN_CHOICES("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                                      "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"));
    m.antialias = kiln_attr_int(b, "antialias", 0);
    m.exclude_outside = kiln_attr_int(b, "exclude_outside", 0);
    m.cubic_a = kiln_attr_float(b, "cubic_coeff_a", -0.75);
    return m;
}

static void set_scale(kiln_builder *b, resized_axis *axis, double scale) {
    kiln_require(b, scale > 0 && scale * (double)kiln_max(axis->from, 1) < INT32_MAX, "the scale %g is out of range",
                 scale);
    axis->scale = scale;
    /* Rounding to single precision makes 10 * 0.7F come to 7, as the model's author meant. */
    const double size = (double)axis->from * scale;
    axis->to = (int64_t)(size < 1 / FLT_EPSILON ? (float)size : size);
}

static void set_sizes(kiln_builder *b, resized_axis *const *axes, kiln_ints sizes) {
    enum { STRETCH, NOT_LARGER, NOT_SMALLER };
    const int policy =
        kiln_attr_choice(b, "keep_aspect_ratio_policy", KILN_CHOICES("stretch", "not_larger", "not_smaller"));
    double common = policy == NOT_LARGER ? INT32_MAX : 0;
    for (int i = 0; i < sizes.count; i++) {
        resized_axis *axis = axes[i];
        kiln_require(b, sizes.at[i] >= 0 && sizes.at[i] < INT32_MAX && (axis->from || !sizes.at[i]),
                     "an axis of size %lld cannot be resized to %lld", (long long)axis->from, (long long)sizes.at[i]);
        axis->to = sizes.at[i];
        if (!axis->from) continue;
        axis->scale = (double)axis->to / (double)axis->from;
        common = policy == NOT_LARGER ? fmin(common, axis->scale) : fmax(common, axis->scale);
    }
    for (int i = 0; i < sizes.count && policy != STRETCH; i++) {
        set_scale(b, axes[i], common);
        axes[i]->to = llround(common * (double)axes[i]->from);
    }
}

/* The values of an input that older opsets leave out by making it empty; NULL if there are none. */
static const double *read_list(kiln_builder *b, int index, int count, const char *name) {
    const kiln_view list = kiln_optional_input(b, index);
    if (!list.block || !kiln_view_count(&list)) return NULL;
    kiln_require_shape(b, list, KILN_INTS(count), name);
    return kiln_read_doubles(b, list);
}

static void read_axes(kiln_builder *b, const method *m, kiln_view x, resized_axis *all) {
    for (int i = 0; i < x.rank; i++) all[i] = (resized_axis){x.shape[i], x.shape[i], .scale = 1, .end = 1};
    const kiln_ints listed = kiln_attr_ints(b, "axes");
    const int count = listed.count ? listed.count : x.rank;
    resized_axis *axes[KILN_MAX_RANK] = {0};
    for (int i = 0, seen = 0; i < count; i++) {
        const int axis = listed.count ? kiln_axis(b, listed.at[i], x.rank) : i;
        kiln_require(b, !(seen >> axis & 1), "axes lists %d twice", axis);
        seen |= 1 << axis;
        axes[i] = &all[axis];
    }
    const double *region = m->transformation == CROP ? read_list(b, 1, 2 * count, "roi") : NULL;
    for (int i = 0; region && i < count; i++) {
        kiln_require(b, isfinite(region[i]) && isfinite(region[count + i]), "roi is not finite");
        axes[i]->start = region[i];
        axes[i]->end = region[count + i];
    }
    if (kiln_variant(b) == UPSAMPLE && kiln_opset(b) < 9) {
        const kiln_attribute *scales = kiln_required_attr(b, "scales", KILN_ATTRIBUTE_FLOATS);
        kiln_require(b, scales->count == (size_t)count, "scales has %zu values, but must have %d", scales->count,
                     count);
        for (int i = 0; i < count; i++) set_scale(b, axes[i], scales->floats[i]);
        return;
    }
    const double *scales = read_list(b, kiln_opset(b) < 11 || kiln_variant(b) == UPSAMPLE ? 1 : 2, count, "scales");
    kiln_require(b, !scales != !read_list(b, 3, count, "sizes"), "exactly one of scales and sizes must be given");
    for (int i = 0; scales && i < count; i++) set_scale(b, axes[i], scales[i]);
    if (!scales) set_sizes(b, axes, (kiln_ints){count, kiln_read_ints(b, kiln_input(b, 3)).at});
}

/* Where output position `index` lies in the input. */
static double source_of(const method *m, const resized_axis *axis, int64_t index) {
    const double i = (double)index, last = (double)axis->from - 1, centred = (i + 0.5) / axis->scale - 0.5;
    const double fraction = axis->to > 1 ? i / (double)(axis->to - 1) : m->transformation == CROP ? 0.5 : 0;
    switch (m->transformation) {
    case HALF_PIXEL_SYMMETRIC: return centred + ((double)axis->from - (double)axis->to / axis->scale) / 2;
    case PYTORCH_HALF_PIXEL: return axis->to > 1 ? centred : 0;
    case ALIGN_CORNERS:
    case CROP: return (axis->start * (1 - fraction) + axis->end * fraction) * last;
    case ASYMMETRIC: return i / axis->scale;
    case HALF_PIXEL_FOR_NEAREST: return centred + 0.5;
    default: return centred;
    }
}

static double clamped(double x, double low, double high) { return fmin(fmax(x, low), high); }

static int32_t nearest_position(const method *m, const resized_axis *axis, int64_t index) {
    double source = clamped(source_of(m, axis, index), 0, (double)axis->from - 1);
    /* A scale is only as exact as a float, so a tie that it narrowly misses is still a tie. */
    const double tie = round(2 * source) / 2;
    if (fabs(source - tie) <= fmin((source + 1) * FLT_EPSILON / 2, 0.25 / (double)axis->to)) source = tie;
    switch (m->rounding) {
    case PREFER_FLOOR: return (int32_t)ceil(source - 0.5);
    case PREFER_CEIL: return (int32_t)floor(source + 0.5);
    case FLOOR: return (int32_t)floor(source);
    case CEIL: return (int32_t)ceil(source);
    default: return (int32_t)(axis->scale < 1 ? ceil(source) : floor(source));
    }
}

/* Under a whole scale, any input element is like the middle one of three. */
static bool only_repeats(const method *m, const resized_axis *axis) {
    const int64_t factor = axis->to / axis->from;
    const resized_axis few = {3, 3 * factor, axis->scale, 0, 1};
    bool repeats = axis->scale == (double)factor && axis->from > few.from && m->transformation != ALIGN_CORNERS &&
                   m->transformation != CROP;
    for (int64_t i = 0; i < few.to && repeats; i++) repeats = nearest_position(m, &few, i) == i / factor;
    return repeats;
}

/* If the axis comes to a plain repeat of each element, leaves x alone and sets `repeats`. */
static kiln_view nearest_along(kiln_builder *b, const method *m, const resized_axis *axis, kiln_view x, int along,
                               int64_t *repeats) {
    const int64_t factor = axis->to / axis->from;
    if (repeats && only_repeats(m, axis)) {
        *repeats = factor;
        return x;
    }
    int32_t *positions = kiln_scratch(b, axis->to, sizeof *positions);
    bool repeated = axis->to % axis->from == 0, regular = axis->to > 1;
    for (int64_t i = 0; i < axis->to; i++) {
        positions[i] = nearest_position(m, axis, i);
        repeated = repeated && positions[i] == i / factor;
        regular = regular && (i < 2 || positions[i] - positions[i - 1] == positions[1] - positions[0]);
    }
    if (repeated && repeats) {
        *repeats = factor;
        return x;
    }
    if (regular && positions[1] != positions[0])
        return kiln_slice_by(b, x, along, positions[0], axis->to, positions[1] - positions[0]);
    if (x.type != KILN_F32 && x.type != KILN_F16)
        return kiln_take(b, x, kiln_constant(b, KILN_I32, KILN_INTS(axis->to), positions), along);
    double *ones = kiln_scratch(b, axis->to, sizeof *ones);
    for (int64_t i = 0; i < axis->to; i++) ones[i] = 1;
    return kiln_resample(b, x, along, axis->to, 1, positions, ones);
}

/* A triangle, or Keys' cubic. */
static double filter(const method *m, double distance) {
    const double d = fabs(distance), a = m->cubic_a;
    if (m->mode == LINEAR) return fmax(1 - d, 0);
    if (d <= 1) return 1 + d * d * ((a + 2) * d - (a + 3));
    return d < 2 ? a * (d - 1) * (d - 2) * (d - 2) : 0;
}

/* Whether a signal is made a whole number of times longer or shorter, by linear interpolation. */
static bool has_whole_ratio(const method *m, const resized_axis *axis, kiln_view x) {
    const int64_t longer = kiln_max(axis->from, axis->to), shorter = kiln_min(axis->from, axis->to);
    const transformation t = m->transformation;
    return x.rank == 3 && x.type != KILN_F64 && m->mode == LINEAR && !m->antialias && shorter > 1 &&
           longer % shorter == 0 && longer < INT32_MAX / 4 &&
           (float)axis->scale == (float)((double)axis->to / (double)axis->from) &&
           (t == HALF_PIXEL || t == PYTORCH_HALF_PIXEL || t == ASYMMETRIC);
}

/* Its tables are computed by steps, so that one plan can serve many lengths. Positions count 1 / (2 * up) of an input
 * element, from the one before the first. */
static kiln_view interpolate_signal(kiln_builder *b, const method *m, const resized_axis *axis, kiln_view x,
                                    int along) {
    const int64_t up = kiln_ceil_div(axis->to, axis->from), down = kiln_ceil_div(axis->from, axis->to);
    const double unit = 2 * (double)up, first = unit + (m->transformation == ASYMMETRIC ? 0 : (double)(down - up));
    const kiln_view outputs = kiln_unsqueeze(b, kiln_iota(b, KILN_I32, axis->to), 1);
    const kiln_view sources = kiln_plus(b, kiln_times(b, outputs, 2 * (double)down), first);
    const kiln_view taps = kiln_add(b, kiln_binary_scalar(b, KILN_OP_DIV, sources, unit),
                                    kiln_constant(b, KILN_I32, KILN_INTS(2), (int32_t[]){-1, 0}));
    const kiln_view distances = kiln_sub(b, kiln_times(b, kiln_plus(b, taps, 1), unit), sources);
    const kiln_view nearness = kiln_sub(b, kiln_number(b, distances, unit), kiln_unary(b, KILN_OP_ABS, distances));
    const kiln_view last = kiln_constant(b, KILN_I32, KILN_INTS(1), &(int32_t){(int32_t)axis->from - 1});
    return kiln_resample_at(b, x, along, kiln_binary(b, KILN_OP_MIN, kiln_binary_scalar(b, KILN_OP_MAX, taps, 0), last),
                            kiln_binary_scalar(b, KILN_OP_DIV, kiln_cast(b, nearness, KILN_F32), unit));
}

static kiln_view interpolate_along(kiln_builder *b, const method *m, const resized_axis *axis, kiln_view x, int along) {
    if (has_whole_ratio(m, axis, x)) return interpolate_signal(b, m, axis, x, along);
    const double squeeze = m->antialias ? fmin(axis->scale, 1) : 1;
    const int64_t radius = (int64_t)ceil((m->mode == CUBIC ? 2 : 1) / squeeze), taps = 2 * radius;
    int32_t *positions = kiln_scratch(b, kiln_size_mul(b, axis->to, taps), sizeof *positions);
    double *weights = kiln_scratch(b, axis->to * taps, sizeof *weights);
    for (int64_t i = 0; i < axis->to; i++) {
        const double source = clamped(source_of(m, axis, i), -0.5, (double)axis->from);
        double *row = weights + i * taps, total = 0;
        for (int64_t t = 0; t < taps; t++) {
            const int64_t position = (int64_t)floor(source) - radius + 1 + t;
            positions[i * taps + t] = (int32_t)kiln_clamp(position, 0, axis->from - 1);
            if (!m->exclude_outside || positions[i * taps + t] == position)
                row[t] = filter(m, ((double)position - source) * squeeze);
            total += row[t];
        }
        for (int64_t t = 0; t < taps && total != 0; t++) row[t] /= total;
    }
    if (squeeze < 1) return kiln_weighted_sums(b, x, along, axis->to, taps, positions, weights); /* its width varies */
    return kiln_resample(b, x, along, axis->to, taps, positions, weights);
}

/* One broadcast for all the axes, so that a neighbour can absorb the whole copy. */
static kiln_view repeat_elements(kiln_builder *b, kiln_view x, const int64_t *repeats) {
    kiln_view spread = x;
    for (int i = x.rank - 1; i >= 0; i--) {
        if (repeats[i] < 2) continue;
        spread = kiln_unsqueeze(b, spread, i + 1);
        kiln_view wider = spread;
        wider.shape[i + 1] = repeats[i];
        spread = kiln_broadcast(b, spread, KILN_SHAPE_OF(wider));
        x.shape[i] *= repeats[i];
    }
    return kiln_reshape(b, spread, KILN_SHAPE_OF(x));
}

static kiln_view extrapolate_along(kiln_builder *b, const method *m, const resized_axis *axis, kiln_view y, int along) {
    uint8_t *inside = kiln_scratch(b, axis->to, sizeof *inside);
    bool all = true;
    for (int64_t i = 0; i < axis->to; i++) {
        const float source = (float)clamped(source_of(m, axis, i), -1, (double)axis->from);
        inside[i] = source >= 0 && source <= (float)(axis->from - 1);
        all = all && inside[i];
    }
    if (all) return y;
    return kiln_select(b, kiln_along(b, kiln_constant(b, KILN_BOOL, KILN_INTS(axis->to), inside), along, y.rank), y,
                       kiln_scalar(b, y.type, kiln_attr_float(b, "extrapolation_value", 0)));
}

static kiln_view round_to(kiln_builder *b, kiln_view x, kiln_type type) {
    if (kiln_type_is_integer(type)) {
        const bool is_signed = kiln_type_is_signed(type);
        const double limit = ldexp(1, kiln_type_bits(type) - is_signed);
        x = kiln_binary_scalar(b, KILN_OP_MAX, kiln_unary(b, KILN_OP_ROUND, x), is_signed ? -limit : 0);
        x = kiln_binary_scalar(b, KILN_OP_MIN, x, floor(nextafter(limit, 0)));
    }
    return kiln_cast(b, x, type);
}

static void lower_resize(kiln_builder *b) {
    const kiln_view x = kiln_input(b, 0);
    const method m = read_method(b);
    resized_axis axes[KILN_MAX_RANK] = {0};
    read_axes(b, &m, x, axes);
    int64_t shape[KILN_MAX_RANK] = {0}, repeats[KILN_MAX_RANK] = {0};
    for (int i = 0; i < x.rank; i++) shape[i] = axes[i].to;
    kiln_view y = kiln_filled(b, x.type, (kiln_ints){x.rank, shape}, 0);
    if (!kiln_view_count(&y)) {
        kiln_output(b, 0, y);
        return;
    }
    /* A model's output is row-major, and it is cheaper to reorder while it is small. */
    y = kiln_view_count(&y) > kiln_view_count(&x) && kiln_gives_model_output(b, 0) ? kiln_dense(b, x) : x;
    if (m.mode != NEAREST && !kiln_type_is_float(x.type))
        y = kiln_cast(b, x, kiln_type_bits(x.type) > 16 ? KILN_F64 : KILN_F32);
    /* The last axis costs most, so it is resized when there are fewest lines: after shrinking, and before growing. */
    for (int turn = 0; turn < 2 * x.rank; turn++) {
        const int i = turn < x.rank ? turn : 2 * x.rank - 1 - turn;
        const resized_axis *axis = &axes[i];
        if ((axis->to < axis->from) != (turn < x.rank) || (axis->scale == 1 && axis->start == 0 && axis->end == 1))
            continue;
        kiln_require(b, axis->from > 0 && axis->from < INT32_MAX, "the size of axis %d is out of range", i);
        y = m.mode == NEAREST ? nearest_along(b, &m, axis, y, i, 2 * x.rank <= KILN_MAX_RANK ? &repeats[i] : NULL)
                              : interpolate_along(b, &m, axis, y, i);
    }
    y = repeat_elements(b, y, repeats);
    for (int i = 0; i < x.rank && m.transformation == CROP; i++) y = extrapolate_along(b, &m, &axes[i], y, i);
    kiln_output(b, 0, y.type == x.type ? y : round_to(b, y, x.type));
}

static const kiln_op rows[] = {
    {"Resize", 10, 2, 2, lower_resize},
    {"Resize", 11, 1, 4, lower_resize},
    {"Upsample", 7, 1, 1, lower_resize, .variant = UPSAMPLE},
    {"Upsample", 9, 2, 2, lower_resize, .variant = UPSAMPLE},
};
KILN_OP_FAMILY(kiln_resize_ops, "", rows);
