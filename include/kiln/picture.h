/* Part of libkiln: gives a picture model with further inputs, or another range of values, the usual form. Errors and
 * ownership are as in kiln.h. */
#ifndef KILN_PICTURE_H
#define KILN_PICTURE_H

#include <kiln/kiln.h>

#ifdef __cplusplus
extern "C" {
#endif

/** A number for one of a model's inputs, such as a strength or a noise level. */
typedef struct kiln_input_value {
    const char *name;
    double value;
} kiln_input_value;

typedef struct kiln_picture_adaptation {
    /** Each fills its whole input. Where that has open dimensions and the picture's rank, they are the picture's. */
    const kiln_input_value *inputs;
    size_t input_count;
    double black, white; /**< the model's own numbers for these; both 0 to leave the values as they are */
} kiln_picture_adaptation;

/** A model whose only input is the picture, the one that was given no value. With a range, it takes and gives values
 *  from 0 to 1, and its metadata has "value_range" = "0,1". It shares the weights of `model`. */
KILN_API kiln_status kiln_model_adapt_picture(const kiln_model *model, const kiln_picture_adaptation *adaptation,
                                              kiln_model **out, kiln_error *err);

/** Whether the metadata says that the model takes and gives values from 0 to 1, as a checkpoint's does. */
KILN_API bool kiln_model_has_unit_range(const kiln_model *model);

#ifdef __cplusplus
}
#endif
#endif
