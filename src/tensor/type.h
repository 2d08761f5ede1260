/* Element types, and conversion between them on the host. */
#pragma once

#include <kiln/kiln.h>

bool kiln_type_is_float(kiln_type type);   /* the 8- and 4-bit ones too */
bool kiln_type_is_integer(kiln_type type); /* not bool */
bool kiln_type_is_signed(kiln_type type);  /* it has negative values */
bool kiln_type_is_plain(kiln_type type);   /* a number or bool, which points to nothing */
int kiln_type_bits(kiln_type type);        /* as a file packs it */

/* The type that kernels see. The 8- and 4-bit floats and the sub-byte integers are bytes to them, and strings are
 * pointers: these can be moved, but not computed with. KILN_NO_TYPE for a type that no model may hold. */
kiln_type kiln_type_storage(kiln_type type);
/* The type that arithmetic on a storage type is done in: f32, f64, i32, u32, i64 or u64. */
kiln_type kiln_type_compute(kiln_type type);

/* One element of any numeric type. Stores round a float to the nearest even value, saturating for the 8- and 4-bit
 * floats. For an integer type they truncate toward zero and then wrap; NaN gives 0. */
double kiln_load_double(const void *data, kiln_type type, int64_t index);
int64_t kiln_load_int(const void *data, kiln_type type, int64_t index);
void kiln_store_double(void *data, kiln_type type, int64_t index, double value);
void kiln_store_int(void *data, kiln_type type, int64_t index, int64_t value);
/* `count` dense elements, by the same rules. */
void kiln_convert(const void *from, kiln_type from_type, void *to, kiln_type to_type, size_t count);

float kiln_half_to_float(uint16_t bits);
uint16_t kiln_float_to_half(float value);
