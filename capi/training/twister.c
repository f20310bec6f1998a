#include "twister.h"

#include <math.h>
#include <string.h>

enum { REACH = 397, BLOCK = 128, MOST_WORDS_IN_A_VALUE = 4 };

void twister_seed(twister *self, uint64_t seed) {
  uint32_t word = (uint32_t)seed;
  for (uint32_t place = 0; place < TWISTER_WORDS; place++) {
    self->words[place] = word;
    word = 1812433253u * (word ^ word >> 30) + place + 1;
  }
  self->next = TWISTER_WORDS;
}

static inline uint32_t twisted(uint32_t own, uint32_t following, uint32_t far) {
  const uint32_t joined = (own & 0x80000000u) | (following & 0x7fffffffu);
  return far ^ joined >> 1 ^ (-(joined & 1) & 0x9908b0dfu);
}

static void renew(twister *self) {
  uint32_t *words = self->words;
  const int last = TWISTER_WORDS - 1, wrap = TWISTER_WORDS - REACH;
  for (int i = 0; i < wrap; i++) words[i] = twisted(words[i], words[i + 1], words[i + REACH]);
  for (int i = wrap; i < last; i++) words[i] = twisted(words[i], words[i + 1], words[i - wrap]);
  words[last] = twisted(words[last], words[0], words[REACH - 1]);
  self->next = 0;
}

static inline uint32_t tempered(uint32_t word) {
  word ^= word >> 11;
  word ^= word << 7 & 0x9d2c5680u;
  word ^= word << 15 & 0xefc60000u;
  return word ^ word >> 18;
}

/* `words` may be NULL. */
static void take_words(twister *self, uint32_t *restrict words, int64_t count) {
  while (count) {
    if (self->next == TWISTER_WORDS) renew(self);
    const int64_t left = TWISTER_WORDS - self->next, length = count < left ? count : left;
    const uint32_t *from = self->words + self->next;
    if (words) {
      for (int64_t i = 0; i < length; i++) words[i] = tempered(from[i]);
      words += length;
    }
    self->next += (uint32_t)length;
    count -= length;
  }
}

uint32_t twister_word(twister *self) {
  uint32_t word;
  take_words(self, &word, 1);
  return word;
}

/* From the low 53 bits of two words. */
static inline double uniform(const uint32_t *pair) {
  return (int32_t)(pair[0] & 0x1fffff) * 0x1p-21 + pair[1] * 0x1p-53;
}

static void convert(noise_kind kind, const uint32_t *words, double *values, int64_t count) {
  if (kind == UNIFORM_REAL32) {
    for (int64_t i = 0; i < count; i++) values[i] = (int32_t)(words[i] & 0xffffff) * 0x1p-24;
  } else if (kind == UNIFORM_REAL64) {
    for (int64_t i = 0; i < count; i++) values[i] = uniform(words + 2 * i);
  } else {
    for (int64_t i = 0; i < count; i++, words += 4)
      values[i] = sqrt(-2 * log1p(-uniform(words + 2))) * cos(2 * M_PI * uniform(words));
  }
}

void twister_draw(twister *self, noise_kind kind, double *values, int64_t count) {
  const int64_t each = kind == UNIFORM_REAL32 ? 1 : kind == UNIFORM_REAL64 ? 2 : 4;
  if (!values) return take_words(self, NULL, count * each);
  for (int64_t done = 0; done < count; done += BLOCK) {
    uint32_t words[BLOCK * MOST_WORDS_IN_A_VALUE];
    const int64_t length = count - done < BLOCK ? count - done : BLOCK;
    take_words(self, words, length * each);
    convert(kind, words, values + done, length);
  }
}

ferrule_array twister_entry(const twister *self, const char *key) {
  return (ferrule_array){(void *)self,
                         key,
                         .dtype = FERRULE_INT32,
                         .rank = 1,
                         .shape = {TWISTER_WORDS + 1},
                         .strides = {sizeof self->next}};
}

bool twister_read(twister *self, const ferrule_array *entry) {
  if (entry->dtype != FERRULE_INT32 || entry->rank != 1 || entry->shape[0] != TWISTER_WORDS + 1 ||
      ((const twister *)entry->data)->next > TWISTER_WORDS) {
    return false;
  }
  memcpy(self, entry->data, sizeof *self);
  return true;
}
