#include "tune/proxy.h"

#include "base/math.h"
#include "tune/resize.h"
#include "tune/signature.h"

#include <math.h>
#include <string.h>

#define MIB (1024.0 * 1024)
#define LONGEST_TRIAL_SECONDS 0.25 /* past which even a step that then fits the cache is cut down */

double kiln_step_span_bytes(const kiln_step *step) {
    double bytes = 0;
    for (int i = 0; i <= step->input_count; i++)
        bytes += (double)kiln_step_reach(step, i) * (double)kiln_type_size(kiln_step_view(step, i)->type);
    return bytes;
}

static bool is_real_gpu(const kiln_capabilities *device) {
    return device->language != KILN_LANGUAGE_HOST && !device->info.software;
}

/* ---- Timing ---- */

/* Twice the cache. Where its size is unknown, the largest are 128 MiB on a desktop card, and 16 MiB elsewhere. */
static double bytes_beyond_cache(const kiln_capabilities *device) {
    if (device->cache_bytes) return fmax(2.0 * (double)device->cache_bytes, 32 * MIB);
    return (device->discrete ? 256 : 32) * MIB;
}

static bool halve_outermost(kiln_step_part *part, int64_t side) {
    for (int axis = 0; axis < part->step.output.rank; axis++)
        if (kiln_part_halve(part, axis, side, false)) return true;
    return false;
}

void kiln_proxy_for_timing(const kiln_loader *loader, const kiln_task *task, double seconds, kiln_step_part *out) {
    enum { GPU_SIDE = 64, CPU_SIDE = 48 }; /* multiples of the tiles' sides, so that all tiles are full */
    const kiln_capabilities *device = kiln_device_capabilities(kiln_loader_device(loader));
    const kiln_candidate_string name = kiln_candidate_text(&task->choice);
    const double floor_bytes = bytes_beyond_cache(device);
    kiln_step_part_whole(out, task->step);
    for (;;) {
        const double time = seconds * kiln_step_work(&out->step) / kiln_step_work(task->step);
        const double bytes = kiln_step_span_bytes(&out->step);
        const bool slow = time > 2 * KILN_PROXY_SECONDS;
        kiln_step_part half;
        kiln_step_part_whole(&half, &out->step);
        if ((!slow && bytes <= 2 * floor_bytes) || !halve_outermost(&half, is_real_gpu(device) ? GPU_SIDE : CPU_SIDE))
            return;
        const double half_bytes = kiln_step_span_bytes(&half.step);
        if (!slow && half_bytes >= 0.9 * bytes) return;
        if (is_real_gpu(device) && half_bytes < floor_bytes && time < LONGEST_TRIAL_SECONDS) return;
        kiln_candidates candidates;
        kiln_candidates_find(&half.step, device, &candidates);
        if (!kiln_candidates_named(&candidates, name.text)) return;
        kiln_step_part_whole(out, &half.step);
    }
}

/* ---- Checking ---- */

typedef struct resizing {
    const kiln_loader *loader;
    const kiln_task *task;
    kiln_hash sources[KILN_MAX_LAUNCHES];
    kiln_step_part *part;
} resizing;

/* Takes `changed` if the kernel's text is the same for it. */
static bool adopt(const resizing *r, const kiln_step_part *changed) {
    kiln_hash sources[KILN_MAX_LAUNCHES] = {0};
    kiln_loader_list_code(r->loader, &changed->step, &r->task->choice, sources);
    if (memcmp(sources, r->sources, sizeof sources) != 0) return false;
    kiln_step_part_whole(r->part, &changed->step);
    return true;
}

static bool shrink_weights(const resizing *r) {
    enum { MOST_ELEMENTS = 1 << 20 }; /* more would take too long to pack */
    const kiln_step *step = &r->part->step;
    kiln_step_part changed;
    kiln_step_part_whole(&changed, step);
    return kiln_part_halve_weights(&changed) && kiln_step_reach(step, step->primitive == KILN_MATMUL) > MOST_ELEMENTS &&
           adopt(r, &changed);
}

static bool shrink(const resizing *r, int64_t side) {
    for (int axis = 0; axis < r->part->step.output.rank; axis++) {
        kiln_step_part changed;
        kiln_step_part_whole(&changed, &r->part->step);
        if (kiln_part_halve(&changed, axis, side, true) && adopt(r, &changed)) return true;
    }
    return false;
}

static bool grow(const resizing *r) {
    for (int axis = 0; axis < r->part->step.output.rank; axis++) {
        kiln_step_part changed;
        kiln_step_part_whole(&changed, &r->part->step);
        if (kiln_part_double(&changed, axis) && adopt(r, &changed)) return true;
    }
    return false;
}

/* Outputs that give each multiprocessor several of the largest tiles, so that a persistent kernel loops. */
static int64_t outputs_to_fill(const kiln_capabilities *device, const kiln_step *step) {
    enum { TILES = 3, USUAL_UNITS = 16, GEMM_TILE = 256 * 128, OTHER_TILE = 2048 * 4 };
    const bool multiplies = step->primitive == KILN_CONV || step->primitive == KILN_MATMUL;
    const int64_t units = device->compute_units ? device->compute_units : USUAL_UNITS;
    return TILES * units * (multiplies ? GEMM_TILE : OTHER_TILE);
}

/* At least 1 if the proxy fills the device. One that keeps it busy for long enough does, whatever its size. */
static double fullness(const resizing *r, const kiln_capabilities *device) {
    const kiln_step *step = &r->part->step;
    const double seconds = r->task->choice.seconds * kiln_step_work(step) / kiln_step_work(r->task->step);
    const double by_size = (double)kiln_view_count(&step->output) / (double)outputs_to_fill(device, step);
    const double by_bytes = kiln_step_span_bytes(step) / (128 * MIB), by_time = seconds / KILN_PROXY_SECONDS;
    return fmax(by_size, fmax(by_bytes, by_time));
}

bool kiln_proxy_for_check(const kiln_loader *loader, const kiln_task *task, kiln_step_part *out) {
    enum { GPU_SIDE = 64, SOFTWARE_SIDE = 16 };
    const kiln_capabilities *device = kiln_device_capabilities(kiln_loader_device(loader));
    resizing r = {.loader = loader, .task = task, .part = out};
    kiln_loader_list_code(loader, task->step, &task->choice, r.sources);
    kiln_step_part_whole(out, task->step);
    while (shrink_weights(&r)) continue;
    while (fullness(&r, device) >= 2 && shrink(&r, is_real_gpu(device) ? GPU_SIDE : SOFTWARE_SIDE)) continue;
    if (!is_real_gpu(device)) return true; /* it runs a few groups at a time */
    while (fullness(&r, device) < 1 && grow(&r)) continue;
    return fullness(&r, device) >= 1;
}
