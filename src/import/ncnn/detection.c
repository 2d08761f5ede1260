/* The heads of SSD, YOLO and Faster R-CNN, for one picture. A box is x and y of one corner, and then of the other. */
#include "import/ncnn/ncnn.h"

#include <math.h>

/* Rows of (width, height). */
static int size_table(ncnn_importer *n, const float *sizes, int64_t count) {
    return kiln_edit_array(&n->e, NULL, KILN_F32, 2, (int64_t[]){count, 2}, sizes);
}

static int pair(ncnn_importer *n, float x, float y) { return size_table(n, (float[]){x, y}, 1); }
static int width_and_height(ncnn_importer *n, int x) { return NCNN_FORMULA(n, "float32([dim(x, -1), dim(x, -2)])", x); }

/* [height, width, 1, 2]: the column and the row of each of x's pixels. */
static int pixel_positions(ncnn_importer *n, int x) {
    const int i = NCNN_FORMULA(n, "Reshape(Range(0, dim(x, -2) * dim(x, -1), 1), [dim(x, -2), -1, 1, 1])", x);
    return NCNN_FORMULA(n, "float32(Concat(Mod(i, dim(x, -1)), i / dim(x, -1), axis=3))", i, x);
}

static int boxes_around(ncnn_importer *n, int centres, int sizes) {
    return NCNN_FORMULA(n, "Reshape(Concat(centres - sizes * 0.5, centres + sizes * 0.5, axis=-1), [-1, 4])", centres,
                        sizes);
}

/* A pair in which an unset number is replaced by that of `fallback`. */
static int pair_or(ncnn_importer *n, float x, float y, int fallback) {
    const int given = pair(n, x, y);
    return NCNN_FORMULA(n, "Where(Equal(given, -233.0), fallback, given)", given, fallback);
}

static int variances(ncnn_importer *n, int id) {
    const float values[] = {ncnn_float(n, id, 0.1F), ncnn_float(n, id + 1, 0.1F), ncnn_float(n, id + 2, 0.2F),
                            ncnn_float(n, id + 3, 0.2F)};
    return kiln_edit_array(&n->e, NULL, KILN_F32, 1, (int64_t[]){4}, values);
}

static float *add_size(float *end, double size, double ratio) {
    *end++ = (float)(size * sqrt(ratio));
    *end++ = (float)(size / sqrt(ratio));
    return end;
}

/* The sizes of the boxes at each pixel, in Caffe's order or MXNet's. */
static int prior_sizes(ncnn_importer *n, bool is_mxnet) {
    enum { MAX_PRIORS = 1 << 12 };
    const ncnn_array least = ncnn_floats(n, 0), most = ncnn_floats(n, 1), ratios = ncnn_floats(n, 2);
    const int64_t capacity = 2 * (int64_t)least.count * (1 + ratios.count);
    if (!least.count || capacity > MAX_PRIORS || (most.count && most.count != least.count))
        ncnn_fail(n, KILN_INVALID_FILE, "its sizes make no sense");
    float *sizes = ncnn_allocate(n, 2 * (size_t)capacity, sizeof *sizes), *end = sizes;
    if (!sizes) return KILN_NO_VALUE;
    for (int i = 0; i < least.count; i++) {
        end = add_size(end, least.at[i], 1);
        if (most.count) end = add_size(end, sqrt(least.at[i] * most.at[i]), 1);
        for (int j = 0; j < ratios.count && !is_mxnet; j++) {
            end = add_size(end, least.at[i], ratios.at[j]);
            if (ncnn_int(n, 7, 1)) end = add_size(end, least.at[i], 1 / ratios.at[j]);
        }
    }
    for (int j = 1; j < ratios.count && is_mxnet; j++) end = add_size(end, least.at[0], ratios.at[j]);
    return size_table(n, sizes, (end - sizes) / 2);
}

/* Caffe's has a row of boxes and one of their variances. MXNet's has the boxes alone, and needs no picture. */
static int import_prior_box(ncnn_importer *n, int x) {
    const int64_t width = ncnn_int(n, 9, 0), height = ncnn_int(n, 10, 0);
    const bool needs_picture = width == NCNN_UNSET || height == NCNN_UNSET,
               is_mxnet = needs_picture && n->layer->input_count == 1;
    const int grid = width_and_height(n, x), offset = ncnn_scalar(n, 13, 0), positions = pixel_positions(n, x);
    int sizes = prior_sizes(n, is_mxnet), picture = is_mxnet ? pair(n, 1, 1) : pair(n, (float)width, (float)height);
    if (is_mxnet) sizes = NCNN_FORMULA(n, "sizes * float32(dim(x, -2)) / grid", sizes, x, grid);
    if (needs_picture && !is_mxnet)
        picture = pair_or(n, (float)width, (float)height, width_and_height(n, ncnn_input(n, 1)));
    /* Parameters 14 and 15 are for MMDetection's models. */
    int step = NCNN_FORMULA(n, ncnn_int(n, 14, 0) ? "Ceil(picture / grid)" : "picture / grid", picture, grid);
    step = pair_or(n, ncnn_float(n, 11, NCNN_UNSET), ncnn_float(n, 12, NCNN_UNSET), step);
    int centres = NCNN_FORMULA(n, "(positions + offset) * step", positions, offset, step);
    if (ncnn_int(n, 15, 0)) centres = NCNN_OP(n, "Sub", centres, offset);
    int boxes = boxes_around(n, NCNN_OP(n, "Div", centres, picture), NCNN_OP(n, "Div", sizes, picture));
    if (ncnn_int(n, 8, 0)) boxes = kiln_edit_clip(&n->e, boxes, 0, 1);
    n->outputs[0].rank = is_mxnet ? 1 : 2;
    if (is_mxnet) return NCNN_FORMULA(n, "Reshape(boxes, [1, -1])", boxes);
    const int spread = variances(n, 3);
    return NCNN_FORMULA(n, "Reshape(Concat(boxes, Expand(spread, Shape(boxes)), axis=0), [1, 2, -1])", boxes, spread);
}

/* Rows of (class, box), from scores that have a row for each class. Only the `candidates` best of a class take part. */
static int suppress(ncnn_importer *n, int boxes, int scores, int64_t candidates, int64_t most, float overlap,
                    float least_score) {
    if (candidates > 0) {
        int best;
        const int positions = kiln_edit_top(&n->e, scores, candidates, &best),
                  none = kiln_edit_scalar(&n->e, -INFINITY);
        scores = NCNN_FORMULA(n, "ScatterElements(Expand(none, Shape(scores)), positions, best, axis=1)", none, scores,
                              positions, best);
    }
    const int limit = NCNN_INTS(n, most), iou = kiln_edit_scalar(&n->e, overlap),
              least = kiln_edit_scalar(&n->e, least_score);
    return NCNN_FORMULA(
        n, "Slice(NonMaxSuppression(Unsqueeze(boxes, [0]), Unsqueeze(scores, [0]), limit, iou, least), [1], [3], [1])",
        boxes, scores, limit, iou, least);
}

/* A row of class, score and box for each detection, the best first. Class 0 is the background. MXNet's form has no
 * number of classes, a row of scores for each class, and its variances as parameters. */
static int import_detection_output(ncnn_importer *n, int x) {
    const bool is_mxnet = ncnn_int(n, 0, 0) == NCNN_UNSET;
    const int given = ncnn_input(n, 2), confidence = ncnn_input(n, 1);
    const int priors =
        NCNN_FORMULA(n, is_mxnet ? "Reshape(given, [-1, 4])" : "Gather(Reshape(given, [2, -1, 4]), 0)", given);
    const int spread = is_mxnet ? variances(n, 5) : NCNN_FORMULA(n, "Gather(Reshape(given, [2, -1, 4]), 1)", given);
    const int low = NCNN_FORMULA(n, "Slice(priors, [0], [2], [1])", priors),
              high = NCNN_FORMULA(n, "Slice(priors, [2], [4], [1])", priors);
    const int deltas = NCNN_FORMULA(n, "Reshape(x, Shape(priors)) * spread", x, priors, spread);
    const int centres = NCNN_FORMULA(n, "(low + high) * 0.5", low, high);
    const int boxes = kiln_edit_decode_boxes(&n->e, deltas, centres, NCNN_OP(n, "Sub", high, low));
    int scores = NCNN_FORMULA(n,
                              is_mxnet ? "Reshape(confidence, [-1, dim(priors, 0)])"
                                       : "Transpose(Reshape(confidence, [dim(priors, 0), -1]))",
                              confidence, priors);
    scores = NCNN_FORMULA(n, "Slice(scores, [1], dim(scores, 0))", scores);
    const int64_t most = ncnn_int(n, 3, 100) < 0 ? INT32_MAX : ncnn_int(n, 3, 100);
    const int kept =
        suppress(n, boxes, scores, ncnn_int(n, 2, 300), most, ncnn_float(n, 1, 0.05F), ncnn_float(n, 4, 0.5F));
    const int score = NCNN_OP(n, "GatherND", scores, kept), best = kiln_edit_top(&n->e, score, most, NULL);
    return NCNN_FORMULA(n,
                        "Unsqueeze(Gather(Concat(float32(Slice(kept, [0], [1], [1]) + 1), Unsqueeze(score, [1]), "
                        "GatherND(boxes, Slice(kept, [1], [2], [1])), axis=1), best), [0])",
                        kept, score, boxes, best);
}

/* The sizes of the anchors of input `index`. YOLOv3 picks them by a mask, and gives them in the picture's pixels. */
static int yolo_anchors(ncnn_importer *n, int index, int64_t count, bool is_v3) {
    const ncnn_array sizes = ncnn_floats(n, 4), mask = ncnn_floats(n, 5), strides = ncnn_floats(n, 6);
    bool is_whole = is_v3 ? mask.count >= (index + 1) * count && index < strides.count : sizes.count >= 2 * count;
    float *chosen = is_whole ? ncnn_allocate(n, 2 * (size_t)count, sizeof *chosen) : NULL;
    for (int64_t i = 0; chosen && is_whole && i < 2 * count; i++) {
        const double position = is_v3 ? 2 * trunc(mask.at[index * count + i / 2]) + (double)(i % 2) : (double)i;
        is_whole = position >= 0 && position < sizes.count;
        if (is_whole) chosen[i] = (float)sizes.at[(int)position];
    }
    if (!is_whole) ncnn_fail(n, KILN_INVALID_FILE, "it lacks anchors");
    if (n->e.status) return KILN_NO_VALUE;
    const int anchors = size_table(n, chosen, count), grid = width_and_height(n, n->inputs[index].value);
    const int stride = kiln_edit_scalar(&n->e, is_v3 ? (float)strides.at[index] : 1);
    return NCNN_FORMULA(n, "anchors / Floor(grid * stride)", anchors, grid, stride);
}

/* Rows as DetectionOutput's. A box competes with all others, whatever their classes. */
static int import_yolo(ncnn_importer *n, int x) {
    const bool is_v3 = strchr(n->type->name, '3');
    const int64_t count = ncnn_positive(n, 1, 5);
    const int shape = NCNN_INTS(n, count, 5 + ncnn_positive(n, 0, 20));
    int *tables = ncnn_allocate(n, (size_t)n->layer->input_count, sizeof *tables);
    for (int i = 0; i < n->layer->input_count && !n->e.status; i++) {
        x = n->inputs[i].value;
        const int anchors = yolo_anchors(n, i, count, is_v3), grid = width_and_height(n, x),
                  positions = pixel_positions(n, x);
        x = NCNN_FORMULA(n, "Transpose(Reshape(x, [shape, Shape(x, start=2)]), perm=[2, 3, 0, 1])", x, shape);
        const int centres =
            NCNN_FORMULA(n, "(positions + Sigmoid(Slice(x, [0], [2], [3]))) / grid", positions, x, grid);
        const int boxes =
            boxes_around(n, centres, NCNN_FORMULA(n, "Exp(Slice(x, [2], [4], [3])) * anchors", x, anchors));
        const int object = NCNN_FORMULA(n, "Reshape(Slice(x, [4], [5], [3]), [-1, 1])", x);
        const int classes = NCNN_FORMULA(n, "Flatten(Slice(x, [5], dim(x, 3), [3]), axis=3)", x);
        const int score = NCNN_FORMULA(n, n->type->formula, object, classes);
        tables[i] = NCNN_FORMULA(n, "Concat(float32(ArgMax(classes, axis=1) + 1), score, boxes, axis=1)", classes,
                                 score, boxes);
    }
    x = kiln_edit_concat(&n->e, n->layer->input_count, tables, 0);
    const int boxes = NCNN_FORMULA(n, "Slice(x, [2], [6], [1])", x),
              scores = NCNN_FORMULA(n, "Transpose(Slice(x, [1], [2], [1]))", x);
    const int kept = suppress(n, boxes, scores, 0, INT32_MAX, ncnn_float(n, 3, 0.45F),
                              nextafterf(ncnn_float(n, 2, 0.01F), -INFINITY));
    return NCNN_FORMULA(n, "Unsqueeze(Gather(x, Gather(kept, 1, axis=1)), [0])", x, kept);
}

/* Its inputs are scores, box deltas, and the picture's height, width and scale. The anchors are always the same nine.
 */
static int import_proposal(ncnn_importer *n, int x) {
    enum { ANCHORS = 9 };
    const float base = (float)ncnn_positive(n, 1, 16);
    float table[ANCHORS][2];
    for (int i = 0; i < ANCHORS; i++) {
        const float ratio = ldexpf(0.5F, i / 3), scale = ldexpf(8, i % 3), width = roundf(base / sqrtf(ratio));
        table[i][0] = width * scale;
        table[i][1] = roundf(width * ratio) * scale;
    }
    const int positions = pixel_positions(n, x), stride = kiln_edit_scalar(&n->e, (float)ncnn_int(n, 0, 16));
    const int middle = kiln_edit_scalar(&n->e, base / 2), least = kiln_edit_scalar(&n->e, (float)ncnn_int(n, 5, 16));
    const int given = ncnn_input(n, 1), info = NCNN_OP(n, "Reshape", ncnn_input(n, 2), NCNN_INTS(n, -1));
    const int deltas =
        NCNN_FORMULA(n, "Transpose(Reshape(given, [9, 4, Shape(given, start=2)]), perm=[2, 3, 0, 1])", given);
    const int centres = NCNN_FORMULA(n, "positions * stride + middle", positions, stride, middle);
    int boxes = kiln_edit_decode_boxes(&n->e, deltas, centres, size_table(n, table[0], ANCHORS));
    boxes = NCNN_FORMULA(n, "Max(Min(Reshape(boxes, [-1, 4]), Gather(info, [1, 0, 1, 0]) - 1.0), 0.0)", boxes, info);
    const int side = NCNN_FORMULA(
        n, "ReduceMin(Slice(boxes, [2], [4], [1]) - Slice(boxes, [0], [2], [1]), [1], keepdims=0) + 1.0", boxes);
    const int none = kiln_edit_scalar(&n->e, -INFINITY);
    const int scores = NCNN_FORMULA(n,
                                    "Where(Less(side, least * Gather(info, 2)), none, "
                                    "Flatten(Transpose(Slice(x, [9], [18], [1]), perm=[0, 2, 3, 1])))",
                                    side, least, info, none, x);
    int kept = suppress(n, boxes, scores, ncnn_int(n, 2, 6000), ncnn_int(n, 3, 300), ncnn_float(n, 4, 0.7F), -INFINITY);
    kept = NCNN_FORMULA(n, "Unsqueeze(Slice(kept, [1], [2], [1]), [0])", kept);
    ncnn_set_output(n, 1, NCNN_FORMULA(n, "Gather(Transpose(scores), kept)", scores, kept), 3);
    return NCNN_OP(n, "Gather", boxes, kept);
}

/* ---- Pooling over a region: the first box of the second input ---- */

static int first_box(ncnn_importer *n) {
    const int boxes = ncnn_input(n, 1);
    return NCNN_FORMULA(n, "Slice(Flatten(boxes), [0], [4], [1])", boxes);
}

static int import_roi_pooling(ncnn_importer *n, int x) {
    const int box = first_box(n), bins = NCNN_INTS(n, ncnn_positive(n, 1, 0), ncnn_positive(n, 0, 0)),
              scale = ncnn_scalar(n, 2, 1);
    return NCNN_FORMULA(n, "MaxRoiPool(x, Pad(box, [0, 1, 0, 0]), pooled_shape=bins, spatial_scale=scale)", x, box,
                        bins, scale);
}

/* The bins of a box along x (0) or y (1). */
typedef struct bins {
    int starts, length; /* [bin, 1], and one number */
    int size, pixels;   /* of the picture's axis, and 0 to size - 1 */
} bins;

static bins bins_along(ncnn_importer *n, int x, int box, int direction, int64_t default_count, float least_length) {
    const int i = kiln_edit_integer(&n->e, direction), least = kiln_edit_scalar(&n->e, least_length);
    const int count = kiln_edit_scalar(&n->e, (float)ncnn_positive(n, direction, default_count));
    const int low = NCNN_FORMULA(n, "Gather(box, i, axis=1)", box, i);
    const int length =
        NCNN_FORMULA(n, "Max(Gather(box, i + 2, axis=1) - low, least) / count", box, i, low, least, count);
    const int size = NCNN_FORMULA(n, "float32(Gather(Shape(x), 3 - i))", x, i);
    return (bins){.starts =
                      NCNN_FORMULA(n, "low + Unsqueeze(Range(0.0, count, 1.0), [1]) * length", low, count, length),
                  .length = length,
                  .size = size,
                  .pixels = NCNN_FORMULA(n, "Range(0.0, size, 1.0)", size)};
}

/* Each bin averages its pixels in a channel of its own. */
static int import_position_sensitive_pooling(ncnn_importer *n, int x) {
    int box = first_box(n), weights[2];
    const int scale = ncnn_scalar(n, 2, 0.0625F);
    box = NCNN_FORMULA(n, "Floor(box + float32([0, 0, 1, 1]) + 0.5) * scale", box, scale);
    for (int i = 0; i < 2; i++) {
        const bins b = bins_along(n, x, box, i, 7, 0.1F);
        const int starts = b.starts, length = b.length, pixels = b.pixels;
        const int inside =
            NCNN_FORMULA(n, "float32(And(GreaterOrEqual(pixels, Floor(starts)), Less(pixels, starts + length)))",
                         pixels, starts, length);
        weights[i] = NCNN_FORMULA(n, "inside / Max(ReduceSum(inside, [1]), 1.0)", inside);
    }
    const int columns = weights[0], rows = weights[1];
    x = NCNN_FORMULA(n, "Reshape(x, [0, -1, dim(rows, 0), dim(columns, 0), Shape(x, start=2)])", x, rows, columns);
    return NCNN_FORMULA(n, "ReduceSum(x * Unsqueeze(rows, [1, 3]) * Unsqueeze(columns, [1]), [4, 5], keepdims=0)", x,
                        rows, columns);
}

/* Version 1 is ONNX's. Version 0 cuts each bin to the picture before it places its samples, each of which weighs the
 * two nearest pixels of an axis. */
static int import_roi_align(ncnn_importer *n, int x) {
    const bool is_aligned = ncnn_int(n, 4, 0);
    const int64_t samples = kiln_max(ncnn_int(n, 3, 0), 0);
    const int scale = ncnn_scalar(n, 2, 1);
    int box = first_box(n), weights[2];
    if (ncnn_choice(n, 5, 0, 0, 1)) {
        x = NCNN_FORMULA(n, "RoiAlign(x, box, [0], spatial_scale=scale)", x, box, scale);
        kiln_edit_int(&n->e, "output_width", ncnn_positive(n, 0, 0));
        kiln_edit_int(&n->e, "output_height", ncnn_positive(n, 1, 0));
        kiln_edit_int(&n->e, "sampling_ratio", samples);
        kiln_edit_string(&n->e, "coordinate_transformation_mode", is_aligned ? "half_pixel" : "output_half_pixel");
        return x;
    }
    box = NCNN_FORMULA(n, is_aligned ? "box * scale - 0.5" : "box * scale", box, scale);
    for (int i = 0; i < 2; i++) {
        const bins b = bins_along(n, x, box, i, 0, !is_aligned);
        const int starts = b.starts, length = b.length, pixels = b.pixels, size = b.size;
        const int span =
            NCNN_FORMULA(n, "Clip(starts + length, 0.0, size) - Clip(starts, 0.0, size)", starts, length, size);
        const int most = samples ? kiln_edit_scalar(&n->e, (float)samples) : size;
        const int count = samples ? most : NCNN_FORMULA(n, "Max(Ceil(span), 1.0)", span);
        const int k = NCNN_FORMULA(n, "Reshape(Range(0.5, most, 1.0), [-1, 1, 1])", most);
        const int places = NCNN_FORMULA(n, "Min(Clip(starts, 0.0, size) + k * length / count, size - 1.0)", starts,
                                        size, k, length, count);
        weights[i] = NCNN_FORMULA(
            n,
            "ReduceSum(Where(And(Less(k, count), Greater(span, 0.0)), Relu(1.0 - Abs(places - pixels)), 0.0), "
            "[0], keepdims=0) / count",
            k, count, span, places, pixels);
    }
    const int columns = weights[0], rows = weights[1];
    return NCNN_FORMULA(n, "MatMul(MatMul(rows, x), Transpose(columns))", rows, x, columns);
}

const ncnn_layer_type ncnn_detection_layers[] = {
    {"DetectionOutput", import_detection_output, .least_inputs = 3, .output_rank = 2},
    {"PSROIPooling", import_position_sensitive_pooling, .least_inputs = 2, .input_rank = 3},
    {"PriorBox", import_prior_box, .least_inputs = 1, .input_rank = 3},
    {"Proposal", import_proposal, .least_inputs = 3, .input_rank = 3},
    {"ROIAlign", import_roi_align, .least_inputs = 2, .input_rank = 3},
    {"ROIPooling", import_roi_pooling, .least_inputs = 2, .input_rank = 3},
    {"YoloDetectionOutput", import_yolo, .least_inputs = 1, .input_rank = 3, .output_rank = 2,
     .formula = "Sigmoid(object) * ReduceMax(Softmax(classes), [1])"},
    /* This score is ncnn's own, which is not quite the product of two sigmoids. */
    {"Yolov3DetectionOutput", import_yolo, .least_inputs = 1, .input_rank = 3, .output_rank = 2,
     .formula = "1.0 / (1.0 + Exp(Neg(object)) * (1.0 + Exp(Neg(ReduceMax(classes, [1])))))"},
    {0},
};
