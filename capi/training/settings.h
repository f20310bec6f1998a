/* A trainer's settings, as named arrays: numbers are real64, int64 or bool scalars, lists have one
 * axis, and texts are uint8. Choices are always there, and the rest only if given. */
#pragma once

#include "native/state.h"

/* Refuses any that is unknown, out of range or does not apply. `parsed` is empty before. */
ferrule_status settings_parse(const ferrule_setting *given, int32_t count, native_state *parsed);

/* One of those that may change during a run. */
ferrule_status settings_adjust(native_state *self, const char *key, double value);

/* Whether a checkpoint has it. The others say what is measured, and not how weights change. */
bool setting_is_saved(const char *key);

double setting_number(const native_state *self, const char *key, double otherwise);
const char *setting_text(const native_state *self, const char *key, const char *otherwise);

/* The built-in loss of a target, or NULL if the loss is a file or the list of losses is too short.
 */
const char *settings_loss(const native_state *self, int32_t target, int32_t target_count);

/* That of the update which follows so many. */
double settings_learning_rate(const native_state *self, int64_t updates);

/* For ranks to compare. */
typedef struct {
  char text[1024];
} settings_text;
settings_text settings_describe(const native_state *self);
