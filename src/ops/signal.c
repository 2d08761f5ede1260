/* Fourier transforms, windows and mel filters. A signal is [rows, length, parts], with 1 part if real, else 2. */
#include "ops/expression.h"

#include <math.h>

#define LONGEST_DIRECT 512 /* beyond this, a transform is never one matrix */
#define MOST_PRODUCTS 520  /* for each point, beyond which factoring is quicker */
#define LONGEST_SIGNAL ((int64_t)1 << 28)

static int64_t read_length(kiln_builder *b, int index, const char *name) {
    const int64_t length = kiln_read_int(b, kiln_input(b, index));
    kiln_require(b, length >= 1 && length <= LONGEST_SIGNAL, "%s = %lld is out of range", name, (long long)length);
    return length;
}

static kiln_view table(kiln_builder *b, kiln_type type, kiln_ints shape, const double *values) {
    return kiln_cast(b, kiln_constant(b, KILN_F64, shape, values), type);
}

/* Complex numbers, with each row's real parts before its imaginary ones in memory. */
static kiln_view planar_table(kiln_builder *b, kiln_type type, kiln_ints shape, const double *values) {
    return kiln_transposed(b, kiln_dense(b, kiln_transposed(b, table(b, type, shape, values))));
}

/* Stores the real and imaginary parts of exp(2 pi i * turn / period). */
static void root_of_unity(double *parts, int64_t turn, int64_t period) {
    const double angle = 2 * M_PI * (double)(turn % period) / (double)period;
    parts[0] = cos(angle);
    parts[1] = sin(angle);
}

/* x is real or complex, and y is complex. */
static kiln_view complex_product(kiln_builder *b, kiln_view x, kiln_view y) {
    const kiln_view direct = kiln_mul(b, kiln_slice(b, x, -1, 0, 1), y);
    if (x.shape[x.rank - 1] == 1) return direct;
    const kiln_view turned = kiln_mul(b, kiln_flip(b, y, -1), table(b, y.type, KILN_INTS(2), (double[]){-1, 1}));
    return kiln_add(b, direct, kiln_mul(b, kiln_slice(b, x, -1, 1, 1), turned));
}

/* Crops, or pads with zeros. */
static kiln_view with_length(kiln_builder *b, kiln_view x, int64_t length) {
    return kiln_pad(b, x, (int64_t[3]){0}, (int64_t[]){0, length - x.shape[1], 0}, kiln_number(b, x, 0));
}

/* The first `bins` of the transform, unscaled. `sign` is that of its exponent. With `planar`, a row's real parts lie
 * before its imaginary ones in memory, which is what the vector loops between two factors need. */
static kiln_view transform(kiln_builder *b, kiln_view x, int sign, int64_t bins, bool planar);

/* [..., n, parts] with its last two axes joined, in one order or the other. */
static kiln_view joined_parts(kiln_builder *b, kiln_view x, bool planar) {
    const int64_t count = kiln_extent(x, x.rank - 2, x.rank);
    return kiln_regroup(b, planar ? kiln_transposed(b, x) : x, x.rank - 2, x.rank, KILN_INTS(count));
}

static kiln_view transform_directly(kiln_builder *b, kiln_view x, int sign, int64_t bins, bool planar) {
    const int64_t length = x.shape[1], parts = x.shape[2];
    double *matrix = kiln_scratch(b, length * parts * bins * 2, sizeof *matrix);
    for (int64_t j = 0; j < length; j++)
        for (int64_t k = 0; k < bins; k++) {
            double *root = matrix + (j * parts * bins + k) * 2;
            root_of_unity(root, sign * j * k, length);
            if (parts == 1) continue;
            root[2 * bins] = -root[1];
            root[2 * bins + 1] = root[0];
        }
    kiln_view roots = joined_parts(b, table(b, x.type, KILN_INTS(length, parts, bins, 2), matrix), planar);
    roots = kiln_transposed(b, joined_parts(b, kiln_move_axis(b, roots, 2, 0), planar));
    const kiln_view y = kiln_matmul(b, kiln_dense(b, joined_parts(b, x, planar)), roots);
    return planar ? kiln_transposed(b, kiln_regroup(b, y, 1, 2, KILN_INTS(2, bins)))
                  : kiln_regroup(b, y, 1, 2, KILN_INTS(bins, 2));
}

/* [rows, m, n, parts] -> [rows, n, bins, 2], transformed along m. */
static kiln_view transform_columns(kiln_builder *b, kiln_view x, int sign, int64_t bins) {
    const kiln_view planes = kiln_dense(b, kiln_move_axis(b, x, 1, 3));
    const kiln_view columns = kiln_transposed(b, kiln_regroup(b, planes, 0, 2, KILN_INTS(x.shape[0] * x.shape[2])));
    return kiln_regroup(b, transform(b, columns, sign, bins, true), 0, 1, KILN_INTS(x.shape[0], x.shape[2]));
}

/* Cooley and Tukey's method, for a length of m * n. It may give more than `bins`. */
static kiln_view transform_factored(kiln_builder *b, kiln_view x, int sign, int64_t m, int64_t bins) {
    const int64_t n = x.shape[1] / m;
    double *twiddles = kiln_scratch(b, 2 * n * m, sizeof *twiddles);
    for (int64_t i = 0; i < n * m; i++) root_of_unity(twiddles + 2 * i, sign * (i / m) * (i % m), n * m);
    kiln_view y = transform_columns(b, kiln_regroup(b, x, 1, 2, KILN_INTS(m, n)), sign, m);
    y = complex_product(b, y, planar_table(b, x.type, KILN_INTS(n, m, 2), twiddles));
    y = kiln_move_axis(b, transform_columns(b, y, sign, kiln_ceil_div(bins, m)), 1, 2);
    y = kiln_dense(b, kiln_move_axis(b, y, 3, 1));
    return kiln_transposed(b, kiln_regroup(b, y, 2, 4, KILN_INTS(kiln_extent(y, 2, 4))));
}

/* Bluestein's method, for a prime length: a circular convolution with a chirp, at a length that factors well. */
static kiln_view transform_by_chirp(kiln_builder *b, kiln_view x, int sign) {
    const int64_t length = x.shape[1];
    int64_t padded = 1;
    while (padded < 2 * length) padded *= 2;
    double *chirp = kiln_scratch(b, 2 * length, sizeof *chirp), *kernel = kiln_scratch(b, 2 * padded, sizeof *kernel);
    for (int64_t i = 0; i < length; i++) {
        root_of_unity(chirp + 2 * i, sign * i * i, 2 * length);
        root_of_unity(kernel + 2 * i, -sign * i * i, 2 * length);
        root_of_unity(kernel + 2 * ((padded - i) % padded), -sign * i * i, 2 * length);
    }
    const kiln_view factors = planar_table(b, x.type, KILN_INTS(length, 2), chirp);
    const kiln_view response = transform(b, table(b, x.type, KILN_INTS(1, padded, 2), kernel), -1, padded, true);
    const kiln_view spectrum = transform(b, with_length(b, complex_product(b, x, factors), padded), -1, padded, true);
    const kiln_view product = complex_product(b, spectrum, kiln_scaled(b, response, 1 / (double)padded));
    return complex_product(b, transform(b, product, 1, length, true), factors);
}

static kiln_view transform(kiln_builder *b, kiln_view x, int sign, int64_t bins, bool planar) {
    const int64_t length = x.shape[1];
    int64_t factor = (int64_t)sqrt((double)length);
    while (length % factor) factor--;
    if (length <= LONGEST_DIRECT && (factor < 4 || 2 * bins * x.shape[2] <= MOST_PRODUCTS))
        return transform_directly(b, x, sign, bins, planar);
    const kiln_view y =
        factor > 1 ? transform_factored(b, x, sign, length / factor, bins) : transform_by_chirp(b, x, sign);
    return kiln_slice(b, y, 1, 0, bins);
}

/* The real signal whose spectrum's lower half is x. Each bin but the ends counts twice, for its mirror image. */
static kiln_view invert_half_spectrum(kiln_builder *b, kiln_view x, int64_t length) {
    double *counts = kiln_scratch(b, length / 2 + 1, sizeof *counts);
    for (int64_t k = 0; k <= length / 2; k++) counts[k] = k == 0 || 2 * k == length ? 1 : 2;
    x = kiln_mul(b, with_length(b, x, length / 2 + 1), table(b, x.type, KILN_INTS(length / 2 + 1, 1), counts));
    return kiln_slice(b, transform(b, with_length(b, x, length), 1, length, false), 2, 0, 1);
}

static kiln_view checked_signal(kiln_builder *b, kiln_view x) {
    kiln_require(b, x.rank >= 2 && (x.shape[x.rank - 1] == 1 || x.shape[x.rank - 1] == 2),
                 "the signal has shape %s, but its last axis must hold 1 or 2 parts of a number", KILN_SHAPE_TEXT(x));
    return kiln_widen(b, x);
}

static void lower_dft(kiln_builder *b) {
    kiln_view x = checked_signal(b, kiln_float_input(b, 0));
    const bool inverse = kiln_attr_int(b, "inverse", 0), half = kiln_attr_int(b, "onesided", 0);
    const int64_t stated = kiln_has_input(b, 2) ? kiln_read_int(b, kiln_input(b, 2)) : -2;
    const int axis = kiln_axis(b, kiln_opset(b) < 20 ? kiln_attr_int(b, "axis", 1) : stated, x.rank), last = x.rank - 2;
    kiln_require(b, axis <= last, "the last axis holds the parts of a number, and cannot be transformed");
    const int64_t natural = inverse && half ? 2 * (x.shape[axis] - 1) : x.shape[axis];
    const int64_t length = kiln_has_input(b, 1) ? read_length(b, 1, "dft_length") : natural;
    kiln_require(b, length >= 1 && length <= LONGEST_SIGNAL, "the length %lld is out of range", (long long)length);
    x = kiln_move_axis(b, x, axis, last);
    kiln_view y = kiln_regroup(b, x, 0, last, KILN_INTS(kiln_extent(x, 0, last)));
    y = inverse && half
            ? invert_half_spectrum(b, y, length)
            : transform(b, with_length(b, y, length), inverse ? 1 : -1, half ? length / 2 + 1 : length, false);
    y = kiln_regroup(b, kiln_scaled(b, y, inverse ? 1 / (double)length : 1), 0, 1, (kiln_ints){last, x.shape});
    kiln_output(b, 0, kiln_cast(b, kiln_move_axis(b, y, last, axis), kiln_input(b, 0).type));
}

static void lower_stft(kiln_builder *b) {
    kiln_view x = kiln_float_input(b, 0);
    x = checked_signal(b, x.rank == 2 ? kiln_unsqueeze(b, x, 2) : x); /* PyTorch leaves out a real signal's last axis */
    kiln_require_rank(b, x, 3, "the signal");
    const kiln_view window = kiln_optional_input(b, 2);
    const int64_t step = read_length(b, 1, "frame_step"), natural = window.block ? kiln_elements(window) : x.shape[1];
    const int64_t length = kiln_has_input(b, 3) ? read_length(b, 3, "frame_length") : natural;
    kiln_require(b, length >= 1 && length <= kiln_min(x.shape[1], LONGEST_SIGNAL),
                 "frames of %lld do not fit a signal of %lld", (long long)length, (long long)x.shape[1]);
    kiln_require_shape(b, window, KILN_INTS(length), "the window");
    const int64_t batch = x.shape[0], count = (x.shape[1] - length) / step + 1;
    kiln_view frames = kiln_unsqueeze(b, kiln_dense(b, x), 1);
    frames.shape[1] = count;
    frames.stride[1] = step * x.shape[2];
    frames.shape[2] = length;
    kiln_filled(b, x.type, KILN_SHAPE_OF(frames), 0); /* checks the size */
    if (window.block) frames = kiln_affine(b, frames, kiln_unsqueeze(b, window, 1), KILN_NO_VIEW);
    const kiln_view y = transform(b, kiln_regroup(b, frames, 0, 2, KILN_INTS(batch * count)), -1,
                                  kiln_attr_int(b, "onesided", 1) ? length / 2 + 1 : length, false);
    kiln_output(b, 0, kiln_cast(b, kiln_regroup(b, y, 0, 1, KILN_INTS(batch, count)), kiln_input(b, 0).type));
}

enum { HANN, HAMMING, BLACKMAN };

static void lower_window(kiln_builder *b) {
    double terms[][3] = {{0.5, 0.5}, {25.0 / 46, 21.0 / 46}, {0.42, 0.5, 0.08}}, *a = terms[kiln_variant(b)];
    if (kiln_variant(b) == HAMMING && kiln_opset(b) >= 29) {
        a[0] = kiln_attr_float(b, "alpha", 0.54F);
        a[1] = kiln_attr_float(b, "beta", 0.46F);
    }
    const int64_t size = kiln_read_int(b, kiln_input(b, 0)) ? read_length(b, 0, "size") : 0;
    const double step = 2 * M_PI / (double)kiln_max(size - !kiln_attr_int(b, "periodic", 1), 1);
    double *values = kiln_scratch(b, size, sizeof *values);
    for (int64_t i = 0; i < size; i++)
        values[i] = a[0] - a[1] * cos(step * (double)i) + a[2] * cos(2 * step * (double)i);
    kiln_output(b, 0, table(b, kiln_attr_type(b, "output_datatype", KILN_F32), KILN_INTS(size), values));
}

static void lower_mel_weight_matrix(kiln_builder *b) {
    const int64_t bands = read_length(b, 0, "num_mel_bins"), length = read_length(b, 1, "dft_length");
    const int64_t rate = read_length(b, 2, "sample_rate"), bins = length / 2 + 1;
    const double low = kiln_read_double(b, kiln_input(b, 3)), high = kiln_read_double(b, kiln_input(b, 4));
    kiln_require(b, low >= 0 && low <= high && floor((double)(length + 1) * high / (double)rate) <= (double)bins,
                 "%g to %g Hz is not a range within the spectrum", low, high);
    /* The triangles' corners are evenly spaced in log(1 + f / 700), and then moved down to whole bins. */
    int64_t *corners = kiln_scratch(b, bands + 2, sizeof *corners);
    const double first = log1p(low / 700), step = (log1p(high / 700) - first) / (double)(bands + 2);
    for (int64_t i = 0; i < bands + 2; i++)
        corners[i] = kiln_clamp((int64_t)((double)(length + 1) * 700 * expm1(first + step * (double)i) / (double)rate),
                                0, bins - 1);
    double *matrix = kiln_scratch(b, bins * bands, sizeof *matrix);
    for (int64_t band = 0; band < bands; band++) {
        const int64_t peak = corners[band + 1];
        for (int64_t bin = corners[band]; bin <= corners[band + 2]; bin++) {
            const int64_t foot = corners[bin < peak ? band : band + 2];
            matrix[bin * bands + band] = bin == peak ? 1 : (double)(bin - foot) / (double)(peak - foot);
        }
    }
    kiln_output(b, 0, table(b, kiln_attr_type(b, "output_datatype", KILN_F32), KILN_INTS(bins, bands), matrix));
}

static const kiln_op rows[] = {
    {"BlackmanWindow", 17, 1, 1, lower_window, .variant = BLACKMAN},
    {"DFT", 17, 1, 3, lower_dft},
    {"HammingWindow", 17, 1, 1, lower_window, .variant = HAMMING},
    {"HannWindow", 17, 1, 1, lower_window, .variant = HANN},
    {"MelWeightMatrix", 17, 5, 5, lower_mel_weight_matrix},
    {"STFT", 17, 2, 4, lower_stft},
};
KILN_OP_FAMILY(kiln_signal_ops, "", rows);
