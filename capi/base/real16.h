/* Conversions of real16, which not every compiler has. They use only the bits of the values, so the
 * host's floating-point traps and flags play no part. */
#pragma once

#include <stdint.h>
#include <string.h>

enum { REAL16_DROPPED_BITS = 13, REAL16_BIAS_GAP = 112 };

static inline float from_real16(uint16_t half) {
  const uint32_t size = half & 0x7fff;
  uint32_t bits = (size << REAL16_DROPPED_BITS) + (REAL16_BIAS_GAP << 23);
  if (size >= 0x7c00) bits |= 0x7f800000;
  float value;
  memcpy(&value, &bits, sizeof value);
  if (size < 0x400) value = (float)size * 0x1p-24f; /* which is exact */
  return half >> 15 ? -value : value;
}

/* Halves go to the even neighbour. */
static inline uint32_t shifted_to_nearest(uint32_t bits, int count) {
  return (bits + (1u << (count - 1)) - 1 + (bits >> count & 1)) >> count;
}

static inline uint16_t to_real16(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  const uint32_t size = bits & 0x7fffffff;
  const int exponent = (int)(size >> 23) - REAL16_BIAS_GAP;
  uint32_t half = 0;
  if (exponent > 30) {
    half = size > 0x7f800000 ? 0x7e00 : 0x7c00;
  } else if (exponent > 0) {
    half = shifted_to_nearest(size - (REAL16_BIAS_GAP << 23), REAL16_DROPPED_BITS);
  } else if (exponent >= -10) {
    half = shifted_to_nearest((size & 0x7fffff) | 0x800000, REAL16_DROPPED_BITS + 1 - exponent);
  }
  return (uint16_t)(half | (bits >> 16 & 0x8000));
}
