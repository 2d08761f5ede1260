/* Progress, as a bar, as the percent lines that front ends read, or as JSON lines. */
#include "upscale.h"

#include <string.h>

enum { BAR_WIDTH = 24, REDRAW_MS = 100, MOST_IGNORED_NAMES = 5 };

void cli_progress_clear(const cli_progress *p) {
    if (p->style == CLI_PROGRESS_BAR) fputs("\r\033[K", stderr);
}

void cli_print_json_line(json_t *value, FILE *to) {
    json_dumpf(value, to, JSON_REAL_PRECISION(6));
    json_decref(value);
    fputc('\n', to);
    fflush(to);
}

static void print_time_left(double seconds) {
    const long left = (long)(seconds + 0.5);
    fprintf(stderr, "  %ld:%02ld:%02ld left", left / 3600, left / 60 % 60, left % 60);
}

static double frame_rate(const cli_progress *p, const kiln_upscale_event *event) {
    return (double)event->frames * 1000 / (cli_milliseconds() - p->video_start_ms + 1e-3);
}

static void print_frames(const cli_progress *p, const kiln_upscale_event *event) {
    const double rate = frame_rate(p, event);
    fprintf(stderr, "frame %zu", event->frames);
    if (event->total_frames) fprintf(stderr, "/%zu", event->total_frames);
    if (rate) fprintf(stderr, "  %.2f frames/s", rate);
    if (rate && event->total_frames) print_time_left((double)(event->total_frames - event->frames) / rate);
}

static bool is_within_video(const kiln_upscale_event *event) {
    return event->kind == KILN_UPSCALE_PROGRESS && event->frames;
}

static void draw_bar(cli_progress *p, const kiln_upscale_event *event) {
    const double now = cli_milliseconds(), seconds = (now - p->work_start_ms) / 1000 + 1e-6;
    if (p->drawn_ms && now - p->drawn_ms < REDRAW_MS && event->frames != 1) return;
    p->drawn_ms = now;
    cli_progress_clear(p);
    if (!event->total) {
        fprintf(stderr, "%zu frames, %.1f/s", event->finished, (double)event->finished / seconds);
        return;
    }
    char bar[BAR_WIDTH + 1] = {0};
    for (int i = 0; i < BAR_WIDTH; i++) bar[i] = i < event->share * BAR_WIDTH ? '#' : '-';
    fprintf(stderr, "[%s] %3.0f%%  ", bar, 100 * event->share);
    if (p->is_folder || !is_within_video(event)) fprintf(stderr, "%zu/%zu", event->finished, event->total);
    if (is_within_video(event)) {
        if (p->is_folder) fputs("  ", stderr);
        print_frames(p, event);
        return;
    }
    /* Pictures that were up to date say nothing of the rate. */
    const double total = (double)event->total, made = event->share * total - (double)p->counts[KILN_UPSCALE_UP_TO_DATE];
    if (made < 1e-6) return;
    fprintf(stderr, "  %.2f pictures/s", made / seconds);
    print_time_left((1 - event->share) * total * seconds / made);
}

/* To front ends 100% means that the picture is there. */
static void print_percentage(cli_progress *p, const kiln_upscale_event *event) {
    enum { FRAME_LINE_MS = 5000 };
    const bool is_due = event->frames == 1 || cli_milliseconds() - p->drawn_ms > FRAME_LINE_MS;
    if (is_within_video(event) && is_due && !p->as_link) {
        p->drawn_ms = cli_milliseconds();
        print_frames(p, event);
        fputc('\n', stderr);
    }
    char line[sizeof p->line];
    const bool is_whole = event->finished == event->total;
    snprintf(line, sizeof line, "%.2f%%", is_whole || event->share < 0.9999 ? 100 * event->share : 99.99);
    if (!event->total || !strcmp(line, p->line) || (is_whole && p->counts[KILN_UPSCALE_FAILED])) return;
    fprintf(stderr, "%s\n", line);
    memcpy(p->line, line, sizeof line);
}

static void print_json(const cli_progress *p, const kiln_upscale_event *event) {
    static const char *const kinds[] = {"progress", "done", "up_to_date", "ignored", "failed"};
    json_t *line =
        json_pack("{ss so so so sI sI sf}", "event", kinds[event->kind], "input", cli_json_text(event->input), "output",
                  cli_json_text(event->output), "message", cli_json_text(event->message), "finished",
                  (json_int_t)event->finished, "total", (json_int_t)event->total, "percent", 100 * event->share);
    if (is_within_video(event)) {
        const double rate = frame_rate(p, event), left = (double)event->total_frames - (double)event->frames;
        json_object_update_new(line,
                               json_pack("{sI sI sf so}", "frames", (json_int_t)event->frames, "total_frames",
                                         (json_int_t)event->total_frames, "frames_per_second", rate, "seconds_left",
                                         rate && event->total_frames ? json_real(left / rate) : json_null()));
    }
    cli_print_json_line(line, p->json_file);
}

static void print_outcome(cli_progress *p, const kiln_upscale_event *event) {
    const kiln_upscale_event_kind kind = event->kind;
    const bool is_there = kind == KILN_UPSCALE_DONE || kind == KILN_UPSCALE_UP_TO_DATE;
    const bool is_told = kind == KILN_UPSCALE_FAILED ? p->is_folder : kind != KILN_UPSCALE_PROGRESS && p->verbose;
    if (is_there && p->as_upscayl) fputs("Upscayled Successfully!\n", stderr); /* it counts pictures by these words */
    if (!is_told || !event->input) return;
    cli_progress_clear(p);
    p->drawn_ms = 0;
    if (kind == KILN_UPSCALE_FAILED)
        fprintf(stderr, "kiln: %s%s\n", p->as_link ? CLI_FAILURE_WORDS ": " : "", event->message);
    if (kind == KILN_UPSCALE_IGNORED)
        fprintf(stderr, "%s is %s\n", event->input, event->is_video ? "a video" : "no picture");
    if (kind == KILN_UPSCALE_UP_TO_DATE) fprintf(stderr, "%s -> %s is up to date\n", event->input, event->output);
    if (kind == KILN_UPSCALE_DONE && p->as_link) fprintf(stderr, "%s -> %s done\n", event->input, event->output);
    if (kind == KILN_UPSCALE_DONE && !p->as_link)
        fprintf(stderr, "%s -> %s done: %s\n", event->input, event->output, event->detail);
}

static void note_ignored(cli_progress *p, const kiln_upscale_event *event) {
    p->videos_ignored += event->is_video;
    const size_t others = p->counts[KILN_UPSCALE_IGNORED] - p->videos_ignored;
    if (event->is_video || others > MOST_IGNORED_NAMES + 1) return;
    kiln_text_append(&p->ignored_names, "%s%s", others > 1 ? ", " : "",
                     others > MOST_IGNORED_NAMES ? "..." : event->input);
}

/* Its words are none that a front end takes for a failure. A file's name might hold one, so front ends get none. */
void cli_progress_summarize(const cli_progress *p) {
    const size_t *counts = p->counts, others = counts[KILN_UPSCALE_IGNORED] - p->videos_ignored;
    fprintf(stderr, "kiln: %zu upscaled", counts[KILN_UPSCALE_DONE]);
    if (counts[KILN_UPSCALE_UP_TO_DATE]) fprintf(stderr, ", %zu up to date", counts[KILN_UPSCALE_UP_TO_DATE]);
    if (counts[KILN_UPSCALE_FAILED]) fprintf(stderr, ", %zu not upscaled", counts[KILN_UPSCALE_FAILED]);
    fprintf(stderr, ", in %.2f s", (cli_milliseconds() - p->start_ms) / 1000);
    if (p->videos_ignored)
        fprintf(stderr, "; %zu %s left out (--videos takes them)", p->videos_ignored,
                p->videos_ignored > 1 ? "videos" : "video");
    if (others) fprintf(stderr, "; %zu other %s left out", others, others > 1 ? "files" : "file");
    if (p->ignored_names.data && !p->as_link) fprintf(stderr, " (%s)", p->ignored_names.data);
    fputc('\n', stderr);
}

void cli_progress_report(void *user, const kiln_upscale_event *event) {
    cli_progress *p = user;
    if (!p->counts[event->kind]++ && event->kind == KILN_UPSCALE_DONE)
        p->first_result_ms = cli_milliseconds() - p->start_ms;
    if (event->kind == KILN_UPSCALE_IGNORED) note_ignored(p, event);
    if (event->kind == KILN_UPSCALE_PROGRESS && event->is_video && !event->frames)
        p->video_start_ms = cli_milliseconds();
    if (p->style == CLI_PROGRESS_LINES) print_percentage(p, event);
    print_outcome(p, event);
    if (p->style == CLI_PROGRESS_BAR) draw_bar(p, event);
    if (p->style == CLI_PROGRESS_JSON) print_json(p, event);
}
