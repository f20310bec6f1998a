/* Opens a serialised plan. Whatever passes here runs without leaving its own memory. */
#include "plan.h"

#include <stdlib.h>
#include <string.h>

#include "base/bytes.h"
#include "base/error.h"
#include "workspace.h"

enum { MAX_PORTS = 4096 };

/* The sections of a plan whose size has been checked. */
typedef struct {
  plan_header header;
  const plan_form *forms;
  const plan_port *ports;
  const plan_step *steps;
  const char *data;
} sections;

static ferrule_status corrupt(const char *part) {
  return fail(FERRULE_ERROR_FILE,
              "The native plan is corrupt (%s). Compile the model again with `ferrule compile`.",
              part);
}

static bool valid_port(const sections *plan, const plan_port *port, bool is_input) {
  uint64_t data_bytes = plan->header.data_bytes;
  return port->key < data_bytes && memchr(plan->data + port->key, 0, data_bytes - port->key) &&
         port->rank <= FERRULE_MAX_RANK && (is_input || !(port->flags & ~PORT_REAL16));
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

static bool valid_variant(const sections *plan) {
  const plan_header *header = &plan->header;
  const plan_variant *spec = &header->variant;
  const uint32_t port_count = spec->input_count + spec->result_count;
  if (spec->batch_rank > FERRULE_MAX_RANK) return false;
  for (uint32_t i = 0; i < port_count; i++) {
    if (!valid_port(plan, &plan->ports[i], i < spec->input_count)) return false;
  }
  if (spec->flags & VARIANT_TENSORS) {
    return !spec->batch_rank && !header->step_count &&
           fits(header->record, header->record_words, sizeof(int64_t), header->data_bytes);
  }
  /* The inputs give every batch axis its extent, and every result runs over them all. */
  uint32_t all = (1u << spec->batch_rank) - 1, given = 0;
  for (uint32_t i = 0; i < port_count; i++) {
    bool is_input = i < spec->input_count;
    uint32_t batch_axes;
    if (!valid_row_port(plan, &plan->ports[i], is_input, &batch_axes)) return false;
    if (is_input) given |= batch_axes;
    if (!is_input && batch_axes != all) return false;
  }
  return given == all;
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
  const uint64_t port_count = (uint64_t)header->variant.input_count + header->variant.result_count;
  if (port_count > MAX_PORTS || !header->variant.result_count ||
      header->row_bytes > MAX_ROW_BYTES || header->row_bytes % PLAN_ALIGNMENT) {
    return corrupt("bad header");
  }
  uint64_t ports = sizeof *header + (uint64_t)header->form_count * sizeof(plan_form);
  uint64_t steps = ports + port_count * sizeof(plan_port);
  uint64_t end = steps + (uint64_t)header->step_count * sizeof(plan_step);
  uint64_t data = (end + PLAN_ALIGNMENT - 1) / PLAN_ALIGNMENT * PLAN_ALIGNMENT;
  if (size % PLAN_ALIGNMENT || data > size || header->data_bytes != size - data) {
    return corrupt("wrong size");
  }
  uint64_t checksum = 0;
  for (size_t at = offsetof(plan_header, version); at < size; at += sizeof checksum) {
    uint64_t word;
    memcpy(&word, bytes + at, sizeof word);
    checksum += word;
  }
  if (checksum != header->checksum) return corrupt("wrong checksum");
  plan->forms = (const plan_form *)(bytes + sizeof *header);
  plan->ports = (const plan_port *)(bytes + ports);
  plan->steps = (const plan_step *)(bytes + steps);
  plan->data = bytes + data;
  for (uint32_t i = 0; i < header->form_count; i++) {
    if (!memchr(plan->forms[i].name, 0, sizeof plan->forms[i].name)) return corrupt("bad form");
  }
  return valid_variant(plan) ? FERRULE_OK : corrupt("bad signature");
}

static ferrule_status open_steps(const sections *found, native_plan *plan) {
  const plan_header *header = &found->header;
  const step_bounds bounds = {header->row_bytes, plan->forms, header->form_count + (uint64_t)1};
  bool has_real32 = false;
  for (const plan_port *port = plan->inputs; port < plan->results + plan->result_count; port++) {
    has_real32 |= port->dtype == FERRULE_REAL32;
  }
  for (const plan_step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
    if (!step_is_valid(&bounds, step)) return corrupt("bad step");
    has_real32 |= step->dtype == FERRULE_REAL32;
    plan->row_cost += step_cost(step);
  }
  plan->lanes = plan->kernels->of_kind[!has_real32]->lanes;
  return FERRULE_OK;
}

/* Whether a stage has the ports that calls are matched to. */
static bool has_ports_of(const stage *stage, const native_plan *plan, bool is_last) {
  int64_t next = 0;
  for (const plan_port *port = plan->inputs; port < plan->results; port++) {
    if (port->flags & (PORT_UNREAD | PORT_ABSENT)) continue;
    if (next == stage->header.inputs || port->flags & PORT_JOINED) return false;
    const stage_port *own = &stage->ports[next++];
    if (own->rank != port->rank || own->dtype != port->dtype) return false;
  }
  if (next != stage->header.inputs || (is_last && stage->header.results != plan->result_count))
    return false;
  for (int32_t i = 0; is_last && i < plan->result_count; i++) {
    const stage_port *own = &stage->ports[next + stage->header.slots + i];
    if (own->rank != plan->results[i].rank || own->dtype != plan->results[i].dtype) return false;
  }
  return true;
}

static ferrule_status open_tensors(const sections *found, native_plan *plan) {
  const plan_header *header = &found->header;
  TRY(tensors_open((const int64_t *)(found->data + header->record), header->record_words,
                   plan->forms, header->form_count + (int64_t)1, plan->kernels, &plan->tensors));
  const tensor_program *program = plan->tensors;
  if (!program) return corrupt("bad record");
  for (const stage *each = program->stages; each <= last_stage(program); each++) {
    if (!has_ports_of(each, plan, each == last_stage(program))) return corrupt("bad signature");
    plan->has_state |= each->header.slots || each->header.updates;
  }
  plan->sizes_bytes = tensors_sizes_bytes(program);
  return FERRULE_OK;
}

/* Whether forward_single_row can run it. */
static bool has_short_way(const native_plan *plan) {
  const plan_variant *spec = &plan->spec;
  if (!spec->input_count || spec->input_count > SHORT_WAY_PORTS ||
      spec->result_count > SHORT_WAY_PORTS || spec->flags & (VARIANT_SKIPS_ONE | VARIANT_TENSORS) ||
      spec->least_batch > 1 || spec->most_batch < 1) {
    return false;
  }
  for (const plan_port *port = plan->inputs; port < plan->results + plan->result_count; port++) {
    int long_axes = 0;
    for (uint32_t i = 0; i < port->rank; i++) long_axes += port->axes[i].extent > 1;
    if (long_axes > 1 || port->flags & (PORT_UNREAD | PORT_ABSENT | PORT_JOINED)) return false;
    if (port->flags & PORT_REAL16 && port < plan->results) return false;
  }
  return true;
}

static ferrule_status open_bytes(bytes content, const native_links *links, native_plan **opened) {
  const kernel_set *kernels;
  sections found;
  TRY(kernels_select(&kernels));
  TRY(find_sections((const char *)content.data, content.size, &found));
  const plan_header *header = &found.header;
  native_plan *plan = *opened =
      calloc(1, sizeof *plan + (header->form_count + (size_t)1) * sizeof(bytes));
  if (!plan) return fail_memory();
  *plan = (native_plan){.kernels = kernels,
                        .spec = header->variant,
                        .inputs = found.ports,
                        .results = found.ports + header->variant.input_count,
                        .result_count = header->variant.result_count,
                        .steps = found.steps,
                        .step_count = header->step_count,
                        .row_bytes = header->row_bytes,
                        .row_cost = ELEMENT_COST,
                        .state = links->state};
  plan->forms[0] = (bytes){(const unsigned char *)found.data, header->data_bytes};
  if (header->form_count) {
    if (!links->find_forms) return corrupt("bad form");
    TRY(links->find_forms(links->context, found.forms, header->form_count, plan->forms + 1));
  }
  plan->short_way_rank = has_short_way(plan) ? (int32_t)plan->inputs->rank : INT32_MIN;
  return plan->spec.flags & VARIANT_TENSORS ? open_tensors(&found, plan) : open_steps(&found, plan);
}

ferrule_status native_open_in_place(bytes content, void *owned, const native_links *links,
                                    native_plan **plan) {
  native_plan *opened = NULL;
  ferrule_status status = open_bytes(content, links, &opened);
  if (status == FERRULE_OK) {
    opened->owned = owned;
    *plan = opened;
  } else {
    native_close(opened);
    free(owned);
  }
  return status;
}

ferrule_status native_open(bytes content, const native_links *links, native_plan **plan) {
  unsigned char *copy = allocate_with_margin(content.size);
  if (!copy) return fail_memory();
  if (content.size) memcpy(copy, content.data, content.size);
  return native_open_in_place((bytes){copy, content.size}, copy, links, plan);
}

const char *native_precision(const native_plan *first) {
  uint32_t flags = 0;
  for (const native_plan *plan = first; plan; plan = plan->next) flags |= plan->spec.flags;
  if (flags & VARIANT_ROUNDS && first->kernels->tensors[0]->rounded_contract) return "bfloat16";
  return flags & VARIANT_NARROWED ? "float32" : "model";
}

void native_append(native_plan *first, native_plan *plan) {
  while (first->next) first = first->next;
  first->next = plan;
}

void native_close(native_plan *first) {
  for (native_plan *plan = first, *next; plan; plan = next) {
    next = plan->next;
    free(plan->tensors);
    free(plan->owned);
    free(plan);
  }
  if (first) workspace_trim();
}

bool native_reads_slot(const native_plan *plan, const char *name) {
  const stage *last = plan->tensors ? last_stage(plan->tensors) : NULL;
  for (int64_t i = 0; last && i < last->header.slots; i++) {
    if (!strcmp(last->data + last->ports[last->header.inputs + i].key, name)) return true;
  }
  return false;
}

bool native_is_pure(const native_plan *plan) { return !plan->has_state; }
