#include "cli.h"

#include "os/file.h"

enum { REDRAW_MS = 100 };

typedef struct meter {
    bool on_terminal, quiet;
    double drawn_ms; /* 0 until something is shown */
} meter;

/* A terminal gets a line that is redrawn, and a log gets one line for the whole pull. */
static bool show_progress(void *user, const char *file, uint64_t bytes, uint64_t total) {
    meter *m = user;
    const double now = cli_milliseconds();
    if (m->quiet || (m->drawn_ms && (!m->on_terminal || now - m->drawn_ms < REDRAW_MS))) return true;
    m->drawn_ms = now;
    if (!m->on_terminal) {
        fprintf(stderr, "kiln: pulling %s\n", file);
        return true;
    }
    fprintf(stderr, "\r\033[Kpulling %.40s: %.1f", file, (double)bytes / 1e6);
    if (total) fprintf(stderr, " of %.1f MB, %.0f%%", (double)total / 1e6, 100.0 * (double)bytes / (double)total);
    if (!total) fputs(" MB", stderr);
    return true;
}

static kiln_status pull(const char *source, kiln_pull_options options, bool quiet, kiln_path *out, kiln_error *err) {
    meter m = {kiln_stream_is_terminal(stderr), quiet};
    options.progress = show_progress;
    options.user = &m;
    const kiln_status status = kiln_pull(source, &options, out, err);
    if (m.on_terminal && m.drawn_ms) fputs("\r\033[K", stderr);
    return status;
}

kiln_status cli_find_model(const char **model, kiln_path *storage, kiln_error *err) {
    if (!kiln_pull_is_source(*model)) return KILN_OK;
    KILN_TRY(pull(*model, (kiln_pull_options){0}, false, storage, err));
    *model = storage->text;
    return KILN_OK;
}

static kiln_status list_known(bool json, kiln_error *err) {
    json_t *list = json ? json_array() : NULL;
    const kiln_known_model *m;
    for (size_t i = 0; (m = kiln_pull_known(i)); i++) {
        if (json)
            json_array_append_new(list, json_pack("{ss ss ss ss ss ss?}", "name", m->name, "summary", m->summary,
                                                  "licence", m->licence, "address", m->address, "sha256", m->sha256,
                                                  "weights_sha256", m->weights_sha256));
        else
            printf("%-25s %s (%s)\n", m->name, m->summary, m->licence);
    }
    return json ? cli_print_json(list, err) : KILN_OK;
}

int cli_pull(int argc, char **argv) {
    kiln_pull_options settings = {0};
    bool list = false, json = false, quiet = false;
    const cli_option options[] = {
        {"list", 0, NULL, "list the well-known names", .flag = &list},
        {"sha256", 0, "HEX", "what the model's main file must hash to", .text = &settings.sha256},
        {"folder", 0, "DIR",
         "by default $KILN_MODELS, else " KILN_BY_SYSTEM("$XDG_DATA_HOME", "%LOCALAPPDATA%") "/kiln/models",
         .text = &settings.folder},
        {"attempts", 0, "N", "give up after N failures in a row; by default 5", .number = &settings.attempts,
         .least = 1},
        {"quiet", 'q', NULL, "show no progress", .flag = &quiet},
        {"json", 0, NULL, "print JSON", .flag = &json},
        {0}};
    const cli_syntax syntax = {"pull SOURCE",
                               "Downloads a model with its weight files, unless it is stored, and prints its path.\n"
                               "SOURCE is a well-known name, https://... or hf://OWNER/REPOSITORY[@REVISION]/FILE.",
                               options, .max_operands = 1};
    const int operand = cli_parse(&syntax, argc, argv);
    if (list == (operand < argc)) cli_usage_error(argv[0], "give either a SOURCE or --list");
    kiln_error err;
    if (list) return cli_finish(list_known(json, &err), &err);
    kiln_path path;
    kiln_status status = pull(argv[operand], settings, quiet, &path, &err);
    if (!status && json) status = cli_print_json(json_pack("{so}", "path", cli_json_text(path.text)), &err);
    if (!status && !json) puts(path.text);
    return cli_finish(status, &err);
}
