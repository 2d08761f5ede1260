/* Matrix multiplication, attention and recurrences. */
#include "ir/builder_state.h"

enum { BATCH_AXES = 2, MAX_MATRICES = 5 };

static kiln_ints batch_shape(const kiln_view *x) { return (kiln_ints){x->rank - 2, x->shape}; }

/* `x` with its leading axes broadcast to `batch`, and its last two to `rows` and `columns`. */
static kiln_view as_matrices(kiln_builder *b, kiln_view x, kiln_ints batch, int64_t rows, int64_t columns) {
    int64_t shape[KILN_MAX_RANK];
    for (int i = 0; i < batch.count; i++) shape[i] = batch.at[i];
    shape[batch.count] = rows;
    shape[batch.count + 1] = columns;
    return kiln_broadcast(b, x, (kiln_ints){batch.count + 2, shape});
}

/* Brings views of one batch shape to exactly BATCH_AXES leading axes; false if their strides do not allow it. */
static bool join_batches(kiln_builder *b, kiln_view *views, int count) {
    kiln_view joined[MAX_MATRICES] = {0}, *pointers[MAX_MATRICES] = {0};
    for (int i = 0; i < count; i++) {
        joined[i] = views[i];
        pointers[i] = &joined[i];
    }
    if (kiln_views_join_axes(pointers, count, 0, views[0].rank - 2) > BATCH_AXES) return false;
    for (int i = 0; i < count; i++)
        for (views[i] = joined[i]; views[i].rank < BATCH_AXES + 2;) views[i] = kiln_unsqueeze(b, views[i], 0);
    return true;
}

/* Emits a step on its operands, which are in `views` with room for one more. The result is row-major, or laid out like
 * the first operand. */
static kiln_view emit_batched(kiln_builder *b, kiln_step step, kiln_view *views, int64_t columns, bool like_first,
                              const kiln_quantized_operands *int8) {
    const int count = step.operand_count;
    kiln_view sized = views[0];
    sized.shape[sized.rank - 1] = columns;
    sized.type = kiln_type_compute(sized.type);
    kiln_view result = like_first ? kiln_new_like(b, sized.type, KILN_SHAPE_OF(sized), views[0])
                                  : kiln_new(b, sized.type, KILN_SHAPE_OF(sized));
    views[count] = result;
    if (!join_batches(b, views, count + 1)) {
        for (int i = 0; i < count; i++) views[i] = kiln_dense(b, views[i]);
        views[count] = result = kiln_view_dense(result.block, result.type, result.rank, result.shape);
        join_batches(b, views, count + 1);
    }
    step.inputs = views;
    step.output = views[count];
    kiln_emit_gemm(b, step, int8);
    return result;
}

kiln_view kiln_matmul(kiln_builder *b, kiln_view x, kiln_view y) {
    kiln_require_one_type(b, x, y);
    kiln_require(b, x.rank && y.rank && x.shape[x.rank - 1] == y.shape[y.rank > 1 ? y.rank - 2 : 0],
                 "shapes %s and %s cannot be multiplied", kiln_shape_text(x.rank, x.shape).text,
                 kiln_shape_text(y.rank, y.shape).text);
    if (y.rank == 1) return kiln_pick(b, kiln_matmul(b, x, kiln_unsqueeze(b, y, 1)), -1, 0);
    if (x.rank == 1) return kiln_pick(b, kiln_matmul(b, kiln_unsqueeze(b, x, 0), y), -2, 0);

    const kiln_type type = x.type;
    kiln_quantized_operands int8;
    const bool quantized = kiln_find_quantized_operands(b, x, y, y.rank - 1, &int8);
    x = quantized ? int8.operands[0] : kiln_widen(b, x);
    y = quantized ? int8.operands[1] : kiln_widen(b, y);
    const int64_t rows = x.shape[x.rank - 2], k_size = x.shape[x.rank - 1], columns = y.shape[y.rank - 1];
    const kiln_ints batch = kiln_common_shape(b, batch_shape(&x), batch_shape(&y));
    kiln_view views[3] = {as_matrices(b, x, batch, rows, k_size), as_matrices(b, y, batch, k_size, columns)};
    kiln_view whole = views[0], stacked;
    whole.shape[whole.rank - 1] = columns;
    /* One right-hand matrix for the whole batch makes one tall GEMM. */
    if (kiln_extent(y, 0, y.rank - 2) == 1 &&
        kiln_view_reshape(x, KILN_INTS(kiln_extent(x, 0, x.rank - 1), k_size), &stacked)) {
        views[0] = stacked;
        views[1] = kiln_reshape(b, y, KILN_INTS(k_size, columns));
    }
    const kiln_view result =
        emit_batched(b, (kiln_step){KILN_MATMUL, 2}, views, columns, false, quantized ? &int8 : NULL);
    const kiln_view output = kiln_reshape(b, result, KILN_SHAPE_OF(whole));
    return quantized ? kiln_scale_accumulators(b, output, whole.rank - 1, &int8) : kiln_narrow(b, output, type);
}

void kiln_keep_exact(kiln_builder *b, kiln_view accumulators) {
    for (const kiln_writer *writer = kiln_block_of(b, accumulators)->writers; writer; writer = writer->earlier) {
        kiln_step *step = &b->program->steps.items[writer->step];
        if (step->primitive == KILN_MAP && step->input_count == 1)
            kiln_keep_exact(b, step->inputs[0]); /* the result was copied */
        else
            step->exact = true;
    }
}

kiln_view kiln_attention(kiln_builder *b, kiln_view q, kiln_view k, kiln_view v, kiln_view mask, double scale) {
    kiln_require_one_type(b, q, k);
    kiln_require(b,
                 kiln_type_is_float(q.type) && q.rank >= 2 && k.rank >= 2 && v.rank >= 2 &&
                     q.shape[q.rank - 1] == k.shape[k.rank - 1] && k.shape[k.rank - 2] == v.shape[v.rank - 2],
                 "queries %s, keys %s and values %s do not fit each other", kiln_shape_text(q.rank, q.shape).text,
                 kiln_shape_text(k.rank, k.shape).text, kiln_shape_text(v.rank, v.shape).text);
    const int64_t queries = q.shape[q.rank - 2], keys = k.shape[k.rank - 2];
    const int64_t k_size = q.shape[q.rank - 1], columns = v.shape[v.rank - 1];
    kiln_ints batch = kiln_common_shape(b, kiln_common_shape(b, batch_shape(&q), batch_shape(&k)), batch_shape(&v));
    if (mask.block && mask.rank > 2) batch = kiln_common_shape(b, batch, batch_shape(&mask));

    const kiln_type wide = kiln_type_compute(q.type);
    kiln_view views[MAX_MATRICES] = {as_matrices(b, kiln_widen(b, q), batch, queries, k_size),
                                     as_matrices(b, kiln_widen(b, k), batch, keys, k_size),
                                     as_matrices(b, kiln_cast(b, kiln_widen(b, v), wide), batch, keys, columns)};
    if (mask.block) views[3] = as_matrices(b, kiln_cast(b, mask, wide), batch, queries, keys);
    /* Heads are usually a transposed view; a result laid out like the queries is transposed back for free. */
    const kiln_step step = {KILN_ATTENTION, mask.block ? 4 : 3, .attention = {scale}};
    return kiln_narrow(b, emit_batched(b, step, views, columns, kiln_view_is_unit(&views[0], views[0].rank - 1), NULL),
                       q.type);
}

kiln_view kiln_recur(kiln_builder *b, kiln_cell cell, bool backward, kiln_view operands[5]) {
    const int64_t *state = operands[2].shape;
    if (!kiln_view_is_unit(&operands[0], 3)) operands[0] = kiln_dense(b, operands[0]);
    const kiln_view result = kiln_new(b, KILN_F32, KILN_INTS(operands[0].shape[0] + 2, state[0], state[1], state[2]));
    kiln_emit(b, (kiln_step){KILN_RECUR, operands[4].block ? 5 : 4, .inputs = operands, .output = result,
                             .recur = {cell, backward}});
    return result;
}
