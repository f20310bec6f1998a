/* Opens a stage's record, and evaluates its sizes. */
#include "stage.h"

#include <stdatomic.h>
#include <string.h>

#include "base/array.h"
#include "base/error.h"
#include "rows/region.h"

enum { MAX_COUNT = 1 << 24 };

ferrule_status fail_corrupt_stage(void) {
  return fail(FERRULE_ERROR_FILE,
              "The native plan is corrupt (a step does not fit its sizes). Compile the model again "
              "with `ferrule compile`.");
}

const char *stage_text(const stage *stage, int64_t offset) {
  if (offset < 0 || offset >= stage->data_bytes) return NULL;
  return memchr(stage->data + offset, 0, stage->data_bytes - offset) ? stage->data + offset : NULL;
}

static bool within(int64_t value, int64_t end) { return value >= 0 && value < end; }

/* NULL, from then on, if the record is too short. */
static const void *section(stage *stage, int64_t count, size_t size) {
  const int64_t *start = stage->words, words = size / sizeof *start;
  if (!start || !within(count, MAX_COUNT) || count * words > stage->end - start) {
    return stage->words = NULL;
  }
  stage->words += count * words;
  return start;
}

static bool valid_sizes(const stage *stage, int64_t number) {
  const stage_header *header = &stage->header;
  const int64_t early = header->symbols + header->early_formulas;
  bool valid = within(header->cost, early);
  for (const stage_cut *cut = header->cuts; valid && cut < header->cuts + CUT_COUNT; cut++) {
    valid = cut->symbol >= -1 && cut->symbol < header->symbols && within(cut->margin, MAX_COUNT) &&
            within(cut->least_rows, early) && within(cut->row_bytes, early);
  }
  for (int64_t i = 0; valid && i < header->symbols; i++) {
    stage_symbol symbol = stage->symbols[i];
    valid = symbol.port == -1 ? within(symbol.axis, number)
                              : within(symbol.port, header->inputs + header->slots) &&
                                    within(symbol.axis, stage->ports[symbol.port].rank);
  }
  for (int64_t i = 0; valid && i < header->formulas; i++) {
    stage_formula formula = stage->formulas[i];
    valid = formula.op == FORMULA_NUMBER ||
            (within(formula.op, FORMULA_MAX + 1) && within(formula.a, header->symbols + i) &&
             within(formula.b, header->symbols + i));
  }
  for (int64_t i = 0; valid && i < header->conditions; i++) {
    valid =
        within(stage->conditions[i].size, early) && stage_text(stage, stage->conditions[i].text);
  }
  return valid;
}

static bool valid_port(const stage *stage, const stage_port *port) {
  const stage_header *header = &stage->header;
  bool valid = stage_text(stage, port->key) && port->dtype >= FERRULE_REAL32 &&
               port->dtype <= FERRULE_BOOL && within(port->rank, FERRULE_MAX_RANK + 1);
  for (int cut = 0; valid && cut < CUT_COUNT; cut++) {
    valid = port->cut_axes[cut] >= -1 && port->cut_axes[cut] < port->rank;
  }
  for (int64_t i = 0; valid && i < port->rank; i++) {
    valid = within(port->shape[i], header->symbols + header->early_formulas);
  }
  return valid;
}

static bool valid_region(const stage *stage, stage_region region) {
  return within(region.offset, stage->data_bytes) && region.offset % 8 == 0 &&
         within(region.bytes, stage->data_bytes - region.offset + 1) &&
         region_is_valid(stage->data + region.offset, region.bytes, stage->forms,
                         stage->form_count);
}

bool stage_open(stage *stage, int64_t number, const int64_t *words, int64_t count,
                const bytes *forms, int64_t form_count, const kernel_set *kernels) {
  static atomic_uint_fast64_t serials;
  *stage = (__typeof__(*stage)){.serial = ++serials,
                                .words = words,
                                .end = words + count,
                                .data = (const char *)forms->data,
                                .data_bytes = forms->size,
                                .forms = forms,
                                .form_count = form_count,
                                .kernels = kernels};
  const stage_header *header = section(stage, 1, sizeof *header);
  if (!header) return false;
  stage->header = *header;
  const int64_t counts[] = {header->inputs,  header->slots,  header->results,
                            header->updates, header->places, header->steps};
  for (size_t i = 0; i < sizeof counts / sizeof *counts; i++) {
    if (!within(counts[i], count)) return false;
  }
  stage->symbols = section(stage, header->symbols, sizeof *stage->symbols);
  stage->formulas = section(stage, header->formulas, sizeof *stage->formulas);
  stage->conditions = section(stage, header->conditions, sizeof *stage->conditions);
  stage->ports = section(stage, port_count(stage), sizeof *stage->ports);
  stage->buffers = section(stage, header->buffers, sizeof *stage->buffers);
  stage->regions = section(stage, header->regions, sizeof *stage->regions);
  bool valid = stage->words && within(header->early_formulas, header->formulas + 1);
  for (int64_t i = 0; valid && i < port_count(stage); i++)
    valid = valid_port(stage, &stage->ports[i]);
  for (int64_t i = 0; valid && i < header->regions; i++)
    valid = valid_region(stage, stage->regions[i]);
  return valid && valid_sizes(stage, number);
}

bool stage_evaluate(const stage *stage, int64_t *values, int64_t formulas) {
  int64_t *next = values + stage->header.symbols;
  bool overflows = false;
  for (const stage_formula *f = stage->formulas; f < stage->formulas + formulas; f++, next++) {
    if (f->op == FORMULA_NUMBER) {
      *next = f->a;
      continue;
    }
    const int64_t a = values[f->a], b = values[f->b];
    if (f->op == FORMULA_ADD) {
      overflows |= __builtin_add_overflow(a, b, next);
    } else if (f->op == FORMULA_MULTIPLY) {
      overflows |= __builtin_mul_overflow(a, b, next);
    } else if (f->op == FORMULA_MAX) {
      *next = most_of(a, b);
    } else if (b == 0 || b == -1) {
      overflows |= __builtin_mul_overflow(a, b, next);
    } else {
      *next = a / b - (a % b != 0 && (a < 0) != (b < 0));
    }
  }
  return !overflows;
}
