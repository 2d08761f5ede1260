#include "os/path.h"

#include "os/windows/native.h"

#include <stdio.h>

static bool is_separator(char c) { return c == '/' || c == '\\'; }
static bool has_drive(const char *path) { return (*path | 0x20) >= 'a' && (*path | 0x20) <= 'z' && path[1] == ':'; }

const char *kiln_path_name(const char *path) {
    const char *name = path + (has_drive(path) ? 2 : 0);
    for (const char *at = name; *at; at++)
        if (is_separator(*at)) name = at + 1;
    return name;
}

size_t kiln_path_root(const char *path) {
    if (has_drive(path)) return 2 + is_separator(path[2]);
    if (!is_separator(path[0]) || !is_separator(path[1])) return is_separator(path[0]);
    /* A server and its share, or "?" and a drive, or "?", "UNC", a server and its share. */
    size_t length = 2;
    for (int names = _strnicmp(path + 2, "?\\UNC\\", 6) ? 2 : 4; names--; length += path[length] != '\0')
        length += strcspn(path + length, KILN_PATH_SEPARATORS);
    return length;
}

bool kiln_path_is_absolute(const char *path) { return kiln_path_root(path) > 2; }

bool kiln_is_plain_name(const char *name, size_t length) {
    for (size_t i = 0; i < length; i++)
        if ((unsigned char)name[i] < ' ' || strchr("\\:*?\"<>|", name[i])) return false;
    if (length && strchr(". ", name[length - 1])) return false;
    /* A device's name is that with any ending. */
    static const char *const devices[] = {"CON", "PRN", "AUX", "NUL", "CONIN$", "CONOUT$"};
    const char *dot = memchr(name, '.', length);
    size_t stem = dot ? (size_t)(dot - name) : length;
    while (stem && name[stem - 1] == ' ') stem--;
    for (size_t i = 0; i < ARRAYSIZE(devices); i++)
        if (stem == strlen(devices[i]) && !_strnicmp(name, devices[i], stem)) return false;
    const bool has_digit =
        (stem == 4 && name[3] >= '0' && name[3] <= '9') || (stem == 5 && name[3] == '\xC2'); /* or ² */
    return !has_digit || (_strnicmp(name, "COM", 3) && _strnicmp(name, "LPT", 3));
}

bool kiln_path_spell_out(const char *path, char *out, size_t size) {
    wchar_t *wide = kiln_wide_path(path);
    if (!wide) return false;
    const bool fits = WideCharToMultiByte(CP_UTF8, 0, wide, -1, out, (int)size, NULL, NULL);
    free(wide);
    if (!fits) errno = ENAMETOOLONG;
    return fits;
}

char *kiln_path_from_system(const kiln_system_char *path) { return kiln_narrow_text(path); }
