#include "cli.h"

static void print_device(void *user, const kiln_device_info *info) {
    (void)user;
    if (*info->absent) {
        printf("%-9s absent: %s\n", info->id, info->absent);
        return;
    }
    printf("%-9s %s (%s), %.1f GiB%s%s\n", info->id, info->name, info->driver, (double)info->memory_bytes / (1 << 30),
           info->fast_fp16 ? ", fast fp16" : "", info->software ? ", software" : "");
}

json_t *cli_device_json(const kiln_device_info *info) {
    return json_pack("{so so so sb sb sI sI}", "id", cli_json_text(info->id), "name", cli_json_text(info->name),
                     "driver", cli_json_text(info->driver), "software", info->software, "fast_fp16", info->fast_fp16,
                     "memory_bytes", (json_int_t)info->memory_bytes, "max_tensor_bytes",
                     (json_int_t)info->max_tensor_bytes);
}

/* The list holds only what --device accepts, so that a script may run on each entry. */
static void list_device(void *list, const kiln_device_info *info) {
    if (*info->absent) {
        fprintf(stderr, "kiln: %s is absent: %s\n", info->id, info->absent);
        return;
    }
    json_array_append_new(list, cli_device_json(info));
}

int cli_devices(int argc, char **argv) {
    bool json = false;
    const cli_option options[] = {{"json", 0, NULL, "print JSON", .flag = &json}, {0}};
    cli_parse(&(cli_syntax){"devices [--json]", "Lists the devices, and says why a back end has none.", options}, argc,
              argv);
    if (!json) {
        kiln_devices_visit(print_device, NULL);
        return CLI_SUCCESS;
    }
    kiln_error err;
    json_t *list = json_array();
    kiln_devices_visit(list_device, list);
    return cli_finish(cli_print_json(list, &err), &err);
}
