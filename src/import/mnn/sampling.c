/* Interpolation: to other sizes, and at a grid's positions. */
#include "import/mnn/mnn.h"

#include <string.h>

static int scaled_size(mnn_importer *m, int axes, const float *factors) {
    const int sizes = kiln_edit_cast(&m->e, kiln_edit_sizes(&m->e, mnn_input(m, 0), 2, axes), KILN_F32);
    return kiln_edit_cast(
        &m->e, MNN_OP(m, "Mul", sizes, kiln_edit_array(&m->e, NULL, KILN_F32, 1, (int64_t[]){axes}, factors)),
        KILN_I64);
}

/* `sizes` are those of the last axes. */
static int resize_to(mnn_importer *m, int sizes) {
    const int kept = MNN_OP(m, "Slice", MNN_OP(m, "Shape", mnn_input(m, 0)), MNN_INTS(m, 0),
                            MNN_OP(m, "Neg", MNN_OP(m, "Shape", sizes)));
    return MNN_OP(m, "Resize", mnn_input(m, 0), KILN_NO_VALUE, KILN_NO_VALUE,
                  kiln_edit_concat(&m->e, 2, (int[]){kept, sizes}, 0));
}

static void import_interp(mnn_importer *m) {
    enum {
        X_SCALE,
        Y_SCALE,
        WIDTH,
        HEIGHT,
        MODE,
        ALIGNS_CORNERS,
        HAS_HALF_PIXELS,
        CUBIC_A = 9,
        TRANSFORM,
        Z_SCALE,
        DEPTH
    };
    enum { FLOOR = 1, LINEAR, CUBIC, ROUND };
    enum { UNSET, CORNERS, HALF_PIXEL, ASYMMETRIC = 4, TF_HALF_PIXEL };
    static const char *const transforms[] = {NULL,         "align_corners",       "half_pixel", "pytorch_half_pixel",
                                             "asymmetric", "tf_half_pixel_for_nn"};
    const int mode = mnn_op_int(m, MODE, 0);
    int transform = mnn_op_byte(m, TRANSFORM, UNSET);
    if (transform == UNSET)
        transform = mnn_op_byte(m, HAS_HALF_PIXELS, 0) && mode != FLOOR ? HALF_PIXEL
                    : mnn_op_byte(m, ALIGNS_CORNERS, 0)                 ? CORNERS
                                                                        : ASYMMETRIC;
    /* The converter keeps TFLite's flags, but not how its nearest mode rounds with them. */
    const bool is_tflite_nearest = m->source == MNN_FROM_TFLITE && mode == FLOOR;
    if (is_tflite_nearest && transform == HALF_PIXEL) transform = TF_HALF_PIXEL;
    const char *rounding = mode == FLOOR ? "floor" : "round_prefer_floor";
    if (is_tflite_nearest && transform == CORNERS) rounding = "round_prefer_ceil";
    if (mode < FLOOR || mode > ROUND || transform < 0 || transform >= (int)KILN_COUNT(transforms))
        mnn_refuse(m, "in this mode");
    const int axes = strstr(m->op.type->name, "3D") ? 3 : 2;
    if (m->op.input_count == 1 && m->op.inputs[0].rank >= 0 && m->op.inputs[0].rank != 2 + axes)
        mnn_refuse(m, "on this many axes");
    const int64_t sizes[] = {mnn_op_int(m, DEPTH, 0), mnn_op_int(m, HEIGHT, 0), mnn_op_int(m, WIDTH, 0)};
    const float factors[] = {mnn_op_float(m, Z_SCALE, 0), mnn_op_float(m, Y_SCALE, 0), mnn_op_float(m, X_SCALE, 0)};
    if (m->e.status) return;
    if (m->op.input_count > 1)
        m->op.outputs[0].value = m->op.inputs[1].type == KILN_F32
                                     ? MNN_OP(m, "Resize", mnn_input(m, 0), KILN_NO_VALUE, mnn_input(m, 1))
                                     : resize_to(m, mnn_indices(m, 1));
    else if (sizes[1] && sizes[2])
        m->op.outputs[0].value = resize_to(m, kiln_edit_list(&m->e, (size_t)axes, sizes + 3 - axes));
    else
        m->op.outputs[0].value = resize_to(m, scaled_size(m, axes, factors + 3 - axes));
    kiln_edit_string(&m->e, "mode", mode == LINEAR ? "linear" : mode == CUBIC ? "cubic" : "nearest");
    kiln_edit_string(&m->e, "nearest_mode", rounding);
    kiln_edit_string(&m->e, "coordinate_transformation_mode", transforms[transform]);
    kiln_edit_float(&m->e, "cubic_coeff_a", mnn_op_float(m, CUBIC_A, -0.75F));
}

static void import_resize(mnn_importer *m) {
    enum { X_SCALE, Y_SCALE };
    m->op.outputs[0].value =
        resize_to(m, scaled_size(m, 2, (float[]){mnn_op_float(m, Y_SCALE, 0), mnn_op_float(m, X_SCALE, 0)}));
    kiln_edit_string(&m->e, "mode", "linear");
    kiln_edit_string(&m->e, "coordinate_transformation_mode", "asymmetric");
}

static void import_grid_sample(mnn_importer *m) {
    enum { IS_NEAREST, BORDER, ALIGNS_CORNERS, IS_BACKWARD };
    static const char *const borders[] = {"zeros", "border", "reflection"};
    const unsigned border = (unsigned)mnn_op_byte(m, BORDER, 0), mode = (unsigned)mnn_op_byte(m, IS_NEAREST, 0);
    if (border >= KILN_COUNT(borders) || mode > 1 || mnn_op_byte(m, IS_BACKWARD, 0)) mnn_refuse(m, "in this mode");
    if (m->e.status) return;
    m->op.outputs[0].value = MNN_OP(m, "GridSample", mnn_input(m, 0), mnn_input(m, 1));
    kiln_edit_string(&m->e, "mode", mode ? "nearest" : "linear");
    kiln_edit_string(&m->e, "padding_mode", borders[border]);
    kiln_edit_int(&m->e, "align_corners", mnn_op_byte(m, ALIGNS_CORNERS, 0));
}

const mnn_op_type mnn_sampling_ops[] = {
    {"GridSample", 2, import_grid_sample, MNN_CHANNELS_FIRST},
    {"Interp", 1, import_interp, MNN_CHANNELS_FIRST | MNN_KEEPS_SCALE},
    {"Interp3D", 1, import_interp, MNN_CHANNELS_FIRST},
    {"Resize", 1, import_resize, MNN_CHANNELS_FIRST | MNN_KEEPS_SCALE},
    {0},
};
