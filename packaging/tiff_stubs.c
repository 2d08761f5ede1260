/* Distributions link libtiff to libjbig, which is under the GPL, for a kind of fax picture. A package that carries
 * libtiff links it to this instead, so that such a picture is refused. No function reads its arguments. */

#define STUB(result, name, value)                                                                                      \
    __attribute__((visibility("default"))) result name(void);                                                          \
    result name(void) { return value; }

enum { FAILED = 1 };

STUB(int, jbg_dec_in, FAILED)
STUB(const char *, jbg_strerror, "this package of kiln has no decoder for JBIG compression")

/* libtiff ignores these results, or never gets to ask for them. */
STUB(long, jbg_dec_init, 0)
STUB(long, jbg_dec_free, 0)
STUB(long, jbg_dec_getsize, 0)
STUB(void *, jbg_dec_getimage, 0)
STUB(long, jbg_newlen, 0)

/* kiln never writes JBIG. */
STUB(long, jbg_enc_init, 0)
STUB(long, jbg_enc_out, 0)
STUB(long, jbg_enc_free, 0)
