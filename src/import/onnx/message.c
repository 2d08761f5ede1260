/* protobuf-c copies every `bytes` field, and every field that it does not know, so a model's weights would be copied at
 * each level of nesting. It is therefore given an abridged message: unknown fields are left out, and each `bytes` field
 * holds only the address and size of its contents. */
#include "import/onnx/onnx.h"

#include "base/protobuf.h"

#include <stdlib.h>
#include <string.h>

typedef KILN_ARRAY_OF(uint8_t) buffer;

static bool append(buffer *to, const void *bytes, size_t size) {
    if (!kiln_array_reserve(&to->items, &to->capacity, to->count + size, 1)) return false;
    memcpy(to->items + to->count, bytes, size);
    to->count += size;
    return true;
}

static bool append_reference(buffer *to, const uint8_t *tag, const kiln_wire_field *f) {
    const onnx_bytes contents = {f->payload_size, (uint8_t *)f->payload};
    const uint8_t size = sizeof contents;
    return append(to, tag, f->tag_size) && append(to, &size, 1) && append(to, &contents, size);
}

static kiln_status abridge(const ProtobufCMessageDescriptor *descriptor, onnx_bytes bytes, buffer *to,
                           kiln_error *err) {
    for (size_t done = 0; done < bytes.len;) {
        const uint8_t *start = bytes.data + done;
        kiln_wire_field f;
        const kiln_wire_result fault = kiln_wire_read(start, bytes.len - done, &f);
        if (fault)
            return kiln_fail(err, KILN_INVALID_FILE, "the file is %s (at byte %zu of a %s message)",
                             fault == KILN_WIRE_TRUNCATED ? "truncated or damaged" : "damaged, or not ONNX", done,
                             descriptor->short_name);
        done += f.size;
        const ProtobufCFieldDescriptor *known = protobuf_c_message_descriptor_get_field(descriptor, f.number);
        if (!known) continue;
        const bool referred = known->type == PROTOBUF_C_TYPE_BYTES && f.is_delimited;
        if (!(referred ? append_reference(to, start, &f) : append(to, start, f.size))) return kiln_out_of_memory(err);
    }
    return KILN_OK;
}

static void follow_references(ProtobufCMessage *message) {
    for (unsigned i = 0; i < message->descriptor->n_fields; i++) {
        const ProtobufCFieldDescriptor *f = &message->descriptor->fields[i];
        if (f->type != PROTOBUF_C_TYPE_BYTES) continue;
        void *member = (char *)message + f->offset, *quantifier = (char *)message + f->quantifier_offset;
        const bool repeated = f->label == PROTOBUF_C_LABEL_REPEATED;
        onnx_bytes *items = repeated ? *(onnx_bytes **)member : member;
        const size_t count = repeated ? *(size_t *)quantifier : (size_t) * (protobuf_c_boolean *)quantifier;
        for (size_t k = 0; k < count; k++) memcpy(&items[k], items[k].data, sizeof items[k]);
    }
}

typedef struct allocation {
    kiln_arena *arena;
    bool failed;
} allocation;

static void *allocate(void *context, size_t size) {
    allocation *state = context;
    void *memory = kiln_arena_allocate(state->arena, size, 1);
    state->failed |= !memory;
    return memory;
}

static void leave_to_arena(void *context, void *memory) {
    (void)context;
    (void)memory;
}

kiln_status kiln_onnx_unpack(const ProtobufCMessageDescriptor *descriptor, onnx_bytes bytes, kiln_arena *arena,
                             void *out, kiln_error *err) {
    buffer abridged = {0};
    allocation state = {arena};
    ProtobufCAllocator allocator = {allocate, leave_to_arena, &state};
    const kiln_status status = abridge(descriptor, bytes, &abridged, err);
    void *message = status ? NULL : protobuf_c_message_unpack(descriptor, &allocator, abridged.count, abridged.items);
    free(abridged.items);
    memcpy(out, &message, sizeof message);
    if (status) return status;
    if (state.failed) return kiln_out_of_memory(err);
    if (!message)
        return kiln_fail(err, KILN_INVALID_FILE, "the file is damaged, or not ONNX (a %s message is malformed)",
                         descriptor->short_name);
    follow_references(message);
    return KILN_OK;
}
