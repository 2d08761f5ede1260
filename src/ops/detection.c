/* Detectors' operators on boxes, which run on the host. */
#include "ops/algorithms/regions.h"
#include "ops/cpu_fallback.h"

#include <math.h>

#define MAX_SAMPLES_IN_BIN (1 << 24)

static double optional_number(kiln_builder *b, int index, double fallback) {
    const kiln_view x = kiln_optional_input(b, index);
    return x.block && kiln_elements(x) ? kiln_read_double(b, x) : fallback;
}

static void lower_non_max_suppression(kiln_builder *b) {
    const kiln_view scored = kiln_input(b, 1);
    kiln_require_rank(b, scored, 3, "scores");
    const int64_t classes = scored.shape[1], count = scored.shape[2], lists = count ? scored.shape[0] * classes : 0;
    kiln_require_shape(b, kiln_input(b, 0), KILN_INTS(scored.shape[0], count, 4), "boxes");
    if (count > UINT32_MAX) kiln_unsupported(b, "there are over 2^32 boxes");
    kiln_suppression s = {kiln_attr_int(b, "center_point_box", 0), count,
                          (int64_t)fmin(fmax(optional_number(b, 2, 0), 0), (double)count),
                          optional_number(b, 4, -INFINITY), optional_number(b, 3, 0)};
    kiln_require(b, s.overlap >= 0 && s.overlap <= 1, "iou_threshold = %g is not between 0 and 1", s.overlap);
    s.queue = kiln_scratch(b, lists ? count : 0, sizeof *s.queue);
    s.taken = kiln_scratch(b, lists ? s.limit : 0, sizeof *s.taken);
    const float *boxes = kiln_read(b, kiln_cast(b, kiln_input(b, 0), KILN_F32));
    const float *scores = kiln_read(b, kiln_cast(b, scored, KILN_F32));
    int64_t *selected = kiln_scratch(b, lists * s.limit * 3, sizeof *selected), found = 0;
    for (int64_t list = 0; list < lists; list++) {
        int64_t *row = selected + 3 * found;
        found += kiln_suppress(&s, boxes + list / classes * count * 4, scores + list * count, row + 2, 3);
        for (; row < selected + 3 * found; row += 3) row[0] = list / classes, row[1] = list % classes;
    }
    kiln_output(b, 0, kiln_borrow(b, KILN_I64, KILN_INTS(found, 3), selected));
}

typedef struct region_pooling {
    int64_t rows, columns; /* of bins */
    double scale;
    kiln_bin_value value;
    bool half_pixel;
    int64_t samples; /* along each side of a bin; 0 for one to a pixel */
} region_pooling;

/* `corners` is x1, y1, x2, y2. */
static kiln_box box_of(const region_pooling *p, const double *corners) {
    double v[4];
    for (int i = 0; i < 4; i++)
        v[i] = p->value == KILN_LARGEST_PIXEL ? round(corners[i] * p->scale) + (i >= 2) : corners[i] * p->scale;
    if (p->half_pixel) return (kiln_box){v[1] - 0.5, v[0] - 0.5, v[3] - 0.5, v[2] - 0.5};
    return (kiln_box){v[1], v[0], fmax(v[3], v[1] + 1), fmax(v[2], v[0] + 1)};
}

static kiln_region region_of(kiln_builder *b, const region_pooling *p, const double *corners, int64_t picture) {
    const kiln_box r = box_of(p, corners);
    if (p->value == KILN_LARGEST_PIXEL) return (kiln_region){r, picture, p->value};
    const double rows = p->samples ? (double)p->samples : fmax(ceilf((float)(r.bottom - r.top) / (float)p->rows), 0);
    const double columns =
        p->samples ? (double)p->samples : fmax(ceilf((float)(r.right - r.left) / (float)p->columns), 0);
    kiln_require(b, fmax(rows, 1) * fmax(columns, 1) <= MAX_SAMPLES_IN_BIN,
                 "a region's bins would each take %g x %g samples", rows, columns);
    return (kiln_region){r, picture, p->value, (int64_t)rows, (int64_t)columns};
}

/* `corners` is [regions, 4], and `pictures` says which one of the batch each region is in. */
static void pool_regions(kiln_builder *b, const region_pooling *p, kiln_view corners, kiln_view pictures) {
    enum { OPERATIONS_FOR_BIN = 3 };
    const kiln_view x = kiln_float_input(b, 0);
    kiln_require_rank(b, x, 4, "X");
    kiln_require(b, p->rows >= 1 && p->columns >= 1, "the output's height and width must be at least 1");
    const int64_t count = corners.shape[0];
    const kiln_ints shape = KILN_INTS(count, x.shape[1], p->rows, p->columns);
    if (!kiln_extent(x, 1, 4)) {
        kiln_output(b, 0, kiln_filled(b, x.type, shape, 0));
        return;
    }
    const double *numbers = kiln_read_doubles(b, corners), *picture = kiln_read_doubles(b, pictures);
    kiln_region *regions = kiln_scratch(b, count, sizeof *regions);
    double workspace = 0;
    for (int64_t i = 0; i < count; i++) {
        kiln_require(b, picture[i] >= 0 && picture[i] < (double)x.shape[0],
                     "region %lld is in picture %g, of a batch of %lld", (long long)i, picture[i],
                     (long long)x.shape[0]);
        regions[i] = region_of(b, p, numbers + 4 * i, (int64_t)picture[i]);
        workspace = fmax(workspace, kiln_region_workspace(&regions[i], x.shape, shape.at));
    }
    if (workspace > 0x1p30) kiln_unsupported(b, "listing a region's samples would take over 1 GiB");
    const kiln_view inputs[] = {kiln_widen(b, x), kiln_borrow(b, KILN_U8, KILN_INTS(count, sizeof *regions), regions)};
    const uint64_t bins =
        (uint64_t)kiln_size_mul(b, kiln_size_mul(b, count, x.shape[1]), kiln_size_mul(b, p->rows, p->columns));
    const kiln_call_plan pool = {"regions", kiln_pool_regions, OPERATIONS_FOR_BIN * bins, (size_t)workspace};
    kiln_output(b, 0, kiln_cast(b, kiln_call(b, pool, inputs, 2, inputs[0].type, shape), x.type));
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
        .half_pixel =
            kiln_opset(b) >= 16 && !kiln_attr_choice(b, coordinates, KILN_CHOICES("half_pixel", "output_half_pixel")),
        .value = kiln_attr_choice(b, "mode", KILN_CHOICES("avg", "max")) ? KILN_LARGEST_TERM : KILN_MEAN_SAMPLE,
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
    const region_pooling p = {bins.at[0], bins.at[1], kiln_attr_float(b, "spatial_scale", 1), KILN_LARGEST_PIXEL};
    pool_regions(b, &p, kiln_slice(b, regions, 1, 1, 4), kiln_pick(b, regions, 1, 0));
}

/* Their time has no bound in what they read and write, so they are never run while planning. */
static const kiln_op rows[] = {
    {"MaxRoiPool", 1, 2, 2, lower_max_roi_pool, .place = KILN_ON_HOST_ALWAYS},
    {"NonMaxSuppression", 10, 2, 5, lower_non_max_suppression, .place = KILN_ON_HOST_ALWAYS},
    {"RoiAlign", 10, 3, 3, lower_roi_align, .place = KILN_ON_HOST_ALWAYS},
};
KILN_OP_FAMILY(kiln_detection_ops, "", rows);
