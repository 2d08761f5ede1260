/* Running FFmpeg's programs. They are started without a shell, and a path always goes behind "file:", so a file's name
 * is never taken for an option or an address. */
#pragma once

#include "os/process.h"
#include "upscale/upscaler.h"

/* A zeroed command is empty. After a failed allocation, starting it fails. */
typedef struct up_command {
    KILN_ARRAY_OF(const char *) words;
    kiln_arena arena;
    bool failed;
} up_command;

/* Adds one argument. */
void up_command_add(up_command *command, const char *format, ...) KILN_PRINTF(2, 3);
/* Adds an argument for each word of the formatted text, in which quotes group words. Never for text from a file. */
void up_command_add_words(up_command *command, const char *format, ...) KILN_PRINTF(2, 3);
/* An input that may only be a video file: a playlist could name other files, or addresses. */
void up_command_add_input(up_command *command, const char *path);
void up_command_free(up_command *command);
/* Frees the command. */
kiln_status up_command_start(up_command *command, kiln_child *child, unsigned connections, kiln_error *err);

/* What a program said on its standard error, on one line, without the addresses that it puts before messages. */
typedef struct up_messages {
    char text[1024];
} up_messages;

/* Waits for the program to end. Its own failure gives `failure`, with its messages. */
kiln_status up_command_finish(const kiln_upscaler *u, kiln_child *child, kiln_status failure, up_messages *said,
                              kiln_error *err);
