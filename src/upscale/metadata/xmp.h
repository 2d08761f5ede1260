/* Edits to single properties of an XMP packet, which leave all its other bytes alone. A property is known by its usual
 * prefix, as in "tiff:Orientation", and may be an attribute or an element. */
#pragma once

#include "upscale/support.h"

/* `packet` is a string from malloc(), or NULL. */
/* The property's whole number; 0 if it is absent. */
long up_xmp_number(const char *packet, const char *name);
/* Replaces the value wherever the property occurs. False if memory ran out. */
bool up_xmp_replace(char **packet, const char *name, const char *value);
void up_xmp_remove(char *packet, const char *name);
