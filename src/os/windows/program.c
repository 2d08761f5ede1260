#include "os/program.h"

#include "os/windows/native.h"

#include <fcntl.h>
#include <io.h>
#include <stdio.h>

/* The C library's parser of the command line. The shell's would load much of the desktop. */
int _configure_wide_argv(int mode); /* NOLINT(bugprone-reserved-identifier) */

/* The program is named by its whole path, as a shell that found it in PATH does not do. */
static void convert_arguments(int *argc, char ***argv) {
    enum { WITHOUT_WILDCARDS = 1 };
    if (_configure_wide_argv(WITHOUT_WILDCARDS)) return;
    char **converted = calloc((size_t)__argc + 1, sizeof *converted);
    for (int i = 0; converted && i < __argc; i++)
        if (!(converted[i] = i ? kiln_narrow_text(__wargv[i]) : kiln_module_file(NULL))) return;
    if (!converted) return;
    *argc = __argc;
    *argv = converted;
}

/* A console's settings outlast the program. */
static UINT old_code_page;
static DWORD old_mode;

static void restore_console(void) {
    fflush(stdout);
    SetConsoleOutputCP(old_code_page);
    if (old_mode) SetConsoleMode(GetStdHandle(STD_ERROR_HANDLE), old_mode);
}

static void prepare_console(void) {
    if (!(old_code_page = GetConsoleOutputCP())) return;
    SetConsoleOutputCP(CP_UTF8);
    const HANDLE errors = GetStdHandle(STD_ERROR_HANDLE);
    if (GetConsoleMode(errors, &old_mode)) SetConsoleMode(errors, old_mode | ENABLE_VIRTUAL_TERMINAL_PROCESSING);
    atexit(restore_console);
}

void kiln_program_start(int *argc, char ***argv) {
    SetDllDirectoryW(L""); /* so that drivers do not look in the current folder either */
    convert_arguments(argc, argv);
    for (int descriptor = 0; descriptor < 3; descriptor++)
        if (kiln_handle_of(descriptor)) _setmode(descriptor, _O_BINARY);
    prepare_console();
}
