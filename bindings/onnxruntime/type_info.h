/* OrtTypeInfo and OrtTensorTypeAndShapeInfo. */
#pragma once

#include "api.h"

/* The type of a model's input or output. With `labels`, those of a ZipMap, it is a sequence of maps. */
OrtStatus *ort_type_of_port(const kiln_port *port, const OrtValue *labels, const char *denotation, OrtTypeInfo **out);
