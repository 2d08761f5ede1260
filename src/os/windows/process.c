#include "os/process.h"

#include "os/file.h"
#include "os/path.h"
#include "os/system.h"
#include "os/windows/native.h"

#include <io.h>
#include <wchar.h>

enum { STANDARD_INPUT, STANDARD_OUTPUT, STANDARD_ERROR, SECOND_OUTPUT, CHILD_DESCRIPTORS };
enum { BUFFER_BYTES = 1 << 20 };

/* ---- The program and its command line ---- */

static wchar_t *program_in(const char *folder, size_t length, const char *name) {
    const size_t size = length + strlen(name) + sizeof "/.exe";
    char *path = malloc(size);
    if (!path) return NULL;
    snprintf(path, size, "%.*s/%s.exe", (int)length, folder, name);
    wchar_t *found = kiln_path_is_absolute(path) && kiln_path_is(path, KILN_REGULAR_FILE) ? kiln_wide_path(path) : NULL;
    free(path);
    return found;
}

/* The system's own search would try the current folder, and batch files, whose arguments are not safe. */
static wchar_t *find_program(const char *name) {
    if (kiln_path_name(name) != name) return kiln_wide_path(name);
    char *own = kiln_module_file(NULL);
    wchar_t *found = own ? program_in(own, (size_t)(kiln_path_name(own) - own), name) : NULL;
    free(own);
    for (const char *list = kiln_setting("PATH"); !found && list && *(list += strspn(list, ";\""));) {
        const size_t length = strcspn(list, ";\"");
        found = program_in(list, length, name);
        list += length;
    }
    if (!found) errno = ENOENT;
    return found;
}

/* Backslashes count as escapes only before a quotation mark. */
static char *quote(const char *argument, char *to) {
    *to++ = '"';
    for (size_t backslashes = 0;; argument++) {
        if (!*argument || *argument == '"')
            for (size_t i = backslashes + (*argument == '"'); i--;) *to++ = '\\';
        if (!*argument) break;
        backslashes = *argument == '\\' ? backslashes + 1 : 0;
        *to++ = *argument;
    }
    *to++ = '"';
    return to;
}

static wchar_t *command_line(const char *const *arguments) {
    size_t size = 1;
    for (size_t i = 0; arguments[i]; i++) size += 2 * strlen(arguments[i]) + 3;
    char *line = calloc(size, 1), *end = line;
    for (size_t i = 0; line && arguments[i]; i++) {
        if (i) *end++ = ' ';
        end = quote(arguments[i], end);
    }
    wchar_t *wide = line ? kiln_wide_text(line) : NULL;
    free(line);
    return wide;
}

/* ---- Connections ---- */

static bool take_stream(HANDLE handle, FILE **ours) {
    const int descriptor = kiln_descriptor_of(handle, 0);
    if (descriptor >= 0 && !(*ours = _fdopen(descriptor, "rb"))) _close(descriptor);
    return *ours;
}

static bool connect_input(kiln_child *child, HANDLE *theirs) {
    HANDLE ours;
    if (!CreatePipe(theirs, &ours, NULL, BUFFER_BYTES)) return kiln_windows_fail();
    child->input = kiln_descriptor_of(ours, 0);
    return (child->has_input = child->input >= 0);
}

static bool connect_output(FILE **stream, HANDLE *theirs) {
    HANDLE ours;
    return kiln_windows_check(CreatePipe(&ours, theirs, NULL, BUFFER_BYTES)) && take_stream(ours, stream);
}

static bool connect_messages(kiln_child *child, HANDLE *theirs) {
    wchar_t folder[MAX_PATH + 1], path[MAX_PATH];
    if (!GetTempPathW(ARRAYSIZE(folder), folder) || !GetTempFileNameW(folder, L"kln", 0, path))
        return kiln_windows_fail();
    const HANDLE self = GetCurrentProcess();
    const HANDLE ours = CreateFileW(path, GENERIC_READ | GENERIC_WRITE, KILN_SHARE_ALL, NULL, CREATE_ALWAYS,
                                    FILE_ATTRIBUTE_TEMPORARY | FILE_FLAG_DELETE_ON_CLOSE, NULL);
    return kiln_windows_check(ours != INVALID_HANDLE_VALUE) && take_stream(ours, &child->messages) &&
           kiln_windows_check(DuplicateHandle(self, ours, self, theirs, 0, FALSE, DUPLICATE_SAME_ACCESS));
}

static bool connect_nothing(HANDLE *theirs) {
    const HANDLE nothing =
        CreateFileW(L"NUL", GENERIC_READ | GENERIC_WRITE, KILN_SHARE_ALL, NULL, OPEN_EXISTING, 0, NULL);
    if (nothing != INVALID_HANDLE_VALUE) *theirs = nothing;
    return kiln_windows_check(nothing != INVALID_HANDLE_VALUE);
}

static bool connect_all(kiln_child *child, unsigned connections, HANDLE *theirs) {
    bool connected = connect_messages(child, &theirs[STANDARD_ERROR]);
    if (connected && connections & KILN_CHILD_INPUT) connected = connect_input(child, &theirs[STANDARD_INPUT]);
    if (connected && connections & KILN_CHILD_OUTPUT)
        connected = connect_output(&child->output, &theirs[STANDARD_OUTPUT]);
    if (connected && connections & KILN_CHILD_SECOND_OUTPUT)
        connected = connect_output(&child->second_output, &theirs[SECOND_OUTPUT]);
    for (int i = 0; connected && i < CHILD_DESCRIPTORS; i++)
        connected = (theirs[i] || connect_nothing(&theirs[i])) &&
                    kiln_windows_check(SetHandleInformation(theirs[i], HANDLE_FLAG_INHERIT, HANDLE_FLAG_INHERIT));
    return connected;
}

/* How the C library hands descriptors to a child, which is the only way to give it a fourth. */
#pragma pack(push, 1)
typedef struct descriptor_table {
    int count;
    uint8_t flags[CHILD_DESCRIPTORS];
    HANDLE handles[CHILD_DESCRIPTORS];
} descriptor_table;
#pragma pack(pop)

static descriptor_table list_descriptors(const HANDLE *theirs) {
    enum { OPEN = 1, PIPE = 8, DEVICE = 0x40 };
    descriptor_table table = {CHILD_DESCRIPTORS};
    for (int i = 0; i < CHILD_DESCRIPTORS; i++) {
        const DWORD type = GetFileType(theirs[i]);
        table.flags[i] = OPEN | (type == FILE_TYPE_PIPE ? PIPE : 0) | (type == FILE_TYPE_CHAR ? DEVICE : 0);
        table.handles[i] = theirs[i];
    }
    return table;
}

/* ---- The child ---- */

/* It inherits only these handles. It has no window, and is not on our console, whose Ctrl-C thus passes it by. */
static bool spawn(kiln_child *child, const wchar_t *program, wchar_t *line, HANDLE *theirs) {
    SIZE_T size = 0;
    InitializeProcThreadAttributeList(NULL, 1, 0, &size);
    const LPPROC_THREAD_ATTRIBUTE_LIST attributes = malloc(size);
    if (!attributes) return false;
    descriptor_table table = list_descriptors(theirs);
    STARTUPINFOEXW start = {{.cb = sizeof start,
                             .dwFlags = STARTF_USESTDHANDLES,
                             .cbReserved2 = sizeof table,
                             .lpReserved2 = (BYTE *)&table,
                             .hStdInput = theirs[STANDARD_INPUT],
                             .hStdOutput = theirs[STANDARD_OUTPUT],
                             .hStdError = theirs[STANDARD_ERROR]},
                            attributes};
    const DWORD flags = EXTENDED_STARTUPINFO_PRESENT | CREATE_NO_WINDOW;
    PROCESS_INFORMATION started = {0};
    if (kiln_windows_check(InitializeProcThreadAttributeList(attributes, 1, 0, &size))) {
        kiln_windows_check(
            UpdateProcThreadAttribute(attributes, 0, PROC_THREAD_ATTRIBUTE_HANDLE_LIST, theirs,
                                      CHILD_DESCRIPTORS * sizeof *theirs, NULL, NULL) &&
            CreateProcessW(program, line, NULL, NULL, TRUE, flags, NULL, NULL, &start.StartupInfo, &started));
        DeleteProcThreadAttributeList(attributes);
    }
    free(attributes);
    if (started.hThread) CloseHandle(started.hThread);
    child->id = (intptr_t)started.hProcess;
    return child->id;
}

bool kiln_child_start(kiln_child *child, const char *const *arguments, unsigned connections) {
    *child = (kiln_child){0};
    HANDLE theirs[CHILD_DESCRIPTORS] = {0};
    wchar_t *program = find_program(arguments[0]), *line = program ? command_line(arguments) : NULL;
    const bool started = line && connect_all(child, connections, theirs) && spawn(child, program, line, theirs);
    const int failure = errno;
    for (int i = 0; i < CHILD_DESCRIPTORS; i++)
        if (theirs[i]) CloseHandle(theirs[i]);
    free(program);
    free(line);
    if (!started) kiln_child_close(child);
    errno = failure;
    return started;
}

bool kiln_child_write(kiln_child *child, const void *bytes, size_t size) {
    DWORD count;
    for (size_t done = 0; done < size; done += count) {
        const DWORD portion = size - done < BUFFER_BYTES ? (DWORD)(size - done) : BUFFER_BYTES;
        if (!WriteFile(kiln_handle_of(child->input), (const char *)bytes + done, portion, &count, NULL))
            return kiln_windows_fail();
    }
    return true;
}

bool kiln_child_wait(kiln_child *child, bool block) {
    if (child->has_input) _close(child->input);
    child->has_input = false;
    if (!child->id) return true;
    const HANDLE process = (HANDLE)(intptr_t)child->id;
    if (WaitForSingleObject(process, block ? INFINITE : 0) == WAIT_TIMEOUT) return false;
    DWORD status = 1;
    GetExitCodeProcess(process, &status);
    CloseHandle(process);
    child->id = 0;
    child->exit_status = (int)status;
    rewind(child->messages);
    return true;
}

void kiln_child_close(kiln_child *child) {
    if (child->id) TerminateProcess((HANDLE)(intptr_t)child->id, 1);
    kiln_child_wait(child, true);
    if (child->output) fclose(child->output);
    if (child->second_output) fclose(child->second_output);
    if (child->messages) fclose(child->messages);
    *child = (kiln_child){0};
}
