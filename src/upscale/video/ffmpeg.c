#include "upscale/video/ffmpeg.h"

#include <stdlib.h>

static const char CONTAINERS[] = "matroska,webm,mov,mp4,avi,mpegts,mpeg,mpegvideo,flv,asf,ogg,rm,mxf,dv,nut,ivf,wtv,"
                                 "yuv4mpegpipe,gif,apng";

/* NULL, with the command failed, if memory ran out. */
KILN_PRINTF(2, 0) static char *format_in(up_command *command, const char *format, va_list arguments) {
    va_list again;
    va_copy(again, arguments);
    const size_t size = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    char *text = kiln_arena_allocate(&command->arena, size, 1);
    if (text) vsnprintf(text, size, format, again);
    va_end(again);
    command->failed |= !text;
    return text;
}

static void append(up_command *command, const char *word) { command->failed |= !KILN_APPEND(command->words, word); }

void up_command_add(up_command *command, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const char *word = format_in(command, format, arguments);
    va_end(arguments);
    if (word) append(command, word);
}

/* Ends the word at `text` in place, without its quotes, and yields what follows it. */
static char *cut_word(char *text) {
    char *to = text, quote = '\0';
    for (; *text && (quote || !strchr(" \t\r\n", *text)); text++) {
        if (*text == quote)
            quote = '\0';
        else if (!quote && (*text == '"' || *text == '\''))
            quote = *text;
        else
            *to++ = *text;
    }
    char *rest = *text ? text + 1 : text;
    *to = '\0';
    return rest;
}

void up_command_add_words(up_command *command, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = format_in(command, format, arguments);
    va_end(arguments);
    while (text && *(text += strspn(text, " \t\r\n"))) {
        append(command, text);
        text = cut_word(text);
    }
}

void up_command_add_input(up_command *command, const char *path) {
    up_command_add_words(command, "-protocol_whitelist file -format_whitelist %s -i", CONTAINERS);
    up_command_add(command, "file:%s", path);
}

void up_command_free(up_command *command) {
    free(command->words.items);
    kiln_arena_free(&command->arena);
    *command = (up_command){0};
}

kiln_status up_command_start(up_command *command, kiln_child *child, unsigned connections, kiln_error *err) {
    append(command, NULL);
    kiln_status status = command->failed ? kiln_out_of_memory(err) : KILN_OK;
    if (!status && !kiln_child_start(child, command->words.items, connections))
        status = kiln_fail(err, KILN_UNAVAILABLE, "video needs FFmpeg to be installed: starting %s: %s",
                           command->words.items[0], strerror(errno));
    up_command_free(command);
    return status;
}

/* The first lines give the cause, and the rest its consequences. */
static void read_messages(FILE *file, up_messages *said) {
    enum { MOST_LINES = 3 };
    char line[512];
    *said->text = '\0';
    for (int count = 0; count < MOST_LINES && fgets(line, sizeof line, file);) {
        line[strcspn(line, "\r\n")] = '\0';
        const char *text = line, *bracket;
        while (*text == '[' && (bracket = strstr(text, "] "))) text = bracket + 2;
        if (!strncmp(text, "file:", 5) && strstr(text, ": ")) text = strrchr(text, ':') + 2;
        if (!*text || strstr(said->text, text)) continue;
        const size_t length = strlen(said->text);
        snprintf(said->text + length, sizeof said->text - length, "%s%s", count++ ? "; " : "", text);
    }
}

kiln_status up_command_finish(const kiln_upscaler *u, kiln_child *child, kiln_status failure, up_messages *said,
                              kiln_error *err) {
    while (!kiln_child_wait(child, false)) {
        if (u->cancelled) return kiln_fail(err, KILN_CANCELLED, "interrupted");
        kiln_sleep(0.002);
    }
    read_messages(child->messages, said);
    if (!child->exit_status) return KILN_OK;
    if (*said->text) return kiln_fail(err, failure, "FFmpeg: %s", said->text);
    return kiln_fail(err, failure, "FFmpeg ended with status %d", child->exit_status);
}
