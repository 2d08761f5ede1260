#include "checkpoint/read/weights.h"

#include "base/limits.h"
#include "base/math.h"

#include <stdlib.h>

enum { MOST_WEIGHTS = 1 << 16, LONGEST_NAME = 1024 };

bool ck_is_needed(const char *name) {
    static const char *const unneeded[] = {"attn_mask",           "attn_mask_0", "attn_mask_1",
                                           "num_batches_tracked", "total_ops",   "total_params"};
    const char *dot = strrchr(name, '.');
    for (size_t i = 0; i < KILN_COUNT(unneeded); i++)
        if (!strcmp(dot ? dot + 1 : name, unneeded[i])) return false;
    return true;
}

kiln_status ck_weights_charge(ck_weights *weights, double bytes, kiln_error *err) {
    const double limit = KILN_LIMIT(0x1p26, 0x1p18) + 16 * (double)weights->file_bytes;
    if ((double)weights->decoded_bytes + bytes > limit)
        return kiln_fail(err, KILN_UNSUPPORTED,
                         "the tensors expand to over %.0f MiB, the limit for a file of this size", limit / 0x1p20);
    weights->decoded_bytes += (uint64_t)bytes;
    return KILN_OK;
}

/* A dense host array's elements stay where they are after it is unmapped. */
static kiln_status elements_of(kiln_tensor *tensor, void **data, kiln_error *err) {
    KILN_TRY(kiln_tensor_map(tensor, KILN_READ_WRITE, data, err));
    return kiln_tensor_unmap(tensor, err);
}

kiln_status ck_storage_create(ck_weights *weights, kiln_type type, uint64_t bytes, kiln_tensor **out, void **data,
                              kiln_error *err) {
    *out = NULL;
    KILN_TRY(ck_weights_charge(weights, (double)bytes, err));
    if (bytes % kiln_type_size(type))
        return kiln_fail(err, KILN_INVALID_FILE, "its data is no whole number of %s elements", kiln_type_name(type));
    const int64_t count = (int64_t)(bytes / kiln_type_size(type));
    KILN_TRY(kiln_tensor_create(NULL, type, 1, &count, out, err));
    return elements_of(*out, data, err);
}

static bool is_row_major(const ck_layout *layout) {
    int64_t stride = 1;
    for (int i = layout->rank - 1; i >= 0 && layout->strides; i--) {
        if (layout->shape[i] != 1 && layout->strides[i] != stride) return false;
        stride *= layout->shape[i];
    }
    return true;
}

static kiln_status convert(ck_weights *weights, kiln_tensor *storage, const ck_layout *layout, ck_weight *weight,
                           kiln_error *err) {
    const kiln_type type = kiln_tensor_type(storage);
    kiln_tensor *view;
    if (kiln_tensor_view(storage, type, layout->offset, layout->rank, layout->shape, layout->strides, &view, NULL))
        return kiln_fail(err, KILN_INVALID_FILE, "its shape does not fit its data");
    weight->count = (int64_t)kiln_tensor_count(view);
    kiln_status status = KILN_OK;
    if (type == KILN_F32 && kiln_tensor_count(view) == kiln_tensor_count(storage) && weight->count &&
        is_row_major(layout)) {
        weight->owner = kiln_tensor_retain(storage);
    } else {
        status = ck_weights_charge(weights, (double)weight->count * sizeof(float), err);
        if (!status) status = kiln_tensor_cast(view, KILN_F32, &weight->owner, err);
    }
    kiln_tensor_release(view);
    void *data = NULL;
    if (!status) status = elements_of(weight->owner, &data, err);
    weight->data = data;
    return status;
}

kiln_status ck_weights_add(ck_weights *weights, const char *name, kiln_tensor *storage, const ck_layout *layout,
                           kiln_error *err) {
    if (weights->list.count == MOST_WEIGHTS || strlen(name) > LONGEST_NAME)
        return kiln_fail(err, KILN_UNSUPPORTED, "the limit is %d tensors, with names of %d bytes", MOST_WEIGHTS,
                         LONGEST_NAME);
    ck_weight *weight = kiln_arena_allocate(&weights->arena, 1, sizeof *weight);
    if (!weight || !(weight->name = kiln_arena_string(&weights->arena, name)) || !KILN_APPEND(weights->list, weight))
        return kiln_out_of_memory(err);
    weight->rank = layout->rank;
    for (int i = 0; i < CK_MAX_RANK; i++) weight->shape[i] = i < layout->rank ? layout->shape[i] : 1;
    return convert(weights, storage, layout, weight, err);
}

static bool remove_prefix(ck_weights *weights, const char *prefix) {
    for (size_t i = 0; i < weights->list.count; i++)
        if (!ck_starts_with(weights->list.items[i]->name, prefix)) return false;
    for (size_t i = 0; i < weights->list.count; i++) weights->list.items[i]->name += strlen(prefix);
    return true;
}

kiln_status ck_weights_finish(ck_weights *weights, kiln_error *err) {
    static const char *const prefixes[] = {"params_ema.", "params.", "_orig_mod.", "module.", "netG."};
    if (!weights->list.count) return kiln_fail(err, KILN_UNSUPPORTED, "it holds no named tensors");
    for (bool removed = true; removed;) {
        removed = false;
        for (size_t i = 0; i < KILN_COUNT(prefixes); i++) removed |= remove_prefix(weights, prefixes[i]);
    }
    for (size_t i = 0; i < weights->list.count; i++)
        if (!kiln_table_put(&weights->by_name, kiln_hash_text(weights->list.items[i]->name), weights->list.items[i]))
            return kiln_out_of_memory(err);
    return KILN_OK;
}

ck_weight *ck_weights_find(const ck_weights *weights, const char *name) {
    return kiln_table_find(&weights->by_name, kiln_hash_text(name));
}

void ck_weights_free(ck_weights *weights) {
    for (size_t i = 0; i < weights->list.count; i++) kiln_tensor_release(weights->list.items[i]->owner);
    free(weights->list.items);
    kiln_table_free(&weights->by_name);
    kiln_arena_free(&weights->arena);
}
