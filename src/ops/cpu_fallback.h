/* For lowerings that compute on the host. They may be repeated on every run, so they spare copies and hashes. */
#pragma once

#include "ops/algorithms/rows.h"
#include "ops/expression.h"

/* A constant over dense elements that last as long as the program: scratch, or an attribute's. */
kiln_view kiln_borrow(kiln_builder *b, kiln_type type, kiln_ints shape, const void *data);
/* A constant whose dense elements the caller stores at once. Strings start empty, and point only into its own text. */
void *kiln_new_constant(kiln_builder *b, kiln_type type, kiln_ints shape, kiln_view *out);
/* Room for such text. */
char *kiln_new_text(kiln_builder *b, kiln_view strings, int64_t bytes);

/* The result of `make`, which is kept from one run to the next. It depends only on the node's attributes and its first
 * input's type, and points only to attributes and scratch. */
const void *kiln_prepared(kiln_builder *b, const void *(*make)(kiln_builder *b));

/* For finding rows: with none entered yet, and with all. They are in scratch. */
kiln_row_index kiln_empty_index(kiln_builder *b, kiln_rows rows);
kiln_row_index kiln_index_rows(kiln_builder *b, kiln_rows rows);
