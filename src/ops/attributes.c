#include "ops/op.h"

#include <inttypes.h>
#include <string.h>

bool kiln_has_attr(const kiln_builder *b, const char *name) {
    return kiln_node_attribute(kiln_current_node(b), name) != NULL;
}

const kiln_attribute *kiln_attr(kiln_builder *b, const char *name, kiln_attribute_kind kind) {
    static const char *const kinds[] = {"integers", "floats", "text", "a tensor", "a graph", "a type"};
    const kiln_attribute *attribute = kiln_node_attribute(kiln_current_node(b), name);
    kiln_require(b, !attribute || attribute->kind == kind, "attribute \"%s\" holds %s, not %s", name,
                 kinds[attribute->kind], kinds[kind]);
    return attribute;
}

const kiln_attribute *kiln_required_attr(kiln_builder *b, const char *name, kiln_attribute_kind kind) {
    const kiln_attribute *attribute = kiln_attr(b, name, kind);
    kiln_require(b, attribute, "attribute \"%s\" is missing", name);
    return attribute;
}

static const kiln_attribute *single(kiln_builder *b, const kiln_attribute *attribute) {
    kiln_require(b, !attribute || attribute->count == 1, "attribute \"%s\" has %zu values, not one", attribute->name,
                 attribute->count);
    return attribute;
}

int64_t kiln_attr_int(kiln_builder *b, const char *name, int64_t fallback) {
    const kiln_attribute *attribute = single(b, kiln_attr(b, name, KILN_ATTRIBUTE_INTS));
    return attribute ? attribute->ints[0] : fallback;
}

int64_t kiln_required_int(kiln_builder *b, const char *name) {
    return single(b, kiln_required_attr(b, name, KILN_ATTRIBUTE_INTS))->ints[0];
}

double kiln_attr_float(kiln_builder *b, const char *name, double fallback) {
    const kiln_attribute *attribute = single(b, kiln_attr(b, name, KILN_ATTRIBUTE_FLOATS));
    return attribute ? attribute->floats[0] : fallback;
}

const char *kiln_attr_string(kiln_builder *b, const char *name, const char *fallback) {
    const kiln_attribute *attribute = single(b, kiln_attr(b, name, KILN_ATTRIBUTE_STRINGS));
    return attribute ? attribute->strings[0] : fallback;
}

kiln_ints kiln_attr_ints(kiln_builder *b, const char *name) {
    const kiln_attribute *attribute = kiln_attr(b, name, KILN_ATTRIBUTE_INTS);
    return attribute ? (kiln_ints){(int)kiln_min((int64_t)attribute->count, INT32_MAX), attribute->ints} : KILN_NO_INTS;
}

kiln_type kiln_attr_type(kiln_builder *b, const char *name, kiln_type fallback) {
    const int64_t type = kiln_attr_int(b, name, KILN_NO_TYPE);
    if (type == KILN_NO_TYPE) return fallback;
    if (type < 0 || type > UINT8_MAX || !kiln_type_storage((kiln_type)type))
        kiln_unsupported(b, "element type %" PRId64 " in attribute \"%s\" is not supported", type, name);
    return (kiln_type)type;
}

int kiln_attr_choice(kiln_builder *b, const char *name, const char *const *choices) {
    const char *given = kiln_attr_string(b, name, choices[0]);
    for (int i = 0; choices[i]; i++)
        if (!strcmp(choices[i], given)) return i;
    kiln_unsupported(b, "%s \"%s\" is not supported", name, given);
}

kiln_ints kiln_attr_or_input_ints(kiln_builder *b, const char *name, int index) {
    return kiln_has_input(b, index) ? kiln_read_ints(b, kiln_input(b, index)) : kiln_attr_ints(b, name);
}
