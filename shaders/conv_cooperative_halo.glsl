// A convolution of stride 1 (halo.kernel) on cooperative matrices. The tile is one matrix wide, and STEP is a matrix's K. Each
// subgroup has ROWS rows of pixels and all the columns. For each column of taps it loads its input rows once, and uses them
// for every tap in that column.
//
// Both operands are K-major in shared memory, so that a lane loads its part of a matrix 16 bytes at a time: the halo as
// [pixels][STEP], and the weights as [COLUMNS][taps][STEP]. Odd pitches keep a matrix's rows in different banks.
#define STEP_CHUNKS (STEP / 8)
#define X_PITCH (STEP_CHUNKS | 1)
#define WEIGHT_PITCH (TAPS * STEP_CHUNKS | 1)
#define WEIGHT_CHUNKS (TAPS * STEP_CHUNKS * COLUMNS)
#define INPUT_ROWS (ROWS + (TAPS_H - 1) * DILATION_H)
#define ACROSS (COLUMNS / MATRIX_N)
#define X_CHUNKS (HALO_PIXELS * STEP_CHUNKS)
#define X_LOADS ((X_CHUNKS + GROUP_SIZE - 1) / GROUP_SIZE)
#define WEIGHT_LOADS ((WEIGHT_CHUNKS + GROUP_SIZE - 1) / GROUP_SIZE)
// A thread's i-th chunk of `count`. Spare threads repeat the last one, which saves a branch.
#define LOADED(i, count) ((i + 1) * GROUP_SIZE <= count ? i * GROUP_SIZE + LOCAL_ID : min(i * GROUP_SIZE + LOCAL_ID, count - 1))

Chunk gather_chunk(int source, int channel) {
#if X_WIDTH == 8
    return gather(PASS, source, channel);
#else
    return make_chunk(gather(PASS, source, channel), gather(PASS, source, channel + 4));
#endif
}

KERNEL
shared uvec4 x_tile[HALO_PIXELS * X_PITCH];
shared uvec4 weight_tile[COLUMNS * WEIGHT_PITCH];
shared vec4 results[TILE_H / ROWS * MATRIX_VECTORS];
BEGIN
    LEAVE_SPARE_GROUP;
    const Tile tile = find_tile(PASS, GROUP_ID);
    const int subgroup = int(gl_SubgroupID), top = subgroup * ROWS;
    Accumulators acc[ROWS * ACROSS];
    UNROLL for (int i = 0; i < ROWS * ACROSS; i++) acc[i] = filled_with(0.0);
    int sources[X_LOADS];
    UNROLL for (int i = 0; i < X_LOADS; i++) {
        const int pixel = DIVIDE(LOADED(i, X_CHUNKS), STEP_CHUNKS);
        sources[i] = find_source(PASS, tile, DIVIDE(pixel, HALO_W), MODULO(pixel, HALO_W));
    }

    for (int step = 0; step < p.steps; step++) {
        const int weights = p.panels_offset / 8 + (tile.panel * p.steps + step) * WEIGHT_CHUNKS;
        Chunk next_x[X_LOADS], next_weights[WEIGHT_LOADS];
        UNROLL for (int i = 0; i < X_LOADS; i++)
            next_x[i] = gather_chunk(sources[i], step * STEP + MODULO(LOADED(i, X_CHUNKS), STEP_CHUNKS) * 8);
        UNROLL for (int i = 0; i < WEIGHT_LOADS; i++) next_weights[i] = load_panels(weights + LOADED(i, WEIGHT_CHUNKS));
        barrier();
        UNROLL for (int i = 0; i < X_LOADS; i++) {
            const int index = LOADED(i, X_CHUNKS);
            x_tile[DIVIDE(index, STEP_CHUNKS) * X_PITCH + MODULO(index, STEP_CHUNKS)] = next_x[i];
        }
        UNROLL for (int i = 0; i < WEIGHT_LOADS; i++) {
            const int index = LOADED(i, WEIGHT_CHUNKS);
            weight_tile[MODULO(index, COLUMNS) * WEIGHT_PITCH + DIVIDE(index, COLUMNS)] = next_weights[i];
        }
        barrier();

        TAP_LOOP for (int tap_w = 0; tap_w < TAPS_W; tap_w++) {
            Left pixels[INPUT_ROWS];
            UNROLL for (int r = 0; r < INPUT_ROWS; r++)
                LOAD_LEFT(pixels[r], x_tile, ((top + r) * HALO_W + tap_w * DILATION_W) * X_PITCH, X_PITCH);
            UNROLL for (int tap_h = 0; tap_h < TAPS_H; tap_h++)
                UNROLL for (int c = 0; c < ACROSS; c++) {
                    Right filters;
                    LOAD_RIGHT_COLUMNS(filters, weight_tile,
                                       c * MATRIX_N * WEIGHT_PITCH + (tap_h * TAPS_W + tap_w) * STEP_CHUNKS, WEIGHT_PITCH);
                    UNROLL for (int r = 0; r < ROWS; r++)
                        acc[r * ACROSS + c] = multiply_add(pixels[r + tap_h * DILATION_H], filters, acc[r * ACROSS + c]);
                }
        }
    }

    // Which thread holds which element is the driver's secret, so each matrix goes through shared memory.
    UNROLL for (int m = 0; m < ROWS * ACROSS; m++) {
        STORE_ACCUMULATORS(acc[m], results, subgroup * MATRIX_VECTORS, LINE_VECTORS);
        subgroupBarrier();
        for (int i = int(gl_SubgroupInvocationID); i < MATRIX_VECTORS; i += SUBGROUP_SIZE)
            store_result(PASS, tile, top + m / ACROSS, i / LINE_VECTORS, m % ACROSS * MATRIX_N + i % LINE_VECTORS * 4,
                         results[subgroup * MATRIX_VECTORS + i]);
        subgroupBarrier();
    }
END
