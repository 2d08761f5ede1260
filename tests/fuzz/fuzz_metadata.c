/* A picture's metadata and an animation's chunks. The same bytes are read as each kind, updated, and written again. */
#include "fuzz/fuzz.h"
#include "upscale/codecs/codec.h"

#include <stdlib.h>

/* What kiln writes has the entries that it had. */
static void check_exif(const up_exif *exif, bool as_big_tiff) {
    up_exif_block block;
    up_exif again = {0};
    fuzz_require(!up_exif_write(exif, as_big_tiff, INT32_MAX, &block, NULL));
    fuzz_require(!block.size || !up_exif_read(&again, block.bytes, block.size, NULL));
    fuzz_require(again.entries.count == exif->entries.count);
    for (size_t i = 0; i < exif->entries.count; i++) {
        const up_exif_entry *entry = &exif->entries.items[i];
        fuzz_require(up_exif_number(&again, entry->directory, entry->tag) ==
                     up_exif_number(exif, entry->directory, entry->tag));
    }
    up_exif_free(&again);
    free(block.bytes);
    const size_t room = 100;
    fuzz_require(!up_exif_write(exif, as_big_tiff, room, &block, NULL) && block.size <= room);
    free(block.bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    up_metadata metadata = {0};
    char *text = kiln_format("%.*s", (int)size, (const char *)data);
    fuzz_require(
        text && !up_exif_read(&metadata.exif, data, size, NULL) && !up_read_exif_box(&metadata, data, size, NULL) &&
        !up_metadata_add_text(&metadata, &(up_text){"Raw profile type exif", text}, NULL) &&
        !up_metadata_read_resources(&metadata, data, size, NULL) && !up_metadata_set_xmp(&metadata, data, size, NULL));
    const up_change change = {640, 480, .is_transposed = size % 2, .stretch = 1.5, .needs_exif_resolution = true};
    fuzz_require(!up_metadata_update(&metadata, &change, NULL) && up_metadata_orientation(&metadata) <= 1);
    check_exif(&metadata.exif, size % 3 == 0);
    fuzz_require(up_scan_animation(data, size).frames <= size);
    up_metadata_free(&metadata);
    free(text);
    return 0;
}
