#include "compile/memory_plan.h"

#include <stdlib.h>
#include <string.h>

/* Free memory. A chunk that may grow ends with one, though it be empty. */
typedef struct gap {
    size_t chunk, offset, bytes;
} gap;

typedef struct planner {
    KILN_ARRAY_OF(gap) gaps; /* by chunk and offset; no two touch */
    kiln_chunk_sizes *chunks;
    size_t chunk_limit;
} planner;

static bool ends_chunk(const planner *p, const gap *g) { return g->offset + g->bytes == p->chunks->items[g->chunk]; }

/* The gap that grows the chunks least, and then the tightest; NULL if none will do. Where there are very many, only the
 * last are tried. */
static gap *find_gap(const planner *p, size_t bytes) {
    enum { MOST_TRIED = 256 };
    gap *best = NULL;
    for (size_t i = p->gaps.count > MOST_TRIED ? p->gaps.count - MOST_TRIED : 0; i < p->gaps.count; i++) {
        gap *next = &p->gaps.items[i];
        const bool fits = next->bytes >= bytes;
        if (!fits && !(ends_chunk(p, next) && next->offset + bytes <= p->chunk_limit)) continue;
        if (!best || (best->bytes < bytes ? next->bytes > best->bytes : fits && next->bytes < best->bytes)) best = next;
    }
    return best;
}

static void remove_gap(planner *p, gap *g) {
    memmove(g, g + 1, (size_t)(p->gaps.items + --p->gaps.count - g) * sizeof *g);
}

static bool take(planner *p, kiln_lifetime *buffer) {
    gap *g = find_gap(p, buffer->bytes);
    if (!g && !(KILN_APPEND(p->gaps, (gap){p->chunks->count}) && KILN_APPEND(*p->chunks, 0))) return false;
    if (!g) g = &p->gaps.items[p->gaps.count - 1];
    buffer->chunk = g->chunk;
    buffer->offset = g->offset;
    g->offset += buffer->bytes;
    g->bytes = g->bytes > buffer->bytes ? g->bytes - buffer->bytes : 0;
    if (p->chunks->items[g->chunk] < g->offset) p->chunks->items[g->chunk] = g->offset;
    if (!g->bytes && !(ends_chunk(p, g) && g->offset < p->chunk_limit)) remove_gap(p, g);
    return true;
}

static bool adjoins(const gap *first, const gap *second) {
    return first->chunk == second->chunk && first->offset + first->bytes == second->offset;
}

static bool give_back(planner *p, const kiln_lifetime *buffer) {
    const gap freed = {buffer->chunk, buffer->offset, buffer->bytes};
    size_t at = 0;
    for (size_t end = p->gaps.count; at < end;) {
        const size_t middle = (at + end) / 2;
        const gap *g = &p->gaps.items[middle];
        if (g->chunk != freed.chunk ? g->chunk < freed.chunk : g->offset < freed.offset)
            at = middle + 1;
        else
            end = middle;
    }
    if (!KILN_APPEND(p->gaps, freed)) return false;
    gap *gaps = p->gaps.items;
    memmove(&gaps[at + 1], &gaps[at], (p->gaps.count - 1 - at) * sizeof *gaps);
    gaps[at] = freed;
    for (size_t second = at + 1; second && second >= at; second--) {
        if (second == p->gaps.count || !adjoins(&gaps[second - 1], &gaps[second])) continue;
        gaps[second - 1].bytes += gaps[second].bytes;
        remove_gap(p, &gaps[second]);
    }
    return true;
}

static int by_end(const void *first, const void *second) {
    const kiln_lifetime *x = *(kiln_lifetime *const *)first, *y = *(kiln_lifetime *const *)second;
    return (x->last > y->last) - (x->last < y->last);
}

kiln_status kiln_plan_memory(kiln_lifetime *lifetimes, size_t count, size_t alignment, size_t chunk_limit,
                             kiln_chunk_sizes *chunks, kiln_error *err) {
    kiln_lifetime **ends = calloc(count + 1, sizeof(kiln_lifetime *)), **ending = ends;
    if (!ends) return kiln_out_of_memory(err);
    for (size_t i = 0; i < count; i++) ends[i] = &lifetimes[i];
    qsort(ends, count, sizeof(kiln_lifetime *), by_end);
    planner p = {.chunks = chunks, .chunk_limit = chunk_limit};
    bool planned = true;
    for (kiln_lifetime *next = lifetimes; planned && next < lifetimes + count; next++) {
        next->bytes = next->bytes ? (next->bytes + alignment - 1) / alignment * alignment : alignment;
        while (planned && (*ending)->last < next->first) planned = give_back(&p, *ending++);
        planned = planned && take(&p, next);
    }
    free(p.gaps.items);
    free(ends);
    return planned ? KILN_OK : kiln_out_of_memory(err);
}

enum { MAX_SLOTS = 32, SPARE_BYTES = 2 << 20 };

/* A stretch of memory that holds one buffer at a time. */
typedef struct slot {
    size_t bytes, offset, free_from;
} slot;

/* Takes the tightest slot that is free, or else the one that must grow least. NULL if none is free. */
static slot *take_slot(slot *slots, const kiln_lifetime *buffer) {
    slot *best = NULL;
    for (slot *next = slots; next < slots + MAX_SLOTS; next++) {
        if (next->free_from > buffer->first) continue;
        const bool fits = next->bytes >= buffer->bytes;
        if (!best || (best->bytes < buffer->bytes ? next->bytes > best->bytes : fits && next->bytes < best->bytes))
            best = next;
    }
    if (!best) return NULL;
    best->free_from = buffer->last + 1;
    if (best->bytes < buffer->bytes) best->bytes = buffer->bytes;
    return best;
}

void kiln_centre_memory(kiln_lifetime *lifetimes, size_t count, size_t alignment, kiln_chunk_sizes *chunks) {
    if (chunks->count != 1) return;
    slot sized[MAX_SLOTS] = {0}, slots[MAX_SLOTS] = {0};
    for (size_t i = 0; i < count; i++)
        if (!take_slot(sized, &lifetimes[i])) return;
    size_t total = 0;
    for (int i = 0; i < MAX_SLOTS; total += sized[i++].bytes) sized[i].offset = total;
    if (total > chunks->items[0] + chunks->items[0] / 16 + SPARE_BYTES) return;
    chunks->items[0] = total;
    for (kiln_lifetime *buffer = lifetimes; buffer < lifetimes + count; buffer++) {
        const slot *own = &sized[take_slot(slots, buffer) - slots];
        buffer->offset = own->offset + (own->bytes - buffer->bytes) / 2 / alignment * alignment;
    }
}
