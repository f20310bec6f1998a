/* Finds elements of host arrays that a message or a capture is about. Only their bits are read, so
 * the host's floating-point traps and flags play no part. */
#pragma once

#include "array.h"

bool array_is_finite(const ferrule_array *array);

/* "at index [2, 5]", for an element of a real64 array that real32 cannot hold. Indices count from 0
 * in the descriptor's order. The Fortran modules look for this form, and turn it into theirs. */
shape_text place_of_overflow(const ferrule_array *array);

/* Whether a real32 or real64 array has a finite value that real16 cannot hold, and if so where. */
bool overflows_real16(const ferrule_array *array, shape_text *place);
