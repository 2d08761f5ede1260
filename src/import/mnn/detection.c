/* The ends of detectors: prior boxes, decoding, and suppression. */
#include "import/mnn/mnn.h"

#include <math.h>

enum { MOST_PRIORS = 64 }; /* at one place */

static int floats(mnn_importer *m, int64_t rows, int64_t columns, const float *values) {
    return kiln_edit_array(&m->e, NULL, KILN_F32, 2, (int64_t[]){rows, columns}, values);
}

static int columns(mnn_importer *m, int x, int64_t start, int64_t end) { return mnn_slice(m, x, -1, start, end); }

/* ---- Caffe's PriorBox ---- */

enum {
    LEAST_SIZES,
    MOST_SIZES,
    RATIOS,
    VARIANCES,
    FLIPS,
    CLIPS,
    IMAGE_WIDTH,
    STEP_X = IMAGE_WIDTH + 2,
    OFFSET = STEP_X + 2
};

/* How far each box's two edges are from its centre, along x and along y. */
typedef struct priors {
    int count;
    float edges[2][MOST_PRIORS][2];
} priors;

static void add_prior(mnn_importer *m, priors *p, double size, double ratio) {
    if (p->count == MOST_PRIORS) mnn_refuse(m, "with so many boxes");
    if (m->e.status) return;
    for (int axis = 0; axis < 2; axis++) {
        const float half = (float)(size / 2 * sqrt(axis ? 1 / ratio : ratio));
        p->edges[axis][p->count][0] = -half;
        p->edges[axis][p->count][1] = half;
    }
    p->count++;
}

static bool has_ratio(const priors *p, int first, double ratio) {
    for (int i = first; i < p->count; i++)
        if (fabs(p->edges[0][i][1] / p->edges[1][i][1] - ratio) < 1e-5) return true;
    return false;
}

static void list_priors(mnn_importer *m, priors *p) {
    const mnn_vector least = mnn_vector_of(m, m->op.parameters, LEAST_SIZES, KILN_F32);
    const mnn_vector most = mnn_vector_of(m, m->op.parameters, MOST_SIZES, KILN_F32);
    const mnn_vector ratios = mnn_vector_of(m, m->op.parameters, RATIOS, KILN_F32);
    for (size_t i = 0; i < least.count && !m->e.status; i++) {
        const int first = p->count;
        const double size = mnn_number_at(m, least, i);
        add_prior(m, p, size, 1);
        if (most.count) add_prior(m, p, sqrt(size * mnn_number_at(m, most, i)), 1);
        for (size_t j = 0; j < ratios.count; j++) {
            const double ratio = mnn_number_at(m, ratios, j);
            if (has_ratio(p, first, ratio)) continue;
            add_prior(m, p, size, ratio);
            if (mnn_op_byte(m, FLIPS, 0)) add_prior(m, p, size, 1 / ratio);
        }
    }
}

static int length_along(mnn_importer *m, int x, int axis) {
    return kiln_edit_cast(&m->e, MNN_OP(m, "Squeeze", mnn_size_of(m, x, 3 - axis)), KILN_F32);
}

/* [height or 1, width or 1, prior, edge, axis], with zeros for the other axis. */
static int edges_along(mnn_importer *m, const priors *p, int axis) {
    const int32_t given_image = mnn_op_int(m, IMAGE_WIDTH + axis, 0), given_step = mnn_op_int(m, STEP_X + axis, 0);
    const int places = length_along(m, mnn_input(m, 0), axis);
    const int image =
        given_image > 0 ? kiln_edit_scalar(&m->e, (float)given_image) : length_along(m, mnn_input(m, 1), axis);
    const int step = given_step > 0 ? kiln_edit_scalar(&m->e, (float)given_step) : MNN_OP(m, "Div", image, places);
    int centres = MNN_OP(m, "Range", kiln_edit_scalar(&m->e, 0), places, kiln_edit_scalar(&m->e, 1));
    centres = MNN_OP(m, "Mul", MNN_OP(m, "Add", centres, kiln_edit_scalar(&m->e, mnn_op_float(m, OFFSET, 0))), step);
    centres = MNN_OP(m, "Reshape", centres, axis ? MNN_INTS(m, -1, 1, 1, 1) : MNN_INTS(m, 1, -1, 1, 1));
    const int edges = MNN_OP(m, "Div", MNN_OP(m, "Add", centres, floats(m, p->count, 2, p->edges[axis][0])), image);
    return MNN_OP(m, "Mul", MNN_OP(m, "Unsqueeze", edges, MNN_INTS(m, -1)),
                  floats(m, 1, 2, (float[]){(float)!axis, (float)axis}));
}

static void import_priors(mnn_importer *m) {
    priors p = {0};
    list_priors(m, &p);
    const int along_x = edges_along(m, &p, 0);
    int boxes = MNN_OP(m, "Reshape", MNN_OP(m, "Add", along_x, edges_along(m, &p, 1)), MNN_INTS(m, -1, 4));
    if (mnn_op_byte(m, CLIPS, 0)) boxes = kiln_edit_clip(&m->e, boxes, 0, 1);
    const int variances = mnn_constant(m, mnn_vector_of(m, m->op.parameters, VARIANCES, KILN_F32), KILN_LIST(-1));
    const int both[] = {boxes, MNN_OP(m, "Expand", variances, MNN_OP(m, "Shape", boxes))};
    m->op.outputs[0].value = MNN_OP(m, "Reshape", kiln_edit_concat(&m->e, 2, both, 0), MNN_INTS(m, 1, 2, -1, 1));
    m->op.outputs[0].rank = 4;
}

/* ---- Single-shot detectors, for one picture ---- */

/* Rows of (0, class, box), from scores that have a row for each class. */
static int suppress(mnn_importer *m, int boxes, int scores, int64_t most, float overlap, float least_score) {
    return MNN_OP(m, "NonMaxSuppression", MNN_OP(m, "Unsqueeze", boxes, MNN_INTS(m, 0)),
                  MNN_OP(m, "Unsqueeze", scores, MNN_INTS(m, 0)), MNN_INTS(m, most), kiln_edit_scalar(&m->e, overlap),
                  kiln_edit_scalar(&m->e, least_score));
}

/* Caffe's: a row of class, score and corners for each detection, the best first. Class 0 is the background. */
static void import_detections(mnn_importer *m) {
    enum { CLASSES, OVERLAP, MOST = 3, LEAST_SCORE };
    if (m->op.input_count > 3) mnn_refuse(m, "that refines its priors");
    const int given = MNN_OP(m, "Reshape", mnn_input(m, 2), MNN_INTS(m, 2, -1, 4));
    const int corners = MNN_OP(m, "Gather", given, mnn_number(m, 0, KILN_I64));
    const int changes = MNN_OP(m, "Mul", MNN_OP(m, "Reshape", mnn_input(m, 0), MNN_OP(m, "Shape", corners)),
                               MNN_OP(m, "Gather", given, mnn_number(m, 1, KILN_I64)));
    const int low = columns(m, corners, 0, 2), high = columns(m, corners, 2, 4);
    const int boxes = kiln_edit_decode_boxes(&m->e, changes, kiln_edit_times(&m->e, MNN_OP(m, "Add", low, high), 0.5F),
                                             MNN_OP(m, "Sub", high, low));
    const int scores = MNN_OP(
        m, "Transpose",
        columns(m, MNN_OP(m, "Reshape", mnn_input(m, 1), MNN_INTS(m, -1, mnn_op_int(m, CLASSES, 0))), 1, INT32_MAX));
    const int64_t most = mnn_op_int(m, MOST, 0) > 0 ? mnn_op_int(m, MOST, 0) : INT32_MAX;
    const int kept = columns(
        m, suppress(m, boxes, scores, most, mnn_op_float(m, OVERLAP, 0), mnn_op_float(m, LEAST_SCORE, 0)), 1, 3);

    const int score = MNN_OP(m, "GatherND", scores, kept);
    const int row[] = {kiln_edit_cast(&m->e, MNN_OP(m, "Add", columns(m, kept, 0, 1), MNN_INTS(m, 1)), KILN_F32),
                       MNN_OP(m, "Unsqueeze", score, MNN_INTS(m, 1)),
                       MNN_OP(m, "GatherND", boxes, columns(m, kept, 1, 2))};
    const int best = kiln_edit_top(&m->e, score, most, NULL);
    m->op.outputs[0].value =
        MNN_OP(m, "Unsqueeze", MNN_OP(m, "Gather", kiln_edit_concat(&m->e, 3, row, 1), best), MNN_INTS(m, 0, 1));
    m->op.outputs[0].rank = 4;
}

/* TFLite's: boxes, classes and scores, padded with zeros, and their count. A box competes with its best class alone. */
static void import_post_process(mnn_importer *m) {
    enum { MOST, CLASSES_FOR_A_BOX, LEAST_SCORE = 3, OVERLAP, CLASSES, IS_BY_CLASS, DIVISORS };
    enum { OUTPUTS = 4 };
    if (mnn_op_int(m, CLASSES_FOR_A_BOX, 0) != 1 || mnn_op_byte(m, IS_BY_CLASS, 0))
        mnn_refuse(m, "with several classes for a box");
    if (m->op.output_count != OUTPUTS) mnn_damaged(m, "it needs four outputs");
    if (m->e.status) return;
    const int divisors = mnn_constant(m, mnn_vector_of(m, m->op.parameters, DIVISORS, KILN_F32), KILN_LIST(4));
    const int changes =
        MNN_OP(m, "Div", columns(m, MNN_OP(m, "Squeeze", mnn_input(m, 0), MNN_INTS(m, 0)), 0, 4), divisors);
    const int boxes =
        kiln_edit_decode_boxes(&m->e, changes, columns(m, mnn_input(m, 2), 0, 2), columns(m, mnn_input(m, 2), 2, 4));
    const int scores = MNN_OP(m, "Transpose",
                              columns(m, MNN_OP(m, "Squeeze", mnn_input(m, 1), MNN_INTS(m, 0)),
                                      -(int64_t)mnn_op_int(m, CLASSES, 0), INT32_MAX));
    const int best = MNN_OP(m, "ReduceMax", scores, MNN_INTS(m, 0)),
              classes = kiln_edit_cast(&m->e, MNN_OP(m, "ArgMax", scores), KILN_F32);
    const int kept = columns(
        m,
        suppress(m, boxes, best, mnn_op_int(m, MOST, 0), mnn_op_float(m, OVERLAP, 0), mnn_op_float(m, LEAST_SCORE, 0)),
        2, 3);

    const int count = mnn_size_of(m, kept, 0);
    const int pads = kiln_edit_concat(
        &m->e, 2, (int[]){MNN_INTS(m, 0), MNN_OP(m, "Sub", MNN_INTS(m, mnn_op_int(m, MOST, 0)), count)}, 0);
    const int tables[] = {boxes, MNN_OP(m, "Squeeze", classes, MNN_INTS(m, 0)),
                          MNN_OP(m, "Squeeze", best, MNN_INTS(m, 0))};
    for (int i = 0; i < OUTPUTS - 1; i++) {
        const int padded =
            MNN_OP(m, "Pad", MNN_OP(m, "GatherND", tables[i], kept), pads, KILN_NO_VALUE, MNN_INTS(m, 0));
        m->op.outputs[i].value = MNN_OP(m, "Unsqueeze", padded, MNN_INTS(m, 0));
        m->op.outputs[i].rank = i ? 2 : 3;
    }
    m->op.outputs[OUTPUTS - 1].value = kiln_edit_cast(&m->e, count, KILN_F32);
    m->op.outputs[OUTPUTS - 1].rank = 1;
}

/* ---- Single operators ---- */

/* Boxes with a batch axis give ONNX's rows, and those without give TensorFlow's list. */
static void import_suppression(mnn_importer *m) {
    if (m->op.input_count > 5) mnn_refuse(m, "in its soft form");
    int *inputs = mnn_input_values(m);
    if (m->e.status) return;
    for (int i = 0; i < 2; i++) inputs[i] = MNN_OP(m, "Expand", inputs[i], MNN_INTS(m, 1, 1, 1));
    const int rows = kiln_edit_op(&m->e, NULL, "NonMaxSuppression", m->op.input_count, inputs);
    const int rank = MNN_OP(m, "Sub", MNN_OP(m, "Shape", MNN_OP(m, "Shape", mnn_input(m, 0))), MNN_INTS(m, 1));
    const int wanted = MNN_OP(m, "Slice", rows, MNN_OP(m, "Sub", MNN_INTS(m, 4), MNN_OP(m, "Add", rank, rank)),
                              MNN_INTS(m, 3), MNN_INTS(m, 1));
    const int shaped =
        mnn_reshape(m, wanted, MNN_OP(m, "Slice", MNN_OP(m, "Shape", wanted), MNN_INTS(m, 0), rank), true);
    m->op.outputs[0].value = kiln_edit_cast(&m->e, shaped, m->op.outputs[0].type = KILN_I32);
    if (m->op.outputs[0].rank > 0) m->op.outputs[0].rank--;
}

static void import_roi_align(mnn_importer *m) {
    enum { WIDTH, HEIGHT, SCALE, SAMPLES, IS_ALIGNED, IS_AVERAGE };
    if (m->op.input_count != 3 || !mnn_op_byte(m, IS_AVERAGE, 1)) mnn_refuse(m, "in this mode");
    if (m->e.status) return;
    m->op.outputs[0].value = MNN_OP(m, "RoiAlign", mnn_input(m, 0), mnn_input(m, 1), mnn_indices(m, 2));
    kiln_edit_int(&m->e, "output_width", mnn_op_int(m, WIDTH, 0));
    kiln_edit_int(&m->e, "output_height", mnn_op_int(m, HEIGHT, 0));
    kiln_edit_float(&m->e, "spatial_scale", mnn_op_float(m, SCALE, 0));
    kiln_edit_int(&m->e, "sampling_ratio", kiln_max(mnn_op_int(m, SAMPLES, -1), 0));
    kiln_edit_string(&m->e, "coordinate_transformation_mode",
                     mnn_op_byte(m, IS_ALIGNED, 0) ? "half_pixel" : "output_half_pixel");
}

const mnn_op_type mnn_detection_ops[] = {
    {"DetectionOutput", 3, import_detections},
    {"DetectionPostProcess", 3, import_post_process},
    {"NonMaxSuppressionV2", 3, import_suppression},
    {"PriorBox", 2, import_priors},
    {"ROIAlign", 2, import_roi_align, MNN_CHANNELS_FIRST},
    {0},
};
