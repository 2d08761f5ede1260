#include "base/memory.h"

#include "base/limits.h"
#include "base/math.h"
#include "os/system.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FIRST_BLOCK_BYTES = 512, LARGEST_BLOCK_BYTES = 32 << 10, GRANULE = 16, HUGE_PAGE_BYTES = 2 << 20 };

struct kiln_arena_block {
    struct kiln_arena_block *next;
    size_t capacity;
    _Alignas(GRANULE) char bytes[];
};

void *kiln_allocate_aligned(size_t bytes) {
    const bool large = bytes >= HUGE_PAGE_BYTES;
    if (bytes > kiln_memory_limit()) return NULL;
    void *block = kiln_system_allocate(bytes ? bytes : 1, large ? HUGE_PAGE_BYTES : KILN_ALIGNMENT);
    /* Huge pages spare the first run most of its page faults, and every run its TLB misses. */
    if (block && large) kiln_advise_huge_pages(block, bytes / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES);
    return block;
}

void kiln_free_aligned(void *block) { kiln_system_free(block); }

static struct kiln_arena_block *new_block(kiln_arena *arena, size_t capacity) {
    for (struct kiln_arena_block **link = &arena->spare, *spare; (spare = *link); link = &spare->next) {
        if (spare->capacity < capacity || spare->capacity >= 2 * capacity) continue;
        *link = spare->next;
        return spare;
    }
    if (kiln_memory_claim(capacity, NULL)) return NULL;
    struct kiln_arena_block *block = calloc(1, sizeof *block + capacity);
    if (block)
        block->capacity = capacity;
    else
        kiln_memory_unclaim(capacity);
    return block;
}

void *kiln_arena_allocate(kiln_arena *arena, size_t count, size_t size) {
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > PTRDIFF_MAX / 2) return NULL;
    bytes = (bytes + GRANULE - 1) / GRANULE * GRANULE;
    if (arena->blocks && bytes <= arena->capacity - arena->used) {
        arena->used += bytes;
        return arena->blocks->bytes + arena->used - bytes;
    }
    /* Blocks grow, as most arenas stay small and there is one for each step. */
    const size_t usual = (size_t)kiln_clamp(2 * (int64_t)arena->capacity, FIRST_BLOCK_BYTES, LARGEST_BLOCK_BYTES);
    const bool alone = bytes > usual / 2;
    const size_t capacity = alone ? bytes : usual;
    struct kiln_arena_block *block = new_block(arena, capacity);
    if (!block) return NULL;
    if (alone && arena->blocks) { /* the first block still has room for small things */
        block->next = arena->blocks->next;
        arena->blocks->next = block;
    } else {
        block->next = arena->blocks;
        *arena = (kiln_arena){.blocks = block, .used = bytes, .capacity = capacity, .spare = arena->spare};
    }
    return block->bytes;
}

void *kiln_arena_copy(kiln_arena *arena, const void *source, size_t count, size_t size) {
    void *copy = kiln_arena_allocate(arena, count, size);
    if (copy && count && size) memcpy(copy, source, count * size);
    return copy;
}

char *kiln_arena_string(kiln_arena *arena, const char *text) {
    return kiln_arena_copy(arena, text, strlen(text) + 1, 1);
}

KILN_PRINTF(1, 0) static size_t formatted_size(const char *format, va_list arguments) {
    va_list copy;
    va_copy(copy, arguments);
    const int length = vsnprintf(NULL, 0, format, copy);
    va_end(copy);
    return length < 0 ? 1 : (size_t)length + 1;
}

char *kiln_arena_format(kiln_arena *arena, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const size_t size = formatted_size(format, arguments);
    char *text = kiln_arena_allocate(arena, size, 1);
    if (text) vsnprintf(text, size, format, arguments);
    va_end(arguments);
    return text;
}

static void free_blocks(struct kiln_arena_block *block) {
    while (block) {
        struct kiln_arena_block *next = block->next;
        kiln_memory_unclaim(block->capacity);
        free(block);
        block = next;
    }
}

void kiln_arena_reset(kiln_arena *arena) {
    struct kiln_arena_block *block = arena->blocks;
    free_blocks(arena->spare);
    *arena = (kiln_arena){0};
    while (block) {
        struct kiln_arena_block *next = block->next;
        memset(block->bytes, 0, block->capacity);
        block->next = arena->spare;
        arena->spare = block;
        block = next;
    }
}

void kiln_arena_free(kiln_arena *arena) {
    free_blocks(arena->blocks);
    free_blocks(arena->spare);
    *arena = (kiln_arena){0};
}

bool kiln_array_reserve(void *items_address, size_t *capacity, size_t count, size_t item_size) {
    if (count <= *capacity) return true;
    if (count > PTRDIFF_MAX / 4 / item_size) return false;
    const size_t grown = count + count / 2 + 4;
    void *items;
    memcpy(&items, items_address, sizeof items);
    items = realloc(items, grown * item_size);
    if (!items) return false;
    memcpy(items_address, &items, sizeof items);
    *capacity = grown;
    return true;
}

void kiln_text_append(kiln_text *text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const size_t size = formatted_size(format, arguments);
    text->failed = text->failed || !kiln_array_reserve(&text->data, &text->capacity, text->length + size, 1);
    if (!text->failed) {
        vsnprintf(text->data + text->length, size, format, arguments);
        text->length += size - 1;
    }
    va_end(arguments);
}

char *kiln_format(const char *format, ...) {
    char *text;
    va_list arguments;
    va_start(arguments, format);
    const int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    return length < 0 ? NULL : text;
}
