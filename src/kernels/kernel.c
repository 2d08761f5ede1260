#include "kernels/kernel.h"

#include "configuration.h"
#include "os/system.h"

#include <stdio.h>
#include <string.h>

/* Whether `name` is an item of a list with commas or spaces between its items. */
static bool is_listed(const char *list, const char *name) {
    for (size_t length; *list; list += length + strspn(list + length, ", ")) {
        length = strcspn(list, ", ");
        if (length == strlen(name) && !strncmp(list, name, length)) return true;
    }
    return false;
}

void kiln_candidates_find(const kiln_step *step, const kiln_capabilities *device, kiln_candidates *out) {
    out->count = 0;
    const kiln_family *const *families =
        !KILN_GPU_KERNELS || device->language == KILN_LANGUAGE_HOST ? kiln_cpu_families() : kiln_gpu_families();
    const char *disabled = kiln_setting("KILN_DISABLE_KERNELS");
    for (; *families; families++) {
        const kiln_family *family = *families;
        if (family->primitive != step->primitive || (disabled && !family->plain && is_listed(disabled, family->name)))
            continue;
        family->propose(family, step, device, out);
    }
}

const kiln_candidate *kiln_candidates_best(const kiln_candidates *candidates) {
    return candidates->count ? candidates->items : NULL;
}

const kiln_candidate *kiln_candidates_named(const kiln_candidates *candidates, const char *text) {
    for (int i = 0; i < candidates->count; i++)
        if (!strcmp(kiln_candidate_text(&candidates->items[i]).text, text)) return &candidates->items[i];
    return NULL;
}

void kiln_candidates_offer(kiln_candidates *candidates, kiln_candidate candidate) {
    kiln_candidate *items = candidates->items;
    if (candidates->count == KILN_MAX_CANDIDATES) {
        int last = candidates->count - 1;
        while (last > 0 && items[last].family->plain) last--;
        if (!candidate.family->plain && items[last].seconds <= candidate.seconds) return;
        candidates->count--;
        memmove(&items[last], &items[last + 1], (size_t)(candidates->count - last) * sizeof *items);
    }
    int at = candidates->count++;
    for (; at > 0 && items[at - 1].seconds > candidate.seconds; at--) items[at] = items[at - 1];
    items[at] = candidate;
}

kiln_candidate_string kiln_candidate_text(const kiln_candidate *candidate) {
    kiln_candidate_string result;
    int used = KILN_VARIANT_PARAMETERS;
    while (used && !candidate->parameters[used - 1]) used--;
    int length = snprintf(result.text, sizeof result.text, "%.60s", candidate->family->name);
    for (int i = 0; i < used; i++)
        length += snprintf(result.text + length, sizeof result.text - (size_t)length, " %d", candidate->parameters[i]);
    return result;
}
