/* File to graph, and nothing else. Each importer fills a zeroed network, which the caller finishes, and frees even on
 * failure. Errors say what is wrong; the caller names the file. */
#pragma once

#include "ir/graph.h"

/* A mapped file that tensors may point into. With no bytes of its own, it stands for memory that the caller lends. */
typedef struct kiln_mapping {
    atomic_int references;
    kiln_mapped_file file;
} kiln_mapping;

/* Large weights stay where they are if `holder` keeps all the bytes alive. If it is NULL, they are copied. */
typedef kiln_status kiln_memory_importer(const uint8_t *bytes, size_t size, const kiln_external_file *files,
                                         size_t file_count, kiln_mapping *holder, kiln_network *network,
                                         kiln_error *err);

/* Chooses the importer by the bytes. MNN's one external file is its .weight file. */
kiln_memory_importer kiln_import_memory;
/* Chooses the importer for the file at `path`. Large weights stay in the mapped file. */
kiln_status kiln_import_file(const char *path, kiln_network *network, kiln_error *err);

/* ---- For importers ---- */

kiln_status kiln_mapping_open(const char *path, kiln_mapping **out, kiln_error *err);
/* Takes over the file, even on failure. */
kiln_status kiln_mapping_create(kiln_mapped_file file, kiln_mapping **out, kiln_error *err);
void kiln_mapping_release(kiln_mapping *mapping);
/* An array of the elements at `bytes`, which the caller has checked are all there. It points into `mapping` if it is
 * large, and aligned or a matrix of floats. It is a copy otherwise, or if `mapping` is NULL. */
kiln_status kiln_mapping_tensor(kiln_mapping *mapping, const uint8_t *bytes, kiln_type type, int rank,
                                const int64_t *shape, kiln_tensor **out, kiln_error *err);

/* Fails, saying what the bytes are, if they are empty or of a kind that is often mistaken for a model. */
kiln_status kiln_refuse_foreign(const uint8_t *bytes, size_t size, kiln_error *err);

/* One for each format: `model` is the file at `path`. */
kiln_status kiln_import_onnx_file(const char *path, kiln_mapping *model, kiln_network *network, kiln_error *err);
kiln_status kiln_import_ncnn_file(const char *path, kiln_mapping *model, kiln_network *network, kiln_error *err);
kiln_status kiln_import_mnn_file(const char *path, kiln_mapping *model, kiln_network *network, kiln_error *err);
kiln_memory_importer kiln_import_onnx, kiln_import_mnn;
