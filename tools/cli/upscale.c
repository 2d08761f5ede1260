#include "upscale.h"

#include "base/strings.h"
#include "os/file.h"
#include "os/path.h"
#include "os/signals.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_DEVICES = 16, MOST_PICTURES_AT_ONCE = 64, NO_PRECISION = 2 };

typedef struct request {
    cli_engine engine;
    cli_model_choice model;
    kiln_upscaler_options options;
    kiln_upscale_job job;
    kiln_upscale_stream stream;
    cli_progress progress;
    bool json;
    char device_names[MOST_DEVICES][48];
    const char *devices[MOST_DEVICES];
} request;

/* Options that need more parsing than the table gives. */
typedef struct texts {
    const char *tiles, *gpus, *jobs, *shard, *resize, *frame_size;
    int width, pixel_format, overlap, alpha;
    double compression;
} texts;

static _Noreturn void refuse(const char *option, const char *form, const char *text) {
    cli_usage_error("upscale", "%s takes %s, not \"%s\"", option, form, text);
}

/* Whole numbers from `least` with one of `separators` between them. Yields how many. */
static size_t read_numbers(const char *option, const char *form, const char *text, const char *separators, long least,
                           size_t most, long *numbers) {
    size_t count = 0;
    for (char *end = (char *)text;; end++) {
        const char *start = end;
        const long number = strtol(start, &end, 10);
        if (end == start || count == most || number < least || number > INT32_MAX || !strchr(separators, *end))
            refuse(option, form, text);
        numbers[count++] = number;
        if (!*end) return count;
    }
}

static void read_size(const char *option, const char *text, int64_t *width, int64_t *height) {
    long sides[2];
    if (read_numbers(option, "WIDTHxHEIGHT", text, "x", 1, 2, sides) != 2) refuse(option, "WIDTHxHEIGHT", text);
    *width = sides[0];
    *height = sides[1];
}

/* -g counts Vulkan's devices, as realesrgan-ncnn-vulkan does. */
static void read_devices(request *r, const char *gpus) {
    size_t count = 0;
    for (const char *rest = r->engine.device; rest; count++) {
        if (count == MOST_DEVICES) cli_usage_error("upscale", "--device takes at most %d devices", MOST_DEVICES);
        const int length = (int)strcspn(rest, ",");
        snprintf(r->device_names[count], sizeof r->device_names[0], "%.*s", length, rest);
        rest = rest[length] ? rest + length + 1 : NULL;
    }
    const bool has_gpus = gpus && *gpus && strcmp(gpus, "auto") != 0;
    if (count && has_gpus) fprintf(stderr, "kiln: warning: --device %s replaces -g %s\n", r->engine.device, gpus);
    if (!count && has_gpus) {
        long ids[MOST_DEVICES];
        count = read_numbers("-g", "GPU numbers, or -1 for the CPU", gpus, ",", -1, MOST_DEVICES, ids);
        for (size_t i = 0; i < count; i++)
            snprintf(r->device_names[i], sizeof r->device_names[0], ids[i] < 0 ? "cpu" : "vulkan:%ld", ids[i]);
    }
    for (size_t i = 0; i < count; i++) r->devices[i] = r->device_names[i];
    r->options.devices = r->devices;
    r->options.device_count = count;
}

static void read_lists(request *r, const texts *t) {
    long numbers[MOST_DEVICES + 2];
    size_t count = t->tiles ? read_numbers("-t", "a size, or 0", t->tiles, ",", 0, MOST_DEVICES, numbers) : 0;
    while (count--)
        if (numbers[count] && (!r->options.tile || numbers[count] < r->options.tile))
            r->options.tile = (int)numbers[count];
    count = t->jobs ? read_numbers("-j", "LOAD:PROC:SAVE", t->jobs, ":,", 1, KILN_COUNT(numbers), numbers) : 0;
    long sum = 0;
    while (count--) sum += numbers[count];
    r->job.pictures_at_once = sum < MOST_PICTURES_AT_ONCE ? (int)sum : MOST_PICTURES_AT_ONCE;
    if (!t->shard) return;
    if (read_numbers("--shard", "I/N", t->shard, "/", 0, 2, numbers) != 2 || !numbers[1] || numbers[0] > numbers[1])
        refuse("--shard", "I/N, with I at most N", t->shard);
    r->job.shard = (int)numbers[0];
    r->job.shards = (int)numbers[1];
}

static void read_texts(request *r, const texts *t) {
    static const kiln_pixels raw_forms[] = {{.channels = 3, KILN_U8},  {.channels = 4, KILN_U8},
                                            {.channels = 1, KILN_U8},  {.channels = 3, KILN_U16},
                                            {.channels = 4, KILN_U16}, {.channels = 1, KILN_U16}};
    read_devices(r, t->gpus);
    read_lists(r, t);
    if (t->width && t->resize) cli_usage_error("upscale", "-w and -r both give the output's width");
    r->options.width = t->width;
    if (t->overlap >= 0) r->options.overlap = t->overlap ? t->overlap : -1;
    r->options.separate_alpha = t->alpha;
    if (t->resize) read_size("-r", t->resize, &r->options.width, &r->options.height);
    r->stream.raw = raw_forms[t->pixel_format];
    if (t->frame_size) read_size("--size", t->frame_size, &r->stream.raw.width, &r->stream.raw.height);
    if (t->compression > 100) cli_usage_error("upscale", "-c takes a number from 0 to 100");
    r->job.compression = (int)(t->compression + 0.5);
    if (!r->model.scale && r->options.scale < 100 && r->options.scale == (int)r->options.scale)
        r->model.scale = (int)r->options.scale;
    r->options.session = r->engine.options;
    r->options.force_fp32 = r->engine.options.precision == KILN_PRECISION_MODEL;
    if ((int)r->engine.options.precision == NO_PRECISION) r->options.session.precision = KILN_PRECISION_MODEL;
}

static void parse(request *r, int argc, char **argv) {
    texts t = {.overlap = -1};
    const cli_option options[] = {
        {"input", 'i', "PATH", "a picture, a video, a folder, or - for piped frames", .text = &r->job.input},
        {"output", 'o', "PATH", "a picture, a video, a folder, or - for piped frames", .text = &r->job.output},
        {"model", 'm', "PATH", "a model or a folder of them, by default the built-in one; several run in a row",
         .list = &r->model.paths},
        {"name", 'n', "NAME", "a model in that folder", .text = &r->model.name},
        {"scale", 's', "X", "of the output; by default the model's own", .real = &r->options.scale},
        {"width", 'w', "N", "of the output, in place of a scale", .number = &t.width, .least = 1},
        {"resize", 'r', "WxH", "the output's exact size", .text = &t.resize},
        {"model-scale", 'z', "N", "picks NAME-xN, if that is not the output's scale", .number = &r->model.scale},
        {"format", 'f', "FORMAT", "in a folder: png (the default), jpg, webp, tiff, avif, jxl or same",
         .text = &r->job.format},
        {"compression", 'c', "0..100", "lossy formats and video lose this much quality; PNG tries harder",
         .real = &t.compression},
        {"tile", 't', "N", "a tile's size without its overlap; by default, what fits", .text = &t.tiles},
        {"overlap", 0, "N", "what a tile has beyond that on each side; by default, by the model", .number = &t.overlap},
        {"model-input", 0, "NAME=VALUE", "feeds a further input, such as a strength or a noise level",
         .list = &r->model.inputs},
        {"range", 0, "LOW,HIGH", "the model's numbers for black and white, such as -1,1", .text = &r->model.range},
        {"wrap", 0, NULL, "keep a texture tileable", .flag = &r->options.wrap},
        {"alpha", 0, "opacity|separate", "separate keeps the colours under transparent pixels", .choice = &t.alpha},
        {"tta", 'x', NULL, "average eight flips and turns", .flag = &r->options.augment},
        {"gpu", 'g', "N,...", "Vulkan devices, or -1 for the CPU; --device takes a list too", .text = &t.gpus},
        {"jobs", 'j', "LOAD:PROC:SAVE", "their sum is how many pictures are under way", .text = &t.jobs},
        {"shard", 0, "I/N", "do one of N parts of the folder; I counts from 0 or from 1", .text = &t.shard},
        {"overwrite", 0, NULL, "redo a folder's outputs that are up to date", .flag = &r->job.overwrite},
        {"force", 0, NULL, "replace files in the output folder that kiln did not write", .flag = &r->job.force},
        {"strip", 0, NULL, "drop the metadata, which is otherwise kept, GPS positions included", .flag = &r->job.strip},
        {"videos", 0, NULL, "take a folder's videos too", .flag = &r->job.videos},
        {"deinterlace", 0, NULL, "make a frame of each field of an interlaced video", .flag = &r->job.deinterlace},
        {"encoder-options", 0, "TEXT", "for ffmpeg, such as \"-c:v libx265 -crf 20\"", .text = &r->job.encoder_options},
        {"size", 0, "WxH", "piped frames are raw and of this size, and not y4m", .text = &t.frame_size},
        {"pix-fmt", 0, "rgb24|rgba|gray|rgb48le|rgba64le|gray16le", "of raw frames", .choice = &t.pixel_format},
        {"progress", 0, "auto|bar|lines|json|none", "json gives JSON lines", .choice = &r->progress.style,
         .is_setting = true},
        {"json", 0, NULL, "print a summary as JSON", .flag = &r->json},
        {0}};
    const cli_syntax syntax = {"upscale -i IN -o OUT [-m MODEL]",
                               "Upscales a picture, a video, a folder with all below it, or frames between pipes.",
                               options,
                               &r->engine,
                               0,
                               argc};
    r->engine.options.precision = (kiln_precision)NO_PRECISION;
    for (int i = cli_parse(&syntax, argc, argv); i < argc; i++) /* front ends pass "" for an option that is off */
        if (*argv[i]) cli_usage_error(argv[0], "unexpected argument \"%s\"", argv[i]);
    if (!r->job.input || !r->job.output) cli_usage_error(argv[0], "-i and -o are both needed");
    if (!strcmp(r->job.input, "-")) r->stream.input = stdin;
    if (!strcmp(r->job.output, "-")) r->stream.output = stdout;
    if (!r->stream.input != !r->stream.output || (t.frame_size && !r->stream.input) || (r->json && r->stream.input))
        cli_usage_error(argv[0], "piped frames take both -i - and -o -, and no --json");
    read_texts(r, &t);
}

static kiln_upscaler *running;

static void interrupt(void) { kiln_upscaler_cancel(running); }

static kiln_status run(request *r, kiln_upscaler *upscaler, kiln_error *err) {
    r->job.report = r->stream.report = cli_progress_report;
    r->job.user = r->stream.user = &r->progress;
    r->progress.work_start_ms = cli_milliseconds();
    kiln_survive_closed_pipes();
    if (r->stream.input) return kiln_upscale_video(upscaler, &r->stream, err);
    running = upscaler;
    kiln_catch_interrupts(interrupt);
    const kiln_status status = kiln_upscale_files(upscaler, &r->job, err);
    kiln_catch_interrupts(NULL);
    return status;
}

static void summarize(const request *r, kiln_upscaler *upscaler) {
    const cli_progress *p = &r->progress;
    const kiln_session_figures f = kiln_upscaler_get_figures(upscaler);
    const double total_ms = cli_milliseconds() - p->start_ms;
    const json_int_t done = (json_int_t)p->counts[KILN_UPSCALE_DONE];
    const json_int_t skipped = (json_int_t)p->counts[KILN_UPSCALE_UP_TO_DATE];
    cli_progress_clear(p);
    if (p->verbose && done)
        fprintf(stderr,
                "kiln: first result: %.0f ms after the start (%" PRIu64 " kernels compiled, %" PRIu64
                " tuning trials)\n",
                p->first_result_ms, f.kernels_compiled, f.tuning_trials);
    const bool has_run = done || skipped || (p->is_folder && p->counts[KILN_UPSCALE_FAILED]);
    const bool is_for_people = p->style != CLI_PROGRESS_JSON || p->json_file != stderr;
    if (has_run && is_for_people && (p->is_folder || p->verbose || p->style == CLI_PROGRESS_BAR))
        cli_progress_summarize(p);
    if (!r->json) return;
    cli_print_json_line(json_pack("{sI sI sI sI sf sf sI sI sI sI}", "done", done, "up_to_date", skipped, "ignored",
                                  (json_int_t)p->counts[KILN_UPSCALE_IGNORED], "failed",
                                  (json_int_t)p->counts[KILN_UPSCALE_FAILED], "first_result_ms", p->first_result_ms,
                                  "total_ms", total_ms, "kernels_compiled", (json_int_t)f.kernels_compiled,
                                  "kernels_checked", (json_int_t)f.kernels_checked, "tuning_trials",
                                  (json_int_t)f.tuning_trials, "cache_hits", (json_int_t)f.cache_hits),
                        stdout);
}

static int upscale(int argc, char **argv, const char *program) {
    request r = {.model.program = program, .progress.start_ms = cli_milliseconds()};
    parse(&r, argc, argv);
    cli_progress *p = &r.progress;
    if (!p->style) p->style = kiln_stream_is_terminal(stderr) && !program ? CLI_PROGRESS_BAR : CLI_PROGRESS_LINES;
    p->json_file = r.json || r.stream.output ? stderr : stdout;
    p->verbose = r.engine.verbosity;
    p->is_folder = kiln_path_is(r.job.input, KILN_FOLDER);
    p->as_link = program;
    p->as_upscayl = program && kiln_starts_with_any_case(kiln_path_name(program), "upscayl");

    kiln_error err = {0};
    bool is_builtin = false;
    kiln_upscaler *upscaler = NULL;
    kiln_status status = cli_create_upscaler(&r.model, r.options, &upscaler, &is_builtin, &err);
    if (!status && is_builtin && kiln_stream_is_terminal(stderr))
        fputs("kiln: using the small built-in model; -m realesr-general-x4v3 downloads Real-ESRGAN's sharper one\n",
              stderr);
    if (!status) status = run(&r, upscaler, &err);
    if (upscaler) summarize(&r, upscaler);
    kiln_upscaler_release(upscaler);
    free(p->ignored_names.data);
    if (status && program) kiln_error_prefix(&err, CLI_FAILURE_WORDS);
    const bool is_told = p->is_folder && p->counts[KILN_UPSCALE_FAILED] && status != KILN_CANCELLED; /* file by file */
    const int exit_status = is_told ? CLI_FAILURE : cli_finish(status, &err);
    kiln_end_if_interrupted();
    return exit_status;
}

int cli_upscale(int argc, char **argv) { return upscale(argc, argv, NULL); }

bool cli_is_upscaler_link(const char *program) {
    const char *name = kiln_path_name(program);
    return kiln_starts_with_any_case(name, "realesrgan") || kiln_starts_with_any_case(name, "upscayl");
}

int cli_upscale_as_link(int argc, char **argv) {
    const char *program = argv[0];
    argv[0] = "upscale";
    return upscale(argc, argv, program);
}
