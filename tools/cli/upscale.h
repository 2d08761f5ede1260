/* The parts of `kiln upscale`. */
#pragma once

#include "base/memory.h"
#include "cli.h"

#include <kiln/upscale.h>

/* ---- upscale_model.c ---- */

typedef struct cli_model_choice {
    cli_list paths;      /* each -m, in the order that they run */
    const char *name;    /* -n, which goes with the last of them; may be NULL */
    int scale;           /* picks among a name's files; 0 if none was given */
    const char *program; /* the link that kiln was started by, if it acts as another program; else NULL */
    cli_list inputs;     /* NAME=VALUE */
    const char *range;   /* LOW,HIGH; may be NULL */
} cli_model_choice;

/* Loads the models, and frees the choice's lists. `is_builtin` says whether none was chosen. */
kiln_status cli_create_upscaler(cli_model_choice *choice, kiln_upscaler_options options, kiln_upscaler **out,
                                bool *is_builtin, kiln_error *err);

/* ---- upscale_progress.c ---- */

enum { CLI_PROGRESS_AUTO, CLI_PROGRESS_BAR, CLI_PROGRESS_LINES, CLI_PROGRESS_JSON, CLI_PROGRESS_NONE };

/* Front ends watch for these. */
#define CLI_FAILURE_WORDS "Error: upscaling failed"

typedef struct cli_progress {
    int style;
    FILE *json_file;
    bool verbose, is_folder;
    bool as_link, as_upscayl; /* a front end reads the text, and takes some words for a failure */
    double start_ms, work_start_ms, first_result_ms, drawn_ms;
    size_t counts[KILN_UPSCALE_FAILED + 1]; /* by kind of event */
    size_t videos_ignored;
    kiln_text ignored_names; /* of the first few other files; released with free() */
    double video_start_ms;   /* of the one under way */
    char line[16];           /* the latest percentage */
} cli_progress;

/* `user` is a cli_progress. */
void cli_progress_report(void *user, const kiln_upscale_event *event);
/* Prints a line that says what became of a folder's files. */
void cli_progress_summarize(const cli_progress *progress);
/* Makes way for other text. */
void cli_progress_clear(const cli_progress *progress);
/* Prints a value on one line, and releases it. */
void cli_print_json_line(json_t *value, FILE *to);
