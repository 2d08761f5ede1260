#include "cli.h"
#include "os/program.h"
#include "os/signals.h"

#include <errno.h>
#include <string.h>

static const struct command {
    const char *name, *summary;
    int (*run)(int argc, char **argv);
} commands[] = {
    {"upscale", "enlarge a picture, a folder of them or video", cli_upscale},
    {"pull", "download a model, and print its path", cli_pull},
    {"devices", "list the devices, and say why a back end has none", cli_devices},
    {"selftest", "check and time a device's kernels", cli_selftest},
    {"info", "describe a model's inputs, outputs and operators", cli_info},
    {"run", "run a model on .npy files", cli_run},
    {"check", "run ONNX test-data folders and compare the results", cli_check},
    {"bench", "time a model on random input", cli_bench},
    {"tune", "fill the cache for a model ahead of time", cli_tune},
    {"cache", "list, verify, merge, prune or clear a cache file", cli_cache},
};

static void print_help(FILE *to) {
    fputs("Usage: kiln COMMAND [OPTION...]\n\nCommands:\n", to);
    for (size_t i = 0; i < KILN_COUNT(commands); i++) fprintf(to, "  %-9s %s\n", commands[i].name, commands[i].summary);
    fputs("\n`kiln COMMAND --help` describes one, and `kiln --version` prints the version.\n", to);
}

static int dispatch(int argc, char **argv) {
    if (argc && cli_is_upscaler_link(argv[0])) return cli_upscale_as_link(argc, argv);
    if (argc < 2) {
        print_help(stderr);
        return CLI_USAGE;
    }
    for (size_t i = 0; i < KILN_COUNT(commands); i++)
        if (!strcmp(argv[1], commands[i].name)) return commands[i].run(argc - 1, argv + 1);
    if (!strcmp(argv[1], "--version")) {
        printf("kiln %s\n", kiln_version());
    } else if (!strcmp(argv[1], "--help") || !strcmp(argv[1], "-h") || !strcmp(argv[1], "help")) {
        print_help(stdout);
    } else {
        cli_usage_error(NULL, "there is no command \"%s\"", argv[1]);
    }
    return CLI_SUCCESS;
}

int main(int argc, char **argv) {
    kiln_program_start(&argc, &argv);
    kiln_survive_file_size_limit();
    const int status = dispatch(argc, argv);
    if (!fflush(stdout) && !ferror(stdout)) return status;
    fprintf(stderr, "kiln: writing to standard output: %s\n", strerror(errno));
    return CLI_FAILURE;
}
