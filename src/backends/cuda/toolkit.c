#include "backends/cuda/toolkit.h"

int toolkit_newest(int driver_version, unsigned architecture) {
    return architecture < 75 ? (int)smaller(driver_version / 1000, 12) : driver_version / 1000;
}

bool toolkit_locate(const char *name, int newest, toolkit_library *out) {
    const char *folders[] = {"", getenv("CUDA_HOME"), "/usr/local/cuda", "/opt/cuda"}; /* "": the system's search */
    for (out->major = newest; out->major >= 11; out->major--) {
        const char *minor = out->major == 11 && !strcmp(name, "nvrtc") ? ".2" : "";
        for (size_t i = 0; i < KILN_COUNT(folders); i++) {
            if (!folders[i]) continue;
            snprintf(out->path, sizeof out->path, "%.400s%slib%.16s.so.%d%s", folders[i], *folders[i] ? "/lib64/" : "",
                     name, out->major, minor);
            if (core->library_exists(out->path)) return true;
        }
    }
    return false;
}
