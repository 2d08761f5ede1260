#include "profile.h"

#include "os/stream.h"
#include "os/system.h"
#include "session.h"

#include <inttypes.h>
#include <time.h>

OrtStatus *ort_profile_begin(ort_profile *profile, const char *prefix) {
    struct timespec now = {0};
    timespec_get(&now, TIME_UTC);
    profile->began_calendar = (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
    profile->began = kiln_seconds();
    if (!(profile->path = kiln_format("%s_%" PRIu64 ".json", prefix, profile->began_calendar)))
        return ort_out_of_memory();
    if (!(profile->file = kiln_stream_create(profile->path, KILN_FAIL_IF_TAKEN)))
        return ort_fail(ORT_FAIL, "creating the profile \"%s\": %s", profile->path, strerror(errno));
    fputc('[', profile->file);
    profile->on = true;
    return NULL;
}

/* Writes a JSON string of two parts. */
static void write_text(FILE *file, const char *text, const char *suffix) {
    fputc('"', file);
    for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
        if (*c < ' ' || *c == '"' || *c == '\\')
            fprintf(file, "\\u%04x", *c);
        else
            fputc(*c, file);
    }
    fprintf(file, "%s\"", suffix);
}

/* `step` is NULL for a whole run. */
static void write_event(ort_profile *profile, const kiln_step_profile *step, double began, double ended) {
    kiln_mutex_lock(&profile->lock);
    FILE *file = profile->file;
    if (file) {
        fprintf(file,
                "%s\n{\"cat\": \"%s\", \"ph\": \"X\", \"pid\": %" PRId64 ", \"tid\": 0, \"ts\": %" PRId64
                ", \"dur\": %" PRId64 ", \"name\": ",
                profile->has_events ? "," : "", step ? "Node" : "Session", kiln_process_id(),
                (int64_t)((began - profile->began) * 1e6), (int64_t)((ended - began) * 1e6));
        profile->has_events = true;
        write_text(file, step ? step->node : "model_run", step ? "_kernel_time" : "");
        fputs(", \"args\": {", file);
        if (step) {
            fputs("\"op_name\": ", file);
            write_text(file, step->op, "");
            fputs(", \"kernel\": ", file);
            write_text(file, step->kernel, "");
        }
        fputs("}}", file);
    }
    kiln_mutex_unlock(&profile->lock);
}

void ort_profile_step(void *profile, const kiln_step_profile *step) {
    const double now = kiln_seconds();
    write_event(profile, step, now - step->milliseconds / 1e3, now);
}

void ort_profile_run(ort_profile *profile, double began) { write_event(profile, NULL, began, kiln_seconds()); }

OrtStatus *ort_profile_end(ort_profile *profile, char **path) {
    kiln_mutex_lock(&profile->lock);
    FILE *file = profile->file;
    char *own_path = profile->path;
    profile->on = false;
    profile->file = NULL;
    profile->path = NULL;
    kiln_mutex_unlock(&profile->lock);
    OrtStatus *status = NULL;
    if (file) {
        const bool written = fputs("\n]\n", file) >= 0 && !ferror(file);
        if (fclose(file) || !written)
            status = ort_fail(ORT_FAIL, "writing the profile \"%s\": %s", own_path, strerror(errno));
    }
    if (path)
        *path = own_path;
    else
        free(own_path);
    return status;
}

OrtStatus *ort_SessionEndProfiling(OrtSession *session, OrtAllocator *allocator, char **out) {
    char *path = NULL;
    OrtStatus *status = ort_profile_end(&session->profile, &path);
    if (!status) status = ort_give_text(allocator, path ? path : "", out);
    free(path);
    return status;
}

OrtStatus *ort_SessionGetProfilingStartTimeNs(const OrtSession *session, uint64_t *out) {
    *out = session->profile.began_calendar;
    return NULL;
}
