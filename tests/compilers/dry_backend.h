/* A back end that has a real GPU's capabilities, and runs nothing. */
#pragma once

#include <kiln/backend.h>

/* Fills in the capabilities of one of the GPUs in cards.c; false if it has none of that name. */
bool test_find_card(const char *name, kiln_capabilities *out);

/* `capabilities` outlives the device. */
kiln_status test_open_dry_device(const kiln_capabilities *capabilities, kiln_device **out, kiln_error *err);

/* The launches that were recorded last. A dry kernel is its source. */
const kiln_launch *test_last_launches(size_t *count);
static inline const char *test_source_of(const kiln_launch *launch) { return (const char *)launch->kernel; }
