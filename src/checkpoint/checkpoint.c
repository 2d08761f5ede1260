/* From a file to a model: read the weights, recognise the architecture, and write its graph. */
#include "base/file.h"
#include "base/signature.h"
#include "base/strings.h"
#include "checkpoint/architectures/architectures.h"

#include <kiln/checkpoint.h>

#define EXPORT_IT                                                                                                      \
    "To run it, export it to ONNX: load it with spandrel or its authors' code and call torch.onnx.export() with "      \
    "dynamic height and width, or use chaiNNer's \"Convert To ONNX\""

/* The first row whose weight is in the file decides. HAT has SwinIR's weights too, and so comes before it. */
static const struct architecture {
    const char *name, *weight;
    ck_value (*forward)(ck_module root);
} architectures[] = {
    {"ESRGAN", "model.1.sub.0.RDB1.conv1.0.weight", ck_esrgan},
    {"ESRGAN", "RRDB_trunk.0.RDB1.conv1.weight", ck_esrgan},
    {"ESRGAN", "body.0.rdb1.conv1.weight", ck_esrgan},
    {"Compact", "body.1.weight", ck_compact},
    {"SPAN", "block_1.c1_r.eval_conv.weight", ck_span},
    {"RealPLKSR", "feats.1.channel_mixer.0.weight", ck_plksr},
    {"PLKSR", "feats.1.channe_mixer.0.weight", ck_plksr},
    {"DAT", "layers.0.blocks.0.attn.attns.0.rpe_biases", ck_dat},
    {"HAT", "layers.0.residual_group.overlap_attn.qkv.weight", ck_hat},
    {"SwinIR", "layers.0.residual_group.blocks.0.attn.relative_position_bias_table", ck_swinir},
    {"OmniSR", "residual_layer.0.residual_layer.0.layer.0.fn.0.weight", ck_omnisr},
};

typedef struct recognised {
    const struct architecture *architecture;
    ck_weights *weights;
} recognised;

/* Many architectures add layers to one of these. To leave those out would give a wrong picture. */
static void require_all_used(ck_graph *graph, const ck_weights *weights) {
    for (size_t i = 0; i < weights->list.count; i++)
        if (!weights->list.items[i]->used) ck_refuse(graph, "\"%s\" is no part of that", weights->list.items[i]->name);
}

static void describe(ck_graph *graph, void *user) {
    const recognised *r = user;
    const ck_module root = {graph, &(ck_network){r->weights}, ""};
    ck_graph_metadata(graph, "architecture", r->architecture->name);
    ck_output(root, r->architecture->forward(root));
    require_all_used(graph, r->weights);
}

static kiln_status build_model(ck_weights *weights, kiln_model **out, kiln_error *err) {
    for (size_t i = 0; i < KILN_COUNT(architectures); i++) {
        if (!ck_weights_find(weights, architectures[i].weight)) continue;
        kiln_error cause;
        const kiln_status status = ck_graph_build(describe, &(recognised){&architectures[i], weights}, out, &cause);
        if (status != KILN_UNSUPPORTED) return status ? kiln_fail(err, status, "%s", cause.message) : KILN_OK;
        return kiln_fail(err, status, "it resembles %s, but %s. " EXPORT_IT, architectures[i].name, cause.message);
    }
    return kiln_fail(err, KILN_UNSUPPORTED,
                     "its architecture is unknown (the first weight is \"%s\"). kiln reads ESRGAN, Compact, SPAN, "
                     "PLKSR, RealPLKSR, DAT, SwinIR, OmniSR and HAT checkpoints. " EXPORT_IT,
                     weights->list.items[0]->name);
}

static kiln_status refuse_other_file(ck_bytes file, kiln_error *err) {
    const char *placeholder = kiln_describe_placeholder(file.data, file.size);
    return kiln_fail(err, KILN_INVALID_FILE, "the file is %s",
                     placeholder ? placeholder : "neither a PyTorch checkpoint nor a safetensors file");
}

static kiln_status read_weights(ck_bytes file, ck_weights *weights, kiln_error *err) {
    weights->file_bytes = file.size;
    if (ck_is_safetensors(file))
        KILN_TRY(ck_read_safetensors(file, weights, err));
    else if (ck_is_torch(file))
        KILN_TRY(ck_read_torch(file, weights, err));
    else
        return refuse_other_file(file, err);
    return ck_weights_finish(weights, err);
}

/* If the bytes are `mapping`'s, it is closed as soon as they have been read. */
static kiln_status load(ck_bytes file, kiln_mapped_file *mapping, kiln_model **out, kiln_error *err) {
    ck_weights weights = {0};
    kiln_status status = read_weights(file, &weights, err);
    if (mapping) kiln_file_unmap(mapping);
    if (!status) status = build_model(&weights, out, err);
    ck_weights_free(&weights);
    return status;
}

kiln_status kiln_checkpoint_load_memory(const void *bytes, size_t size, kiln_model **out, kiln_error *err) {
    if (!out) return kiln_fail(err, KILN_INVALID_ARGUMENT, "there is nowhere to return the model");
    *out = NULL;
    return load((ck_bytes){bytes, bytes ? size : 0}, NULL, out, err);
}

kiln_status kiln_checkpoint_load(const char *path, kiln_model **out, kiln_error *err) {
    if (out) *out = NULL;
    if (!path || !out) return kiln_fail(err, KILN_INVALID_ARGUMENT, "there is no path, or nowhere to return the model");
    kiln_mapped_file file;
    kiln_status status = kiln_file_map(path, &file, err);
    if (!status) status = load((ck_bytes){file.data, file.size}, &file, out, err);
    return status ? kiln_error_wrap(err, status, "loading \"%s\"", path) : KILN_OK;
}

bool kiln_is_checkpoint(const void *bytes, size_t size) {
    const ck_bytes file = {bytes, bytes ? size : 0};
    return ck_is_safetensors(file) || ck_is_torch(file);
}

bool kiln_is_checkpoint_path(const char *path) {
    static const char *const endings[] = {".pth", ".pt", ".ckpt", ".safetensors"};
    for (size_t i = 0; path && i < KILN_COUNT(endings); i++)
        if (kiln_ends_with_any_case(path, endings[i])) return true;
    return false;
}

kiln_status kiln_model_load_any(const char *path, kiln_model **out, kiln_error *err) {
    return kiln_is_checkpoint_path(path) ? kiln_checkpoint_load(path, out, err) : kiln_model_load(path, out, err);
}
