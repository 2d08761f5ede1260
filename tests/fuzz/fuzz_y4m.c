/* YUV4MPEG2 streams. Each frame becomes pixels and then a frame again. */
#include "fuzz/fuzz.h"
#include "upscale/video/y4m.h"

#include <stdlib.h>

static bool convert_frame(FILE *file, const up_y4m *y4m, kiln_error *err) {
    const size_t size = up_frame_bytes(&y4m->form);
    kiln_pixels pixels = y4m->form.frame;
    void *planes = malloc(size);
    fuzz_require(planes && !up_allocate(&pixels, err));
    const bool whole = fuzz_ok(up_y4m_read_marker(file, err), err) && fread(planes, 1, size, file) == size;
    up_plane_writer writer = {&y4m->form, planes};
    if (whole)
        fuzz_require(!up_planes_to_pixels(&y4m->form, planes, &pixels, err) && !up_write_planes(&writer, &pixels, err));
    free(writer.sums);
    free(planes);
    free(pixels.data);
    return whole;
}

/* The header that kiln writes describes the same frames. */
static void check_header(const up_y4m *y4m, kiln_error *err) {
    FILE *file = fmemopen(NULL, 4 * sizeof *y4m, "w+");
    up_y4m again;
    fuzz_require(file && !up_y4m_write_header(file, y4m, err));
    rewind(file);
    fuzz_require(!up_y4m_read_header(file, &again, err) && up_frame_bytes(&again.form) == up_frame_bytes(&y4m->form));
    fuzz_require(again.form.bits == y4m->form.bits && again.form.is_full_range == y4m->form.is_full_range);
    fclose(file);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    FILE *file = fmemopen((void *)data, size, "r");
    fuzz_require(file);
    up_y4m y4m;
    kiln_error err = {0};
    if (fuzz_ok(up_y4m_read_header(file, &y4m, &err), &err)) {
        check_header(&y4m, &err);
        while (up_frame_bytes(&y4m.form) <= size && convert_frame(file, &y4m, &err)) continue;
    }
    fclose(file);
    return 0;
}
