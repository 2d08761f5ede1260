#include "base/hash.h"
#include "base/strings.h"
#include "os/folder.h"
#include "os/locale.h"
#include "upscale/files/listing.h"

typedef struct namer {
    up_listing *listing;
    const char *folder; /* ends with a slash */
    size_t longest_name;
    bool ignores_case;
    kiln_table names;  /* below the folder: of outputs, and of the subfolders that they need */
    kiln_table inputs; /* by identity */
} namer;

static kiln_hash identity_of(const kiln_file_info *info) {
    return kiln_hash_bytes((uint64_t[]){info->volume, info->number}, 2 * sizeof(uint64_t));
}

/* Equal for names that are one file in the output folder. */
static kiln_hash key_of(const namer *n, const char *name) {
    if (!n->ignores_case) return kiln_hash_text(name);
    kiln_hash key = {0};
    while (*name) {
        uint32_t letter = kiln_utf8_read(&name);
        if (!letter) letter = (uint8_t)*name++;
        const uint32_t upper = letter >= 'a' && letter <= 'z' ? letter - 'a' + 'A' : kiln_upper_case(letter);
        kiln_hash_add_int(&key, upper ? upper : letter);
    }
    return key;
}

static bool is_taken(const namer *n, const char *path, const char *chosen) {
    kiln_file_info info;
    return kiln_table_find(&n->names, key_of(n, chosen)) ||
           (kiln_path_info(path, &info) && kiln_table_find(&n->inputs, identity_of(&info)));
}

/* The first choice is <stem>.<format>, the next <name>.<format>, and then <name>-2.<format> and so on. What would be
 * too long loses the last characters before the number and the format. */
static kiln_status try_name(namer *n, up_item *item, int choice, kiln_error *err) {
    const char *name = up_name_of(item->below), *own_ending = up_ending_of(name);
    char suffix[48];
    if (choice < 2)
        snprintf(suffix, sizeof suffix, ".%s", item->ending);
    else
        snprintf(suffix, sizeof suffix, "-%d.%s", choice, item->ending);
    int64_t length = !choice && *own_ending ? own_ending - 1 - name : (int64_t)strlen(name);
    const int64_t room = kiln_max((int64_t)n->longest_name - (int64_t)strlen(suffix), 1);
    if (length > room)
        for (length = room; length > 1 && (name[length] & 0xC0) == 0x80;) length--; /* not within a UTF-8 character */
    const char *path = kiln_arena_format(&n->listing->strings, "%s%.*s%s", n->folder,
                                         (int)(name - item->below + length), item->below, suffix);
    if (!path) return kiln_out_of_memory(err);
    const char *chosen = path + strlen(n->folder);
    if (is_taken(n, path, chosen)) return KILN_OK;
    item->output = path;
    item->chosen = chosen;
    return kiln_table_put(&n->names, key_of(n, chosen), item) ? KILN_OK : kiln_out_of_memory(err);
}

/* Of a.jpg and a.png, the one that already has the output's ending keeps the plain name. */
static kiln_status name_all(namer *n, kiln_error *err) {
    up_item *const first = n->listing->items.items, *const end = first + n->listing->items.count;
    for (up_item *item = first; item < end; item++) {
        const bool noted = item->kind == UP_FOLDER ? kiln_table_put(&n->names, key_of(n, item->below), item)
                                                   : kiln_table_put(&n->inputs, identity_of(&item->info), item);
        if (!noted) return kiln_out_of_memory(err);
    }
    bool unnamed = true;
    for (int round = 0; unnamed; round++) {
        unnamed = false;
        for (up_item *item = first; item < end; item++) {
            if (!item->ending || item->output) continue;
            if (round || !strcmp(up_ending_of(item->input), item->ending))
                KILN_TRY(try_name(n, item, round ? round - 1 : 0, err));
            unnamed |= !item->output;
        }
    }
    return KILN_OK;
}

kiln_status up_name_outputs(up_listing *listing, const char *folder, kiln_error *err) {
    namer n = {listing, kiln_arena_format(&listing->strings, "%s%s", folder, *up_name_of(folder) ? "/" : ""),
               kiln_longest_name(folder), kiln_folder_may_ignore_case(folder)};
    const kiln_status status = n.folder ? name_all(&n, err) : kiln_out_of_memory(err);
    kiln_table_free(&n.names);
    kiln_table_free(&n.inputs);
    return status;
}
