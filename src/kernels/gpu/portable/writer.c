/* Variants, parameters, bindings and launches. */
#include "kernels/gpu/portable/writer.h"
#include "kernels/gpu/portable/sources.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* lavapipe silently leaves every loop once a thread has made 65,535 loop iterations in all. */
#define LAVAPIPE_MAX_ITERATIONS 60000

static void name_views(kiln_gpu_writer *w) {
    static const char *const extras[KILN_MAX_INPUTS] = {"in0", "in1", "in2", "in3", "in4",  "in5",
                                                        "in6", "in7", "in8", "in9", "in10", "in11"};
    static const char *const operands[KILN_PRIMITIVE_COUNT][4] = {
        [KILN_REDUCE] = {"x"},
        [KILN_NORMALIZE] = {"x"},
        [KILN_SCAN] = {"x"},
        [KILN_SORT] = {"x"},
        [KILN_GATHER] = {"x", "index"},
        [KILN_SCATTER] = {"x", "index"},
        [KILN_WINDOW] = {"x"},
        [KILN_RESAMPLE] = {"x", "positions", "weights"},
        [KILN_CONV] = {"x", "weights"},
        [KILN_MATMUL] = {"x", "weights"},
        [KILN_ATTENTION] = {"queries", "keys", "values", "mask"},
    };
    const kiln_step *step = w->step;
    w->output = step->input_count;
    for (int i = 0; i < step->input_count; i++) {
        w->views[i] = step->inputs[i];
        w->names[i] = i < step->operand_count ? operands[step->primitive][i] : extras[i];
    }
    w->views[w->output] = step->output;
    w->names[w->output] = "y";
}

static void clear_builder(kiln_gpu_writer *w) {
    kiln_gpu_builder *builder = &w->builder;
    kiln_text *const texts[] = {&builder->macros, &builder->fields, &builder->buffers, &builder->functions,
                                &builder->body};
    for (size_t i = 0; i < KILN_COUNT(texts); i++) {
        w->out_of_memory |= texts[i]->failed;
        free(texts[i]->data);
    }
    *builder = (kiln_gpu_builder){0};
}

static void write_variant(const kiln_family *family, kiln_gpu_writer *w) {
    w->features = w->device->features;
    name_views(w);
    ((const kiln_gpu_family *)family)->write(w);
    clear_builder(w);
}

void kiln_gpu_propose(const kiln_family *self, const kiln_step *step, const kiln_capabilities *device,
                      kiln_candidates *out) {
    const kiln_gpu_family *family = (const kiln_gpu_family *)self;
    const kiln_gpu_hardware hardware = kiln_gpu_describe(device);
    for (size_t i = 0; i < family->variant_count; i++) {
        kiln_candidate candidate = {.family = self};
        memcpy(candidate.parameters, (const char *)family->variants + i * family->variant_bytes, family->variant_bytes);
        kiln_recipe recipe = {0};
        kiln_gpu_writer w = {
            .step = step, .device = device, .hardware = hardware, .variant = candidate.parameters, .recipe = &recipe};
        write_variant(self, &w);
        if (w.refused) continue;
        candidate.seconds = (float)(w.seconds + (self->plain ? 0 : kiln_gpu_least_saving(&hardware)));
        kiln_candidates_offer(out, candidate);
    }
}

kiln_status kiln_gpu_prepare(const kiln_candidate *candidate, const kiln_step *step, const kiln_capabilities *device,
                             kiln_arena *arena, kiln_recipe *recipe, kiln_error *err) {
    kiln_gpu_writer w = {.step = step,
                         .device = device,
                         .hardware = kiln_gpu_describe(device),
                         .variant = candidate->parameters,
                         .arena = arena,
                         .recipe = recipe};
    write_variant(candidate->family, &w);
    if (w.out_of_memory) return kiln_out_of_memory(err);
    if (w.refused)
        return kiln_fail(err, KILN_UNSUPPORTED, "%s cannot run this step", kiln_candidate_text(candidate).text);
    return KILN_OK;
}

static void mix(kiln_gpu_writer *w, uint64_t number) {
    w->builder.outline = kiln_hash_number(w->builder.outline + number + 1).low;
}

void kiln_gpu_outline(kiln_gpu_writer *w, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    mix(w, (uintptr_t)format);
    for (const char *at = format; (at = strchr(at, '%')); at++) {
        if (*++at == 's') {
            mix(w, kiln_hash_text(va_arg(arguments, const char *)).low);
        } else if (*at == 'd' || *at == 'c') { /* NOLINT(bugprone-branch-clone): the types differ */
            mix(w, (uint64_t)va_arg(arguments, int));
        } else if (!strncmp(at, "lld", 3)) {
            mix(w, (uint64_t)va_arg(arguments, long long));
        } else if (*at != '%') { /* any other conversion makes it unlike every outline */
            mix(w, kiln_hash_unique().low);
            break;
        }
    }
    va_end(arguments);
}

void kiln_gpu_define(kiln_gpu_writer *w, const char *name, int64_t value) {
    KILN_GPU_EMIT(w, macros, "#define %s %lld\n", name, (long long)value);
}

void kiln_gpu_define_type(kiln_gpu_writer *w, const char *name, kiln_type type) {
    const char *type_name = kiln_gpu_type(w, type);
    KILN_GPU_EMIT(w, macros, "#define %s %s\n", name, type_name);
}

static void add_word(kiln_gpu_writer *w, const char *type, const char *name, const char *suffix, uint32_t bits) {
    kiln_gpu_builder *builder = &w->builder;
    if (!kiln_gpu_require(w, builder->word_count < (int)KILN_COUNT(builder->words))) return;
    builder->words[builder->word_count++] = bits;
    KILN_GPU_EMIT(w, fields, " %s %s%s;", type, name, suffix);
}

void kiln_gpu_int(kiln_gpu_writer *w, int64_t value, const char *name_format, ...) {
    char name[48] = "";
    if (w->arena) {
        va_list arguments;
        va_start(arguments, name_format);
        (void)vsnprintf(name, sizeof name, name_format, arguments);
        va_end(arguments);
    }
    kiln_gpu_require(w, value > INT32_MIN && value <= INT32_MAX);
    add_word(w, "i32", name, "", (uint32_t)value);
}

void kiln_gpu_stride(kiln_gpu_writer *w, int view, int axis, const char *axis_name) {
    const kiln_view *v = &w->views[view];
    kiln_gpu_int(w, v->shape[axis] > 1 ? v->stride[axis] : 0, "%s_%s", w->names[view], axis_name);
}

void kiln_gpu_number(kiln_gpu_writer *w, const char *name, kiln_type type, double real, int64_t integer) {
    const kiln_type compute = kiln_type_compute(type);
    const char *type_name = kiln_gpu_type(w, type);
    const union {
        float value;
        uint32_t bits;
    } single = {(float)real};
    uint64_t bits = compute == KILN_F32 ? single.bits : (uint64_t)integer;
    if (compute == KILN_F64) memcpy(&bits, &real, sizeof bits);

    if (kiln_type_size(compute) == 4) {
        add_word(w, type_name, name, "_value", (uint32_t)bits);
        KILN_GPU_EMIT(w, macros, "#define %s p.%s_value\n", name, name);
        return;
    }
    add_word(w, "u32", name, "_low", (uint32_t)bits);
    add_word(w, "u32", name, "_high", (uint32_t)(bits >> 32));
    KILN_GPU_EMIT(w, macros, "#define %s %s_from_words(U32X2(p.%s_low, p.%s_high))\n", name, type_name, name, name);
}

static void write_accessors(kiln_gpu_writer *w, const char *name, const char *load, const char *store) {
    KILN_GPU_EMIT(w, macros, "#define load_%s(i) LOAD_%s(%s_data, i)\n", name, load, name);
    if (store) KILN_GPU_EMIT(w, macros, "#define store_%s(i, value) STORE_%s(%s_data, i, value)\n", name, store, name);
}

/* How common.kernel keeps a type: the buffer's element, and the suffixes of its LOAD_ and STORE_ macros. */
typedef struct storage {
    const char *element, *load, *store;
} storage;

static storage find_storage(kiln_gpu_writer *w, kiln_gpu_array array, int width) {
    const kiln_type type = array.type;
    if (array.binding.texels) return (storage){"", array.halves ? "HALF_TEXEL" : "TEXEL"};
    if (array.halves) return (storage){"u32x2", "HALVES"};
    if (width == 8) return (storage){"Chunk", "AS_IS", "AS_IS"};
    if (width == 4)
        return type == KILN_F16 ? (storage){"u32x2", "F16X4", "F16X4"} : (storage){"f32x4", "AS_IS", "AS_IS"};
    switch (type) {
    case KILN_BOOL:
    case KILN_U8: return (storage){"ELEMENT_8", "U8", "8"};
    case KILN_I8: return (storage){"ELEMENT_8", "I8", "8"};
    case KILN_U16: return (storage){"ELEMENT_16", "U16", "16"};
    case KILN_I16: return (storage){"ELEMENT_16", "I16", "16"};
    case KILN_F16: return (storage){"ELEMENT_16", "F16", "F16"};
    case KILN_BF16: return (storage){"ELEMENT_16", "BF16", "BF16"};
    default: return (storage){kiln_gpu_type(w, type), "AS_IS", "AS_IS"};
    }
}

/* Kernels index with i32, and a binding has a limit. */
static bool can_reach(const kiln_gpu_writer *w, kiln_type type, int64_t end) {
    return end <= INT32_MAX && (uint64_t)end * kiln_type_size(type) <= w->device->info.max_tensor_bytes;
}

void kiln_gpu_bind_array(kiln_gpu_writer *w, const char *name, kiln_gpu_array array, int width, bool written) {
    kiln_gpu_builder *builder = &w->builder;
    if (!kiln_gpu_require(w, builder->binding_count < kiln_min(w->device->max_bindings, KILN_MAX_BINDINGS))) return;
    builder->bindings[builder->binding_count++] = array.binding;
    builder->bytes += (double)array.count * (double)kiln_type_size(array.type);

    const storage kept = find_storage(w, array, width);
    const char *access = written ? "WRITE" : array.binding.texels ? "IMAGE" : "READ";
    KILN_GPU_EMIT(w, buffers, " X(%d, %s, %s, %s_data)", builder->binding_count, access, kept.element, name);
    write_accessors(w, name, kept.load, written ? kept.store : NULL);
    kiln_gpu_int(w, array.offset, "%s_offset", name);
}

kiln_gpu_array kiln_gpu_view_array(kiln_gpu_writer *w, int view) {
    const kiln_view *original = kiln_step_view(w->step, view);
    const int64_t reach = kiln_step_reach(w->step, view);
    kiln_gpu_require(w, original->type != KILN_STRING && can_reach(w, original->type, reach));
    return (kiln_gpu_array){
        {KILN_BIND_VIEW, view}, w->views[view].type, w->views[view].offset, kiln_min(kiln_view_count(original), reach)};
}

void kiln_gpu_bind(kiln_gpu_writer *w, int view, int width) {
    kiln_gpu_bind_array(w, w->names[view], kiln_gpu_view_array(w, view), width, view == w->output);
}

void kiln_gpu_move_bits(kiln_gpu_writer *w) {
    static const kiln_type bits[] = {[1] = KILN_U8, [2] = KILN_U16, [4] = KILN_U32, [8] = KILN_U64};
    kiln_view *from = &w->views[0], *to = &w->views[w->output];
    if (from->type != to->type) return;
    from->type = to->type = bits[kiln_type_size(from->type)];
    w->features &= ~(uint32_t)KILN_FEATURE_I64;
}

kiln_gpu_array kiln_gpu_scratch(kiln_gpu_writer *w, kiln_type type, int64_t count) {
    const int64_t size = (int64_t)kiln_type_size(type), offset = (int64_t)w->recipe->scratch_bytes / size;
    if (kiln_gpu_require(w, can_reach(w, type, offset + count + 256)))
        w->recipe->scratch_bytes += (size_t)kiln_round_up(count * size, 256);
    return (kiln_gpu_array){{KILN_BIND_SCRATCH, 0}, type, offset, count};
}

kiln_gpu_array kiln_gpu_pack(kiln_gpu_writer *w, kiln_type type, int64_t count, kiln_pack pack) {
    const int index = w->recipe->pack_count;
    if (kiln_gpu_require(w, index < KILN_MAX_PACKS && can_reach(w, type, count))) {
        pack.bytes = (size_t)count * kiln_type_size(type);
        w->recipe->packs[w->recipe->pack_count++] = pack;
    }
    return (kiln_gpu_array){{KILN_BIND_PACK, index}, type, 0, count};
}

int kiln_gpu_group_size(const kiln_gpu_writer *w, int wanted) {
    while (wanted > 1 && (uint32_t)wanted > w->device->max_group_size) wanted /= 2;
    return wanted;
}

void kiln_gpu_include(kiln_gpu_writer *w, const char *source) { KILN_GPU_EMIT(w, body, "%s", source); }

static const char *text_of(const kiln_text *text) { return text->data ? text->data : ""; }

static void keep_launch(kiln_gpu_writer *w, kiln_recipe_launch *launch) {
    const kiln_gpu_builder *builder = &w->builder;
    mix(w, 2U * builder->uses_math + builder->uses_wide);
    launch->outline = builder->outline;
    launch->source =
        w->recipe->without_source
            ? ""
            : kiln_arena_format(w->arena, "%s\n%s#define BUFFERS(X)%s\nPARAMETERS(%s)\n%sDECLARE_BUFFERS\n%s%s%s%s",
                                w->device->prelude, text_of(&builder->macros), text_of(&builder->buffers),
                                text_of(&builder->fields), kiln_source_common,
                                builder->uses_math ? kiln_source_math : "", builder->uses_wide ? kiln_source_wide : "",
                                text_of(&builder->functions), text_of(&builder->body));
    launch->binding_count = builder->binding_count;
    memcpy(launch->bindings, builder->bindings, sizeof launch->bindings);
    launch->parameter_bytes = (size_t)builder->word_count * 4;
    launch->parameters = kiln_arena_copy(w->arena, builder->words, (size_t)builder->word_count, 4);
    w->out_of_memory |= !launch->source || !launch->parameters;
}

void kiln_gpu_require_shared(kiln_gpu_writer *w, int64_t bytes) {
    if (kiln_gpu_require(w, bytes <= w->device->max_shared_bytes)) w->builder.shared_bytes = (size_t)bytes;
}

void kiln_gpu_require_iterations(kiln_gpu_writer *w, double iterations) {
    if (w->device->info.software && w->device->language == KILN_LANGUAGE_GLSL)
        kiln_gpu_require(w, iterations <= LAVAPIPE_MAX_ITERATIONS);
}

void kiln_gpu_launch_groups(kiln_gpu_writer *w, const char *source, int64_t groups, int group_size,
                            kiln_gpu_work work) {
    const kiln_capabilities *device = w->device;
    const int64_t height = kiln_ceil_div(kiln_max(groups, 1), device->max_groups[0]);
    const int64_t width = kiln_ceil_div(groups, height);
    kiln_gpu_require(w, (uint32_t)group_size <= device->max_group_size && height <= device->max_groups[1] &&
                            width * height <= INT32_MAX / group_size);
    kiln_gpu_require_iterations(w, work.iterations);

    kiln_gpu_define(w, "GROUP_SIZE", group_size);
    kiln_gpu_define(w, "STORAGE_8", (w->features & KILN_FEATURE_STORAGE_8) != 0);
    kiln_gpu_define(w, "STORAGE_16", (w->features & KILN_FEATURE_STORAGE_16) != 0);
    kiln_gpu_define(w, "FOLDED_GRID", height > 1);
    kiln_gpu_int(w, width, "grid_width");
    kiln_gpu_int(w, groups, "group_count");
    while (!w->refused && w->builder.word_count % 4) kiln_gpu_int(w, 0, "padding%d", w->builder.word_count % 4);
    kiln_gpu_include(w, source);

    if (kiln_gpu_require(w, w->recipe->launch_count < KILN_MAX_LAUNCHES)) {
        kiln_recipe_launch *launch = &w->recipe->launches[w->recipe->launch_count++];
        *launch =
            (kiln_recipe_launch){.group_size = (uint32_t)group_size, .groups = {(uint32_t)width, (uint32_t)height, 1}};
        launch->workspace_bytes = w->builder.workspace_bytes;
        if (w->arena) keep_launch(w, launch);
        work.shared_bytes = (int)(w->builder.shared_bytes + w->builder.workspace_bytes);
        w->seconds += kiln_gpu_estimate(&w->hardware, groups, group_size, w->builder.bytes, work);
    }
    clear_builder(w);
}

void kiln_gpu_launch(kiln_gpu_writer *w, const char *source, int64_t threads, kiln_gpu_work work) {
    const int group_size = kiln_gpu_group_size(w, 128);
    kiln_gpu_int(w, threads, "thread_count");
    kiln_gpu_launch_groups(w, source, kiln_ceil_div(threads, group_size), group_size, work);
}
