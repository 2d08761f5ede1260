#include "upscale/files/listing.h"

#include "upscale/files/output.h"

#include <errno.h>
#include <fts.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static const char *name_of(const char *path) { return strrchr(path, '/') ? strrchr(path, '/') + 1 : path; }

/* What follows the last dot of a file's name; else the empty string at its end. */
static const char *ending_of(const char *path) {
    const char *name = name_of(path), *dot = strrchr(name, '.');
    return dot && dot > name ? dot + 1 : name + strlen(name);
}

static bool is_same_file(const struct stat *a, const struct stat *b) {
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

static kiln_status add_item(up_listing *l, const char *input, up_item item, kiln_error *err) {
    if (l->count == l->capacity) {
        up_item *grown = reallocarray(l->items, 2 * l->capacity + 16, sizeof *grown);
        if (!grown) return kiln_out_of_memory(err);
        l->items = grown;
        l->capacity = 2 * l->capacity + 16;
    }
    if (!(item.input = strdup(input))) return kiln_out_of_memory(err);
    l->items[l->count++] = item;
    return KILN_OK;
}

/* ---- Finding the pictures ---- */

/* A damaged picture is known by its name, except in hidden files such as macOS's "._photo.jpg". */
static bool is_picture(const char *path) {
    if (up_codec_for(ending_of(path)) && *name_of(path) != '.') return true;
    uint8_t bytes[UP_SIGNATURE_BYTES];
    FILE *file = fopen(path, "rbe");
    if (!file) return false;
    const size_t size = fread(bytes, 1, sizeof bytes, file);
    fclose(file);
    return up_format_of(bytes, size);
}

static bool is_draft(const char *name) { return !strncmp(name, ".kiln-", 6) && !strcmp(ending_of(name), "part"); }

static bool is_earlier_output(const char *path) {
    const up_codec *codec = up_codec_for(ending_of(path));
    return codec && *up_read_stamp(path, codec).text;
}

static int by_name(const FTSENT **a, const FTSENT **b) { return strcmp((*a)->fts_name, (*b)->fts_name); }

/* An output folder within the input is left out. If the two are one, earlier outputs are. */
static kiln_status walk(const kiln_upscale_job *job, const struct stat *input, up_listing *l, kiln_error *err) {
    struct stat output = {0};
    const bool has_output = !stat(job->output, &output), is_shared = has_output && is_same_file(input, &output);
    if (has_output && !S_ISDIR(output.st_mode))
        return kiln_fail(err, KILN_INVALID_ARGUMENT, "the input is a folder, but the output \"%s\" is not",
                         job->output);
    FTS *tree = fts_open((char *[]){(char *)job->input, NULL}, FTS_LOGICAL | FTS_NOCHDIR, by_name);
    if (!tree) return kiln_system_error(err);
    kiln_status status = KILN_OK;
    size_t name_at = 0;
    for (FTSENT *entry; !status && (entry = fts_read(tree));) {
        const int kind = entry->fts_info;
        if (entry->fts_level == 1) name_at = entry->fts_pathlen - entry->fts_namelen;
        if (kind == FTS_D && entry->fts_level && has_output && is_same_file(entry->fts_statp, &output))
            fts_set(tree, entry, FTS_SKIP);
        if (kind == FTS_D || kind == FTS_DP || kind == FTS_DC || is_draft(entry->fts_name)) continue;
        if (kind == FTS_F && is_shared && is_earlier_output(entry->fts_path)) continue;
        up_item item = {.name_at = name_at, .error = entry->fts_errno};
        if (kind == FTS_SLNONE && up_codec_for(ending_of(entry->fts_name))) item.error = ENOENT;
        if (kind == FTS_F) {
            item.device = entry->fts_statp->st_dev;
            item.inode = entry->fts_statp->st_ino;
        }
        item.is_picture = kind == FTS_F && is_picture(entry->fts_path);
        status = add_item(l, entry->fts_path, item, err);
    }
    fts_close(tree);
    return status;
}

/* ---- Naming the outputs ---- */

typedef struct namer {
    const char *folder, *ending;
    void *names, *inputs; /* search trees, of the outputs' paths and of items */
} namer;

static int compare_names(const void *a, const void *b) { return strcmp(a, b); }

static int compare_files(const void *a, const void *b) {
    const up_item *x = a, *y = b;
    return x->inode != y->inode ? (x->inode > y->inode) - (x->inode < y->inode)
                                : (x->device > y->device) - (x->device < y->device);
}

static bool is_taken(const namer *n, const char *path) {
    struct stat file;
    return tfind(path, &n->names, compare_names) ||
           (!stat(path, &file) &&
            tfind(&(up_item){.device = file.st_dev, .inode = file.st_ino}, &n->inputs, compare_files));
}

/* The first choice is <stem>.<format>, the next <name>.<format>, and then <name>-2.<format> and so on. */
static kiln_status try_name(namer *n, up_item *item, int choice, kiln_error *err) {
    const char *name = item->input + item->name_at, *ending = ending_of(name);
    const int length = !choice && *ending ? (int)(ending - 1 - name) : (int)strlen(name);
    const char *slash = n->folder[strlen(n->folder) - 1] == '/' ? "" : "/";
    char *path = choice < 2 ? kiln_format("%s%s%.*s.%s", n->folder, slash, length, name, n->ending)
                            : kiln_format("%s%s%s-%d.%s", n->folder, slash, name, choice, n->ending);
    if (!path) return kiln_out_of_memory(err);
    if (is_taken(n, path)) {
        free(path);
        return KILN_OK;
    }
    item->output = path;
    return tsearch(path, &n->names, compare_names) ? KILN_OK : kiln_out_of_memory(err);
}

static void keep(void *node) { (void)node; }

/* Of a.jpg and a.png, the one that already has the output's ending keeps the plain name. */
static kiln_status name_outputs(up_listing *l, const char *folder, const char *ending, kiln_error *err) {
    namer n = {folder, ending};
    kiln_status status = KILN_OK;
    for (size_t i = 0; i < l->count && !status; i++)
        if (!tsearch(&l->items[i], &n.inputs, compare_files)) status = kiln_out_of_memory(err);
    bool unnamed = true;
    for (int round = 0; unnamed && !status; round++) {
        unnamed = false;
        for (up_item *item = l->items; item < l->items + l->count && !status; item++) {
            if (!item->is_picture || item->output) continue;
            if (round || !strcmp(ending_of(item->input), ending))
                status = try_name(&n, item, round ? round - 1 : 0, err);
            unnamed |= !item->output;
        }
    }
    tdestroy(n.names, keep);
    tdestroy(n.inputs, keep);
    return status;
}

static void keep_shard(const kiln_upscale_job *job, up_listing *l) {
    size_t kept = 0, position = 0;
    for (size_t i = 0; i < l->count; i++) {
        const up_item item = l->items[i];
        if ((int)(position % (size_t)job->shards) == job->shard % job->shards) {
            l->items[kept++] = item;
        } else {
            free(item.input);
            free(item.output);
        }
        position += item.is_picture;
    }
    l->count = kept;
}

static kiln_status list_file(const kiln_upscale_job *job, const struct stat *input, const char *ending, up_listing *l,
                             kiln_error *err) {
    const size_t name_at = (size_t)(name_of(job->input) - job->input);
    KILN_TRY(add_item(l, job->input, (up_item){NULL, NULL, name_at, true, 0, input->st_dev, input->st_ino}, err));
    struct stat output;
    if (!*name_of(job->output) || (!stat(job->output, &output) && S_ISDIR(output.st_mode)))
        return name_outputs(l, job->output, ending, err);
    const char *own = ending_of(job->output);
    if (up_codec_for(own))
        l->codec = up_codec_for(own);
    else if (!job->format)
        return kiln_fail(
            err, KILN_INVALID_ARGUMENT,
            "the output \"%s\" ends in no format that kiln writes (png, jpg, webp, tiff), nor in / for a folder",
            job->output);
    return (l->items[0].output = strdup(job->output)) ? KILN_OK : kiln_out_of_memory(err);
}

kiln_status up_list(const kiln_upscale_job *job, up_listing *l, kiln_error *err) {
    if (!job || !job->input || !job->output || !*job->output)
        return kiln_fail(err, KILN_INVALID_ARGUMENT, "a job needs an input and an output");
    if (job->shard < 0 || job->shard > job->shards || job->compression < 0 || job->compression > 100)
        return kiln_fail(err, KILN_INVALID_ARGUMENT, "the shard or the compression is out of range");
    const char *ending = job->format ? job->format : "png";
    if (!(l->codec = up_codec_for(ending)))
        return kiln_fail(err, KILN_UNSUPPORTED, "this build of kiln does not write the format \"%s\"", ending);
    struct stat input;
    if (stat(job->input, &input)) return kiln_fail(err, KILN_IO_ERROR, "\"%s\": %s", job->input, strerror(errno));
    l->is_folder = S_ISDIR(input.st_mode);
    KILN_TRY(l->is_folder ? walk(job, &input, l, err) : list_file(job, &input, ending, l, err));
    if (l->is_folder) KILN_TRY(name_outputs(l, job->output, ending, err));
    bool has_work = false;
    for (size_t i = 0; i < l->count; i++) has_work |= l->items[i].is_picture || l->items[i].error;
    if (!has_work) return kiln_fail(err, KILN_INVALID_ARGUMENT, "there are no pictures in \"%s\"", job->input);
    if (job->shards) keep_shard(job, l);
    return KILN_OK;
}

void up_listing_free(up_listing *l) {
    for (size_t i = 0; i < l->count; i++) {
        free(l->items[i].input);
        free(l->items[i].output);
    }
    free(l->items);
}

kiln_status kiln_upscale_list(const kiln_upscale_job *job,
                              void (*visit)(void *user, const char *input, const char *output), void *user,
                              kiln_error *err) {
    up_listing l = {0};
    kiln_status status = up_list(job, &l, err);
    for (size_t i = 0; !status && i < l.count; i++) {
        const up_item *item = &l.items[i];
        if (item->error) status = kiln_fail(err, KILN_IO_ERROR, "\"%s\": %s", item->input, strerror(item->error));
        if (item->output) visit(user, item->input, item->output);
    }
    up_listing_free(&l);
    return status;
}
