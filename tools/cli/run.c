#include "npy.h"
#include "os/folder.h"
#include "os/path.h"
#include "os/signals.h"
#include "os/stream.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* Outputs are written under temporary names, and renamed only once all are complete. The lists own their paths. */
typedef struct staging {
    const char *folder;
    cli_list new_folders, temporary, final;
} staging;

static kiln_status system_error(const char *action, const char *path, kiln_error *err) {
    return kiln_fail(err, KILN_IO_ERROR, "%s \"%s\": %s", action, path, strerror(errno));
}

static kiln_status make_folders(staging *s, kiln_error *err) {
    for (const char *end = s->folder + kiln_path_root(s->folder); *end;) {
        end += 1 + strcspn(end + 1, KILN_PATH_SEPARATORS);
        char *path = cli_format("%.*s", (int)(end - s->folder), s->folder);
        if (kiln_make_folder(path)) {
            cli_list_add(&s->new_folders, path);
            continue;
        }
        const kiln_status status = errno == EEXIST ? KILN_OK : system_error("creating the folder", path, err);
        free(path);
        if (status) return status;
    }
    return KILN_OK;
}

/* Takes over `path`. */
static kiln_status stage(staging *s, char *path, kiln_tensor *array, kiln_error *err) {
    cli_list_add(&s->final, path);
    kiln_file_info info;
    if (kiln_link_info(path, &info) && info.kind == KILN_FOLDER)
        return kiln_fail(err, KILN_IO_ERROR, "writing \"%s\": a folder has that name", path);
    char *temporary = cli_format("%s.%016" PRIx64 ".tmp", path, kiln_nanoseconds());
    FILE *file = kiln_stream_create(temporary, KILN_FAIL_IF_TAKEN);
    if (!file) {
        free(temporary);
        return system_error("writing", path, err);
    }
    cli_list_add(&s->temporary, temporary);
    kiln_status status = npy_write(file, array, err);
    if (!status && ferror(file)) status = system_error("writing", path, err);
    if (fclose(file) && !status) status = system_error("writing", path, err);
    return status;
}

static kiln_status stage_and_commit(staging *s, const cli_job *job, kiln_error *err) {
    KILN_TRY(make_folders(s, err));
    for (size_t i = 0; i < job->output_count; i++) {
        kiln_tensor *output = job->outputs[i];
        if (kiln_tensor_kind(output) == KILN_ARRAY)
            KILN_TRY(stage(s, cli_format("%s/output_%zu.npy", s->folder, i), output, err));
        for (size_t k = 0; kiln_tensor_kind(output) == KILN_SEQUENCE && k < kiln_tensor_count(output); k++)
            KILN_TRY(stage(s, cli_format("%s/output_%zu_%zu.npy", s->folder, i, k), kiln_tensor_item(output, k), err));
    }
    for (size_t i = 0; i < s->final.count; i++)
        if (!kiln_path_rename(s->temporary.items[i], s->final.items[i]))
            return system_error("writing", s->final.items[i], err);
    return KILN_OK;
}

static void drop_paths(cli_list *paths, bool from_disk) {
    for (size_t i = paths->count; i--;) {
        if (from_disk) kiln_path_remove(paths->items[i]);
        free((char *)paths->items[i]);
    }
    free(paths->items);
}

static void defer_interrupt(void) {}

static kiln_status write_outputs(const cli_job *job, const char *folder, kiln_error *err) {
    kiln_catch_interrupts(defer_interrupt); /* until no temporary file is left */
    staging s = {folder};
    const kiln_status status = stage_and_commit(&s, job, err);
    drop_paths(&s.final, false);
    drop_paths(&s.temporary, status);
    drop_paths(&s.new_folders, status);
    kiln_catch_interrupts(NULL);
    kiln_end_if_interrupted();
    return status;
}

static kiln_status run_job(cli_job *job, const cli_list *files, const char *folder, kiln_error *err) {
    KILN_TRY(cli_read_inputs(job, files, err));
    for (size_t i = 0; i < job->input_count; i++) {
        const kiln_port *port = kiln_model_input(job->model, i);
        if (!job->inputs[i] && port->optional) KILN_TRY(kiln_tensor_create_absent(&job->inputs[i], err));
        if (!job->inputs[i])
            return kiln_fail(err, KILN_INVALID_ARGUMENT, "input \"%s\" is missing; give it with -i %s=FILE.npy",
                             port->name, port->name);
    }
    KILN_TRY(cli_job_run(job, err));
    KILN_TRY(write_outputs(job, folder, err));
    for (size_t i = 0; i < job->output_count; i++)
        printf("output_%zu  %s  %s\n", i, kiln_model_output_name(job->model, i), cli_describe(job->outputs[i]).text);
    return KILN_OK;
}

int cli_run(int argc, char **argv) {
    cli_engine engine = {.options.expected_runs = 1};
    cli_list files = {0};
    const char *folder = "";
    const cli_option options[] = {
        {"input", 'i', "[NAME=]FILE.npy", "an input; those with no name go in the model's order", .list = &files},
        {"output", 'o', "DIR", "where output_0.npy and the rest go", .text = &folder},
        {0}};
    const cli_syntax syntax = {"run MODEL -i [NAME=]FILE.npy ... -o DIR", "Runs a model once.", options, &engine, 1, 1};
    const int operand = cli_parse(&syntax, argc, argv);
    if (!*folder) cli_usage_error(argv[0], "-o DIR is needed");
    kiln_error err;
    cli_job job = {0};
    kiln_status status = cli_job_open(&job, argv[operand], NULL, &engine, &err);
    if (!status) status = run_job(&job, &files, folder, &err);
    cli_job_close(&job);
    free(files.items);
    return cli_finish(status, &err);
}
