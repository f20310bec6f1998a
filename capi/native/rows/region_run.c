/* A call of a region: checks its operands, sorts its rows and finds its memory. */
#include "bands.h"
#include "base/error.h"
#include "base/threads.h"
#include "native.h"
#include "region.h"
#include "workspace.h"

/* Row numbers are int32. */
enum { MAX_ROWS = INT32_MAX - (1 << 16) };

static bool holds(const region_operand *operand, int32_t dtype, int64_t count, bool is_input) {
  return operand->dtype == dtype && operand->count == count &&
         (operand->data || !count || !is_input);
}

static bool operands_fit(const region_parts *parts, const int64_t *sizes, int32_t size_count,
                         const region_operand *operands, int32_t operand_count) {
  const region_header *header = parts->header;
  if ((uint32_t)size_count != header->domain_count ||
      (uint32_t)operand_count != header->input_count + header->result_count) {
    return false;
  }
  for (int32_t i = 0; i < size_count; i++) {
    if (sizes[i] < 0 || sizes[i] > MAX_ROWS) return false;
  }
  for (const region_index *index = parts->indices; index < parts->indices + header->index_count;
       index++) {
    if (!holds(&operands[index->operand], FERRULE_INT64, sizes[index->domain], true)) return false;
  }
  for (const region_array *array = parts->arrays; array < parts->arrays + header->array_count;
       array++) {
    if (!array->is_table &&
        !holds(&operands[array->place], header->dtype, sizes[array->domain] * array->width,
               array->place < header->input_count)) {
      return false;
    }
  }
  for (const sweep_step *step = parts->steps; step < parts->steps + header->step_count; step++) {
    if (step->kind == SWEEP_GATHER && step->index == FIRST_ROW &&
        (step->array >= header->array_count || !sizes[parts->arrays[step->array].domain])) {
      return false;
    }
  }
  return true;
}

static bool is_in_range(const region_operand *operand, uint64_t limit) {
  const uint64_t *index = (const uint64_t *)operand->data;
  bool is_beyond = false;
  for (int64_t i = 0; i < operand->count; i++) is_beyond |= index[i] >= limit;
  return !is_beyond;
}

static size_t padded(size_t bytes) { return (bytes / PLAN_ALIGNMENT + 1) * PLAN_ALIGNMENT; }

/* The sizes of a simulation drift from step to step, so a buffer grows with room to spare. */
static char *reserve(int which, size_t bytes) {
  bool is_held = thread_workspace.buffers[which].size >= bytes;
  return workspace_buffer(&thread_workspace, which, is_held ? bytes : bytes + bytes / 16);
}

static bound_domain *order_domains(const region_call *call, const int64_t *sizes) {
  const region_parts *parts = &call->parts;
  const uint32_t count = parts->header->domain_count;
  const int32_t threads = call->threads == 1 ? 1 : threads_for_call(call->threads);
  int64_t words = 0;
  for (uint32_t d = 0; d < count; d++) {
    uint32_t order = parts->domains[d].order;
    words += order_words(sizes[d], order == OWN_ROWS ? 0 : sizes[parts->indices[order].target],
                         call->block_rows);
  }
  bound_domain *domains = (bound_domain *)reserve(
      BUFFER_ORDERS, padded(count * sizeof *domains + words * sizeof(int32_t)));
  if (!domains) return NULL;
  int32_t *memory = (int32_t *)(domains + count);
  for (uint32_t d = 0; d < count; d++) {
    uint32_t order = parts->domains[d].order;
    static const int64_t no_rows[1];
    const int64_t *index = NULL;
    int32_t targets = 0;
    if (order != OWN_ROWS) {
      index =
          sizes[d] ? (const int64_t *)call->operands[parts->indices[order].operand].data : no_rows;
      targets = sizes[parts->indices[order].target];
    }
    domains[d] = (bound_domain){
        .rows = sizes[d],
        .order = order_rows(memory, index, sizes[d], targets, call->block_rows, threads)};
    memory += order_words(sizes[d], targets, call->block_rows);
  }
  return domains;
}

static size_t table_bytes(const region_call *call, uint32_t d) {
  return padded(call->parts.domains[d].table_columns * call->size * call->domains[d].rows +
                PLAN_ALIGNMENT);
}

static size_t kept_bytes(const region_call *call, uint32_t d) {
  const row_order *order = &call->domains[d].order;
  return (size_t)call->parts.domains[d].kept_lines * LINE_BYTES *
         order->chunks[order->chunk_count].first_block;
}

static bool find_memory(const region_call *call, bound_domain *domains) {
  size_t bytes = PLAN_ALIGNMENT;
  for (uint32_t d = 0; d < call->parts.header->domain_count; d++) {
    bytes += table_bytes(call, d) + kept_bytes(call, d);
    if (bytes > SIZE_MAX / 4) return false;
  }
  char *memory = reserve(BUFFER_TABLES, bytes);
  if (!memory) return false;
  for (uint32_t d = 0; d < call->parts.header->domain_count; d++) {
    domains[d].tables = memory;
    domains[d].kept = memory + table_bytes(call, d);
    memory = domains[d].kept + kept_bytes(call, d);
  }
  return true;
}

ferrule_status region_run(const char *record, const bytes *forms, const kernel_set *kernels,
                          const int64_t *sizes, int32_t size_count, const region_operand *operands,
                          int32_t operand_count, int32_t threads) {
  const region_parts parts = parts_of(record);
  const region_header *header = parts.header;
  if (!operands_fit(&parts, sizes, size_count, operands, operand_count)) {
    return fail(
        FERRULE_ERROR_SHAPE,
        "The native plan cannot take these sizes: an axis is longer than %d, or the plan is "
        "corrupt. Split the call, or compile the model again with `ferrule compile`.",
        MAX_ROWS);
  }
  for (const region_index *index = parts.indices; index < parts.indices + header->index_count;
       index++) {
    if (!is_in_range(&operands[index->operand], sizes[index->target])) return NATIVE_BAD_INDEX;
  }
  region_call call = {.parts = parts,
                      .forms = forms,
                      .kernels = kernels->sweeps[kind_of(header->dtype)],
                      .operands = operands,
                      .size = real_size(header->dtype),
                      .block_rows = LINE_BYTES / real_size(header->dtype),
                      .threads = threads};
  for (uint32_t i = 0; i < header->result_count; i++) {
    uint32_t bit = i < 63 ? i : 63;
    if (operands[header->input_count + i].data) call.wanted[bit / 32] |= 1u << bit % 32;
  }
  bound_domain *domains = order_domains(&call, sizes);
  call.domains = domains;
  if (!domains || !find_memory(&call, domains)) return fail_memory();
  for (uint32_t i = 0; i < header->band_count; i++) TRY(run_band(&call, &parts.bands[i]));
  return FERRULE_OK;
}
