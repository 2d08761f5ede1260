/* Sequences of arrays. They exist only while lowering: each array is a view of its own. */
#pragma once

#include "ops/expression.h"

static inline kiln_item kiln_array_item(kiln_view array) { return (kiln_item){KILN_ARRAY, array}; }
/* The array that the item must be. */
kiln_view kiln_item_array(kiln_builder *b, kiln_item item);
/* Checks that the arrays, which are not copied, hold `type`. */
kiln_item kiln_sequence_item(kiln_builder *b, kiln_type type, const kiln_view *arrays, int count);
kiln_item kiln_sequence_input(kiln_builder *b, int index);
/* A copy of the list, with room for `capacity`. */
kiln_view *kiln_copy_arrays(kiln_builder *b, const kiln_view *arrays, int count, int64_t capacity);
/* Joins one or more arrays of one shape along a new axis. */
kiln_view kiln_stack(kiln_builder *b, const kiln_view *arrays, int count, int64_t axis);
