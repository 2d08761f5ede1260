/* Top-k and sort. Only the elements that beat the k-th best so far are kept, and now and then they are sorted. Where k
 * is small and there are many lines, each line takes a vector lane instead. */
#include "kernels/cpu/families.h"
#include "kernels/cpu/reduce/rows.h"

#include <math.h>
#include <string.h>

enum { FEW = 48, /* up to here, sorting is by insertion */ FIRST_BLOCK = 12, LONGEST_BLOCK = 512, GROUP = 8 };
enum { SIDE_BY_SIDE = 64, BAND = 64 }; /* lines in lanes, and how much of each is turned into columns at a time */

/* The keys' order as unsigned numbers is that of the elements, with NaN above all. */
typedef struct entry {
    uint64_t key;
    int64_t position;
} entry;

typedef struct sort_plan {
    const kiln_step *step;
    const kiln_isa *isa; /* NULL unless the lines take lanes */
    kiln_line_set lines;
    int64_t length, wanted, capacity;
    uint64_t sign, infinity, flip; /* the first is 0 for unsigned numbers, and the second for integers */
} sort_plan;

static inline __attribute__((always_inline)) uint64_t key_of(const sort_plan *p, const void *x, int64_t at, bool wide,
                                                             bool real) {
    const uint64_t bits = wide ? ((const uint64_t *)x)[at] : ((const uint32_t *)x)[at];
    if (!real) return bits ^ p->sign ^ p->flip;
    const uint64_t size = bits & ~p->sign, negative = -(bits >> (wide ? 63 : 31));
    return (p->sign + (size > p->infinity ? p->infinity + 1 : (size ^ negative) - negative)) ^ p->flip;
}

/* The inverse. */
static uint64_t bits_of(const sort_plan *p, uint64_t key) {
    if (!p->infinity) return key ^ p->flip ^ p->sign;
    const int64_t number = (int64_t)((key ^ p->flip) - p->sign);
    return number < 0 ? p->sign - number : (uint64_t)number;
}

/* The bits to invert in 32-bit keys or integers, so that signed order is the wanted one. */
static int32_t signed_flip(const sort_plan *p) { return (int32_t)(p->flip ^ (p->sign ? 0 : (uint32_t)INT32_MIN)); }

/* Defines a function that lists the positions of the elements whose keys may be below `bound`, and returns the list's
 * end. `TURN` is the operator that changes elements so that the first is the least. */
#define DEFINE_SCREEN(name, type, word, TURN)                                                                          \
    static entry *name(const sort_plan *p, kiln_grid x, kiln_span span, uint64_t bound, entry *next) {                 \
        typedef type number;                                                                                           \
        typedef number vector __attribute__((vector_size(16), aligned(sizeof(number)), may_alias));                    \
        typedef uint64_t halves __attribute__((vector_size(16)));                                                      \
        const number *numbers = x.data, turn = (number)(!p->infinity ? signed_flip(p) : p->flip ? -1 : 1);             \
        number limit;                                                                                                  \
        memcpy(&limit, &(word){(word)bits_of(p, bound)}, sizeof limit);                                                \
        limit = limit TURN turn;                                                                                       \
        for (int64_t first = span.first; first < span.end; first += GROUP) {                                           \
            const int64_t end = kiln_min(first + GROUP, span.end);                                                     \
            if (x.row_stride == 1 && end - first == GROUP) {                                                           \
                const vector *group = (const vector *)(numbers + first);                                               \
                halves later = ~(halves){0};                                                                           \
                _Pragma("GCC unroll 4") for (size_t i = 0; i < GROUP * sizeof(number) / sizeof(vector); i++) later &=  \
                    (halves)((group[i] TURN turn) >= limit);                                                           \
                if ((later[0] & later[1]) == UINT64_MAX) continue;                                                     \
            }                                                                                                          \
            _Pragma("GCC unroll 2") for (int64_t i = first; i < end; i++) {                                            \
                next->position = i;                                                                                    \
                next += !((numbers[i * x.row_stride] TURN turn) >= limit);                                             \
            }                                                                                                          \
        }                                                                                                              \
        return next;                                                                                                   \
    }

DEFINE_SCREEN(screen_f32, float, uint32_t, *)
DEFINE_SCREEN(screen_f64, double, uint64_t, *)
DEFINE_SCREEN(screen_i32, int32_t, uint32_t, ^)

/* Appends the elements of `span` that may come before an earlier one whose key is `bound`. */
static inline __attribute__((always_inline)) entry *collect_as(const sort_plan *p, kiln_grid x, kiln_span span,
                                                               uint64_t bound, entry *next, bool wide, bool real) {
    const sort_plan plan = *p;                    /* in registers */
    if (bound != UINT64_MAX && (real || !wide)) { /* most are turned away without a key */
        const entry *end = (!real ? screen_i32 : wide ? screen_f64 : screen_f32)(p, x, span, bound, next);
        for (const entry *listed = next; listed < end; listed++) {
            *next = (entry){key_of(&plan, x.data, listed->position * x.row_stride, wide, real), listed->position};
            next += next->key <= bound;
        }
        return next;
    }
    for (int64_t i = span.first; i < span.end; i++) {
        const uint64_t key = key_of(&plan, x.data, i * x.row_stride, wide, real);
        if (real || !wide || __builtin_expect(key <= bound, 0)) *next++ = (entry){key, i};
    }
    return next;
}

static entry *collect(const sort_plan *p, kiln_grid x, kiln_span span, uint64_t bound, entry *next) {
    if (p->lines.from_size == 8)
        return p->infinity ? collect_as(p, x, span, bound, next, true, true)
                           : collect_as(p, x, span, bound, next, true, false);
    return p->infinity ? collect_as(p, x, span, bound, next, false, true)
                       : collect_as(p, x, span, bound, next, false, false);
}

/* Merges entries [sorted, count) into the sorted ones before them, of which only the first `wanted` matter. */
static void insert(entry *list, int64_t sorted, int64_t count, int64_t wanted) {
    for (int64_t i = sorted; i < count; i++) {
        const entry next = list[i];
        int64_t at = kiln_min(i, wanted);
        for (; at && list[at - 1].key > next.key; at--) list[at] = list[at - 1];
        list[at] = next;
    }
}

/* Keys lie within it. `common` has the bits that all of them have, and `any` those that one has. */
typedef struct key_range {
    uint64_t low, high, common, any;
} key_range;

static key_range widened(key_range keys, const entry *first, const entry *end) {
    for (; first < end; first++)
        keys =
            (key_range){first->key < keys.low ? first->key : keys.low, first->key > keys.high ? first->key : keys.high,
                        keys.common & first->key, keys.any | first->key};
    return keys;
}

/* A stable sort, eight bits of the keys at a time, but for those at either end that tell none apart. */
static void radix_sort(entry *list, entry *spare, int64_t count, key_range keys) {
    entry *from = list, *to = spare;
    const uint64_t differing = keys.any ^ keys.common, width = keys.high - keys.low;
    for (int shift = differing ? __builtin_ctzll(differing) : 64; shift < 64 && width >> shift; shift += 8) {
        uint32_t starts[257] = {0};
        for (int64_t i = 0; i < count; i++) starts[((from[i].key - keys.low) >> shift & 255) + 1]++;
        for (uint32_t digit = 1, total = 0; digit < 256; digit++) starts[digit] = total += starts[digit];
        for (int64_t i = 0; i < count; i++) to[starts[(from[i].key - keys.low) >> shift & 255]++] = from[i];
        entry *const filled = to;
        to = from;
        from = filled;
    }
    if (from != list) memcpy(list, from, (size_t)count * sizeof *list);
}

/* Drops most of the entries that cannot be among the first `wanted`, by a histogram. Returns how many are left, and
 * narrows the range to hold little more than those. */
static int64_t prune(entry *list, int64_t count, int64_t wanted, key_range *keys) {
    const uint64_t low = keys->low;
    const int shift = 56 - __builtin_clzll((keys->high - low) | 255);
    uint32_t counts[256] = {0};
    for (int64_t i = 0; i < count; i++) counts[(list[i].key - low) >> shift]++;
    uint64_t bins = 0;
    for (int64_t covered = 0; covered < wanted;) covered += counts[bins++];
    const uint64_t width = (bins << shift) - 1;
    entry *kept = list;
    for (const entry *next = list; next < list + count; next++) {
        const bool stays = next->key - low <= width;
        *kept = *next;
        kept += stays;
    }
    if (width < keys->high - low) keys->high = low + width;
    return kept - list;
}

/* With no branch on the keys, which is quicker for the shortest lines. */
static void sort_by_counting(entry *list, entry *spare, int64_t count) {
    for (int64_t i = 0; i < count; i++) spare[i] = list[i];
    for (int64_t i = 0; i < count; i++) {
        int64_t rank = 0;
        for (int64_t j = 0; j < i; j++) rank += spare[j].key <= spare[i].key;
        for (int64_t j = i + 1; j < count; j++) rank += spare[j].key < spare[i].key;
        list[rank] = spare[i];
    }
}

/* Of the first `seen`, hardly more than this many are wanted, if the line's order is random. */
static int64_t likely_share(const sort_plan *p, int64_t seen) {
    const float expected = (float)p->wanted * (float)seen / (float)p->length;
    return seen == p->length ? p->wanted : kiln_min(p->wanted, (int64_t)(expected + 3 * sqrtf(expected)) + 24);
}

/* Leaves the best `wanted` at the head of `list`. Blocks grow as the bound tightens. If `hopeful`, the bound tightens
 * as it would for a random order, and the result is false where that left too few. */
static bool select_first(const sort_plan *p, kiln_grid x, entry *list, bool hopeful) {
    const int64_t wanted = p->wanted;
    uint64_t bound = UINT64_MAX;
    key_range keys = {UINT64_MAX, 0, UINT64_MAX, 0};
    int64_t count = 0;
    for (int64_t first = 0, end; first < p->length; first = end) {
        const int64_t before = count;
        end = kiln_min(first + kiln_clamp(first, FIRST_BLOCK, LONGEST_BLOCK), p->length);
        count = collect(p, x, (kiln_span){first, end}, bound, list + count) - list;
        if (p->length > 4 && p->length <= FIRST_BLOCK) {
            sort_by_counting(list, list + p->capacity, count);
        } else if (wanted <= FEW) {
            insert(list, before, count, wanted);
        } else {
            keys = widened(keys, list + before, list + count);
            const int64_t share = hopeful ? likely_share(p, end) : wanted;
            if (count < 2 * share && end < p->length) continue;
            if (count > share) {
                count = prune(list, count, share, &keys);
                bound = keys.high;
            }
            if (2 * count < 3 * wanted && end < p->length) continue;
            radix_sort(list, list + p->capacity, count, keys);
        }
        count = kiln_min(count, wanted);
        if (count == wanted) keys.high = bound = list[count - 1].key;
    }
    return count == wanted;
}

static void select_side_by_side(const sort_plan *p, kiln_line_chunk chunk, int32_t *workspace) {
    int32_t *rows = workspace + p->wanted * SIDE_BY_SIDE, *band = rows + p->wanted * SIDE_BY_SIDE;
    kiln_top_k top_k = {p->infinity != 0, signed_flip(p), p->wanted, 0, SIDE_BY_SIDE, workspace, rows};
    const kiln_grid columns = kiln_grid_rows(band, SIDE_BY_SIDE), ranks = kiln_grid_rows(rows, SIDE_BY_SIDE);
    for (kiln_grid from = chunk.from; top_k.seen < p->length;) {
        const int64_t count = kiln_min(p->length - top_k.seen, BAND);
        from.data = (int32_t *)chunk.from.data + top_k.seen * from.row_stride;
        p->isa->move(&columns, &from, count, chunk.width, sizeof *band);
        p->isa->rank_rows(band, SIDE_BY_SIDE, count, chunk.width, &top_k);
    }
    p->isa->move(&chunk.to, &ranks, p->wanted, chunk.width, sizeof *rows);
}

static void run_sort(const kiln_cpu_arguments *call, size_t task) {
    const sort_plan *p = call->parameters;
    const int last = p->step->output.rank - 1;
    const int64_t in_stride = p->step->inputs[0].stride[last], out_stride = p->step->output.stride[last];
    entry *list = call->workspace;
    const kiln_span chunks = kiln_partition_span(p->lines.split, task);
    for (int64_t index = chunks.first; index < chunks.end; index++) {
        kiln_line_chunk chunk = kiln_line_set_chunk(&p->lines, index, call->buffers[0], call->buffers[1]);
        chunk.from.row_stride = in_stride;
        chunk.to.row_stride = out_stride;
        if (p->isa) select_side_by_side(p, chunk, call->workspace);
        for (int64_t c = 0; !p->isa && c < chunk.width; c++) {
            char *line = (char *)chunk.from.data + c * chunk.from.column_stride * p->lines.from_size;
            for (bool hopeful = true; !select_first(p, (kiln_grid){line, in_stride}, list, hopeful);) hopeful = false;
            int32_t *out = (int32_t *)chunk.to.data + c * chunk.to.column_stride;
            for (int64_t i = 0; i < p->wanted; i++) out[i * out_stride] = (int32_t)list[i].position;
        }
    }
}

/* Compares estimates of the nanoseconds for one line. Taken alone, a line's time goes into the elements that enter its
 * top-k. */
static bool suits_lanes(const sort_plan *p, int64_t lanes) {
    if (p->lines.from_size != 4 || p->wanted > FEW) return false;
    const double length = (double)p->length, wanted = (double)p->wanted;
    const int64_t lines = kiln_min(p->lines.width, p->lines.from.shape[p->lines.from.rank - 1]);
    const bool contiguous = p->step->inputs[0].stride[p->step->output.rank - 1] == 1;
    const double side_by_side = length * (0.15 + (1 + 0.6 * wanted) / (double)kiln_min(lanes, lines));
    return side_by_side < length * (contiguous ? 0.15 : 0.6) + 10 * wanted * (1 + log(length / wanted));
}

static kiln_status prepare_sort(const kiln_candidate *candidate, const kiln_step *step, const kiln_capabilities *device,
                                kiln_arena *arena, kiln_recipe *recipe, kiln_error *err) {
    (void)candidate;
    const kiln_view *x = &step->inputs[0];
    const int last = x->rank - 1;
    sort_plan p = {step, NULL, kiln_line_set_of(x, &step->output, last), x->shape[last], step->output.shape[last]};
    p.capacity = kiln_min(p.length, 2 * p.wanted + LONGEST_BLOCK);
    p.sign = (uint64_t)kiln_type_is_signed(x->type) << (kiln_type_bits(x->type) - 1);
    p.infinity = x->type == KILN_F32 ? 0x7F800000 : x->type == KILN_F64 ? (uint64_t)0x7FF << 52 : 0;
    p.flip = step->sort.descending ? UINT64_MAX : 0;
    kiln_line_set_divide(&p.lines, SIDE_BY_SIDE, kiln_plain_seconds(step), device);
    if (suits_lanes(&p, kiln_isa_of(device)->lanes)) p.isa = kiln_isa_of(device);
    const size_t workspace =
        p.isa ? (size_t)(2 * p.wanted + BAND) * SIDE_BY_SIDE * sizeof(int32_t) : 2 * (size_t)p.capacity * sizeof(entry);
    return kiln_add_launch(step, run_sort, p.lines.split.tasks, &p, sizeof p, workspace, arena, recipe, err);
}

const kiln_family kiln_cpu_sort = {"sort_plain", KILN_SORT, .plain = true, .propose = kiln_propose_plain,
                                   .prepare = prepare_sort};
