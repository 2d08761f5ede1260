/* A picture model between conversions from and to interleaved pixels. They are ordinary nodes, so they run on the
 * device and fuse like any others. */
#include "analysis/picture.h"
#include "import/pieces.h"

#include <string.h>

typedef struct request {
    const kiln_picture_geometry *geometry;
    const kiln_pixel_conversion *conversion;
} request;

static float white_of(kiln_type type) { return type == KILN_U8 ? UINT8_MAX : type == KILN_U16 ? UINT16_MAX : 1; }

static int cast(kiln_editor *e, int x, kiln_type type) {
    if (type == KILN_U8 || type == KILN_U16) x = KILN_EDIT_OP(e, "Round", kiln_edit_clip(e, x, 0, white_of(type)));
    return kiln_edit_cast(e, x, type);
}

/* The part of the repeated input that lies under the model's output. */
static int enlarge(kiln_editor *e, int x, const kiln_picture_geometry *g) {
    const float scales[] = {(float)g->scale, (float)g->scale, 1};
    x = KILN_EDIT_OP(e, "Resize", x, KILN_NO_VALUE, kiln_edit_array(e, NULL, KILN_F32, 1, (int64_t[]){3}, scales));
    const int64_t top = g->crop[0] / 2, left = g->crop[1] / 2;
    return KILN_EDIT_OP(e, "Slice", x, kiln_edit_list(e, KILN_LIST(top, left)),
                        kiln_edit_list(e, KILN_LIST(g->crop[0] ? top - g->crop[0] : INT64_MAX,
                                                    g->crop[1] ? left - g->crop[1] : INT64_MAX)));
}

void kiln_picture_connect(kiln_editor *e, int from, int to) {
    kiln_edit_node(
        e,
        &(kiln_node){
            .op = "Identity", .opset = e->opset, .input_count = 1, .inputs = &from, .output_count = 1, .outputs = &to});
}

/* Feeds the model's own input from pixels, and yields those as floats in the model's range. */
static int add_front(kiln_editor *e, const request *r, int own_input, const kiln_port *port) {
    const kiln_type type = r->conversion->input;
    const int pixels = kiln_edit_input(e, "pixels", type, 3, (int64_t[]){-1, -1, r->geometry->channels});
    const int scaled = kiln_edit_times(e, cast(e, pixels, KILN_F32), r->conversion->white / white_of(type));
    int x = cast(e, scaled, kiln_picture_type(port));
    if (r->geometry->layout == KILN_NCHW) x = kiln_edit_transpose(e, x, KILN_LIST(2, 0, 1));
    if (kiln_picture_rank(port) == 4) x = KILN_EDIT_OP(e, "Unsqueeze", x, kiln_edit_list(e, KILN_LIST(0)));
    kiln_picture_connect(e, x, own_input);
    return scaled;
}

static void add_back(kiln_editor *e, const request *r, int y, int rank, int scaled_input) {
    if (rank == 4) y = KILN_EDIT_OP(e, "Squeeze", y, kiln_edit_list(e, KILN_LIST(0)));
    if (r->geometry->layout == KILN_NCHW) y = kiln_edit_transpose(e, y, KILN_LIST(1, 2, 0));
    y = cast(e, y, KILN_F32);
    if (r->conversion->add_input) y = KILN_EDIT_OP(e, "Add", y, enlarge(e, scaled_input, r->geometry));
    const kiln_type type = r->conversion->output;
    kiln_edit_output(e, cast(e, kiln_edit_times(e, y, white_of(type) / r->conversion->white), type));
    kiln_edit_output(e, KILN_EDIT_OP(e, "ReduceSum", y, kiln_edit_list(e, KILN_LIST(1, 2))));
    kiln_edit_int(e, "keepdims", 0);
}

static kiln_status wrap(kiln_network *network, void *user, kiln_error *err) {
    kiln_editor e = kiln_edit(network, 21, err);
    kiln_graph *graph = &network->main;
    const int input = graph->inputs.items[0], output = graph->outputs.items[0];
    const kiln_port port = network->values.items[input].port;
    const size_t own_count = graph->nodes.count;
    const kiln_node *own = kiln_arena_copy(&network->arena, graph->nodes.items, own_count, sizeof *own);
    if (!own) return kiln_out_of_memory(err);
    graph->inputs.count = graph->outputs.count = graph->nodes.count = 0;
    const int scaled = add_front(&e, user, input, &port);
    for (size_t i = 0; i < own_count; i++)
        if (!KILN_APPEND(graph->nodes, own[i])) return kiln_out_of_memory(err);
    add_back(&e, user, output, kiln_picture_rank(&port), scaled);
    return e.status;
}

static bool is_pixel_type(kiln_type type) { return type == KILN_U8 || type == KILN_U16 || type == KILN_F32; }

kiln_status kiln_model_for_pixels(const kiln_model *model, const kiln_picture_geometry *geometry,
                                  const kiln_pixel_conversion *conversion, kiln_model **out, kiln_error *err) {
    if (out) *out = NULL;
    if (!model || !geometry || kiln_model_input_count(model) != 1 || !kiln_model_output_count(model))
        return kiln_fail(err, KILN_INVALID_ARGUMENT, "a picture model and its geometry are needed");
    if (!conversion || !is_pixel_type(conversion->input) || !is_pixel_type(conversion->output) ||
        !(conversion->white > 0))
        return kiln_fail(err, KILN_INVALID_ARGUMENT, "pixels are uint8, uint16 or float32, and white is positive");
    return kiln_model_derive(model, wrap, &(request){geometry, conversion}, out, err);
}
