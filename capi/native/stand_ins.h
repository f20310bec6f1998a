/* Plans read and write no real16. A call with such arrays runs on real32 stand-ins for them. */
#pragma once

#include "native.h"

typedef struct {
  /* They tell the ports which dtypes the caller has passed. */
  native_settings settings;
  const ferrule_array *inputs;
  void *memory; /* which the caller frees */
} wide_inputs;

/* The inputs are valid. If none is real16, they stand for themselves. */
ferrule_status widen_inputs(const native_settings *settings, const ferrule_array *inputs,
                            int32_t count, wide_inputs *wide);

static inline int32_t given_dtype(const native_settings *settings, const ferrule_array *inputs,
                                  ptrdiff_t index) {
  return (settings->given_inputs ? settings->given_inputs : inputs)[index].dtype;
}

/* As the caller sees it. */
static inline int32_t dtype_of_port(const plan_port *port) {
  return port->flags & PORT_REAL16 ? FERRULE_REAL16 : (int32_t)port->dtype;
}

static inline bool has_real16(const ferrule_array *arrays, int32_t count) {
  for (int32_t i = 0; arrays && i < count; i++) {
    if (arrays[i].dtype == FERRULE_REAL16) return true;
  }
  return false;
}

typedef ferrule_status plain_forward(const native_plan *first, const native_settings *settings,
                                     const ferrule_array *inputs, int32_t input_count,
                                     const ferrule_array *outputs, int32_t output_count);

/* native_forward, by one that takes no real16. */
ferrule_status forward_on_stand_ins(plain_forward *forward, const native_plan *first,
                                    const native_settings *settings, const ferrule_array *inputs,
                                    int32_t input_count, const ferrule_array *outputs,
                                    int32_t output_count);
