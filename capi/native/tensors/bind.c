/* Binds a stage to the values of its symbols: lays out its buffers, and checks every view against
 * its buffer. Whatever passes here runs without leaving its own memory. */
#include <string.h>

#include "base/array.h"
#include "base/error.h"
#include "format.h"
#include "prepare.h"
#include "workspace.h"

/* No buffer is larger, nor does a view have more elements, so that later arithmetic is safe. */
static const int64_t MOST = INT64_C(1) << 44;

enum { BYTES_FOR_A_WORD = 128, MAX_NESTING = 16 };

/* A window's start wanders between `low` and `high`, in elements of the buffer at its root. */
typedef struct {
  int64_t count, low, high;
  uint64_t need;
  int32_t dtype;
  bool is_constant;
  bool needs_arena; /* it is read beyond its end, or has windows */
  bool is_given, is_result;
  bool has_any_nans;   /* a step writes it that does not make them plain */
  int64_t first_write; /* the number of that step, from 1; or 0 */
} extent;

typedef struct {
  const stage *stage;
  bound_stage *bound;
  supply memory;
  const int64_t *next;
  int64_t *values;
  extent *extents;
  window *windows;                   /* by the buffer's number */
  int64_t steps_bound, last_failure; /* the number of the last step that may fail */
  bool is_corrupt, is_too_large;
} binder;

static int64_t refuse(binder *b) {
  b->is_corrupt = true;
  return 0;
}

static int64_t word(binder *b) { return b->next < b->stage->end ? *b->next++ : refuse(b); }

static int64_t value_of(binder *b, int64_t size) {
  const stage_header *header = &b->stage->header;
  return size >= 0 && size < header->symbols + header->formulas ? b->values[size] : refuse(b);
}

static int64_t modest(binder *b, int64_t value) {
  if (value >= -MOST && value <= MOST) return value;
  b->is_too_large = true;
  return refuse(b);
}

static int64_t times(binder *b, int64_t x, int64_t y) {
  int64_t product;
  return modest(b, __builtin_mul_overflow(x, y, &product) ? INT64_MAX : product);
}

static int64_t count_of(binder *b, int64_t size) {
  int64_t count = modest(b, value_of(b, size));
  return count < 0 ? refuse(b) : count;
}

static void *room(binder *b, int64_t count, size_t size) {
  void *taken = take(&b->memory, count, size);
  if (!taken) refuse(b);
  return taken;
}

static bool is_stored_dtype(int64_t dtype) { return is_real(dtype) || dtype == FERRULE_INT64; }

/* ---- Buffers ---- */

static void bind_window(binder *b, int64_t number, int64_t count) {
  const stage_buffer *spec = &b->stage->buffers[number];
  if (spec->where < 0 || spec->where >= number || b->extents[spec->where].dtype != spec->dtype) {
    refuse(b);
    return;
  }
  const int64_t start = modest(b, value_of(b, spec->start)), size = dtype_size(spec->dtype);
  const int64_t stride = modest(b, value_of(b, spec->stride));
  const int64_t reach = times(b, most_of(count - 1, 0), stride);
  extent *own = &b->extents[number];
  b->extents[spec->where].needs_arena = true;
  *own = b->extents[spec->where];
  own->low = modest(b, own->low + start + least_of(reach, 0));
  own->high = modest(b, own->high + start + most_of(reach, 0));
  char **bases = b->bound->bases;
  b->windows[number] =
      (window){&bases[number], &bases[spec->where], start * size, stride * size, most_of(count, 1)};
}

static void bind_form(binder *b, int64_t number, int64_t size) {
  const stage_buffer *spec = &b->stage->buffers[number];
  const int64_t start = count_of(b, spec->start);
  if (spec->where < 0 || spec->where >= b->stage->form_count || start % 8 ||
      start + size > (int64_t)b->stage->forms[spec->where].size) {
    refuse(b);
    return;
  }
  b->bound->bases[number] = (char *)b->stage->forms[spec->where].data + start;
}

static void bind_buffers(binder *b) {
  const stage *stage = b->stage;
  const int64_t buffers = stage->header.buffers, places = stage->header.places;
  int64_t *starts = room(b, buffers, sizeof *starts), *ends = room(b, places + 1, sizeof *ends);
  b->bound->bases = room(b, buffers, sizeof(char *));
  b->extents = room(b, buffers, sizeof *b->extents);
  b->windows = room(b, buffers, sizeof *b->windows);
  if (b->is_corrupt) return;
  memset(ends, 0, (places + 1) * sizeof *ends);
  for (int64_t i = 0; i < buffers && !b->is_corrupt; i++) {
    const stage_buffer *spec = &stage->buffers[i];
    const int64_t count = count_of(b, spec->count), where = spec->where;
    const int64_t bytes =
        is_stored_dtype(spec->dtype) ? count * (int64_t)dtype_size(spec->dtype) : refuse(b);
    b->extents[i] = (extent){.count = count,
                             .need = spec->need,
                             .dtype = spec->dtype,
                             .is_constant = spec->store == STORE_FORM};
    b->windows[i].base = NULL;
    starts[i] = -1;
    if (spec->store == STORE_WINDOW) {
      bind_window(b, i, count);
    } else if (spec->store == STORE_FORM) {
      bind_form(b, i, bytes);
    } else if (spec->store == STORE_SCRATCH && where >= 0 && where < places) {
      /* A line more than it needs, so that places of one size fall in different cache sets. */
      ends[where + 1] =
          most_of(ends[where + 1], (parts_of(bytes, PLAN_ALIGNMENT) + 1) * PLAN_ALIGNMENT);
    } else {
      refuse(b);
    }
  }
  for (int64_t i = 0; i < places; i++) ends[i + 1] = modest(b, ends[i + 1] + ends[i]);
  for (int64_t i = 0; i < buffers && !b->is_corrupt; i++) {
    if (stage->buffers[i].store == STORE_SCRATCH) starts[i] = ends[stage->buffers[i].where];
  }
  b->bound->starts = starts;
  b->bound->windows = b->windows;
  b->bound->arena_bytes = ends[places] + PLAN_ALIGNMENT;
}

/* ---- Views ---- */

/* Gives the buffer's extent, or NULL if there is none. Views in a scan of no turns may lie
 * anywhere. */
static extent *read_view(binder *b, view *into, bool is_used) {
  const int64_t buffer = word(b), offset = modest(b, value_of(b, word(b))), rank = word(b);
  *into = (view){0};
  if (buffer < -1 || buffer >= b->stage->header.buffers || rank < 0 || rank > FERRULE_MAX_RANK)
    refuse(b);
  if (b->is_corrupt) return NULL;
  int64_t elements = 1, low = offset, high = offset;
  bool is_empty = !is_used;
  for (int32_t i = 0; i < rank; i++) {
    is_empty |= !(into->shape[i] = count_of(b, word(b)));
    elements = times(b, elements, most_of(into->shape[i], 1));
  }
  extent *of = buffer < 0 ? NULL : &b->extents[buffer];
  const int64_t size = of ? dtype_size(of->dtype) : 0;
  for (int32_t i = 0; i < rank; i++) {
    int64_t stride = modest(b, value_of(b, word(b)));
    int64_t reach = times(b, most_of(into->shape[i] - 1, 0), stride);
    *(reach < 0 ? &low : &high) += reach;
    into->strides[i] = into->shape[i] > 1 ? stride * size : 0;
  }
  into->rank = rank;
  if (!of) return NULL;
  if (!is_empty && (low + of->low < 0 || high + of->high >= of->count)) refuse(b);
  into->at = (place){&b->bound->bases[buffer], is_empty ? 0 : offset * size};
  into->dtype = of->dtype;
  return of;
}

static void bind_ports(binder *b) {
  const stage *stage = b->stage;
  view *ports = room(b, port_count(stage), sizeof *ports);
  for (int64_t i = 0; i < port_count(stage) && !b->is_corrupt; i++) {
    const stage_port *port = &stage->ports[i];
    extent *of = read_view(b, &ports[i], true);
    const bool is_given = i < stage->header.inputs + stage->header.slots;
    if (!of && is_given) continue;
    if (of) *(is_given ? &of->is_given : &of->is_result) = true;
    if (!of || (is_given && of->is_constant) || ports[i].rank != port->rank) refuse(b);
    for (int32_t axis = 0; axis < ports[i].rank && !b->is_corrupt; axis++) {
      if (ports[i].shape[axis] != b->values[port->shape[axis]]) refuse(b);
    }
  }
  b->bound->ports = ports;
}

static extent *extent_of(const binder *b, const view *of) {
  return &b->extents[of->at.base - b->bound->bases];
}

/* Whether the view is all of its buffer, in row-major order. */
static bool is_whole_buffer(const binder *b, const view *of) {
  int64_t count = 1;
  for (int32_t axis = of->rank - 1; axis >= 0; count *= of->shape[axis--]) {
    if (of->shape[axis] > 1 && of->strides[axis] != count * (int64_t)dtype_size(of->dtype))
      return false;
  }
  return count > 0 && count == extent_of(b, of)->count;
}

static port_loan loan_of(const binder *b, int64_t port) {
  const view *of = &b->bound->ports[port];
  if (!of->at.base) return (port_loan){0};
  const extent *own = extent_of(b, of);
  const bool is_input = port < b->stage->header.inputs;
  return (port_loan){
      .is_possible = !own->needs_arena && is_whole_buffer(b, of) &&
                     (is_input ? !own->first_write : own->first_write && !own->is_given),
      .is_in_result = is_input && own->is_result,
      .precedes_failure = b->stage->header.may_fail && own->first_write <= b->last_failure,
      .has_plain_nans = !own->has_any_nans || !is_real(of->dtype)};
}

static void find_loans(binder *b) {
  port_loan *loans = room(b, port_count(b->stage), sizeof *loans);
  for (int64_t i = 0; i < port_count(b->stage) && !b->is_corrupt; i++) loans[i] = loan_of(b, i);
  b->bound->loans = loans;
}

/* ---- Steps ---- */

/* The body of a scan runs again after its later steps, so it counts as coming first. */
static void note_uses(binder *b, const step_draft *draft, bool is_in_scan) {
  const int64_t number = ++b->steps_bound;
  if (draft->step->failure && *draft->step->failure) b->last_failure = number;
  for (int64_t i = 0; i < draft->operand_count; i++) {
    const view *of = &draft->operands[i];
    extent *own = extent_of(b, of);
    own->needs_arena |= of == draft->overread || draft->step->kind == TENSOR_ROWS;
    if (i < draft->first_written || i >= draft->first_written + draft->written_count) continue;
    if (!own->first_write) own->first_write = is_in_scan ? 1 : number;
    own->has_any_nans |= i >= MAX_SLOTS || !(draft->plain_operands >> i & 1);
  }
}

static void bind_steps(binder *b, bound_step *step, const bound_step *end, bool is_used, int depth);

static int64_t bind_scan(binder *b, const step_draft *draft, int64_t steps_left, bool is_used,
                         int depth) {
  scan_job *job = room(b, 1, sizeof *job);
  if (!job || draft->parameter_count != 5 || depth == MAX_NESTING) return refuse(b);
  const view *condition = draft->operand_count ? draft->operands : NULL;
  const int64_t *words = draft->parameters, body = words[2], first = words[3], count = words[4];
  if (words[0] < 0 || words[0] > MOST || body < 0 || body > steps_left || first < 0 ||
      (condition && condition->rank) || count < 0 || first > b->stage->header.buffers - count) {
    return refuse(b);
  }
  for (int64_t i = first; i < first + count; i++) {
    if (!b->windows[i].base) return refuse(b);
  }
  *job = (scan_job){words[0], body, count, b->windows + first, condition, words[1]};
  draft->step->job = job;
  bind_steps(b, draft->step + 1, draft->step + 1 + job->body, is_used && job->turns, depth + 1);
  return job->body;
}

static void bind_steps(binder *b, bound_step *step, const bound_step *end, bool is_used,
                       int depth) {
  for (; step < end && !b->is_corrupt; step++) {
    const int64_t kind = word(b);
    step_draft draft = {.stage = b->stage, .memory = &b->memory, .dtype = word(b), .step = step};
    *step = (bound_step){.kind = (int32_t)kind, .need = word(b)};
    draft.first_row = &b->bound->first_row;
    draft.operand_count = word(b);
    draft.parameter_count = word(b);
    view *operands = room(b, draft.operand_count, sizeof *operands);
    uint64_t *needs = room(b, draft.operand_count, sizeof *needs);
    bool *is_constant = room(b, draft.operand_count, sizeof *is_constant);
    int64_t *parameters = room(b, draft.parameter_count, sizeof *parameters);
    if (kind < 0 || kind >= TENSOR_KINDS || !is_stored_dtype(draft.dtype)) refuse(b);
    for (int64_t i = 0; i < draft.operand_count && !b->is_corrupt; i++) {
      const extent *of = read_view(b, &operands[i], is_used);
      needs[i] = of ? of->need : (uint64_t)refuse(b);
      is_constant[i] = of && of->is_constant;
      draft.writes_result |= of && i == 0 && of->is_result;
    }
    for (int64_t i = 0; i < draft.parameter_count && !b->is_corrupt; i++) {
      parameters[i] = value_of(b, word(b));
    }
    if (b->is_corrupt) return;
    draft.operands = operands, draft.needs = needs, draft.parameters = parameters;
    if (kind == TENSOR_SCAN) {
      step += bind_scan(b, &draft, end - step - 1, is_used, depth);
    } else if (!prepare_step(&draft) ||
               memchr(is_constant + draft.first_written, true, draft.written_count)) {
      refuse(b);
    } else {
      note_uses(b, &draft, depth > 0);
      if (draft.scratch_bytes > b->bound->scratch_bytes)
        b->bound->scratch_bytes = draft.scratch_bytes;
    }
  }
}

static ferrule_status bind_into(buffer memory, const stage *stage, const int64_t *symbols) {
  const stage_header *header = &stage->header;
  binder b = {
      .stage = stage, .memory = {memory.start, memory.start + memory.size}, .next = stage->words};
  b.bound = room(&b, 1, sizeof *b.bound);
  *b.bound = (bound_stage){.scratch_bytes = PLAN_ALIGNMENT};
  b.bound->symbols = b.values = room(&b, header->symbols + header->formulas, sizeof *b.values);
  bound_step *steps = room(&b, header->steps, sizeof *steps);
  if (!b.is_corrupt) {
    memcpy(b.values, symbols, header->symbols * sizeof *symbols);
    b.is_corrupt = b.is_too_large = !stage_evaluate(stage, b.values, header->formulas);
  }
  if (!b.is_corrupt) bind_buffers(&b);
  if (!b.is_corrupt) bind_ports(&b);
  bind_steps(&b, steps, steps + header->steps, true, 0);
  if (!b.is_corrupt) find_loans(&b);
  if (b.is_corrupt) return b.is_too_large ? fail_memory() : fail_corrupt_stage();
  b.bound->steps = steps;
  b.bound->serial = stage->serial;
  return FERRULE_OK;
}

ferrule_status stage_bind(const stage *stage, const int64_t *symbols, bound_stage **bound) {
  workspace *space = &thread_workspace;
  int oldest = BUFFER_BOUND;
  uint64_t oldest_use = UINT64_MAX;
  for (int which = BUFFER_BOUND; which < BUFFER_BOUND + BOUND_BUFFERS; which++) {
    *bound = (bound_stage *)space->buffers[which].start;
    if (*bound && (*bound)->serial == stage->serial &&
        !memcmp((*bound)->symbols, symbols, stage->header.symbols * sizeof *symbols)) {
      (*bound)->last_use = ++space->uses;
      return FERRULE_OK;
    }
    uint64_t use = *bound ? (*bound)->last_use : 0;
    if (use < oldest_use) oldest = which, oldest_use = use;
    if (!*bound) break;
  }
  const size_t words = stage->end - (const int64_t *)stage->symbols + sizeof(stage_header);
  *bound = workspace_buffer(space, oldest, words * BYTES_FOR_A_WORD);
  if (!*bound) return fail_memory();
  TRY(bind_into(space->buffers[oldest], stage, symbols));
  (*bound)->last_use = ++space->uses;
  return FERRULE_OK;
}

void stage_place(const stage *stage, bound_stage *bound, char *arena) {
  if (bound->arena == arena) return;
  bound->arena = arena;
  for (int64_t i = 0; i < stage->header.buffers; i++) {
    const window *own = &bound->windows[i];
    if (bound->starts[i] >= 0) bound->bases[i] = arena + bound->starts[i];
    if (own->base) *own->base = *own->parent + own->start;
  }
}
