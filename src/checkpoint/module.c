#include "checkpoint/module.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { LONGEST_LIST = 1 << 16 };

static const char *path_of(ck_module m, const char *format, va_list arguments) KILN_PRINTF(2, 0);
static const char *path_of(ck_module m, const char *format, va_list arguments) {
    return ck_format(m.graph, "%s%s", m.prefix, ck_format_v(m.graph, format, arguments));
}

ck_module ck_child(ck_module m, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    m.prefix = ck_format(m.graph, "%s.", path_of(m, format, arguments));
    va_end(arguments);
    return m;
}

bool ck_has(ck_module m, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const char *name = path_of(m, format, arguments);
    va_end(arguments);
    return ck_weights_find(m.network->weights, name);
}

const ck_weight *ck_get(ck_module m, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const char *name = path_of(m, format, arguments);
    va_end(arguments);
    ck_weight *weight = ck_weights_find(m.network->weights, name);
    if (!weight) ck_refuse(m.graph, "\"%s\" is missing", name);
    ck_require_fit(m, weight, weight->count > 0);
    weight->used = true;
    return weight;
}

const float *ck_numbers(ck_module m, const char *name, int64_t count) {
    const ck_weight *weight = ck_get(m, "%s", name);
    ck_require_fit(m, weight, weight->count == count);
    return weight->data;
}

int ck_length(ck_module m, const char *list) {
    const char *prefix = ck_child(m, "%s", list).prefix;
    const ck_weights *weights = m.network->weights;
    int64_t length = 0;
    for (size_t i = 0; i < weights->list.count; i++) {
        const char *name = weights->list.items[i]->name;
        if (!ck_starts_with(name, prefix)) continue;
        length = kiln_max(length, kiln_min(strtol(name + strlen(prefix), NULL, 10), LONGEST_LIST) + 1);
    }
    if (!length) ck_refuse(m.graph, "\"%s0\" is missing", prefix);
    return (int)length;
}

void ck_skip(ck_module m, const char *beginning) {
    const char *prefix = ck_format(m.graph, "%s%s", m.prefix, beginning);
    const ck_weights *weights = m.network->weights;
    for (size_t i = 0; i < weights->list.count; i++)
        weights->list.items[i]->used |= ck_starts_with(weights->list.items[i]->name, prefix);
}

void ck_require_fit(ck_module m, const ck_weight *weight, bool fits) {
    if (fits) return;
    const char *shape = "";
    for (int i = 0; i < weight->rank; i++)
        shape = ck_format(m.graph, "%s%s%" PRId64, shape, i ? ", " : "", weight->shape[i]);
    ck_refuse(m.graph, "\"%s\" has the shape [%s], which does not fit the layers around it", weight->name, shape);
}

int64_t ck_side(ck_module m, const ck_weight *weight, int64_t area) {
    const int64_t side = area > 0 ? llround(sqrt((double)area)) : 0;
    ck_require_fit(m, weight, side > 0 && side * side == area);
    return side;
}
