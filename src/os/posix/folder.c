#include "os/folder.h"

#include <errno.h>
#include <fts.h>
#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

static int by_name(const FTSENT **a, const FTSENT **b) { return strcmp((*a)->fts_name, (*b)->fts_name); }

static kiln_walk_entry describe(const FTSENT *native, size_t below_at) {
    kiln_walk_entry entry = {.path = native->fts_path, .below = native->fts_path + below_at};
    kiln_file_info own;
    if (native->fts_info == FTS_DNR || native->fts_info == FTS_ERR) {
        entry.error = native->fts_errno;
    } else if (!kiln_link_info(entry.path, &own)) {
        entry.error = errno;
    } else if (own.kind != KILN_SYMBOLIC_LINK) {
        entry.info = own;
    } else {
        entry.is_link = true;
        if (!kiln_path_info(entry.path, &entry.info)) entry.error = errno;
    }
    return entry;
}

bool kiln_walk_folder(const char *path, kiln_walk_step (*visit)(void *user, const kiln_walk_entry *entry), void *user) {
    FTS *tree = fts_open((char *[]){(char *)path, NULL}, FTS_LOGICAL | FTS_NOCHDIR, by_name);
    if (!tree) return false;
    size_t below_at = 0;
    int failure = 0;
    for (kiln_walk_step step = KILN_WALK_ON; step != KILN_WALK_STOP;) {
        errno = 0;
        FTSENT *native = fts_read(tree);
        if (!native) {
            failure = errno;
            break;
        }
        if (native->fts_info == FTS_DP || native->fts_info == FTS_DC) continue;
        if (native->fts_level == 1) below_at = strlen(native->fts_path) - native->fts_namelen;
        const kiln_walk_entry entry = describe(native, native->fts_level ? below_at : strlen(native->fts_path));
        step = visit(user, &entry);
        if (step == KILN_WALK_SKIP_FOLDER && native->fts_info == FTS_D) fts_set(tree, native, FTS_SKIP);
    }
    fts_close(tree);
    errno = failure;
    return !failure;
}

/* The folder itself, or the nearest one above it that exists. It writes over `path`, which may be NULL. */
static const char *nearest_existing(char *path) {
    while (path && !kiln_path_exists(path) && strlen(path) > 1) path = dirname(path);
    return path;
}

bool kiln_folder_may_ignore_case(const char *folder) {
    /* FAT, exFAT, two drivers for NTFS, HFS+, three for SMB, WSL's drives, and FUSE, which may be any of these. */
    static const uint32_t kinds[] = {0x4D44, 0x2011BAB0, 0x5346544E, 0x7366746E, 0x482B,
                                     0x517B, 0xFF534D42, 0xFE534D42, 0x01021997, 0x65735546};
    char *copy = strdup(folder);
    const char *existing = nearest_existing(copy);
    struct statfs volume;
    bool ignores = false;
    if (existing && !statfs(existing, &volume))
        for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++) ignores |= (uint32_t)volume.f_type == kinds[i];
    free(copy);
    return ignores;
}

size_t kiln_longest_name(const char *folder) {
    char *copy = strdup(folder);
    const char *existing = nearest_existing(copy);
    const long limit = existing ? pathconf(existing, _PC_NAME_MAX) : -1;
    free(copy);
    /* FAT and NTFS report several bytes for each of their 255 characters. */
    return limit > 0 && limit < NAME_MAX ? (size_t)limit : NAME_MAX;
}

bool kiln_make_folder(const char *path) { return !mkdir(path, 0777); }
