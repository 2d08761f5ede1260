// softmax(scale Q K^T + mask) V on cooperative matrices, by online softmax. Each subgroup has MATRIX_M queries, and the group
// takes the keys and values KEYS at a time. A matrix's layout in registers is the driver's secret, so the scores go through
// shared memory, where ROW_THREADS threads turn each query's into weights.
#extension GL_KHR_shader_subgroup_shuffle : require

#define ROWS (GROUP_SIZE / SUBGROUP_SIZE * MATRIX_M)
#define ROW_THREADS (SUBGROUP_SIZE / MATRIX_M)
#define OWN_VECTORS (KEYS / ROW_THREADS / 4)
#define HEAD_CHUNKS (HEAD_MATRICES * MATRIX_K / 8)
#define VALUE_CHUNKS (VALUE_MATRICES * MATRIX_N / 8)
// The spare element keeps neighbouring lines in different banks.
#define HEAD_PITCH (HEAD_CHUNKS + 1)
#define VALUE_PITCH (VALUE_CHUNKS + 1)
#define SCORE_PITCH (KEYS / 4 + 1)
#define WEIGHT_PITCH (KEYS / 8 + 1)
#define ACROSS_ROW_THREADS(combine, value) \
    UNROLL for (uint bit = 1u; bit < ROW_THREADS; bit *= 2u) value = combine(value, subgroupShuffleXor(value, bit))
#define SUM(a, b) (a + b)

// Fills `count` lines of a tile from a matrix of `height` by `width`, with zeros beyond it.
#if WIDTH == 4
#define FOUR(view, batch, row, column, width) (column < width ? view##_data[view##_at(batch, row, column) >> 2] : uvec2(0u))
#else // as with the heads of 10 or 30 in window attention
#define FOUR(view, batch, row, column, width) pack_four(LOAD_FOUR(view, batch, row, column, width))
uvec2 pack_four(vec4 four) { return pack_f16x4(four); }
#endif
#define FILL(tile, count, chunks, view, batch, first, height, width) \
    for (int i = LOCAL_ID; i < count * chunks; i += GROUP_SIZE) { \
        const int row = first + i / chunks, column = i % chunks * 8, row_width = row < height ? width : 0; \
        tile[i / chunks * (chunks + 1) + i % chunks] = \
            uvec4(FOUR(view, batch, row, column, row_width), FOUR(view, batch, row, column + 4, row_width)); \
    }

KERNEL
shared uvec4 key_tile[max(ROWS, KEYS) * HEAD_PITCH]; // the queries pass through it first
shared uvec4 value_tile[KEYS * VALUE_PITCH];
shared vec4 scores[ROWS * SCORE_PITCH];
shared uvec4 weights[ROWS * WEIGHT_PITCH];
shared vec4 exchange[ROWS * LINE_VECTORS];
BEGIN
    LEAVE_SPARE_GROUP;
    const int batch = DIVIDE(GROUP_ID, p.siterations), first_row = MODULO(GROUP_ID, p.siterations) * ROWS;
    const int top = int(gl_SubgroupID) * MATRIX_M;
    const int line = top + int(gl_SubgroupInvocationID) / ROW_THREADS, member = int(gl_SubgroupInvocationID) % ROW_THREADS;

    FILL(key_tile, ROWS, HEAD_CHUNKS, queries, batch, first_row, p.rows, p.head_size)
    barrier();
    Left queries[HEAD_MATRICES];
    UNROLL for (int k = 0; k < HEAD_MATRICES; k++)
        LOAD_LEFT(queries[k], key_tile, top * HEAD_PITCH + k * MATRIX_K / 8, HEAD_PITCH);
    Accumulators acc[VALUE_MATRICES];
    UNROLL for (int c = 0; c < VALUE_MATRICES; c++) acc[c] = filled_with(0.0);
    float largest = -F32_INFINITY, total = 0.0;

    for (int first_key = 0; first_key < p.key_count; first_key += KEYS) {
        barrier();
        FILL(key_tile, KEYS, HEAD_CHUNKS, keys, batch, first_key, p.key_count, p.head_size)
        FILL(value_tile, KEYS, VALUE_CHUNKS, values, batch, first_key, p.key_count, p.columns)
        barrier();

        for (int key = 0; key < KEYS; key += MATRIX_N) {
            Accumulators products = filled_with(0.0);
            UNROLL for (int k = 0; k < HEAD_MATRICES; k++) {
                Right keys;
                LOAD_RIGHT_COLUMNS(keys, key_tile, key * HEAD_PITCH + k * MATRIX_K / 8, HEAD_PITCH);
                products = multiply_add(queries[k], keys, products);
            }
            STORE_ACCUMULATORS(products, scores, top * SCORE_PITCH + key / 4, SCORE_PITCH);
        }
        subgroupBarrier();

        vec4 own[OWN_VECTORS];
        float peak = largest;
        UNROLL for (int v = 0; v < OWN_VECTORS; v++) {
            own[v] = scores[line * SCORE_PITCH + member * OWN_VECTORS + v];
            UNROLL for (int i = 0; i < 4; i++) {
                const int key = first_key + (member * OWN_VECTORS + v) * 4 + i;
                own[v][i] = find_score(PASS, batch, first_row + line, key, own[v][i]);
                peak = max(peak, own[v][i]);
            }
        }
        ACROSS_ROW_THREADS(max, peak);
        const float shift = peak == -F32_INFINITY ? 0.0 : peak, fade = exp(largest - shift);
        largest = peak;
        total *= fade;
        UNROLL for (int v = 0; v < OWN_VECTORS; v += 2) {
            const vec4 a = exp(own[v] - shift), b = exp(own[v + 1] - shift);
            total += dot(a + b, vec4(1.0));
            weights[line * WEIGHT_PITCH + (member * OWN_VECTORS + v) / 2] = make_chunk(a, b);
        }
        // Which thread holds which sum is the driver's secret, so the rows are scaled by a whole matrix.
        for (int v = member; v < LINE_VECTORS; v += ROW_THREADS) exchange[line * LINE_VECTORS + v] = vec4(fade);
        subgroupBarrier();

        Accumulators fades;
        LOAD_ACCUMULATORS(fades, exchange, top * LINE_VECTORS, LINE_VECTORS);
        UNROLL for (int c = 0; c < VALUE_MATRICES; c++) acc[c] = multiply_each(acc[c], fades);
        for (int key = 0; key < KEYS; key += MATRIX_K) {
            Left weight;
            LOAD_LEFT(weight, weights, top * WEIGHT_PITCH + key / 8, WEIGHT_PITCH);
            UNROLL for (int c = 0; c < VALUE_MATRICES; c++) {
                Right values;
                LOAD_RIGHT(values, value_tile, key * VALUE_PITCH + c * MATRIX_N / 8, VALUE_PITCH);
                acc[c] = multiply_add(weight, values, acc[c]);
            }
        }
    }

    ACROSS_ROW_THREADS(SUM, total);
    UNROLL for (int c = 0; c < VALUE_MATRICES; c++) {
        subgroupBarrier();
        STORE_ACCUMULATORS(acc[c], exchange, top * LINE_VECTORS, LINE_VECTORS);
        subgroupBarrier();
        for (int v = member; v < LINE_VECTORS; v += ROW_THREADS) {
            const int row = first_row + line, column = c * MATRIX_N + v * 4;
            const vec4 result = GIVES_ZEROS(total) ? ZERO4 : exchange[line * LINE_VECTORS + v] / total;
            store_four(PASS, batch, row, column, result);
        }
    }
END
