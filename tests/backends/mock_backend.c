/* A module whose devices are only described. The variable MOCK_<name> gives a letter for each: (s)oftware,
 * (i)ntegrated, (d)iscrete, (a)dreno, (n)on-conformant and discrete, (u)nusable, or (b)roken, which is discrete and
 * does not open. With "old", its ABI is another. */
#include <kiln/backend.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const kiln_core *core;

static const char *kinds(void) {
    const char *letters = getenv("MOCK_" MOCK_NAME);
    return letters ? letters : "";
}

static kiln_status count_devices(int *count, kiln_error *err) {
    *count = (int)strlen(kinds());
    return *count ? KILN_OK : core->fail(err, KILN_UNAVAILABLE, "the mock has no driver");
}

static kiln_status describe(int index, kiln_capabilities *out, kiln_error *err) {
    const char kind = kinds()[index];
    snprintf(out->info.name, sizeof out->info.name, "mock %c", kind);
    out->info.software = kind == 's';
    out->discrete = kind == 'd' || kind == 'b' || kind == 'n';
    out->non_conformant = kind == 'n';
    out->vendor = kind == 'a' ? KILN_VENDOR_QUALCOMM : 0;
    out->language = KILN_LANGUAGE_OTHER;
    return kind == 'u' ? core->fail(err, KILN_UNAVAILABLE, "the mock has no compiler") : KILN_OK;
}

static kiln_status open_device(int index, kiln_capabilities *capabilities, kiln_context **out, kiln_error *err) {
    *out = NULL;
    if (kinds()[index] == 'b') return core->fail(err, KILN_DEVICE_ERROR, "the mock is broken");
    return describe(index, capabilities, err);
}

static void close_device(kiln_context *context) { (void)context; }

const kiln_backend *kiln_backend_entry(const kiln_core *given) {
    static const kiln_backend current = {KILN_BACKEND_ABI, count_devices, describe, open_device, close_device};
    static const kiln_backend old = {KILN_BACKEND_ABI - 1};
    core = given;
    return strcmp(kinds(), "old") != 0 ? &current : &old;
}
