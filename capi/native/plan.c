/* Opens a serialised plan. Whatever passes here runs without leaving its own memory. */
#include "plan.h"

#include <stdlib.h>
#include <string.h>

#include "base/bytes.h"
#include "base/error.h"

enum { MAX_PORTS = 4096 };

/* The sections of a plan whose size has been checked. */
typedef struct {
  plan_header header;
  const plan_variant *variants;
  const plan_port *ports;
  const plan_step *steps;
  const char *data;
  bytes *forms; /* from the heap */
} sections;

static ferrule_status corrupt(const char *part) {
  return fail(FERRULE_ERROR_FILE,
              "The native plan is corrupt (%s). Compile the model again with `ferrule compile`.",
              part);
}

static bool valid_port(const sections *plan, const plan_port *port, bool is_input) {
  uint64_t data_bytes = plan->header.data_bytes;
  return port->key < data_bytes && memchr(plan->data + port->key, 0, data_bytes - port->key) &&
         port->rank <= FERRULE_MAX_RANK && (is_input || !port->flags);
}

/* Also gives the batch axes that the port runs over. */
static bool valid_row_port(const sections *plan, const plan_port *port, bool is_input,
                           uint32_t *batch_axes) {
  uint64_t elements = 1;
  *batch_axes = 0;
  if (!is_real(port->dtype)) return false;
  if (port->flags & (PORT_UNREAD | PORT_ABSENT)) return !(port->flags & PORT_JOINED);
  for (uint32_t i = 0; i < port->rank; i++) {
    plan_axis axis = port->axes[i];
    elements *= axis.extent;
    if (!elements || elements > MAX_ROW_BYTES || (*batch_axes & axis.batch_axes)) return false;
    bool compound = (axis.batch_axes & (axis.batch_axes - 1)) || axis.extent != 1;
    if (is_input && axis.batch_axes && compound) return false;
    *batch_axes |= axis.batch_axes;
  }
  if (port->flags & PORT_JOINED) {
    if (!port->rank) return false;
    plan_axis last = port->axes[port->rank - 1];
    if (last.batch_axes || last.extent != elements) return false;
  }
  return fits(port->offset, elements, real_size(port->dtype), plan->header.row_bytes);
}

static bool valid_variant(const sections *plan, const plan_variant *spec) {
  uint64_t port_count = (uint64_t)spec->input_count + plan->header.result_count;
  if (spec->batch_rank > FERRULE_MAX_RANK || port_count > MAX_PORTS ||
      !fits(spec->first_port, port_count, 1, plan->header.port_count)) {
    return false;
  }
  for (uint32_t i = 0; i < port_count; i++) {
    if (!valid_port(plan, &plan->ports[spec->first_port + i], i < spec->input_count)) return false;
  }
  if (spec->flags & VARIANT_TENSORS) {
    return !spec->batch_rank && fits((uint64_t)spec->first_step * PLAN_ALIGNMENT, spec->step_count,
                                     sizeof(int64_t), plan->header.data_bytes);
  }
  if (!fits(spec->first_step, spec->step_count, 1, plan->header.step_count)) return false;
  /* The inputs give every batch axis its extent, and every result runs over them all. */
  uint32_t all = (1u << spec->batch_rank) - 1, given = 0;
  for (uint32_t i = 0; i < port_count; i++) {
    bool is_input = i < spec->input_count;
    uint32_t batch_axes;
    if (!valid_row_port(plan, &plan->ports[spec->first_port + i], is_input, &batch_axes))
      return false;
    if (is_input) given |= batch_axes;
    if (!is_input && batch_axes != all) return false;
  }
  return given == all;
}

/* The data section and the forms fill the `left` bytes that the plan ends with. */
static ferrule_status find_forms(const uint64_t *sizes, uint64_t left, sections *plan) {
  plan->forms = malloc(plan->header.form_count * sizeof *plan->forms);
  if (!plan->forms) return fail_memory();
  const unsigned char *next = (const unsigned char *)plan->data;
  for (uint64_t i = 0; i < plan->header.form_count; i++) {
    const uint64_t size = i ? sizes[i - 1] : plan->header.data_bytes;
    if (size > left) return corrupt("wrong size");
    const uint64_t padded = (size + PLAN_ALIGNMENT - 1) / PLAN_ALIGNMENT * PLAN_ALIGNMENT;
    plan->forms[i] = (bytes){next, size};
    next += padded;
    left -= padded;
  }
  return left ? corrupt("wrong size") : FERRULE_OK;
}

static ferrule_status find_sections(const char *bytes, size_t size, sections *plan) {
  const plan_header *header = &plan->header;
  if (size < sizeof *header || memcmp(bytes, PLAN_MAGIC, sizeof header->magic) != 0) {
    return corrupt("no header");
  }
  memcpy(&plan->header, bytes, sizeof *header);
  if (header->version != PLAN_VERSION) {
    return fail(FERRULE_ERROR_FILE,
                "The native plan has format version %u, but this Ferrule reads version %d. "
                "Compile the model again with this Ferrule's `ferrule compile`.",
                header->version, PLAN_VERSION);
  }
  if (!header->form_count || header->form_count > size) return corrupt("wrong size");
  uint64_t variants = sizeof *header + (header->form_count - 1) * sizeof(uint64_t);
  uint64_t ports = variants + (uint64_t)header->variant_count * sizeof(plan_variant);
  uint64_t steps = ports + (uint64_t)header->port_count * sizeof(plan_port);
  uint64_t end = steps + (uint64_t)header->step_count * sizeof(plan_step);
  uint64_t data = (end + PLAN_ALIGNMENT - 1) / PLAN_ALIGNMENT * PLAN_ALIGNMENT;
  if (size % PLAN_ALIGNMENT || data > size) return corrupt("wrong size");
  plan->data = bytes + data;
  TRY(find_forms((const uint64_t *)(bytes + sizeof *header), size - data, plan));
  uint64_t checksum = 0;
  for (size_t at = offsetof(plan_header, version); at < size; at += sizeof checksum) {
    uint64_t word;
    memcpy(&word, bytes + at, sizeof word);
    checksum += word;
  }
  if (checksum != header->checksum) return corrupt("wrong checksum");
  plan->variants = (const plan_variant *)(bytes + variants);
  plan->ports = (const plan_port *)(bytes + ports);
  plan->steps = (const plan_step *)(bytes + steps);
  return FERRULE_OK;
}

static ferrule_status validate(const sections *plan) {
  const plan_header *header = &plan->header;
  if (!header->variant_count || header->variant_count > INT16_MAX || !header->result_count ||
      header->row_bytes > MAX_ROW_BYTES || header->row_bytes % PLAN_ALIGNMENT) {
    return corrupt("bad header");
  }
  for (uint32_t i = 0; i < header->variant_count; i++) {
    if (!valid_variant(plan, &plan->variants[i])) return corrupt("bad signature");
  }
  const step_bounds bounds = {header->row_bytes, plan->forms, header->form_count};
  for (uint32_t i = 0; i < header->step_count; i++) {
    if (!step_is_valid(&bounds, &plan->steps[i])) return corrupt("bad step");
  }
  return FERRULE_OK;
}

static variant prepare_variant(const sections *plan, const plan_variant *spec,
                               const kernel_set *kernels) {
  variant prepared = {.spec = *spec,
                      .inputs = plan->ports + spec->first_port,
                      .results = plan->ports + spec->first_port + spec->input_count,
                      .row_cost = ELEMENT_COST};
  if (spec->flags & VARIANT_TENSORS) return prepared;
  prepared.steps = plan->steps + spec->first_step;
  bool has_real32 = false;
  for (uint32_t i = 0; i < spec->input_count + plan->header.result_count; i++) {
    has_real32 |= prepared.inputs[i].dtype == FERRULE_REAL32;
  }
  for (uint32_t i = 0; i < spec->step_count; i++) {
    const plan_step *step = &prepared.steps[i];
    has_real32 |= step->dtype == FERRULE_REAL32;
    prepared.row_cost += step_cost(step);
  }
  prepared.lanes = kernels->of_kind[!has_real32]->lanes;
  return prepared;
}

/* Whether a stage has the ports that calls of the variant are matched to. */
static bool has_ports_of(const stage *stage, const variant *variant, int32_t result_count,
                         bool is_last) {
  int64_t next = 0;
  for (const plan_port *port = variant->inputs; port < variant->results; port++) {
    if (port->flags & (PORT_UNREAD | PORT_ABSENT)) continue;
    if (next == stage->header.inputs || port->flags & PORT_JOINED) return false;
    const stage_port *own = &stage->ports[next++];
    if (own->rank != port->rank || own->dtype != port->dtype) return false;
  }
  if (next != stage->header.inputs || (is_last && stage->header.results != result_count))
    return false;
  for (int32_t i = 0; is_last && i < result_count; i++) {
    const stage_port *own = &stage->ports[next + stage->header.slots + i];
    if (own->rank != variant->results[i].rank || own->dtype != variant->results[i].dtype)
      return false;
  }
  return true;
}

static ferrule_status open_tensors(const sections *found, native_plan *plan, variant *variant) {
  const char *record = found->data + (size_t)variant->spec.first_step * PLAN_ALIGNMENT;
  TRY(tensors_open((const int64_t *)record, variant->spec.step_count, found->forms,
                   found->header.form_count, plan->kernels, &variant->tensors));
  const tensor_program *program = variant->tensors;
  if (!program) return corrupt("bad record");
  for (const stage *each = program->stages; each <= last_stage(program); each++) {
    if (!has_ports_of(each, variant, plan->result_count, each == last_stage(program))) {
      return corrupt("bad signature");
    }
    plan->has_state |= each->header.slots || each->header.updates;
  }
  if (tensors_sizes_bytes(program) > plan->sizes_bytes)
    plan->sizes_bytes = tensors_sizes_bytes(program);
  return FERRULE_OK;
}

/* Whether forward_single_row can run it. */
static bool has_short_way(const variant *variant, int32_t result_count) {
  const plan_variant *spec = &variant->spec;
  if (!spec->input_count || spec->input_count > SHORT_WAY_PORTS || result_count > SHORT_WAY_PORTS ||
      spec->flags & (VARIANT_SKIPS_ONE | VARIANT_TENSORS) || spec->least_batch > 1 ||
      spec->most_batch < 1) {
    return false;
  }
  for (const plan_port *port = variant->inputs; port < variant->results + result_count; port++) {
    int long_axes = 0;
    for (uint32_t i = 0; i < port->rank; i++) long_axes += port->axes[i].extent > 1;
    if (long_axes > 1 || port->flags & (PORT_UNREAD | PORT_ABSENT | PORT_JOINED)) return false;
  }
  return true;
}

static ferrule_status open_bytes(const char *bytes, size_t size, native_plan **opened) {
  const kernel_set *kernels;
  sections found = {0};
  TRY(kernels_select(&kernels));
  ferrule_status status = find_sections(bytes, size, &found);
  if (status == FERRULE_OK) status = validate(&found);
  native_plan *plan = NULL;
  if (status == FERRULE_OK)
    plan = calloc(1, sizeof *plan + found.header.variant_count * sizeof(variant));
  if (!plan) {
    free(found.forms);
    return status == FERRULE_OK ? fail_memory() : status;
  }
  *plan = (native_plan){.kernels = kernels,
                        .data = found.data,
                        .forms = found.forms,
                        .row_bytes = found.header.row_bytes,
                        .result_count = found.header.result_count,
                        .variant_count = found.header.variant_count};
  for (int32_t i = plan->variant_count - 1; i >= 0; i--) {
    variant *next = &plan->variants[i];
    *next = prepare_variant(&found, &found.variants[i], kernels);
    status = next->spec.flags & VARIANT_TENSORS ? open_tensors(&found, plan, next) : FERRULE_OK;
    if (status != FERRULE_OK) {
      native_close(plan);
      return status;
    }
    if (has_short_way(next, plan->result_count)) plan->short_ways[next->inputs->rank] = next;
    int32_t ports = found.variants[i].input_count + plan->result_count;
    if (ports > plan->most_ports) plan->most_ports = ports;
  }
  *opened = plan;
  return FERRULE_OK;
}

ferrule_status native_open_in_place(const void *bytes, size_t size, void *owned,
                                    native_plan **plan) {
  ferrule_status status = open_bytes(bytes, size, plan);
  if (status == FERRULE_OK) {
    (*plan)->bytes = owned;
  } else {
    free(owned);
  }
  return status;
}

ferrule_status native_open(const void *bytes, size_t size, native_plan **plan) {
  char *copy = allocate_with_margin(size);
  if (!copy) return fail_memory();
  if (size) memcpy(copy, bytes, size);
  return native_open_in_place(copy, size, copy, plan);
}

void native_close(native_plan *plan) {
  if (!plan) return;
  for (int32_t i = 0; i < plan->variant_count; i++) free(plan->variants[i].tensors);
  free(plan->forms);
  free(plan->bytes);
  free(plan);
}

void native_attach_state(native_plan *plan, native_state *state) {
  plan->state = state;
  plan->generation = state ? state->generation : 0;
}

bool native_reads_slot(const native_plan *plan, const char *name) {
  for (const variant *each = plan->variants; each < plan->variants + plan->variant_count; each++) {
    const stage *last = each->tensors ? last_stage(each->tensors) : NULL;
    for (int64_t i = 0; last && i < last->header.slots; i++) {
      if (!strcmp(plan->data + last->ports[last->header.inputs + i].key, name)) return true;
    }
  }
  return false;
}

native_state *native_attached_state(const native_plan *plan) { return plan->state; }

bool native_is_pure(const native_plan *plan) { return !plan->has_state; }

int32_t native_result_count(const native_plan *plan) { return plan->result_count; }
