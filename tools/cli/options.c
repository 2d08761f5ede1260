/* A command's table of options, as getopt_long() and --help need it. */
#include "cli.h"
#include "os/file.h"

#include <getopt.h>
#include <limits.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_OPTIONS = 48, FIRST_LONG_CODE = 256, HELP_COLUMN = 32 };

typedef struct option_table {
    cli_option rows[MAX_OPTIONS];
    const char *given[MAX_OPTIONS]; /* each row's latest value */
    int count;
} option_table;

void cli_usage_error(const char *command, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("kiln: ", stderr);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fprintf(stderr, "\nSee `kiln %s%s--help`.\n", command ? command : "", command ? " " : "");
    exit(CLI_USAGE);
}

static void add_rows(option_table *table, const cli_option *rows) {
    for (; rows && (rows->name || rows->letter) && table->count < MAX_OPTIONS; rows++)
        table->rows[table->count++] = *rows;
}

/* Each choice lists its words in the order of the enumeration. */
static void add_engine_rows(option_table *table, cli_engine *engine) {
    kiln_session_options *options = &engine->options;
    const int first = table->count;
    add_rows(
        table,
        (cli_option[]){
            {"device", 0, "ID", "auto (the default), cpu, cuda[:N], vulkan[:N], opencl[:N] or a plug-in",
             .text = &engine->device},
            {"precision", 0, "fp32|fp16", "fp32 keeps the model's own types", .choice = (int *)&options->precision},
            {"threads", 0, "N", "by default, the cores that the process may use", .number = &options->threads,
             .least = 1},
            {"cache", 0, "FILE|none", CLI_CACHE_HELP, .text = &options->cache},
            {"tune", 0, "fast|off|full", "how long to search for the best kernels", .choice = (int *)&options->tuning},
            {"optimize", 0, "all|no-fusion|none", "lower levels help to find a fault",
             .choice = (int *)&options->optimization},
            {"verbose", 'v', NULL, "say what the engine does; twice for more", .number = &engine->verbosity},
            {0}});
    for (int i = first; i < table->count; i++) table->rows[i].is_setting = true;
}

static void print_help(const cli_syntax *syntax, const option_table *table) {
    printf("Usage: kiln %s\n\n%s\n\nOptions:\n", syntax->usage, syntax->description);
    for (const cli_option *row = table->rows; row < table->rows + table->count; row++) {
        int width = row->letter ? printf("  -%c%s", row->letter, row->name ? ", " : "") : printf("      ");
        if (row->name) width += printf("--%s", row->name);
        if (row->argument) width += printf(" %s", row->argument);
        printf("%*s  %s\n", width < HELP_COLUMN ? HELP_COLUMN - width : 0, "", row->help);
    }
}

static bool take_choice(const char *words, const char *text, int *out) {
    for (int position = 0; *words; position++) {
        const size_t length = strcspn(words, "|");
        if (strlen(text) == length && !strncmp(words, text, length)) {
            *out = position;
            return true;
        }
        words += length + (words[length] == '|');
    }
    return false;
}

static void check_repeat(const char *command, const cli_option *row, const char *name, const char *earlier,
                         const char *text) {
    if (!earlier || row->list || !strcmp(earlier, text)) return;
    if (!row->is_setting) cli_usage_error(command, "%s is given twice, as \"%s\" and \"%s\"", name, earlier, text);
    fprintf(stderr, "kiln: warning: %s is given twice, so \"%s\" replaces \"%s\"\n", name, text, earlier);
}

static void take(const char *command, const cli_option *row, const char **given, const char *text) {
    char name[64] = {'-', row->letter}, *end;
    if (row->name && row->letter) snprintf(name, sizeof name, "-%c/--%s", row->letter, row->name);
    if (!row->letter) snprintf(name, sizeof name, "--%s", row->name);
    if (row->flag) *row->flag = true;
    if (!row->argument) {
        if (row->number) ++*row->number;
        return;
    }
    check_repeat(command, row, name, *given, text);
    *given = text;
    if (row->text) *row->text = text;
    if (row->list) cli_list_add(row->list, text);
    if (row->choice && !take_choice(row->argument, text, row->choice))
        cli_usage_error(command, "%s takes %s, not \"%s\"", name, row->argument, text);
    if (row->number) {
        const long long number = strtoll(text, &end, 10);
        if (end == text || *end || number < row->least || number > INT_MAX)
            cli_usage_error(command, "%s takes a whole number of at least %d, not \"%s\"", name, row->least, text);
        *row->number = (int)number;
    }
    if (row->real) {
        *row->real = strtod(text, &end);
        if (end == text || *end || !isfinite(*row->real) || *row->real < 0)
            cli_usage_error(command, "%s takes a number of at least 0, not \"%s\"", name, text);
    }
}

static int code_of(const option_table *table, int index) {
    return table->rows[index].letter ? table->rows[index].letter : FIRST_LONG_CODE + index;
}

static void read_options(option_table *table, int argc, char **argv) {
    struct option names[MAX_OPTIONS + 1] = {0}, *name = names;
    char letters[2 * MAX_OPTIONS + 2] = ":", *letter = letters + 1;
    for (int i = 0; i < table->count; i++) {
        const cli_option *row = &table->rows[i];
        if (row->name) *name++ = (struct option){row->name, row->argument != NULL, NULL, code_of(table, i)};
        if (row->letter) *letter++ = row->letter;
        if (row->letter && row->argument) *letter++ = ':';
    }
    for (int code; (code = getopt_long(argc, argv, letters, names, NULL)) != -1;) {
        if (code == ':') cli_usage_error(argv[0], "%s needs a value", argv[optind - 1]);
        int index = 0;
        while (index < table->count && code_of(table, index) != code) index++;
        if (index < table->count) {
            take(argv[0], &table->rows[index], &table->given[index], optarg);
        } else if (optopt && strncmp(argv[optind - 1], "--", 2) != 0) {
            cli_usage_error(argv[0], "there is no option -%c", optopt);
        } else {
            cli_usage_error(argv[0], "there is no option %s", argv[optind - 1]);
        }
    }
}

static void write_log(void *user, kiln_log_level level, const char *message) {
    (void)user;
    fprintf(stderr, "kiln: %s%s\n", level == KILN_LOG_WARNING ? "warning: " : "", message);
}

static void show_tuning(void *user, double done) {
    (void)user;
    if (done < 1) fprintf(stderr, "\rtuning kernels: %3.0f%%", 100 * done);
    if (done >= 1) fputs("\r\033[K", stderr);
}

int cli_parse(const cli_syntax *syntax, int argc, char **argv) {
    option_table table = {0};
    bool help = false;
    cli_engine *engine = syntax->engine;
    add_rows(&table, syntax->options);
    if (engine) add_engine_rows(&table, engine);
    add_rows(&table, (cli_option[]){{"help", 'h', NULL, "show this", .flag = &help}, {0}});
    read_options(&table, argc, argv);
    if (help) {
        print_help(syntax, &table);
        exit(CLI_SUCCESS);
    }
    if (argc - optind < syntax->min_operands) cli_usage_error(argv[0], "usage: kiln %s", syntax->usage);
    if (argc - optind > syntax->max_operands)
        cli_usage_error(argv[0], "unexpected argument \"%s\"", argv[optind + syntax->max_operands]);
    if (engine) {
        const kiln_log_level level = engine->verbosity < KILN_LOG_DEBUG ? engine->verbosity : KILN_LOG_DEBUG;
        engine->options.logger = (kiln_logger){.write = write_log, .level = level};
        if (kiln_stream_is_terminal(stderr)) engine->options.tuning_progress = show_tuning;
    }
    return optind;
}
