#include "cli.h"
#include "os/file.h"

#include <inttypes.h>
#include <kiln/cache.h>
#include <limits.h>
#include <math.h>
#include <string.h>

enum { DEFAULT_IDLE_DAYS = 30 };

typedef struct request {
    const char *cache; /* as the library takes it */
    char path[sizeof(kiln_path)];
    bool json;
    double megabytes, days;
    const char *const *sources;
    size_t source_count;
} request;

static json_int_t file_bytes(const char *path) {
    kiln_file_info info;
    return kiln_path_info(path, &info) ? (json_int_t)info.size : 0;
}

static void add_to(json_t *object, const char *key, json_int_t amount) {
    json_t *number = json_object_get(object, key);
    json_integer_set(number, json_integer_value(number) + amount);
}

static json_t *device_for(json_t *devices, const kiln_cache_item *item) {
    json_t *next =
        json_pack("{so so si si si s[] s[]}", "device", cli_json_text(item->device), "driver",
                  cli_json_text(item->driver), "kernels", 0, "code_bytes", 0, "checks", 0, "choices", "faults");
    json_t *last = json_array_get(devices, json_array_size(devices) - 1);
    if (json_equal(json_object_get(last, "device"), json_object_get(next, "device")) &&
        json_equal(json_object_get(last, "driver"), json_object_get(next, "driver"))) {
        json_decref(next);
        return last;
    }
    return json_array_append_new(devices, next) ? NULL : next;
}

static void add_item(void *devices, const kiln_cache_item *item) {
    json_t *device = device_for(devices, item);
    if (item->kind == KILN_CACHE_CODE) {
        add_to(device, "kernels", 1);
        add_to(device, "code_bytes", (json_int_t)item->bytes);
        return;
    }
    if (item->kind == KILN_CACHE_CHECK && *item->kernel) add_to(device, "checks", 1);
    if (item->kind == KILN_CACHE_CHECK || item->kind == KILN_CACHE_USAGE) return;
    const bool chosen = item->kind == KILN_CACHE_CHOICE;
    json_t *row = json_pack("{so so}", "problem", cli_json_text(item->problem), "kernel", cli_json_text(item->kernel));
    if (chosen)
        json_object_set_new(row, "gain", item->gain > 0 ? json_real(item->gain) : json_null());
    else
        json_object_set_new(row, "fault",
                            json_string(item->kind == KILN_CACHE_WRONG    ? "wrong"
                                        : item->kind == KILN_CACHE_FAILED ? "failed"
                                                                          : "unfinished"));
    json_array_append_new(json_object_get(device, chosen ? "choices" : "faults"), row);
}

static void print_rows(const json_t *rows) {
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i), *gain = json_object_get(row, "gain");
        if (json_is_real(gain))
            printf("  %9.2fx", json_real_value(gain));
        else
            printf("  %10s", gain ? "not timed" : cli_text_field(row, "fault"));
        printf("  %-30s %s\n", cli_text_field(row, "kernel"), cli_text_field(row, "problem"));
    }
}

static void print_devices(const request *r, const json_t *devices) {
    printf("%s: %.1f KiB\n", r->path, (double)file_bytes(r->path) / 1024);
    for (size_t i = 0; i < json_array_size(devices); i++) {
        const json_t *device = json_array_get(devices, i), *choices = json_object_get(device, "choices");
        printf("\n%s (%s)\n  %lld compiled kernels in %.1f KiB, %lld checks passed, %zu choices\n",
               cli_text_field(device, "device"), cli_text_field(device, "driver"),
               json_integer_value(json_object_get(device, "kernels")),
               (double)json_integer_value(json_object_get(device, "code_bytes")) / 1024,
               json_integer_value(json_object_get(device, "checks")), json_array_size(choices));
        print_rows(choices);
        print_rows(json_object_get(device, "faults"));
    }
}

static kiln_status list(const request *r, kiln_error *err) {
    json_t *devices = json_array();
    kiln_status status = kiln_cache_list(r->cache, add_item, devices, err);
    if (!status && r->json)
        status = cli_print_json(
            json_pack("{so sI sO}", "path", cli_json_text(r->path), "bytes", file_bytes(r->path), "devices", devices),
            err);
    else if (!status)
        print_devices(r, devices);
    json_decref(devices);
    return status;
}

/* Each action but `list` ends with this. */
static kiln_status verify(const request *r, kiln_error *err) {
    uint64_t items = 0;
    const kiln_status status = kiln_cache_verify(r->cache, &items, err);
    if (status == KILN_INVALID_FILE) {
        const kiln_error cause = *err;
        return kiln_fail(err, status, "%s; `kiln cache prune` repairs it", cause.message);
    }
    if (status) return status;
    if (r->json)
        return cli_print_json(json_pack("{so sI sI}", "path", cli_json_text(r->path), "bytes", file_bytes(r->path),
                                        "items", (json_int_t)items),
                              err);
    printf("%s: %" PRIu64 " sound items in %.1f KiB\n", r->path, items, (double)file_bytes(r->path) / 1024);
    return KILN_OK;
}

static kiln_status merge(const request *r, kiln_error *err) {
    KILN_TRY(kiln_cache_merge(r->cache, r->sources, r->source_count, err));
    return verify(r, err);
}

static uint64_t scaled(double number, double unit) { return (uint64_t)fmin(ceil(number * unit), 0x1p62); }

static kiln_status prune(const request *r, kiln_error *err) {
    const double days = r->days >= 0 ? r->days : r->megabytes ? 0 : DEFAULT_IDLE_DAYS;
    KILN_TRY(kiln_cache_prune(r->cache, scaled(r->megabytes, 1 << 20), scaled(days, 24 * 3600), err));
    return verify(r, err);
}

static kiln_status clear(const request *r, kiln_error *err) {
    KILN_TRY(kiln_cache_clear(r->cache, err));
    return file_bytes(r->path) ? verify(r, err) : KILN_OK;
}

int cli_cache(int argc, char **argv) {
    static const struct action {
        const char *name;
        kiln_status (*run)(const request *r, kiln_error *err);
    } actions[] = {{"list", list}, {"verify", verify}, {"merge", merge}, {"prune", prune}, {"clear", clear}};
    request r = {.days = -1};
    const cli_option options[] = {
        {"cache", 'o', "FILE", CLI_CACHE_HELP, .text = &r.cache},
        {"max-size", 0, "MIB", "prune: drop the least recently used items down to this size", .real = &r.megabytes},
        {"max-age", 0, "DAYS", "prune: drop what has not been used for so long; 0 keeps all", .real = &r.days},
        {"json", 0, NULL, "print JSON", .flag = &r.json},
        {0}};
    const cli_syntax syntax = {"cache list|verify|prune|clear [FILE], or kiln cache merge FROM... [--cache INTO]",
                               "  list    shows each device's compiled code, and each choice with its gain\n"
                               "  verify  checks every checksum\n"
                               "  merge   adds other files' contents; of two choices, the faster stays\n"
                               "  prune   repairs damage, and by default drops what has not been used for 30 days\n"
                               "  clear   empties the file",
                               options,
                               NULL,
                               1,
                               INT_MAX};
    const int first = cli_parse(&syntax, argc, argv);
    const struct action *action = actions;
    while (strcmp(action->name, argv[first]) != 0)
        if (++action == actions + KILN_COUNT(actions))
            cli_usage_error(argv[0], "there is no action \"%s\"", argv[first]);
    r.sources = (const char *const *)argv + first + 1;
    r.source_count = (size_t)(argc - first - 1);
    if (action->run == merge && !r.source_count) cli_usage_error(argv[0], "merge needs the files to take from");
    if (action->run != merge && r.source_count) {
        if (r.source_count > 1 || r.cache) cli_usage_error(argv[0], "%s takes one file", action->name);
        r.cache = r.sources[0];
    }
    kiln_error err;
    kiln_status status = kiln_cache_locate(r.cache, r.path, sizeof r.path, &err);
    if (!status) status = action->run(&r, &err);
    return cli_finish(status, &err);
}
