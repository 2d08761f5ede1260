/* OrtSession. */
#pragma once

#include "options.h"
#include "os/thread.h"
#include "profile.h"
#include "value.h"

/* A kiln session for the model, or for one in which some inputs' defaults are replaced. */
typedef struct ort_variant {
    kiln_model *model;
    kiln_session *session;
    bool *replaced; /* for each default; NULL for the model itself */
    struct ort_variant *next;
} ort_variant;

struct OrtSession {
    atomic_int references; /* an asynchronous run holds one */
    ort_variant main;      /* its list only grows */
    kiln_session_options settings;
    kiln_mutex lock; /* for that list */
    ort_log log;
    OrtKeyValuePairs sizes_by_name, sizes_by_denotation; /* of free dimensions */
    ort_profile profile;
    size_t input_count, output_count, default_count;
    OrtValue **labels; /* for each output: those of its ZipMap, or NULL */
    /* Callers list names in the same order on each run, so the index that each position had last time is tried first.
     */
    atomic_size_t *input_hints, *output_hints;
};

/* The variant with these defaults replaced, which is made on first use. */
OrtStatus *ort_session_variant(OrtSession *session, const bool *replaced, const ort_variant **out);

/* The size that the options fix for a free dimension of an input or output; otherwise the port's own, or -1. */
int64_t ort_dimension_size(const OrtSession *session, const kiln_port *port, int axis);
