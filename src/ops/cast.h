/* Conversions that include the types which kernels can only move: the 8- and 4-bit floats and the sub-byte integers. */
#pragma once

#include "ops/expression.h"

/* x's values in a type that can be computed with: f32, i8 or u8 for those types, and otherwise its own. */
kiln_view kiln_decode(kiln_builder *b, kiln_view x);
/* As Cast does, under the node's `saturate` and `round_mode` attributes. Neither type is a string. */
kiln_view kiln_encode(kiln_builder *b, kiln_view x, kiln_type type);
