#include "outline.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"

/* The axes of a draw's facts. */
enum { KIND = 1, IS_READ, RUNS, RUN_LENGTH, DRAW_RANK };

static bool is_draw(const ferrule_array *fact) {
  return fact->rank == DRAW_RANK && name_under(fact->key, "ferrule.draw");
}

ferrule_status outline_read(outline *self, const native_plan *first,
                            const native_settings *settings, const ferrule_array *inputs,
                            int32_t input_count) {
  *self = (outline){0};
  TRY(native_describe(first, settings, inputs, input_count, &self->found));
  self->facts = self->end = self->found.results + self->found.result_count;
  while (self->facts > self->found.results &&
         !strncmp(self->facts[-1].key, "ferrule.", strlen("ferrule.")))
    self->facts--;
  for (const ferrule_array *fact = self->facts; fact < self->end; fact++) {
    if (fact->rank == 2 && !strcmp(fact->key, "ferrule.row_bytes"))
      self->row_bytes = fact->shape[1];
    if (!is_draw(fact)) continue;
    int64_t count;
    if (__builtin_mul_overflow(fact->shape[RUNS], fact->shape[RUN_LENGTH], &count) ||
        (uint64_t)(count | fact->shape[RUNS]) >> 44) {
      return fail_memory();
    }
    self->run_count += fact->shape[RUNS];
    if (fact->shape[IS_READ]) self->noise_count += count;
  }
  return FERRULE_OK;
}

void outline_clear(outline *self) { free(self->found.results); }

int32_t outline_row_axis(const outline *self, int32_t input) {
  const char *own = self->found.input_keys[input];
  for (const ferrule_array *fact = self->facts; own && fact < self->end; fact++) {
    const char *key = name_under(fact->key, "ferrule.rows");
    if (key && fact->rank == 2 && !strcmp(key, own)) return (int32_t)fact->shape[1];
  }
  return -1;
}

void outline_find_runs(const outline *self, twister *stream, twister *starts) {
  for (const ferrule_array *fact = self->facts; fact < self->end; fact++) {
    for (int64_t run = 0; is_draw(fact) && run < fact->shape[RUNS]; run++) {
      *starts++ = *stream;
      twister_draw(stream, fact->shape[KIND], NULL, fact->shape[RUN_LENGTH]);
    }
  }
}

void outline_draw(const outline *self, twister *streams, int step, double *noise) {
  for (const ferrule_array *fact = self->facts; fact < self->end; fact++) {
    for (int64_t run = 0; is_draw(fact) && run < fact->shape[RUNS]; run++, streams += step) {
      const bool is_read = fact->shape[IS_READ];
      twister_draw(streams, fact->shape[KIND], is_read ? noise : NULL, fact->shape[RUN_LENGTH]);
      if (is_read) noise += fact->shape[RUN_LENGTH];
    }
  }
}
