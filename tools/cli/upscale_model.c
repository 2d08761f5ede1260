/* Finds the model that -m and -n mean, by the conventions of the programs whose model folders people have. */
#include "upscale.h"

#include "base/memory.h"
#include "os/file.h"
#include "os/locale.h"
#include "os/path.h"

#include <errno.h>
#include <kiln/checkpoint.h>
#include <math.h>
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
    if (*name == '.') return;
    if (!strcmp(ending, ".param") || !strcmp(ending, ".onnx") || !strcmp(ending, ".mnn") ||
        kiln_is_checkpoint_path(name))
        kiln_text_append(&list->names, "%s%s", list->count++ ? ", " : "", name);
}

/* With no name, a folder's only model is meant. Otherwise the error lists what there is. */
static kiln_status find_only(const char *folder, const char *name, char **path, kiln_error *err) {
    model_list list = {0};
    if (!kiln_list_folder(folder, "*.*", note_model_file, &list))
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
static char *locate_folder(const cli_model_choice *choice, const char *given) {
    const char *folder = given ? given : "models";
    const bool beside = choice->program && !kiln_path_root(folder) && !kiln_path_is(folder, KILN_FOLDER);
    const char *program = beside ? choice->program : "";
    return cli_format("%.*s%s", (int)(kiln_path_name(program) - program), program, folder);
}

static kiln_status load(const char *model, kiln_model **out, kiln_error *err) {
    kiln_path pulled;
    KILN_TRY(cli_find_model(&model, &pulled, err));
    return kiln_model_load_any(model, out, err);
}

/* `given` and `name` are -m and -n, and may be NULL. Gives NULL for the built-in model. */
static kiln_status find_and_load(const cli_model_choice *choice, const char *given, const char *name, kiln_model **out,
                                 kiln_error *err) {
    if (!given && !name && !choice->program) return KILN_OK;
    char *folder = locate_folder(choice, given), *path = NULL;
    kiln_status status = KILN_OK;
    if (given && !name && !kiln_path_is(folder, KILN_FOLDER))
        path = cli_format("%s", given);
    else
        path = name ? find_named(folder, name, choice->scale) : find_default(folder, choice->scale);
    if (!path && !given && kiln_pull_is_source(name)) path = cli_format("%s", name);
    if (!path && (given || name)) status = find_only(folder, name, &path, err);
    if (path) status = load(path, out, err);
    free(path);
    free(folder);
    return status;
}

/* Reads a number that `after` follows, and gives the place past that; NULL if there is no such number. */
static const char *read_number(const char *text, char after, double *number) {
    char *end;
    *number = kiln_parse_double(text, &end);
    return end != text && *end == after && isfinite(*number) ? end + 1 : NULL;
}

static void read_range(const char *text, kiln_picture_adaptation *adaptation) {
    const char *rest = read_number(text, ',', &adaptation->black);
    if (!rest || !read_number(rest, '\0', &adaptation->white) || adaptation->white <= adaptation->black)
        cli_usage_error("upscale", "--range takes LOW,HIGH, such as -1,1, not \"%s\"", text);
}

/* The name is released with free(). */
static kiln_input_value read_input(const char *text) {
    const char *equals = strrchr(text, '=');
    double value;
    if (!equals || !read_number(equals + 1, '\0', &value))
        cli_usage_error("upscale", "--model-input takes NAME=NUMBER, not \"%s\"", text);
    return (kiln_input_value){cli_format("%.*s", (int)(equals - text), text), value};
}

kiln_status cli_create_upscaler(cli_model_choice *choice, kiln_upscaler_options options, kiln_upscaler **out,
                                bool *is_builtin, kiln_error *err) {
    const size_t last = choice->paths.count ? choice->paths.count - 1 : 0;
    const char *last_path = choice->paths.count ? choice->paths.items[last] : NULL;
    if (choice->range) read_range(choice->range, &options.adaptation);
    kiln_input_value *inputs = calloc(choice->inputs.count + 1, sizeof *inputs);
    kiln_model **models = calloc(last + 1, sizeof(kiln_model *));
    kiln_status status = inputs && models ? KILN_OK : kiln_out_of_memory(err);
    for (size_t i = 0; !status && i < choice->inputs.count; i++) inputs[i] = read_input(choice->inputs.items[i]);
    for (size_t i = 0; !status && i < last; i++)
        status = find_and_load(choice, choice->paths.items[i], NULL, &models[i], err);
    if (!status) status = find_and_load(choice, last_path, choice->name, &models[last], err);
    if (!status) {
        options.first_models = (const kiln_model *const *)models;
        options.first_model_count = last;
        options.adaptation.inputs = inputs;
        options.adaptation.input_count = choice->inputs.count;
        *is_builtin = !models[last];
        status = kiln_upscaler_create(models[last], &options, out, err);
        if (status == KILN_UNSUPPORTED && last_path && !last) kiln_error_prefix(err, "\"%s\"", last_path);
    }
    for (size_t i = 0; models && i <= last; i++) kiln_model_release(models[i]);
    for (size_t i = 0; inputs && i < choice->inputs.count; i++) free((char *)inputs[i].name);
    free(models);
    free(inputs);
    free(choice->paths.items);
    free(choice->inputs.items);
    return status;
}
