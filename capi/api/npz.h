/* Writes NumPy's .npz files: a zip archive of .npy members, stored as they are. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

#include "ferrule.h"

/* Each of the host arrays goes under its key. Says whether all was handed to `file`. */
bool npz_write(FILE *file, const ferrule_array *arrays, int32_t count, const char *comment);
