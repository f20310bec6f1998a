/* Corrupts plans at random, and runs those that still open. It is built with sanitizers, which end
 * it at any stray access. Usage: fuzz_plans ROUNDS PLAN... Prints how many were refused and ran.
 * A PLAN of the form path:first:count is corrupted only in that range of its 32-bit words. */
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>

#include "base/array.h"
#include "native/plan.h"
#include "native/workspace.h"

enum { MOST_PORTS = 16, MOST_ELEMENTS = 1 << 16, MOST_COST = 1 << 20, MOST_ROW_BYTES = 1 << 16 };

static uint64_t state = 1;

static uint32_t below(uint32_t limit) {
  state = state * 6364136223846793005u + 1442695040888963407u;
  return (state >> 33) % limit;
}

static uint32_t corrupted(uint32_t word) {
  static const uint32_t extremes[] = {0, 1, 15, 16, 1u << 24, 1u << 31, UINT32_MAX - 3, UINT32_MAX};
  switch (below(5)) {
    case 0:
      return extremes[below(sizeof extremes / sizeof *extremes)];
    case 1:
      return word ^ 1u << below(32);
    case 2:
      return word + 4 * (below(65) - 32);
    case 3:
      return word + below(5) - 2;
    default:
      return below(64);
  }
}

static size_t data_start(const plan_header *header) {
  const size_t ports = header->variant.input_count + header->variant.result_count;
  size_t end = sizeof *header + ports * sizeof(plan_port) + header->step_count * sizeof(plan_step);
  return (end + PLAN_ALIGNMENT - 1) / PLAN_ALIGNMENT * PLAN_ALIGNMENT;
}

/* A word of its record, if it has one. Small changes get past the most checks. */
static void corrupt_record(char *bytes) {
  const plan_header *header = (const plan_header *)bytes;
  int64_t *words = (int64_t *)(bytes + data_start(header) + header->record);
  int64_t *word = &words[below(header->record_words)];
  const int64_t values[] = {*word + 1,
                            *word - 1,
                            *word * 2,
                            below(40),
                            below(40),
                            words[below(header->record_words)],
                            corrupted(*word),
                            -1,
                            INT64_MAX,
                            INT64_MIN,
                            INT64_C(1) << below(63)};
  *word = values[below(sizeof values / sizeof *values)];
}

static uint32_t span_first, span_count;

/* Changes a few words, mostly of the structure, and mends the checksum so that they are read. */
static void corrupt(char *bytes, size_t size) {
  const plan_header *header = (const plan_header *)bytes;
  uint32_t *words = (uint32_t *)bytes, all = size / 4, structure = data_start(header) / 4;
  uint32_t steps = header->step_count * sizeof(plan_step) / 4;
  uint32_t ports = sizeof *header / 4;
  const bool is_in_record = header->variant.flags & VARIANT_TENSORS && !span_count && below(8);
  if (is_in_record) corrupt_record(bytes);
  for (int changes = is_in_record ? 0 : 1 + below(3); changes > 0; changes--) {
    uint32_t places[] = {below(all), below(structure), below(ports),
                         ports + below(3) * sizeof(plan_port) / 4 + below(12),
                         structure - 1 - below(steps + 1)};
    uint32_t at =
        span_count ? span_first + below(span_count) : places[below(sizeof places / sizeof *places)];
    words[at] = corrupted(words[at]);
  }
  uint64_t *sums = (uint64_t *)bytes;
  sums[1] = 0;
  for (size_t i = 2; i < size / 8; i++) sums[1] += sums[i];
}

/* Gives the array memory of exactly its size, in either real kind. */
static bool allocate(ferrule_array *array) {
  int64_t elements = 1;
  for (int32_t i = 0; i < array->rank; i++) {
    if (array->shape[i] < 0 || array->shape[i] > MOST_ELEMENTS ||
        (elements *= array->shape[i]) > MOST_ELEMENTS)
      return false;
  }
  if (is_real(array->dtype) && below(4) == 0) array->dtype = FERRULE_REAL32 + below(2);
  array_set_contiguous(array);
  array->data = calloc(elements, dtype_size(array->dtype));
  for (int64_t i = 0; span_count && array->dtype == FERRULE_INT64 && i < elements; i++) {
    ((int64_t *)array->data)[i] = below(3);
  }
  return true;
}

/* Makes the call that a plan asks for. */
static ferrule_array inputs[MOST_PORTS], outputs[MOST_PORTS];

static bool run(const native_plan *plan) {
  static const int64_t batches[] = {1, 1, 3, 4, 9, 9, 21, 48, 70};
  const native_settings settings = {.name = "fuzz", .threads = 1};
  if (plan->spec.input_count > MOST_PORTS || plan->result_count > MOST_PORTS ||
      plan->row_cost > MOST_COST || plan->row_bytes > MOST_ROW_BYTES) {
    return false;
  }
  int64_t rows = batches[below(sizeof batches / sizeof *batches)];
  int32_t count = 0;
  bool fits = true, joined_before = false;
  for (const plan_port *port = plan->inputs; port < plan->results; port++) {
    if (port->flags & PORT_ABSENT) continue;
    ferrule_array *input = &inputs[count++];
    *input = (ferrule_array){.key = port_key(plan, port), .dtype = port->dtype, .rank = port->rank};
    for (uint32_t i = 0; i < port->rank; i++) {
      plan_axis axis = port->axes[i];
      input->shape[i] = axis.batch_axes == 1 ? rows : axis.batch_axes ? 2 : axis.extent;
    }
    if (port->flags & PORT_JOINED) {
      input->shape[port->rank - 1] = joined_before ? 1 : input->shape[port->rank - 1] - 1;
      joined_before = true;
    }
    fits &= allocate(input);
  }
  native_description found = {0};
  fits = fits && native_describe(plan, &settings, inputs, count, &found) == FERRULE_OK;
  if (fits) memcpy(outputs, found.results, found.result_count * sizeof *outputs);
  free(found.results);
  for (int32_t i = 0; fits && i < plan->result_count; i++) fits = allocate(&outputs[i]);
  bool ran = fits && native_forward(plan, &settings, inputs, count, outputs, plan->result_count) ==
                         FERRULE_OK;
  if (!ran) native_explain(plan, &settings, inputs, count, NULL, 0);
  return ran;
}

static sigjmp_buf too_long;

static void give_up(int signal) { siglongjmp(too_long, signal); }

/* A corrupt size may ask for days of work that stays within bounds. */
static bool run_briefly(const native_plan *plan) {
  signal(SIGVTALRM, give_up);
  setitimer(ITIMER_VIRTUAL, &(struct itimerval){.it_value.tv_usec = 500000}, NULL);
  volatile bool ran = false;
  if (!sigsetjmp(too_long, 1)) ran = run(plan);
  setitimer(ITIMER_VIRTUAL, &(struct itimerval){0}, NULL);
  for (int i = 0; i < MOST_PORTS; i++) free(inputs[i].data), free(outputs[i].data);
  memset(inputs, 0, sizeof inputs), memset(outputs, 0, sizeof outputs);
  return ran;
}

/* Scratch memory of an absurd size is refused, as on a small machine. */
const char *__asan_default_options(void) {
  return "allocator_may_return_null=1:max_allocation_size_mb=64";
}

/* Scratch memory left over from a larger plan would hide an access beyond this one's. */
static void free_workspace(void) {
  for (int i = 0; i < BUFFER_COUNT; i++) free(thread_workspace.buffers[i].start);
  thread_workspace = (workspace){0};
}

static bytes as_bytes(const char *data, size_t size) {
  return (bytes){(const unsigned char *)data, size};
}

int main(int count, char **arguments) {
  static char original[1 << 20];
  long refused = 0, ran = 0;
  for (int file_number = 2; file_number < count; file_number++) {
    char *span = strchr(arguments[file_number], ':');
    span_count = 0;
    if (span && sscanf(span, ":%u:%u", &span_first, &span_count) == 2) *span = 0;
    FILE *file = fopen(arguments[file_number], "rb");
    size_t size = fread(original, 1, sizeof original, file);
    fclose(file);
    for (int round = atoi(arguments[1]); round > 0; round--) {
      char *bytes = memcpy(malloc(size), original, size);
      native_plan *plan;
      corrupt(bytes, size);
      native_state slots = {0};
      if (native_open(as_bytes(bytes, below(50) ? size : below(size)),
                      &(native_links){.state = &slots}, &plan) == FERRULE_OK) {
        ran += run_briefly(plan);
        native_close(plan);
        state_clear(&slots);
        free_workspace();
      } else {
        refused++;
      }
      free(bytes);
    }
  }
  printf("%ld %ld\n", refused, ran);
  return 0;
}
