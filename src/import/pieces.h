/* Small pieces of graph, for importers that put another format's operators in ONNX's terms. */
#pragma once

#include "ir/edit.h"

/* The two arguments that give a list of integers: its length and its items. */
#define KILN_LIST(...) sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), ((int64_t[]){__VA_ARGS__})

/* Records a failure, unless there has been one. */
void kiln_edit_fail(kiln_editor *e, kiln_status status, const char *format, ...) KILN_PRINTF(3, 4);
/* Zeroed; NULL after a failure. */
void *kiln_edit_allocate(kiln_editor *e, kiln_arena *arena, size_t count, size_t size);
/* Calls the graph's nodes from `first` on by one name, so that errors and profiles speak of the user's file. */
void kiln_edit_name_nodes(kiln_editor *e, size_t first, const char *name);

int kiln_edit_list(kiln_editor *e, size_t count, const int64_t *values);
int kiln_edit_scalar(kiln_editor *e, float value);
int kiln_edit_cast(kiln_editor *e, int x, kiln_type type);
int kiln_edit_concat(kiln_editor *e, int count, const int *values, int64_t axis);
int kiln_edit_transpose(kiln_editor *e, int x, size_t count, const int64_t *order);
/* The sizes of a value's axes [first, first + count), as a list. */
int kiln_edit_sizes(kiln_editor *e, int x, int first, int count);
int kiln_edit_times(kiln_editor *e, int x, float factor);
int kiln_edit_leaky(kiln_editor *e, int x, float slope);
int kiln_edit_clip(kiln_editor *e, int x, float low, float high);
int kiln_edit_integer(kiln_editor *e, int64_t value); /* an i64 scalar */
/* The size of one axis, which may count from the end, as a list of one. */
int kiln_edit_size(kiln_editor *e, int x, int axis);
/* Adds a node with several outputs, for which it makes values. */
void kiln_edit_outputs_of(kiln_editor *e, const char *op, int input_count, const int *inputs, int output_count,
                          int *outputs);
int kiln_edit_atan2(kiln_editor *e, int y, int x);
/* The positions of the `most` largest along the last axis, or of all if there are fewer, with their values. */
int kiln_edit_top(kiln_editor *e, int x, int64_t most, int *values);
/* Corners of boxes, from rows of (x, y, log width, log height) that are relative to the anchors' centres and sizes. */
int kiln_edit_decode_boxes(kiln_editor *e, int deltas, int centres, int sizes);
