/* What the commands of the `kiln` program share. They use the library's public API alone. */
#pragma once

#include "base/error.h"
#include "base/math.h"
#include "os/platform.h"
#include "os/system.h"

#include <jansson.h>
#include <kiln/kiln.h>
#include <kiln/pull.h>
#include <stdio.h>

#define CLI_CACHE_HELP                                                                                                 \
    "by default $KILN_CACHE, else a file under " KILN_BY_SYSTEM("$XDG_CACHE_HOME", "%LOCALAPPDATA%") "/kiln"

enum { CLI_SUCCESS, CLI_FAILURE, CLI_USAGE };

/* The commands. argv[0] is the command's name, and the result is the exit status. */
int cli_bench(int argc, char **argv);
int cli_cache(int argc, char **argv);
int cli_check(int argc, char **argv);
int cli_devices(int argc, char **argv);
int cli_info(int argc, char **argv);
int cli_pull(int argc, char **argv);
int cli_run(int argc, char **argv);
int cli_selftest(int argc, char **argv);
int cli_tune(int argc, char **argv);
int cli_upscale(int argc, char **argv);
/* Through a link named realesrgan-ncnn-vulkan or upscayl-bin, kiln acts as that program. argv[0] is the link. */
bool cli_is_upscaler_link(const char *program);
int cli_upscale_as_link(int argc, char **argv);

/* ---- report.c ---- */

/* Prints the error if `status` is one, and gives the exit status. */
int cli_finish(kiln_status status, const kiln_error *err);

/* These end the program if memory runs out. What they return is released with free(). */
void *cli_allocate(size_t count, size_t size); /* zeroed */
char *cli_format(const char *format, ...) KILN_PRINTF(1, 2);

/* Strings that are not owned. Released with free(items). */
typedef struct cli_list {
    const char **items;
    size_t count;
} cli_list;

void cli_list_add(cli_list *list, const char *item);

/* A JSON string of any bytes; null for NULL. */
json_t *cli_json_text(const char *text);
/* A string in an object; "" if there is none. */
const char *cli_text_field(const json_t *object, const char *key);
/* Prints a value and releases it. */
kiln_status cli_print_json(json_t *value, kiln_error *err);

/* "float32 1x3x224x224", "sequence of 2 int64 arrays" or "absent". */
typedef struct cli_description {
    char text[KILN_MAX_RANK * 21 + 64];
} cli_description;
cli_description cli_describe(const kiln_tensor *tensor);

double cli_milliseconds(void);

/* ---- options.c ---- */

/* One of `flag` to `list` says where the option's value goes, and so what it must be. */
typedef struct cli_option {
    const char *name; /* may be NULL if there is a letter */
    char letter;
    const char *argument; /* its name in the help; for a `choice`, the words with "|" between them */
    const char *help;
    bool *flag;
    const char **text;
    int *number;  /* a whole number, from `least` */
    double *real; /* 0 or more */
    int *choice;  /* the word's position */
    cli_list *list;
    int least;
    /* A second, different value is wrong usage, except for a setting: an option that says how to work and not what to
     * make. Its last value holds, with a warning, so that a script's own can be overridden. */
    bool is_setting;
} cli_option;

/* The options of every command that runs a model. All zeros gives the defaults. */
typedef struct cli_engine {
    const char *device;
    kiln_session_options options; /* cli_parse() sets the logger and the progress line too */
    int verbosity;                /* how often -v was given */
} cli_engine;

typedef struct cli_syntax {
    const char *usage;         /* "run MODEL -o DIR" */
    const char *description;   /* for --help */
    const cli_option *options; /* ending with a zeroed one; may be NULL */
    cli_engine *engine;        /* if not NULL, its options are taken too, and what it holds are the defaults */
    int min_operands, max_operands;
} cli_syntax;

/* Gives the index in argv of the first operand. Ends the program after --help, or on wrong usage. */
int cli_parse(const cli_syntax *syntax, int argc, char **argv);
_Noreturn void cli_usage_error(const char *command, const char *format, ...) KILN_PRINTF(2, 3);

/* ---- devices.c ---- */

json_t *cli_device_json(const kiln_device_info *info);

/* ---- pull.c ---- */

/* If `*model` is an address or a well-known name, pulls it and points `*model` at its path, in `storage`. */
kiln_status cli_find_model(const char **model, kiln_path *storage, kiln_error *err);

/* ---- job.c ---- */

/* A model with its session, inputs and outputs. A zeroed job is empty, and is closed even after a failure. */
typedef struct cli_job {
    kiln_model *model;
    kiln_session *session;
    size_t input_count, output_count;
    kiln_tensor **inputs, **outputs; /* NULL at first */
    double load_ms, session_ms;
    const cli_engine *engine;
} cli_job;

/* With a NULL `device`, opens the engine's. */
kiln_status cli_job_open(cli_job *job, const char *model, kiln_device *device, const cli_engine *engine,
                         kiln_error *err);
/* Makes further inputs of the model's defaults that are called `names`. */
kiln_status cli_job_override(cli_job *job, const cli_list *names, kiln_error *err);
kiln_status cli_job_run(cli_job *job, kiln_error *err);
void cli_job_close(cli_job *job);
/* Releases each tensor, and leaves NULL in its place. */
void cli_release_tensors(kiln_tensor **tensors, size_t count);

/* ---- inputs.c ---- */

/* Sets inputs from "[NAME=]FILE.npy". */
kiln_status cli_read_inputs(cli_job *job, const cli_list *files, kiln_error *err);
/* Sets the remaining inputs to seeded random arrays, of the model's shapes or those of "[NAME=]1x3x224x224". */
kiln_status cli_random_inputs(cli_job *job, const cli_list *shapes, kiln_error *err);
#define CLI_SHAPE_OPTION(shapes)                                                                                       \
    { "shape", 0, "NAME=1x3x224x224", "an input's shape, where the model leaves it open", .list = (shapes) }

/* ---- compare.c ---- */

typedef struct cli_tolerance {
    double relative, absolute;
    double of_largest; /* if not 0, it replaces `relative`, and is a share of the largest expected magnitude */
} cli_tolerance;

/* Fails with the first difference that matters. */
kiln_status cli_compare(kiln_tensor *actual, kiln_tensor *expected, cli_tolerance tolerance, kiln_error *err);
bool cli_type_is_float(kiln_type type);
