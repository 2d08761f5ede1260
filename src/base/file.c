#include "base/file.h"

#include "os/file.h"

#include <string.h>

static kiln_status map_descriptor(int descriptor, kiln_mapped_file *out, kiln_error *err) {
    kiln_file_info info;
    if (!kiln_file_get_info(descriptor, &info)) return kiln_system_error(err);
    if (info.kind == KILN_FOLDER) return kiln_fail(err, KILN_IO_ERROR, "it is a folder, not a file");
    if (info.kind != KILN_REGULAR_FILE) return kiln_fail(err, KILN_IO_ERROR, "it is not a regular file");
    if (!info.size) return KILN_OK;
    const void *data = kiln_map_pages(descriptor, (size_t)info.size);
    if (!data) return kiln_system_error(err);
    *out = (kiln_mapped_file){data, (size_t)info.size};
    return KILN_OK;
}

kiln_status kiln_file_map(const char *path, kiln_mapped_file *out, kiln_error *err) {
    *out = (kiln_mapped_file){0};
    const int descriptor = kiln_file_open(path, KILN_OPEN_READ);
    if (descriptor < 0) return kiln_system_error(err);
    const kiln_status status = map_descriptor(descriptor, out, err);
    kiln_file_close(descriptor);
    return status;
}

void kiln_file_unmap(kiln_mapped_file *file) {
    if (file->data) kiln_unmap_pages(file->data, file->size);
    *file = (kiln_mapped_file){0};
}

void kiln_file_evict(const kiln_mapped_file *file, const uint8_t *start, size_t size) {
    const size_t around = 2 << 20; /* a page fault brings in up to this much */
    const size_t offset = (size_t)(start - file->data), begin = offset < around ? 0 : (offset / around - 1) * around;
    const size_t end = offset + size + around;
    kiln_evict_pages(file->data + begin, (end < file->size ? end : file->size) - begin);
}

void kiln_file_copy(const kiln_mapped_file *file, void *to, const void *from, size_t size) {
    const size_t most = 2 << 20;
    for (size_t done = 0; done < size; done += most) {
        const uint8_t *chunk = (const uint8_t *)from + done;
        memcpy((char *)to + done, chunk, size - done < most ? size - done : most);
        if (file && size > most) kiln_file_evict(file, chunk, 0);
    }
}
