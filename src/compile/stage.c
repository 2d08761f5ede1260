#include "compile/stage.h"

#include "compile/passes/fold.h"
#include "device/copy.h"
#include "ops/lowering.h"

#include <stdlib.h>
#include <string.h>

enum { LARGEST_KEY_BYTES = 4096 };

typedef struct tracer {
    kiln_lowering lowering; /* first, so that its hooks find the rest */
    const kiln_model *model;
    kiln_tensor *const *frame;
    kiln_loader *cpu_loader;
    kiln_stage *stage;
    bool may_evaluate;
    size_t node_first_step; /* where the steps of the main graph's current node begin */
    const kiln_symint **symbols;
    kiln_open_axis *sorted_axes; /* the stage's open axes, by value */
} tracer;

/* Abandons the current node, which is no failure: the stage ends before it. */
static _Noreturn void stop(tracer *t) {
    t->lowering.builder.status = KILN_OK;
    longjmp(t->lowering.builder.escape, 1);
}

static kiln_stage_io *append_io(kiln_builder *b, kiln_stage_ios *list, kiln_stage_io io) {
    kiln_builder_check(b, KILN_APPEND(*list, io) ? KILN_OK : kiln_out_of_memory(b->err));
    return &list->items[list->count - 1];
}

/* Makes an input's block a constant with the tensor's present contents. */
static void freeze(kiln_builder *b, kiln_block *block, kiln_tensor *tensor) {
    if (tensor->data)
        block->holder = kiln_tensor_retain(tensor);
    else
        kiln_builder_check(b, kiln_tensor_duplicate(tensor, &block->holder, b->err));
    block->role = KILN_BLOCK_CONSTANT;
    block->data = block->holder->data;
    block->identity = tensor->is_constant ? tensor->identity : kiln_hash_unique();
}

static bool has_graphs_to_nest(const kiln_node *node) { return !strcmp(node->op, "Loop") || !strcmp(node->op, "If"); }

static void begin_evaluating(tracer *t) {
    kiln_builder *b = &t->lowering.builder;
    kiln_stage *stage = t->stage;
    stage->evaluated = stage->program.is_evaluated = stage->for_cpu = b->for_cpu = true;
    t->lowering.preparations = stage->preparations;
    for (size_t i = 0; i < stage->inputs.count; i++) {
        const kiln_stage_io *io = &stage->inputs.items[i];
        if (io->view.block && !kiln_is_constant(b, io->view))
            freeze(b, kiln_block_of(b, io->view), kiln_stage_io_tensor(io, t->frame));
    }
}

/* A stage's first node that asks before it has done anything need not start again. */
static void require_host(kiln_lowering *lowering) {
    tracer *t = (tracer *)lowering;
    const kiln_node *node = t->stage->first_node;
    if (t->stage->evaluated) return;
    if (!t->may_evaluate || lowering->builder.node != node || t->stage->program.steps.count || has_graphs_to_nest(node))
        stop(t);
    begin_evaluating(t);
}

bool kiln_may_hold_sizes(const kiln_tensor *tensor) {
    enum { LONGEST = 16 };
    return tensor->kind == KILN_ARRAY && (tensor->type == KILN_I64 || tensor->type == KILN_I32) && tensor->rank <= 1 &&
           tensor->count <= LONGEST;
}

int64_t kiln_tensor_read_int(kiln_tensor *tensor, int index) {
    void *data = NULL;
    if (!kiln_may_hold_sizes(tensor) || (size_t)index >= tensor->count ||
        kiln_tensor_map(tensor, KILN_READ, &data, NULL))
        return -1;
    const int64_t number = kiln_load_int(data, tensor->type, index);
    return kiln_tensor_unmap(tensor, NULL) ? -1 : number;
}

int64_t kiln_open_axis_size(const kiln_open_axis *open, kiln_tensor *const *frame) {
    kiln_tensor *tensor = frame[open->value];
    if (tensor && open->is_element) return kiln_tensor_read_int(tensor, open->axis);
    return tensor && open->axis < tensor->rank ? tensor->shape[open->axis] : -1;
}

static const kiln_symint *open_size(tracer *t, const kiln_open_axis *open) {
    kiln_shape_env *env = &t->stage->symbolic.env;
    return kiln_symint_as_size(env, kiln_symint_affine(env, t->symbols[open->symbol], 1, open->addend));
}

static void keep_contents(kiln_builder *b, kiln_stage_io *io, kiln_block *block) {
    io->contents = memcpy(kiln_scratch(b, (int64_t)block->bytes, 1), block->data, block->bytes);
    kiln_block_forget(block); /* the caller may write to the tensor again */
    block->data = io->contents;
    block->identity = kiln_hash_bytes(block->data, block->bytes);
}

static int compare_values(const void *a, const void *b) {
    return ((const kiln_open_axis *)a)->value - ((const kiln_open_axis *)b)->value;
}

/* Notes which of an input's sizes are symbolic. A list that has some among its elements becomes a constant. */
static void open_input(tracer *t, kiln_stage_io *io, kiln_tensor *tensor) {
    kiln_builder *b = &t->lowering.builder;
    const size_t count = t->stage->open_axis_count;
    const kiln_open_axis key = {.value = io->value};
    const kiln_open_axis *open = count ? bsearch(&key, t->sorted_axes, count, sizeof key, compare_values) : NULL;
    if (!open) return;
    while (open > t->sorted_axes && open[-1].value == io->value) open--;
    for (; open < t->sorted_axes + count && open->value == io->value; open++) {
        io->open |= 1U << open->axis;
        io->is_constant = false;
        kiln_block *block = kiln_block_of(b, io->view);
        if (!open->is_element) continue;
        if (!block->elements) {
            if (block->role == KILN_BLOCK_INPUT) freeze(b, block, tensor);
            keep_contents(b, io, block);
            block->varies = true;
            block->element_type = tensor->type;
            block->elements = kiln_scratch(b, (int64_t)tensor->count, sizeof(kiln_symint *));
            for (int64_t i = 0; (size_t)i < tensor->count; i++)
                block->elements[i] =
                    kiln_symint_constant(&t->stage->symbolic.env, kiln_load_int(io->contents, tensor->type, i));
        }
        block->elements[open->axis] = open_size(t, open);
    }
}

static kiln_view import_tensor(tracer *t, int value, int item, kiln_tensor *tensor) {
    kiln_builder *b = &t->lowering.builder;
    kiln_stage_io io = {value, item, tensor->kind, tensor->count, {.type = tensor->type}};
    if (tensor->kind == KILN_ARRAY) {
        io.view = kiln_new(b, tensor->type, KILN_SHAPE_OF(*tensor));
        if (tensor->data || tensor->owner || tensor->base) b->program->given_bytes += (double)kiln_tensor_bytes(tensor);
        kiln_block_of(b, io.view)->input = t->stage->inputs.count;
        io.is_constant = tensor->is_constant;
        io.identity = tensor->identity;
        if (tensor->is_constant || t->stage->evaluated)
            freeze(b, kiln_block_of(b, io.view), tensor);
        else
            kiln_block_of(b, io.view)->role = KILN_BLOCK_INPUT;
        if (item < 0) open_input(t, &io, tensor);
        if (io.is_constant && kiln_may_hold_sizes(tensor)) keep_contents(b, &io, kiln_block_of(b, io.view));
        if (item < 0 && t->stage->overwritten_by) io.overwritten_by = t->stage->overwritten_by[value];
        kiln_block_of(b, io.view)->overwritten = io.overwritten_by > 0;
    }
    return append_io(b, &t->stage->inputs, io)->view;
}

static kiln_item import(kiln_lowering *lowering, int value) {
    tracer *t = (tracer *)lowering;
    kiln_tensor *tensor = t->frame[value];
    kiln_require(&lowering->builder, tensor, "\"%s\" has no source", kiln_port_of(t->model, value)->name);
    kiln_item item = {tensor->kind, import_tensor(t, value, -1, tensor)};
    if (tensor->kind != KILN_SEQUENCE) return item;
    if (tensor->count > INT32_MAX) kiln_unsupported(&lowering->builder, "a sequence has over 2^31 items");
    kiln_view *views = kiln_scratch(&lowering->builder, (int64_t)tensor->count, sizeof *views);
    for (; (size_t)item.count < tensor->count; item.count++)
        views[item.count] = import_tensor(t, value, item.count, tensor->items[item.count]);
    item.sequence = views;
    return item;
}

/* Adds to `keys` the block if it is an input. False if that is too large for a key. */
static bool add_key(const tracer *t, int index, int *keys, size_t *count) {
    const kiln_block *block = &t->stage->program.blocks.items[index];
    if (block->role != KILN_BLOCK_INPUT) return true;
    keys[(*count)++] = index;
    return block->bytes <= LARGEST_KEY_BYTES;
}

/* Lists the inputs' blocks that a block follows from, ending with 0. NULL unless they are small, and only steps of the
 * current node lie between. If earlier nodes have a part in it, their result is the better key: it changes less often
 * than what they read. */
static const int *find_keys(tracer *t, size_t block) {
    kiln_builder *b = &t->lowering.builder;
    kiln_indices steps = {0};
    kiln_status status = kiln_steps_behind(b->program, &block, 1, &steps, b->err);
    int *keys =
        status ? NULL : kiln_arena_allocate(&b->program->arena, steps.count * KILN_MAX_INPUTS + 2, sizeof *keys);
    size_t count = 0;
    bool possible = keys && add_key(t, (int)block, keys, &count);
    for (size_t i = 0; possible && i < steps.count; i++) {
        const kiln_step *step = &b->program->steps.items[steps.items[i]];
        possible = steps.items[i] >= t->node_first_step || kiln_is_constant(b, step->output);
        for (int input = 0; input < step->input_count; input++)
            possible &= add_key(t, step->inputs[input].block, keys, &count);
    }
    free(steps.items);
    kiln_builder_check(b, status || keys ? status : kiln_out_of_memory(b->err));
    return possible ? keys : NULL;
}

static void key_by(tracer *t, kiln_block *block) {
    kiln_builder *b = &t->lowering.builder;
    if (block->role != KILN_BLOCK_INPUT) return; /* it was listed twice */
    kiln_stage_io *io = &t->stage->inputs.items[block->input];
    freeze(b, block, kiln_stage_io_tensor(io, t->frame));
    keep_contents(b, io, block);
}

static void evaluate(kiln_builder *b, int index) {
    tracer *t = (tracer *)b;
    const size_t block = (size_t)index;
    if (b->program->blocks.items[block].role != KILN_BLOCK_CONSTANT) {
        const int *key = find_keys(t, block);
        if (!key) stop(t);
        for (; *key; key++) key_by(t, &b->program->blocks.items[*key]);
    }
    kiln_builder_check(b, kiln_fold(b->program, t->cpu_loader, &block, 1, true, b->err));
}

static void release_tensor(void *tensor) { kiln_tensor_release(tensor); }

/* A result that fills memory of its own need not be copied. Strings must have their text there too. */
static bool hand_over(kiln_builder *b, kiln_view dense, kiln_tensor **out) {
    if (!kiln_block_of(b, dense)->data) kiln_read(b, dense);
    kiln_tensor *holder = kiln_block_of(b, dense)->holder;
    if (!holder || dense.offset || atomic_load(&holder->references) > 1 ||
        (dense.type == KILN_STRING && holder->type != KILN_STRING) ||
        kiln_tensor_bytes(holder) != (size_t)kiln_view_count(&dense) * kiln_type_size(dense.type))
        return false;
    if (holder->type == dense.type && kiln_shape_equal(holder->rank, holder->shape, dense.rank, dense.shape))
        return (*out = kiln_tensor_retain(holder));
    kiln_builder_check(b, kiln_tensor_describe(dense.type, dense.rank, dense.shape, out, b->err));
    (*out)->data = holder->data;
    (*out)->owner = kiln_tensor_retain(holder);
    (*out)->release_owner = release_tensor;
    return true;
}

static bool depends_on_symbols(tracer *t, int value, kiln_view array) {
    return kiln_block_of(&t->lowering.builder, array)->varies || kiln_symbolic_find(&t->stage->symbolic, value);
}

static void export_array(tracer *t, int value, int item, kiln_view array) {
    kiln_builder *b = &t->lowering.builder;
    const kiln_view dense = kiln_view_dense(0, array.type, array.rank, array.shape);
    kiln_stage_io *io = append_io(b, &t->stage->outputs, (kiln_stage_io){value, item, KILN_ARRAY, .view = dense});
    if (!kiln_is_constant(b, array) || depends_on_symbols(t, value, array)) {
        io->view = kiln_new(b, array.type, KILN_SHAPE_OF(array));
        kiln_block_of(b, io->view)->role = KILN_BLOCK_OUTPUT;
        kiln_assign(b, io->view, array);
        return;
    }
    if (t->stage->evaluated && hand_over(b, array = kiln_dense(b, array), &io->tensor)) return;
    const double bytes = (double)kiln_view_count(&array) * (double)kiln_type_size(array.type);
    kiln_builder_check(b, kiln_program_spend(b->program, bytes, 0, b->err));
    kiln_builder_check(b, kiln_tensor_allocate(array.type, array.rank, array.shape, &io->tensor, b->err));
    kiln_convert(kiln_read(b, array), array.type, io->tensor->data, array.type, io->tensor->count);
    if (array.type == KILN_STRING) kiln_builder_check(b, kiln_tensor_own_strings(io->tensor, b->err));
    if (t->stage->evaluated) return;
    io->tensor->is_constant = true;
    io->tensor->identity = kiln_block_of(b, array)->identity;
    kiln_view_hash(&io->tensor->identity, &array);
}

static void export_value(tracer *t, int value) {
    const kiln_item item = kiln_lowering_item(&t->lowering, value);
    if (item.kind == KILN_ARRAY) {
        export_array(t, value, -1, item.array);
        return;
    }
    const size_t count = item.kind == KILN_SEQUENCE ? (size_t)item.count : 0;
    const kiln_type type = count ? item.sequence[0].type : item.array.type;
    append_io(&t->lowering.builder, &t->stage->outputs, (kiln_stage_io){value, -1, item.kind, count, {.type = type}});
    for (size_t i = 0; i < count; i++) export_array(t, value, (int)i, item.sequence[i]);
}

/* Makes outputs of the values that are still needed after the stage. */
static void export_values(tracer *t) {
    for (size_t i = t->stage->first; i < t->stage->end; i++) {
        const kiln_node *node = t->lowering.builder.node = &t->model->network.main.nodes.items[i];
        for (int o = 0; o < node->output_count; o++)
            if (node->outputs[o] != KILN_NO_VALUE && t->model->read_until[node->outputs[o]] > t->stage->end)
                export_value(t, node->outputs[o]);
    }
}

static void declare_symbols(tracer *t) {
    kiln_symbolic *symbolic = t->lowering.symbolic = &t->stage->symbolic;
    kiln_shape_env *env = &symbolic->env;
    const kiln_open_axis *first = t->stage->open_axes, *end = first + t->stage->open_axis_count;
    env->builder = &t->lowering.builder;
    t->symbols = kiln_scratch(env->builder, end - first, sizeof(kiln_symint *));
    t->sorted_axes = kiln_scratch(env->builder, end - first, sizeof *first);
    memcpy(t->sorted_axes, first, t->stage->open_axis_count * sizeof *first);
    qsort(t->sorted_axes, t->stage->open_axis_count, sizeof *first, compare_values);
    for (const kiln_open_axis *open = first; open < end; open++)
        if (open->symbol == env->atom_count)
            t->symbols[open->symbol] =
                kiln_symint_symbol(env, open->name, kiln_open_axis_size(open, t->frame) - open->addend);
    for (const kiln_open_axis *open = first; open < end; open++) {
        if (open->is_element) continue;
        const kiln_tensor *tensor = t->frame[open->value];
        const kiln_symbolic_shape *known = kiln_symbolic_find(symbolic, open->value);
        kiln_symbolic_shape shape = {.has_rank = true};
        for (int i = 0; i < tensor->rank; i++)
            shape.sizes[i] = known ? known->sizes[i] : kiln_symint_constant(env, tensor->shape[i]);
        shape.sizes[open->axis] = open_size(t, open);
        kiln_symbolic_set(symbolic, open->value, shape);
    }
}

static void lower_next_node(tracer *t) {
    t->node_first_step = t->stage->program.steps.count;
    kiln_lower_node(&t->lowering, &t->model->network.main.nodes.items[t->stage->end]);
}

/* False if the action left early; the builder's status then says whether it failed. */
static bool attempt(tracer *t, void (*action)(tracer *)) {
    t->lowering.builder.node = NULL;
    if (setjmp(t->lowering.builder.escape)) return false;
    action(t);
    return true;
}

static kiln_status lower(const kiln_model *model, kiln_tensor *const *frame, size_t limit, kiln_loader *cpu_loader,
                         bool may_evaluate, kiln_stage *stage, kiln_error *err) {
    const kiln_builder builder = {&stage->program, .err = err, .evaluate = evaluate, .for_cpu = stage->for_cpu};
    tracer t = {{builder, &model->network, {0}, import, require_host}, model, frame, cpu_loader, stage, may_evaluate};
    stage->program.given_bytes = (double)model->network.file_bytes;
    stage->read_until = model->read_until;
    stage->first_node = model->network.main.nodes.items + stage->first;
    if (stage->evaluated) begin_evaluating(&t);
    if (stage->open_axis_count && !attempt(&t, declare_symbols)) return t.lowering.builder.status;
    for (stage->end = stage->first; stage->end < (stage->evaluated ? stage->first + 1 : limit); stage->end++) {
        const size_t input_count = stage->inputs.count;
        if (attempt(&t, lower_next_node)) continue;
        stage->inputs.count = input_count; /* nothing needs the abandoned node's steps, so they are dropped later */
        break;
    }
    if (!t.lowering.builder.status) attempt(&t, export_values);
    kiln_table_free(&t.lowering.items);
    stage->may_nest &= !t.lowering.nesting_forbidden;
    for (size_t i = 0; i < stage->inputs.count; i++) {
        kiln_view *view = &stage->inputs.items[i].view;
        if (view->block && stage->program.blocks.items[view->block].role != KILN_BLOCK_INPUT) view->block = 0;
    }
    return t.lowering.builder.status;
}

kiln_status kiln_stage_lower(const kiln_model *model, kiln_tensor *const *frame, size_t first, size_t limit,
                             kiln_loader *cpu_loader, kiln_stage *stage, kiln_error *err) {
    stage->first = first;
    KILN_TRY(lower(model, frame, limit, cpu_loader, true, stage, err));
    if (stage->end > first || first == limit) return KILN_OK;
    /* The first node cannot be planned ahead. Unless it nests, its inputs become constants, and folding computes it. */
    const kiln_node *node = stage->first_node;
    const bool nested = stage->may_nest && has_graphs_to_nest(node);
    const kiln_stage alone = {first,
                              first + 1,
                              node,
                              .evaluated = !nested,
                              .for_cpu = true,
                              .preparations = stage->preparations,
                              .nested = nested,
                              .program.cancelled = stage->program.cancelled};
    kiln_stage_free(stage);
    *stage = alone;
    return nested ? KILN_OK : lower(model, frame, first + 1, cpu_loader, true, stage, err);
}

kiln_status kiln_stage_check_probes(double spent, kiln_error *err) {
    return spent < 2 ? KILN_OK
                     : kiln_fail(err, KILN_UNSUPPORTED, "trying it at several sizes passes the limits on planning");
}

kiln_status kiln_stage_probe(const kiln_model *model, kiln_tensor *const *inputs, double *spent, kiln_stage *stage,
                             kiln_error *err) {
    KILN_TRY(kiln_stage_check_probes(*spent, err));
    KILN_TRY(kiln_model_check_files(model, err));
    const kiln_graph *graph = &model->network.main;
    kiln_tensor **frame = calloc(model->network.values.count + 1, sizeof(kiln_tensor *));
    kiln_device *device = NULL;
    kiln_loader *cpu_loader = NULL;
    kiln_status status = frame ? kiln_device_open_cpu(1, &device, err) : kiln_out_of_memory(err);
    if (!status) status = kiln_loader_create(device, NULL, NULL, 1, &cpu_loader, err);
    for (size_t i = 0; !status && i < graph->inputs.count; i++) frame[graph->inputs.items[i]] = inputs[i];
    stage->for_cpu = true;
    if (!status) status = lower(model, frame, graph->nodes.count, cpu_loader, false, stage, err);
    *spent += kiln_program_spent(&stage->program);
    kiln_loader_destroy(cpu_loader);
    kiln_device_release(device);
    free(frame);
    return status;
}

void kiln_stage_free(kiln_stage *stage) {
    for (size_t i = 0; i < stage->inputs.count; i++) kiln_tensor_release(stage->inputs.items[i].tensor);
    for (size_t i = 0; i < stage->outputs.count; i++) kiln_tensor_release(stage->outputs.items[i].tensor);
    free(stage->inputs.items);
    free(stage->outputs.items);
    for (size_t i = 0; i < stage->parameters.count; i++) kiln_tensor_release(stage->parameters.items[i].tensor);
    free(stage->parameters.items);
    kiln_table_free(&stage->symbolic.shapes);
    kiln_program_free(&stage->program);
    *stage = (kiln_stage){0};
}

bool kiln_stage_output_views(const kiln_stage *stage, const kiln_model *model, kiln_view *views) {
    const kiln_view **of_value = calloc(model->network.values.count + 1, sizeof(kiln_view *));
    if (!of_value) return false;
    for (size_t i = 0; i < stage->outputs.count; i++) {
        const kiln_stage_io *io = &stage->outputs.items[i];
        if (io->item < 0 && io->kind == KILN_ARRAY) of_value[io->value] = &io->view;
    }
    for (size_t i = 0; i < kiln_model_output_count(model); i++) {
        const kiln_view *view = of_value[model->network.main.outputs.items[i]];
        if (view) views[i] = *view;
    }
    free(of_value);
    return true;
}

static bool has_form(const kiln_stage_io *io, const kiln_tensor *tensor) {
    if (tensor->kind != io->kind || tensor->type != io->view.type || tensor->rank != io->view.rank) return false;
    const uint32_t open_axes = io->contents ? 0 : io->open;
    for (int i = 0; i < tensor->rank; i++)
        if (tensor->shape[i] != io->view.shape[i] && !(open_axes >> i & 1)) return false;
    return (open_axes || tensor->count == io->item_count) &&
           (!io->is_constant || io->contents || kiln_hash_equal(tensor->identity, io->identity));
}

static bool has_contents(const kiln_stage_io *io, const kiln_tensor *tensor, const void *data) {
    if (!io->open) return !memcmp(data, io->contents, kiln_tensor_bytes(tensor));
    for (int64_t i = 0; (size_t)i < tensor->count; i++)
        if (!(io->open >> i & 1) &&
            kiln_load_int(data, tensor->type, i) != kiln_load_int(io->contents, tensor->type, i))
            return false;
    return true;
}

kiln_status kiln_stage_matches(const kiln_stage *stage, kiln_tensor *const *frame, const int *overwritten_by,
                               bool *matches, kiln_error *err) {
    *matches = true;
    for (size_t i = 0; i < stage->inputs.count && *matches; i++) {
        const kiln_stage_io *io = &stage->inputs.items[i];
        kiln_tensor *tensor = kiln_stage_io_tensor(io, frame);
        *matches = has_form(io, tensor) && (io->item >= 0 || io->overwritten_by == overwritten_by[io->value]);
        if (!*matches || !io->contents) continue;
        void *data = NULL;
        KILN_TRY(kiln_tensor_map(tensor, KILN_READ, &data, err));
        *matches = has_contents(io, tensor, data);
        KILN_TRY(kiln_tensor_unmap(tensor, err));
    }
    return KILN_OK;
}
