/* Copies rectangles between any two layouts. */
#include "kernels/cpu/simd/vector.h"

enum { LONG_ROW_BYTES = 2048 }; /* from here on, memcpy() is worth its call */

typedef uint32_t quad __attribute__((vector_size(16), aligned(1), may_alias));

#define CHUNK(bytes) __attribute__((vector_size(bytes), aligned(1), may_alias))
typedef uint32_t chunk_64 CHUNK(64), chunk_32 CHUNK(32);

/* Compilers split a memcpy() of a wide vector into narrow ones. */
INLINE void copy_chunk(char *to, const char *from, int64_t bytes) {
    if (bytes == 64)
        *(chunk_64 *)to = *(const chunk_64 *)from;
    else if (bytes == 32)
        *(chunk_32 *)to = *(const chunk_32 *)from;
    else
        memcpy(to, from, (size_t)bytes);
}

/* Rows of `chunk` bytes or more, and if that is less than a vector, of under two. A row's last chunk overlaps the one
 * before. */
INLINE void copy_chunks(char *to, int64_t to_step, const char *from, int64_t from_step, int64_t rows, int64_t bytes,
                        int64_t chunk) {
    for (int64_t r = 0; r < rows; r++) {
        char *out = to + r * to_step;
        const char *in = from + r * from_step;
        if (chunk < (int64_t)sizeof(vec))
            copy_chunk(out, in, chunk);
        else
            for (int64_t i = 0; i < bytes - chunk; i += chunk) copy_chunk(out + i, in + i, chunk);
        copy_chunk(out + bytes - chunk, in + bytes - chunk, chunk);
    }
}

static void copy_rows(const kiln_grid *to, const kiln_grid *from, int64_t rows, int64_t width, int64_t size) {
    const int64_t bytes = width * size, to_step = to->row_stride * size, from_step = from->row_stride * size;
    if (to_step == bytes && from_step == bytes && rows * bytes >= LONG_ROW_BYTES)
        memcpy(to->data, from->data, (size_t)(rows * bytes));
    else if (bytes >= LONG_ROW_BYTES)
        for (int64_t r = 0; r < rows; r++)
            memcpy((char *)to->data + r * to_step, (const char *)from->data + r * from_step, (size_t)bytes);
    else if (bytes >= (int64_t)sizeof(vec))
        copy_chunks(to->data, to_step, from->data, from_step, rows, bytes, sizeof(vec));
    else if (bytes >= 32)
        copy_chunks(to->data, to_step, from->data, from_step, rows, bytes, 32);
    else if (bytes >= 16)
        copy_chunks(to->data, to_step, from->data, from_step, rows, bytes, 16);
    else
        copy_chunks(to->data, to_step, from->data, from_step, rows, bytes, 8);
}

/* Each row is one number of 4 or 8 bytes, over at least a vector. */
static void fill_rows(const kiln_grid *to, const kiln_grid *from, int64_t rows, int64_t width, int64_t size) {
    typedef int64_t longs __attribute__((vector_size(sizeof(vec))));
    const int64_t words = width * size / 4;
    for (int64_t r = 0; r < rows; r++) {
        const unaligned_word *in = (const unaligned_word *)((const char *)from->data + r * from->row_stride * size);
        int64_t bits;
        memcpy(&bits, (unaligned_word[]){in[0], in[size == 8]}, sizeof bits);
        const vec x = (vec)((longs){0} + bits);
        float *out = (float *)((char *)to->data + r * to->row_stride * size);
        for (int64_t i = 0; i < words - LANES; i += LANES) vec_store(out + i, x);
        vec_store(out + words - LANES, x);
    }
}

INLINE quad zip_low(quad a, quad b) { return (quad){a[0], b[0], a[1], b[1]}; }
INLINE quad zip_high(quad a, quad b) { return (quad){a[2], b[2], a[3], b[3]}; }

#ifdef __AVX2__
#ifdef __AVX512F__
#define IN_QUADS(operation) _mm512_##operation##_ps
#else
#define IN_QUADS(operation) _mm256_##operation##_ps
#endif

INLINE vec load_quads(const float *from, int64_t step) {
#ifdef __AVX512F__
    const vec two = _mm512_insertf32x4(_mm512_broadcast_f32x4(_mm_loadu_ps(from)), _mm_loadu_ps(from + step), 1);
    return _mm512_insertf32x4(_mm512_insertf32x4(two, _mm_loadu_ps(from + 2 * step), 2), _mm_loadu_ps(from + 3 * step),
                              3);
#else
    return _mm256_loadu2_m128(from + step, from);
#endif
}

/* As transpose(), with a vector of blocks side by side. */
static void transpose_wide(float *to, int64_t to_stride, const float *from, int64_t from_stride, int64_t rows,
                           int64_t width) {
    for (int64_t next = 0; next < width; next += LANES)
        for (int64_t next_row = 0; next_row < rows; next_row += 4) {
            const int64_t r = kiln_min(next_row, rows - 4), c = kiln_min(next, width - LANES);
            vec x[4];
            UNROLLED for (int i = 0; i < 4; i++) x[i] = load_quads(from + (c + i) * from_stride + r, 4 * from_stride);
            const vec low02 = IN_QUADS(unpacklo)(x[0], x[2]), low13 = IN_QUADS(unpacklo)(x[1], x[3]);
            const vec high02 = IN_QUADS(unpackhi)(x[0], x[2]), high13 = IN_QUADS(unpackhi)(x[1], x[3]);
            vec_store(to + r * to_stride + c, IN_QUADS(unpacklo)(low02, low13));
            vec_store(to + (r + 1) * to_stride + c, IN_QUADS(unpackhi)(low02, low13));
            vec_store(to + (r + 2) * to_stride + c, IN_QUADS(unpacklo)(high02, high13));
            vec_store(to + (r + 3) * to_stride + c, IN_QUADS(unpackhi)(high02, high13));
        }
}
#endif

INLINE void transpose_quads(quad *x) {
    const quad low02 = zip_low(x[0], x[2]), low13 = zip_low(x[1], x[3]);
    const quad high02 = zip_high(x[0], x[2]), high13 = zip_high(x[1], x[3]);
    x[0] = zip_low(low02, low13), x[1] = zip_high(low02, low13);
    x[2] = zip_low(high02, high13), x[3] = zip_high(high02, high13);
}

/* to[r][c] = from[c][r], in blocks of 4 by 4 that overlap at the ends. */
static void transpose(unaligned_word *to, int64_t to_stride, const unaligned_word *from, int64_t from_stride,
                      int64_t rows, int64_t width) {
#ifdef __AVX2__
    if (width >= LANES) {
        transpose_wide((float *)to, to_stride, (const float *)from, from_stride, rows, width);
        return;
    }
#endif
    for (int64_t next_row = 0; next_row < rows; next_row += 4) {
        const int64_t r = kiln_min(next_row, rows - 4);
        for (int64_t next = 0; next < width; next += 4) {
            const int64_t c = kiln_min(next, width - 4);
            quad x[4];
            UNROLLED for (int i = 0; i < 4; i++) x[i] = *(const quad *)(from + (c + i) * from_stride + r);
            transpose_quads(x);
            UNROLLED for (int i = 0; i < 4; i++) * (quad *)(to + (r + i) * to_stride + c) = x[i];
        }
    }
}

typedef uint8_t bytes_16 __attribute__((vector_size(16), aligned(1), may_alias));

INLINE bytes_16 zip_bytes(bytes_16 a, bytes_16 b, int i) {
    return (bytes_16){a[i],     b[i],     a[i + 1], b[i + 1], a[i + 2], b[i + 2], a[i + 3], b[i + 3],
                      a[i + 4], b[i + 4], a[i + 5], b[i + 5], a[i + 6], b[i + 6], a[i + 7], b[i + 7]};
}

/* The same in blocks of 16 by 16. */
static void transpose_bytes(uint8_t *to, int64_t to_stride, const uint8_t *from, int64_t from_stride, int64_t rows,
                            int64_t width) {
    for (int64_t next_row = 0; next_row < rows; next_row += 16)
        for (int64_t next = 0; next < width; next += 16) {
            const int64_t r = kiln_min(next_row, rows - 16), c = kiln_min(next, width - 16);
            bytes_16 x[16], y[16];
            UNROLLED for (int i = 0; i < 16; i++) x[i] = *(const bytes_16 *)(from + (c + i) * from_stride + r);
            for (int round = 0; round < 4; round++) {
                UNROLLED for (int i = 0; i < 16; i++) y[i] = zip_bytes(x[i / 2], x[i / 2 + 8], i % 2 * 8);
                UNROLLED for (int i = 0; i < 16; i++) x[i] = y[i];
            }
            UNROLLED for (int i = 0; i < 16; i++) * (bytes_16 *)(to + (r + i) * to_stride + c) = x[i];
        }
}

/* Two rows to pairs. With a stride of 0, that doubles each element. */
static void pair_up(unaligned_word *pairs, const unaligned_word *rows, int64_t stride, int64_t count) {
    for (int64_t next = 0; next < count; next += 4) {
        const int64_t i = kiln_min(next, count - 4);
        const quad a = *(const quad *)(rows + i), b = *(const quad *)(rows + stride + i);
        *(quad *)(pairs + 2 * i) = zip_low(a, b);
        *(quad *)(pairs + 2 * i + 4) = zip_high(a, b);
    }
}

static void pair_up_bytes(uint8_t *pairs, const uint8_t *rows, int64_t stride, int64_t count) {
    for (int64_t next = 0; next < count; next += 16) {
        const int64_t i = kiln_min(next, count - 16);
        const bytes_16 a = *(const bytes_16 *)(rows + i), b = *(const bytes_16 *)(rows + stride + i);
        *(bytes_16 *)(pairs + 2 * i) = zip_bytes(a, b, 0);
        *(bytes_16 *)(pairs + 2 * i + 16) = zip_bytes(a, b, 8);
    }
}

/* The second load begins an element early, so as not to read past the end. */
static void take_every_other(const kiln_grid *to, const kiln_grid *from, int64_t rows, int64_t width) {
    for (int64_t r = 0; r < rows; r++) {
        unaligned_word *out = (unaligned_word *)to->data + r * to->row_stride;
        const unaligned_word *in = (const unaligned_word *)from->data + r * from->row_stride;
        for (int64_t next = 0; next < width; next += 4) {
            const int64_t i = kiln_min(next, width - 4);
            const quad a = *(const quad *)(in + 2 * i), b = *(const quad *)(in + 2 * i + 3);
            *(quad *)(out + i) = (quad){a[0], a[2], b[1], b[3]};
        }
    }
}

/* Three colour planes to pixels, and back. */
static void interleave(unaligned_word *restrict pixels, const unaligned_word *restrict planes, int64_t stride,
                       int64_t count) {
    EACH(i, count) { UNROLLED for (int c = 0; c < 3; c++) pixels[3 * i + c] = planes[c * stride + i]; }
}

static void deinterleave(unaligned_word *restrict planes, int64_t stride, const unaligned_word *restrict pixels,
                         int64_t count) {
    EACH(i, count) { UNROLLED for (int c = 0; c < 3; c++) planes[c * stride + i] = pixels[3 * i + c]; }
}

static void deinterleave_bytes(uint8_t *restrict planes, int64_t stride, const uint8_t *restrict pixels,
                               int64_t count) {
    _Pragma("omp simd simdlen(16)") for (int64_t i = 0; i < count; i++) {
        UNROLLED for (int c = 0; c < 3; c++) planes[c * stride + i] = pixels[3 * i + c];
    }
}

INLINE void copy_line(char *to, int64_t to_stride, const char *from, int64_t from_stride, int64_t count, int64_t size) {
    _Pragma("GCC unroll 4") for (int64_t i = 0; i < count; i++)
        memcpy(to + i * to_stride * size, from + i * from_stride * size, (size_t)size);
}

INLINE int64_t column_offset(const kiln_grid *grid, int64_t column) {
    return grid->columns ? grid->columns[column] : column * grid->column_stride;
}

/* The longer side is the inner loop, unless the other is long enough and is stored in order. */
INLINE void copy_elements(kiln_grid to, kiln_grid from, int64_t rows, int64_t width, int64_t size) {
    if ((rows >= width && (width < 8 || to.column_stride != 1)) || (to.columns && from.columns)) {
        for (int64_t c = 0; c < width; c++)
            copy_line((char *)to.data + column_offset(&to, c) * size, to.row_stride,
                      (char *)from.data + column_offset(&from, c) * size, from.row_stride, rows, size);
        return;
    }
    for (int64_t r = 0; r < rows; r++) {
        char *out = (char *)to.data + r * to.row_stride * size;
        const char *in = (char *)from.data + r * from.row_stride * size;
        if (to.columns) {
            _Pragma("GCC unroll 4") for (int64_t c = 0; c < width; c++)
                memcpy(out + to.columns[c] * size, in + c * from.column_stride * size, (size_t)size);
        } else if (from.columns) {
            _Pragma("GCC unroll 4") for (int64_t c = 0; c < width; c++)
                memcpy(out + c * to.column_stride * size, in + from.columns[c] * size, (size_t)size);
        } else {
            copy_line(out, to.column_stride, in, from.column_stride, width, size);
        }
    }
}

static bool move_vectors(const kiln_grid *to, const kiln_grid *from, int64_t rows, int64_t width, int64_t size) {
    const bool blocks = size == 4 && rows >= 4 && width >= 4;
    const bool pairs = width == 2 && to->column_stride == 1 && to->row_stride == 2 && from->row_stride == 1;
    if (to->column_stride == 1 && from->column_stride == 1 && width * size >= 8)
        copy_rows(to, from, rows, width, size);
    else if (to->column_stride == 1 && from->column_stride == 0 && size >= 4 && width * size >= 4 * LANES)
        fill_rows(to, from, rows, width, size);
    else if (blocks && to->column_stride == 1 && from->row_stride == 1)
        transpose(to->data, to->row_stride, from->data, from->column_stride, rows, width);
    else if (blocks && to->row_stride == 1 && from->column_stride == 1)
        transpose(to->data, to->column_stride, from->data, from->row_stride, width, rows);
    else if (size == 4 && width >= 4 && to->column_stride == 1 && from->column_stride == 2)
        take_every_other(to, from, rows, width);
    else if (size == 1 && rows >= 16 && width >= 16 && to->column_stride == 1 && from->row_stride == 1)
        transpose_bytes(to->data, to->row_stride, from->data, from->column_stride, rows, width);
    else if (size == 1 && rows >= 16 && width >= 16 && to->row_stride == 1 && from->column_stride == 1)
        transpose_bytes(to->data, to->column_stride, from->data, from->row_stride, width, rows);
    else if (pairs && size == 4 && rows >= 4)
        pair_up(to->data, from->data, from->column_stride, rows);
    else if (pairs && size == 1 && rows >= 16)
        pair_up_bytes(to->data, from->data, from->column_stride, rows);
    else if (size == 4 && width == 3 && to->column_stride == 1 && to->row_stride == 3 && from->row_stride == 1)
        interleave(to->data, from->data, from->column_stride, rows);
    else if (size == 4 && rows == 3 && from->row_stride == 1 && from->column_stride == 3 && to->column_stride == 1)
        deinterleave(to->data, to->row_stride, from->data, width);
    else if (size == 1 && rows == 3 && from->row_stride == 1 && from->column_stride == 3 && to->column_stride == 1)
        deinterleave_bytes(to->data, to->row_stride, from->data, width);
    else
        return false;
    return true;
}

/* Whether the columns come in fours, within which they are `step` apart. */
static bool in_fours(const kiln_grid *grid, int64_t width, int64_t step) {
    if (!grid->columns) return grid->column_stride == step;
    for (int64_t c = 0; c < width; c++)
        if (grid->columns[c] != grid->columns[c & ~3] + (c & 3) * step) return false;
    return true;
}

/* A pixel shuffle by a multiple of 4 stores in fours, and what it adds is often the same within them. */
static bool move_fours(const kiln_grid *to, const kiln_grid *from, int64_t rows, int64_t width, int64_t size) {
    if (size != 4 || width % 4 || rows < 2 || !in_fours(to, width, 1)) return false;
    const bool repeats = in_fours(from, width, 0);
    if (!repeats && !in_fours(from, width, 1)) return false;
    const int64_t to_stride = to->row_stride, from_stride = from->row_stride;
    for (int64_t c = 0; c < width; c += 4) {
        unaligned_word *out = (unaligned_word *)to->data + column_offset(to, c);
        const unaligned_word *in = (const unaligned_word *)from->data + column_offset(from, c);
        for (int64_t r = 0; r < rows; r++) {
            if (repeats)
                *(quad *)(out + r * to_stride) = (quad){0} + in[r * from_stride];
            else
                *(quad *)(out + r * to_stride) = *(const quad *)(in + r * from_stride);
        }
    }
    return true;
}

/* A pixel shuffle by 2, with channels last, distributes a row's columns over four pixels in turn. */
static bool move_dealt(const kiln_grid *to, const kiln_grid *from, int64_t rows, int64_t width, int64_t size) {
    const kiln_grid *dealt = to->columns ? to : from, *plain = to->columns ? from : to;
    if (size != 4 || width % 16 || rows < 2 || plain->columns || plain->column_stride != 1) return false;
    for (int64_t c = 4; c < width; c++)
        if (dealt->columns[c] != dealt->columns[c - 4] + 1) return false;
    for (int64_t r = 0; r < rows; r++) {
        unaligned_word *row = (unaligned_word *)plain->data + r * plain->row_stride, *pixels[4];
        UNROLLED for (int i = 0; i < 4; i++) pixels[i] =
            (unaligned_word *)dealt->data + r * dealt->row_stride + dealt->columns[i];
        for (int64_t c = 0; c < width / 4; c += 4) {
            quad x[4];
            UNROLLED for (int i = 0; i < 4; i++) x[i] = *(quad *)(dealt == to ? row + 4 * (c + i) : pixels[i] + c);
            transpose_quads(x);
            UNROLLED for (int i = 0; i < 4; i++) * (quad *)(dealt == to ? pixels[i] + c : row + 4 * (c + i)) = x[i];
        }
    }
    return true;
}

void PER_ISA(move)(const kiln_grid *to, const kiln_grid *from, int64_t rows, int64_t width, int64_t size) {
    if (to->columns || from->columns
            ? move_fours(to, from, rows, width, size) || move_dealt(to, from, rows, width, size)
            : move_vectors(to, from, rows, width, size))
        return;
    switch (size) {
    case 1: copy_elements(*to, *from, rows, width, 1); break;
    case 2: copy_elements(*to, *from, rows, width, 2); break;
    case 4: copy_elements(*to, *from, rows, width, 4); break;
    default: copy_elements(*to, *from, rows, width, 8); break;
    }
}
