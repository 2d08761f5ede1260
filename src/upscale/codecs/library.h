/* Libraries that are loaded when a format first needs them. They cost other pictures no time, and are not shipped. */
#pragma once

#include "os/thread.h"
#include "upscale/support.h"

/* A list of functions is a macro that applies its argument to each name. */
#define UP_FUNCTION_POINTER(name) __typeof__(name) *name; /* NOLINT(bugprone-macro-parentheses): a declaration */
#define UP_FUNCTION_NAME(name) #name,

typedef struct up_library {
    const char *name, *file;
    const char *const *function_names; /* ending with NULL */
    void *functions;                   /* a structure of their pointers, in that order */
    void (*start)(void);               /* called once they are there; may be NULL */
    kiln_mutex lock;
    bool is_loaded;
} up_library;

/* The error names the library. */
kiln_status up_library_load(up_library *library, kiln_error *err);
