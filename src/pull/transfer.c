/* One file over HTTP, with retries that resume. */
#include "base/memory.h"
#include "os/library.h"
#include "os/thread.h"
#include "pull/internal.h"

#define CURL_DISABLE_DEPRECATION /* the newer names for limiting protocols need libcurl 7.85 */
#include <curl/curl.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { DEFAULT_ATTEMPTS = 5, FIRST_PAUSE_MS = 250, LONGEST_PAUSE_S = 60, TIMEOUT_S = 30, MAX_REDIRECTS = 10 };

/* libcurl and the thirty libraries behind it take longer to load than all of kiln, so they wait for a download. */
static struct {
    CURLcode (*global_init)(long flags);
    CURL *(*easy_init)(void);
    CURLcode (*easy_setopt)(CURL *, CURLoption, ...);
    CURLcode (*easy_getinfo)(CURL *, CURLINFO, ...);
    CURLcode (*easy_perform)(CURL *);
    void (*easy_cleanup)(CURL *);
    const char *(*easy_strerror)(CURLcode);
    struct curl_slist *(*slist_append)(struct curl_slist *, const char *);
    void (*slist_free_all)(struct curl_slist *);
    bool ready;
} curl;

static bool find_function(void *library, const char *name, void *pointer) {
    void *function = kiln_shared_library_symbol(library, name);
    memcpy(pointer, &function, sizeof function);
    return function;
}

static void load_curl(void) {
    const char *reason;
    void *library = kiln_shared_library_load(KILN_BY_SYSTEM("libcurl.so.4", "libcurl.dll"), &reason);
    const struct {
        const char *name;
        void *pointer;
    } functions[] = {
        {"curl_global_init", &curl.global_init},       {"curl_easy_init", &curl.easy_init},
        {"curl_easy_setopt", &curl.easy_setopt},       {"curl_easy_getinfo", &curl.easy_getinfo},
        {"curl_easy_perform", &curl.easy_perform},     {"curl_easy_cleanup", &curl.easy_cleanup},
        {"curl_easy_strerror", &curl.easy_strerror},   {"curl_slist_append", &curl.slist_append},
        {"curl_slist_free_all", &curl.slist_free_all},
    };
    for (size_t i = 0; i < KILN_COUNT(functions); i++)
        if (!library || !find_function(library, functions[i].name, functions[i].pointer)) return;
    curl.ready = !curl.global_init(CURL_GLOBAL_DEFAULT);
}

/* What tells one version of a file from another: a strong ETag, or else a date. Empty if there is neither. */
typedef struct version {
    char text[256];
} version;

typedef struct transfer {
    const pull_file *file;
    const kiln_pull_options *options;
    int data, version_file;
    version held;   /* of the bytes in `data` */
    uint64_t bytes; /* how many there are */
} transfer;

typedef struct attempt {
    transfer *transfer;
    CURL *handle;
    struct curl_slist *headers;
    uint64_t from; /* the first byte that is asked for */
    struct {
        version tag, date;
        uint64_t from, total;
    } reply;
    bool began;      /* the reply's body is being stored */
    bool mismatched; /* the reply does not continue what is held */
    int file_error;  /* an errno */
    bool may_retry;  /* the failure is worth another attempt */
    curl_off_t retry_after;
    char cause[CURL_ERROR_SIZE];
} attempt;

static bool header_value(const char *line, size_t length, const char *name, version *out) {
    size_t start = strlen(name);
    if (length < start || !kiln_starts_with_any_case(line, name)) return false;
    while (start < length && line[start] == ' ') start++;
    while (length > start && strchr(" \r\n", line[length - 1])) length--;
    snprintf(out->text, sizeof out->text, "%.*s", length - start < sizeof out->text ? (int)(length - start) : 0,
             line + start);
    return true;
}

static size_t take_header(char *line, size_t size, size_t count, void *user) {
    attempt *a = user;
    const size_t length = size * count;
    version value;
    if (header_value(line, length, "HTTP/", &value)) memset(&a->reply, 0, sizeof a->reply); /* after a redirect */
    if (header_value(line, length, "ETag:", &value) && strncmp(value.text, "W/", 2) != 0) a->reply.tag = value;
    header_value(line, length, "Last-Modified:", &a->reply.date);
    if (header_value(line, length, "Content-Range:", &value) && strchr(value.text, '/')) {
        a->reply.from = strtoull(value.text + strcspn(value.text, "0123456789"), NULL, 10);
        a->reply.total = strtoull(strchr(value.text, '/') + 1, NULL, 10);
    }
    return length;
}

static long reply_code(const attempt *a) {
    long code = 0;
    curl.easy_getinfo(a->handle, CURLINFO_RESPONSE_CODE, &code);
    return code;
}

/* The old bytes go before the stored version changes, so that the two agree wherever the process is killed. */
static bool start_afresh(transfer *t, const version *fresh) {
    t->held = *fresh;
    t->bytes = 0;
    return kiln_file_truncate(t->data, 0) && kiln_file_truncate(t->version_file, 0) &&
           kiln_file_write_at(t->version_file, fresh->text, strlen(fresh->text), 0);
}

static bool begin_body(attempt *a) {
    transfer *t = a->transfer;
    const version *offered = *a->reply.tag.text ? &a->reply.tag : &a->reply.date;
    const long code = reply_code(a);
    if (code == 206) {
        a->mismatched =
            a->reply.from != a->from || (a->from && *offered->text && strcmp(offered->text, t->held.text) != 0);
        if (a->mismatched) return false;
    } else if (code == 200) {
        curl_off_t length = 0;
        curl.easy_getinfo(a->handle, CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &length);
        a->reply.total = length > 0 ? (uint64_t)length : 0;
    } else {
        return false;
    }
    t->bytes = a->reply.from = code == 206 ? a->from : 0;
    if (!t->bytes && !start_afresh(t, offered)) a->file_error = errno;
    return a->began = !a->file_error;
}

static size_t take_body(char *bytes, size_t size, size_t count, void *user) {
    attempt *a = user;
    transfer *t = a->transfer;
    if (!a->began && !begin_body(a)) return 0;
    if (!kiln_file_write_at(t->data, bytes, size * count, t->bytes)) {
        a->file_error = errno;
        return 0;
    }
    t->bytes += size * count;
    return size * count;
}

static int take_progress(void *user, curl_off_t down_total, curl_off_t down, curl_off_t up_total, curl_off_t up) {
    (void)down_total;
    (void)down;
    (void)up_total;
    (void)up;
    const attempt *a = user;
    const transfer *t = a->transfer;
    return !pull_report(t->options, t->file->name, t->bytes, a->began ? a->reply.total : 0);
}

static bool add_header(attempt *a, const char *name, const char *value) {
    char *line = kiln_format("%s%.*s", name, (int)strcspn(value, "\r\n"), value);
    if (!line) return false;
    struct curl_slist *longer = curl.slist_append(a->headers, line);
    free(line);
    if (longer) a->headers = longer;
    return longer;
}

/* libcurl reads the proxy variables itself, and drops an Authorization header at a redirect to another host. */
static CURLcode perform(attempt *a) {
    const transfer *t = a->transfer;
    const char *address = t->file->address.text, *token = t->file->on_hub ? kiln_setting("HF_TOKEN") : NULL;
    const char *bundle = kiln_setting(kiln_setting("CURL_CA_BUNDLE") ? "CURL_CA_BUNDLE" : "SSL_CERT_FILE");
    const char *certificates = KILN_BY_SYSTEM(kiln_setting("SSL_CERT_DIR"), NULL); /* Schannel would refuse it */
    const long protocols = CURLPROTO_HTTPS | (kiln_starts_with_any_case(address, "http:") ? CURLPROTO_HTTP : 0);
    char range[32], agent[32];
    snprintf(range, sizeof range, "%" PRIu64 "-", a->from);
    snprintf(agent, sizeof agent, "kiln/%s", kiln_version());
    if (!a->handle || (token && !add_header(a, "Authorization: Bearer ", token)) ||
        (a->from && !add_header(a, "If-Range: ", t->held.text)))
        return CURLE_OUT_OF_MEMORY;

    const struct {
        CURLoption name;
        long value;
    } numbers[] = {
        {CURLOPT_PROTOCOLS, protocols}, {CURLOPT_REDIR_PROTOCOLS, protocols},
        {CURLOPT_FOLLOWLOCATION, 1},    {CURLOPT_MAXREDIRS, MAX_REDIRECTS},
        {CURLOPT_NOSIGNAL, 1},          {CURLOPT_CONNECTTIMEOUT, TIMEOUT_S},
        {CURLOPT_LOW_SPEED_LIMIT, 1},   {CURLOPT_LOW_SPEED_TIME, TIMEOUT_S},
        {CURLOPT_NOPROGRESS, 0},
    };
    const struct {
        CURLoption name;
        const void *value; /* NULL leaves the default */
    } pointers[] = {
        {CURLOPT_ERRORBUFFER, a->cause},
        {CURLOPT_URL, address},
        {CURLOPT_USERAGENT, agent},
        {CURLOPT_HTTPHEADER, a->headers},
        {CURLOPT_RANGE, a->from ? range : NULL},
        {CURLOPT_CAINFO, bundle},
        {CURLOPT_CAPATH, certificates},
        {CURLOPT_HEADERDATA, a},
        {CURLOPT_WRITEDATA, a},
        {CURLOPT_XFERINFODATA, a},
    };
    CURLcode code = curl.easy_setopt(a->handle, CURLOPT_HEADERFUNCTION, take_header);
    if (!code) code = curl.easy_setopt(a->handle, CURLOPT_WRITEFUNCTION, take_body);
    if (!code) code = curl.easy_setopt(a->handle, CURLOPT_XFERINFOFUNCTION, take_progress);
    for (size_t i = 0; i < KILN_COUNT(numbers) && !code; i++)
        code = curl.easy_setopt(a->handle, numbers[i].name, numbers[i].value);
    for (size_t i = 0; i < KILN_COUNT(pointers) && !code; i++)
        if (pointers[i].value) code = curl.easy_setopt(a->handle, pointers[i].name, pointers[i].value);
    return code ? code : curl.easy_perform(a->handle);
}

static bool is_transient(CURLcode code) {
    static const CURLcode transient[] = {CURLE_COULDNT_RESOLVE_PROXY,
                                         CURLE_COULDNT_RESOLVE_HOST,
                                         CURLE_COULDNT_CONNECT,
                                         CURLE_SSL_CONNECT_ERROR,
                                         CURLE_OPERATION_TIMEDOUT,
                                         CURLE_PARTIAL_FILE,
                                         CURLE_GOT_NOTHING,
                                         CURLE_SEND_ERROR,
                                         CURLE_RECV_ERROR,
                                         CURLE_HTTP2,
                                         CURLE_HTTP2_STREAM};
    for (size_t i = 0; i < KILN_COUNT(transient); i++)
        if (code == transient[i]) return true;
    return false;
}

static kiln_status refuse_reply(attempt *a, long reply, kiln_error *err) {
    a->may_retry = reply == 408 || reply == 429 || reply >= 500;
    curl.easy_getinfo(a->handle, CURLINFO_RETRY_AFTER, &a->retry_after);
    const bool wants_token = a->transfer->file->on_hub && (reply == 401 || reply == 403);
    return kiln_fail(err, KILN_IO_ERROR, "the server answered HTTP %ld%s", reply,
                     wants_token    ? "; a private or gated model needs HF_TOKEN, from an account that has access"
                     : reply == 404 ? ": it has no such file"
                                    : "");
}

static kiln_status judge(attempt *a, CURLcode code, kiln_error *err) {
    transfer *t = a->transfer;
    if (code == CURLE_OUT_OF_MEMORY) return kiln_out_of_memory(err);
    if (code == CURLE_ABORTED_BY_CALLBACK) return kiln_fail(err, KILN_CANCELLED, "cancelled");
    if (!code && !a->began) begin_body(a); /* which is empty */
    if (a->file_error) return kiln_fail(err, KILN_IO_ERROR, "\"%s\": %s", t->file->path.text, strerror(a->file_error));
    const long reply = reply_code(a);
    if (a->mismatched || (reply == 416 && a->from)) {
        a->may_retry = start_afresh(t, &(version){0});
        return kiln_fail(err, KILN_IO_ERROR, "the file changed on the server");
    }
    if (!a->began && (!code || code == CURLE_WRITE_ERROR)) return refuse_reply(a, reply, err);
    a->may_retry = !code || is_transient(code);
    if (code) return kiln_fail(err, KILN_IO_ERROR, "%s", *a->cause ? a->cause : curl.easy_strerror(code));
    if (t->bytes < a->reply.total) return kiln_fail(err, KILN_IO_ERROR, "the server sent only a part of the file");
    return KILN_OK;
}

static kiln_status keep_trying(transfer *t, kiln_error *err) {
    const int attempts = t->options->attempts > 0 ? t->options->attempts : DEFAULT_ATTEMPTS;
    uint64_t furthest = t->bytes;
    for (int failures = 0;;) {
        /* The last byte is asked for again, so that the range is valid even if the file is complete. */
        attempt a = {t, curl.easy_init(), .from = *t->held.text && t->bytes ? t->bytes - 1 : 0};
        const kiln_status status = judge(&a, perform(&a), err);
        curl.easy_cleanup(a.handle);
        curl.slist_free_all(a.headers);
        if (!status || !a.may_retry) return status;
        failures = t->bytes > furthest ? 1 : failures + 1;
        if (t->bytes > furthest) furthest = t->bytes;
        if (failures >= attempts) return status;
        const long asked = 1000 * (long)(a.retry_after < LONGEST_PAUSE_S ? a.retry_after : LONGEST_PAUSE_S);
        const long pause = (long)FIRST_PAUSE_MS << (failures < 8 ? failures - 1 : 7);
        KILN_TRY(pull_pause(t->options, t->file->name, t->bytes, asked > pause ? asked : pause, err));
    }
}

static kiln_status complete(transfer *t, kiln_error *err) {
    kiln_file_info info;
    if (!kiln_file_get_info(t->data, &info) ||
        kiln_file_read_at(t->version_file, t->held.text, sizeof t->held.text - 1, 0) < 0)
        return pull_file_error(err, t->file->path.text);
    t->bytes = info.size;
    KILN_TRY(keep_trying(t, err));
    if (!kiln_file_truncate(t->data, t->bytes) || !kiln_file_sync(t->data))
        return pull_file_error(err, t->file->path.text);
    if (!pull_report(t->options, t->file->name, t->bytes, t->bytes)) return kiln_fail(err, KILN_CANCELLED, "cancelled");
    return KILN_OK;
}

kiln_status pull_transfer(const pull_file *file, const kiln_pull_options *options, kiln_error *err) {
    static kiln_once once;
    kiln_call_once(&once, load_curl);
    if (!curl.ready)
        return kiln_fail(err, KILN_UNAVAILABLE,
                         KILN_BY_SYSTEM("downloads need libcurl.so.4; install libcurl4, or libcurl",
                                        "downloads need libcurl.dll, and the libraries that it needs, beside kiln"));
    KILN_TRY(pull_make_parents(file->path.text, err));
    transfer t = {file, options, .data = kiln_file_open(file->path.text, KILN_OPEN_WRITE | KILN_OPEN_CREATE)};
    if (t.data < 0) return pull_file_error(err, file->path.text);
    t.version_file = kiln_file_open(file->version_path.text, KILN_OPEN_WRITE | KILN_OPEN_CREATE);
    const kiln_status status = t.version_file < 0 ? pull_file_error(err, file->version_path.text) : complete(&t, err);
    if (t.version_file >= 0) kiln_file_close(t.version_file);
    kiln_file_close(t.data);
    return status;
}
