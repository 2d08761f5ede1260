/* Finds the CUDA toolkit's libraries, without loading them. */
#pragma once

#include "backends/shared/support.h"
#include "os/platform.h"

typedef struct toolkit_library {
    char path[512]; /* for core->library_open() */
    int major;      /* of the toolkit */
    bool slow;      /* NVRTC 12.0 to 12.7, whose optimiser takes half a minute over a wgmma kernel */
} toolkit_library;

/* NVRTC's second library, by major and minor version. */
#define TOOLKIT_BUILTINS KILN_BY_SYSTEM("libnvrtc-builtins.so.%d.%d", "nvrtc-builtins64_%d%d.dll")

/* The newest toolkit, such as 12, that suits a driver for CUDA `driver_version` (12040) and a device (90). */
int toolkit_newest(int driver_version, unsigned architecture);
/* `name` is "nvrtc" or "cublasLt". docs/backends.md lists where it looks. */
bool toolkit_locate(const char *name, int newest, toolkit_library *out);
