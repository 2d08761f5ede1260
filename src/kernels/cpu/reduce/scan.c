/* Cumulative sums and products: a row at a time where the lines lie side by side, and else along each line. */
#include "kernels/cpu/families.h"
#include "kernels/cpu/reduce/rows.h"

#include <string.h>

enum { MIN_ACROSS = 4, CHUNK = 1024 };

/* `rows` steps along `width` lines. A grid's columns are the lines. */
typedef void scan_function(const kiln_grid *to, const kiln_grid *from, int64_t rows, int64_t width);

#define DEFINE_SCAN(name, element, total_type, start, combine)                                                         \
    static void name(const kiln_grid *to, const kiln_grid *from, int64_t rows, int64_t width) {                        \
        const kiln_grid x = *from, y = *to;                                                                            \
        for (int64_t c = 0; c < width; c++) {                                                                          \
            total_type total = start;                                                                                  \
            for (int64_t r = 0; r < rows; r++) {                                                                       \
                total combine((const element *)x.data)[r * x.row_stride + c * x.column_stride];                        \
                ((element *)y.data)[r * y.row_stride + c * y.column_stride] = (element)total;                          \
            }                                                                                                          \
        }                                                                                                              \
    }
DEFINE_SCAN(sum_f32, float, double, 0, +=)
DEFINE_SCAN(sum_f64, double, double, 0, +=)
DEFINE_SCAN(sum_32, uint32_t, uint32_t, 0, +=)
DEFINE_SCAN(sum_64, uint64_t, uint64_t, 0, +=)
DEFINE_SCAN(cumprod_f32, float, double, 1, *=)
DEFINE_SCAN(cumprod_f64, double, double, 1, *=)
DEFINE_SCAN(cumprod_32, uint32_t, uint32_t, 1, *=)
DEFINE_SCAN(cumprod_64, uint64_t, uint64_t, 1, *=)

typedef struct scan_plan {
    const kiln_step *step;
    const kiln_isa *isa;
    kiln_line_set lines;
    scan_function *along; /* NULL to go across */
    kiln_loop *combine;
} scan_plan;

static void scan_across(const scan_plan *p, kiln_grid to, kiln_grid from, int64_t rows, int64_t width) {
    if (p->step->output.type == KILN_F32 && p->step->reduction == KILN_SUM) {
        p->isa->scan_rows(from.data, from.row_stride, rows, width, to.data, to.row_stride);
        return;
    }
    const int64_t size = (int64_t)kiln_type_size(p->step->output.type);
    memcpy(to.data, from.data, (size_t)(width * size));
    for (int64_t r = 1; r < rows; r++) {
        char *out = (char *)to.data + r * to.row_stride * size;
        const char *in = (const char *)from.data + r * from.row_stride * size;
        p->combine(out, out - to.row_stride * size, in, in, width);
    }
}

static void run_scan(const kiln_cpu_arguments *call, size_t task) {
    const scan_plan *p = call->parameters;
    const kiln_view *x = &p->step->inputs[0], *y = &p->step->output;
    const int last = x->rank - 1;
    const kiln_span chunks = kiln_partition_span(p->lines.split, task);
    for (int64_t i = chunks.first; i < chunks.end; i++) {
        kiln_line_chunk chunk = kiln_line_set_chunk(&p->lines, i, call->buffers[0], call->buffers[1]);
        chunk.from.row_stride = x->stride[last];
        chunk.to.row_stride = y->stride[last];
        if (p->along)
            p->along(&chunk.to, &chunk.from, x->shape[last], chunk.width);
        else
            scan_across(p, chunk.to, chunk.from, x->shape[last], chunk.width);
    }
}

static kiln_status prepare_scan(const kiln_candidate *candidate, const kiln_step *step, const kiln_capabilities *device,
                                kiln_arena *arena, kiln_recipe *recipe, kiln_error *err) {
    (void)candidate;
    static scan_function *const functions[2][2][2] = {{{sum_32, sum_64}, {sum_f32, sum_f64}},
                                                      {{cumprod_32, cumprod_64}, {cumprod_f32, cumprod_f64}}};
    const kiln_type type = step->output.type;
    scan_plan p = {step, kiln_isa_of(device), kiln_line_set_of(&step->inputs[0], &step->output, step->output.rank - 1)};
    const int last = p.lines.from.rank - 1;
    p.combine = p.isa->find_loop(kiln_reduction_op(step->reduction), type);
    if (p.lines.from.stride[last] != 1 || p.lines.to.stride[last] != 1 || p.lines.to.shape[last] < MIN_ACROSS)
        p.along = functions[step->reduction == KILN_PRODUCT][kiln_type_is_float(type)][kiln_type_size(type) == 8];
    kiln_line_set_divide(&p.lines, CHUNK, kiln_plain_seconds(step) / (p.along ? 4 : 16), device);
    return kiln_add_launch(step, run_scan, p.lines.split.tasks, &p, sizeof p, 0, arena, recipe, err);
}

const kiln_family kiln_cpu_scan = {"scan_plain", KILN_SCAN, .plain = true, .propose = kiln_propose_plain,
                                   .prepare = prepare_scan};
