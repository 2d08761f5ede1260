/* Arenas, growing arrays and aligned blocks. Every function that allocates returns NULL or false when it cannot. */
#pragma once

#include "base/error.h"

#define KILN_ALIGNMENT 64

/* Uninitialised, aligned to KILN_ALIGNMENT, never NULL for 0 bytes; released with kiln_free_aligned(), not free(). */
void *kiln_allocate_aligned(size_t bytes);
void kiln_free_aligned(void *block);

/* Owns many allocations, which are freed together. A zeroed arena is empty. */
typedef struct kiln_arena {
    struct kiln_arena_block *blocks;
    size_t used, capacity;          /* of the first block */
    struct kiln_arena_block *spare; /* zeroed */
} kiln_arena;

/* Zeroed, and aligned for any scalar. */
void *kiln_arena_allocate(kiln_arena *arena, size_t count, size_t size);
void *kiln_arena_copy(kiln_arena *arena, const void *source, size_t count, size_t size);
char *kiln_arena_string(kiln_arena *arena, const char *text);
char *kiln_arena_format(kiln_arena *arena, const char *format, ...) KILN_PRINTF(2, 3);
/* Empties the arena, but keeps its memory for what is allocated next. */
void kiln_arena_reset(kiln_arena *arena);
void kiln_arena_free(kiln_arena *arena);

/* A growing array: `KILN_ARRAY_OF(int) numbers = {0}`. Released with free(numbers.items). */
#define KILN_ARRAY_OF(type)                                                                                            \
    struct {                                                                                                           \
        type *items; /* NOLINT(bugprone-macro-parentheses): a type */                                                  \
        size_t count, capacity;                                                                                        \
    }

bool kiln_array_reserve(void *items_address, size_t *capacity, size_t count, size_t item_size);

/* Appends a value and yields true, or yields false if memory ran out. */
#define KILN_APPEND(array, ...)                                                                                        \
    (kiln_array_reserve(&(array).items, &(array).capacity, (array).count + 1,                                          \
                        sizeof *(array).items) && /* NOLINT(bugprone-sizeof-expression): items may be pointers */      \
     ((array).items[(array).count] = (__VA_ARGS__), ++(array).count))

/* Released with free(). */
char *kiln_format(const char *format, ...) KILN_PRINTF(1, 2);

/* Text that grows. After a failed allocation `failed` is set and appending does nothing. Released with free(data). */
typedef struct kiln_text {
    char *data;
    size_t length, capacity;
    bool failed;
} kiln_text;

void kiln_text_append(kiln_text *text, const char *format, ...) KILN_PRINTF(2, 3);
