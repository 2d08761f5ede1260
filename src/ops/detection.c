/* Detectors' operators on boxes, which run on the host. */
#include "host/boxes.h"
#include "ops/expression.h"

#include <math.h>

#define MAX_SAMPLES_IN_BIN (1 << 24)

static double optional_number(kiln_builder *b, int index, double fallback) {
    const kiln_view x = kiln_optional_input(b, index);
    return x.block && kiln_elements(x) ? kiln_read_double(b, x) : fallback;
}

static const kiln_box *read_boxes(kiln_builder *b, kiln_view array) {
    const bool centred = kiln_attr_int(b, "center_point_box", 0);
    const double *v = kiln_read_doubles(b, array);
    kiln_box *boxes = kiln_scratch(b, kiln_elements(array) / 4, sizeof *boxes);
    for (int64_t i = 0; i < kiln_elements(array) / 4; i++, v += 4)
        boxes[i] = centred ? (kiln_box){v[1] - v[3] / 2, v[0] - v[2] / 2, v[1] + v[3] / 2, v[0] + v[2] / 2}
                           : (kiln_box){fmin(v[0], v[2]), fmin(v[1], v[3]), fmax(v[0], v[2]), fmax(v[1], v[3])};
    return boxes;
}

static void lower_non_max_suppression(kiln_builder *b) {
    const kiln_view scored = kiln_input(b, 1);
    kiln_require_rank(b, scored, 3, "scores");
    const int64_t classes = scored.shape[1], count = scored.shape[2], lists = count ? scored.shape[0] * classes : 0;
    kiln_require_shape(b, kiln_input(b, 0), KILN_INTS(scored.shape[0], count, 4), "boxes");
    const int64_t limit = (int64_t)fmin(fmax(optional_number(b, 2, 0), 0), (double)count);
    const double overlap = optional_number(b, 3, 0), least = optional_number(b, 4, -INFINITY);
    kiln_require(b, overlap >= 0 && overlap <= 1, "iou_threshold = %g is not between 0 and 1", overlap);

    const kiln_box *boxes = read_boxes(b, kiln_input(b, 0));
    const double *scores = kiln_read_doubles(b, scored);
    kiln_candidate *candidates = kiln_scratch(b, lists ? count : 0, sizeof *candidates);
    int64_t *selected = kiln_scratch(b, lists * limit * 3, sizeof *selected), found = 0;
    for (int64_t list = 0; list < lists; list++, scores += count) {
        int64_t left = 0;
        for (int64_t i = 0; i < count; i++)
            if (scores[i] > least) candidates[left++] = (kiln_candidate){scores[i], i};
        left = kiln_suppress(boxes + list / classes * count, candidates, left, overlap, limit);
        for (int64_t i = 0; i < left; i++, found++) {
            selected[3 * found] = list / classes;
            selected[3 * found + 1] = list % classes;
            selected[3 * found + 2] = candidates[i].index;
        }
    }
    kiln_output(b, 0, kiln_constant(b, KILN_I64, KILN_INTS(found, 3), selected));
}

typedef struct region_pooling {
    int64_t rows, columns; /* of bins */
    double scale;
    bool aligned; /* RoiAlign, for which the rest holds */
    bool half_pixel, largest;
    int64_t samples; /* along each side of a bin; 0 for one to a pixel */
} region_pooling;

/* `corners` is x1, y1, x2, y2. */
static kiln_box region_of(const region_pooling *p, const double *corners) {
    double v[4];
    for (int i = 0; i < 4; i++) v[i] = p->aligned ? corners[i] * p->scale : round(corners[i] * p->scale) + (i >= 2);
    if (p->half_pixel) return (kiln_box){v[1] - 0.5, v[0] - 0.5, v[3] - 0.5, v[2] - 0.5};
    return (kiln_box){v[1], v[0], fmax(v[3], v[1] + 1), fmax(v[2], v[0] + 1)};
}

static double part_way(double start, double end, int64_t index, int64_t count) {
    return start + (end - start) * (double)index / (double)count;
}

/* Stores [rows, columns, channels]. */
static void pool_region(kiln_builder *b, const region_pooling *p, const kiln_feature_map *map, kiln_box r,
                        double *out) {
    const double rows = p->samples ? (double)p->samples : fmax(ceilf((float)(r.bottom - r.top) / (float)p->rows), 0);
    const double columns =
        p->samples ? (double)p->samples : fmax(ceilf((float)(r.right - r.left) / (float)p->columns), 0);
    kiln_require(b, !p->aligned || fmax(rows, 1) * fmax(columns, 1) <= MAX_SAMPLES_IN_BIN,
                 "a region's bins would each take %g x %g samples", rows, columns);
    for (int64_t y = 0; y < p->rows; y++)
        for (int64_t x = 0; x < p->columns; x++, out += map->channels) {
            const kiln_box bin = {part_way(r.top, r.bottom, y, p->rows), part_way(r.left, r.right, x, p->columns),
                                  part_way(r.top, r.bottom, y + 1, p->rows),
                                  part_way(r.left, r.right, x + 1, p->columns)};
            if (p->aligned)
                kiln_align_bin(map, bin, (int64_t)rows, (int64_t)columns, p->largest, out);
            else
                kiln_max_bin(map, bin, out);
        }
}

/* `corners` is [regions, 4], and `pictures` says which one of the batch each region is in. */
static void pool_regions(kiln_builder *b, const region_pooling *p, kiln_view corners, kiln_view pictures) {
    const kiln_view x = kiln_float_input(b, 0);
    kiln_require_rank(b, x, 4, "X");
    kiln_require(b, p->rows >= 1 && p->columns >= 1, "the output's height and width must be at least 1");
    const kiln_view zeros = kiln_filled(b, KILN_F64, KILN_INTS(corners.shape[0], p->rows, p->columns, x.shape[1]), 0);
    const double *values = kiln_read_doubles(b, kiln_move_axis(b, x, 1, 3)), *regions = kiln_read_doubles(b, corners);
    const double *picture = kiln_read_doubles(b, pictures);
    double *out = kiln_scratch(b, kiln_elements(zeros), sizeof *out);
    for (int64_t i = 0; i < corners.shape[0] && kiln_extent(x, 1, 4); i++) {
        kiln_require(b, picture[i] >= 0 && picture[i] < (double)x.shape[0],
                     "region %lld is in picture %g, of a batch of %lld", (long long)i, picture[i],
                     (long long)x.shape[0]);
        const kiln_feature_map map = {values + (int64_t)picture[i] * kiln_extent(x, 1, 4), x.shape[2], x.shape[3],
                                      x.shape[1]};
        pool_region(b, p, &map, region_of(p, regions + 4 * i), out + i * kiln_extent(zeros, 1, 4));
    }
    kiln_output(b, 0,
                kiln_cast(b, kiln_move_axis(b, kiln_constant(b, KILN_F64, KILN_SHAPE_OF(zeros), out), 3, 1), x.type));
}

static void lower_roi_align(kiln_builder *b) {
    const kiln_view corners = kiln_input(b, 1), pictures = kiln_input(b, 2);
    kiln_require_rank(b, pictures, 1, "batch_indices");
    kiln_require_shape(b, corners, KILN_INTS(pictures.shape[0], 4), "rois");
    const char *const coordinates = "coordinate_transformation_mode";
    const region_pooling p = {
        .rows = kiln_attr_int(b, "output_height", 1),
        .columns = kiln_attr_int(b, "output_width", 1),
        .scale = kiln_attr_float(b, "spatial_scale", 1),
        .aligned = true,
        .half_pixel =
            kiln_opset(b) >= 16 && !kiln_attr_choice(b, coordinates, KILN_CHOICES("half_pixel", "output_half_pixel")),
        .largest = kiln_attr_choice(b, "mode", KILN_CHOICES("avg", "max")),
        .samples = kiln_max(kiln_attr_int(b, "sampling_ratio", 0), 0),
    };
    pool_regions(b, &p, corners, pictures);
}

static void lower_max_roi_pool(kiln_builder *b) {
    const kiln_view regions = kiln_input(b, 1);
    kiln_require(b, regions.rank == 2 && regions.shape[1] == 5, "rois has shape %s, but must have 5 columns",
                 KILN_SHAPE_TEXT(regions));
    const kiln_ints bins = kiln_attr_ints(b, "pooled_shape");
    kiln_require(b, bins.count == 2, "pooled_shape has %d values, but must have 2", bins.count);
    const region_pooling p = {bins.at[0], bins.at[1], kiln_attr_float(b, "spatial_scale", 1)};
    pool_regions(b, &p, kiln_slice(b, regions, 1, 1, 4), kiln_pick(b, regions, 1, 0));
}

static const kiln_op rows[] = {
    {"MaxRoiPool", 1, 2, 2, lower_max_roi_pool, .place = KILN_ON_HOST},
    {"NonMaxSuppression", 10, 2, 5, lower_non_max_suppression, .place = KILN_ON_HOST},
    {"RoiAlign", 10, 3, 3, lower_roi_align, .place = KILN_ON_HOST},
};
KILN_OP_FAMILY(kiln_detection_ops, "", rows);
