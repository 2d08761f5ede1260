/* The memory and the operations that a picture model needs for each input pixel. */
#include "analysis/picture.h"
#include "compile/memory_plan.h"
#include "compile/passes/passes.h"

#include <math.h>
#include <stdlib.h>

/* Of the constants that steps read at run time. */
static double constant_bytes(kiln_program *program) {
    const size_t visit = ++program->visits;
    double bytes = 0;
    for (size_t i = 0; i < program->steps.count; i++) {
        const kiln_step *step = &program->steps.items[i];
        if (program->blocks.items[step->output.block].role == KILN_BLOCK_CONSTANT) continue;
        for (int v = 0; v < step->input_count; v++) {
            kiln_block *block = &program->blocks.items[step->inputs[v].block];
            if (block->role == KILN_BLOCK_CONSTANT && block->visit != visit) bytes += (double)block->bytes;
            block->visit = visit;
        }
    }
    return bytes;
}

/* Without fusion, attention's scores and each concatenation would count, and they are most of the memory. */
static kiln_status optimize(kiln_program *program, kiln_error *err) {
    kiln_device *cpu;
    kiln_loader *loader = NULL;
    KILN_TRY(kiln_device_open_cpu(1, &cpu, err));
    kiln_status status = kiln_loader_create(cpu, NULL, NULL, 1, &loader, err);
    if (!status) status = kiln_optimize(program, &(kiln_target){kiln_device_capabilities(cpu)}, loader, err);
    kiln_loader_destroy(loader);
    kiln_device_release(cpu);
    return status;
}

/* `lifetimes` and `of_block` have room for every block. Returns the number of lifetimes. */
static size_t find_lifetimes(const kiln_program *program, kiln_lifetime *lifetimes, kiln_lifetime **of_block) {
    size_t count = 0;
    for (size_t i = 0; i < program->steps.count; i++) {
        const kiln_step *step = &program->steps.items[i];
        for (int v = 0; v <= step->input_count; v++) {
            const int index = kiln_step_view(step, v)->block;
            const kiln_block *block = &program->blocks.items[index];
            if (block->role == KILN_BLOCK_CONSTANT) continue;
            if (!of_block[index]) {
                of_block[index] = &lifetimes[count++];
                *of_block[index] = (kiln_lifetime){block->bytes, i};
            }
            of_block[index]->last = i;
        }
    }
    return count;
}

static kiln_status add_activations(const kiln_program *program, double pixels, kiln_picture_geometry *g,
                                   kiln_error *err) {
    kiln_lifetime *lifetimes = calloc(program->blocks.count, sizeof *lifetimes);
    kiln_lifetime **of_block = calloc(program->blocks.count, sizeof(kiln_lifetime *));
    kiln_chunk_sizes chunks = {0};
    kiln_status status = lifetimes && of_block ? KILN_OK : kiln_out_of_memory(err);
    const size_t count = status ? 0 : find_lifetimes(program, lifetimes, of_block);
    for (size_t i = 0; i < count; i++)
        g->largest_tensor_bytes = fmax(g->largest_tensor_bytes, (double)lifetimes[i].bytes / pixels);
    if (!status) status = kiln_plan_memory(lifetimes, count, 1, SIZE_MAX, &chunks, err);
    for (size_t i = 0; i < chunks.count; i++) g->memory_bytes += (double)chunks.items[i] / pixels;
    free(chunks.items);
    free(of_block);
    free(lifetimes);
    return status;
}

kiln_status kiln_picture_find_costs(const kiln_picture_programs *p, kiln_picture_geometry *g, kiln_error *err) {
    if (p->growth) { /* otherwise there is no tile size to choose */
        /* Masks and index tables grow with the picture, and a kernel may keep a packed copy. */
        const double gained = constant_bytes(p->large) - constant_bytes(p->small);
        g->memory_bytes = 2 * fmax(gained, 0) / (p->pixels - (double)p->size * (double)p->size);
        KILN_TRY(optimize(p->large, err));
    }
    for (size_t i = 0; i < p->large->steps.count; i++)
        g->flops += (double)kiln_step_flops(&p->large->steps.items[i]) / p->pixels;
    return add_activations(p->large, p->pixels, g, err);
}
