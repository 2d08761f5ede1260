/* Files that are often mistaken for models. */
#include "import/import.h"

#include "base/math.h"
#include "base/signature.h"

#include <string.h>

#define EXPORT_IT "; export it to ONNX first"

static const struct signature {
    size_t offset;
    const char *bytes, *what;
} signatures[] = {
    {0, "PK\3\4", "a zip archive, such as a PyTorch .pth or .pt checkpoint; unpack it, or export it to ONNX"},
    {0, "\x80\2", "a Python pickle, such as a PyTorch .pth checkpoint" EXPORT_IT},
    {0, "\x80\3", "a Python pickle" EXPORT_IT},
    {0, "\x80\4", "a Python pickle" EXPORT_IT},
    {0, "\x80\5", "a Python pickle" EXPORT_IT},
    {0, "\x89HDF", "an HDF5 file, such as a Keras model" EXPORT_IT},
    {4, "TFL3", "a TensorFlow Lite model" EXPORT_IT},
    {4, "ORTM", "in ONNX Runtime's own .ort format; use the .onnx file that it was made from"},
    {0, "GGUF", "a GGUF file, which holds weights but no graph"},
    {0, "\x1f\x8b", "compressed with gzip; unpack it first"},
    {257, "ustar", "a tar archive; unpack it first"},
    {0, "\x89PNG", "a PNG picture"},
    {0, "\xff\xd8\xff", "a JPEG picture"},
    {0, "\x93NUMPY", "a NumPy array"},
};

static const char *foreign_kind(const uint8_t *bytes, size_t size) {
    for (size_t i = 0; i < KILN_COUNT(signatures); i++)
        if (kiln_has_signature(bytes, size, signatures[i].offset, signatures[i].bytes)) return signatures[i].what;
    if (kiln_has_signature(bytes, size, 8, "{\"") && !memcmp(bytes + 4, "\0\0\0", 4))
        return "a safetensors file, which holds weights but no graph" EXPORT_IT;
    return kiln_describe_placeholder(bytes, size);
}

kiln_status kiln_refuse_foreign(const uint8_t *bytes, size_t size, kiln_error *err) {
    const char *kind = foreign_kind(bytes, size);
    return kind ? kiln_fail(err, KILN_INVALID_FILE, "the file is %s", kind) : KILN_OK;
}
