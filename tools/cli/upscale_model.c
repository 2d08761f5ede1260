/* Finds the model that -m and -n mean, by the conventions of the programs whose model folders people have. */
#include "upscale.h"

#include "base/memory.h"
#include "os/file.h"

#include <errno.h>
#include <kiln/checkpoint.h>
#include <stdlib.h>
#include <string.h>

/* Takes over `stem`. The result is released with free(). */
static char *find_stem(const char *folder, char *stem) {
    static const char *const endings[] = {".param", ".onnx", ".mnn", ".pth", ".safetensors", ""};
    char *path = NULL;
    for (size_t i = 0; i < KILN_COUNT(endings) && !path; i++) {
        path = cli_format("%s/%s%s", folder, stem, endings[i]);
        if (kiln_path_is(path, KILN_REGULAR_FILE)) break;
        free(path);
        path = NULL;
    }
    free(stem);
    return path;
}

/* waifu2x and Real-CUGAN take a noise level for -n. */
static char *find_by_noise(const char *folder, long noise, int scale) {
    char *path = noise < 0    ? find_stem(folder, cli_format("scale2.0x_model"))
                 : scale == 1 ? find_stem(folder, cli_format("noise%ld_model", noise))
                              : find_stem(folder, cli_format("noise%ld_scale2.0x_model", noise));
    if (path) return path;
    return find_stem(folder, noise > 0 ? cli_format("up%dx-denoise%ldx", scale, noise)
                                       : cli_format("up%dx-%s", scale, noise ? "conservative" : "no-denoise"));
}

static char *find_named(const char *folder, const char *name, int scale) {
    char *end, *path = find_stem(folder, cli_format("%s", name));
    if (!path && scale) path = find_stem(folder, cli_format("%s-x%d", name, scale));
    if (!path) path = find_stem(folder, cli_format("%s-x4", name));
    const long noise = strtol(name, &end, 10);
    return path || *end || end == name ? path : find_by_noise(folder, noise, scale ? scale : 2);
}

static char *find_default(const char *folder, int scale) {
    static const char *const names[] = {"realesr-animevideov3", "realesrgan-x4plus", "-1", "0"};
    char *path = NULL;
    for (size_t i = 0; i < KILN_COUNT(names) && !path; i++) path = find_named(folder, names[i], scale);
    return path;
}

typedef struct model_list {
    kiln_text names; /* with commas between them */
    int count;
} model_list;

static void note_model_file(void *user, const char *name) {
    model_list *list = user;
    const char *ending = strrchr(name, '.');
    if (!strcmp(ending, ".param") || !strcmp(ending, ".onnx") || !strcmp(ending, ".mnn") ||
        kiln_is_checkpoint_path(name))
        kiln_text_append(&list->names, "%s%s", list->count++ ? ", " : "", name);
}

/* With no name, a folder's only model is meant. Otherwise the error lists what there is. */
static kiln_status find_only(const char *folder, const char *name, char **path, kiln_error *err) {
    model_list list = {0};
    if (!kiln_list_folder(folder, "[!.]*.*", note_model_file, &list))
        return kiln_fail(err, KILN_IO_ERROR, "the model folder \"%s\": %s", folder, strerror(errno));
    const char *names = list.names.data ? list.names.data : "none";
    if (name)
        kiln_error_set(err, KILN_IO_ERROR, "\"%s\" has no model \"%s\"; it has %s", folder, name, names);
    else if (list.count != 1)
        kiln_error_set(err, KILN_IO_ERROR, "choose a model of \"%s\" with -n; it has %s", folder, names);
    else
        *path = cli_format("%s/%s", folder, names);
    free(list.names.data);
    return *path ? KILN_OK : KILN_IO_ERROR;
}

/* realesrgan-ncnn-vulkan also looks for a relative folder beside itself. */
static char *locate_folder(const cli_model_choice *choice) {
    const char *folder = choice->path ? choice->path : "models";
    const char *slash = choice->program ? strrchr(choice->program, '/') : NULL;
    const bool beside = slash && *folder != '/' && !kiln_path_is(folder, KILN_FOLDER);
    return cli_format("%.*s%s", beside ? (int)(slash + 1 - choice->program) : 0, beside ? choice->program : "", folder);
}

static kiln_status load(const char *model, kiln_model **out, kiln_error *err) {
    kiln_path pulled;
    KILN_TRY(cli_find_model(&model, &pulled, err));
    return kiln_model_load_any(model, out, err);
}

kiln_status cli_load_upscaling_model(const cli_model_choice *choice, kiln_model **out, kiln_error *err) {
    *out = NULL;
    if (!choice->path && !choice->name && !choice->program) return KILN_OK;
    char *folder = locate_folder(choice), *path = NULL;
    kiln_status status = KILN_OK;
    if (choice->path && !choice->name && !kiln_path_is(folder, KILN_FOLDER))
        path = cli_format("%s", choice->path);
    else
        path = choice->name ? find_named(folder, choice->name, choice->scale) : find_default(folder, choice->scale);
    if (!path && !choice->path && kiln_pull_is_source(choice->name)) path = cli_format("%s", choice->name);
    if (!path && (choice->path || choice->name)) status = find_only(folder, choice->name, &path, err);
    if (path) status = load(path, out, err);
    free(path);
    free(folder);
    return status;
}
