#include "os/folder.h"

#include "os/path.h"
#include "os/windows/native.h"

#include <wchar.h>

/* ---- Making them ---- */

bool kiln_make_folder(const char *path) {
    wchar_t *wide = kiln_wide_path(path);
    const bool made = wide && kiln_windows_check(CreateDirectoryW(wide, NULL));
    free(wide);
    if (!made && errno == EACCES) errno = kiln_path_exists(path) ? EEXIST : EACCES; /* as for a drive's root */
    return made;
}

/* A private folder needs nothing: it inherits the access list of the user's folder. */
bool kiln_make_parent_folders(const char *path, bool is_private) {
    (void)is_private;
    char *folder = strdup(path);
    bool made = folder;
    for (char *end = made ? folder + kiln_path_root(folder) : NULL;
         made && (end = strpbrk(end, KILN_PATH_SEPARATORS));) {
        const char separator = *end;
        *end = '\0';
        made = kiln_path_exists(folder) || kiln_make_folder(folder) || errno == EEXIST;
        if (made && kiln_path_is(folder, KILN_REGULAR_FILE)) {
            made = false;
            errno = ENOTDIR;
        }
        *end++ = separator;
    }
    free(folder);
    return made;
}

/* The limit is in UTF-16 units, of which a name never has more than it has bytes. */
size_t kiln_longest_name(const char *folder) {
    (void)folder;
    return 255;
}

bool kiln_folder_may_ignore_case(const char *folder) {
    (void)folder;
    return true;
}

/* ---- Listing them ---- */

/* Released with free(). */
static char *join(const char *folder, const char *name) {
    const char *separator = *kiln_path_name(folder) ? "/" : "";
    const size_t size = strlen(folder) + strlen(name) + 2;
    char *path = malloc(size);
    if (path) snprintf(path, size, "%s%s%s", folder, separator, name);
    return path;
}

typedef struct name_list {
    char **items;
    size_t count;
} name_list;

static void free_names(name_list *names) {
    for (size_t i = 0; i < names->count; i++) free(names->items[i]);
    free(names->items);
    *names = (name_list){0};
}

static bool add_name(name_list *names, const wchar_t *name) {
    if (!wcscmp(name, L".") || !wcscmp(name, L"..")) return true;
    if (!(names->count & (names->count - 1))) { /* the list doubles at each power of two */
        char **grown = realloc(names->items, (2 * names->count + 1) * sizeof *grown);
        if (!grown) return false;
        names->items = grown;
    }
    return (names->items[names->count++] = kiln_narrow_text(name));
}

static int by_name(const void *a, const void *b) { return strcmp(*(char *const *)a, *(char *const *)b); }

static bool search_names(const wchar_t *pattern, name_list *out) {
    WIN32_FIND_DATAW found;
    const HANDLE search = FindFirstFileExW(pattern, FindExInfoBasic, &found, FindExSearchNameMatch, NULL, 0);
    if (search == INVALID_HANDLE_VALUE) /* a drive's root may be quite empty */
        return kiln_windows_check(GetLastError() == ERROR_FILE_NOT_FOUND);
    bool listed;
    while ((listed = add_name(out, found.cFileName)) && FindNextFileW(search, &found)) continue;
    listed = listed && kiln_windows_check(GetLastError() == ERROR_NO_MORE_FILES);
    FindClose(search);
    return listed;
}

static bool read_names(const char *path, name_list *out) {
    *out = (name_list){0};
    errno = ENOENT;
    char *pattern = *path ? join(path, "*") : NULL;
    wchar_t *wide = pattern ? kiln_wide_path(pattern) : NULL;
    const bool listed = wide && search_names(wide, out);
    free(pattern);
    free(wide);
    if (!listed) free_names(out);
    if (out->count) qsort(out->items, out->count, sizeof *out->items, by_name);
    return listed;
}

/* The system's own matching would try files' short names too. */
static bool matches(const char *pattern, const char *name) {
    for (; *pattern != '*'; pattern++, name++)
        if (*pattern != *name || !*name) return *pattern == *name;
    while (!matches(pattern + 1, name))
        if (!*name++) return false;
    return true;
}

bool kiln_list_folder(const char *path, const char *pattern, void (*visit)(void *user, const char *name), void *user) {
    name_list names;
    if (!read_names(path, &names)) return false;
    for (size_t i = 0; i < names.count; i++)
        if (matches(pattern, names.items[i])) visit(user, names.items[i]);
    free_names(&names);
    return true;
}

/* ---- Walking through them ---- */

typedef struct walk {
    kiln_walk_step (*visit)(void *user, const kiln_walk_entry *entry);
    void *user;
    size_t below_at;
    bool stopped, failed;
} walk;

typedef struct ancestor {
    const kiln_file_info *info;
    const struct ancestor *parent;
} ancestor;

static kiln_walk_entry describe(const char *path, size_t below_at) {
    kiln_walk_entry entry = {.path = path, .below = path + below_at};
    bool described = kiln_link_info(path, &entry.info);
    entry.is_link = described && entry.info.kind == KILN_SYMBOLIC_LINK;
    if (entry.is_link) described = kiln_path_info(path, &entry.info);
    if (described) return entry;
    entry.error = errno;
    entry.info = (kiln_file_info){0};
    return entry;
}

static bool goes_on(walk *w, const kiln_walk_entry *entry) {
    const kiln_walk_step step = w->visit(w->user, entry);
    w->stopped = step == KILN_WALK_STOP;
    return step == KILN_WALK_ON;
}

static void walk_from(walk *w, const char *path, const ancestor *parent) {
    const kiln_walk_entry entry = describe(path, parent ? w->below_at : strlen(path));
    const bool is_folder = entry.info.kind == KILN_FOLDER;
    for (const ancestor *above = parent; is_folder && above; above = above->parent)
        if (kiln_is_same_file(above->info, &entry.info)) return;
    if (!goes_on(w, &entry) || !is_folder) return;
    name_list names;
    if (!read_names(path, &names)) goes_on(w, &(kiln_walk_entry){entry.path, entry.below, .error = errno});
    for (size_t i = 0; i < names.count && !w->stopped && !w->failed; i++) {
        char *child = join(path, names.items[i]);
        if ((w->failed = !child)) break;
        if (!parent) w->below_at = strlen(child) - strlen(names.items[i]);
        walk_from(w, child, &(ancestor){&entry.info, parent});
        free(child);
    }
    free_names(&names);
}

bool kiln_walk_folder(const char *path, kiln_walk_step (*visit)(void *user, const kiln_walk_entry *entry), void *user) {
    walk w = {visit, user};
    walk_from(&w, path, NULL);
    if (w.failed) errno = ENOMEM;
    return !w.failed;
}
