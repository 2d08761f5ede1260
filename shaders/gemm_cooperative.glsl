// A GEMM (gemm.kernel) on cooperative matrices, for matmuls and for convolutions of any kind. The group's subgroups form a
// grid of DOWN by ACROSS over its tile, and each accumulates BLOCK_ROWS by BLOCK_COLUMNS matrices. K advances STEP at a
// time through shared memory; each step's loads go to registers before the previous step's arithmetic. Both operands are
// K-major there, which is what lets AMD's and Intel's drivers load a matrix with wide instructions.
#define STEP_CHUNKS (STEP / 8)
#define COLUMNS (PANEL_VECTORS * 4)
// The spare chunk keeps neighbouring lines in different banks.
#define PITCH (STEP_CHUNKS + 1)
#define X_LOADS (TILE_ROWS * STEP_CHUNKS / GROUP_SIZE)
#define WEIGHT_LOADS (COLUMNS * STEP_CHUNKS / GROUP_SIZE)
#define LOADED(i) (i * GROUP_SIZE + LOCAL_ID)
#define LOADED_ROW(i) SHUFFLED_ROW(LOADED(i) / STEP_CHUNKS)
#if WIDTH == 8
#define GATHER8(origin, k) gather_vector(PASS, origin, k)
#else
#define GATHER8(origin, k) make_chunk(GATHER4(origin, k), GATHER4(origin, k + 4))
#endif

KERNEL
shared uvec4 x_tile[TILE_ROWS * PITCH];
shared uvec4 weight_tile[COLUMNS * PITCH];
shared vec4 results[DOWN * ACROSS * MATRIX_VECTORS];
BEGIN
    LEAVE_SPARE_GROUP;
    const Tile tile = find_tile(PASS, GROUP_ID);
    const int begin = tile.part * p.part_size, end = min(begin + p.part_size, p.padded_k);
    const int subgroup = int(gl_SubgroupID);
    const int top = subgroup / ACROSS * BLOCK_ROWS * MATRIX_M, left = subgroup % ACROSS * BLOCK_COLUMNS * MATRIX_N;

    Origin origins[X_LOADS];
    UNROLL for (int i = 0; i < X_LOADS; i++) origins[i] = find_origin(PASS, tile.batch, tile.row + LOADED_ROW(i));
    Accumulators acc[BLOCK_ROWS * BLOCK_COLUMNS];
    UNROLL for (int i = 0; i < BLOCK_ROWS * BLOCK_COLUMNS; i++) acc[i] = filled_with(0.0);

    for (int k = begin; k <= end; k += STEP) {
        const int next = min(k, end - STEP), own_k = next + LOCAL_ID % STEP_CHUNKS * 8;
        uvec4 next_x[X_LOADS], next_weights[WEIGHT_LOADS];
        UNROLL for (int i = 0; i < X_LOADS; i++) next_x[i] = GATHER8(origins[i], own_k);
        UNROLL for (int i = 0; i < WEIGHT_LOADS; i++)
            next_weights[i] = load_panels(tile.weights / 2 + next / 8 * COLUMNS + LOADED(i));

        if (k > begin) UNROLL for (int j = 0; j < STEP; j += MATRIX_K) {
            Left inputs[BLOCK_ROWS];
            UNROLL for (int r = 0; r < BLOCK_ROWS; r++)
                LOAD_LEFT(inputs[r], x_tile, (top + r * MATRIX_M) * PITCH + j / 8, PITCH);
            UNROLL for (int c = 0; c < BLOCK_COLUMNS; c++) {
                Right weights;
                LOAD_RIGHT_COLUMNS(weights, weight_tile, (left + c * MATRIX_N) * PITCH + j / 8, PITCH);
                UNROLL for (int r = 0; r < BLOCK_ROWS; r++)
                    acc[r * BLOCK_COLUMNS + c] = multiply_add(inputs[r], weights, acc[r * BLOCK_COLUMNS + c]);
            }
        }
        barrier();
        UNROLL for (int i = 0; i < X_LOADS; i++)
            x_tile[LOADED_ROW(i) * PITCH + LOADED(i) % STEP_CHUNKS] = next_x[i];
        UNROLL for (int i = 0; i < WEIGHT_LOADS; i++)
            weight_tile[LOADED(i) % COLUMNS * PITCH + LOADED(i) / COLUMNS] = next_weights[i];
        barrier();
    }

    // Which thread holds which element is the driver's secret, so each matrix goes through shared memory.
    UNROLL for (int m = 0; m < BLOCK_ROWS * BLOCK_COLUMNS; m++) {
        const int row = tile.row + top + m / BLOCK_COLUMNS * MATRIX_M;
        const int column = tile.column + left + m % BLOCK_COLUMNS * MATRIX_N;
        STORE_ACCUMULATORS(acc[m], results, subgroup * MATRIX_VECTORS, LINE_VECTORS);
        subgroupBarrier();
        for (int i = int(gl_SubgroupInvocationID); i < MATRIX_VECTORS; i += SUBGROUP_SIZE)
            store_result(PASS, tile.matrix, row + i / LINE_VECTORS, column + i % LINE_VECTORS * 4,
                    results[subgroup * MATRIX_VECTORS + i]);
        subgroupBarrier();
    }
END
