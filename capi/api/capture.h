/* FERRULE_CAPTURE: saves the inputs of calls that fail or give a value that is not finite.
 *
 *     capture *watch = self->captures ? capture_arrays(self, "forward", inputs, count) : NULL;
 *     status = ...;
 *     if (watch) capture_end(watch, status, outputs, output_count);
 *
 * Nothing here fails a call or changes its result. */
#pragma once

#include "dict.h"
#include "model/model.h"

typedef struct capture capture;

/* The folder that FERRULE_CAPTURE names, made if need be, or NULL. It lasts until exit. */
ferrule_status capture_configure(capture_folder **folder);

/* Copies the inputs, since an output may overwrite them. `call` is a method's name, or an action
 * such as "gradient". NULL if the folder has had its share of files, or the inputs are unreadable.
 */
capture *capture_arrays(const model *self, const char *call, const ferrule_array *inputs,
                        int32_t count);
capture *capture_tensors(const model *self, const char *call, const dict *inputs);

/* Writes the file if `status` or the results call for one, and frees `self`. */
void capture_end(capture *self, ferrule_status status, const ferrule_array *results, int32_t count);
void capture_end_tensors(capture *self, ferrule_status status, const dict *results);
