#include "cli.h"

#include <kiln/checkpoint.h>

#include <inttypes.h>

typedef const kiln_port *port_getter(const kiln_model *model, size_t index);

static const char *domain_of(const kiln_operator_use *use) { return *use->domain ? use->domain : "ai.onnx"; }

static void print_ports(const kiln_model *model, const char *title, port_getter *get) {
    puts(title);
    const kiln_port *port;
    for (size_t i = 0; (port = get(model, i)); i++) {
        printf("  %s: %s%s%s ", port->name, port->optional ? "optional " : "",
               port->kind == KILN_SEQUENCE ? "sequence of " : "", kiln_type_name(port->type));
        fputs(port->rank < 0 ? "of any shape" : "[", stdout);
        for (int axis = 0; axis < port->rank; axis++) {
            const kiln_dimension dimension = port->dimensions[axis];
            if (axis) fputs(", ", stdout);
            if (dimension.size >= 0) printf("%" PRId64, dimension.size);
            if (dimension.size < 0) fputs(dimension.name ? dimension.name : "?", stdout);
        }
        puts(port->rank < 0 ? "" : "]");
    }
}

static void print_model(const kiln_model *model) {
    print_ports(model, "Inputs", kiln_model_input);
    print_ports(model, "Outputs", kiln_model_output);
    puts("Operators");
    const kiln_operator_use *use;
    for (size_t i = 0; (use = kiln_model_operator(model, i)); i++)
        printf("  %6zu  %s (%s, opset %d)%s\n", use->count, use->name, domain_of(use), use->opset,
               use->supported ? "" : "  UNSUPPORTED");
    const char *key, *value;
    for (size_t i = 0; kiln_model_metadata(model, i, &key, &value); i++)
        printf("%s  %s: %.200s\n", i ? "" : "Metadata\n", key, value);
    printf("Parameters: %" PRIu64 "\n", kiln_model_parameter_count(model));
}

static json_t *ports_json(const kiln_model *model, port_getter *get) {
    json_t *list = json_array();
    const kiln_port *port;
    for (size_t i = 0; (port = get(model, i)); i++) {
        json_t *shape = port->rank < 0 ? json_null() : json_array();
        for (int axis = 0; axis < port->rank; axis++) {
            const kiln_dimension dimension = port->dimensions[axis];
            json_array_append_new(shape,
                                  dimension.size >= 0 ? json_integer(dimension.size) : cli_json_text(dimension.name));
        }
        json_array_append_new(list, json_pack("{so ss so sb sb}", "name", cli_json_text(port->name), "type",
                                              kiln_type_name(port->type), "shape", shape, "sequence",
                                              port->kind == KILN_SEQUENCE, "optional", port->optional));
    }
    return list;
}

static json_t *model_json(const kiln_model *model) {
    json_t *operators = json_array(), *unsupported = json_array(), *metadata = json_object();
    const kiln_operator_use *use;
    for (size_t i = 0; (use = kiln_model_operator(model, i)); i++) {
        json_t *entry = json_pack("{so so si sI so sb}", "name", cli_json_text(use->name), "domain",
                                  cli_json_text(domain_of(use)), "opset", use->opset, "count", (json_int_t)use->count,
                                  "node", cli_json_text(use->first_node), "supported", use->supported);
        if (!use->supported) json_array_append(unsupported, entry);
        json_array_append_new(operators, entry);
    }
    const char *key, *value;
    for (size_t i = 0; kiln_model_metadata(model, i, &key, &value); i++) {
        json_t *name = cli_json_text(key);
        json_object_set_new(metadata, json_string_value(name), cli_json_text(value));
        json_decref(name);
    }
    return json_pack("{so so so so sI so}", "inputs", ports_json(model, kiln_model_input), "outputs",
                     ports_json(model, kiln_model_output), "operators", operators, "unsupported", unsupported,
                     "parameters", (json_int_t)kiln_model_parameter_count(model), "metadata", metadata);
}

/* Gives the exit status. */
static int report_unsupported(const kiln_model *model, const char *path) {
    int status = CLI_SUCCESS;
    const kiln_operator_use *use;
    fflush(stdout);
    for (size_t i = 0; (use = kiln_model_operator(model, i)); i++) {
        if (use->supported) continue;
        fprintf(stderr, "kiln: \"%s\": unsupported operator %s (%s, opset %d) in node \"%s\"", path, use->name,
                domain_of(use), use->opset, use->first_node);
        if (use->count > 1) fprintf(stderr, " and %zu more", use->count - 1);
        fputc('\n', stderr);
        status = CLI_FAILURE;
    }
    return status;
}

int cli_info(int argc, char **argv) {
    bool json = false;
    const cli_option options[] = {{"json", 0, NULL, "print JSON", .flag = &json}, {0}};
    const cli_syntax syntax = {"info MODEL [--json]",
                               "Describes a model. If kiln lacks any of its operators, lists them all and fails.",
                               options, .min_operands = 1, .max_operands = 1};
    const int operand = cli_parse(&syntax, argc, argv);
    const char *path = argv[operand];
    kiln_error err;
    kiln_model *model;
    kiln_path pulled;
    kiln_status status = cli_find_model(&path, &pulled, &err);
    if (status) return cli_finish(status, &err);
    status = kiln_is_checkpoint_path(path) ? kiln_checkpoint_load(path, &model, &err)
                                           : kiln_model_inspect(path, &model, &err);
    if (!status && json) status = cli_print_json(model_json(model), &err);
    if (!status && !json) print_model(model);
    const int result = status ? cli_finish(status, &err) : report_unsupported(model, path);
    kiln_model_release(model);
    return result;
}
