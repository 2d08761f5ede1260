#include "backends/cuda/toolkit.h"

#include "base/memory.h"
#include "os/file.h"
#include "os/library.h"
#include "os/path.h"

int toolkit_newest(int driver_version, unsigned architecture) {
    return architecture < 75 ? (int)kiln_min(driver_version / 1000, 12) : driver_version / 1000;
}

typedef struct toolkit_search {
    const char *name;
    char file[64];
    toolkit_library *found;
    bool done;
    const char *parent; /* of the folders that are being listed */
} toolkit_search;

/* NVRTC's second library has the minor version in its name. */
static bool is_slow_compiler(const char *folder, int major) {
    enum { FIRST_FAST_MINOR = 8 }; /* of CUDA 12 */
    for (int minor = 0; major == 12 && minor < FIRST_FAST_MINOR; minor++) {
        char path[sizeof(toolkit_library){0}.path];
        snprintf(path, sizeof path, "%.440s%s" TOOLKIT_BUILTINS, folder, *folder ? "/" : "", major, minor);
        if (core->library_exists(path)) return true;
    }
    return false;
}

/* "" is the system's own search. A slow NVRTC is kept only until a better one turns up. */
static void try_folder(toolkit_search *search, const char *folder) {
    toolkit_library library = {.major = search->found->major};
    const int length = snprintf(library.path, sizeof library.path, "%s%s%s", folder, *folder ? "/" : "", search->file);
    if (search->done || length >= (int)sizeof library.path || !core->library_exists(library.path)) return;
    library.slow = !strcmp(search->name, "nvrtc") && is_slow_compiler(folder, library.major);
    if (!library.slow || !*search->found->path) *search->found = library;
    search->done = !library.slow;
}

static void try_below(toolkit_search *search, const char *parent, const char *rest) {
    char *folder = parent ? kiln_format("%s/%s", parent, rest) : NULL;
    if (folder) try_folder(search, folder);
    free(folder);
}

#ifdef _WIN32

/* The toolkit's installer sets CUDA_PATH. */
static void search_everywhere(toolkit_search *search, int major) {
    if (strcmp(search->name, "nvrtc") != 0)
        snprintf(search->file, sizeof search->file, "%.16s64_%d.dll", search->name, major);
    else
        snprintf(search->file, sizeof search->file, "nvrtc64_%d_0.dll", major == 11 ? 112 : 10 * major);
    try_folder(search, "");
    const char *toolkit = kiln_setting("CUDA_PATH");
    if (!toolkit || !kiln_path_is_absolute(toolkit)) return;
    try_below(search, toolkit, major > 12 ? "bin/x64" : "bin");
}

#else

/* pip gives each of CUDA 11's and 12's libraries a folder; from 13 on they share one. */
static void try_site_packages(toolkit_search *search, const char *packages) {
    char rest[32];
    snprintf(rest, sizeof rest, "nvidia/cu%d/lib", search->found->major);
    try_below(search, packages, rest);
    try_below(search, packages, strcmp(search->name, "nvrtc") ? "nvidia/cublas/lib" : "nvidia/cuda_nvrtc/lib");
}

static void try_python(void *user, const char *python) {
    toolkit_search *search = user;
    for (int debian = 0; debian < 2; debian++) {
        char *packages = kiln_format("%s/%s/%s-packages", search->parent, python, debian ? "dist" : "site");
        if (packages) try_site_packages(search, packages);
        free(packages);
    }
}

/* `lib` under a virtual environment, a conda environment or the like. */
static void try_prefix(toolkit_search *search, const char *prefix, const char *lib) {
    char *folder = prefix && !search->done ? kiln_format("%s/%s", prefix, lib) : NULL;
    if (!folder) return;
    try_folder(search, search->parent = folder);
    kiln_list_folder(folder, "python3*", try_python, search);
    free(folder);
}

static void try_programs(toolkit_search *search, const char *folder) { try_prefix(search, folder, "../lib"); }

/* Only absolute entries count, so that no code is loaded from the working directory. */
static void try_list(toolkit_search *search, const char *list, void (*visit)(toolkit_search *, const char *)) {
    for (size_t length; list && *list && !search->done; list += length + (list[length] == ':')) {
        length = strcspn(list, ":");
        char *entry = *list == '/' ? kiln_format("%.*s", (int)length, list) : NULL;
        if (entry) visit(search, entry);
        free(entry);
    }
}

/* A wheel of kiln's lies in the same site-packages as NVIDIA's. */
static void try_beside_kiln(toolkit_search *search) {
    char *path = search->done ? NULL : kiln_own_binary_path();
    char *packages = path ? strstr(path, "-packages/") : NULL;
    if (packages) {
        packages[strlen("-packages")] = '\0';
        try_site_packages(search, path);
    }
    free(path);
}

static void search_everywhere(toolkit_search *search, int major) {
    snprintf(search->file, sizeof search->file, "lib%.16s.so.%d%s", search->name, major,
             major == 11 && !strcmp(search->name, "nvrtc") ? ".2" : "");
    try_folder(search, "");
    try_below(search, kiln_setting("CUDA_HOME"), "lib64");
    try_beside_kiln(search);
    try_prefix(search, kiln_setting("VIRTUAL_ENV"), "lib");
    try_prefix(search, kiln_setting("CONDA_PREFIX"), "lib");
    try_folder(search, "/usr/local/cuda/lib64");
    try_folder(search, "/opt/cuda/lib64");
    try_list(search, kiln_setting("PYTHONPATH"), try_site_packages);
    try_prefix(search, kiln_setting("HOME"), ".local/lib");
    try_list(search, kiln_setting("PATH"), try_programs);
}

#endif

bool toolkit_locate(const char *name, int newest, toolkit_library *out) {
    for (int major = newest; major >= 11; major--) {
        *out = (toolkit_library){.major = major};
        toolkit_search search = {.name = name, .found = out};
        search_everywhere(&search, major);
        if (*out->path) return true;
    }
    return false;
}
