/* Kernel families. A family proposes variants of itself for a step, and turns one into a recipe: launches, and what
 * they bind. Both are pure functions of the step and the device's capabilities. */
#pragma once

#include "device/cpu.h"
#include "ir/step.h"

#define KILN_VARIANT_PARAMETERS 8
#define KILN_MAX_CANDIDATES 96
#define KILN_MAX_LAUNCHES 4
#define KILN_MAX_PACKS 4
#define KILN_HOST_CACHE_BYTES 16e6 /* of a CPU's last level, that one tensor can count on */

typedef struct kiln_family kiln_family;

typedef struct kiln_candidate {
    const kiln_family *family;
    /* Tile sizes and the like; unused ones are 0. The cache keeps them with the family's name, and a stored choice is
     * used for any similar step that it is proposed for. */
    int32_t parameters[KILN_VARIANT_PARAMETERS];
    float seconds; /* a rough estimate, which ranks the candidates until they are timed */
} kiln_candidate;

typedef struct kiln_candidates {
    int count;
    kiln_candidate items[KILN_MAX_CANDIDATES];
} kiln_candidates;

typedef struct kiln_binding {
    enum {
        KILN_BIND_VIEW,    /* the whole block of kiln_step_view(step, index); the kernel adds the view's offset */
        KILN_BIND_PACK,    /* the recipe's packs[index] */
        KILN_BIND_SCRATCH, /* the recipe's scratch_bytes, shared by its launches */
        KILN_BIND_FAULT,   /* a uint32_t, which a kernel sets to 1 on meeting an index that is out of range */
    } kind;
    int index;
    kiln_type texels;   /* f32 or f16 if the kernel reads it as an image of vectors; else 0 */
    bool any_alignment; /* on the CPU, a constant may be read where it lies, even if it is misaligned */
} kiln_binding;

typedef struct kiln_recipe_launch {
    kiln_cpu_function *function; /* on the CPU */
    const char *source;          /* on a GPU: the whole text, prelude included */
    uint64_t outline;            /* on a GPU: within this process, it stands for that text */
    uint32_t group_size;         /* on a GPU */
    uint32_t groups[3];
    int binding_count;
    kiln_binding bindings[KILN_MAX_BINDINGS];
    const void *parameters; /* they live as long as the recipe's arena, so on the CPU they may point into it */
    size_t parameter_bytes;
    size_t workspace_bytes;
} kiln_recipe_launch;

/* Constant inputs rearranged for a kernel. Steps and plans that ask for the same pack share it. */
typedef struct kiln_pack {
    uint32_t inputs; /* bit i: it reads input i, which is among the step's constant_inputs */
    size_t bytes;
    size_t parts; /* `fill` is called for each, from any thread */
    /* `blocks[i]` is input i's block. Between them, the calls write all of `packed`. */
    void (*fill)(const kiln_step *step, const int32_t *layout, const void *const *blocks, size_t part, void *packed);
    int32_t layout[KILN_VARIANT_PARAMETERS]; /* with `fill` and those inputs, all that the contents depend on */
    bool any_alignment;                      /* of the inputs' elements; else a misaligned input is copied first */
} kiln_pack;

/* On the CPU, a way to compute only some lines of the output, for depth-first fusion. A convolution's or a
 * pooling's lines are those of [N, H], where D is 1 and has no window; another step's are along its first axis. */
typedef struct kiln_lines {
    /* It stands for the recipe's last launch, and reads only what lines [first, end) depend on. Any launches before
     * that one read only the weights. May be NULL. */
    void (*run)(const kiln_cpu_arguments *call, int64_t first, int64_t end);
    int64_t grain;       /* fewer lines take about as long as this many */
    double seconds;      /* for all of them, on one thread */
    double weight_bytes; /* that each call reads */
} kiln_lines;

typedef struct kiln_recipe {
    int launch_count, pack_count;
    kiln_recipe_launch launches[KILN_MAX_LAUNCHES];
    kiln_pack packs[KILN_MAX_PACKS];
    size_t scratch_bytes;
    kiln_lines lines;
    bool without_source; /* set by the caller, who wants only the launches' outlines */
} kiln_recipe;

struct kiln_family {
    const char *name;
    kiln_primitive primitive;
    bool plain;           /* the simplest kernel for its primitive, which the tuner checks others against */
    bool half_arithmetic; /* it multiplies f16 inputs, and adds a few products at a time, in f16 */
    /* Offers nothing if it cannot run the step on this device. On the CPU, a plain family runs every step. */
    void (*propose)(const kiln_family *self, const kiln_step *step, const kiln_capabilities *device,
                    kiln_candidates *out);
    /* Fills a zeroed recipe for a candidate that it proposed. `step` outlives the recipe. A kernel touches no byte
     * outside its bindings, and no element of the output's block but the output's own. */
    kiln_status (*prepare)(const kiln_candidate *candidate, const kiln_step *step, const kiln_capabilities *device,
                           kiln_arena *arena, kiln_recipe *recipe, kiln_error *err);
    /* NULL, or the family that differs from this only by Winograd's inner product. Which of the two is faster depends
     * on the kind of core, which the estimates know, so only a full search times one against the other. */
    const kiln_family *unpaired;
};

/* Each list ends with NULL. */
const kiln_family *const *kiln_cpu_families(void);
const kiln_family *const *kiln_gpu_families(void);

/* Every family's candidates, the lowest estimate first. With none, the step has to run on the host. */
void kiln_candidates_find(const kiln_step *step, const kiln_capabilities *device, kiln_candidates *out);
/* The one with the lowest estimate; NULL if there is none. */
const kiln_candidate *kiln_candidates_best(const kiln_candidates *candidates);
/* The one that kiln_candidate_text() spells so; NULL if there is none. */
const kiln_candidate *kiln_candidates_named(const kiln_candidates *candidates, const char *text);
/* Adds one in its place; in a full list it takes that of the costliest which is not plain. */
void kiln_candidates_offer(kiln_candidates *candidates, kiln_candidate candidate);

/* "conv_tiled 4 8 16": `kiln_candidate_text(candidate).text`. */
typedef struct kiln_candidate_string {
    char text[160];
} kiln_candidate_string;
kiln_candidate_string kiln_candidate_text(const kiln_candidate *candidate);
