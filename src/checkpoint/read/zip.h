/* A zip archive in memory, read by minizip. */
#pragma once

#include "checkpoint/read/weights.h"

typedef struct ck_zip {
    ck_bytes file;
    uint64_t position;
    void *archive;
    kiln_table entries;
    kiln_arena arena;
} ck_zip;

typedef struct ck_zip_entry {
    uint64_t size;
    uint64_t directory_offset, number; /* minizip's way back to it */
    bool has_checksum;
} ck_zip_entry;

/* `zip` must not move. The caller closes it, even on failure. */
kiln_status ck_zip_open(ck_zip *zip, ck_bytes file, kiln_error *err);
void ck_zip_close(ck_zip *zip);
/* `name` leaves out the top folder, which PyTorch calls after the file. NULL if there is no such entry. */
const ck_zip_entry *ck_zip_find(const ck_zip *zip, const char *name);
/* Fills `to` with entry->size bytes. */
kiln_status ck_zip_read(ck_zip *zip, const ck_zip_entry *entry, void *to, kiln_error *err);
