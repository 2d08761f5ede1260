#include "kernels/cpu/reduce/rows.h"

kiln_line_set kiln_line_set_of(const kiln_view *from, const kiln_view *to, int rank) {
    kiln_line_set lines = {*from, *to, (int64_t)kiln_type_size(from->type), (int64_t)kiln_type_size(to->type)};
    lines.from.rank = lines.to.rank = rank;
    kiln_simplify_views((kiln_view *[]){&lines.from, &lines.to}, 2);
    return lines;
}

void kiln_line_set_divide(kiln_line_set *lines, int64_t widest, double seconds, const kiln_capabilities *device) {
    const int last = lines->from.rank - 1;
    const int64_t length = lines->from.shape[last], outer = kiln_view_count(&lines->from) / length;
    const int64_t threads = kiln_min(kiln_partition_items(INT32_MAX, seconds, device).tasks, device->compute_units);
    const int64_t parts = kiln_round_up(kiln_ceil_div(length, widest), kiln_ceil_div(kiln_max(threads, 1), outer));
    const int64_t share = kiln_ceil_div(length, parts);
    lines->width = kiln_min(lines->from.stride[last] == 1 ? kiln_round_up(share, KILN_MAX_LANES) : share, widest);
    lines->chunks = kiln_ceil_div(length, lines->width);
    lines->split = kiln_partition_items(outer * lines->chunks, seconds, device);
}

static kiln_grid grid_at(const kiln_view *view, void *block, int64_t size, int64_t outer, int64_t first) {
    const int last = view->rank - 1;
    const int64_t offset = view->offset + kiln_axes_offset(view, 0, last, outer) + first * view->stride[last];
    return (kiln_grid){.data = (char *)block + offset * size, .column_stride = view->stride[last]};
}

kiln_line_chunk kiln_line_set_chunk(const kiln_line_set *lines, int64_t index, void *from_block, void *to_block) {
    const int64_t outer = lines->chunks > 1 ? index / lines->chunks : index;
    const int64_t first = (index - outer * lines->chunks) * lines->width;
    return (kiln_line_chunk){grid_at(&lines->from, from_block, lines->from_size, outer, first),
                             grid_at(&lines->to, to_block, lines->to_size, outer, first),
                             kiln_min(lines->width, lines->from.shape[lines->from.rank - 1] - first)};
}
