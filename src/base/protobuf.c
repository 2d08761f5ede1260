#include "base/protobuf.h"

enum { VARINT = 0, FIXED64 = 1, DELIMITED = 2, FIXED32 = 5 };

static bool read_varint(const uint8_t *bytes, size_t size, size_t *at, uint64_t *value) {
    *value = 0;
    for (int shift = 0; shift < 64 && *at < size; shift += 7) {
        const uint8_t byte = bytes[(*at)++];
        *value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80) return true;
    }
    return false;
}

kiln_wire_result kiln_wire_read(const uint8_t *bytes, size_t size, kiln_wire_field *out) {
    size_t at = 0;
    uint64_t tag, length = 0;
    if (!read_varint(bytes, size, &at, &tag)) return KILN_WIRE_TRUNCATED;
    if (tag < 8 || tag > UINT32_MAX) return KILN_WIRE_MALFORMED;
    *out = (kiln_wire_field){.number = (uint32_t)(tag >> 3), .is_delimited = (tag & 7) == DELIMITED, .tag_size = at};
    switch (tag & 7) {
    case VARINT:
    case DELIMITED:
        if (!read_varint(bytes, size, &at, out->is_delimited ? &length : &out->integer)) return KILN_WIRE_TRUNCATED;
        break;
    case FIXED64: length = 8; break;
    case FIXED32: length = 4; break;
    default: return KILN_WIRE_MALFORMED;
    }
    if (length > size - at) return KILN_WIRE_TRUNCATED;
    out->payload = bytes + at;
    out->payload_size = (size_t)length;
    out->size = at + out->payload_size;
    return KILN_WIRE_OK;
}
