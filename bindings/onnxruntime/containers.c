/* Sequences and maps. A map is a tensor of keys, in ascending order, and a tensor of values. */
#include "value.h"

OrtStatus *ort_container_create(ONNXType kind, size_t count, OrtValue **out) {
    OrtValue *value = ort_value_create(kind);
    if (!value) return ort_out_of_memory();
    value->count = count;
    value->items = calloc(count + 1, sizeof(OrtValue *));
    return ort_value_finish(value, ort_check_allocated(value->items), out);
}

/* ---- Maps ---- */

typedef struct entry {
    const char *text; /* NULL where the keys are numbers */
    int64_t number;
    size_t position; /* in the caller's order */
} entry;

static int compare_keys(const entry *a, const entry *b) {
    return a->text ? strcmp(a->text, b->text) : (a->number > b->number) - (a->number < b->number);
}

static int compare_entries(const void *left, const void *right) {
    const entry *a = left, *b = right;
    const int by_key = compare_keys(a, b);
    return by_key ? by_key : (a->position > b->position) - (a->position < b->position);
}

/* The distinct keys in ascending order. Of equal ones, the first counts. */
typedef struct key_order {
    entry *entries; /* released with free() */
    size_t count;
} key_order;

static OrtStatus *sort_keys(const OrtValue *keys, key_order *out) {
    void *data = NULL;
    ORT_TRY(ort_tensor_data(keys, &data));
    if (!ort_holds_strings(keys) && keys->type != ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64)
        return ort_invalid("a map's keys must be int64 or strings");
    entry *entries = calloc(keys->count + 1, sizeof *entries);
    if (!entries) return ort_out_of_memory();
    for (size_t i = 0; i < keys->count; i++) {
        entries[i].position = i;
        if (ort_holds_strings(keys))
            entries[i].text = ((char **)data)[i];
        else
            memcpy(&entries[i].number, (char *)data + i * sizeof(int64_t), sizeof(int64_t));
    }
    qsort(entries, keys->count, sizeof *entries, compare_entries);
    *out = (key_order){.entries = entries};
    for (size_t i = 0; i < keys->count; i++)
        if (!i || compare_keys(&entries[out->count - 1], &entries[i])) entries[out->count++] = entries[i];
    return NULL;
}

/* A new tensor with the elements from `first` on, in the keys' order. It is left in `*out` even on failure. */
static OrtStatus *gather(const OrtValue *from, size_t first, key_order order, OrtValue **out) {
    void *data = NULL;
    ORT_TRY(ort_tensor_data(from, &data));
    const size_t size = ort_element_bits(from->type) / 8;
    if (!size) return ort_invalid("a map's values cannot be narrower than a byte");
    ORT_TRY(ort_CreateTensorAsOrtValue(ort_default_allocator(), &(int64_t){(int64_t)order.count}, 1, from->type, out));
    for (size_t i = 0; i < order.count; i++) {
        const size_t position = first + order.entries[i].position;
        if (ort_holds_strings(from))
            ORT_TRY(ort_FillStringTensorElement(*out, ((char **)data)[position], i));
        else
            memcpy((char *)(*out)->data + i * size, (char *)data + position * size, size);
    }
    return NULL;
}

static OrtStatus *fill_map(OrtValue *map, const OrtValue *keys, const OrtValue *values) {
    key_order order = {0};
    ORT_TRY(sort_keys(keys, &order));
    OrtStatus *status = NULL;
    if (values->count != keys->count)
        status = ort_invalid("the map has %zu keys, but %zu values", keys->count, values->count);
    if (!status) status = gather(keys, 0, order, &map->items[ORT_MAP_KEYS]);
    if (!status) status = gather(values, 0, order, &map->items[ORT_MAP_VALUES]);
    free(order.entries);
    return status;
}

/* The maps share one tensor of keys. */
static OrtStatus *fill_zipped(OrtValue *sequence, const OrtValue *labels, const OrtValue *scores) {
    key_order order = {0};
    ORT_TRY(sort_keys(labels, &order));
    OrtValue *keys = NULL;
    OrtStatus *status = gather(labels, 0, order, &keys);
    for (size_t row = 0; !status && row < sequence->count; row++) {
        if ((status = ort_container_create(ONNX_TYPE_MAP, 2, &sequence->items[row]))) break;
        OrtValue *map = sequence->items[row];
        map->items[ORT_MAP_KEYS] = ort_value_retain(keys);
        status = gather(scores, row * labels->count, order, &map->items[ORT_MAP_VALUES]);
    }
    ort_ReleaseValue(keys);
    free(order.entries);
    return status;
}

OrtStatus *ort_zip_maps(const OrtValue *labels, const OrtValue *scores, OrtValue **out) {
    if (!labels->count || !scores->rank || scores->shape[scores->rank - 1] != (int64_t)labels->count)
        return ort_invalid("ZipMap has %zu labels, which is not the length of a row of its input", labels->count);
    OrtValue *sequence = NULL;
    ORT_TRY(ort_container_create(ONNX_TYPE_SEQUENCE, scores->count / labels->count, &sequence));
    return ort_value_finish(sequence, fill_zipped(sequence, labels, scores), out);
}

/* ---- Either kind ---- */

static OrtStatus *fill_sequence(OrtValue *sequence, const OrtValue *const *items) {
    if (items[0]->kind != ONNX_TYPE_TENSOR && items[0]->kind != ONNX_TYPE_MAP)
        return ort_invalid("a sequence holds tensors or maps");
    sequence->type = items[0]->type;
    for (size_t i = 0; i < sequence->count; i++) {
        if (items[i]->kind != items[0]->kind || items[i]->type != items[0]->type)
            return ort_invalid("item %zu of the sequence has another type than the first", i);
        sequence->items[i] = ort_value_retain(items[i]);
    }
    return NULL;
}

OrtStatus *ort_CreateValue(const OrtValue *const *items, size_t count, ONNXType kind, OrtValue **out) {
    if (kind == ONNX_TYPE_MAP ? count != 2 : kind != ONNX_TYPE_SEQUENCE || !count)
        return ort_invalid("CreateValue makes a map from two tensors, or a sequence from one value or more");
    for (size_t i = 0; i < count; i++)
        if (!items[i]) return ort_invalid("value %zu is NULL", i);
    OrtValue *value = NULL;
    ORT_TRY(ort_container_create(kind, count, &value));
    OrtStatus *status = kind == ONNX_TYPE_MAP ? fill_map(value, items[ORT_MAP_KEYS], items[ORT_MAP_VALUES])
                                              : fill_sequence(value, items);
    return ort_value_finish(value, status, out);
}

OrtStatus *ort_GetValueCount(const OrtValue *value, size_t *out) {
    if (!value || !value->items) return ort_invalid("the value is neither a sequence nor a map");
    *out = value->count;
    return NULL;
}

/* A tensor comes as a copy in the caller's allocator. A map cannot be changed, so it is shared. */
OrtStatus *ort_GetValue(const OrtValue *value, int index, OrtAllocator *allocator, OrtValue **out) {
    size_t count = 0;
    ORT_TRY(ort_GetValueCount(value, &count));
    if (index < 0 || (size_t)index >= count) return ort_invalid("there is no item %d: the value has %zu", index, count);
    const OrtValue *item = value->items[index];
    if (item->kind == ONNX_TYPE_MAP) return ort_value_finish(ort_value_retain(item), NULL, out);
    OrtValue *copy = NULL;
    ORT_TRY(ort_CreateTensorAsOrtValue(allocator, item->shape, (size_t)item->rank, item->type, &copy));
    return ort_value_finish(copy, ort_tensor_copy(item, copy), out);
}
