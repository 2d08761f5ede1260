/* Checkpoints in each container, through to the model's output shape. */
#include "fuzz/fuzz.h"

#include <kiln/checkpoint.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    kiln_model *model;
    kiln_error err = {0};
    if (!fuzz_ok(kiln_checkpoint_load_memory(data, size, &model, &err), &err)) return 0;
    fuzz_require(kiln_model_input_count(model) == 1 && kiln_model_output(model, 0)->rank == 4);
    kiln_model_release(model);
    return 0;
}
