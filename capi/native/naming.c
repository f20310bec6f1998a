/* The model's own keys for a call's inputs. */
#include <string.h>

#include "base/array.h"
#include "base/error.h"
#include "call.h"

static bool is_given(const char *key, const ferrule_array *inputs, int32_t count) {
  for (const ferrule_array *input = inputs; input < inputs + count; input++) {
    if (array_has_key(input) && strcmp(input->key, key) == 0) return true;
  }
  return false;
}

static bool is_read(const native_plan *plan, const variant *variant, const char *key) {
  for (uint32_t index = 0; index < variant->spec.input_count; index++) {
    const plan_port *port = &variant->inputs[index];
    if (strcmp(key, port_key(plan, port)) == 0) return !(port->flags & PORT_UNREAD);
  }
  return false;
}

ferrule_status native_name_inputs(const native_plan *plan, const ferrule_array *inputs,
                                  int32_t input_count, const char **keys) {
  call call;
  TRY(begin_call(&call, &thread_workspace, plan, false, inputs, input_count, 0));
  for (const variant *each = plan->variants; each < plan->variants + plan->variant_count; each++) {
    take_turn(plan);
    const bool takes_them = match_variant(&call, each, inputs, input_count).kind == MISS_NONE;
    end_turn(plan, FERRULE_OK);
    if (!takes_them) continue;
    const plan_port *next = each->inputs;
    for (int32_t index = 0; index < input_count; index++) {
      const char *key = inputs[index].key;
      if (!array_has_key(&inputs[index])) {
        do key = port_key(plan, next++);
        while (is_given(key, inputs, input_count));
      }
      keys[index] = is_read(plan, each, key) ? key : NULL;
    }
    return FERRULE_OK;
  }
  return NATIVE_NOT_COVERED;
}
