/* A stand-in for libnvrtc that hands a kernel's source to the host's C++ compiler, for the stand-in driver.
 * If CUDA_STAND_IN_CACHE names a folder, results are kept there; empty it when the stand-in's headers change. */
#include "backends/cuda/api.h"
#include "machine.h"

#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#pragma GCC visibility push(default)
#define FUNCTION(name, ...) cuda_result name(__VA_ARGS__);
#include "backends/cuda/nvrtc.def"
#pragma GCC visibility pop

enum { OUT_OF_MEMORY = 1, INVALID_INPUT = 3, COMPILATION = 6 };

typedef struct temporary {
    char path[sizeof P_tmpdir "/kiln-stand-in-XXXXXX"];
} temporary;

typedef struct _nvrtcProgram { /* NOLINT(bugprone-reserved-identifier): NVRTC's name */
    temporary source, library, log;
    char kept[4096]; /* the library's name in the cache, if there is one */
} program;

static const int architectures[] = {75, 80, 86, 89, 90, 120};

cuda_result nvrtcVersion(int *major, int *minor) {
    *major = 13;
    *minor = 0;
    return 0;
}
cuda_result nvrtcGetNumSupportedArchs(int *count) {
    *count = sizeof architectures / sizeof(int);
    return 0;
}
cuda_result nvrtcGetSupportedArchs(int *out) {
    memcpy(out, architectures, sizeof architectures);
    return 0;
}

static FILE *create(temporary *file) {
    *file = (temporary){P_tmpdir "/kiln-stand-in-XXXXXX"};
    return fdopen(mkstemp(file->path), "w");
}

static size_t size_of(const temporary *file) {
    struct stat facts;
    return stat(file->path, &facts) ? 0 : (size_t)facts.st_size;
}

static cuda_result read_all(const temporary *file, char *to) {
    FILE *stream = fopen(file->path, "r");
    if (!stream) return INVALID_INPUT;
    const size_t size = size_of(file), got = fread(to, 1, size, stream);
    fclose(stream);
    return got == size ? 0 : INVALID_INPUT;
}

cuda_result nvrtcCreateProgram(program **out, const char *source, const char *name, int header_count,
                               const char *const *headers, const char *const *header_names) {
    if (header_count || headers || header_names) return INVALID_INPUT;
    program *made = *out = calloc(1, sizeof *made);
    if (!made) return OUT_OF_MEMORY;
    FILE *files[] = {create(&made->source), create(&made->library), create(&made->log)};
    if (!files[0] || !files[1] || !files[2]) return OUT_OF_MEMORY;
    const char *cache = getenv("CUDA_STAND_IN_CACHE");
    if (cache) snprintf(made->kept, sizeof made->kept, "%s/%jx", cache, (uintmax_t)XXH3_64bits(source, strlen(source)));
    fprintf(files[0], "#include \"builtins.hpp\"\n#line 1 \"%s\"\n%s\nSTAND_IN_EXPORT_KERNEL\n", name, source);
    return fclose(files[0]) | fclose(files[1]) | fclose(files[2]) ? OUT_OF_MEMORY : 0;
}

cuda_result nvrtcDestroyProgram(program **self) {
    unlink((*self)->source.path);
    unlink((*self)->library.path);
    unlink((*self)->log.path);
    free(*self);
    return 0;
}

cuda_result nvrtcCompileProgram(program *self, int option_count, const char *const *options) {
    if (!option_count || strncmp(options[0], "-arch=", 6) != 0) return INVALID_INPUT;
    if (!access(self->kept, R_OK)) return unlink(self->library.path) || symlink(self->kept, self->library.path);
    /* A misaligned vector is a fault on a GPU, and so it is made one here. */
    /* clang-format off */
    char *const arguments[] = {
        HOST_COMPILER, "-std=c++17", "-O1", "-w", "-pipe", "-shared", "-fPIC", "-fvisibility=hidden", "-fno-exceptions",
        "-fno-strict-aliasing", "-fwrapv", "-fsanitize=alignment,bounds", "-fsanitize-undefined-trap-on-error",
        "-I", STAND_IN_FOLDER, "-x", "c++", self->source.path, "-o", self->library.path, "-nodefaultlibs", "-lm", "-lc",
        "-lgcc", NULL};
    /* clang-format on */
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, self->log.path, O_WRONLY, 0);
    pid_t child;
    int status = -1;
    if (!posix_spawn(&child, HOST_COMPILER, &actions, NULL, arguments, environ)) waitpid(child, &status, 0);
    posix_spawn_file_actions_destroy(&actions);
    if (!status && *self->kept && link(self->library.path, self->kept)) perror("CUDA stand-in: keeping a kernel");
    return status ? COMPILATION : 0;
}

cuda_result nvrtcGetProgramLogSize(program *self, size_t *size) {
    *size = size_of(&self->log) + 1;
    return 0;
}

cuda_result nvrtcGetProgramLog(program *self, char *log) {
    log[size_of(&self->log)] = 0;
    return read_all(&self->log, log);
}

cuda_result nvrtcGetCUBINSize(program *self, size_t *size) {
    *size = sizeof(stand_in_image) + size_of(&self->library);
    return 0;
}

cuda_result nvrtcGetCUBIN(program *self, char *cubin) {
    const stand_in_image header = {STAND_IN_MAGIC, size_of(&self->library)};
    memcpy(cubin, &header, sizeof header);
    return read_all(&self->library, cubin + sizeof header);
}

cuda_result nvrtcGetPTXSize(program *self, size_t *size) { return nvrtcGetCUBINSize(self, size); }
cuda_result nvrtcGetPTX(program *self, char *ptx) { return nvrtcGetCUBIN(self, ptx); }
