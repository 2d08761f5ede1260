/* File to graph, and nothing else. Each importer fills a zeroed network, which the caller finishes, and frees even on
 * failure. Errors say what is wrong; the caller names the file. */
#pragma once

#include "graph/graph.h"

/* `folder` is where external weights are; with NULL, a model that has some is refused. `bytes` is not kept. */
kiln_status kiln_import_onnx(const uint8_t *bytes, size_t size, const char *folder, kiln_network *network,
                             kiln_error *err);

/* Chooses the importer for the file at `path`. */
kiln_status kiln_import_file(const char *path, kiln_network *network, kiln_error *err);
