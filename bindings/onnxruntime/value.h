/* OrtValue: a tensor, a sequence, a map, or an optional that holds nothing. */
#pragma once

#include "allocator.h"

#include <stdatomic.h>

enum { ORT_MAP_KEYS, ORT_MAP_VALUES }; /* the items of a map */

struct OrtValue {
    atomic_int references;
    ONNXType kind;                  /* ONNX_TYPE_UNKNOWN for an absent optional */
    ONNXTensorElementDataType type; /* of a tensor, or of a sequence's tensors */
    int rank;
    int64_t shape[KILN_MAX_RANK];
    size_t count; /* of elements or items */
    OrtValue **items;

    /* The elements as the caller sees them. Those under 8 bits are packed, and strings are each from malloc(). It is
     * NULL in a result that the caller has not looked at, which stays as kiln made it. */
    _Atomic(void *) data;
    /* The same elements for kiln; NULL if they must be converted or aligned first. */
    _Atomic(kiln_tensor *) tensor;
    kiln_tensor *mapped; /* the result that `data` is a mapping of */
    OrtAllocator *owner; /* frees `data`, if the value owns it */
    OrtMemoryInfo memory;
};

/* KILN_NO_TYPE if kiln lacks it. */
kiln_type ort_to_kiln_type(ONNXTensorElementDataType type);
ONNXTensorElementDataType ort_from_kiln_type(kiln_type type);
/* 0 for a number that is no type. */
size_t ort_element_bits(ONNXTensorElementDataType type);

static inline bool ort_holds_strings(const OrtValue *value) {
    return value->kind == ONNX_TYPE_TENSOR && value->type == ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING;
}

static inline size_t ort_tensor_bytes(const OrtValue *tensor) {
    return (tensor->count * ort_element_bits(tensor->type) + 7) / 8;
}

/* An empty value of any kind; NULL if memory ran out. */
OrtValue *ort_value_create(ONNXType kind);
OrtValue *ort_value_retain(const OrtValue *value);
/* Gives the caller a value that was completed with the result `status`, or releases it. */
OrtStatus *ort_value_finish(OrtValue *value, OrtStatus *status, OrtValue **out);
/* A tensor's elements. Threads may ask at once. */
OrtStatus *ort_tensor_data(const OrtValue *tensor, void **out);

/* ---- containers.c ---- */

/* A sequence or map with NULL items, for the caller to fill in. */
OrtStatus *ort_container_create(ONNXType kind, size_t count, OrtValue **out);
/* What ZipMap stands for: a sequence with a map from the labels to each row of the scores. */
OrtStatus *ort_zip_maps(const OrtValue *labels, const OrtValue *scores, OrtValue **out);

/* ---- convert.c: to and from kiln's tensors, which share the elements unless their layouts differ ---- */

/* The caller releases the tensor. */
OrtStatus *ort_value_to_kiln(const OrtValue *value, kiln_tensor **out);
OrtStatus *ort_value_from_kiln(kiln_tensor *tensor, OrtValue **out);
/* Copies the elements between tensors of one type and shape. */
OrtStatus *ort_tensor_copy(const OrtValue *from, OrtValue *to);
