#include "checkpoint/read/zip.h"

#include "base/math.h"

#include <unzip.h>

enum { MOST_ENTRIES = 1 << 18, LARGEST_READ = 1 << 30 };

static void *open_memory(void *zip, const void *name, int mode) {
    (void)name;
    (void)mode;
    return zip;
}

static uLong read_memory(void *user, void *stream, void *to, uLong size) {
    (void)user;
    ck_zip *zip = stream;
    if (size > zip->file.size - zip->position) size = zip->file.size - zip->position;
    memcpy(to, zip->file.data + zip->position, size);
    zip->position += size;
    return size;
}

static ZPOS64_T tell_memory(void *user, void *stream) {
    (void)user;
    return ((ck_zip *)stream)->position;
}

static long seek_memory(void *user, void *stream, ZPOS64_T offset, int origin) {
    (void)user;
    ck_zip *zip = stream;
    if (origin == ZLIB_FILEFUNC_SEEK_CUR) offset += zip->position;
    if (origin == ZLIB_FILEFUNC_SEEK_END) offset += zip->file.size;
    if (offset > zip->file.size) return -1;
    zip->position = offset;
    return 0;
}

static int succeed(void *user, void *stream) {
    (void)user;
    (void)stream;
    return 0;
}

static kiln_status damaged(kiln_error *err) {
    return kiln_fail(err, KILN_INVALID_FILE, "its zip archive is damaged or truncated");
}

static kiln_status list_entry(ck_zip *zip, kiln_error *err) {
    char path[1024] = {0};
    unz_file_info64 info;
    unz64_file_pos place;
    if (unzGetCurrentFileInfo64(zip->archive, &info, path, sizeof path - 1, NULL, 0, NULL, 0) ||
        unzGetFilePos64(zip->archive, &place))
        return damaged(err);
    /* PyTorch can be told to write 0 in place of each checksum. */
    const ck_zip_entry entry = {info.uncompressed_size, place.pos_in_zip_directory, place.num_of_file, info.crc != 0};
    const char *slash = strchr(path, '/');
    void *kept = kiln_arena_copy(&zip->arena, &entry, 1, sizeof entry);
    if (!kept || !kiln_table_put(&zip->entries, kiln_hash_text(slash ? slash + 1 : path), kept))
        return kiln_out_of_memory(err);
    return KILN_OK;
}

kiln_status ck_zip_open(ck_zip *zip, ck_bytes file, kiln_error *err) {
    *zip = (ck_zip){.file = file};
    zlib_filefunc64_def memory = {.zopen64_file = open_memory,
                                  .zread_file = read_memory,
                                  .ztell64_file = tell_memory,
                                  .zseek64_file = seek_memory,
                                  .zclose_file = succeed,
                                  .zerror_file = succeed,
                                  .opaque = zip};
    if (!(zip->archive = unzOpen2_64("", &memory))) return damaged(err);
    int result = unzGoToFirstFile(zip->archive);
    for (int count = 0; result == UNZ_OK; result = unzGoToNextFile(zip->archive)) {
        if (count++ == MOST_ENTRIES)
            return kiln_fail(err, KILN_UNSUPPORTED, "its zip archive is over the limit of %d entries", MOST_ENTRIES);
        KILN_TRY(list_entry(zip, err));
    }
    return result == UNZ_END_OF_LIST_OF_FILE ? KILN_OK : damaged(err);
}

void ck_zip_close(ck_zip *zip) {
    if (zip->archive) unzClose(zip->archive);
    kiln_table_free(&zip->entries);
    kiln_arena_free(&zip->arena);
}

const ck_zip_entry *ck_zip_find(const ck_zip *zip, const char *name) {
    return kiln_table_find(&zip->entries, kiln_hash_text(name));
}

kiln_status ck_zip_read(ck_zip *zip, const ck_zip_entry *entry, void *to, kiln_error *err) {
    const unz64_file_pos place = {entry->directory_offset, entry->number};
    if (unzGoToFilePos64(zip->archive, &place) || unzOpenCurrentFile(zip->archive)) return damaged(err);
    uint64_t done = 0;
    while (done < entry->size) {
        const int64_t wanted = kiln_min((int64_t)(entry->size - done), LARGEST_READ);
        const int got = unzReadCurrentFile(zip->archive, (char *)to + done, (unsigned)wanted);
        if (got <= 0) break;
        done += (uint64_t)got;
    }
    if (unzCloseCurrentFile(zip->archive) == UNZ_CRCERROR && entry->has_checksum)
        return kiln_fail(err, KILN_INVALID_FILE, "its data is damaged: the checksum does not match");
    return done == entry->size ? KILN_OK : damaged(err);
}
