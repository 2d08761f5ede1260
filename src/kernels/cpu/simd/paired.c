/* The microkernels of paired_isa.h. They need 32 registers, and loads that broadcast. */
#include "kernels/cpu/paired_isa.h"
#include "kernels/cpu/simd/epilogue.h"
#include "kernels/cpu/simd/prefetch.h"
#include "kernels/cpu/simd/totals.h"

#include <math.h>

#ifdef __AVX512F__
enum { ROW = KILN_PAIRED_ROW_FLOATS, ROW_SCALE = KILN_PAIRED_MAX_DEPTH, ROW_CORRECTION, ROW_FAINT };
enum { WIDTH = KILN_PAIRED_TILE_WIDTH, VECTORS = WIDTH / LANES, MOST_ROWS = 8 };
enum { AHEAD_ROWS = 8 };
#define FAINT 0x1p-7F        /* a scaled row with no result this large has lost too many bits */
#define SMALL_WEIGHT 0x1p-6F /* of its column's root mean square */
#define MOST_SMALL 0.125F    /* the share of such weights from which a slice is sparse */

/* Powers of two that bring sums of squares to between 1 and 4; 0 where squares may have overflowed or underflowed. */
INLINE vec find_gains(vec energies) {
    const __mmask16 usable = _mm512_cmp_ps_mask(energies, vec_splat(1e-30F), _CMP_GT_OQ) &
                             _mm512_cmp_ps_mask(energies, vec_splat(1e30F), _CMP_LT_OQ);
    return _mm512_maskz_scalef_ps(usable, vec_splat(1), 0.5F - 0.5F * _mm512_getexp_ps(energies));
}

/* A slice that must not be paired has NaN for its first correction. */
static void scale_slice(float *slice, int64_t depth, int64_t width) {
    float *rows = slice + KILN_PAIRED_HEAD_ROWS * width;
    const int64_t third = depth / 3;
    vec_mask small = {0}, extreme = {0};
    for (int64_t c = 0; c < width; c += LANES) {
        vec energies = {0}, corrections = {0};
        vec_mask bits = {0};
        for (int64_t k = 0; k < depth; k++) {
            const vec x = vec_load(rows + k * width + c);
            energies += x * x;
            bits |= (vec_mask)x;
        }
        const vec found = find_gains(energies), gains = vec_select(found == 0, vec_splat(1), found);
        const vec least = energies * (SMALL_WEIGHT * SMALL_WEIGHT / (float)depth);
        const vec_mask zeros = (bits & INT32_MAX) == 0;
        extreme |= (found == 0) & ~zeros;
        for (int64_t k = 0; k < depth; k++) {
            const vec x = vec_load(rows + k * width + c);
            small -= x * x < least;
            vec_store(rows + k * width + c, x * gains);
        }
        for (int64_t k = third; k < 2 * third; k++)
            corrections -= vec_load(rows + k * width + c) * vec_load(rows + (k + third) * width + c);
        vec_store(slice + c, vec_select(zeros, (vec){0}, 1 / gains));
        vec_store(slice + width + c, corrections);
    }
    if (vec_total(__builtin_convertvector(small, vec)) > MOST_SMALL * (float)(depth * width) ||
        vec_any_at_least(__builtin_convertvector(-extreme, vec), 1))
        slice[width] = NAN;
}

/* A row with no correction is zeros, which are scaled by 0; or else it is one-hot, nearly so, or out of range, and
 * must count as faint whatever its results. */
__attribute__((noinline)) static void mark_unusual_row(const float *in, int64_t depth, float *out) {
    bool zeros = true;
    for (int64_t k = 0; k < depth && zeros; k += LANES)
        zeros = !_mm512_cmp_ps_mask(vec_load_first(in + k, (int)kiln_min(depth - k, LANES)), (vec){0}, _CMP_NEQ_UQ);
    out[ROW_SCALE] = 0;
    out[ROW_FAINT] = zeros ? 0 : NAN;
}

/* Rows past the last repeat it. */
static void scale_rows(const float *in, int64_t stride, int64_t rows, int64_t depth, float *out) {
    const int64_t third = depth / 3;
    for (int64_t row = 0; row < rows; row += 4) {
        const float *from[4];
        float *to[4];
        UNROLLED for (int r = 0; r < 4; r++) {
            from[r] = in + kiln_min(row + r, rows - 1) * stride;
            to[r] = out + kiln_min(row + r, rows - 1) * ROW;
        }
        const vec gains = find_gains(vec_four_energies(from, depth));
        vec products[4] = {0};
        for (int64_t k = 0; k < third; k += LANES) {
            const int lanes = (int)kiln_min(third - k, LANES);
            UNROLLED for (int r = 0; r < 4; r++) products[r] -=
                vec_load_first(from[r] + third + k, lanes) * vec_load_first(from[r] + 2 * third + k, lanes);
        }
        for (int64_t k = 0; k < depth; k += LANES) {
            const int lanes = (int)kiln_min(depth - k, LANES);
            prefetch_strided(in, (row + AHEAD_ROWS) * stride + k, 4, stride);
            UNROLLED for (int r = 0; r < 4; r++) vec_store(to[r] + k, vec_load_first(from[r] + k, lanes) * gains[r]);
        }
        const vec scales = 1 / gains, corrections = vec_fold_four(products, false) * gains * gains;
        UNROLLED for (int r = 0; r < 4; r++) {
            to[r][ROW_SCALE] = scales[r], to[r][ROW_CORRECTION] = corrections[r], to[r][ROW_FAINT] = FAINT * FAINT;
            if (corrections[r] == 0) mark_unusual_row(from[r], depth, to[r]);
        }
    }
}

/* Some rows, in the usual way. If they are all, it prefetches the next panel. */
__attribute__((noinline)) static void multiply_unpaired(const kiln_gemm *p, const kiln_tile_epilogue *post, int64_t row,
                                                        int64_t rows) {
    kiln_gemm gemm = *p;
    gemm.a += row * p->a_stride;
    gemm.b += KILN_PAIRED_HEAD_ROWS * ((p->width + LANES - 1) & -LANES);
    gemm.rows = rows;
    if (rows < p->rows) gemm.next = NULL;
    kiln_tile_epilogue own;
    own.out = post->out + row * post->row_stride;
    own.row_stride = post->row_stride;
    own.op_count = post->op_count + 1;
    own.ops[0] = (kiln_epilogue_op){KILN_EPILOGUE_MUL, p->b - p->column, 0, 1};
    for (int i = 0; i < post->op_count; i++) {
        own.ops[i + 1] = post->ops[i];
        own.ops[i + 1].data += row * post->ops[i].row_stride;
    }
    PER_ISA(multiply)(&gemm, &own);
}

/* A register tile. Its first VECTORS vectors are paired. */
typedef struct form {
    int rows, vectors;
} form;

INLINE void add_plain(vec *sums, const float *a, const float *b, form f) {
    UNROLLED for (int r = 0; r < f.rows; r++) {
        UNROLLED for (int v = 0; v < f.vectors; v++) sums[r * f.vectors + v] += a[r * ROW] * vec_load(b + v * LANES);
    }
}

INLINE void add_pair(vec *sums, const float *a0, const float *a1, const float *b0, const float *b1, form f) {
    vec first[PANEL_VECTORS], second[PANEL_VECTORS];
    UNROLLED for (int v = 0; v < f.vectors; v++) first[v] = vec_load(b0 + v * LANES),
                                                 second[v] = vec_load(b1 + v * LANES);
    UNROLLED for (int r = 0; r < f.rows; r++, sums += f.vectors) {
        UNROLLED for (int v = 0; v < VECTORS; v++) {
            const int usual = VECTORS + v;
            if (usual < f.vectors) sums[usual] += a0[r * ROW] * first[usual];
            sums[v] += (a0[r * ROW] + second[v]) * (a1[r * ROW] + first[v]);
            if (usual < f.vectors) sums[usual] += a1[r * ROW] * second[usual];
        }
    }
}

INLINE bool has_faint_row(const vec *sums, const float *a, form f) {
    bool faint = false;
    UNROLLED for (int r = 0; r < f.rows; r++) {
        const vec first = sums[r * f.vectors], second = sums[r * f.vectors + 1];
        faint |= !vec_any_at_least(first * first + second * second, a[r * ROW + ROW_FAINT]);
    }
    return faint;
}

/* The tile whose first column is `column` of the panel. False, and nothing is stored, if the panel's first tile has a
 * faint row. */
INLINE bool multiply_tile(const kiln_gemm *p, const float *a, const kiln_tile_epilogue *post, progress *at,
                          int64_t column, form f) {
    const int rows = f.rows, vectors = f.vectors;
    const tile_shape shape = {rows, vectors, rows,
                              (int)kiln_min(p->width - column, vectors * LANES) - (vectors - 1) * LANES};
    const int64_t depth = p->depth, third = depth / 3, pitch = (p->width + LANES - 1) & -LANES;
    const float *scales = p->b + column, *corrections = scales + pitch, *weights = corrections + pitch;
    const uintptr_t ahead_step = at->ahead_step;
    uintptr_t ahead = at->ahead;
    prefetch_epilogue(post, at, p->column + column, rows, vectors);
    vec sums[MAX_TILE_VECTORS];
    UNROLLED for (int i = 0; i < rows * vectors; i++) sums[i] =
        i % vectors < VECTORS ? a[i / vectors * ROW + ROW_CORRECTION] + vec_load(corrections + i % vectors * LANES)
                              : (vec){0};
    const float *b = weights;
    for (const float *x = a; x < a + third; x++, b += pitch, ahead += ahead_step) {
        add_pair(sums, x + third, x + 2 * third, b + third * pitch, b + 2 * third * pitch, f);
        prefetch_panel(ahead, PANEL_VECTORS);
        add_plain(sums, x, b, f);
    }
    at->ahead = ahead;
    for (int64_t k = 3 * third; k < depth; k++) add_plain(sums, a + k, weights + k * pitch, f);
    if (__builtin_expect(!column && has_faint_row(sums, a, f), 0)) return false;
    UNROLLED for (int i = 0; i < rows * vectors; i++) sums[i] =
        sums[i] * vec_load(scales + i % vectors * LANES) * a[i / vectors * ROW + ROW_SCALE];
    store_with_epilogue(sums, shape, post, at->row, p->column + column,
                        post->out + at->row * post->row_stride + p->column + column);
    return true;
}

INLINE void multiply_tiles(const kiln_gemm *p, const float *scaled_a, const kiln_tile_epilogue *post, progress *at,
                           int64_t tiles, form f) {
    for (; tiles; tiles--, at->row += f.rows) {
        int64_t column = 0;
        while (column < p->width && multiply_tile(p, scaled_a + at->row * ROW, post, at, column, f))
            column += f.vectors * LANES;
        if (!column) multiply_unpaired(p, post, at->row, f.rows);
    }
}

__attribute__((noinline)) static void tall_tiles(const kiln_gemm *p, const float *scaled_a,
                                                 const kiln_tile_epilogue *post, progress *at, int64_t tiles) {
    multiply_tiles(p, scaled_a, post, at, tiles, (form){MOST_ROWS, VECTORS});
}

__attribute__((noinline)) static void short_tiles(const kiln_gemm *p, const float *scaled_a,
                                                  const kiln_tile_epilogue *post, progress *at, int64_t tiles) {
    multiply_tiles(p, scaled_a, post, at, tiles, (form){MOST_ROWS - 1, VECTORS});
}

/* Tiles of eight rows and of seven cover most numbers of rows. */
static void multiply(const kiln_gemm *p, const float *scaled_a, const kiln_tile_epilogue *post) {
    const int64_t spare_rows = -p->rows & (MOST_ROWS - 1), most_tiles = (p->rows + spare_rows) / MOST_ROWS;
    const int64_t shorter = spare_rows <= most_tiles ? spare_rows : 0;
    const int64_t taller = (p->rows - shorter * (MOST_ROWS - 1)) / MOST_ROWS;
    const int64_t pitch = (p->width + LANES - 1) & -LANES;
    progress at = begin_panel(post, p->b, p->next, 3 * VECTORS, kiln_max(taller + shorter, 1));
    if (p->rows >= KILN_PAIRED_LEAST_ROWS && pitch % WIDTH == 0 && !isnan(p->b[pitch])) {
        if (taller) tall_tiles(p, scaled_a, post, &at, taller);
        if (shorter) short_tiles(p, scaled_a, post, &at, shorter);
    }
    if (at.row < p->rows) multiply_unpaired(p, post, at.row, p->rows - at.row);
}

static void multiply_wide(const kiln_gemm *p, const float *scaled_a, const kiln_tile_epilogue *post) {
    const int64_t tiles = p->rows / KILN_PAIRED_WIDE_ROWS;
    progress at = begin_panel(post, p->b, p->next, 3 * PANEL_VECTORS, kiln_max(tiles, 1));
    if (p->rows >= KILN_PAIRED_LEAST_ROWS && p->width > (PANEL_VECTORS - 1) * LANES &&
        !isnan(p->b[PANEL_VECTORS * LANES]))
        multiply_tiles(p, scaled_a, post, &at, tiles, (form){KILN_PAIRED_WIDE_ROWS, PANEL_VECTORS});
    if (at.row < p->rows) multiply_unpaired(p, post, at.row, p->rows - at.row);
}

const kiln_paired_isa PER_ISA(paired_isa) = {scale_slice, scale_rows, multiply, multiply_wide};
#endif
