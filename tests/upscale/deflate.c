/* The pieces that a PNG file is compressed in. */
#include "upscale/codecs/deflate.h"
#include "support/testing.h"

#include <stdlib.h>
#include <zlib.h>

static uint8_t *random_bytes(size_t size, unsigned values) {
    uint64_t seed = size;
    uint8_t *bytes = malloc(size);
    assert_non_null(bytes);
    for (size_t i = 0; i < size; i++) bytes[i] = (uint8_t)(kiln_random(&seed) % values);
    return bytes;
}

static void expect_round_trip(size_t size, unsigned values, int level) {
    uint8_t *bytes = random_bytes(size, values), *piece = malloc(up_deflate_bound(size)), *back = malloc(size + 1);
    assert_true(piece && back);
    z_stream z = {.next_in = piece,
                  .avail_in = up_deflate_piece(bytes, size, level, piece),
                  .next_out = back,
                  .avail_out = size + 1};
    assert_int_equal(inflateInit2(&z, -MAX_WBITS), Z_OK);
    assert_int_equal(inflate(&z, Z_SYNC_FLUSH), Z_OK);
    enum { BETWEEN_BLOCKS = 128 }; /* with no bits left over, so that another piece can follow */
    assert_int_equal(z.data_type, BETWEEN_BLOCKS);
    assert_int_equal(z.avail_in, 0);
    assert_int_equal(z.total_out, size);
    assert_memory_equal(back, bytes, size);
    inflateEnd(&z);
    free(back);
    free(piece);
    free(bytes);
}

static void pieces_inflate_alone(void **state) {
    (void)state;
    static const size_t sizes[] = {1, 2, 3, 5, 17, 300, 32769, 65536, 65827, 264278, 1500001};
    static const unsigned values[] = {1, 2, 20, 256};
    for (size_t s = 0; s < KILN_COUNT(sizes); s++)
        for (size_t v = 0; v < KILN_COUNT(values); v++)
            for (int level = 0; level < 2; level++) expect_round_trip(sizes[s], values[v], level);
}

/* An address picks one of ISA-L's 8,192 hash buckets, and few of those change the output: hence the many rounds. */
static void a_piece_does_not_depend_on_addresses(void **state) {
    (void)state;
    enum { SIZE = 250, ROUNDS = 8192, SPACER_BYTES = 1 << 16 };
    static void *spacers[ROUNDS];
    uint8_t *bytes = random_bytes(SIZE, 2), first[1024], piece[sizeof first];
    const size_t size = up_deflate_piece(bytes, SIZE, 0, first);
    assert_in_range(size, 1, SIZE - 1);
    for (int i = 0; i < ROUNDS; i++) {
        spacers[i] = malloc(SPACER_BYTES); /* moves the compressor's workspace */
        assert_non_null(spacers[i]);
        assert_int_equal(up_deflate_piece(bytes, SIZE, 0, piece), size);
        assert_memory_equal(piece, first, size);
    }
    for (int i = 0; i < ROUNDS; i++) free(spacers[i]);
    free(bytes);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(pieces_inflate_alone),
                                       cmocka_unit_test(a_piece_does_not_depend_on_addresses)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
