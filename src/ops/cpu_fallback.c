#include "ops/cpu_fallback.h"

#include "ops/lowering.h"

#include <stdlib.h>

kiln_view kiln_borrow(kiln_builder *b, kiln_type type, kiln_ints shape, const void *data) {
    const kiln_view view = kiln_new(b, type, shape);
    kiln_block_of(b, view)->data = data;
    kiln_block_of(b, view)->identity = kiln_hash_unique();
    return view;
}

void *kiln_new_constant(kiln_builder *b, kiln_type type, kiln_ints shape, kiln_view *out) {
    *out = kiln_borrow(b, type, shape, NULL);
    kiln_block *block = kiln_block_of(b, *out);
    kiln_builder_check(b, kiln_program_spend(b->program, (double)block->bytes, 0, b->err));
    kiln_builder_check(b, kiln_tensor_allocate(type, shape.count, shape.at, &block->holder, b->err));
    block->data = block->holder->data;
    return block->holder->data;
}

char *kiln_new_text(kiln_builder *b, kiln_view strings, int64_t bytes) {
    kiln_builder_check(b, kiln_program_spend(b->program, (double)bytes, 0, b->err));
    char *text = kiln_arena_allocate(&kiln_block_of(b, strings)->holder->strings, (size_t)bytes, 1);
    kiln_builder_check(b, text ? KILN_OK : kiln_out_of_memory(b->err));
    return text;
}

const void *kiln_prepared(kiln_builder *b, const void *(*make)(kiln_builder *b)) {
    kiln_preparations *kept = ((kiln_lowering *)b)->preparations;
    if (!kept) return make(b);
    /* The attributes stand for the node, since the parts of a model share them. */
    const uintptr_t facts[] = {(uintptr_t)b->node->attributes, (uintptr_t)make, kiln_optional_input(b, 0).type};
    const kiln_hash key = kiln_hash_bytes(facts, sizeof facts);
    const void *result = kiln_table_find(&kept->results, key);
    if (result) return result;
    result = make(b);
    /* The scratch so far is kept with it, and so still outlasts the program. */
    kiln_builder_check(b, KILN_APPEND(kept->arenas, b->program->arena) ? KILN_OK : kiln_out_of_memory(b->err));
    b->program->arena = (kiln_arena){0};
    kiln_builder_check(b, kiln_table_put(&kept->results, key, (void *)result) ? KILN_OK : kiln_out_of_memory(b->err));
    return result;
}

void kiln_preparations_free(kiln_preparations *preparations) {
    for (size_t i = 0; i < preparations->arenas.count; i++) kiln_arena_free(&preparations->arenas.items[i]);
    free(preparations->arenas.items);
    kiln_table_free(&preparations->results);
    *preparations = (kiln_preparations){0};
}

kiln_row_index kiln_empty_index(kiln_builder *b, kiln_rows rows) {
    enum { SPARE_SLOTS = 1 << 14 }; /* in a sparse table, most searches end at once */
    kiln_row_index index = {rows, .bits = 1};
    while ((int64_t)1 << index.bits < kiln_min(4 * rows.count, rows.count * 3 / 2 + SPARE_SLOTS)) index.bits++;
    index.slots = kiln_scratch(b, (int64_t)1 << index.bits, sizeof *index.slots);
    return index;
}

kiln_row_index kiln_index_rows(kiln_builder *b, kiln_rows rows) {
    const kiln_row_index index = kiln_empty_index(b, rows);
    for (int64_t row = 0; row < rows.count; row++) kiln_row_index_add(&index, row);
    return index;
}
