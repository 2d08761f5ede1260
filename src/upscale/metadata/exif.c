#include "upscale/metadata/exif.h"

#include <math.h>
#include <stdlib.h>

enum { SHORT = 3, LONG = 4, RATIONAL = 5, SIGNED_LONG = 9 };
enum { MOST_ENTRIES = 1024, MOST_VALUE_BYTES = 4 << 20 /* of all entries together */ };

/* Each directory but the main one is the value of a tag in another. */
static const struct {
    up_exif_directory parent;
    int tag;
} pointers[UP_EXIF_DIRECTORIES] = {[UP_EXIF_PHOTO] = {UP_EXIF_MAIN, 0x8769},
                                   [UP_EXIF_GPS] = {UP_EXIF_MAIN, 0x8825},
                                   [UP_EXIF_INTEROPERABILITY] = {UP_EXIF_PHOTO, 0xA005}};

/* 0 for an unknown type. */
static size_t bytes_of_type(int type) {
    static const uint8_t sizes[] = {0, 1, 1, 2, 4, 8, 1, 1, 2, 4, 8, 4, 8, 4, 0, 0, 8, 8, 8};
    enum { UTF_8 = 129 };
    if (type == UTF_8) return 1;
    return (size_t)type < KILN_COUNT(sizes) ? sizes[type] : 0;
}

static size_t bytes_of(const up_exif_entry *entry) { return entry->count * bytes_of_type(entry->type); }

/* The sizes of a structure's fields. An entry is a tag, a type, a count, and a value or its offset. */
typedef struct field_sizes {
    size_t offset, entry_count, entry;
} field_sizes;

static field_sizes sizes_for(bool big_tiff) { return big_tiff ? (field_sizes){8, 8, 20} : (field_sizes){4, 2, 12}; }

static up_exif_entry *find(const up_exif *exif, up_exif_directory directory, int tag) {
    for (size_t i = 0; i < exif->entries.count; i++)
        if (exif->entries.items[i].directory == directory && exif->entries.items[i].tag == tag)
            return &exif->entries.items[i];
    return NULL;
}

static bool add(up_exif *exif, up_exif_entry entry) {
    uint8_t *copy = kiln_arena_allocate(&exif->values, bytes_of(&entry) + 1, 1);
    if (!copy) return false;
    entry.value = memcpy(copy, entry.value, bytes_of(&entry));
    return KILN_APPEND(exif->entries, entry);
}

/* ---- Reading ---- */

typedef struct reader {
    up_exif *exif;
    const uint8_t *bytes;
    size_t size, bytes_taken;
    field_sizes sizes;
    uint64_t offsets[UP_EXIF_DIRECTORIES];
} reader;

/* 0 past the end. */
static uint64_t number_at(const reader *r, uint64_t at, size_t bytes) {
    return at <= r->size && bytes <= r->size - at ? up_read_number(r->bytes + at, bytes, r->exif->is_big_endian) : 0;
}

/* Most other tags of the main directory say how pixels are stored, or point into the file. */
static bool is_descriptive(const up_exif_entry *entry) {
    static const uint16_t tags[] = {
        UP_TAG_WIDTH,
        UP_TAG_HEIGHT,
        UP_TAG_ORIENTATION,
        UP_TAG_X_RESOLUTION,
        UP_TAG_Y_RESOLUTION,
        UP_TAG_RESOLUTION_UNIT,
        0x13E,
        0x13F,
        0x211,
        0x213, /* white point, primaries, YCbCr's coefficients and positioning */
        0x4746,
        0x4749, /* ratings */
        0x9C9B,
        0x9C9C,
        0x9C9D,
        0x9C9E,
        0x9C9F, /* Windows's title, comment, author, keywords and subject */
    };
    for (size_t i = 0; i < KILN_COUNT(tags); i++)
        if (entry->tag == tags[i]) return true;
    return entry->type == UP_EXIF_ASCII;
}

static bool read_entry(reader *r, up_exif_directory directory, uint64_t at) {
    const size_t word = r->sizes.offset;
    const uint64_t count = number_at(r, at + 4, word), field_at = at + 4 + word;
    up_exif_entry entry = {directory, (uint16_t)number_at(r, at, 2), (uint16_t)number_at(r, at + 2, 2),
                           (uint32_t)count};
    for (int child = UP_EXIF_PHOTO; child < UP_EXIF_DIRECTORIES; child++) {
        if (entry.tag != pointers[child].tag) continue;
        r->offsets[child] = number_at(r, field_at, bytes_of_type(entry.type) == 4 ? 4 : word);
        return true;
    }
    const size_t size = count <= MOST_VALUE_BYTES ? bytes_of(&entry) : 0;
    const uint64_t value_at = size <= word ? field_at : number_at(r, field_at, word);
    if (!size || value_at > r->size || size > r->size - value_at || r->bytes_taken + size > MOST_VALUE_BYTES)
        return true;
    if ((directory == UP_EXIF_MAIN && !is_descriptive(&entry)) || find(r->exif, directory, entry.tag)) return true;
    if (entry.tag == UP_TAG_MAKER_NOTE) r->exif->maker_note_at = value_at;
    r->bytes_taken += size;
    entry.value = r->bytes + value_at;
    return add(r->exif, entry);
}

kiln_status up_exif_read(up_exif *exif, const uint8_t *bytes, size_t size, kiln_error *err) {
    const size_t prefix = size >= 6 && !memcmp(bytes, "Exif\0", 5) ? 6 : 0;
    reader r = {exif, bytes + prefix, size - prefix};
    if (exif->entries.count || r.size < 8 || (memcmp(r.bytes, "II", 2) != 0 && memcmp(r.bytes, "MM", 2) != 0))
        return KILN_OK;
    exif->is_big_endian = *r.bytes == 'M';
    r.sizes = sizes_for(number_at(&r, 2, 2) == '+');
    r.offsets[UP_EXIF_MAIN] = number_at(&r, r.sizes.offset, r.sizes.offset);
    for (int directory = 0; directory < UP_EXIF_DIRECTORIES; directory++) {
        const uint64_t at = r.offsets[directory], count = at ? number_at(&r, at, r.sizes.entry_count) : 0;
        for (uint64_t i = 0; i < count && i < MOST_ENTRIES; i++)
            if (!read_entry(&r, directory, at + r.sizes.entry_count + i * r.sizes.entry))
                return kiln_out_of_memory(err);
    }
    return KILN_OK;
}

void up_exif_free(up_exif *exif) {
    free(exif->entries.items);
    kiln_arena_free(&exif->values);
    *exif = (up_exif){0};
}

/* ---- Editing ---- */

double up_exif_number(const up_exif *exif, up_exif_directory directory, int tag) {
    const up_exif_entry *entry = find(exif, directory, tag);
    if (!entry) return 0;
    if (entry->type == SHORT || entry->type == LONG || entry->type == SIGNED_LONG)
        return (double)up_read_number(entry->value, bytes_of_type(entry->type), exif->is_big_endian);
    const uint64_t denominator = entry->type == RATIONAL ? up_read_number(entry->value + 4, 4, exif->is_big_endian) : 0;
    return denominator ? (double)up_read_number(entry->value, 4, exif->is_big_endian) / (double)denominator : 0;
}

void up_exif_remove(up_exif *exif, up_exif_directory directory, int tag) {
    up_exif_entry *entry = find(exif, directory, tag);
    if (entry) *entry = exif->entries.items[--exif->entries.count];
}

bool up_exif_set(up_exif *exif, up_exif_directory directory, int tag, double number) {
    uint8_t value[8];
    up_exif_entry entry = {directory, (uint16_t)tag, LONG, 1, value};
    if (tag == UP_TAG_ORIENTATION || tag == UP_TAG_RESOLUTION_UNIT) entry.type = SHORT;
    if (tag == UP_TAG_X_RESOLUTION || tag == UP_TAG_Y_RESOLUTION) entry.type = RATIONAL;
    const uint32_t denominator = number == round(number) ? 1 : 1000;
    const uint64_t numerator = (uint64_t)fmin(round(number * denominator), UINT32_MAX);
    up_put_number(value, entry.type == SHORT ? 2 : 4, exif->is_big_endian, numerator);
    up_put_number(value + 4, 4, exif->is_big_endian, denominator);
    up_exif_remove(exif, directory, tag);
    return add(exif, entry);
}

/* ---- Writing ---- */

typedef struct writer {
    const up_exif *exif;
    field_sizes sizes;
    up_exif_block *block;
    up_exif_entry *entries; /* in order. Those that point at a directory have no value. */
    size_t count, counts[UP_EXIF_DIRECTORIES];
    size_t note_at, note_end; /* the place that is kept for the maker note */
} writer;

static int by_directory_and_tag(const void *a, const void *b) {
    const up_exif_entry *x = a, *y = b;
    return x->directory != y->directory ? (int)x->directory - (int)y->directory : x->tag - y->tag;
}

static void choose_entries(writer *w, size_t largest) {
    for (size_t i = 0; i < w->exif->entries.count; i++) {
        const up_exif_entry *entry = &w->exif->entries.items[i];
        if (bytes_of(entry) > largest) continue;
        w->entries[w->count++] = *entry;
        w->counts[entry->directory]++;
        /* Many cameras' notes hold offsets from the start of the structure. */
        const uint64_t at = w->exif->maker_note_at;
        if (entry->tag != UP_TAG_MAKER_NOTE || at < 2 * w->sizes.offset || at > UINT16_MAX) continue;
        w->note_at = at;
        w->note_end = at + bytes_of(entry);
    }
    for (int child = UP_EXIF_DIRECTORIES - 1; child > UP_EXIF_MAIN; child--) {
        if (!w->counts[child]) continue;
        w->entries[w->count++] = (up_exif_entry){pointers[child].parent, (uint16_t)pointers[child].tag, LONG, 1};
        w->counts[pointers[child].parent]++;
    }
    qsort(w->entries, w->count, sizeof *w->entries, by_directory_and_tag);
}

static size_t reserve(writer *w, size_t size) {
    size_t at = w->block->size;
    if (at < w->note_end && at + size > w->note_at) at = w->note_end;
    at += at % 2;
    if (at < w->note_end && at + size > w->note_at) at = w->note_end + w->note_end % 2;
    w->block->size = at + size;
    return at;
}

static void put(const writer *w, size_t at, size_t bytes, uint64_t number) {
    up_put_number(w->block->bytes + at, bytes, w->exif->is_big_endian, number);
}

static void put_entry(writer *w, const up_exif_entry *entry, size_t at) {
    const size_t word = w->sizes.offset, size = bytes_of(entry), field_at = at + 4 + word;
    put(w, at, 2, entry->tag);
    put(w, at + 2, 2, entry->type);
    put(w, at + 4, word, entry->count);
    if (!entry->value) {
        for (int child = UP_EXIF_PHOTO; child < UP_EXIF_DIRECTORIES; child++)
            if (entry->tag == pointers[child].tag) put(w, field_at, 4, w->block->offsets[child]);
        return;
    }
    size_t value_at = field_at;
    if (size > word) {
        value_at = entry->tag == UP_TAG_MAKER_NOTE && size == w->note_end - w->note_at ? w->note_at : reserve(w, size);
        put(w, field_at, word, value_at);
    }
    memcpy(w->block->bytes + value_at, entry->value, size);
}

static void put_all(writer *w) {
    const size_t word = w->sizes.offset;
    up_exif_block *block = w->block;
    block->size = 2 * word;
    for (int i = 0; i < UP_EXIF_DIRECTORIES; i++)
        if (w->counts[i]) block->offsets[i] = reserve(w, w->sizes.entry_count + w->counts[i] * w->sizes.entry + word);
    memcpy(block->bytes, w->exif->is_big_endian ? "MM" : "II", 2);
    put(w, 2, 2, word == 8 ? '+' : '*');
    put(w, 4, 2, word); /* BigTIFF's size of an offset; in plain TIFF, the next line overwrites it */
    put(w, word, word, block->offsets[UP_EXIF_MAIN]);
    const up_exif_entry *entry = w->entries;
    for (int i = 0; i < UP_EXIF_DIRECTORIES; i++) {
        if (w->counts[i]) put(w, block->offsets[i], w->sizes.entry_count, w->counts[i]);
        for (size_t k = 0; k < w->counts[i]; k++)
            put_entry(w, entry++, block->offsets[i] + w->sizes.entry_count + k * w->sizes.entry);
    }
    if (block->size < w->note_end) block->size = w->note_end;
}

static bool write_up_to(const up_exif *exif, bool as_big_tiff, size_t largest, up_exif_block *out) {
    writer w = {exif, sizes_for(as_big_tiff), out,
                calloc(exif->entries.count + UP_EXIF_DIRECTORIES, sizeof *w.entries)};
    if (!w.entries) return false;
    choose_entries(&w, largest);
    size_t bound = w.note_end + 128; /* the header, and each directory's count and end */
    for (size_t i = 0; i < w.count; i++) bound += w.sizes.entry + bytes_of(&w.entries[i]) + 1;
    const bool made = !w.count || (out->bytes = calloc(bound, 1));
    if (out->bytes) put_all(&w);
    free(w.entries);
    return made;
}

kiln_status up_exif_write(const up_exif *exif, bool as_big_tiff, size_t room, up_exif_block *out, kiln_error *err) {
    for (size_t largest = MOST_VALUE_BYTES;; largest /= 2) {
        *out = (up_exif_block){0};
        if (!write_up_to(exif, as_big_tiff, largest, out)) return kiln_out_of_memory(err);
        if (out->size <= room) return KILN_OK;
        free(out->bytes);
    }
}
