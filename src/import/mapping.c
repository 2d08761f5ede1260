#include "import/import.h"

#include "base/math.h"

#include <stdlib.h>
#include <string.h>

enum { SMALLEST_BORROWED = 4096 };

kiln_status kiln_mapping_open(const char *path, kiln_mapping **out, kiln_error *err) {
    *out = NULL;
    kiln_mapped_file file;
    KILN_TRY(kiln_file_map(path, &file, err));
    return kiln_mapping_create(file, out, err);
}

kiln_status kiln_mapping_create(kiln_mapped_file file, kiln_mapping **out, kiln_error *err) {
    *out = malloc(sizeof **out);
    if (!*out) {
        kiln_file_unmap(&file);
        return kiln_out_of_memory(err);
    }
    atomic_init(&(*out)->references, 1);
    (*out)->file = file;
    return KILN_OK;
}

void kiln_mapping_release(kiln_mapping *mapping) {
    if (!mapping || atomic_fetch_sub(&mapping->references, 1) != 1) return;
    kiln_file_unmap(&mapping->file);
    free(mapping);
}

static void release_owner(void *mapping) { kiln_mapping_release(mapping); }

kiln_status kiln_mapping_tensor(kiln_mapping *mapping, const uint8_t *bytes, kiln_type type, int rank,
                                const int64_t *shape, kiln_tensor **out, kiln_error *err) {
    int64_t count;
    KILN_TRY(kiln_shape_check(rank, shape, &count, err));
    const size_t size = count * kiln_type_size(type);
    /* Weights are nearly always packed, so it would be waste to keep an aligned copy of them too. */
    const bool usable = kiln_is_aligned(bytes, type) || (rank > 1 && kiln_type_is_float(type));
    if (!mapping || size < SMALLEST_BORROWED || !usable) {
        KILN_TRY(kiln_tensor_allocate(type, rank, shape, out, err));
        kiln_file_copy(mapping ? &mapping->file : NULL, (*out)->data, bytes, size);
        return KILN_OK;
    }
    KILN_TRY(kiln_tensor_describe(type, rank, shape, out, err));
    atomic_fetch_add(&mapping->references, 1);
    (*out)->data = (void *)bytes;
    (*out)->file = &mapping->file;
    /* Models that are loaded from one file then share their packed weights. */
    if (kiln_file_identify(&mapping->file, &(*out)->identity)) {
        const int64_t place[] = {bytes - mapping->file.data, (int64_t)size, type};
        kiln_hash_add(&(*out)->identity, place, sizeof place);
    }
    (*out)->owner = mapping;
    (*out)->release_owner = release_owner;
    return KILN_OK;
}
