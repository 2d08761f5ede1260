/* Reads FlatBuffers, checking each offset as it is followed. */
#include "base/limits.h"
#include "import/mnn/mnn.h"

#include <string.h>

enum { WORD = 4, VTABLE_HEADER = 4 };

static bool holds(mnn_importer *m, uint64_t at, uint64_t size) {
    if (at > m->file.size || size > m->file.size - at)
        mnn_damaged(m, "the file is truncated or damaged, or is no MNN model: it points past its %zu bytes",
                    m->file.size);
    if ((m->bytes_read += 16 + size) > KILN_LIMIT(1 << 30, 1 << 20) + 256 * (uint64_t)m->file.size)
        kiln_edit_fail(&m->e, KILN_UNSUPPORTED,
                       "its tables refer to each other more often than a file of its size may");
    return !m->e.status;
}

/* Leaves `out` as it is on failure. */
static void fetch(mnn_importer *m, uint64_t at, void *out, size_t size) {
    if (holds(m, at, size)) memcpy(out, m->file.data + at, size);
}

static size_t follow(mnn_importer *m, size_t at) {
    uint32_t offset = 0;
    fetch(m, at, &offset, sizeof offset);
    return holds(m, (uint64_t)at + offset, WORD) ? at + offset : 0;
}

/* Where a field is, or 0. */
static size_t locate(mnn_importer *m, mnn_table table, int field) {
    if (!table) return 0;
    int32_t back = 0;
    uint16_t vtable_size = 0, offset = 0;
    fetch(m, table, &back, sizeof back);
    const uint64_t vtable = (uint64_t)((int64_t)table - back), entry = VTABLE_HEADER + sizeof offset * field;
    fetch(m, vtable, &vtable_size, sizeof vtable_size);
    if (entry + sizeof offset <= vtable_size) fetch(m, vtable + entry, &offset, sizeof offset);
    return offset ? table + offset : 0;
}

static void read_field(mnn_importer *m, mnn_table table, int field, void *out, size_t size) {
    const size_t at = locate(m, table, field);
    if (at) fetch(m, at, out, size);
}

mnn_table mnn_root(mnn_importer *m) { return follow(m, 0); }

int32_t mnn_int(mnn_importer *m, mnn_table table, int field, int32_t fallback) {
    read_field(m, table, field, &fallback, sizeof fallback);
    return fallback;
}

int mnn_byte(mnn_importer *m, mnn_table table, int field, int fallback) {
    int8_t value = (int8_t)fallback;
    read_field(m, table, field, &value, sizeof value);
    return value;
}

float mnn_float(mnn_importer *m, mnn_table table, int field, float fallback) {
    read_field(m, table, field, &fallback, sizeof fallback);
    return fallback;
}

mnn_table mnn_child(mnn_importer *m, mnn_table table, int field) {
    const size_t at = locate(m, table, field);
    return at ? follow(m, at) : 0;
}

static mnn_vector vector_from(mnn_importer *m, size_t at, kiln_type type) {
    uint32_t count = 0;
    if (at) fetch(m, at, &count, sizeof count);
    if (!at || !holds(m, at + WORD, (uint64_t)count * kiln_type_size(type))) return (mnn_vector){.type = type};
    return (mnn_vector){m->file.data + at + WORD, count, type};
}

static const char *string_from(mnn_importer *m, size_t at) {
    const mnn_vector text = vector_from(m, at, KILN_U8);
    if (!text.data || !holds(m, at + WORD + text.count, 1)) return "";
    if (text.data[text.count]) mnn_damaged(m, "the file is damaged: a name has no end");
    return m->e.status ? "" : (const char *)text.data;
}

const char *mnn_string(mnn_importer *m, mnn_table table, int field) {
    return string_from(m, mnn_child(m, table, field));
}

mnn_vector mnn_vector_of(mnn_importer *m, mnn_table table, int field, kiln_type type) {
    return vector_from(m, mnn_child(m, table, field), type);
}

mnn_list mnn_list_of(mnn_importer *m, mnn_table table, int field) {
    const mnn_vector vector = mnn_vector_of(m, table, field, KILN_I32);
    mnn_list list = {0};
    if (vector.count > KILN_COUNT(list.at)) mnn_refuse(m, "with too many axes");
    for (; list.count < vector.count && !m->e.status; list.count++)
        list.at[list.count] = (int64_t)mnn_number_at(m, vector, list.count);
    return list;
}

static bool has_item(mnn_importer *m, mnn_vector vector, size_t index) {
    if (index >= vector.count) mnn_damaged(m, "a list of %zu items is too short", vector.count);
    return !m->e.status;
}

double mnn_number_at(mnn_importer *m, mnn_vector vector, size_t index) {
    if (!has_item(m, vector, index)) return 0;
    _Alignas(int64_t) uint8_t aligned[sizeof(int64_t)];
    memcpy(aligned, vector.data + index * kiln_type_size(vector.type), kiln_type_size(vector.type));
    return kiln_load_double(aligned, vector.type, 0);
}

mnn_table mnn_table_at(mnn_importer *m, mnn_vector vector, size_t index) {
    return has_item(m, vector, index) ? follow(m, (size_t)(vector.data - m->file.data) + index * WORD) : 0;
}

const char *mnn_string_at(mnn_importer *m, mnn_vector vector, size_t index) {
    return string_from(m, mnn_table_at(m, vector, index));
}

int32_t mnn_op_int(mnn_importer *m, int field, int32_t fallback) {
    return mnn_int(m, m->op.parameters, field, fallback);
}
int mnn_op_byte(mnn_importer *m, int field, int fallback) { return mnn_byte(m, m->op.parameters, field, fallback); }
float mnn_op_float(mnn_importer *m, int field, float fallback) {
    return mnn_float(m, m->op.parameters, field, fallback);
}
mnn_list mnn_op_list(mnn_importer *m, int field) { return mnn_list_of(m, m->op.parameters, field); }
