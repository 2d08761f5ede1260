/* Progress, as a bar, as the percent lines that front ends read, or as JSON lines. */
#include "upscale.h"

#include <string.h>

enum { BAR_WIDTH = 24, REDRAW_MS = 100 };

void cli_progress_clear(const cli_progress *p) {
    if (p->style == CLI_PROGRESS_BAR) fputs("\r\033[K", stderr);
}

void cli_print_json_line(json_t *value, FILE *to) {
    json_dumpf(value, to, JSON_REAL_PRECISION(6));
    json_decref(value);
    fputc('\n', to);
    fflush(to);
}

static void draw_bar(cli_progress *p, const kiln_upscale_event *event) {
    const double now = cli_milliseconds(), seconds = (now - p->work_start_ms) / 1000 + 1e-6;
    if (p->drawn_ms && now - p->drawn_ms < REDRAW_MS) return;
    p->drawn_ms = now;
    cli_progress_clear(p);
    if (!event->total) {
        fprintf(stderr, "%zu frames, %.1f/s", event->finished, (double)event->finished / seconds);
        return;
    }
    char bar[BAR_WIDTH + 1] = {0};
    for (int i = 0; i < BAR_WIDTH; i++) bar[i] = i < event->share * BAR_WIDTH ? '#' : '-';
    fprintf(stderr, "[%s] %3.0f%%  %zu/%zu", bar, 100 * event->share, event->finished, event->total);
    /* Pictures that were up to date say nothing of the rate. */
    const double total = (double)event->total, made = event->share * total - (double)p->counts[KILN_UPSCALE_UP_TO_DATE];
    if (made < 1e-6) return;
    const long left = (long)((1 - event->share) * total * seconds / made + 0.5);
    fprintf(stderr, "  %.2f pictures/s  %ld:%02ld:%02ld left", made / seconds, left / 3600, left / 60 % 60, left % 60);
}

/* To front ends 100% means that the picture is there. */
static void print_percentage(cli_progress *p, const kiln_upscale_event *event) {
    char line[sizeof p->line];
    const bool is_whole = event->finished == event->total;
    snprintf(line, sizeof line, "%.2f%%", is_whole || event->share < 0.9999 ? 100 * event->share : 99.99);
    if (!event->total || !strcmp(line, p->line) || (is_whole && p->counts[KILN_UPSCALE_FAILED])) return;
    fprintf(stderr, "%s\n", line);
    memcpy(p->line, line, sizeof line);
}

static void print_json(const cli_progress *p, const kiln_upscale_event *event) {
    static const char *const kinds[] = {"progress", "done", "up_to_date", "ignored", "failed"};
    cli_print_json_line(json_pack("{ss so so so sI sI sf}", "event", kinds[event->kind], "input",
                                  cli_json_text(event->input), "output", cli_json_text(event->output), "message",
                                  cli_json_text(event->message), "finished", (json_int_t)event->finished, "total",
                                  (json_int_t)event->total, "percent", 100 * event->share),
                        p->json_file);
}

static void print_outcome(cli_progress *p, const kiln_upscale_event *event) {
    const kiln_upscale_event_kind kind = event->kind;
    const bool is_there = kind == KILN_UPSCALE_DONE || kind == KILN_UPSCALE_UP_TO_DATE;
    const bool is_told = kind == KILN_UPSCALE_FAILED ? p->is_folder : kind != KILN_UPSCALE_PROGRESS && p->verbose;
    if (is_there && p->as_upscayl) fputs("Upscayled Successfully!\n", stderr); /* it counts pictures by these words */
    if (!is_told || !event->input) return;
    cli_progress_clear(p);
    p->drawn_ms = 0;
    if (kind == KILN_UPSCALE_FAILED) fprintf(stderr, "kiln: %s%s\n", p->as_upscayl ? "Error: " : "", event->message);
    if (kind == KILN_UPSCALE_IGNORED) fprintf(stderr, "%s is no picture\n", event->input);
    if (is_there)
        fprintf(stderr, "%s -> %s %s\n", event->input, event->output,
                kind == KILN_UPSCALE_DONE ? "done" : "is up to date");
}

void cli_progress_report(void *user, const kiln_upscale_event *event) {
    cli_progress *p = user;
    if (!p->counts[event->kind]++ && event->kind == KILN_UPSCALE_DONE)
        p->first_result_ms = cli_milliseconds() - p->start_ms;
    if (p->style == CLI_PROGRESS_LINES) print_percentage(p, event);
    print_outcome(p, event);
    if (p->style == CLI_PROGRESS_BAR) draw_bar(p, event);
    if (p->style == CLI_PROGRESS_JSON) print_json(p, event);
}
