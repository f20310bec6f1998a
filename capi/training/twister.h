/* A trainer's random stream: the Mersenne Twister MT19937, which torch draws from on the CPU. Its
 * uniform values are made as torch makes them, so dropout is the same on both engines. */
#pragma once

#include <stdbool.h>

#include "ferrule.h"

enum { TWISTER_WORDS = 624 };

typedef struct {
  uint32_t words[TWISTER_WORDS], next;
} twister;

typedef enum { UNIFORM_REAL32, UNIFORM_REAL64, NORMAL } noise_kind;

void twister_seed(twister *self, uint64_t seed);
uint32_t twister_word(twister *self);

/* Without `values` it only moves past them. */
void twister_draw(twister *self, noise_kind kind, double *values, int64_t count);

/* Its bytes, as a named array. The second is false, and changes nothing, for any other array. */
ferrule_array twister_entry(const twister *self, const char *key);
bool twister_read(twister *self, const ferrule_array *entry);
