/* OrtModelMetadata. It is a copy, since it may outlive the session and should not keep the weights alive. */
#include "session.h"

#include <kiln/description.h>

typedef struct entry {
    const char *key, *value;
} entry;

struct OrtModelMetadata {
    kiln_arena arena;
    kiln_model_description description;
    KILN_ARRAY_OF(entry) entries;
};

static bool copy_text(OrtModelMetadata *metadata, const char **text) {
    return (*text = kiln_arena_string(&metadata->arena, *text)) != NULL;
}

static bool copy_metadata(const kiln_model *model, OrtModelMetadata *to) {
    kiln_model_description *fields = &to->description;
    *fields = *kiln_model_describe(model);
    bool copied = copy_text(to, &fields->producer) && copy_text(to, &fields->domain) &&
                  copy_text(to, &fields->documentation) && copy_text(to, &fields->graph_name) &&
                  copy_text(to, &fields->graph_documentation);
    entry pair;
    for (size_t i = 0; copied && kiln_model_metadata(model, i, &pair.key, &pair.value); i++)
        copied = copy_text(to, &pair.key) && copy_text(to, &pair.value) && KILN_APPEND(to->entries, pair);
    return copied;
}

OrtStatus *ort_SessionGetModelMetadata(const OrtSession *session, OrtModelMetadata **out) {
    if ((*out = calloc(1, sizeof **out)) && copy_metadata(session->main.model, *out)) return NULL;
    ort_ReleaseModelMetadata(*out);
    *out = NULL;
    return ort_out_of_memory();
}

void ort_ReleaseModelMetadata(OrtModelMetadata *metadata) {
    if (!metadata) return;
    kiln_arena_free(&metadata->arena);
    free(metadata->entries.items);
    free(metadata);
}

OrtStatus *ort_ModelMetadataGetProducerName(const OrtModelMetadata *metadata, OrtAllocator *allocator, char **out) {
    return ort_give_text(allocator, metadata->description.producer, out);
}

OrtStatus *ort_ModelMetadataGetDomain(const OrtModelMetadata *metadata, OrtAllocator *allocator, char **out) {
    return ort_give_text(allocator, metadata->description.domain, out);
}

OrtStatus *ort_ModelMetadataGetDescription(const OrtModelMetadata *metadata, OrtAllocator *allocator, char **out) {
    return ort_give_text(allocator, metadata->description.documentation, out);
}

OrtStatus *ort_ModelMetadataGetGraphName(const OrtModelMetadata *metadata, OrtAllocator *allocator, char **out) {
    return ort_give_text(allocator, metadata->description.graph_name, out);
}

OrtStatus *ort_ModelMetadataGetGraphDescription(const OrtModelMetadata *metadata, OrtAllocator *allocator, char **out) {
    return ort_give_text(allocator, metadata->description.graph_documentation, out);
}

OrtStatus *ort_ModelMetadataGetVersion(const OrtModelMetadata *metadata, int64_t *out) {
    *out = metadata->description.version;
    return NULL;
}

/* An unknown key gives NULL. Of a repeated one, the last value counts. */
OrtStatus *ort_ModelMetadataLookupCustomMetadataMap(const OrtModelMetadata *metadata, OrtAllocator *allocator,
                                                    const char *key, char **out) {
    *out = NULL;
    for (size_t i = metadata->entries.count; i--;)
        if (!strcmp(metadata->entries.items[i].key, key))
            return ort_give_text(allocator, metadata->entries.items[i].value, out);
    return NULL;
}

OrtStatus *ort_ModelMetadataGetCustomMetadataMapKeys(const OrtModelMetadata *metadata, OrtAllocator *allocator,
                                                     char ***out, int64_t *count) {
    *out = NULL;
    *count = 0;
    if (!metadata->entries.count) return NULL;
    char **keys = allocator->Alloc(allocator, metadata->entries.count * sizeof *keys);
    if (!keys) return ort_out_of_memory();
    for (size_t i = 0; i < metadata->entries.count; i++) {
        OrtStatus *status = ort_give_text(allocator, metadata->entries.items[i].key, &keys[i]);
        if (!status) continue;
        while (i--) allocator->Free(allocator, keys[i]);
        allocator->Free(allocator, keys);
        return status;
    }
    *out = keys;
    *count = (int64_t)metadata->entries.count;
    return NULL;
}
