/* Many f32 models were converted from 16-bit checkpoints. Their matrices can be kept in 16 bits again with no loss,
 * which halves what a decoder reads for each token. */
#include "base/math.h"
#include "compile/engine.h"

#include <string.h>

enum { LEAST_WEIGHTS = 64 * 1024 }; /* fewer stay in the cache */

typedef uint32_t words __attribute__((vector_size(16)));
typedef float floats __attribute__((vector_size(16)));

/* KILN_BF16 or KILN_F16 if that holds every one of the floats exactly; else KILN_F32. */
static kiln_type find_exact_type(const char *data, size_t bytes) {
    enum { CHUNK_BYTES = 4096, BELOW_F16 = 0x1FFF, BELOW_BF16 = 0xFFFF };
    words bits = {0}, beyond_f16 = {0};
    uint32_t any_bits = 0, any_beyond = 0;
    for (size_t at = 0; at < bytes && !(any_bits & BELOW_F16);) {
        for (const size_t end = (size_t)kiln_min((int64_t)at + CHUNK_BYTES, (int64_t)bytes); at < end;
             at += sizeof bits) {
            words next = {0};
            if (end - at >= sizeof next)
                memcpy(&next, data + at, sizeof next);
            else
                memcpy(&next, data + at, end - at);
            const floats size = (floats)(next & INT32_MAX);
            bits |= next;
            /* Adding a half rounds to the spacing of f16's subnormal numbers. */
            beyond_f16 |= (words)((size > 65504) | (size + 0.5F - 0.5F != size));
        }
        any_bits = bits[0] | bits[1] | bits[2] | bits[3];
        any_beyond = beyond_f16[0] | beyond_f16[1] | beyond_f16[2] | beyond_f16[3];
    }
    if (!(any_bits & BELOW_BF16)) return KILN_BF16;
    return any_bits & BELOW_F16 || any_beyond ? KILN_F32 : KILN_F16;
}

static kiln_type exact_type_of(kiln_engine *engine, const kiln_block *block) {
    static const kiln_type types[] = {[KILN_F32] = KILN_F32, [KILN_F16] = KILN_F16, [KILN_BF16] = KILN_BF16};
    const kiln_type *known = kiln_table_find(&engine->exact_types, block->identity);
    if (known) return *known;
    const kiln_type type = find_exact_type(block->data, block->bytes);
    if (type == KILN_F32) return type; /* that is found out at once */
    if (block->holder && block->holder->file) kiln_file_evict(block->holder->file, block->data, block->bytes);
    kiln_table_put(&engine->exact_types, block->identity, (void *)&types[type]);
    return type;
}

void kiln_engine_mark_exact_weights(kiln_engine *engine, kiln_program *program) {
    for (kiln_step *step = program->steps.items; step < program->steps.items + program->steps.count; step++) {
        if (step->primitive != KILN_MATMUL || !(step->constant_inputs & 2)) continue;
        const kiln_view *weights = &step->inputs[1];
        const kiln_block *block = &program->blocks.items[weights->block];
        if (weights->type != KILN_F32 || !block->data || weights->shape[2] * weights->shape[3] < LEAST_WEIGHTS)
            continue;
        const kiln_type type = exact_type_of(engine, block);
        if (type != KILN_F32) step->exact_weights = type;
    }
}
