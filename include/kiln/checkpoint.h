/* libkiln_checkpoint: loads an upscaler's PyTorch or safetensors checkpoint as a model. docs/checkpoints.md lists the
 * architectures. Errors and ownership are as in kiln.h, and any number of threads may load at once. */
#ifndef KILN_CHECKPOINT_H
#define KILN_CHECKPOINT_H

#include <kiln/kiln.h>

#ifdef __cplusplus
extern "C" {
#endif

/** Recognises the architecture from the weights' names and shapes. Nothing in the file is executed. The model has one
 *  input and one output, both NCHW float32 from 0 to 1. A damaged file gives KILN_INVALID_FILE, and one of an unknown
 *  architecture KILN_UNSUPPORTED. */
KILN_API kiln_status kiln_checkpoint_load(const char *path, kiln_model **out, kiln_error *err);
/** The same for a file in memory. No bytes are needed afterwards. */
KILN_API kiln_status kiln_checkpoint_load_memory(const void *bytes, size_t size, kiln_model **out, kiln_error *err);

/** Whether the name ends in .pth, .pt, .ckpt or .safetensors. */
KILN_API bool kiln_is_checkpoint_path(const char *path);
/** Whether the bytes begin as a checkpoint does. */
KILN_API bool kiln_is_checkpoint(const void *bytes, size_t size);

/** kiln_checkpoint_load() or kiln_model_load(), by the file's name. */
KILN_API kiln_status kiln_model_load_any(const char *path, kiln_model **out, kiln_error *err);

#ifdef __cplusplus
}
#endif
#endif
