/* What a model's file says about it, beyond what a run needs. All that is returned lives as long as the model. */
#ifndef KILN_DESCRIPTION_H
#define KILN_DESCRIPTION_H

#include <kiln/kiln.h>

#ifdef __cplusplus
extern "C" {
#endif

/** The fields of an ONNX file. Those that a file or its format lacks are empty, or 0. */
typedef struct kiln_model_description {
    const char *producer, *domain, *documentation;
    const char *graph_name, *graph_documentation;
    int64_t version;
} kiln_model_description;

KILN_API const kiln_model_description *kiln_model_describe(const kiln_model *model);

/** An output as the file declares it, where kiln_model_output() works it out. NULL past the end. */
KILN_API const kiln_port *kiln_model_declared_output(const kiln_model *model, size_t index);

/** ONNX's denotation of an axis of the named input or output, such as "DATA_BATCH"; with `axis` -1, that of the whole,
 *  such as "IMAGE". Empty if it has none. */
KILN_API const char *kiln_model_denotation(const kiln_model *model, const char *port, int axis);

/** For an output of ZipMap, which kiln gives as an array of scores: a new array of int64 or strings with the label of
 *  each column, which the caller releases. For any other output, `*out` is NULL. */
KILN_API kiln_status kiln_model_output_labels(const kiln_model *model, size_t index, kiln_tensor **out,
                                              kiln_error *err);

#ifdef __cplusplus
}
#endif
#endif
