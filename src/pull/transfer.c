/* One file over HTTP, with retries that resume. */
#include "os/thread.h"
#include "pull/internal.h"

#define CURL_DISABLE_DEPRECATION /* the newer names for limiting protocols need libcurl 7.85 */
#include <curl/curl.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

enum { DEFAULT_ATTEMPTS = 5, FIRST_PAUSE_MS = 250, LONGEST_PAUSE_S = 60, PATIENCE_S = 30, MAX_REDIRECTS = 10 };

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
    void *function = dlsym(library, name);
    memcpy(pointer, &function, sizeof function);
    return function;
}

static void load_curl(void) {
    void *library = dlopen("libcurl.so.4", RTLD_NOW);
#define FIND(name) find_function(library, "curl_" #name, &curl.name)
    curl.ready = library && FIND(global_init) && FIND(easy_init) && FIND(easy_setopt) && FIND(easy_getinfo) &&
                 FIND(easy_perform) && FIND(easy_cleanup) && FIND(easy_strerror) && FIND(slist_append) &&
                 FIND(slist_free_all) && !curl.global_init(CURL_GLOBAL_DEFAULT);
}

/* What tells one version of a file from another: a strong ETag, or else a date. Empty if there is neither. */
typedef struct version {
    char text[256];
} version;

typedef struct transfer {
    const pull_file *file;
    const kiln_pull_options *options;
    int data, note;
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
    bool may_pass;   /* the failure is worth another attempt */
    curl_off_t retry_after;
    char cause[CURL_ERROR_SIZE];
} attempt;

static bool header_value(const char *line, size_t length, const char *name, version *out) {
    size_t start = strlen(name);
    if (length < start || strncasecmp(line, name, start) != 0) return false;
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

/* The old bytes go before the note changes, so that the two agree wherever the process is killed. */
static bool start_afresh(transfer *t, const version *fresh) {
    t->held = *fresh;
    t->bytes = 0;
    const size_t length = strlen(fresh->text);
    return !ftruncate(t->data, 0) && !ftruncate(t->note, 0) &&
           pwrite(t->note, fresh->text, length, 0) == (ssize_t)length;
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
    for (size_t done = 0; done < size * count;) {
        const ssize_t written = pwrite(t->data, bytes + done, size * count - done, (off_t)t->bytes);
        if (written < 0) {
            a->file_error = errno;
            return 0;
        }
        done += (size_t)written;
        t->bytes += (size_t)written;
    }
    return size * count;
}

static int take_progress(void *user, curl_off_t down_total, curl_off_t down, curl_off_t up_total, curl_off_t up) {
    (void)down_total, (void)down, (void)up_total, (void)up;
    const attempt *a = user;
    const transfer *t = a->transfer;
    return !pull_report(t->options, t->file->name, t->bytes, a->began ? a->reply.total : 0);
}

static bool add_header(attempt *a, const char *name, const char *value) {
    char *line;
    if (asprintf(&line, "%s%.*s", name, (int)strcspn(value, "\r\n"), value) < 0) return false;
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
    const char *certificates = kiln_setting("SSL_CERT_DIR");
    const long protocols = strncasecmp(address, "http:", 5) ? CURLPROTO_HTTPS : CURLPROTO_HTTPS | CURLPROTO_HTTP;
    char range[32], agent[32];
    snprintf(range, sizeof range, "%" PRIu64 "-", a->from);
    snprintf(agent, sizeof agent, "kiln/%s", kiln_version());
    if (!a->handle || (token && !add_header(a, "Authorization: Bearer ", token)) ||
        (a->from && !add_header(a, "If-Range: ", t->held.text)))
        return CURLE_OUT_OF_MEMORY;

    CURLcode code = CURLE_OK;
#define SET(option, value) (code = code ? code : curl.easy_setopt(a->handle, CURLOPT_##option, value))
    SET(ERRORBUFFER, a->cause);
    SET(URL, address);
    SET(PROTOCOLS, protocols);
    SET(REDIR_PROTOCOLS, protocols);
    SET(FOLLOWLOCATION, 1L);
    SET(MAXREDIRS, (long)MAX_REDIRECTS);
    SET(USERAGENT, agent);
    SET(HTTPHEADER, a->headers);
    SET(RANGE, a->from ? range : NULL);
    if (bundle) SET(CAINFO, bundle);
    if (certificates) SET(CAPATH, certificates);
    SET(NOSIGNAL, 1L);
    SET(CONNECTTIMEOUT, (long)PATIENCE_S);
    SET(LOW_SPEED_LIMIT, 1L);
    SET(LOW_SPEED_TIME, (long)PATIENCE_S);
    SET(HEADERFUNCTION, take_header);
    SET(HEADERDATA, a);
    SET(WRITEFUNCTION, take_body);
    SET(WRITEDATA, a);
    SET(XFERINFOFUNCTION, take_progress);
    SET(XFERINFODATA, a);
    SET(NOPROGRESS, 0L);
    return code ? code : curl.easy_perform(a->handle);
}

static bool is_passing_fault(CURLcode code) {
    static const CURLcode passing[] = {CURLE_COULDNT_RESOLVE_PROXY,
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
    for (size_t i = 0; i < KILN_COUNT(passing); i++)
        if (code == passing[i]) return true;
    return false;
}

static kiln_status refuse_reply(attempt *a, long reply, kiln_error *err) {
    a->may_pass = reply == 408 || reply == 429 || reply >= 500;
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
        a->may_pass = start_afresh(t, &(version){0});
        return kiln_fail(err, KILN_IO_ERROR, "the file changed on the server");
    }
    if (!a->began && (!code || code == CURLE_WRITE_ERROR)) return refuse_reply(a, reply, err);
    a->may_pass = !code || is_passing_fault(code);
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
        if (!status || !a.may_pass) return status;
        failures = t->bytes > furthest ? 1 : failures + 1;
        if (t->bytes > furthest) furthest = t->bytes;
        if (failures >= attempts) return status;
        const long asked = 1000 * (long)(a.retry_after < LONGEST_PAUSE_S ? a.retry_after : LONGEST_PAUSE_S);
        const long pause = (long)FIRST_PAUSE_MS << (failures < 8 ? failures - 1 : 7);
        KILN_TRY(pull_pause(t->options, t->file->name, t->bytes, asked > pause ? asked : pause, err));
    }
}

static kiln_status complete(transfer *t, kiln_error *err) {
    const off_t size = lseek(t->data, 0, SEEK_END);
    if (size < 0 || read(t->note, t->held.text, sizeof t->held.text - 1) < 0)
        return pull_file_error(err, t->file->path.text);
    t->bytes = (uint64_t)size;
    KILN_TRY(keep_trying(t, err));
    if (ftruncate(t->data, (off_t)t->bytes) || fsync(t->data)) return pull_file_error(err, t->file->path.text);
    if (!pull_report(t->options, t->file->name, t->bytes, t->bytes)) return kiln_fail(err, KILN_CANCELLED, "cancelled");
    return KILN_OK;
}

kiln_status pull_transfer(const pull_file *file, const kiln_pull_options *options, kiln_error *err) {
    static kiln_once once;
    kiln_call_once(&once, load_curl);
    if (!curl.ready)
        return kiln_fail(err, KILN_UNAVAILABLE, "downloads need libcurl.so.4; install libcurl4, or libcurl");
    KILN_TRY(pull_make_parents(file->path.text, err));
    transfer t = {file, options, .data = open(file->path.text, O_RDWR | O_CREAT | O_CLOEXEC, 0666)};
    if (t.data < 0) return pull_file_error(err, file->path.text);
    t.note = open(file->note.text, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    const kiln_status status = t.note < 0 ? pull_file_error(err, file->note.text) : complete(&t, err);
    if (t.note >= 0) close(t.note);
    close(t.data);
    return status;
}
