#include "compile/range.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    SHORTEST = 5,   /* below this, lowerings and passes make choices of their own */
    NOT_SHORT = 17, /* and below this, some do */
    MAX_DEGREE = 3,
    MAX_TERMS = 18,
    LONGEST_PARAMETER = 64,
};
#define ANYTHING_VARIES (1U << 31)

static const char NO_MEMORY[] = "memory ran out", DIFFERENT[] = "its steps differ from one length to another";

typedef KILN_ARRAY_OF(kiln_range_number) number_list;

typedef struct compilation {
    const kiln_range_request *request;
    kiln_stage *stage; /* at the lengths in hand */
    kiln_length_range *range;
    size_t step_count, block_count; /* before the passes */
    bool *varies;                   /* for each block: it is a constant, and depends on the lengths */
    kiln_block *lowered;            /* the blocks, before the passes */
    kiln_hash structure;
    number_list numbers;
    int64_t *samples; /* [numbers, terms] */
} compilation;

/* ---- The lengths to sample ---- */

static int64_t gcd(int64_t a, int64_t b) { return b ? gcd(b, a % b) : llabs(a); }

/* The length nearest to `wanted` that passes the guards while the others stay as they are. */
static int64_t farthest_guarded(const compilation *c, int index, int64_t wanted) {
    int64_t lengths[KILN_MAX_LENGTHS] = {0};
    for (int i = 0; i < c->range->count; i++) lengths[i] = c->range->lengths[i].now;
    int64_t good = lengths[index];
    for (lengths[index] = wanted; good != wanted; lengths[index] = wanted - (wanted - good) / 2) {
        if (kiln_guards_hold(c->stage->symbolic.env.guards, lengths))
            good = lengths[index];
        else
            wanted = lengths[index] + (wanted > good ? -1 : 1);
    }
    return good;
}

/* The highest power of a length in any tensor's size. Attention has a score for each query and key. */
static int find_degree(const kiln_stage *stage, int index) {
    int degree = 1;
    for (size_t i = 0; i < stage->symbolic.shapes.capacity; i++) {
        const kiln_symbolic_shape *shape = stage->symbolic.shapes.slots[i].value;
        int own = 0;
        for (int axis = 0; shape && axis < KILN_MAX_RANK; axis++) own += kiln_symint_degree(shape->sizes[axis], index);
        if (own > degree) degree = own;
    }
    for (const kiln_step *step = stage->program.steps.items;
         degree < 2 && step < stage->program.steps.items + stage->program.steps.count; step++)
        if (step->primitive == KILN_ATTENTION && step->inputs[0].shape[2] > 1) degree = 2;
    return degree;
}

/* The lengths in hand are the check, so they are no node. The samples' distances have no common factor, so that they
 * are not all multiples of something by chance. */
static bool choose_nodes(const compilation *c, int index) {
    kiln_length_range *range = c->range;
    struct kiln_length *length = &range->lengths[index];
    const int64_t now = length->now, far = range->count > 1 ? 512 : c->stage->for_cpu ? 8192 : 1024;
    const int64_t shortest[] = {SHORTEST, NOT_SHORT, now};
    length->low = farthest_guarded(c, index, kiln_min(now, shortest[c->request->narrowing]));
    length->high = farthest_guarded(c, index, c->request->narrowing == 2 ? 2 * now + 16 : kiln_max(far, 4 * now));
    length->degree = find_degree(c->stage, index);
    const int64_t first = length->low + (length->low == now);
    int64_t last = length->high - (length->high == now);
    for (bool coprime = false; !coprime && last > first; last -= !coprime) {
        coprime = last != now && gcd(last - first, now - first) == 1;
        for (int i = 0; i < index; i++)
            coprime &= gcd(last - first, range->lengths[i].nodes[1] - range->lengths[i].nodes[0]) == 1;
    }
    if (length->degree > MAX_DEGREE || last - first < 2 * length->degree + 1) return false;
    length->high = kiln_max(last, now);
    length->nodes[0] = first;
    length->nodes[1] = last;
    for (int i = 2; i <= length->degree; i++) {
        length->nodes[i] = first + (last - first) * (i - 1) / length->degree;
        length->nodes[i] += length->nodes[i] == now;
    }
    return true;
}

/* Terms and samples are both numbered as a grid, with the first length innermost. */
static int node_of(const kiln_length_range *range, size_t term, int index) {
    for (int i = 0; i < index; i++) term /= (size_t)range->lengths[i].degree + 1;
    return (int)(term % ((size_t)range->lengths[index].degree + 1));
}

/* ---- Lowering a sample ---- */

/* A tensor like the frame's, with other sizes or elements where those are open. */
static kiln_status stand_in(const kiln_stage *stage, kiln_tensor *like, int value, const int64_t *lengths,
                            kiln_tensor **out) {
    int64_t shape[KILN_MAX_RANK];
    memcpy(shape, like->shape, sizeof shape);
    for (const kiln_open_axis *open = stage->open_axes; open < stage->open_axes + stage->open_axis_count; open++) {
        if (open->value != value) continue;
        const int64_t size = lengths[open->symbol] + open->addend;
        if (!open->is_element) {
            shape[open->axis] = size;
            continue;
        }
        if (!*out) KILN_TRY(kiln_tensor_cast(like, like->type, out, NULL));
        kiln_store_int((*out)->data, like->type, open->axis, size);
    }
    return *out ? KILN_OK : kiln_tensor_describe(like->type, like->rank, shape, out, NULL);
}

static const char *lower_sample(const compilation *c, size_t term, kiln_stage *sample) {
    const kiln_range_request *request = c->request;
    const kiln_stage *stage = c->stage;
    int64_t lengths[KILN_MAX_LENGTHS];
    for (int i = 0; i < c->range->count; i++) lengths[i] = c->range->lengths[i].nodes[node_of(c->range, term, i)];
    if (!kiln_guards_hold(stage->symbolic.env.guards, lengths)) return DIFFERENT;
    const size_t values = request->model->network.values.count;
    kiln_tensor **frame = malloc(values * sizeof(kiln_tensor *));
    if (!frame) return NO_MEMORY;
    memcpy(frame, request->frame, values * sizeof(kiln_tensor *));
    kiln_status status = KILN_OK;
    for (size_t i = 0; i < stage->open_axis_count && !status; i++) {
        const int value = stage->open_axes[i].value;
        if (frame[value] != request->frame[value]) continue;
        frame[value] = NULL;
        status = stand_in(stage, request->frame[value], value, lengths, &frame[value]);
    }
    *sample = (kiln_stage){.for_cpu = stage->for_cpu,
                           .may_nest = stage->may_nest,
                           .open_axes = stage->open_axes,
                           .open_axis_count = stage->open_axis_count,
                           .overwritten_by = stage->overwritten_by,
                           .program.cancelled = stage->program.cancelled,
                           .symbolic.env.guarding = true};
    if (!status)
        status = kiln_stage_lower(request->model, frame, stage->first, request->model->network.main.nodes.count,
                                  request->cpu_loader, sample, NULL);
    for (size_t i = 0; i < values; i++)
        if (frame[i] != request->frame[i]) kiln_tensor_release(frame[i]);
    free(frame);
    const bool alike = !status && sample->end == stage->end && !sample->symbolic.incomplete &&
                       sample->program.steps.count == c->step_count && sample->program.blocks.count == c->block_count;
    return alike ? NULL : DIFFERENT;
}

/* ---- Constants that depend on the lengths ---- */

/* Finds them by comparison with the longest sample, and keeps the longer of each table of positions. */
static const char *find_varying_constants(compilation *c, const kiln_stage *longest) {
    kiln_program *program = &c->stage->program;
    for (size_t i = 1; i < c->block_count; i++) {
        kiln_block *block = &program->blocks.items[i];
        const kiln_block *other = &longest->program.blocks.items[i];
        if (block->role != other->role || block->counts != other->counts) return DIFFERENT;
        c->varies[i] = block->role == KILN_BLOCK_CONSTANT && !kiln_hash_equal(block->identity, other->identity);
        if (!c->varies[i] || !block->counts || other->bytes < block->bytes) continue;
        if (!(block->data = kiln_arena_copy(&program->arena, other->data, other->bytes, 1))) return NO_MEMORY;
        block->bytes = other->bytes;
        block->identity = other->identity;
    }
    memcpy(c->lowered, program->blocks.items, c->block_count * sizeof *c->lowered);
    return NULL;
}

static bool add_parameter(kiln_stage *stage, int index) {
    kiln_block *block = &stage->program.blocks.items[index];
    const kiln_type type = block->element_type;
    const int64_t count = type ? (int64_t)(block->bytes / kiln_type_size(type)) : 0;
    block->role = KILN_BLOCK_INPUT;
    const kiln_view view = kiln_view_dense(index, type, 1, &count);
    return KILN_APPEND(stage->parameters,
                       (kiln_stage_io){.value = KILN_NO_VALUE, .view = view, .contents = block->data});
}

/* The others are folded only once: a sample takes them from the stage itself. */
static const char *unfold_and_optimize(const compilation *c, kiln_stage *sample) {
    for (size_t i = 1; i < c->block_count; i++) {
        kiln_block *block = &sample->program.blocks.items[i];
        const kiln_block *lowered = &c->lowered[i], *own = &c->stage->program.blocks.items[i];
        if (!c->varies[i]) {
            if (!block->data && own->role == KILN_BLOCK_CONSTANT && kiln_hash_equal(block->identity, own->identity))
                block->data = own->data;
        } else if (block->counts) {
            *block =
                (kiln_block){KILN_BLOCK_CONSTANT, lowered->bytes, .data = lowered->data, .identity = lowered->identity};
        } else if (block->writers) {
            block->role = KILN_BLOCK_TEMPORARY;
        } else if (!add_parameter(sample, (int)i)) {
            return NO_MEMORY;
        }
    }
    return kiln_stage_optimize(sample, c->request->target, c->request->cpu_loader, NULL) ? DIFFERENT : NULL;
}

/* ---- A program's numbers, and all else in it ---- */

typedef struct reader {
    number_list numbers;
    kiln_hash structure;
    const char *failure;
} reader;

static void add_number(reader *r, void *address, kiln_type type, bool is_size) {
    if (!KILN_APPEND(r->numbers, (kiln_range_number){address, type, is_size})) r->failure = NO_MEMORY;
}

static void read_view(reader *r, kiln_view *view) {
    const int64_t facts[] = {view->block, view->type, view->rank};
    kiln_hash_add(&r->structure, facts, sizeof facts);
    add_number(r, &view->offset, KILN_I64, false);
    for (int axis = 0; axis < view->rank; axis++) {
        add_number(r, &view->shape[axis], KILN_I64, true);
        add_number(r, &view->stride[axis], KILN_I64, false);
    }
}

/* The primitive's own numbers that may vary. */
static int list_settings(kiln_step *step, int64_t **settings) {
    int count = 0;
    if (step->primitive == KILN_GATHER || step->primitive == KILN_SCATTER) {
        settings[count++] = &step->indexing.stride;
        settings[count++] = &step->indexing.limit;
    }
    for (int i = 0; step->primitive == KILN_WINDOW && i < 3; i++) settings[count++] = &step->window.count_end[i];
    if (step->primitive == KILN_CALL) settings[count++] = (int64_t *)&step->call.operations;
    return count;
}

static void read_step(reader *r, kiln_step *step) {
    int64_t *settings[3];
    for (int i = 0; i < step->input_count; i++) read_view(r, &step->inputs[i]);
    read_view(r, &step->output);
    for (int i = list_settings(step, settings); i--;) add_number(r, settings[i], KILN_I64, false);
    kiln_step rest = *step;
    rest.input_count = 0;
    rest.output = (kiln_view){0};
    for (int i = list_settings(&rest, settings); i--;) *settings[i] = 0;
    kiln_step_hash(&r->structure, &rest);
}

static void read_block(reader *r, kiln_block *block) {
    const int64_t facts[] = {block->role, block->mutated};
    kiln_hash_add(&r->structure, facts, sizeof facts);
    if (block->role == KILN_BLOCK_CONSTANT) kiln_hash_add(&r->structure, &block->identity, sizeof block->identity);
    if (block->whole) r->failure = DIFFERENT; /* a tensor is too large for one binding */
    add_number(r, &block->bytes, sizeof block->bytes == sizeof(uint64_t) ? KILN_U64 : KILN_U32, false);
}

static void read_parameter(reader *r, kiln_stage_io *io) {
    const kiln_type type = io->view.type;
    const int64_t count = io->view.shape[0];
    bool whole = type && type != KILN_STRING && count <= LONGEST_PARAMETER;
    for (int64_t i = 0; whole && i < count; i++) {
        const double real = kiln_load_double(io->contents, type, i);
        whole = real == floor(real) && (!kiln_type_is_float(type) || (kiln_type_size(type) > 2 && fabs(real) < 0x1p24));
        add_number(r, (char *)io->contents + (size_t)i * kiln_type_size(type), type, false);
    }
    if (!whole) r->failure = "an operator computes a table from a length";
}

static reader read_stage(kiln_stage *stage) {
    kiln_program *program = &stage->program;
    reader r = {0};
    const size_t mark = ++program->visits;
    for (kiln_step *step = program->steps.items; step < program->steps.items + program->steps.count; step++) {
        read_step(&r, step);
        for (int i = 0; i <= step->input_count; i++) {
            kiln_block *block = &program->blocks.items[kiln_step_view(step, i)->block];
            if (block->visit != mark) read_block(&r, block);
            block->visit = mark;
        }
    }
    for (size_t i = 0; i < stage->parameters.count; i++) read_parameter(&r, &stage->parameters.items[i]);
    for (size_t i = 0; i < stage->inputs.count; i++) read_view(&r, &stage->inputs.items[i].view);
    for (size_t i = 0; i < stage->outputs.count; i++) {
        kiln_stage_io *io = &stage->outputs.items[i];
        read_view(&r, &io->view);
        kiln_hash_add_int(&r.structure, io->in_place_of);
        add_number(&r, &io->growing_rows, KILN_I64, false);
        if (io->tensor) kiln_hash_add(&r.structure, &io->tensor->identity, sizeof(kiln_hash));
    }
    return r;
}

static int64_t load(const kiln_range_number *number) {
    return number->type == KILN_I64 ? *(int64_t *)number->address : kiln_load_int(number->address, number->type, 0);
}

static const char *record_sample(compilation *c, size_t term, kiln_stage *sample) {
    const char *failure = unfold_and_optimize(c, sample);
    if (failure) return failure;
    reader r = read_stage(sample);
    if (!r.failure && (r.numbers.count != c->numbers.count || !kiln_hash_equal(r.structure, c->structure)))
        r.failure = DIFFERENT;
    for (size_t i = 0; !r.failure && i < r.numbers.count; i++)
        c->samples[i * c->range->term_count + term] = load(&r.numbers.items[i]);
    free(r.numbers.items);
    return r.failure;
}

/* ---- Polynomials ---- */

/* Turns samples into Newton's divided differences, which are whole if the polynomial's coefficients are. */
static bool interpolate(const kiln_length_range *range, int64_t *values) {
    size_t stride = 1;
    for (int index = 0; index < range->count; index++) {
        const struct kiln_length *length = &range->lengths[index];
        for (int order = 1; order <= length->degree; order++) {
            for (size_t term = range->term_count; term--;) {
                const int node = node_of(range, term, index);
                if (node < order) continue;
                const int64_t rise = (int64_t)((uint64_t)values[term] - (uint64_t)values[term - stride]);
                const int64_t run = length->nodes[node] - length->nodes[node - order];
                if (rise == INT64_MIN || rise % run) return false;
                values[term] = rise / run;
            }
        }
        stride *= (size_t)length->degree + 1;
    }
    return true;
}

/* Sums wrap on the way, and are right at the end. */
static void evaluate(kiln_length_range *range) {
    uint64_t basis[MAX_TERMS];
    for (size_t term = 0; term < range->term_count; term++) {
        basis[term] = 1;
        for (int i = 0; i < range->count; i++)
            for (int node = node_of(range, term, i); node--;)
                basis[term] *= (uint64_t)(range->lengths[i].now - range->lengths[i].nodes[node]);
    }
    for (size_t p = 0; p < range->polynomial_count; p++) {
        uint64_t sum = 0;
        for (size_t term = 0; term < range->term_count; term++)
            sum += basis[term] * (uint64_t)range->coefficients[p * range->term_count + term];
        range->values[p] = (int64_t)sum;
    }
}

/* Keeps the numbers that vary, and one of each polynomial, at the front of their lists. */
static const char *find_polynomials(compilation *c) {
    kiln_length_range *range = c->range;
    const size_t terms = range->term_count, bytes = terms * sizeof *c->samples;
    kiln_table known = {0};
    const char *failure = NULL;
    for (size_t i = 0; i < c->numbers.count && !failure; i++) {
        kiln_range_number number = c->numbers.items[i];
        const int64_t *samples = &c->samples[i * terms];
        if (samples[0] == load(&number) && !memcmp(samples, samples + 1, bytes - sizeof *samples)) continue;
        const kiln_hash key = kiln_hash_bytes(samples, bytes);
        int64_t *polynomial = kiln_table_find(&known, key);
        if (!polynomial) {
            polynomial = memmove(&c->samples[range->polynomial_count++ * terms], samples, bytes);
            if (!kiln_table_put(&known, key, polynomial)) failure = NO_MEMORY;
            if (!interpolate(range, polynomial)) failure = DIFFERENT;
        }
        number.polynomial = (uint32_t)((size_t)(polynomial - c->samples) / terms);
        number.position = (uint32_t)i;
        c->numbers.items[range->number_count++] = number;
    }
    kiln_table_free(&known);
    if (failure) return failure;
    kiln_arena *arena = &c->stage->program.arena;
    range->coefficients = kiln_arena_copy(arena, c->samples, range->polynomial_count, bytes);
    range->values = kiln_arena_allocate(arena, range->polynomial_count, sizeof *range->values);
    range->numbers = kiln_arena_copy(arena, c->numbers.items, range->number_count, sizeof *range->numbers);
    if (!range->coefficients || !range->values || !range->numbers) return NO_MEMORY;
    evaluate(range);
    for (const kiln_range_number *number = range->numbers; number < range->numbers + range->number_count; number++)
        if (range->values[number->polynomial] != load(number)) return DIFFERENT;
    return NULL;
}

/* Whether the number varies. Its polynomial, or the lack of one, is added to `key`. */
static bool has_number(const kiln_table *addresses, const void *address, uint64_t *key) {
    const kiln_range_number *number = kiln_table_find(addresses, kiln_hash_number((uintptr_t)address));
    *key = kiln_hash_number(*key + (number ? number->polynomial + 2 : 1)).low;
    return number;
}

static bool view_varies(const kiln_table *addresses, const kiln_view *view, uint64_t *key) {
    bool varies = has_number(addresses, &view->offset, key);
    for (int i = 0; i < view->rank; i++) {
        varies |= has_number(addresses, &view->shape[i], key);
        varies |= has_number(addresses, &view->stride[i], key);
    }
    return varies;
}

static const char *mark_what_varies(compilation *c) {
    kiln_length_range *range = c->range;
    kiln_program *program = &c->stage->program;
    range->varying_views = kiln_arena_allocate(&program->arena, program->steps.count, sizeof *range->varying_views);
    range->varying_blocks = kiln_arena_allocate(&program->arena, program->blocks.count, sizeof(bool));
    kiln_table addresses = {0};
    range->step_keys = kiln_arena_allocate(&program->arena, program->steps.count, sizeof *range->step_keys);
    bool listed = range->step_keys && range->varying_views && range->varying_blocks;
    for (size_t i = 0; i < range->number_count && listed; i++)
        listed = kiln_table_put(&addresses, kiln_hash_number((uintptr_t)range->numbers[i].address), &range->numbers[i]);
    for (size_t i = 0; i < program->blocks.count && listed; i++)
        range->varying_blocks[i] = has_number(&addresses, &program->blocks.items[i].bytes, &(uint64_t){0});
    for (size_t i = 0; i < program->steps.count && listed; i++) {
        kiln_step *step = &program->steps.items[i];
        int64_t *settings[3];
        for (int s = list_settings(step, settings); s--;)
            if (has_number(&addresses, settings[s], &range->step_keys[i])) range->varying_views[i] = ANYTHING_VARIES;
        for (int v = 0; v <= step->input_count; v++) {
            const kiln_view *view = kiln_step_view(step, v);
            if (view_varies(&addresses, view, &range->step_keys[i]))
                range->varying_views[i] |= 1U << v | ANYTHING_VARIES;
            if (range->varying_blocks[view->block]) range->varying_views[i] |= ANYTHING_VARIES;
        }
    }
    kiln_table_free(&addresses);
    return listed ? NULL : NO_MEMORY;
}

/* ---- Compiling ---- */

static const char *sample_all(compilation *c) {
    kiln_length_range *range = c->range;
    size_t longest = 0;
    for (size_t i = 0, stride = 1; i < (size_t)range->count; stride *= (size_t)range->lengths[i++].degree + 1)
        longest += stride;
    kiln_stage sample = {0};
    const char *failure = lower_sample(c, longest, &sample);
    if (!failure) failure = find_varying_constants(c, &sample);
    if (!failure) failure = unfold_and_optimize(c, c->stage);
    if (!failure) {
        const reader r = read_stage(c->stage);
        c->numbers = r.numbers;
        c->structure = r.structure;
        c->samples = calloc(r.numbers.count + 1, range->term_count * sizeof *c->samples);
        failure = c->samples ? r.failure : NO_MEMORY;
    }
    if (!failure) failure = record_sample(c, longest, &sample);
    for (size_t term = 0; term < range->term_count && !failure; term++) {
        if (term == longest) continue;
        kiln_stage_free(&sample);
        failure = lower_sample(c, term, &sample);
        if (!failure) failure = record_sample(c, term, &sample);
    }
    kiln_stage_free(&sample);
    return failure;
}

/* Running a picture takes far longer than planning it, and gains from kernels and strips that are chosen for its size.
 */
static bool convolves_pictures(const kiln_program *program) {
    for (const kiln_step *step = program->steps.items; step < program->steps.items + program->steps.count; step++)
        if (step->primitive == KILN_CONV && step->conv.taps.size[1] > 1 && step->conv.taps.size[2] > 1) return true;
    return false;
}

const char *kiln_range_compile(const kiln_range_request *request, kiln_stage *stage, kiln_length_range *range,
                               bool *may_narrow) {
    *may_narrow = false;
    stage->symbolic.env.guarding = true;
    if (kiln_stage_lower(request->model, request->frame, stage->first, request->model->network.main.nodes.count,
                         request->cpu_loader, stage, NULL) ||
        stage->evaluated || stage->nested)
        return "it cannot be planned ahead";
    if (stage->symbolic.incomplete) return "some size is not a polynomial in the lengths, or has no rule";
    if (convolves_pictures(&stage->program)) return "it convolves pictures";
    compilation c = {request, stage, range, stage->program.steps.count, stage->program.blocks.count};
    *range = (kiln_length_range){.count = stage->symbolic.env.atom_count, .term_count = 1};
    for (const kiln_open_axis *open = stage->open_axes; open < stage->open_axes + stage->open_axis_count; open++)
        range->lengths[open->symbol].now = kiln_open_axis_size(open, request->frame) - open->addend;
    for (int i = 0; i < range->count; i++) {
        if (!choose_nodes(&c, i)) return "its guards leave too few lengths";
        range->term_count *= (size_t)range->lengths[i].degree + 1;
    }
    if (range->term_count > MAX_TERMS) return "too many lengths vary";
    c.varies = calloc(c.block_count + 1, sizeof *c.varies);
    c.lowered = calloc(c.block_count + 1, sizeof *c.lowered);
    const char *failure = c.varies && c.lowered ? sample_all(&c) : NO_MEMORY;
    if (!failure) failure = find_polynomials(&c);
    if (!failure) failure = mark_what_varies(&c);
    if (!failure && !kiln_stage_space_rows(stage)) failure = DIFFERENT;
    free(c.varies);
    free(c.lowered);
    free(c.numbers.items);
    free(c.samples);
    *may_narrow = failure == DIFFERENT && request->narrowing < 2;
    return failure;
}

/* ---- Other lengths ---- */

bool kiln_range_detach(kiln_length_range *range, kiln_stage *stage) {
    kiln_arena *arena = &stage->program.arena;
    range->values = kiln_arena_copy(arena, range->values, range->polynomial_count, sizeof *range->values);
    range->numbers = kiln_arena_copy(arena, range->numbers, range->number_count, sizeof *range->numbers);
    bool copied = range->values && range->numbers;
    for (size_t i = 0; i < stage->program.steps.count && copied; i++) {
        kiln_step *step = &stage->program.steps.items[i];
        if (range->varying_views[i])
            copied =
                (step->inputs = kiln_arena_copy(arena, step->inputs, (size_t)step->input_count, sizeof(kiln_view)));
    }
    for (size_t i = 0; i < stage->parameters.count && copied; i++) {
        kiln_stage_io *io = &stage->parameters.items[i];
        copied = (io->contents =
                      kiln_arena_copy(arena, io->contents, (size_t)io->view.shape[0], kiln_type_size(io->view.type)));
    }
    if (!copied) return false;
    const reader r = read_stage(stage);
    for (size_t i = 0; i < range->number_count && !r.failure; i++)
        /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): this stage has the numbers of the one it copies */
        range->numbers[i].address = r.numbers.items[range->numbers[i].position].address;
    free(r.numbers.items);
    return !r.failure;
}

bool kiln_range_find_lengths(const kiln_length_range *range, const kiln_stage *stage, kiln_tensor *const *frame,
                             int64_t *lengths) {
    int found = 0;
    for (const kiln_open_axis *open = stage->open_axes; open < stage->open_axes + stage->open_axis_count; open++) {
        const int64_t size = kiln_open_axis_size(open, frame), length = size - open->addend;
        const struct kiln_length *allowed = &range->lengths[open->symbol];
        if (open->symbol == found) lengths[found++] = length;
        if (size < 0 || length != lengths[open->symbol] || length < allowed->low || length > allowed->high)
            return false;
    }
    return kiln_guards_hold(stage->symbolic.env.guards, lengths);
}

static bool stays_in_blocks(const kiln_program *program, const kiln_step *step) {
    for (int i = 0; i <= step->input_count; i++) {
        const kiln_view *view = kiln_step_view(step, i);
        const size_t bytes = (size_t)kiln_step_reach(step, i) * kiln_type_size(view->type);
        if (bytes > program->blocks.items[view->block].bytes || (bytes && kiln_view_begin(view) < 0)) return false;
    }
    return true;
}

bool kiln_range_set_lengths(kiln_length_range *range, kiln_stage *stage, const int64_t *lengths) {
    for (int i = 0; i < range->count; i++) range->lengths[i].now = lengths[i];
    evaluate(range);
    for (const kiln_range_number *number = range->numbers; number < range->numbers + range->number_count; number++) {
        const int64_t value = range->values[number->polynomial];
        if (number->is_size && value < 1) return false;
        if (number->type == KILN_I64)
            *(int64_t *)number->address = value;
        else
            kiln_store_int(number->address, number->type, 0, value);
    }
    for (size_t i = 0; i < stage->program.steps.count; i++)
        if (range->varying_views[i] && !stays_in_blocks(&stage->program, &stage->program.steps.items[i])) return false;
    return kiln_stage_space_rows(stage);
}
