/* SHA-256. libmd's own function for files takes no Unicode path on Windows. */
#include "os/stream.h"
#include "pull/internal.h"

static pull_digest finish(SHA2_CTX *state) {
    uint8_t bytes[SHA256_DIGEST_LENGTH];
    SHA256Final(bytes, state);
    pull_digest digest;
    for (size_t i = 0; i < sizeof bytes; i++) snprintf(digest.text + 2 * i, 3, "%02x", bytes[i]);
    return digest;
}

pull_digest pull_hash_text(const char *text) {
    SHA2_CTX state;
    SHA256Init(&state);
    SHA256Update(&state, (const uint8_t *)text, strlen(text));
    return finish(&state);
}

kiln_status pull_hash_file(const char *path, pull_digest *out, kiln_error *err) {
    FILE *file = kiln_stream_open(path);
    if (!file) return pull_file_error(err, path);
    SHA2_CTX state;
    SHA256Init(&state);
    uint8_t bytes[1 << 15];
    for (size_t count; (count = fread(bytes, 1, sizeof bytes, file));) SHA256Update(&state, bytes, count);
    *out = finish(&state);
    const kiln_status status = ferror(file) ? pull_file_error(err, path) : KILN_OK;
    fclose(file);
    return status;
}
