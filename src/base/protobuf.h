/* Protocol Buffers' wire format, read one field at a time with nothing copied. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct kiln_wire_field {
    uint32_t number;
    bool is_delimited; /* a string, bytes or a nested message */
    uint64_t integer;  /* a varint's value */
    size_t tag_size;
    const uint8_t *payload; /* what follows the tag and any varint */
    size_t payload_size;
    size_t size; /* of the whole field */
} kiln_wire_field;

typedef enum kiln_wire_result { KILN_WIRE_OK, KILN_WIRE_TRUNCATED, KILN_WIRE_MALFORMED } kiln_wire_result;

/* Reads the field that begins at `bytes`. */
kiln_wire_result kiln_wire_read(const uint8_t *bytes, size_t size, kiln_wire_field *out);
