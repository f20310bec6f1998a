#include "pieces.h"

#include <stdlib.h>

#include "base/array.h"
#include "base/error.h"
#include "changes.h"
#include "native/fpguard.h"
#include "outline.h"

/* A piece's scratch memory. Each piece also adds to the whole gradient, which must stay cheap. */
enum { PIECE_BYTES = 16 << 20, TIMES_THE_WEIGHTS = 4 };

typedef struct {
  pieces *call;
  const native_settings *settings;
  outline whole;
  int64_t rows, count;
  ferrule_array *arrays; /* of the piece at hand, laid out as the call's */
  int32_t array_count;
  twister stream, *run_streams;
} division;

/* The caller's axis of the rows in one of the call's arrays, or -1. */
static int32_t row_axis(const division *self, int32_t index) {
  const pieces *call = self->call;
  const int32_t input =
      index < call->input_count ? index : call->by[index - call->input_count].input;
  const int32_t axis = outline_row_axis(&self->whole, input), rank = call->arrays[index].rank;
  if (axis < 0 || axis >= rank) return -1;
  return self->settings->reversed ? rank - 1 - axis : axis;
}

/* Makes `arrays` those of that piece. The caller clears `own`. */
static ferrule_status take_piece(division *self, int64_t piece, outline *own) {
  const pieces *call = self->call;
  const int64_t least = self->rows / self->count, longer = self->rows % self->count;
  const int64_t first = piece * least + (piece < longer ? piece : longer);
  for (int32_t index = 0; index < call->input_count + call->gradient_count; index++) {
    ferrule_array *array = &self->arrays[index];
    *array = call->arrays[index];
    const int32_t axis = row_axis(self, index);
    if (axis < 0) continue;
    array->data = (char *)array->data + first * array->strides[axis];
    array->shape[axis] = least + (piece < longer);
  }
  const native_plan *plan = self->whole.found.plan;
  TRY(outline_read(own, plan, self->settings, self->arrays, call->input_count));
  return own->found.plan == plan ? FERRULE_OK : NATIVE_NOT_COVERED;
}

static ferrule_status try_piece(division *self, int64_t piece) {
  outline own;
  const ferrule_status status = take_piece(self, piece, &own);
  outline_clear(&own);
  return status;
}

static int64_t most_rows(const division *self) {
  const int64_t room = TIMES_THE_WEIGHTS * (int64_t)self->call->of->array_bytes;
  return (room > PIECE_BYTES ? room : PIECE_BYTES) / self->whole.row_bytes + 1;
}

/* The plan may have a least batch, or take no other than the whole. */
static ferrule_status divide(division *self) {
  const pieces *call = self->call;
  if (self->whole.row_bytes < 1) return FERRULE_OK;
  for (int32_t index = 0; !self->rows && index < call->input_count; index++) {
    const int32_t axis = row_axis(self, index);
    if (axis >= 0) self->rows = call->arrays[index].shape[axis];
  }
  int64_t most = most_rows(self);
  if (most >= self->rows) return FERRULE_OK;
  const size_t room = (size_t)self->array_count + (size_t)call->of->description.count + 2;
  if (!(self->arrays = malloc(room * sizeof *self->arrays))) return fail_memory();
  for (; most < self->rows; most *= 2) {
    self->count = (self->rows + most - 1) / most;
    ferrule_status status = try_piece(self, 0);
    if (status == FERRULE_OK) status = try_piece(self, self->count - 1);
    if (status != NATIVE_NOT_COVERED) return status;
  }
  free(self->arrays);
  self->arrays = call->arrays;
  self->count = 1;
  return FERRULE_OK;
}

static ferrule_status draw(division *self, const outline *own) {
  if (!own->run_count) return FERRULE_OK;
  buffer *noise = &self->call->of->noise;
  const size_t size = (size_t)own->noise_count * sizeof(double) + 1;
  if (size > noise->size) {
    free(noise->start);
    noise->size = (noise->start = allocate_aligned(size)) ? size : 0;
    if (!noise->start) return fail_memory();
  }
  const bool is_divided = self->count > 1;
  outline_draw(own, is_divided ? self->run_streams : &self->stream, is_divided,
               (double *)noise->start);
  ferrule_array *input = &self->arrays[self->call->input_count - 1];
  input->data = noise->start;
  input->shape[0] = own->noise_count;
  return FERRULE_OK;
}

static ferrule_status add_changes(division *self, const outline *own, ferrule_array **next) {
  progress *of = self->call->of;
  for (const ferrule_array *fact = own->facts; fact < own->end; fact++) {
    if (!is_change(fact->key)) continue;
    if (!state_find(&of->description, fact->key) || state_find(&of->changes, fact->key))
      return NATIVE_NOT_COVERED;
    TRY(state_reserve(&of->changes, fact));
    array_reorder((*next)++, state_replace(&of->changes, fact), self->settings->reversed);
  }
  return FERRULE_OK;
}

static ferrule_status run_piece(division *self, const outline *own, bool is_first) {
  const pieces *call = self->call;
  parameter *const all = call->of->parameters, *const end = all + call->of->count;
  ferrule_array *const outputs = self->arrays + call->input_count;
  ferrule_array *next = outputs + call->gradient_count;
  double loss = 0;
  if (call->loss) *next++ = (ferrule_array){&loss, "ferrule.loss", .dtype = FERRULE_REAL64};
  *next++ = (ferrule_array){call->of->used, "ferrule.used",       .dtype = FERRULE_BOOL,
                            .rank = 1,      .shape = {end - all}, .strides = {1}};
  const int kind = is_first ? FRESH : PIECE;
  TRY(progress_reserve(call->of, kind));
  for (parameter *each = all; each < end; each++)
    if (each->is_trained) *next++ = part_of(call->of, kind, each);
  TRY(add_changes(self, own, &next));
  TRY(draw(self, own));
  TRY(native_forward(own->found.plan, self->settings, self->arrays, call->input_count, outputs,
                     (int32_t)(next - outputs)));
  if (call->loss) *call->loss = is_first ? loss : *call->loss + loss;
  for (parameter *each = all; !is_first && each < end; each++)
    if (each->is_trained) parameter_add(call->of, PIECE, each);
  return FERRULE_OK;
}

static ferrule_status run_in_turn(division *self) {
  if (self->whole.run_count) {
    self->run_streams = malloc((size_t)self->whole.run_count * sizeof *self->run_streams);
    if (!self->run_streams) return fail_memory();
    outline_find_runs(&self->whole, &self->stream, self->run_streams);
  }
  ferrule_status status = FERRULE_OK;
  for (int64_t piece = 0; status == FERRULE_OK && piece < self->count; piece++) {
    outline own;
    status = take_piece(self, piece, &own);
    if (status == FERRULE_OK && own.run_count != self->whole.run_count) status = NATIVE_NOT_COVERED;
    if (status == FERRULE_OK) status = run_piece(self, &own, !piece);
    outline_clear(&own);
  }
  return status;
}

static ferrule_status run(division *self, const native_plan *first) {
  pieces *call = self->call;
  TRY(outline_read(&self->whole, first, self->settings, call->arrays, call->input_count));
  TRY(divide(self));
  if (call->prepare) TRY(call->prepare(call, self->count > 1));
  if (self->whole.run_count) self->stream = *call->stream;
  TRY(self->count > 1 ? run_in_turn(self) : run_piece(self, &self->whole, true));
  return self->whole.run_count ? changes_set_stream(call->of, &self->stream) : FERRULE_OK;
}

ferrule_status pieces_run(pieces *self, const native_plan *first, const native_settings *settings) {
  division plan = {self, settings, .count = 1, .arrays = self->arrays,
                   .array_count = self->input_count + self->gradient_count};
  self->arrays[self->input_count - 1] = (ferrule_array){&plan, .dtype = FERRULE_REAL64, .rank = 1,
                                                        .shape = {0}, .strides = {sizeof(double)}};
  state_clear(&self->of->changes);
  const fp_state host = fp_enter();
  const ferrule_status status = run(&plan, first);
  fp_leave(host);
  outline_clear(&plan.whole);
  free(plan.run_streams);
  if (plan.arrays != self->arrays) free(plan.arrays);
  return status;
}
